"""ShapeHD's losses (section 3)."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from shapehd.config import FinetuneConfig


def l2_losses(maps: Float[Tensor, "b 5 s s"], truth: Float[Tensor, "b 5 s s"]) -> dict[str, Tensor]:
    """Return the mean squared errors of the whole maps."""
    surface, logits = maps.split([4, 1], dim=1)
    errors = (torch.cat([surface, logits.sigmoid()], dim=1) - truth).square().mean(dim=(0, 2, 3))
    parts = {"depth": errors[0], "normal": errors[1:4].sum(), "silhouette": errors[4]}
    return {"loss": errors.sum(), **parts}


def masked_losses(
    maps: Float[Tensor, "b 5 s s"], truth: Float[Tensor, "b 5 s s"]
) -> dict[str, Tensor]:
    """Return squared errors of depth and normals on the object, and the silhouette's BCE."""
    (surface, logits), silhouette = maps.split([4, 1], dim=1), truth[:, 4:]
    errors = (surface * silhouette - truth[:, :4]).square().sum(dim=(0, 2, 3))
    errors = errors / silhouette.sum().clamp(min=1)
    bce = binary_cross_entropy_with_logits(logits, silhouette)
    parts = {"depth": errors[0], "normal": errors[1:].sum(), "silhouette": bce}
    return {"loss": errors.sum() + 4 * bce, **parts}


def voxel_loss(
    logits: Float[Tensor, "b x y z"], occupancy: Float[Tensor, "b x y z"], balance: float
) -> Tensor:
    """Return the binary cross-entropy, with each shape weighted by its volume to the `-balance`."""
    if not balance:
        return binary_cross_entropy_with_logits(logits, occupancy)
    weights = (occupancy.mean(dim=(1, 2, 3), keepdim=True) + 1e-3) ** -balance
    return binary_cross_entropy_with_logits(logits, occupancy, weights / weights.mean())


def soft_iou_loss(logits: Float[Tensor, "b x y z"], occupancy: Float[Tensor, "b x y z"]) -> Tensor:
    """Return 1 minus the mean of the shapes' IoUs, with probabilities in place of voxels."""
    predicted, true = logits.sigmoid().flatten(1), occupancy.flatten(1)
    intersection = (predicted * true).sum(dim=1)
    return 1 - (intersection / (predicted.sum(dim=1) + true.sum(dim=1) - intersection + 1)).mean()


def naturalness_weight(supervised: Tensor, natural: Tensor, config: FinetuneConfig) -> Tensor:
    """Return alpha, given the gradients of the two losses at the logits.

    The paper chose alpha to make them equally large. Measuring that at every step holds for a
    critic of any scale.
    """
    if config.alpha is not None:
        return natural.new_full((), config.alpha)
    return config.naturalness_share * supervised.norm() / natural.norm().clamp(min=1e-20)
