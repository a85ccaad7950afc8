"""ShapeHD's losses (section 3)."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def sketch_losses(
    surface: Float[Tensor, "b 4 s s"],
    logits: Float[Tensor, "b 1 s s"],
    truth: Float[Tensor, "b 5 s s"],
) -> dict[str, Tensor]:
    """Return squared errors of depth and normals on the object, and the silhouette's entropy."""
    silhouette = truth[:, 4:]
    errors = (surface * silhouette - truth[:, :4]).square().sum(dim=(0, 2, 3))
    errors = errors / silhouette.sum().clamp(min=1)
    return {
        "depth": errors[0],
        "normal": errors[1:].sum(),
        "silhouette": binary_cross_entropy_with_logits(logits, silhouette),
    }


def voxel_loss(
    logits: Float[Tensor, "b x y z"], occupancy: Float[Tensor, "b x y z"], balance: float
) -> Tensor:
    """Return the binary cross-entropy, with each shape weighted by its volume to the `-balance`."""
    weights = (occupancy.mean(dim=(1, 2, 3), keepdim=True) + 1e-3) ** -balance
    return binary_cross_entropy_with_logits(logits, occupancy, weights / weights.mean())


def gradient_penalty(
    critic: Callable[[Tensor], Tensor],
    real: Float[Tensor, "b x y z"],
    fake: Float[Tensor, "b x y z"],
) -> Tensor:
    """Return how far the critic's slope is from 1, between real and fake shapes (equation 1)."""
    between = real.lerp(fake, torch.rand(len(real), 1, 1, 1, device=real.device)).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return (slope.flatten(1).norm(dim=1) - 1).square().mean()


def balanced_gradient(
    logits: Tensor, voxel: Tensor, naturalness: Tensor, share: float
) -> tuple[Tensor, Tensor]:
    """Return the gradient of `voxel + alpha * naturalness` at the logits, and alpha.

    The paper chose alpha to make the two gradients equally large. Here it makes the second `share`
    times the first, measured at every step, which holds for a critic of any scale.
    """
    (supervised,) = torch.autograd.grad(voxel, logits)
    (natural,) = torch.autograd.grad(naturalness, logits)
    alpha = share * supervised.norm() / natural.norm().clamp(min=1e-20)
    return supervised + alpha * natural, alpha
