"""The photos that recognition is trained on, made from stored views. Each is made one way only,
so that its features can be computed once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageFilter
from torch import Tensor

from shapehd.geometry.cameras import IMAGE_SIZE
from shapehd.models.recognition.dinov2 import INPUT_SIZE, PATCHES
from shapehd.models.recognition.framing import PixelBox
from shapehd.seeds import random_for
from shapehd.store.view import View


class Scene(NamedTuple):
    """A whole photo with any number of objects, for the detector."""

    image: Float[Tensor, "3 168 168"]
    targets: Float[np.ndarray, "patches 5"]
    """The fraction of each patch that an object covers, and that object's box."""


def is_mirrored(shape_id: str, number: int) -> bool:
    return bool(random_for("mirror", shape_id, number).random() < 0.5)


def training_box(view: View, shape_id: str, number: int) -> PixelBox:
    """Return the object's box, with the errors of a detector or of a person."""
    random, edges = random_for("box", shape_id, number), np.array(PixelBox.around(view.silhouette))
    extent, outward = (edges[2:] - edges[:2]).max(), np.array([-1, -1, 1, 1])
    slack = random.normal(0.012, 0.02, 4) + (random.random() < 0.15) * random.uniform(0, 0.12, 4)
    # Indoors there is often no room to step back, and the photo's edge cuts the object.
    cut = (random.random(4) < 0.08) * random.uniform(0, 0.18, 4) * np.tile(edges[2:] - edges[:2], 2)
    return PixelBox.clipped(edges + outward * (extent * slack - cut), IMAGE_SIZE, IMAGE_SIZE)


def object_image(view: View, shape_id: str, number: int) -> Float[Tensor, "3 168 168"]:
    rgb = _degraded(view.rgb, random_for("camera", shape_id, number))
    image = training_box(view, shape_id, number).backbone_image(rgb)
    return image.flip(2) if is_mirrored(shape_id, number) else image


def scene(views: Sequence[View], random: np.random.Generator) -> Scene:
    """Compose a photo from six views: one view or a collage of scenery, with objects pasted on."""
    (first, *others), is_view = views, random.random() < 0.6
    if is_view:
        box = PixelBox.around(first.silhouette)
        margins = random.uniform(0, 1, 4) * random.choice([4, 20, 80])
        box = PixelBox.clipped(box + margins * (-1, -1, 1, 1), IMAGE_SIZE, IMAGE_SIZE)
        part = np.s_[box.top : box.bottom, box.left : box.right]
        rgb, labels = first.rgb[part].copy(), first.silhouette[part].astype(np.uint8)
    else:
        rgb = np.vstack(
            [np.hstack([_scenery(v, random) for v in views[n : n + 3]]) for n in (0, 3)]
        )
        rgb = rgb.transpose(1, 0, 2).copy() if random.random() < 0.3 else rgb
        labels = np.zeros(rgb.shape[:2], np.uint8)
    pasted = random.choice(3, p=(0.7, 0.25, 0.05) if is_view else (0.55, 0.15, 0.3))
    for label, view in enumerate(others[:pasted], 2):
        _paste(rgb, labels, view, label, random)

    whole = PixelBox(0, 0, rgb.shape[1], len(rgb))
    targets = np.zeros((PATCHES**2, 5), np.float32)
    for label in np.unique(labels[labels > 0]):
        # Framed as the image is, the mask is 0 outside the image, and -1 or 1 inside it.
        mask = whole.backbone_image(np.dstack([255 * (labels == label).astype(np.uint8)] * 3))[0]
        coverage = (mask > 0.5).view(PATCHES, 14, PATCHES, 14).float().mean(dim=(1, 3)).flatten()
        edges = np.array(PixelBox.around(mask.numpy() > 0.5)) / INPUT_SIZE - 0.5
        larger = coverage.numpy() > targets[:, 0]
        targets[larger, 0], targets[larger, 1:] = coverage.numpy()[larger], edges
    return Scene(whole.backbone_image(_degraded(rgb, random)), targets)


def _scenery(view: View, random: np.random.Generator) -> np.ndarray:
    """Return 64 x 80 pixels from beside a view's object."""
    box, is_left = PixelBox.around(view.silhouette), random.random() < 0.5
    strip = view.rgb[:, : max(box.left, 8)] if is_left else view.rgb[:, min(box.right, 248) :]
    top = random.integers(IMAGE_SIZE - 100)
    return np.asarray(Image.fromarray(strip[top : top + 100]).resize((64, 80)))


def _paste(
    rgb: np.ndarray, labels: np.ndarray, view: View, label: int, random: np.random.Generator
) -> None:
    """Paste a view's object, where it hides the least of those that are there."""
    box = PixelBox.around(view.silhouette)
    cutout = Image.fromarray(np.dstack([view.rgb, 255 * view.silhouette.astype(np.uint8)])).crop(
        box
    )
    scale = random.uniform(0.45, 0.95) * min(rgb.shape[1] / cutout.width, len(rgb) / cutout.height)
    width, height = (max(round(scale * side), 1) for side in cutout.size)
    pixels = np.asarray(cutout.resize((width, height), Image.Resampling.BILINEAR))
    corners = random.integers((len(rgb) - height + 1, rgb.shape[1] - width + 1), size=(8, 2))
    parts = [np.s_[top : top + height, left : left + width] for top, left in corners]
    part, inside = min(parts, key=lambda part: (labels[part] > 0).sum()), pixels[..., 3] > 127
    if (labels[part] > 0).sum() <= 0.3 * (labels > 0).sum():
        rgb[part][inside], labels[part][inside] = pixels[inside, :3], label


def _degraded(rgb: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Apply a cheap camera's blur, exposure, white balance and noise. White stays white."""
    if random.random() < 0.4:
        rgb = np.asarray(
            Image.fromarray(rgb).filter(ImageFilter.GaussianBlur(random.uniform(0.3, 0.9)))
        )
    if (rgb[0, 0] == 255).all():
        return rgb
    gain = np.exp(random.uniform(-0.7, 0.2) + random.normal(0, 0.06, 3)).astype(np.float32)
    noise = random.uniform(0, 4) * random.standard_normal((*rgb.shape[:2], 1), np.float32)
    return (rgb * gain + noise).clip(0, 255).astype(np.uint8)
