"""The four stages (ShapeHD, section 3.2). A stage owns its update; the loop owns the rest."""

from typing import Protocol

import torch
from torch import Tensor

from shapehd.config import FinetuneConfig, PriorConfig, ShapeConfig, StageConfig
from shapehd.models.batches import Batch, Needs
from shapehd.models.checkpoints import Learner
from shapehd.models.losses import balanced_gradient, gradient_penalty, sketch_losses, voxel_loss
from shapehd.models.networks import Critic, GridDecoder, ShapeNet, SketchNet
from shapehd.models.optimizers import make_optimizer


class Stage(Protocol):
    needs: Needs
    learners: dict[str, Learner]
    """The networks that it trains, by name."""

    def step(self, batch: Batch) -> dict[str, Tensor]:
        """Make one update, and return the figures to log."""


class Sketch:
    def __init__(self, sketch_net: SketchNet, config: StageConfig) -> None:
        self.sketch_net, self.optimizer = sketch_net.train(), make_optimizer(sketch_net, config)
        self.learners: dict[str, Learner] = {"sketch_net": (sketch_net, self.optimizer)}
        self.needs = Needs(views=True, grids=False)

    def step(self, batch: Batch) -> dict[str, Tensor]:
        surface, logits = self.sketch_net(batch.image)
        losses = sketch_losses(surface, logits, batch.sketch)
        loss = losses["depth"] + losses["normal"] + 4 * losses["silhouette"]
        _descend(self.optimizer, loss)
        return {"loss": loss, **losses}


class Shape:
    """Minimize L_voxel, on true sketches and on those that the sketch network predicts."""

    def __init__(self, shape_net: ShapeNet, sketch_net: SketchNet, config: ShapeConfig) -> None:
        self.shape_net, self.optimizer = shape_net.train(), make_optimizer(shape_net, config)
        self.sketch_net = sketch_net.eval()
        self.learners: dict[str, Learner] = {"shape_net": (shape_net, self.optimizer)}
        self.needs = Needs(views=True, grids=True)
        self.balance = config.balance
        self.predicted = round(config.predicted_share * config.batch)

    def logits(self, batch: Batch) -> Tensor:
        if self.predicted:
            with torch.no_grad():
                batch.sketch[: self.predicted] = self.sketch_net.sketch(
                    batch.image[: self.predicted]
                )
        return self.shape_net(batch.sketch, batch.phase)

    def step(self, batch: Batch) -> dict[str, Tensor]:
        loss = voxel_loss(self.logits(batch), batch.occupancy, self.balance)
        _descend(self.optimizer, loss)
        return {"loss": loss}


class Prior:
    """Train a critic against a generator with WGAN-GP (equation 1), one step each in turn."""

    def __init__(self, generator: GridDecoder, critic: Critic, config: PriorConfig) -> None:
        self.generator, self.critic, self.config = generator.train(), critic.train(), config
        self.generator_optimizer = make_optimizer(generator, config, betas=(0.5, 0.9))
        self.critic_optimizer = make_optimizer(critic, config, betas=(0.5, 0.9))
        self.learners: dict[str, Learner] = {
            "generator": (generator, self.generator_optimizer),
            "critic": (critic, self.critic_optimizer),
        }
        self.needs = Needs(views=False, grids=True)

    def step(self, batch: Batch) -> dict[str, Tensor]:
        real = batch.occupancy
        codes = torch.randn(len(real), self.generator.seed.in_features, device=real.device)
        fake = self.generator(codes, batch.phase).sigmoid()

        self.critic.requires_grad_(True)
        wasserstein = self.critic(real).mean() - self.critic(fake.detach()).mean()
        penalty = gradient_penalty(self.critic, real, fake.detach())
        loss = self.config.penalty_weight * penalty - wasserstein
        _descend(self.critic_optimizer, loss)

        self.critic.requires_grad_(False)
        _descend(self.generator_optimizer, -self.critic(fake).mean())
        return {"loss": loss, "wasserstein": wasserstein, "penalty": penalty}


class Finetune:
    """Minimize L_voxel + alpha * L_natural over the shape network alone."""

    def __init__(self, supervised: Shape, critic: Critic, config: FinetuneConfig) -> None:
        self.supervised, self.share = supervised, config.naturalness_share
        self.learners, self.needs = supervised.learners, supervised.needs
        # Frozen weights rather than no_grad: the gradient must still pass through the critic.
        self.critic = critic.eval().requires_grad_(False)

    def step(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.supervised.logits(batch)
        voxel = voxel_loss(logits, batch.occupancy, self.supervised.balance)
        naturalness = -self.critic(logits.sigmoid()).mean()
        gradient, alpha = balanced_gradient(logits, voxel, naturalness, self.share)
        _descend(self.supervised.optimizer, logits, gradient)
        loss = voxel + alpha * naturalness
        return {"loss": loss, "voxel": voxel, "naturalness": naturalness, "alpha": alpha}


def _descend(
    optimizer: torch.optim.Optimizer, loss: Tensor, gradient: Tensor | None = None
) -> None:
    optimizer.zero_grad()
    loss.backward(gradient)
    optimizer.step()
