"""The stages (ShapeHD, section 3.2). A stage owns its update; the loop owns the rest."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from shapehd.config import Config, ShapeConfig, StageName
from shapehd.models.networks.cuda_graphs import graphed
from shapehd.models.networks.interfaces import (
    Metrics,
    Prior,
    ShapeContext,
    ShapeNetwork,
    ShapeOutput,
    SketchNetwork,
)
from shapehd.models.networks.layers import fused_for_inference
from shapehd.models.networks.plugins import plugin
from shapehd.models.recognition.network import Recognition
from shapehd.models.training import distributed, losses
from shapehd.models.training.batches import Batch
from shapehd.models.training.optimizers import Learner


class Stage(Protocol):
    learners: dict[str, Learner]
    """The networks that it trains, by the names under which they are saved."""

    def step(self, batch: Batch) -> Metrics:
        """Make one update, and return the metrics to log, beginning with `loss`."""


def step_function(stage: Stage, name: StageName, config: Config) -> Callable[[Batch], Metrics]:
    """Return the stage's `step`, as a CUDA graph if it launches the same kernels every time.

    Lifting makes tensors whose sizes depend on the data, and a strided subgrid moves at each step.
    """
    network, device = config.network, next(iter(stage.learners.values())).device
    is_static = {"sketch": True, "prior": network.stride == 1}
    is_static |= dict.fromkeys(["shape", "finetune"], network.stride == 1 and not network.lift)
    is_alone = not config.plugins and not distributed.is_in_group()
    if device.type != "cuda" or not (is_alone and is_static.get(name)):
        return stage.step
    for learner in stage.learners.values():
        learner.make_capturable()
    return graphed(stage.step, device)


class RecognitionStage:
    """Train the detector and the query decoder, on cached features alone."""

    def __init__(self, network: Recognition, config: Config) -> None:
        self.network, self.learners = network, {"recognition": Learner(network, config.recognition)}

    def step(self, batch: Batch) -> Metrics:
        metrics = self.learners["recognition"].run(self._losses, batch)
        self.learners["recognition"].update(metrics["loss"])
        return metrics

    def _losses(self, batch: Batch) -> Metrics:
        logits = self.network.decoder(batch.features, batch.subgrid)
        voxel = losses.voxel_loss(logits, batch.occupancy, balance=0.6)
        soft_iou = losses.soft_iou_loss(logits, batch.occupancy)
        detection = self.network.detector.losses(*batch.scenes)
        loss = 10 * voxel + soft_iou + sum(detection.values())
        return {"loss": loss, "voxel": voxel, "soft_iou": soft_iou, **detection}


class SketchStage:
    def __init__(self, network: SketchNetwork, config: Config) -> None:
        self.learners = {"sketch_net": Learner(network, config.sketch)}
        built_in = {"l2": losses.l2_losses, "masked": losses.masked_losses}
        self.losses: Callable[[Tensor, Tensor], Metrics] = built_in.get(
            config.sketch.loss, lambda *pair: {"loss": plugin(config.sketch.loss)(*pair)}
        )

    def step(self, batch: Batch) -> Metrics:
        learner = self.learners["sketch_net"]
        maps = learner.run(learner.network.predict, batch.image, batch.features)
        metrics = self.losses(maps, batch.sketch)
        learner.update(metrics["loss"])
        return metrics


class ShapeStage:
    """Minimize L_voxel. A batch's images go through `sketch_net`, or without one as they are."""

    def __init__(
        self,
        network: ShapeNetwork,
        sketch_net: SketchNetwork | None,
        config: Config,
        settings: ShapeConfig,
    ) -> None:
        self.network, self.learner = network, Learner(network, settings)
        self.learners = {"shape_net": self.learner}
        self.sketch_net = sketch_net and fused_for_inference(sketch_net, self.learner.device)
        self.settings, custom = settings, settings.loss or config.shape.loss
        self.custom_loss = custom and plugin(custom)

    def voxel_loss(self, logits: Tensor, occupancy: Tensor) -> Tensor:
        if self.custom_loss:
            return self.custom_loss(logits, occupancy)
        loss = losses.voxel_loss(logits, occupancy, self.settings.balance)
        weight = self.settings.soft_iou
        return loss + weight * losses.soft_iou_loss(logits, occupancy) if weight else loss

    def predict(self, batch: Batch) -> ShapeOutput:
        maps = batch.image
        if self.sketch_net and len(maps):
            maps = self.sketch_net.sketch(maps, batch.features)
        maps = torch.cat([part for part in (maps, batch.sketch) if len(part)])
        context = ShapeContext(batch.subgrid, batch.pose_targets, batch.features)
        return self.learner.run(self.network.predict, maps, context)

    def step(self, batch: Batch) -> Metrics:
        logits, auxiliary_loss, metrics = self.predict(batch)
        loss = self.voxel_loss(logits, batch.occupancy)
        self.learner.update(loss + auxiliary_loss)
        return {"loss": loss, **metrics}


class PriorStage:
    def __init__(self, prior: Prior, config: Config) -> None:
        self.prior, self.config = prior, config.prior
        self.learners = {
            name: Learner(network, config.prior, betas=(0.5, 0.9))
            for name, network in prior.named_children()
            if list(network.parameters())
        }

    def step(self, batch: Batch) -> Metrics:
        return self.prior.training_step(batch.occupancy, batch.subgrid, self.learners, self.config)


class FinetuneStage:
    """Minimize L_voxel + alpha * L_natural over the shape network alone."""

    def __init__(self, supervised: ShapeStage, prior: Prior, config: Config) -> None:
        self.supervised, self.config = supervised, config.finetune
        self.prior = fused_for_inference(prior, supervised.learner.device)
        self.learners = supervised.learners

    def step(self, batch: Batch) -> Metrics:
        logits, auxiliary_loss, metrics = self.supervised.predict(batch)
        voxel = self.supervised.voxel_loss(logits, batch.occupancy)
        (voxel_gradient,) = torch.autograd.grad(voxel, logits)
        occupancy = logits.sigmoid()
        naturalness, by_occupancy = self.prior.naturalness_loss(occupancy)
        (natural_gradient,) = torch.autograd.grad(occupancy, logits, by_occupancy)
        alpha = losses.naturalness_weight(voxel_gradient, natural_gradient, self.config)
        # Alpha needs both gradients at the logits. This surrogate loss has their weighted sum.
        surrogate = logits.flatten() @ voxel_gradient.addcmul(alpha, natural_gradient).flatten()
        self.supervised.learner.update(surrogate + auxiliary_loss)
        loss = voxel + alpha * naturalness
        return {"loss": loss, "voxel": voxel, "naturalness": naturalness, "alpha": alpha, **metrics}
