"""What a sketch network, a shape network and a prior must do. See `docs/extending.md`.

Each is a torch module that is constructed from the `network` settings alone.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from shapehd.config import NetworkConfig, PriorConfig
from shapehd.errors import ShapeHDError
from shapehd.models.networks.subgrid import WHOLE_GRID, Subgrid, upsample

if TYPE_CHECKING:
    from shapehd.models.lifting.similarity import PoseTargets, Similarity
    from shapehd.models.training.optimizers import Learner

Metrics = dict[str, Tensor]
"""Scalars to log, by name."""


class _Configured(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.config = config


class SketchNetwork(_Configured):
    """Estimates an image's 2.5D sketch. A subclass implements `forward`."""

    reads_features: ClassVar[bool] = False
    """If true, `forward` also gets the image's DINOv2 features, or None if the model has none."""

    def forward(self, image: Float[Tensor, "b 3 s s"]) -> Float[Tensor, "b 5 s s"]:
        """Return normalised depth, normals and silhouette logits, for an image in -1..1.

        Depth and normals mean nothing off the object.
        """
        raise NotImplementedError

    def predict(
        self, image: Float[Tensor, "b 3 s s"], features: Tensor | None = None
    ) -> Float[Tensor, "b 5 s s"]:
        maps = self(image, features) if self.reads_features else self(image)
        if maps.shape != (expected := (len(image), 5, *image.shape[2:])):
            raise ShapeHDError(f"a sketch network must return {expected}, not {tuple(maps.shape)}")
        return maps

    def sketch(
        self, image: Float[Tensor, "b 3 s s"], features: Tensor | None = None
    ) -> Float[Tensor, "b 5 s s"]:
        """Return the sketch, with its maps masked by its silhouette, as `preprocess` describes."""
        surface, logits = self.predict(image, features).split([4, 1], dim=1)
        silhouette = logits.sigmoid()
        return torch.cat([surface * silhouette, silhouette], dim=1)


class ShapeContext(NamedTuple):
    """What a shape network is told beside its input. A network may ignore it."""

    subgrid: Subgrid = WHOLE_GRID
    """The cells on which the loss is taken."""
    pose_targets: "PoseTargets | None" = None
    """The true poses, if the network `needs_pose_targets`."""
    features: Float[Tensor, "i 12 12 384"] | None = None
    """With a DINOv2 backbone, the patch features of the first `i` examples, which are photos."""


class ShapeOutput(NamedTuple):
    logits: Float[Tensor, "b x y z"]
    """The occupancy logits of the context's subgrid."""
    auxiliary_loss: Tensor | float = 0
    """Training adds this to the voxel loss."""
    metrics: Mapping[str, Tensor] = {}


class Latent(NamedTuple):
    """One input's shape code, which `--refine` optimises."""

    code: Float[Tensor, "1 code"]
    decode: Callable[[Tensor], Float[Tensor, "1 128 128 128"]]
    """Maps a code to occupancy logits."""
    pose: "Similarity | None" = None
    """From the sketch to the world frame, if the network estimates it."""


class ShapeNetwork(_Configured):
    """Completes a sketch, or in a direct model an image, to a grid. It implements `forward`."""

    needs_pose_targets: ClassVar[bool] = False

    def forward(
        self, maps: Float[Tensor, "b c s s"], context: ShapeContext
    ) -> Float[Tensor, "b n n n"] | ShapeOutput:
        """Return the occupancy logits of the whole grid, at any resolution.

        They are interpolated to 128^3. Return a `ShapeOutput` instead to compute only the cells
        that are needed, or to add a loss.
        """
        raise NotImplementedError

    def predict(self, maps: Float[Tensor, "b c s s"], context: ShapeContext) -> ShapeOutput:
        if isinstance(output := self(maps.contiguous(), context), ShapeOutput):
            return output
        if output.ndim != 4 or len(set(output.shape[1:])) != 1:
            raise ShapeHDError(
                f"a shape network must return (batch, n, n, n), not {tuple(output.shape)}"
            )
        return ShapeOutput(upsample(output.float(), context.subgrid))

    def encode(self, maps: Float[Tensor, "1 c s s"], context: ShapeContext) -> Latent:
        """Optional: expose the shape code, for `--refine`."""
        raise ShapeHDError(f"{type(self).__name__} has no `encode`, so it cannot be refined")

    def encoder_features(self, maps: Float[Tensor, "b c s s"]) -> Float[Tensor, "b f h w"] | None:
        """Optional: return the feature maps whose activations the report shows."""
        return None


class Prior(_Configured):
    """A learned measure of how natural a shape is. It implements `forward` and `training_step`.

    Each child module that has parameters gets an optimizer of its own. Grids are subgrids of
    128 / `config.stride` cells a side.
    """

    def forward(self, occupancy: Float[Tensor, "b x y z"]) -> Float[Tensor, "b"]:
        """Return a differentiable score for each grid. Fine-tuning maximises it."""
        raise NotImplementedError

    def training_step(
        self,
        occupancy: Float[Tensor, "b x y z"],
        subgrid: Subgrid,
        learners: "Mapping[str, Learner]",
        config: PriorConfig,
    ) -> Metrics:
        """Update the children's `learners` on true grids. The metrics must begin with `loss`."""
        raise NotImplementedError

    @torch.enable_grad()
    def naturalness_loss(
        self, occupancy: Float[Tensor, "b x y z"]
    ) -> tuple[Tensor, Float[Tensor, "b x y z"]]:
        """Return L_natural, which is minus the mean score, and its gradient, both as constants."""
        loss = -self(occupancy := occupancy.detach().requires_grad_()).mean()
        return loss.detach(), torch.autograd.grad(loss, occupancy)[0]

    def sample(self, random: torch.Generator) -> Float[Tensor, "128 128 128"] | None:
        """Optional: return the occupancy of a random shape, for the stage's picture."""
        return None
