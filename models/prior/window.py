"""The part of the grid on which the denoiser works, as folded 4^3 patches.

A folded patch stands for four cells each way with x > 0, and for their mirror images. So a visible
arm lies beside the hidden one, and the network runs on half as many patches.
"""

from typing import NamedTuple, Self

import torch
from jaxtyping import Bool, Float, Int, Shaped
from torch import Tensor

from shapehd.geometry.frames import GRID_SIZE

PATCH = 4
PATCH_CELLS = 2 * PATCH**3

_MULTIPLE = 2 * PATCH
"""The U-Net halves the patches once."""
_MIN_CELLS = 4 * _MULTIPLE
"""oneDNN's bf16 weight gradient is wrong for a kernel of three on a depth of two."""
_MARGIN = 2


class Window(NamedTuple):
    """A box of cells that is symmetric in x, and starts at even cells."""

    x: range
    y: range
    z: range

    @classmethod
    def around(cls, cells: Bool[Tensor, "64 64 64"], slack_before: float = 0.5) -> Self:
        """Enclose the true cells. That fraction of the slack along y and z comes before them."""
        cells = cells.view(torch.uint8)  # Reductions of booleans are slow.
        across, plane, middle = cells.flatten(1).amax(dim=1), cells.amax(dim=0), GRID_SIZE // 2
        spans = []
        for line in (across | across.flip(0), plane.amax(dim=1), plane.amax(dim=0)):
            found = line.nonzero()[:, 0].tolist() or [middle // 2]
            spans.append((2 * found[0] - _MARGIN, 2 * (found[-1] + 1) + _MARGIN))
        half = min(_rounded_up(max(spans[0][1] - middle, _MIN_CELLS // 2)), middle)
        ranges = [range(middle - half, middle + half)]
        for start, stop in spans[1:]:
            size = min(_rounded_up(max(stop - start, _MIN_CELLS)), GRID_SIZE)
            start -= 2 * round(slack_before * (size - (stop - start)) / 2)
            start = min(max(start, 0), GRID_SIZE - size)
            ranges.append(range(start, start + size))
        return cls(*ranges)

    def crop(self, grid: Shaped[Tensor, "n n n"]) -> Shaped[Tensor, "x y z"]:
        """Return a view of its part of a grid of 128^3 or 64^3."""
        stride = GRID_SIZE // len(grid)
        return grid[*(slice(cells.start // stride, cells.stop // stride) for cells in self)]

    def centres(self, stride: int, like: Tensor) -> Float[Tensor, "x y z 3"]:
        """Return the world positions of its blocks of `stride` cells each way."""
        firsts = (torch.arange(c.start, c.stop, stride, device=like.device) for c in self)
        axes = ((first + stride / 2) / GRID_SIZE - 0.5 for first in firsts)
        return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=3)

    def scatter(
        self, patches: Float[Tensor, "y x z 128"], cells: Int[Tensor, "n 3"], value: float
    ) -> None:
        """Set those of the grid's `cells` that lie in the window."""
        starts, stops = cells.new_tensor([(span.start, span.stop) for span in self]).T
        x, y, z = (cells[((cells >= starts) & (cells < stops)).all(dim=1)] - starts).T
        half = len(self.x) // 2
        is_left, x = (x < half).long(), torch.maximum(x - half, half - 1 - x)
        within = ((is_left * PATCH + x % PATCH) * PATCH + y % PATCH) * PATCH + z % PATCH
        patches[y // PATCH, x // PATCH, z // PATCH, within] = value


def _rounded_up(cells: int) -> int:
    return cells + -cells % _MULTIPLE


def fold(cropped: Shaped[Tensor, "x y z *c"], side: int) -> Shaped[Tensor, "y/s x/2s z/s channels"]:
    """Return the folded patches of `side` cells each way. Their first axis is y."""
    left, right = cropped.chunk(2)
    x, y, z = (length // side for length in right.shape[:3])
    patches = torch.stack([right, left.flip(0)]).view(2, x, side, y, side, z, -1)
    return patches.permute(3, 1, 5, 0, 2, 4, 6).reshape(y, x, z, -1)


def unfold(patches: Shaped[Tensor, "y x z 128"]) -> Shaped[Tensor, "8*x 4*y 4*z"]:
    y, x, z, _ = patches.shape
    cells = patches.view(y, x, z, 2, PATCH, PATCH, PATCH).permute(3, 1, 4, 0, 5, 2, 6)
    right, left = cells.reshape(2, PATCH * x, PATCH * y, PATCH * z)
    return torch.cat([left.flip(0), right])
