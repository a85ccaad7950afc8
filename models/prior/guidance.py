"""From a blurry estimate to one whole shape: denoising, and then guidance by an exemplar.

The denoiser is exact where the view decides the shape, and leaves fragments where it does not. An
exemplar is whole, but only a look-alike. Their logits are added, with the exemplar's weight as low
as gives a shape in one piece.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from shapehd.config import InputKind
from shapehd.geometry.frames import GRID_SIZE
from shapehd.models.networks.layers import fused_for_inference
from shapehd.models.prior.deformation import Fit, fit_exemplars
from shapehd.models.prior.denoiser import Denoiser
from shapehd.models.prior.estimate import FAINT, smooth_noise, to_logits
from shapehd.models.prior.exemplars import Exemplars
from shapehd.models.prior.observation import Observation
from shapehd.models.prior.window import PATCH_CELLS, Window, unfold
from shapehd.models.recognition.dinov2 import Features
from shapehd.seeds import seed_for
from shapehd.voxelize.components import largest_share
from shapehd.voxelize.surface import surface_level

Grid = Float[Tensor, "128 128 128"]


class _Recipe(NamedTuple):
    """These were chosen on validation shapes."""

    estimate_share: float
    """The estimate's weight in the occupancy. The denoiser alone is overconfident on photos."""
    level: float
    weights: tuple[float, ...]
    """The exemplar's weights, in the order in which they are tried."""
    agreement: float = 0
    """The least IoU with the exemplar, in 8^3 blocks. A lump without legs is in one piece too."""


_RECIPES: dict[InputKind, _Recipe] = {
    "image": _Recipe(0.4, 0.28, (0.6, 1.2, 2.5, 100), 0.8),
    # These weights seldom outvote the surface that the scanner saw.
    "depth": _Recipe(0, 0.55, (0, 0.3, 0.6, 1.2)),
}
_WHOLE = 0.999
_EXEMPLAR_LEVEL, _TRUNCATION = 0.35, 3.0
_SHARPNESS = 2.0
_SILHOUETTE_WEIGHT = 0.6
_TOLERANCE = 0.06
"""A variant's exemplar scores at most this much less than the best."""
_VARIANT_NOISE, _VARIANT_WEIGHT = 1.5, 0.8


class _Trial(NamedTuple):
    agrees: bool
    largest_share: float
    weight: float
    field: Float[Tensor, "x y z"]


class Estimate(NamedTuple):
    """What the earlier stages make of one view."""

    occupancy: Float[Tensor, "64 64 64"]
    seen: Observation
    features: Features | None = None


