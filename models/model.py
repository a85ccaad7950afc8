"""A trained model: a photo or a depth map in, a shape out.

The wrapper that is stored with every registered version imports this module by its name.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import nn

from shapehd.config import InputKind, NetworkConfig
from shapehd.errors import DamagedFileError, ShapeHDError
from shapehd.files import read_manifest, write_json
from shapehd.geometry.cameras import world_to_viewer
from shapehd.images import Picture
from shapehd.models.device import select_device
from shapehd.models.inference.depth_kinds import FileDepthKind, object_z_depth
from shapehd.models.inference.depth_segmentation import assumed_focal_px
from shapehd.models.inference.detection import (
    Detection,
    detect_by_features,
    detect_by_silhouette,
    find_by_silhouette,
    fitted_box,
)
from shapehd.models.inference.input_views import InputView
from shapehd.models.inference.inputs import (
    Box,
    Input,
    object_region,
    per_view,
    read_box,
    read_depth,
    read_mask,
    read_photo,
    whitened,
)
from shapehd.models.inference.point_clouds import read_points, scanned_depth
from shapehd.models.inference.prediction import Predictor
from shapehd.models.networks.cuda_graphs import graph_forward
from shapehd.models.networks.factory import make_shape_net, make_sketch_net
from shapehd.models.networks.interfaces import ShapeNetwork, SketchNetwork
from shapehd.models.networks.layers import fused_for_inference
from shapehd.models.networks.output_frames import output_frame
from shapehd.models.networks.shape import ShapeNet
from shapehd.models.networks.sketch import SketchNet
from shapehd.models.preprocess import Crop, DepthKind, image_input
from shapehd.models.prior.denoiser import Denoiser
from shapehd.models.prior.exemplars import Exemplars
from shapehd.models.prior.guidance import ShapePrior
from shapehd.models.recognition.dinov2 import Dinov2, load_dinov2
from shapehd.models.recognition.network import Recognition
from shapehd.models.recognition.recogniser import Recogniser
from shapehd.models.shape import Shape
from shapehd.models.storage.catalogue import MANIFEST, WEIGHTS, weights_folder
from shapehd.models.storage.checkpoints import (
    FORMAT_VERSION,
    is_intact,
    load_networks,
    save_networks,
)
from shapehd.models.storage.migrations import manifest_from_format_1
from shapehd.store.view import View

INPUTS: tuple[InputKind, ...] = get_args(InputKind)
NO_OBJECT = "no object was found in the image, of a kind that the model knows: give a mask or a box"


@dataclass
class Model:
    sketch_net: SketchNetwork | None
    """It is None if the shape network is `direct`."""
    shape_net: ShapeNetwork
    network: NetworkConfig
    device: torch.device
    recogniser: Recogniser | None = None
    """Only a model with a DINOv2 backbone has one."""
    prior: ShapePrior | None = None
    level: float = 0.5
    """The occupancy at which surfaces are extracted. These three are set on validation shapes."""
    min_confidence: float = 0
    """A photo whose `Detection` has a lower confidence than this shows no object."""
    typical_confidence: float = 0
    """Nine in ten validation images have a `Detection` with at least this confidence."""
    origin: dict[str, str] = field(default_factory=dict)
    """Its `id`, `dataset` and `preset`, and whether it was `trained_on` samples or meshes.

    `held_out` lists the dataset's categories that it never saw, with commas between.
    """

    def __post_init__(self) -> None:
        self._sketch_net = self.sketch_net and fused_for_inference(self.sketch_net, self.device)
        shape_net = fused_for_inference(self.shape_net, self.device)
        for network in (self._sketch_net, shape_net):
            if network and type(network) in (SketchNet, ShapeNet):  # Others are not known to suit.
                graph_forward(network, self.device)
        self._predictor = Predictor(self.network, shape_net, self.recogniser, self.prior)

    @property
    def inputs(self) -> tuple[InputKind, ...]:
        return self.network.inputs

    @property
    def held_out(self) -> list[str]:
        return [name for name in self.origin.get("held_out", "").split(",") if name]

    def reconstruct(
        self,
        image: Input | Sequence[Input],
        mask: Input | Sequence[Input | None] | None = None,
        *,
        box: Box | Sequence[Box | None] | None = None,
        refine: bool = False,
    ) -> Shape:
        """Return the shape of the object in a photo: a path, an array or a Pillow image.

        A `mask`, the photo's own transparency, or a `box` of (left, top, right, bottom) pixels
        picks the object out. Otherwise the most prominent one is taken. `refine` then fits the
        shape to its sketch. Several photos of one object come as a list, and so may the others.
        """
        views = [self._photo_view(*each) for each in per_view(image, mask, box)]
        return self._predictor.shape(views, self.level, refine)

    def find_objects(self, image: Input) -> list[Box]:
        """Return a box for each object of a known kind in a photo, the most prominent first."""
        rgb, _ = read_photo(image)
        if _is_blank(rgb, None):
            return []
        if self.recogniser:
            return [
                fitted_box(self.recogniser, self._sketch_net, rgb, box, self.network.image_size)
                for box, score in self.recogniser.find(rgb)
                if score >= self.min_confidence
            ]
        if self._sketch_net is None:
            raise ShapeHDError("this model is direct, and cannot find objects: give a box")
        boxes = find_by_silhouette(self._sketch_net, rgb, self.network.image_size, self.device)
        return [
            box
            for box in boxes
            if self.detect(rgb, read_box(box, rgb)).confidence >= self.min_confidence
        ]

    def complete(
        self,
        depth: Input | Sequence[Input],
        mask: Input | Sequence[Input | None] | None = None,
        *,
        box: Box | Sequence[Box | None] | None = None,
        kind: FileDepthKind | None = None,
        focal_px: float | None = None,
        refine: bool = False,
    ) -> Shape:
        """Return the whole shape of which a depth map or point cloud, in any unit, shows a side.

        The object is wherever the map has a reading, unless a `mask` or a `box` picks it out of a
        scene. Without `focal_px`, a square map is taken to span 34 degrees, as in training, and
        any other 58, as a scanner's. Without a `kind`, it must look like z-depth. Several views of
        one object come as a list.
        """
        if focal_px is not None and not 0 < focal_px < np.inf:
            raise ShapeHDError(f"the focal length must be positive, not {focal_px}")
        views = [self._scan_view(*each, kind, focal_px) for each in per_view(depth, mask, box)]
        return self._predictor.shape(views, self.level, refine)

    def predict(self, view: View, source: InputKind, *, refine: bool = False) -> Shape:
        """Return what `reconstruct` or `complete` makes of a stored view, however poor the view.

        It is in the world frame: a viewer-frame shape is rotated back by the view's true pose.
        """
        to_viewer = world_to_viewer(view.world_to_camera)
        if source == "image":
            return self.predict_photo(view.rgb, None, to_viewer, refine=refine)
        seen = self._depth_view(view.ray_depth, "ray", view.intrinsics[0, 0])
        return self.in_world(self._predictor.shape([seen], self.level, refine), to_viewer)

    def predict_photo(
        self,
        rgb: Picture,
        region: Bool[np.ndarray, "h w"] | None,
        to_viewer: Float[np.ndarray, "3 3"] | None,
        *,
        refine: bool = False,
    ) -> Shape:
        """Do the same for a benchmark's photo, whose object lies in `region` if that is given."""
        seen = InputView.of_photo(rgb, self.detect(rgb, region))
        return self.in_world(self._predictor.shape([seen], self.level, refine), to_viewer)

    def detect(self, rgb: Picture, region: Bool[np.ndarray, "h w"] | None = None) -> Detection:
        size = self.network.image_size
        if self.recogniser:
            return detect_by_features(self.recogniser, self._sketch_net, rgb, region, size)
        return detect_by_silhouette(
            self._sketch_net, rgb, region, size, self.typical_confidence, self.device
        )

    def in_world(self, shape: Shape, to_viewer: Float[np.ndarray, "3 3"] | None) -> Shape:
        """Return a predicted shape in the world frame. A viewer-frame model needs the true pose."""
        occupancy = output_frame(self.network).to_world(shape.occupancy, to_viewer)
        return replace(shape, occupancy=occupancy)

    def _photo_view(self, image: Input, mask: Input | None, box: Box | None) -> InputView:
        rgb, opaque = read_photo(image)
        chosen = opaque if mask is None else read_mask(mask, rgb)
        region = object_region(chosen, None if box is None else read_box(box, rgb))
        if chosen is not None and region is not None:
            rgb = whitened(rgb, region)
        if _is_blank(rgb, region):
            raise ShapeHDError(NO_OBJECT)
        if (seen := self.detect(rgb, region)).confidence < self.min_confidence and region is None:
            raise ShapeHDError(NO_OBJECT)
        return InputView.of_photo(rgb, seen)

    def _scan_view(
        self,
        scan: Input,
        mask: Input | None,
        box: Box | None,
        kind: FileDepthKind | None,
        focal_px: float | None,
    ) -> InputView:
        if (points := read_points(scan)) is not None:
            if mask is not None or box is not None:
                raise ShapeHDError("a point cloud has no pixels, so it takes no mask and no box")
            z_depth, own_focal_px, axes = scanned_depth(points)
            return self._depth_view(z_depth, "z", own_focal_px, axes)
        values = read_depth(scan)
        focal_px = focal_px or assumed_focal_px(*values.shape)
        z_depth = object_z_depth(
            values,
            kind,
            None if mask is None else read_mask(mask, values),
            None if box is None else read_box(box, values),
            focal_px,
            lambda each: self._predictor.confidence(
                self._depth_view(each, "z", focal_px), self.level
            ),
        )
        return self._depth_view(z_depth, "z", focal_px)

    def _depth_view(
        self,
        depth: Float[np.ndarray, "h w"],
        kind: DepthKind,
        focal_px: float,
        axes: np.ndarray | None = None,
    ) -> InputView:
        if "depth" not in self.inputs:
            raise ShapeHDError("this model is direct: it reads photos, and no depth maps")
        return InputView.of_depth(depth, kind, focal_px, self.network.image_size, self.device, axes)

    def save(self, folder: Path) -> None:
        networks: dict[str, Any] = {"sketch_net": self.sketch_net, "shape_net": self.shape_net}
        if recogniser := self.recogniser:
            networks |= {"backbone": recogniser.backbone(), "recognition": recogniser.network}
        if self.prior:
            networks |= {"denoiser": self.prior.denoiser, "exemplars": self.prior.exemplars}
        save_networks(
            folder / WEIGHTS, {name: net for name, net in networks.items() if net is not None}
        )
        manifest = {
            "network": self.network.model_dump(),
            "level": self.level,
            "min_confidence": self.min_confidence,
            "typical_confidence": self.typical_confidence,
            "origin": self.origin,
        }
        write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **manifest})

    @staticmethod
    def is_saved(folder: Path) -> bool:
        """Say whether a folder holds a model that is whole."""
        try:
            return is_intact(folder / WEIGHTS) and bool(read_model_manifest(folder))
        except (FileNotFoundError, DamagedFileError):
            return False

    @classmethod
    def load(cls, folder: Path, device: str | torch.device = "auto") -> Self:
        """Load a weights folder, or the newest model of a workspace."""
        manifest = read_model_manifest(folder := weights_folder(folder))
        network = NetworkConfig(**manifest.pop("network"))
        # Random weights take longer to draw than true ones to read. Ours are all in the file.
        is_ours = not (network.sketch_net or network.shape_net)
        with torch.device("meta") if is_ours else nullcontext():
            parts: dict[str, Any] = {"shape_net": make_shape_net(network)}
            if "depth" in network.inputs:
                parts["sketch_net"] = make_sketch_net(network)
            if network.denoiser_width:
                parts |= {"denoiser": Denoiser(network), "exemplars": Exemplars()}
        if network.uses_dinov2:  # On the meta device, its arithmetic would import torch's compiler.
            with torch.random.fork_rng([]):
                parts["recognition"] = Recognition(network)
        load_networks(folder / WEIGHTS, parts, assign=is_ours)
        nn.ModuleDict(parts).float()  # The bundled model is stored in float16.
        on, recogniser, prior = select_device(device), None, None
        if source := manifest.pop("backbone", None):
            recogniser = Recogniser(partial(_fetched_backbone, source), parts["recognition"], on)
        elif network.uses_dinov2:
            with torch.device("meta"):
                backbone = Dinov2()
            load_networks(folder / WEIGHTS, {"backbone": backbone}, assign=True)
            recogniser = Recogniser(lambda: backbone, parts["recognition"], on)
        if network.denoiser_width:
            prior = ShapePrior(parts["denoiser"], parts["exemplars"], on)
        sketch_net, shape_net = parts.get("sketch_net"), parts["shape_net"]
        return cls(sketch_net, shape_net, network, on, recogniser, prior, **manifest)


def _fetched_backbone(source: str) -> Dinov2:
    remedy = "It is needed once, for photos: connect, or copy in another machine's HF_HOME folder."
    return load_dinov2(source, remedy)


def read_model_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_manifest(folder / MANIFEST, FORMAT_VERSION)
    return manifest_from_format_1(manifest) if manifest.pop("format_version") == 1 else manifest


def _is_blank(rgb: Picture, region: Bool[np.ndarray, "h w"] | None) -> bool:
    frame = Crop.whole(*rgb.shape[:2]) if region is None else Crop.around(region)
    image = image_input(rgb, frame, 64)
    return bool((image.amax(dim=(1, 2)) - image.amin(dim=(1, 2))).max() < 0.03)
