"""Data augmentation, which makes renders look more like photos and scans."""

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy import ndimage
from torch import Tensor

from shapehd.geometry.cameras import IMAGE_SIZE
from shapehd.models.preprocess import Crop

_CORNER = IMAGE_SIZE // 5
"""No object reaches into a corner of this size."""
_SCAN_SHARE = 0.5
"""The fraction of depth maps that get noise. The others stay as clean as a render."""


def jittered_crop(
    silhouette: Bool[np.ndarray, "h w"],
    random: np.random.Generator,
    wide_share: float = 0,
    empty_share: float = 0,
) -> Crop:
    """Return a crop around the object, with about the errors that detection will make.

    Wide crops are for a network that has to find the object, and empty ones say that there may be
    none.
    """
    if (draw := random.random()) < empty_share:
        left, top = (random.integers(2, size=2) * (IMAGE_SIZE - _CORNER)).tolist()
        return Crop(left, top, _CORNER)
    tight, wide = Crop.around(silhouette), draw < wide_share
    side = random.uniform(tight.side, 1.15 * IMAGE_SIZE) if wide else tight.side
    side *= random.uniform(0.94, 1.08)
    slack = 0.03 * side + wide * (side - tight.side) / 4
    x, y = np.add((tight.left, tight.top), tight.side / 2) + slack * random.uniform(-1, 1, 2)
    return Crop.centred(x, y, side)


def colour_jitter(image: Float[Tensor, "b 3 s s"], strength: float) -> Float[Tensor, "b 3 s s"]:
    """Shuffle the channels; change saturation, white balance, contrast and exposure; add noise."""
    if not strength or not len(image):
        return image

    def jitter(size: float, *shape: int) -> Tensor:
        return (2 * torch.rand(len(image), *shape, device=image.device) - 1) * size * strength

    shuffle = torch.eye(3, device=image.device)[jitter(1, 3).argsort()]
    mixing = shuffle.lerp(torch.full_like(shuffle, 1 / 3), jitter(0.5, 1, 1))
    mixing *= 1 + jitter(0.25, 1, 1) + jitter(0.06, 3, 1)
    pixels = torch.baddbmm(jitter(0.2, 1, 1), mixing, image.flatten(2))
    # One field of noise serves the whole batch: drawing it costs the most.
    pixels.addcmul_(jitter(0.04, 1, 1), torch.randn_like(pixels[0]))
    return pixels.clamp_(-1, 1).view_as(image)


def add_clutter(
    image: Float[Tensor, "b 3 s s"], sketch: Float[Tensor, "b 5 s s"], strength: float
) -> Float[Tensor, "b 3 s s"]:
    """Give some objects a second colour, and put other objects of the batch beside some."""
    if not strength:
        return image
    count, size, silhouette = len(image), image.shape[-1], sketch[:, 4:]
    is_painted, is_crowded = torch.rand(2, count, 1, 1, 1, device=image.device)
    noise = torch.randn(count, 8, 1, 1, device=image.device)
    by_depth, by_column, by_row, offset, brightness, tint = noise.split([1, 1, 1, 1, 1, 3], dim=1)
    across = torch.linspace(-1, 1, size, device=image.device)
    plane = by_depth * sketch[:, :1] + by_column * across + by_row * across[:, None] + offset / 2
    gain = ((brightness / 2 + tint / 4).exp() - 1) * (is_painted < 0.3 * strength)
    image = image.addcmul(image + 1, gain * ((8 * plane).clamp_(0, 1) * silhouette)).clamp_(-1, 1)
    # Rolling by half the width leaves the other object at both edges.
    others = image.roll((1, size // 2), (0, 3))
    return image.lerp_(others, (1 - silhouette) * (is_crowded < 0.2 * strength))


def scanner_noise(
    ray_depth: Float[np.ndarray, "h w"],
    normal: Float[np.ndarray, "h w 3"],
    strength: float,
    random: np.random.Generator,
) -> Float[np.ndarray, "h w"]:
    """Return the depth as a scanner gives it: noisy, quantised, and with dropouts.

    At full strength, the noise is a Kinect's on a chair two metres away.
    """
    if not strength or random.random() >= _SCAN_SHARE:
        return ray_depth
    noise, step, grazing, patches = strength * random.uniform(0.05, 1, 4) * (0.003, 0.008, 0.3, 0.1)
    rows, columns = seen = np.nonzero(ray_depth)
    readings = ray_depth[seen] + noise * random.standard_normal(len(rows), np.float32)
    field = ndimage.zoom(random.standard_normal((17, 17)), 4, order=1)
    missing = (field < np.quantile(field, patches))[rows // 4, columns // 4]
    missing |= -normal[rows, columns, 2] < grazing
    if 2 * missing.sum() > len(missing):  # A flat thing that is seen edge-on would vanish.
        missing[:] = False
    noisy = np.zeros_like(ray_depth)
    noisy[seen] = np.round(readings / step) * step * ~missing
    return noisy
