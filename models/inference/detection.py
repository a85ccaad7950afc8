"""Detecting objects in a photo, and estimating their sketches.

A model with a DINOv2 backbone has a detector. Any other goes by its predicted silhouette.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy import ndimage
from torch import Tensor

from shapehd.images import Picture
from shapehd.models.networks.interfaces import SketchNetwork
from shapehd.models.preprocess import Crop, image_input, mirrored
from shapehd.models.recognition.dinov2 import Features
from shapehd.models.recognition.framing import PixelBox
from shapehd.models.recognition.recogniser import Recogniser
from shapehd.voxelize.surface import bounds

_THRESHOLD = 0.3
"""A pixel with this silhouette probability is part of the object."""
_LOW, _HIGH = 0.15, 0.4
"""After test-time augmentation, the silhouette is stretched to run from 0 to 1 between these."""


class Detection(NamedTuple):
    crop: Crop
    """It is around the object."""
    image: Float[Tensor, "3 s s"]
    sketch: Float[Tensor, "5 s s"] | None
    confidence: float
    """The detector's score or, of the pixels with a silhouette above 0.1, the fraction above 0.9.

    Either is low on scenery.
    """
    features: Features | None = None


def detect_by_features(
    recogniser: Recogniser,
    network: SketchNetwork | None,
    rgb: Picture,
    region: Bool[np.ndarray, "h w"] | None,
    size: int,
) -> Detection:
    """Sketch the object in `region`, or else the most prominent one."""
    if region is None:
        box, score = recogniser.find(rgb, most=1)[0]
        box = fitted_box(recogniser, network, rgb, box, size)
    else:
        box, score = PixelBox.around(region), 1
    image, features = box.image(rgb, size).to(recogniser.device), recogniser.features(rgb, [box])
    sketch = network.sketch(image[None], features)[0] if network else None
    return Detection(box.square(), image, sketch, score, features)


def fitted_box(
    recogniser: Recogniser, network: SketchNetwork | None, rgb: Picture, box: PixelBox, size: int
) -> PixelBox:
    """Fit a detector's box to the predicted silhouette, which is far finer than its patches."""
    if network is None:
        return box
    wider = box.grown(0.04, *rgb.shape[:2])
    image, features = (
        wider.image(rgb, size).to(recogniser.device),
        recogniser.features(rgb, [wider]),
    )
    mask = main_components(network.sketch(image[None], features)[0, 4], 0.6)
    return _box_in_photo(mask, wider.square(), rgb) if mask.any() else box


def _box_in_photo(mask: Bool[np.ndarray, "s s"], crop: Crop, rgb: Picture) -> PixelBox:
    edges = np.array(PixelBox.around(mask)) * crop.side / len(mask) + [crop.left, crop.top] * 2
    return PixelBox.clipped(edges, *rgb.shape[:2])


def detect_by_silhouette(
    network: SketchNetwork | None,
    rgb: Picture,
    region: Bool[np.ndarray, "h w"] | None,
    size: int,
    typical_confidence: float,
    device: torch.device,
) -> Detection:
    """Sketch the object in `region`, or else find it first. With no network, only crop.

    Below the `typical_confidence` of renders, test-time augmentation is used, unless the region is
    a mask and not just a box.
    """
    frame = Crop.whole(*rgb.shape[:2]) if region is None else Crop.around(region)
    framed = image_input(rgb, frame, size).to(device)
    if network is None:
        return Detection(frame, framed, None, 1)

    def crop_and_sketch(
        predict: Callable[[Tensor], Tensor], least: float
    ) -> tuple[Crop, Tensor, Tensor]:
        crop, image = frame, framed
        if region is None:
            crop = Crop.around(silhouette_objects(predict(framed)[4], least)[0]).within(frame, size)
            image = image_input(rgb, crop, size).to(framed)
        return crop, image, predict(image)

    crop, image, sketch = crop_and_sketch(lambda image: network.sketch(image[None])[0], _THRESHOLD)
    confidence = float((sketch[4] > 0.9).sum()) / max(float((sketch[4] > 0.1).sum()), 1)
    if confidence < typical_confidence and (region is None or region[bounds(region)].all()):
        crop, image, sketch = crop_and_sketch(lambda image: _augmented_sketch(network, image), _LOW)
        sketch = _thresholded(sketch)
    return Detection(crop, image, sketch, confidence)


def find_by_silhouette(
    network: SketchNetwork, rgb: Picture, size: int, device: torch.device
) -> list[PixelBox]:
    """Return the boxes of the separate silhouettes in a whole photo, the largest first."""
    frame = Crop.whole(*rgb.shape[:2])
    silhouette = network.sketch(image_input(rgb, frame, size).to(device)[None])[0, 4]
    masks = silhouette_objects(silhouette, _THRESHOLD)
    return [_box_in_photo(mask, frame, rgb) for mask in masks if mask.any()]


def silhouette_objects(
    silhouette: Float[Tensor, "s s"], least: float
) -> list[Bool[np.ndarray, "s s"]]:
    """Return a mask for each object, the largest first, or else one empty mask.

    A thin object's silhouette breaks up, so components whose boxes nearly touch are one object.
    """
    mask = main_components(silhouette, least)
    boxes = np.zeros_like(mask)
    for box in ndimage.find_objects(ndimage.label(mask, np.ones((3, 3)))[0]):
        boxes[box] = True
    labels, count = ndimage.label(ndimage.binary_dilation(boxes, iterations=len(mask) // 64 or 1))
    objects = [mask & (labels == label) for label in range(1, count + 1)]
    return sorted(objects, key=np.count_nonzero, reverse=True) or [mask]


def main_components(silhouette: Float[Tensor, "s s"], least: float) -> Bool[np.ndarray, "s s"]:
    """Threshold a predicted silhouette, and drop its small connected components."""
    probabilities = silhouette.cpu().numpy()
    labels, count = ndimage.label(probabilities > least, np.ones((3, 3)))
    masses = ndimage.sum_labels(probabilities, labels, np.arange(1, count + 1))
    return np.r_[False, masses > 0.2 * masses.max(initial=0)][labels]


def _augmented_sketch(
    network: SketchNetwork, image: Float[Tensor, "3 s s"]
) -> Float[Tensor, "5 s s"]:
    """Return the mean sketch of the image in colour and in grey, as it is and flipped."""
    pair = torch.stack([image, image.mean(dim=0).expand_as(image)])
    plain, flipped = network.sketch(torch.cat([pair, pair.flip(3)])).chunk(2)
    return (plain + torch.from_numpy(mirrored(flipped.cpu().numpy())).to(plain)).mean(dim=0) / 2


def _thresholded(sketch: Float[Tensor, "5 s s"]) -> Float[Tensor, "5 s s"]:
    """Sharpen the silhouette, because the shape network takes a faint part for a thin one."""
    silhouette = ((sketch[4] - _LOW) / (_HIGH - _LOW)).clamp(0, 1)
    silhouette *= torch.from_numpy(main_components(sketch[4], _LOW)).to(sketch)
    return sketch * (silhouette / sketch[4].clamp(min=_LOW))
