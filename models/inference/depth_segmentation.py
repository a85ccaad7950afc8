"""Segmenting an object in a depth map of a whole scene. Depth is 0 where there is no reading."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from shapehd.errors import ShapeHDError
from shapehd.geometry.cameras import (
    FOCAL_PX,
    IMAGE_SIZE,
    camera_points,
    intrinsics,
    pixel_directions,
)
from shapehd.images import border
from shapehd.models.inference.inputs import object_region
from shapehd.voxelize.surface import bounds

Depth = Float[np.ndarray, "h w"]
Mask = Bool[np.ndarray, "h w"]

_PLANE_TOLERANCE = 0.025
_DISCONTINUITY = 0.05
"""These two are in widths of the object."""
_EDGE = 0.015
"""How far a mask may be off, in widths of the object."""
_SCANNER_FOCAL = 0.9
"""A Kinect's focal length, in widths of the map: a field of view of 58 degrees."""


def assumed_focal_px(height: int, width: int) -> float:
    """Take a square map to be a render, and any other to be a scanner's."""
    return (FOCAL_PX / IMAGE_SIZE if height == width else _SCANNER_FOCAL) * max(height, width)


def is_scene(depth: Depth) -> bool:
    """Say whether readings run out to the edges, allowing for a scanner's blind margin."""
    top, left = (side // 12 for side in depth.shape)
    inner = depth[top : len(depth) - top, left : depth.shape[1] - left]
    return bool(np.mean(border(inner) > 0) > 0.5 and np.mean(border(depth) > 0) > 0.2)


def segment_object(z_depth: Depth, mask: Mask | None, box: Mask | None, focal_px: float) -> Depth:
    """Return the readings of the object alone."""
    if (region := object_region(mask, box)) is None:
        if is_scene(z_depth):
            raise ShapeHDError("the depth map shows a whole scene: give a mask or a box")
    elif is_scene(z_depth) and region.any():
        z_depth = (_within_box if mask is None else _within_mask)(z_depth, region, focal_px)
    else:
        z_depth = z_depth * region
    if not z_depth.any():
        raise ShapeHDError("no object was found: the depth map has no positive reading of one")
    return z_depth


def _within_mask(z_depth: Depth, mask: Mask, focal_px: float) -> Depth:
    """Keep what a mask covers. Holes, and background in its edge, get the nearest reading."""
    side = max(extent.stop - extent.start for extent in bounds(mask))
    edge = max(round(_EDGE * side), 1)
    near = bounds(mask, margin=edge)
    depth, inside, kept = z_depth[near], mask[near], np.zeros_like(z_depth)
    if not (known := inside & (depth > 0)).any():
        return kept
    jump = _DISCONTINUITY * np.median(depth[known]) * side / focal_px
    core = known & ndimage.binary_erosion(inside, iterations=edge)
    if core.any() and not inside.all():
        continues = np.abs(depth - _nearest(depth, ~inside)) < jump / 2
        known &= core | ~continues | (depth < _nearest(depth, core) + 2 * jump)
    kept[near] = _nearest(depth, known) * inside
    return kept


def _within_box(z_depth: Depth, box: Mask, focal_px: float) -> Depth:
    """Keep the object in the middle of a box, without its floor, walls, or neighbours."""
    side = max(extent.stop - extent.start for extent in bounds(box))
    near = bounds(box, margin=side // 4)
    depth, inside, kept = z_depth[near].copy(), box[near], np.zeros_like(z_depth)
    if not depth[inside].any():
        return kept
    width = np.median(depth[inside & (depth > 0)]) * side / focal_px
    rows, columns = np.mgrid[near] - 0.5  # These rays pass through the pixels' corners.
    rays = pixel_directions(rows, columns, intrinsics(len(z_depth), z_depth.shape[1], focal_px))
    points = camera_points(depth, rays).astype(np.float32)
    depth[_on_planes(points, inside, _PLANE_TOLERANCE * width)] = 0

    # Components are separated by dropping the far side of every depth discontinuity.
    nearest = ndimage.minimum_filter(np.where(depth > 0, depth, np.inf), 3)
    components, count = ndimage.label((depth > 0) & (depth - nearest < _DISCONTINUITY * width))
    if not count:
        return kept
    sizes, boxed, central = (
        np.bincount(components.ravel(), weights.ravel())[1:]
        for weights in (
            np.ones_like(depth),
            inside,
            ndimage.distance_transform_cdt(np.pad(inside, 1))[1:-1, 1:-1],
        )
    )
    main = (central * (boxed / sizes) ** 2).argmax()
    middles = np.bincount(components.ravel(), depth.ravel())[1:] / sizes
    belongs = (boxed > 0.9 * sizes) & (np.abs(middles - middles[main]) < 0.6 * width)
    belongs &= sizes > 0.005 * sizes[main]
    belongs[main] = True
    chosen = depth * np.r_[False, belongs][components]
    # What was left out comes back where the object is in front of itself.
    kept[near] = (
        depth
        * (
            (np.abs(ndimage.maximum_filter(chosen, 3) - depth) < _DISCONTINUITY * width)
            | (chosen > 0)
        )
        * inside
    )
    return kept


def _on_planes(points: Float[np.ndarray, "h w 3"], inside: Mask, tolerance: float) -> Mask:
    """Find the planes around the box that hide next to nothing in it, by RANSAC."""
    random, read = np.random.default_rng(0), points[..., 2] > 0
    around = random.permutation(points[read & ~inside])[:4000]
    found, least = np.zeros_like(inside), max(len(around) // 10, 30)
    while len(around) >= least:
        # The plane n . p = 1 has its normal n pointing away from the camera.
        hypotheses = np.linalg.pinv(around[random.integers(len(around), size=(300, 3))]).sum(axis=2)
        near = np.abs(around @ hypotheses.T - 1) < tolerance * np.linalg.norm(hypotheses, axis=1)
        if (on := near[:, near.sum(axis=0).argmax()]).sum() < least:
            break
        normal = np.linalg.lstsq(around[on], np.ones(on.sum()))[0]
        beyond = (points @ normal - 1) / np.linalg.norm(normal)
        if np.mean(beyond[read & inside] > 2 * tolerance) < 0.05:
            found |= beyond > -tolerance
        around = around[~on]
    return found


def _nearest(depth: Depth, known: Mask) -> Depth:
    where = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    return depth[tuple(where)]
