"""From a depth map of any kind to the z-depth of its object.

Relative depth and disparity have lost an offset, and with it how deep the object is for its width.
That is estimated from the right angles between its faces and from what is typical, and then
refined by how confident the model is of the shape that each estimate gives.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Literal, get_args

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from shapehd.errors import ShapeHDError
from shapehd.geometry.cameras import camera_points, intrinsics, pixel_directions, pixel_rays
from shapehd.images import border
from shapehd.images.diffusion import diffuse
from shapehd.models.inference.depth_segmentation import Depth, Mask, is_scene, segment_object
from shapehd.models.inference.inputs import depth_readings, object_region
from shapehd.voxelize.surface import bounds

FileDepthKind = Literal["z", "ray", "relative", "disparity"]

_TYPICAL_RELIEF = 0.85
"""An object's depth usually varies this much, relative to its coordinates across the image."""
_RELIEFS = np.linspace(-0.9, 0.9, 25)
"""These are the logarithms of the multiples of it that are tried."""
_PRIOR_WEIGHT = 3
_SMOOTHINGS = 6
_EDGE_LEVELS = 12
"""Neighbours in an 8-bit map that differ by this much lie on different surfaces."""
_NAME_THE_KIND = (
    "give --depth-kind (in Python, `kind`): relative if brighter is further, "
    "disparity if brighter is nearer, or z if it is true depth"
)


def object_z_depth(
    values: np.ndarray,
    kind: FileDepthKind | None,
    mask: Mask | None,
    box: Mask | None,
    focal_px: float,
    confidence: Callable[[Depth], float] | None = None,
) -> Depth:
    """Return the object's z-depth, and 0 elsewhere. With no `kind`, it must look like z-depth."""
    if kind not in (None, *get_args(FileDepthKind)):
        kinds = ", ".join(map(repr, get_args(FileDepthKind)))
        raise ShapeHDError(f"the kind of depth is one of {kinds}, not {kind!r}")
    if kind not in ("relative", "disparity"):
        z_depth = depth_readings(values)
        if kind is None and (sign := _sign_of_another_kind(values, z_depth, mask, box)):
            raise ShapeHDError(f"the depth map {sign}: {_NAME_THE_KIND}")
        if kind == "ray":
            height, width = z_depth.shape
            z_depth *= pixel_rays(height, width, intrinsics(height, width, focal_px))[..., 2]
        return segment_object(z_depth, mask, box, focal_px)

    known, region = _has_reading(values), object_region(mask, box)
    values = _without_steps(values, known) if values.dtype.itemsize == 1 else values
    on_object = known if region is None else known & region
    for _ in range(2):  # The second pass is fitted to the object alone, without its surroundings.
        z_depth, is_exact = _fitted(values, known, on_object, kind == "disparity", focal_px)
        z_depth = segment_object(z_depth, mask, box, focal_px)
        on_object = known & (z_depth > 0)
    return z_depth if is_exact or not confidence else _most_confident(z_depth, confidence)


def _most_confident(z_depth: Depth, confidence: Callable[[Depth], float]) -> Depth:
    """Scale the depth about its median of 1, by a coarse search and then a fine one."""

    def scaled(log_factor: float) -> Depth:
        return (1 + math.exp(log_factor) * (z_depth - 1)).clip(0.05) * (z_depth > 0)

    score = cache(lambda log_factor: confidence(scaled(log_factor)))
    best = max((0, -0.15, 0.15, -0.3, 0.3, -0.45), key=score)
    return scaled(max((best, best - 0.07, best + 0.07), key=score))


def _sign_of_another_kind(
    values: np.ndarray, readings: Depth, mask: Mask | None, box: Mask | None
) -> str | None:
    if not len(positive := readings[readings > 0]):
        return None
    if values.dtype.itemsize == 1:
        return "is 8-bit, so it is a picture of depth rather than a measurement"
    peak, top = values[np.isfinite(values)].max(), positive.max()
    is_stretched = np.isclose(peak, [1, 255, 65535]).any() and top > 0.9 * peak
    is_stretched &= np.quantile(positive, 0.02) < 0.05 * top
    # No camera is five times as far from most of an object as from its nearest part.
    if mask is not None or (box is None and not is_scene(readings)):
        own = positive if mask is None else readings[mask & (readings > 0)]
        is_stretched |= len(own) > 0 and np.quantile(own, 0.02) < 0.2 * np.quantile(own, 0.8)
    if is_stretched:
        return "starts at 0, so it has been stretched to its file's range"
    if mask is not None:
        ring = ndimage.binary_dilation(mask, iterations=3) & (readings > 0)
        inside, outside = readings[ring & mask], readings[ring & ~mask]
        is_surrounded = len(inside) and len(outside) > 3 * np.sqrt(len(inside))
        if is_surrounded and np.quantile(outside, 0.8) < np.quantile(inside, 0.2):
            return "has higher values on the object than around it, as a disparity has"
    return None


