"""ShapeHD's shape prior (section 3.1): a 3D WGAN-GP, whose critic scores naturalness."""

from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from shapehd.config import NetworkConfig, PriorConfig
from shapehd.models.device import compute_dtype, mixed_precision
from shapehd.models.networks.interfaces import Metrics, Prior
from shapehd.models.networks.layers import conv_from_grid, conv_to_grid
from shapehd.models.networks.shape import VoxelDecoder
from shapehd.models.networks.subgrid import Subgrid

if TYPE_CHECKING:
    from shapehd.models.training.optimizers import Learner

Grids = Float[Tensor, "b x y z"]

_NEGATIVE_SLOPE = 0.2


class WassersteinPrior(Prior):
    """A critic and a generator, which take one step each in turn."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__(config)
        self.generator, self.critic = VoxelDecoder(config), Critic(config)

    def forward(self, occupancy: Grids) -> Float[Tensor, "b"]:
        return self.critic(occupancy)

    def training_step(
        self,
        occupancy: Grids,
        subgrid: Subgrid,
        learners: "Mapping[str, Learner]",
        config: PriorConfig,
    ) -> Metrics:
        codes = torch.randn(len(occupancy), self.config.code_size, device=occupancy.device)
        # The critic's step leaves the generator as it is, so one pass serves both.
        fake = learners["generator"](codes, subgrid).sigmoid()
        metrics = learners["critic"].run(self._critic_loss, occupancy, fake.detach(), config)
        learners["critic"].update(metrics["loss"])
        learners["generator"].update(fake, self.naturalness_loss(fake)[1])
        return metrics

    @torch.no_grad()
    def naturalness_loss(self, occupancy: Grids) -> tuple[Tensor, Grids]:
        scores, gradient = self.critic.with_input_gradient(occupancy)
        return -scores.mean(), gradient.div_(-len(scores))

    def sample(self, random: torch.Generator) -> Float[Tensor, "128 128 128"]:
        code = torch.randn(1, self.config.code_size, generator=random)
        return self.generator(code.to(self.generator.bias.device))[0].sigmoid()

    def _critic_loss(self, real: Grids, fake: Grids, config: PriorConfig) -> Metrics:
        """Return the paper's equation 1."""
        real_scores, fake_scores = self.critic(torch.cat([real, fake])).chunk(2)
        wasserstein = real_scores.mean() - fake_scores.mean()
        between = real.lerp(fake, torch.rand(len(real), 1, 1, 1, device=real.device))
        penalty = gradient_penalty(self.critic.with_input_gradient(between)[1])
        loss = config.penalty_weight * penalty - wasserstein
        return {"loss": loss, "wasserstein": wasserstein, "penalty": penalty}


def gradient_penalty(input_gradient: Grids) -> Tensor:
    """Return the mean squared distance of the norm of the critic's input gradient from 1."""
    return (input_gradient.flatten(1).norm(dim=1) - 1).square().mean()


class Critic(nn.Module):
    """Strided 3D convolutions from a subgrid's occupancy to a score.

    It has no batch norm, which would tie together the samples whose gradients are penalised.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        widths = (1, *config.critic_widths)
        self.convs: Any = nn.ModuleList(nn.Conv3d(a, b, 4, 2, 1) for a, b in pairwise(widths))
        self.score: Any = nn.Conv3d(widths[-1], 1, 4)

    def forward(self, occupancy: Grids) -> Float[Tensor, "b"]:
        return self._scores(self._activations(occupancy)[-1])

    def with_input_gradient(self, occupancy: Grids) -> tuple[Float[Tensor, "b"], Grids]:
        """Return the scores, as constants, and their gradient with respect to the occupancy.

        Given its LeakyReLU masks the critic is linear, so the input gradient is a network of
        transposed convolutions. Its penalty then needs no double backward, in which autograd
        would take two more passes that carry only zeros.
        """
        with torch.no_grad():
            activations = self._activations(occupancy)
            scores = self._scores(activations[-1])
        gradient = self.score.weight.to(activations[-1].dtype).expand_as(activations[-1])
        with mixed_precision(occupancy):
            for conv in reversed(self.convs):
                gradient = torch.ops.aten.leaky_relu_backward(
                    gradient, activations.pop(), _NEGATIVE_SLOPE, True
                )
                if activations:
                    gradient = functional.conv_transpose3d(gradient, conv.weight, None, 2, 1)
            return scores, conv_to_grid(gradient, conv.weight).float()

    def _activations(self, occupancy: Grids) -> list[Tensor]:
        first, *others = self.convs
        occupancy = occupancy.to(compute_dtype(occupancy.device))
        with mixed_precision(occupancy):
            features = conv_from_grid(occupancy, first.weight, first.bias)
            activations = [functional.leaky_relu_(features, _NEGATIVE_SLOPE)]
            for conv in others:
                activations.append(functional.leaky_relu_(conv(activations[-1]), _NEGATIVE_SLOPE))
        return activations

    def _scores(self, features: Float[Tensor, "b c 4 4 4"]) -> Float[Tensor, "b"]:
        # This is in float32, because the loss is a small difference between such sums.
        return (features * self.score.weight).sum(dim=(1, 2, 3, 4)) + self.score.bias
