"""The Pix3D protocol, written plainly with vectorised NumPy, SciPy and scikit-image."""

import numpy as np
from scipy.ndimage import find_objects, map_coordinates
from scipy.spatial import KDTree
from skimage.measure import marching_cubes


def aligned(grid: np.ndarray, size: int) -> np.ndarray:
    n = len(grid) // size
    # One axis at a time is far faster than all three at once.
    pooled = grid.reshape(size, n, size, n, size, n).max(axis=1).max(axis=2).max(axis=3)
    crop = pooled[find_objects((pooled >= 0.1).astype(np.uint8))[0]].astype(np.float64)
    half = (max(crop.shape) - 1) / 2
    axes = [np.linspace((side - 1) / 2 - half, (side - 1) / 2 + half, size) for side in crop.shape]
    return map_coordinates(crop, np.meshgrid(*axes, indexing="ij"), order=1)


def iou_sweep(prediction: np.ndarray, truth: np.ndarray, size: int = 32) -> np.ndarray:
    thresholds = np.arange(1, 50)[:, None] / 100
    a, b = (aligned(grid, size).ravel() > thresholds for grid in (prediction, truth))
    return np.count_nonzero(a & b, axis=1) / np.count_nonzero(a | b, axis=1)


def cloud(grid: np.ndarray, random: np.random.Generator) -> np.ndarray:
    vertices, faces, _, _ = marching_cubes(grid, 0.1)
    corners = vertices[faces[random.choice(len(faces), 1024, replace=len(faces) < 1024)]]
    points = np.einsum("nc,ncd->nd", random.dirichlet((1, 1, 1), 1024), corners)
    low, high = points.min(axis=0), points.max(axis=0)
    return (points - (low + high) / 2) / (high - low).max()


def iou_and_chamfer(prediction: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    random = np.random.default_rng(0)
    a, b = cloud(prediction, random), cloud(truth, random)
    chamfer = KDTree(b).query(a)[0].mean() + KDTree(a).query(b)[0].mean()
    return iou_sweep(prediction, truth).max(), chamfer
