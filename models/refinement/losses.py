"""MarrNet's reprojection losses, on a volume whose last axis runs along the camera's rays.

A ray's `layer` is the index of the surface on it. Where there is no object it is past the last
index, and where nothing is known it is negative. Both losses are sums, as in the paper.
"""

import torch
from jaxtyping import Float
from torch import Tensor

_STEEPEST = 4.0
"""Layers for each ray. As n_c nears 0 the tangent leaves the surface, so its term is dropped."""


def depth_loss(
    volume: Float[Tensor, "h w k"], layer: Float[Tensor, "h w"], free_weight: float = 1
) -> Tensor:
    """Ask that each ray be empty up to its surface, and full there. Behind it all is allowed."""
    behind = torch.arange(volume.shape[2], device=volume.device) - layer.round()[..., None]
    free, surface = volume * (behind < 0), (1 - volume) * (behind == 0)
    return free_weight * free.square().sum() + surface.square().sum()


def normal_loss(
    volume: Float[Tensor, "h w k"], layer: Float[Tensor, "h w"], normal: Float[Tensor, "3 h w"]
) -> Tensor:
    """Ask that the four neighbouring rays be full where they meet each pixel's tangent plane.

    `normal` is in the volume's own units, along columns, rows and layers. A term is dropped if it
    leaves the volume or the silhouette.
    """
    depth = volume.shape[2]
    seen = torch.nn.functional.pad((layer > -0.5) & (layer < depth - 0.5), [1] * 4)
    rows, columns = seen[1:-1, 1:-1].nonzero().T
    a, b, c = normal[:, rows, columns]
    steps = torch.tensor([(0, -1), (0, 1), (-1, 0), (1, 0)], device=volume.device)
    down, right = steps.T[..., None]
    rise = -(right * a + down * b) / c
    rows, columns, layers = rows + down, columns + right, (layer[rows, columns] + rise).round()
    valid = seen[rows + 1, columns + 1] & (rise.abs() <= _STEEPEST)
    valid &= (layers >= 0) & (layers < depth)
    return (1 - volume[rows[valid], columns[valid], layers[valid].long()]).square().sum()
