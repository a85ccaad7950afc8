"""From a blurry estimate to one whole shape: denoising, and then guidance by an exemplar.

The denoiser is exact where the view decides the shape, and leaves fragments where it does not. An
exemplar is whole, but only a look-alike. Their logits are added, with the exemplar's weight as low
as gives a shape in one piece.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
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
from shapehd.voxelize.components import largest_share

Grid = Float[Tensor, "128 128 128"]


class _Recipe(NamedTuple):
    """These were chosen on validation shapes."""

    estimate_share: float
    """Of the occupancy, beside the denoiser's. That learned from shapes which were easy."""
    level: float
    weights: tuple[float, ...]
    """The exemplar's, in the order in which they are tried."""


_RECIPES: dict[InputKind, _Recipe] = {
    "image": _Recipe(0.3, 0.33, (0.6, 1.2, 2.5, 100)),
    # No weight here outvotes the surface that the scanner saw.
    "depth": _Recipe(0, 0.5, (0, 0.4, 0.8)),
}
_WHOLE = 0.999
_EXEMPLAR_LEVEL, _TRUNCATION = 0.35, 3.0
_SHARPNESS = 2.0
_VARIANT_NOISE, _VARIANT_WEIGHT = 1.5, 0.8


class Estimate(NamedTuple):
    """What the earlier stages make of one view."""

    occupancy: Float[Tensor, "64 64 64"]
    seen: Observation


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
        return _guided(occupancy, self._fits(occupancy, skip=0), recipe.level, recipe.weights)

    def variant(self, views: Sequence[Estimate], number: int, seed: int) -> Grid:
        """Return another plausible shape, from a perturbed estimate and another exemplar."""
        recipe, occupancy = _RECIPES[views[0].seen.source], self._denoised(views, seed)
        weights = sorted({max(weight, _VARIANT_WEIGHT) for weight in recipe.weights})
        return _guided(occupancy, self._fits(occupancy, skip=number), recipe.level, weights)

    def _denoised(self, views: Sequence[Estimate], seed: int | None = None) -> Grid:
        estimate = torch.stack([view.occupancy for view in views]).mean(dim=0)
        window = Window.around(estimate > min(FAINT, estimate.max().item() / 2))
        logits = to_logits(window.crop(estimate))
        if seed is not None:
            logits += _VARIANT_NOISE * smooth_noise(logits, torch.Generator().manual_seed(seed))
        patches = []
        for _, seen in views:
            output = self._denoiser(logits, seen.evidence(window))
            patches.append(logits.new_zeros(*output.patch_logits.shape, PATCH_CELLS))
            patches[-1].view(-1, PATCH_CELLS)[output.decided] = output.logits.sigmoid()
        box = unfold(torch.stack(patches).mean(dim=0))
        if share := _RECIPES[views[0].seen.source].estimate_share:
            fine = functional.interpolate(logits[None, None], scale_factor=2, mode="trilinear")
            box.lerp_(fine[0, 0].sigmoid(), share)
        occupancy = torch.zeros((GRID_SIZE,) * 3)
        window.crop(occupancy).copy_(box)
        return occupancy

    def _fits(self, occupancy: Grid, skip: int) -> Iterator[Fit]:
        """Yield a fit if there are exemplars. It is not made until it is asked for."""
        if len(self.exemplars.sizes):
            fits = fit_exemplars(self.exemplars, occupancy)
            yield fits[skip % len(fits)]


def _guided(occupancy: Grid, fits: Iterator[Fit], level: float, weights: Sequence[float]) -> Grid:
    level = min(level, 0.6 * occupancy.max().item())
    logits = to_logits(occupancy) - to_logits(torch.tensor(level))
    is_enough = not weights[0] and largest_share((logits > 0).numpy()) >= _WHOLE
    if is_enough or (fit := next(fits, None)) is None:
        return (_SHARPNESS * logits).sigmoid()
    guide = _signed_distance(fit.occupancy())
    tried = []
    for weight in weights:
        field = logits[fit.box] + weight * guide
        tried.append((largest_share((field > 0).numpy()), -weight, field))
        if tried[-1][0] >= _WHOLE:
            break
    _, negated, field = max(tried, key=lambda trial: trial[:2])
    logits += negated * _TRUNCATION
    logits[fit.box] = field
    return (_SHARPNESS / max(-negated, 1) * logits).sigmoid()


def _signed_distance(occupancy: Float[Tensor, "x y z"]) -> Float[Tensor, "x y z"]:
    """Return minus the distance outside a shape. Inside, it rises at once, to keep thin parts."""
    outside = ndimage.distance_transform_edt(occupancy.numpy() <= _EXEMPLAR_LEVEL)
    near = (occupancy / _EXEMPLAR_LEVEL - 1) * _TRUNCATION
    far = 0.5 - torch.from_numpy(outside.astype(np.float32))
    return torch.where(near > 0, near, near.maximum(far)).clamp(-_TRUNCATION, _TRUNCATION)
