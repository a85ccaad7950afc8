"""From the views of one object to its shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from shapehd.config import NetworkConfig
from shapehd.errors import ShapeHDError
from shapehd.models.inference.input_views import InputCamera, InputView
from shapehd.models.lifting.network import LiftedShapeNet
from shapehd.models.lifting.similarity import Similarity
from shapehd.models.lifting.symmetry import refine_by_symmetry
from shapehd.models.networks.interfaces import Latent, ShapeContext, ShapeNetwork
from shapehd.models.networks.output_frames import output_frame
from shapehd.models.networks.subgrid import WHOLE_GRID
from shapehd.models.prior.estimate import COARSE
from shapehd.models.prior.guidance import Estimate, ShapePrior
from shapehd.models.prior.observation import Observation
from shapehd.models.recognition.network import with_recognition
from shapehd.models.recognition.recogniser import Recogniser
from shapehd.models.refinement.loop import ReprojectionLoss, refine_code, refine_pose
from shapehd.models.refinement.pose_search import Pose, search_pose
from shapehd.models.shape import Shape, blur_confidence
from shapehd.voxelize.surface import surface_level

_ESTIMATE_LEVEL = 0.25
"""Where an estimate has its surface, for its confidence and for `--refine`."""


@dataclass(frozen=True)
class Predictor:
    network: NetworkConfig
    shape_net: ShapeNetwork
    recogniser: Recogniser | None
    prior: ShapePrior | None

    def shape(self, views: Sequence[InputView], level: float, refine: bool) -> Shape:
        """Return the shape, with the sketch, the photo and the camera of the first view."""
        if len(views) > 1 and self.network.frame != "world":
            raise ShapeHDError("a viewer-frame model cannot combine views: it takes one at a time")
        first, coarse_level = views[0], _ESTIMATE_LEVEL if self.prior else level
        predicted = [self._occupancy(view, coarse_level, refine) for view in views]
        occupancy = torch.stack([occupancy for occupancy, _ in predicted]).mean(dim=0).cpu()
        camera = partial(self._camera, first, predicted[0][1], occupancy, coarse_level)
        sketch = None if first.sketch is None else first.sketch.cpu().numpy()
        if self.prior is None:
            return Shape(occupancy.numpy(), level, sketch, first.photo, camera)
        estimates = [
            Estimate(
                own,
                Observation(view.source, view.maps[None], view.crop_intrinsics, pose),
                view.features,
            )
            for view, (own, pose) in zip(views, predicted, strict=True)
            if pose
        ]
        return Shape(
            self.prior.likeliest(estimates).numpy(),
            level,
            sketch,
            first.photo,
            camera,
            blur_confidence(occupancy.numpy(), coarse_level),
            partial(self.prior.variants, estimates),
        )

    def confidence(self, view: InputView, level: float) -> float:
        """Return what `shape` would give as its confidence, without running the prior."""
        level = _ESTIMATE_LEVEL if self.prior else level
        return blur_confidence(self._occupancy(view, level, False)[0].cpu().numpy(), level)

    def _occupancy(
        self, view: InputView, level: float, refine: bool
    ) -> tuple[Float[Tensor, "n n n"], Similarity | None]:
        """Return the shape network's occupancy, at 64^3 if it is for the prior, and any pose."""
        maps, context = view.maps[None].contiguous(), ShapeContext(features=view.features)
        cells, pose = COARSE if self.prior else WHOLE_GRID, None
        if refine and view.sketch is None:
            raise ShapeHDError("this model is direct: it has no sketch to refine against")
        if isinstance(network := self.shape_net, LiftedShapeNet):
            is_exact = self.prior and view.source == "depth"
            correct = partial(refine_by_symmetry, maps, view.crop_intrinsics) if is_exact else None
            code, lifted, estimate = network.lift(maps, context, correct)
            if refine:
                latent = Latent(code, partial(network.decoder, lifted=lifted), estimate.to_world)
                code = self._refined_code(latent, view.maps, level)
            logits, pose = network.decoder(code, lifted, cells), estimate.to_world
        elif refine:
            latent = network.encode(maps, context)
            logits = latent.decode(self._refined_code(latent, view.maps, level))
        else:
            logits = network.predict(maps, context).logits
        occupancy = logits.sigmoid()
        # The query decoder's shapes are symmetric, and a user's own network is scored alone.
        if self.recogniser and view.features is not None and self.network.can_lift:
            occupancy = with_recognition(occupancy, self.recogniser.logits(view.features, cells))
        return occupancy[0], pose

    def _refined_code(self, latent: Latent, sketch: Float[Tensor, "5 s s"], level: float) -> Tensor:
        code, decode, similarity = latent
        occupancy = decode(code)[0].sigmoid().cpu()
        start = Pose.from_similarity(similarity) if similarity else None
        pose = refine_pose(
            start or self._searched(sketch, occupancy, level), occupancy, sketch.cpu()
        )
        return refine_code(decode, code, ReprojectionLoss(sketch, pose))

    def _camera(
        self, view: InputView, pose: Similarity | None, occupancy: Tensor, level: float
    ) -> InputCamera | None:
        if view.sketch is None:
            return None
        return view.camera(pose or self._searched(view.sketch, occupancy, level).similarity())

    def _searched(self, sketch: Tensor, occupancy: Tensor, level: float) -> Pose:
        solid = occupancy.numpy() >= surface_level(occupancy.numpy(), level)
        return search_pose(solid, sketch, output_frame(self.network).camera_angles)
