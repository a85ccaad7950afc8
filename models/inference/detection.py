"""Finding the object in a photo, and sketching it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy import ndimage
from torch import Tensor

from shapehd.images import Picture
from shapehd.models.device import best_device
from shapehd.models.networks.shape import SketchNet
from shapehd.models.preprocess import Crop, image_input, mirrored
from shapehd.voxelize.surface import bounds

_CLEAR = 0.3
"""A silhouette of this strength is part of the object."""
_FAINT, _FIRM = 0.15, 0.4
"""In a hard photo, one may be from the first, and is wholly from the second."""


class Look(NamedTuple):
    picture: Float[Tensor, "3 s s"]
    """The crop around the object."""
    sketch: Float[Tensor, "5 s s"] | None
    certainty: float
    """The share of what may be the object that surely is. On scenery, little is sure."""


def look(
    network: SketchNet | None,
    rgb: Picture,
    region: Bool[np.ndarray, "h w"] | None,
    size: int,
    usual: float,
) -> Look:
    """Sketch the object in `region`, or else seek it first. With no network, only crop.

    A photo whose certainty is less than is `usual` for renders gets more looks, unless its
    region is no mere box: then the outline is known.
    """
    frame = Crop.whole(*rgb.shape[:2]) if region is None else Crop.around(region)
    framed = image_input(rgb, frame, size).to(best_device())
    if network is None:
        return Look(framed, None, 1)

    def sketched(glance: Callable[[Tensor], Tensor], least: float) -> tuple[Tensor, Tensor]:
        picture = framed
        if region is None:
            crop = Crop.around(main_object(glance(framed)[4], least)).within(frame, size)
            picture = image_input(rgb, crop, size).to(framed)
        return picture, glance(picture)

    picture, sketch = sketched(lambda picture: network.sketch(picture[None])[0], _CLEAR)
    certainty = float((sketch[4] > 0.9).sum()) / max(float((sketch[4] > 0.1).sum()), 1)
    if certainty < usual and (region is None or region[bounds(region)].all()):
        picture, sketch = sketched(lambda picture: _four_ways(network, picture), _FAINT)
        sketch = _firm(sketch)
    return Look(picture, sketch, certainty)


def main_object(silhouette: Float[Tensor, "s s"], least: float) -> Bool[np.ndarray, "s s"]:
    """Return a predicted silhouette without the specks that the background leaves in it."""
    shares = silhouette.cpu().numpy()
    pieces, count = ndimage.label(shares > least, np.ones((3, 3)))
    weights = ndimage.sum_labels(shares, pieces, np.arange(1, count + 1))
    return np.r_[False, weights > 0.2 * weights.max(initial=0)][pieces]


def _four_ways(network: SketchNet, picture: Float[Tensor, "3 s s"]) -> Float[Tensor, "5 s s"]:
    """Return the mean sketch of the picture in colour and in grey, as it is and mirrored."""
    pair = torch.stack([picture, picture.mean(dim=0).expand_as(picture)])
    plain, flipped = network.sketch(torch.cat([pair, pair.flip(3)])).chunk(2)
    return (plain + torch.from_numpy(mirrored(flipped.cpu().numpy())).to(plain)).mean(dim=0) / 2


def _firm(sketch: Float[Tensor, "5 s s"]) -> Float[Tensor, "5 s s"]:
    """Make up the silhouette's mind. The shape network takes a faint part for a thin one."""
    silhouette = ((sketch[4] - _FAINT) / (_FIRM - _FAINT)).clamp(0, 1)
    silhouette *= torch.from_numpy(main_object(sketch[4], _FAINT)).to(sketch)
    return sketch * (silhouette / sketch[4].clamp(min=_FAINT))
