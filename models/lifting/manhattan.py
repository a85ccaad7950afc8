"""Scoring every upright camera against a sketch."""

from functools import cache

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from shapehd.geometry.cameras import world_to_camera

_BLURS = (1.5, 6.0)
"""Degrees within which a normal lies along an axis: a scan's, and a predicted one."""
SQUARENESS = 3 * len(_BLURS)
"""Figures for each camera."""

_STEP = 2
"""Degrees between cameras."""
_BINS = 96
"""Across the map of the directions that face the camera."""
_BIN_DEGREES = np.degrees(2 * 2**0.5 / _BINS)
_SMALL_SHARE = 0.02
"""Of the pixels. A face that is larger counts only by its logarithm."""


@cache
def upright_cameras(device: torch.device) -> Float[Tensor, "cameras 9"]:
    """Return rotations from the camera's frame to the world's."""
    turns = [world_to_camera(azimuth, 0)[:3, :3].T for azimuth in range(0, 360, _STEP)]
    tilts = [turns[0].T @ world_to_camera(0, up)[:3, :3].T for up in range(1 - 90, 90, _STEP)]
    return torch.from_numpy(np.array(turns)[:, None] @ tilts).view(-1, 9).to(device, torch.float32)


@torch.no_grad()
def squareness(
    normals: Float[Tensor, "b n 3"], weights: Float[Tensor, "b n 1"]
) -> Float[Tensor, "b squareness cameras"]:
    """Return how much of a surface each camera would turn to face along x, along y and along z.

    Made things have such faces whatever their category, and a scan shows them to a degree.
    """
    # A normal is shorter than 1 where it is a blend of two faces', or an unsure guess.
    lengths = normals.norm(dim=2)
    shares = weights[..., 0] * lengths.clamp(max=1) ** 8 / weights.sum(dim=1).clamp(min=1)
    bins = _bins(normals / lengths[..., None].clamp(min=1e-6))
    counts = shares.new_zeros(len(shares), _BINS**2).scatter_add_(1, bins, shares)
    kernels, axes = _tables(normals.device)
    near = kernels @ counts.view(-1, 1, _BINS, _BINS) @ kernels
    near = (near / _SMALL_SHARE).log1p_().view(-1, _BINS**2)
    return near.index_select(1, axes.flatten()).view(len(shares), -1, axes.shape[1])


@cache
def _tables(
    device: torch.device,
) -> tuple[Float[Tensor, "blurs bins bins"], Int[Tensor, "3 cameras"]]:
    degrees = _BIN_DEGREES * torch.arange(_BINS, device=device)
    apart = (degrees - degrees[:, None]) / degrees.new_tensor(_BLURS)[:, None, None]
    kernels = (-apart.square() / 2).exp() * (apart.abs() < 4)
    return kernels, _bins(upright_cameras(device).view(-1, 3, 3)).T.contiguous()


def _bins(directions: Float[Tensor, "*n 3"]) -> Int[Tensor, "*n"]:
    """Place directions, or their opposites, on Lambert's equal-area map."""
    across, toward = directions[..., :2], -directions[..., 2:]
    plane = torch.where(toward < 0, -across, across) / (1 + toward.abs()).sqrt()
    column, row = ((plane + 1) * (_BINS / 2)).long().clamp(0, _BINS - 1).unbind(dim=-1)
    return row * _BINS + column
