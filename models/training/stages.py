"""The four stages (ShapeHD, section 3.2). A stage owns its update; the loop owns the rest."""

from typing import Protocol

import torch
from torch import Tensor, nn

from shapehd.config import FinetuneConfig, PriorConfig, ShapeConfig, SketchConfig
from shapehd.models.checkpoints import Learner
from shapehd.models.networks.critic import Critic
from shapehd.models.networks.layers import frozen
from shapehd.models.networks.shape import GridDecoder, ShapeNet, SketchNet
from shapehd.models.training import losses
from shapehd.models.training.batches import Batch
from shapehd.models.training.distributed import shared
from shapehd.models.training.optimizers import make_optimizer

_PLACING_WEIGHT = 0.05


class Stage(Protocol):
    learners: dict[str, Learner]
    """The networks that it trains, by name."""

    def step(self, batch: Batch) -> dict[str, Tensor]:
        """Make one update, and return the figures to log."""


class Sketch:
    def __init__(self, sketch_net: SketchNet, config: SketchConfig) -> None:
        self.forward, self.optimizer = shared(sketch_net), make_optimizer(sketch_net, config)
        self.learners: dict[str, Learner] = {"sketch_net": (sketch_net, self.optimizer)}
        self.losses = {"l2": losses.l2_losses, "masked": losses.masked_losses}[config.loss]

    def step(self, batch: Batch) -> dict[str, Tensor]:
        figures = self.losses(self.forward(batch.image), batch.sketch)
        _descend(self.optimizer, figures["loss"])
        return figures


class Shape:
    """Minimize L_voxel. A batch's images go through `sketch_net`, or without one as they are."""

    def __init__(
        self, shape_net: ShapeNet, sketch_net: SketchNet | None, config: ShapeConfig
    ) -> None:
        self.forward, self.optimizer = shared(shape_net), make_optimizer(shape_net, config)
        self.learners: dict[str, Learner] = {"shape_net": (shape_net, self.optimizer)}
        self.sketch_net, self.balance = sketch_net and frozen(sketch_net), config.balance

    def logits(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        maps = batch.image
        if self.sketch_net and len(maps):
            maps = self.sketch_net.sketch(maps)
        parts = [part for part in (maps, batch.sketch) if len(part)]
        return self.forward(torch.cat(parts), batch.phase, batch.truth)

    def step(self, batch: Batch) -> dict[str, Tensor]:
        logits, figures = self.logits(batch)
        loss = losses.voxel_loss(logits, batch.occupancy, self.balance)
        _descend(self.optimizer, loss + _PLACING_WEIGHT * figures.get("placing", 0))
        return {"loss": loss} | figures


class _CriticLoss(nn.Module):
    """Equation 1 as one module, because a team averages gradients for one forward call."""

    def __init__(self, critic: Critic, penalty_weight: float) -> None:
        super().__init__()
        self.critic, self.penalty_weight = critic, penalty_weight

    def forward(self, real: Tensor, fake: Tensor) -> dict[str, Tensor]:
        real_scores, fake_scores = self.critic(torch.cat([real, fake])).chunk(2)
        wasserstein = real_scores.mean() - fake_scores.mean()
        between = real.lerp(fake, torch.rand(len(real), 1, 1, 1, device=real.device))
        penalty = losses.gradient_penalty(self.critic.with_slope(between)[1])
        loss = self.penalty_weight * penalty - wasserstein
        return {"loss": loss, "wasserstein": wasserstein, "penalty": penalty}


class Prior:
    """Train a critic against a generator with WGAN-GP, one step each in turn."""

    def __init__(self, generator: GridDecoder, critic: Critic, config: PriorConfig) -> None:
        self.generate, self.code_size = shared(generator), generator.seed.in_features
        self.critic, self.critic_loss = critic, shared(_CriticLoss(critic, config.penalty_weight))
        self.learners: dict[str, Learner] = {
            name: (network, make_optimizer(network, config, betas=(0.5, 0.9)))
            for name, network in {"generator": generator, "critic": critic}.items()
        }

    def step(self, batch: Batch) -> dict[str, Tensor]:
        real = batch.occupancy
        codes = torch.randn(len(real), self.code_size, device=real.device)
        # The critic's step leaves the generator as it is, so one pass serves both.
        fake = self.generate(codes, batch.phase).sigmoid()
        figures = self.critic_loss(real, fake.detach())
        _descend(self.learners["critic"][1], figures["loss"])
        _descend(self.learners["generator"][1], fake, _naturalness(self.critic, fake)[1])
        return figures


class Finetune:
    """Minimize L_voxel + alpha * L_natural over the shape network alone."""

    def __init__(self, supervised: Shape, critic: Critic, config: FinetuneConfig) -> None:
        self.supervised, self.critic, self.config = supervised, frozen(critic), config
        self.learners = supervised.learners

    def step(self, batch: Batch) -> dict[str, Tensor]:
        logits, figures = self.supervised.logits(batch)
        voxel = losses.voxel_loss(logits, batch.occupancy, self.config.balance)
        (supervised,) = torch.autograd.grad(voxel, logits)
        occupancy = logits.sigmoid()
        naturalness, slope = _naturalness(self.critic, occupancy)
        (natural,) = torch.autograd.grad(occupancy, logits, slope)
        alpha = losses.naturalness_weight(supervised, natural, self.config)
        # This has the gradient that was put together at the logits.
        stand_in = logits.flatten() @ supervised.addcmul_(alpha, natural).flatten()
        _descend(self.supervised.optimizer, stand_in + _PLACING_WEIGHT * figures.get("placing", 0))
        loss = voxel + alpha * naturalness
        return {"loss": loss, "voxel": voxel, "naturalness": naturalness, "alpha": alpha} | figures


@torch.no_grad()
def _naturalness(critic: Critic, occupancy: Tensor) -> tuple[Tensor, Tensor]:
    """Return L_natural, and its gradient."""
    scores, slope = critic.with_slope(occupancy)
    return -scores.mean(), slope.div_(-len(scores))


def _descend(
    optimizer: torch.optim.Optimizer, loss: Tensor, gradient: Tensor | None = None
) -> None:
    optimizer.zero_grad()
    loss.backward(gradient)
    optimizer.step()