def _has_reading(values: np.ndarray) -> Mask:
    """Any finite value is a reading, but for an extreme one that fills the background."""
    known = np.isfinite(values)
    if known.any():
        for extreme in (values[known].max(), values[known].min()):
            if border(values == extreme).mean() > 0.3:
                return known & (values != extreme)
    return known & (values != 0) if np.mean(values == 0) > 0.02 else known


def _without_steps(values: np.ndarray, known: Mask) -> Depth:
    """Smooth 8-bit values, but keep each within the interval that it was rounded from."""
    stored = values.astype(np.float32)
    smooth = stored.copy()
    for _ in range(_SMOOTHINGS):
        diffuse(smooth, known, _EDGE_LEVELS)
        smooth = smooth.clip(stored - 0.5, stored + 0.5)
    return smooth


def _fitted(
    values: np.ndarray, known: Mask, on_object: Mask, is_disparity: bool, focal_px: float
) -> tuple[Depth, bool]:
    """Return z-depth in a unit in which the object's median is 1, and whether it is exact."""
    if not on_object.any():
        return np.zeros(values.shape, np.float32), True
    values, box = np.where(known, values, 0).astype(np.float64), bounds(on_object)
    step = max(max(side.stop - side.start for side in box) // 64, 1)
    lattice = tuple(slice(side.start, side.stop, step) for side in box)
    if (inside := on_object[lattice]).sum() < 4 or not np.ptp(own := values[lattice][inside]):
        return known.astype(np.float32), True
    rows, columns = np.mgrid[lattice]
    rays = pixel_directions(rows, columns, intrinsics(len(values), values.shape[1], focal_px))
    middle, spread = np.median(own), own.clip(*np.quantile(own, [0.01, 0.99])).std() or own.std()
    typical = _TYPICAL_RELIEF * np.sqrt(np.mean([ray[inside].var() for ray in rays])) / spread

    def z_depth(part: np.ndarray, gain: float) -> np.ndarray:
        affine = (1 + gain * (part - middle)).clip(0.05)
        return 1 / affine if is_disparity else affine

    gains = typical * np.exp(_RELIEFS)
    scores = [
        _right_angles(camera_points(z_depth(values[lattice], g), rays), inside) for g in gains
    ]
    gain = gains[np.argmax(np.array(scores) - _PRIOR_WEIGHT * _RELIEFS**2)]
    # A map that was only scaled, as a stereo camera's disparity is, needs no offset.
    is_unstretched = values[known].min() > 0.1 * values[known].max()
    if is_exact := bool(is_unstretched and 1 / 2 < gain * middle < 2):
        gain = 1 / middle
    return (z_depth(values, gain) * known).astype(np.float32), is_exact


def _right_angles(points: Float[np.ndarray, "h w 3"], inside: Bool[np.ndarray, "h w"]) -> float:
    """Return the log of how sharply the angles between surface normals peak at 90 degrees."""
    across, down = points[1:-1, 2:] - points[1:-1, :-2], points[2:, 1:-1] - points[:-2, 1:-1]
    z = points[..., 2]
    bend = np.abs(z[1:-1, 2:] + z[1:-1, :-2] - 2 * z[1:-1, 1:-1])
    bend += np.abs(z[2:, 1:-1] + z[:-2, 1:-1] - 2 * z[1:-1, 1:-1])
    if not (interior := ndimage.binary_erosion(inside)[1:-1, 1:-1]).any():
        return 0
    # Normals across depth discontinuities and creases belong to no face.
    smooth = interior & (bend <= np.quantile(bend[interior], 0.8))
    normals = np.cross(across[smooth], down[smooth])[:: smooth.sum() // 500 + 1]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    cosines = normals @ normals.T
    narrow, wide = (np.exp(-np.square(cosines / width)).mean() / width for width in (0.1, 0.3))
    return np.log((narrow + 0.05) / (wide + 0.2))
