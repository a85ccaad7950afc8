"""Manhattan-world alignment: how much surface each upright rotation turns to face an axis."""

from functools import cache

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from shapehd.geometry.cameras import world_to_camera

_KERNEL_DEGREES = (1.5, 6.0)
"""The widths of two Gaussian kernels: for a scan's normals, and for predicted ones."""
MANHATTAN_FEATURES = 3 * len(_KERNEL_DEGREES)
"""Each rotation has one for each axis and kernel."""

_STEP = 2
"""The degrees between neighbouring rotations."""
_BINS = 96
"""The side of the histogram of the normals that face the camera."""
_BIN_DEGREES = np.degrees(2 * 2**0.5 / _BINS)
_LOG_KNEE = 0.02
"""A face with more than this fraction of the pixels counts only by its logarithm."""


@cache
def upright_rotations(device: torch.device) -> Float[Tensor, "rotations 9"]:
    """Return the rotations from a camera's frame to the world's, for cameras with no roll."""
    azimuths = [world_to_camera(azimuth, 0)[:3, :3].T for azimuth in range(0, 360, _STEP)]
    elevations = [
        azimuths[0].T @ world_to_camera(0, up)[:3, :3].T for up in range(1 - 90, 90, _STEP)
    ]
    return (
        torch.from_numpy(np.array(azimuths)[:, None] @ elevations)
        .view(-1, 9)
        .to(device, torch.float32)
    )


@torch.no_grad()
def manhattan_alignment(
    normals: Float[Tensor, "b n 3"], weights: Float[Tensor, "b n 1"]
) -> Float[Tensor, "b manhattan rotations"]:
    """Return the log density of the normals along x, y and z, under each rotation.

    Man-made objects of any category have axis-aligned faces, which fix a scan's pose to a degree.
    """
    # A normal is shorter than 1 where it is a blend of two faces', or an uncertain prediction.
    lengths = normals.norm(dim=2)
    votes = weights[..., 0] * lengths.clamp(max=1) ** 8 / weights.sum(dim=1).clamp(min=1)
    bins = _bins(normals / lengths[..., None].clamp(min=1e-6))
    histogram = votes.new_zeros(len(votes), _BINS**2).scatter_add_(1, bins, votes)
    kernels, axes = _tables(normals.device)
    density = kernels @ histogram.view(-1, 1, _BINS, _BINS) @ kernels
    density = (density / _LOG_KNEE).log1p_().view(-1, _BINS**2)
    return density.index_select(1, axes.flatten()).view(len(votes), -1, axes.shape[1])


@cache
def _tables(
    device: torch.device,
) -> tuple[Float[Tensor, "kernels bins bins"], Int[Tensor, "3 rotations"]]:
    degrees = _BIN_DEGREES * torch.arange(_BINS, device=device)
    apart = (degrees - degrees[:, None]) / degrees.new_tensor(_KERNEL_DEGREES)[:, None, None]
    kernels = (-apart.square() / 2).exp() * (apart.abs() < 4)
    return kernels, _bins(upright_rotations(device).view(-1, 3, 3)).T.contiguous()


def _bins(directions: Float[Tensor, "*n 3"]) -> Int[Tensor, "*n"]:
    """Bin directions, or their opposites, by Lambert's azimuthal equal-area projection."""
    across, toward = directions[..., :2], -directions[..., 2:]
    plane = torch.where(toward < 0, -across, across) / (1 + toward.abs()).sqrt()
    column, row = ((plane + 1) * (_BINS / 2)).long().clamp(0, _BINS - 1).unbind(dim=-1)
    return row * _BINS + column
