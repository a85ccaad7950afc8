"""Unprojecting a posed sketch into 3D feature volumes.

A folded volume covers the half with x > 0, and describes each cell and its mirror image.
"""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from shapehd.models.device import compute_dtype
from shapehd.models.lifting.similarity import PointMap, Similarity, centres
from shapehd.models.preprocess import DEPTH_GAIN

CHANNELS = 16

_FREE_SIDE = 16
_FREE_MARGIN = 0.2
"""The margin in front of the surface, in crop widths. Beside it the margin is half as wide."""


@torch.no_grad()
def geometry_volume(
    sketch: Float[Tensor, "b 5 s s"], to_world: Similarity, side: int
) -> Float[Tensor, "b channels side/2 side side"]:
    """Return a folded volume with eight channels for each cell, and eight for its mirror image.

    They hold the density of visible points, their offset along the normal, and that normal, and
    then the cell's `visibility`.
    """
    count, size = len(sketch), sketch.shape[-1] // 2
    world = to_world(PointMap.from_sketch(sketch, 2))
    kept, cells, is_mirrored = _folded_cells(world, side)
    weights, normals = world.weights[kept], world.normals[kept]
    within = ((world.points[kept] + 0.5) * side).frac() - 0.5
    offsets = 3 * (normals * within).sum(dim=1, keepdim=True)
    normals[:, 0] *= 1 - 2 * is_mirrored
    rows, which = (2 * cells + is_mirrored).unique(return_inverse=True)
    values = weights * torch.cat([torch.ones_like(weights), offsets, normals], dim=1)
    sums = values.new_zeros(len(rows), 5).index_add_(0, which, values)
    means = 3 * sums / sums[:, :1].clamp(min=(size / side) ** 2 / 4)

    volume = sketch.new_zeros(
        count, side // 2, side, side, 2, 8, dtype=compute_dtype(sketch.device)
    )
    volume.view(-1, 8)[rows, :5] = means.to(volume)
    across = centres(side, sketch)
    half = torch.cartesian_prod(across[side // 2 :], across, across)
    in_crop, z_offset = to_world.project(
        torch.hstack([half, -half[:, :1], half[:, 1:]]).view(-1, 3)
    )
    maps = functional.avg_pool2d(sketch[:, ::4], 2)
    volume[..., 5:] = visibility(maps, in_crop, z_offset, side).view(*volume.shape[:-1], 3)
    return volume.flatten(4).movedim(4, 1)


def splat(
    world: PointMap, values: Float[Tensor, "b n c"], side: int
) -> Float[Tensor, "b c side/2 side side"]:
    """Return a folded volume with the mean of the pixels' `values` in each cell."""
    kept, cells, _ = _folded_cells(world, side)
    weights, count = world.weights[kept], len(values) * side**3 // 2
    totals = weights.new_zeros(count, 1).index_add_(0, cells, weights)
    shares = values[kept] * (weights / totals[cells].clamp(min=1))
    volume = shares.new_zeros(count, values.shape[2]).index_add_(0, cells, shares)
    return volume.to(values).view(len(values), side // 2, side, side, -1).movedim(4, 1)


@torch.no_grad()
def free_space(sketch: Float[Tensor, "b 5 s s"], to_world: Similarity) -> Bool[Tensor, "b x y z"]:
    """Return the cells of a coarse grid that the camera sees through, by a wide margin.

    Past an edge of the crop that the object comes near, it is taken to go on.
    """
    normalised_depth, silhouette = sketch[:, :1], sketch[:, 4:]
    negated_depth = torch.where(
        silhouette > 0.15, -normalised_depth / DEPTH_GAIN / silhouette, -torch.inf
    )
    negated_depth = functional.max_pool2d(
        functional.adaptive_max_pool2d(negated_depth, 32), 7, 1, 3
    )
    across = centres(_FREE_SIDE, sketch)
    in_crop, z_offset = to_world.project(torch.cartesian_prod(across, across, across))
    nearest = -functional.grid_sample(negated_depth, in_crop, "nearest", "border", False)[:, 0, 0]
    return (z_offset < nearest - _FREE_MARGIN).view(-1, *[_FREE_SIDE] * 3)


def visibility(
    maps: Float[Tensor, "b 2 s s"],
    in_crop: Float[Tensor, "b 1 n 2"],
    z_offset: Float[Tensor, "b n"],
    side: int,
) -> Float[Tensor, "b n 3"]:
    """Return the silhouette and two projective signed distances, at projected points.

    `maps` are a sketch's depth and silhouette. The distances are truncated at one cell and at six,
    of a grid with `side` cells.
    """
    samples = functional.grid_sample(maps, in_crop, align_corners=False)
    normalised_depth, silhouette = samples[:, :, 0].unbind(dim=1)
    cells = (silhouette * z_offset - normalised_depth / DEPTH_GAIN) * side
    near, far = ((cells / reach).clamp(-silhouette, silhouette) for reach in (1, 6))
    return torch.stack([silhouette, near, far], dim=2)


def _folded_cells(
    world: PointMap, side: int
) -> tuple[tuple[Tensor, ...], Int[Tensor, "kept"], Bool[Tensor, "kept"]]:
    """Return the pixels that lie in the grid, their cells in the batch, and whether x < 0."""
    cells, half = (world.points + 0.5) * side, side // 2
    is_inside = (world.weights[..., 0] > 0) & ((cells > 0) & (cells < side)).all(dim=2)
    kept = is_inside.nonzero(as_tuple=True)
    x, y, z = cells[kept].long().unbind(dim=1)
    outward = torch.maximum(x - half, half - 1 - x)
    return kept, ((kept[0] * half + outward) * side + y) * side + z, x < half
