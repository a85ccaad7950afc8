"""The binvox format: a text header, then (value, count) bytes, y fastest, then z, then x."""

from pathlib import Path

import numpy as np
from jaxtyping import Bool


def write_binvox(path: Path, grid: Bool[np.ndarray, "s s s"]) -> None:
    """Write a grid that covers [-0.5, 0.5]^3."""
    cells = grid.transpose(0, 2, 1).ravel()
    # A count is one byte, so every 255th cell starts a run too.
    is_start = np.r_[True, cells[1:] != cells[:-1]]
    is_start[::255] = True
    starts = np.flatnonzero(is_start)
    runs = np.stack([cells[starts], np.diff(np.r_[starts, len(cells)])], axis=1)
    size = len(grid)
    header = f"#binvox 1\ndim {size} {size} {size}\ntranslate -0.5 -0.5 -0.5\nscale 1\ndata\n"
    path.write_bytes(header.encode() + runs.astype(np.uint8).tobytes())
