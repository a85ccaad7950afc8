"""What a posed sketch says about each cell, at the grid's full resolution."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from shapehd.config import InputKind
from shapehd.geometry.frames import GRID_SIZE
from shapehd.models.device import compute_dtype
from shapehd.models.lifting.feature_volume import visibility
from shapehd.models.lifting.similarity import CropIntrinsics, PointMap, Similarity
from shapehd.models.prior.window import PATCH, PATCH_CELLS, Window, fold

_BAND = ((2.2, -1.0), (1.3, -1.0), (-1.0, 0.5), (0.0, 1.0))
"""Steps along the normal in cells, and their values. A later one replaces an earlier."""
_SILHOUETTE_SIDE = 40


class Evidence(NamedTuple):
    """An `Observation`, as the folded patches of a window."""

    source: InputKind
    surface_band: Float[Tensor, "y x z 128"]
    """It is 1 on the visible surface, 0.5 just behind it, -1 just in front of it, and else 0."""
    visibility: Float[Tensor, "y x z 48"]
    """The silhouette and the projective signed distances, at 64^3."""
    positions: Float[Tensor, "y x z 4"]


class Observation(NamedTuple):
    source: InputKind
    sketch: Float[Tensor, "1 5 s s"]
    intrinsics: CropIntrinsics
    to_world: Similarity

    def silhouette_iou(self, points: Float[Tensor, "n 3"]) -> float:
        """Compare the sketch's silhouette with that of a solid's world-frame points."""
        in_crop, _ = self.to_world.project(points.to(self.sketch), self.intrinsics)
        pixels = ((in_crop[0, 0] + 1) * (_SILHOUETTE_SIDE / 2)).long()
        columns, rows = pixels.clamp(0, _SILHOUETTE_SIDE - 1).T
        seen = functional.adaptive_avg_pool2d(self.sketch[0, 4:], _SILHOUETTE_SIDE)[0]
        seen, drawn = (3 * seen).clamp(max=1), torch.zeros_like(seen)
        drawn[rows, columns] = 1
        return (seen.minimum(drawn).sum() / seen.maximum(drawn).sum().clamp(min=1)).item()

    def evidence(self, window: Window) -> Evidence:
        dtype = compute_dtype(self.sketch.device)
        positions = 4 * fold(window.centres(PATCH, self.sketch), 1)[..., :4].to(dtype)
        band = positions.new_zeros(*positions.shape[:3], PATCH_CELLS)
        world = self.to_world(PointMap.from_sketch(self.sketch, 1, self.intrinsics))
        kept = world.weights[0, :, 0] > 0.4
        cells = (world.points[0, kept] + 0.5) * GRID_SIZE
        normals = functional.normalize(world.normals[0, kept], dim=1)
        for step, value in _BAND:
            window.scatter(band, (cells + step * normals).floor().long(), value)

        centres = window.centres(2, self.sketch)
        projected = self.to_world.project(centres.view(-1, 3), self.intrinsics)
        seen = visibility(self.sketch[:, ::4], *projected, GRID_SIZE // 2).to(dtype)
        return Evidence(self.source, band, fold(seen.view(centres.shape), PATCH // 2), positions)
