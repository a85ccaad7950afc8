"""A linear probe that tells a photo's category from its frozen DINOv2 features.

The trained networks have only seen renders, and may take a full bookcase for an armchair. The probe
carries over to real photos far better, so it says which exemplars may guide a shape.
"""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from shapehd.models.recognition.dinov2 import CHANNELS, Features

_RIDGE = 2e-3
_MARGIN = 0.1
"""A category is plausible if it scores within this of the best. The targets are 0 and 1."""


def fit_probe(features: Features, labels: Int[Tensor, "b"]) -> Float[Tensor, "384 categories"]:
    """Fit by ridge regression, with each category weighted equally."""
    inputs, targets = _pooled(features), functional.one_hot(labels).float()
    weighted = inputs.T / (targets.sum(dim=0)[labels] * targets.shape[1])
    return torch.linalg.solve(weighted @ inputs + _RIDGE * torch.eye(CHANNELS), weighted @ targets)


def plausible_categories(
    probe: Float[Tensor, "384 categories"], features: Features
) -> Bool[Tensor, "categories"]:
    """The features are those of one object's photos."""
    scores = _pooled(features).mean(dim=0) @ probe
    return scores >= scores.max() - _MARGIN


def _pooled(features: Features) -> Float[Tensor, "b 384"]:
    """The outer patches are mostly not on the object."""
    return functional.normalize(features[:, 2:-2, 2:-2].cpu().float().mean(dim=(1, 2)), dim=1)
