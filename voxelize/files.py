"""Reads and writes voxel grids as binvox, MATLAB and NumPy files."""

import io
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Shaped

from shapehd.errors import ShapeHDError
from shapehd.files.npz import array_shapes

GRID_SUFFIXES = (".binvox", ".mat", ".npz", ".npy")
MAX_SIDE = 512

_REAL = "buif"
_ROUNDING = 1e-4
_LOWEST_BYTE_PEAK = 26
"""A grid of 0 to 255 must reach this value to have a surface at 0.1."""
_NAMES = ("occupancy", "voxel", "voxels")
_BINVOX_HEADER = re.compile(rb"#binvox.*?\bdim\s+(\d+)\s+(\d+)\s+(\d+).*?\ndata *\r?\n", re.DOTALL)


def write_binvox(path: Path, grid: Bool[np.ndarray, "s s s"]) -> None:
    """Write a grid that covers [-0.5, 0.5]^3.

    After a text header come (value, count) bytes, with y running fastest, then z, then x.
    """
    cells = grid.transpose(0, 2, 1).ravel()
    changes = np.flatnonzero(np.r_[True, cells[1:] != cells[:-1]])
    # A count is one byte, so every 255th cell starts a run too.
    starts = np.union1d(changes, np.arange(0, len(cells), 255))
    runs = np.stack([cells[starts], np.diff(starts, append=len(cells))], axis=1)
    size = len(grid)
    header = f"#binvox 1\ndim {size} {size} {size}\ntranslate -0.5 -0.5 -0.5\nscale 1\ndata\n"
    path.write_bytes(header.encode() + runs.astype(np.uint8).tobytes())


def load_grid(path: Path) -> Shaped[np.ndarray, "x y z"]:
    """See `shapehd.load_grid`."""
    if (suffix := path.suffix.lower()) not in GRID_SUFFIXES:
        raise ShapeHDError(f"{path} is no grid file ({' '.join(GRID_SUFFIXES)})")
    read = {".binvox": _read_binvox, ".mat": _read_mat}.get(suffix, _read_numpy)
    try:
        grid = np.squeeze(read(path))
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise ShapeHDError(f"cannot read the grid {path}: {reason}") from error
    if grid.dtype.kind in _REAL and grid.min() >= 0:
        if (peak := grid.max()) <= 1 + _ROUNDING:
            if grid.dtype.kind != "f":
                return np.ascontiguousarray(grid, bool)
            return np.ascontiguousarray(grid, np.float32).clip(0, 1)
        # A lower peak is more likely labels or distances, which must not pass for an empty grid.
        if _LOWEST_BYTE_PEAK <= peak <= 255 * (1 + _ROUNDING):
            return (np.ascontiguousarray(grid, np.float32) / 255).clip(0, 1)
    raise ShapeHDError(f"{path} holds values that are not occupancies from 0 to 1, or 0 to 255")


def _read_binvox(path: Path) -> Bool[np.ndarray, "x y z"]:
    content = path.read_bytes()
    if not (header := _BINVOX_HEADER.match(content, endpos=4096)):
        raise ValueError("it has no binvox header")
    sides = tuple(map(int, header.groups()))
    _choose({"": sides})
    runs = np.frombuffer(content, np.uint8, offset=header.end())
    values, counts = runs[: len(runs) // 2 * 2].reshape(-1, 2).T
    if counts.sum(dtype=int) != np.prod(sides):
        raise ValueError("its cells are not as many as its header says")
    return np.repeat(values > 0, counts).reshape(sides).transpose(0, 2, 1)


def _read_mat(path: Path) -> np.ndarray:
    from scipy.io import loadmat, matlab, whosmat

    content = io.BytesIO(path.read_bytes())
    try:
        name = _choose({name: shape for name, shape, _ in whosmat(content)})
        return loadmat(content, variable_names=[name])[name]
    except NotImplementedError:
        raise ValueError("it is in MATLAB's format 7.3: save it with -v7") from None
    except (matlab.MatReadError, IndexError, TypeError) as error:
        raise ValueError(error) from error


def _read_numpy(path: Path) -> np.ndarray:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        _choose({"": loaded.shape})
        return loaded
    with loaded:
        return loaded[_choose(array_shapes(loaded.zip))]


def _choose(shapes: dict[str, tuple[int, ...]]) -> str:
    """Return the name of the grid among a file's arrays."""
    grids = [name for name, shape in shapes.items() if 0 not in shape and _axes(shape) == 3]
    grids = [name for name in grids if name in _NAMES] or grids
    if len(grids) != 1:
        found = ", ".join(f"{name} {shape}".strip() for name, shape in shapes.items())
        raise ValueError(
            f"it must hold one array of numbers with three axes, and has {found or 'none'}"
        )
    if max(shapes[grids[0]]) > MAX_SIDE:
        raise ValueError(f"its side is past the limit of {MAX_SIDE} cells")
    return grids[0]


def _axes(shape: tuple[int, ...]) -> int:
    return sum(side > 1 for side in shape)
