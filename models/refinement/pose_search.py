"""The camera pose of a sketch, by render-and-compare search or from a network's estimate."""

from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from shapehd.geometry.cameras import DISTANCE, world_to_camera
from shapehd.geometry.frames import GRID_SIZE
from shapehd.models.lifting.similarity import Similarity
from shapehd.models.preprocess import DEPTH_GAIN, MARGIN
from shapehd.voxelize.surface import bounds

_SIZE = 32
_POINTS = 6000
_STEP = 15.0
"""The degrees between the first hypotheses."""
_BEAM = 4
"""The best hypotheses are refined, in ever smaller steps."""
_MAX_DEPTH_ERROR = 0.1
"""A pixel whose depth is off by this many crop widths counts as much as one that is missing."""


class Pose(NamedTuple):
    """An upright camera that looks at the origin as in training, and the sketch's place in it."""

    azimuth: float
    elevation: float
    right: float
    down: float
    """The crop's centre, on the plane z = 1."""
    width: float
    """The crop's width, on that plane."""
    z_depth: float
    """The mean z-depth of the visible surface."""

    @classmethod
    def from_similarity(cls, to_world: Similarity) -> "Pose":
        """Convert the estimate of a lifted network, for a batch of one."""
        rotation, scale, translation = (part[0].cpu().double().numpy() for part in to_world)
        x, y, z = rotation[:, 2]
        right, down, z_depth = translation[0] @ rotation + (0, 0, DISTANCE)
        azimuth, elevation = np.degrees([np.arctan2(-x, z), np.arcsin(-y)])
        width = scale.item() / z_depth
        return cls(azimuth, elevation, right / z_depth, down / z_depth, width, z_depth)

    def similarity(self) -> Similarity:
        """Undo `from_similarity`."""
        rotation = world_to_camera(self.azimuth, self.elevation)[:3, :3].T
        centre = self.z_depth * np.array([self.right, self.down, 1]) - (0, 0, DISTANCE)
        parts = rotation, np.array([[self.width * self.z_depth]]), (rotation @ centre)[None]
        return Similarity(*(torch.from_numpy(part)[None] for part in parts))


def search_pose(
    solid: Bool[np.ndarray, "128 128 128"],
    sketch: Float[Tensor, "5 s s"],
    known_angles: tuple[float, float] | None = None,
) -> Pose:
    """Return the pose whose silhouette and depth fit the sketch best."""
    box = bounds(solid)
    cells = np.argwhere(solid[box] & ~ndimage.binary_erosion(solid[box]))
    cells = np.random.default_rng(0).permutation(cells)[:_POINTS] + [side.start for side in box]
    points = torch.from_numpy((cells + 0.5) / GRID_SIZE - 0.5).float()
    small = functional.adaptive_avg_pool2d(sketch.cpu(), _SIZE).flatten(1)
    z_offset, silhouette = small[0] / small[4].clamp(min=1e-6) / DEPTH_GAIN, small[4] > 0.2

    def ranked(angles: Float[np.ndarray, "n 2"]) -> list[Pose]:
        poses, z_depth = _render(points, angles)
        rendered = z_depth.isfinite()
        both = rendered & silhouette
        errors = (z_depth / poses[:, 5:] - 1) / poses[:, 4:5] - z_offset
        shift = errors.where(both, torch.nan).nanmedian(dim=1, keepdim=True).values.nan_to_num()
        fits = (1 - (errors - shift).abs() / _MAX_DEPTH_ERROR).clamp(min=0).where(both, 0)
        scores = (both + fits).sum(dim=1) / (rendered | silhouette).sum(dim=1)
        poses[:, 5:] *= 1 + shift * poses[:, 4:5]
        return [
            Pose(*pose) for pose in poses[scores.argsort(descending=True, stable=True)].tolist()
        ]

    if known_angles:
        return ranked(np.array([known_angles], float))[0]
    best = ranked(np.mgrid[0:360:_STEP, _STEP / 2 - 90 : 90 : _STEP].reshape(2, -1).T)
    for step in (_STEP / 3, _STEP / 9):
        around = step * np.mgrid[-1:2, -1:2].reshape(2, -1).T
        best = ranked(np.concatenate([pose[:2] + around for pose in best[:_BEAM]]))
    return best[0]


def _render(
    points: Float[Tensor, "p 3"], angles: Float[np.ndarray, "n 2"]
) -> tuple[Float[Tensor, "n 6"], Float[Tensor, "n pixels"]]:
    """Return each view's `Pose`, cropped as a sketch is, and z_depth, infinite off the shape."""
    rotations = torch.from_numpy(np.array([world_to_camera(*a)[:3, :3] for a in angles], "f4"))
    seen = rotations @ points.T
    z_depth = seen[:, 2] + DISTANCE
    plane = seen[:, :2] / z_depth[:, None]
    low, high = plane.aminmax(dim=2)
    middle = (low + high) / 2
    width = MARGIN * ((high - low).amax(dim=1, keepdim=True) + 0.5 / GRID_SIZE / DISTANCE)
    pixels = (((plane - middle[..., None]) / width[..., None] + 0.5) * _SIZE).long()
    nearest = torch.full((len(angles), _SIZE**2), torch.inf)
    nearest.scatter_reduce_(1, pixels[:, 1] * _SIZE + pixels[:, 0], z_depth, "amin")
    mean = nearest.nan_to_num(posinf=torch.nan).nanmean(dim=1, keepdim=True)
    return torch.cat([torch.from_numpy(angles).float(), middle, width, mean], dim=1), nearest
