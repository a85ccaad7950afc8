"""Point clouds as input. One is turned into the depth map that its scanner saw."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage
from scipy.spatial import KDTree

from shapehd.errors import ShapeHDError
from shapehd.geometry.cameras import looking_along
from shapehd.models.inference.inputs import Input

MAX_POINTS = 20_000_000
_MIN_POINTS = 50
_SIDES = (24, 256)
_PIXEL_SPACINGS = 1.3
"""A pixel spans this many median distances between neighbouring rays."""
_MIN_COSINE = 0.35


class ScannedDepth(NamedTuple):
    z_depth: Float[np.ndarray, "h w"]
    focal_px: float
    axes: Float[np.ndarray, "3 3"]
    """The rotation from the map's camera, which looks at the cloud, to the scanner's."""


def read_points(source: Input) -> Float[np.ndarray, "n 3"] | None:
    """Return the finite points of a .ply file or of an n x 3 array, or None for anything else."""
    if isinstance(source, np.ndarray) and source.shape[1:] == (3,) and source.dtype.kind in "uif":
        points = source
    elif isinstance(source, str | Path) and Path(source).suffix.lower() == ".ply":
        points = _ply_points(Path(source))
    else:
        return None
    if len(points) > MAX_POINTS:
        raise ShapeHDError(f"{len(points):,} points are past the limit of {MAX_POINTS:,}")
    # An organised cloud marks a missing reading with NaN, or with the origin.
    return np.asarray(points[np.isfinite(points).all(axis=1) & points.any(axis=1)], np.float64)


def _ply_points(path: Path) -> Float[np.ndarray, "n 3"]:
    # The meshes' own parser needs numba, which a served model does without.
    from trimesh.exchange.ply import load_ply

    try:
        with path.open("rb") as file:
            return load_ply(file, skip_materials=True, fix_texture=False)["vertices"]
    except OSError as error:
        raise ShapeHDError(f"cannot read the point cloud {path}: {error.strerror}") from error
    except (ValueError, KeyError, IndexError) as error:
        raise ShapeHDError(f"{path} is no whole PLY file of points with x, y and z") from error


def scanned_depth(points: Float[np.ndarray, "n 3"]) -> ScannedDepth:
    """Project an object's points, which are in the scanner's frame, at their own resolution."""
    if len(points) < _MIN_POINTS:
        raise ShapeHDError(f"a point cloud needs {_MIN_POINTS} points, and this has {len(points)}")
    axes = looking_along(np.median(points, axis=0))
    local = points @ axes
    if (
        axes[2, 2] < _MIN_COSINE
        or (local[:, 2] < _MIN_COSINE * np.linalg.norm(local, axis=1)).any()
    ):
        raise ShapeHDError(
            "the points must be one object's, in the scanner's frame: seen from the origin, "
            "with +X right, +Y down and +Z forward"
        )
    rays = local[:, :2] / local[:, 2:]
    distinct = np.unique(rays, axis=0)
    if len(distinct) < _MIN_POINTS:
        raise ShapeHDError("the points all lie on a few rays from the origin, and show no surface")
    spacing = np.median(KDTree(distinct).query(distinct[:: len(distinct) // 2000 + 1], 4)[0][:, 3])
    extent = 2.1 * np.abs(rays).max()
    side = int(np.clip(extent / (_PIXEL_SPACINGS * spacing), *_SIDES))
    columns, rows = (rays * (side / extent) + side / 2).astype(int).T
    nearest = np.full((side, side), np.inf, np.float32)
    np.minimum.at(nearest, (rows, columns), local[:, 2])
    # An empty pixel amid readings is a gap in the sampling.
    is_read = np.isfinite(nearest)
    is_gap = ~is_read & (ndimage.uniform_filter(is_read.astype(np.float32), 3) > 0.6)
    nearest[is_gap] = ndimage.median_filter(nearest, 3)[is_gap]
    return ScannedDepth(np.nan_to_num(nearest, posinf=0), side / extent, axes)