@dataclass
class ShapePrior:
    denoiser: Denoiser
    exemplars: Exemplars
    device: torch.device

    def __post_init__(self) -> None:
        self._denoiser = fused_for_inference(self.denoiser, self.device)

    def likeliest(self, views: Sequence[Estimate]) -> Grid:
        """Return the shape of an object from its views. Its surface is at an occupancy of 0.5."""
        recipe, occupancy = _RECIPES[views[0].seen.source], self._denoised(views)
        logits = _logits(occupancy, recipe.level)
        is_enough = not recipe.weights[0] and largest_share((logits > 0).numpy()) >= _WHOLE
        fits = [] if is_enough else self._fits(occupancy, views)
        return _guided(logits, fits[0] if fits else None, recipe.weights, recipe.agreement)

    def variants(self, views: Sequence[Estimate], seed: int) -> Iterator[Grid]:
        """Yield other plausible shapes, each from a perturbed estimate and another exemplar."""
        recipe, fits = _RECIPES[views[0].seen.source], self._fits(self._denoised(views), views)
        weights = sorted({max(weight, _VARIANT_WEIGHT) for weight in recipe.weights})
        for number in count(1):
            logits = _logits(self._denoised(views, seed_for("variant", seed, number)), recipe.level)
            yield _guided(
                logits, fits[number % len(fits)] if fits else None, weights, recipe.agreement
            )

    def _fits(self, occupancy: Grid, views: Sequence[Estimate]) -> list[Fit]:
        """Return the exemplars that fit the occupancy and the silhouettes well, the best first."""

        def score(fit: Fit) -> float:
            points = fit.points()
            overlap = fmean(view.seen.silhouette_iou(points) for view in views)
            return fit.score + _SILHOUETTE_WEIGHT * overlap

        features = [view.features for view in views if view.features is not None]
        fits = fit_exemplars(self.exemplars, occupancy, torch.cat(features) if features else None)
        scores = np.array(list(map(score, fits)))
        return [fits[at] for at in np.argsort(-scores) if scores[at] >= scores.max() - _TOLERANCE]

    def _denoised(self, views: Sequence[Estimate], seed: int | None = None) -> Grid:
        estimate = torch.stack([view.occupancy for view in views]).mean(dim=0)
        window = Window.around(estimate > min(FAINT, estimate.max().item() / 2))
        logits = to_logits(window.crop(estimate))
        if seed is not None:
            logits += _VARIANT_NOISE * smooth_noise(logits, torch.Generator().manual_seed(seed))
        patches = []
        for view in views:
            output = self._denoiser(logits, view.seen.evidence(window))
            patches.append(logits.new_zeros(*output.patch_logits.shape, PATCH_CELLS))
            patches[-1].view(-1, PATCH_CELLS)[output.decided] = output.logits.sigmoid()
        box = unfold(torch.stack(patches).mean(dim=0))
        if share := _RECIPES[views[0].seen.source].estimate_share:
            fine = functional.interpolate(logits[None, None], scale_factor=2, mode="trilinear")
            box.lerp_(fine[0, 0].sigmoid(), share)
        occupancy = torch.zeros((GRID_SIZE,) * 3)
        window.crop(occupancy).copy_(box)
        return occupancy


def _logits(occupancy: Grid, level: float) -> Grid:
    """Return logits that are 0 on the surface."""
    level = surface_level(occupancy.numpy(), level)
    return to_logits(occupancy) - to_logits(torch.tensor(level))


def _guided(logits: Grid, fit: Fit | None, weights: Sequence[float], agreement: float = 0) -> Grid:
    if fit is None:
        return (_SHARPNESS * logits).sigmoid()
    guide = _signed_distance(fit.occupancy())
    tried = []
    for weight in weights:
        field = logits[fit.box] + weight * guide
        solid = field > 0
        agrees = not agreement or _block_iou(solid, guide > 0) >= agreement
        tried.append(_Trial(agrees, largest_share(solid.numpy()), weight, field))
        if agrees and tried[-1].largest_share >= _WHOLE:
            break
    best = max(tried, key=lambda trial: (trial.agrees, trial.largest_share))
    logits = logits - best.weight * _TRUNCATION
    logits[fit.box] = best.field
    return (_SHARPNESS / max(best.weight, 1) * logits).sigmoid()


def _block_iou(a: Bool[Tensor, "x y z"], b: Bool[Tensor, "x y z"]) -> float:
    a, b = functional.max_pool3d(torch.stack([a, b]).float(), 8, ceil_mode=True)
    return (a.minimum(b).sum() / a.maximum(b).sum().clamp(min=1)).item()


def _signed_distance(occupancy: Float[Tensor, "x y z"]) -> Float[Tensor, "x y z"]:
    """Return minus the distance outside a shape. Inside, it rises at once, to keep thin parts."""
    outside = ndimage.distance_transform_edt(occupancy.numpy() <= _EXEMPLAR_LEVEL)
    near = (occupancy / _EXEMPLAR_LEVEL - 1) * _TRUNCATION
    far = 0.5 - torch.from_numpy(outside.astype(np.float32))
    return torch.where(near > 0, near, near.maximum(far)).clamp(-_TRUNCATION, _TRUNCATION)
