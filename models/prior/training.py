"""The `denoiser` stage. It learns from the earlier stages' own predictions, made worse."""

from typing import Any, NamedTuple

import torch
from jaxtyping import Float, UInt8
from torch import Tensor
from torch.nn import functional

from shapehd.config import Config
from shapehd.models.lifting.network import LiftedShapeNet
from shapehd.models.lifting.similarity import UNKNOWN_INTRINSICS, CropIntrinsics, Similarity
from shapehd.models.networks.interfaces import Metrics, ShapeContext, SketchNetwork
from shapehd.models.networks.layers import fused_for_inference
from shapehd.models.prior.denoiser import Denoised, Denoiser
from shapehd.models.prior.estimate import COARSE, FAINT, smooth_noise, to_logits
from shapehd.models.prior.observation import Evidence, Observation
from shapehd.models.prior.window import PATCH, PATCH_CELLS, Window, fold
from shapehd.models.recognition.network import Recognition, with_recognition
from shapehd.models.training.batches import Batch
from shapehd.models.training.optimizers import Learner

_POSE_NOISE = (0.002, 0.015)
"""A depth map's plane of symmetry is off by these radians: usually, and if the search fails."""
_POSE_FAILURES = 0.15
_LOGIT_NOISE, _BLEND = 1.2, 0.35
_THIN_POWER, _MIN_DENSITY = 0.5, 0.04


class Example(NamedTuple):
    estimate: Float[Tensor, "x/2 y/2 z/2"]
    evidence: Evidence
    truth: UInt8[Tensor, "y x z 128"]


class DenoiserStage:
    def __init__(
        self,
        denoiser: Denoiser,
        shape_net: LiftedShapeNet,
        sketch_net: SketchNetwork,
        recognition: Recognition | None,
        config: Config,
    ) -> None:
        self.learner = Learner(denoiser, config.denoiser)
        self.learners, device = {"denoiser": self.learner}, self.learner.device
        self.shape_net = fused_for_inference(shape_net, device)
        self.sketch_net = fused_for_inference(sketch_net, device)
        self.recognition = recognition and fused_for_inference(recognition, device)

    def step(self, batch: Batch) -> Metrics:
        metrics = self.learner.run(self._losses, self._examples(batch))
        self.learner.update(metrics["loss"])
        return metrics

    def _losses(self, examples: list[Example]) -> Metrics:
        losses = [
            denoising_losses(self.learner.network(estimate, evidence, truth.amax(3) > 0), truth)
            for estimate, evidence, truth in examples
        ]
        means = {name: torch.stack([each[name] for each in losses]).mean() for name in losses[0]}
        return {"loss": torch.stack(list(means.values())).sum(), **means}

    @torch.no_grad()
    def _examples(self, batch: Batch) -> list[Example]:
        estimates, observations = self._predictions(batch)
        examples = []
        for number, (seen, truth) in enumerate(zip(observations, batch.occupancy, strict=True)):
            around = (estimates[number] > FAINT) | truth[*COARSE.slices].bool()
            window = Window.around(around, torch.rand(()).item())
            # The shape network is more accurate on its training shapes than on any others.
            own, other = (window.crop(estimates[at]) for at in (number, number - 1))
            logits = to_logits(own.lerp(other, _BLEND * torch.rand(()).item()))
            logits += 2 * _LOGIT_NOISE * torch.rand(()) * smooth_noise(logits)
            examples.append(Example(logits, seen.evidence(window), fold(window.crop(truth), PATCH)))
        return examples

    def _predictions(self, batch: Batch) -> tuple[Float[Tensor, "b 64 64 64"], list[Observation]]:
        assert batch.cameras is not None
        photos = len(batch.image)
        sketches = torch.cat([self.sketch_net.sketch(batch.image, batch.features), batch.sketch])
        intrinsics, exact = _depth_poses(batch.cameras)

        def correct(estimate: Similarity) -> Similarity:
            parts = zip(estimate, exact, strict=True)
            return Similarity(*(torch.cat([own[:photos], true]) for own, true in parts))

        context = ShapeContext(COARSE, batch.pose_targets, batch.features)
        code, lifted, pose = self.shape_net.lift(sketches, context, correct)
        estimates = self.shape_net.decoder(code, lifted, COARSE).sigmoid()
        if self.recognition:
            recognised = self.recognition.decoder(batch.features, COARSE)
            estimates[:photos] = with_recognition(estimates[:photos], recognised)
        kinds: list[Any] = ["image"] * photos + ["depth"] * len(intrinsics)
        lenses = [UNKNOWN_INTRINSICS] * photos + intrinsics
        return estimates, list(
            map(Observation, kinds, sketches.split(1), lenses, pose.to_world.split())
        )


def _depth_poses(cameras: Float[Tensor, "j 16"]) -> tuple[list[CropIntrinsics], Similarity]:
    """Return the true poses of depth maps, with the errors that `refine_by_symmetry` leaves."""
    intrinsics, rotation, scale, translation = cameras.split([3, 9, 1, 3], dim=1)
    count, (usual, failed) = len(cameras), _POSE_NOISE
    size = torch.where(torch.rand(count, 1) < _POSE_FAILURES, failed, usual)
    yaw, roll, shift = (size * torch.randn(count, 3)).to(cameras).T
    turn = cameras.new_zeros(count, 3, 3)
    turn[:, 0, 1], turn[:, 0, 2] = roll, yaw
    turn = torch.linalg.matrix_exp(turn - turn.mT)
    translation = translation + functional.pad(shift[:, None] / 2, (0, 2))
    pose = Similarity(turn @ rotation.view(-1, 3, 3), scale[:, None], translation[:, None])
    return [CropIntrinsics(*row) for row in intrinsics.tolist()], pose


def denoising_losses(output: Denoised, truth: UInt8[Tensor, "y x z 128"]) -> Metrics:
    """Return the cross-entropies of the patches and of the cells, and a soft IoU loss.

    Thin parts count for more, since a shape falls apart without them.
    """
    filled = truth.sum(dim=3, dtype=torch.uint8) / PATCH_CELLS
    density = functional.avg_pool3d(filled[None], 3, 1, 1, count_include_pad=False)[0]
    occupied = (filled > 0).float()
    patch = functional.binary_cross_entropy_with_logits(
        output.patch_logits, occupied, reduction="sum"
    )
    weights = density.flatten()[output.decided, None].clamp(min=_MIN_DENSITY) ** -_THIN_POWER
    cells, predicted = truth.flatten(0, 2)[output.decided].float(), output.logits.sigmoid()
    voxel = functional.binary_cross_entropy_with_logits(
        output.logits, cells, pos_weight=weights, reduction="sum"
    )
    volume, hits = (weights * cells).sum(), predicted * cells
    union = volume + predicted.sum() - hits.sum()
    return {
        "voxel": voxel / (volume + 100),
        "soft_iou": 1 - (weights * hits).sum() / (union + 1),
        "patch": 0.3 * patch / (occupied.sum() + 10),
    }
