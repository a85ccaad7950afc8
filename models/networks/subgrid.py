"""Strided subgrids of the 128^3 grid, on which a low-resolution decoder is trained."""

from functools import cache
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from shapehd.geometry.frames import GRID_SIZE


class Subgrid(NamedTuple):
    """The cells `[x::stride, y::stride, z::stride]`, where `offset` is (x, y, z)."""

    offset: tuple[int, int, int] = (0, 0, 0)
    stride: int = 1

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(first, None, self.stride) for first in self.offset)


WHOLE_GRID = Subgrid()


def upsample(logits: Float[Tensor, "b n n n"], subgrid: Subgrid) -> Float[Tensor, "b x y z"]:
    """Interpolate trilinearly to 128^3, computing only the cells of `subgrid`."""
    if (side := logits.shape[1]) == GRID_SIZE:
        return logits[:, *subgrid.slices]
    x, y, z = (_interpolation(side, logits.device)[:, cells] for cells in subgrid.slices)
    return (x.T @ (y.T @ (logits @ z)).flatten(2)).unflatten(2, (y.shape[1], -1))


@cache
def _interpolation(side: int, device: torch.device) -> Float[Tensor, "side 128"]:
    return functional.interpolate(torch.eye(side, device=device)[None], GRID_SIZE, mode="linear")[0]
