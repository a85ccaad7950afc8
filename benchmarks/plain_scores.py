"""IoU and Chamfer distance, written plainly with vectorised NumPy, SciPy and scikit-image."""

import numpy as np
from scipy.ndimage import find_objects
from scipy.spatial import KDTree
from skimage.measure import marching_cubes


def fill_cube(grid: np.ndarray, size: int) -> np.ndarray:
    grid = grid[find_objects((grid >= 0.1).astype(np.uint8))[0]]
    step = (max(grid.shape) - 1) / size
    # One axis at a time is far faster than all three at once.
    for length in grid.shape:
        centres = (length - 1) / 2 + step * (np.arange(size) - (size - 1) / 2)
        near = np.abs(centres[:, None] - np.arange(length)) <= max(step, 1) / 2
        slabs = [grid[chosen] for chosen in near]
        grid = np.stack([slab.max(axis=0, initial=0) for slab in slabs], axis=-1)
    return grid


def iou_sweep(prediction: np.ndarray, truth: np.ndarray, size: int = 32) -> np.ndarray:
    thresholds = np.arange(1, 50)[:, None] / 100
    a, b = (fill_cube(grid, size).ravel() > thresholds for grid in (prediction, truth))
    return np.count_nonzero(a & b, axis=1) / np.count_nonzero(a | b, axis=1)


def cloud(grid: np.ndarray, random: np.random.Generator) -> np.ndarray:
    vertices, faces, _, _ = marching_cubes(np.pad(grid, 1), 0.1)
    corners = vertices[faces[random.choice(len(faces), 1024, replace=len(faces) < 1024)]]
    points = np.einsum("nc,ncd->nd", random.dirichlet((1, 1, 1), 1024), corners)
    low, high = points.min(axis=0), points.max(axis=0)
    return (points - (low + high) / 2) / (high - low).max()


def iou_and_chamfer(prediction: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    random = np.random.default_rng(0)
    a, b = cloud(prediction, random), cloud(truth, random)
    chamfer = KDTree(b).query(a)[0].mean() + KDTree(a).query(b)[0].mean()
    return iou_sweep(prediction, truth).max(), chamfer
