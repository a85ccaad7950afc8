"""A trained model: a photo or a depth map in, a shape out."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal, Self, get_args

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from shapehd.config import NetworkConfig
from shapehd.errors import ShapeHDError
from shapehd.files import read_manifest, write_json
from shapehd.geometry.cameras import FOCAL_PX, IMAGE_SIZE, intrinsics, pixel_rays, world_to_viewer
from shapehd.images import Picture
from shapehd.models.checkpoints import FORMAT_VERSION, load_networks, save_networks
from shapehd.models.device import best_device
from shapehd.models.inference import depth_segmentation
from shapehd.models.inference.detection import Look, look
from shapehd.models.inference.inputs import (
    Box,
    Input,
    read_box,
    read_depth,
    read_mask,
    read_photo,
    whitened,
)
from shapehd.models.networks.layers import frozen
from shapehd.models.networks.shape import ShapeNet, SketchNet
from shapehd.models.preprocess import Crop, DepthKind, depth_input
from shapehd.models.refinement.loop import Reprojection, polished, refined
from shapehd.models.refinement.pose_search import find_pose
from shapehd.models.shape import Shape
from shapehd.store.view import View
from shapehd.voxelize.turn import turned
from shapehd.workspace import Workspace

InputKind = Literal["image", "depth"]
INPUTS: tuple[InputKind, ...] = get_args(InputKind)

SETTINGS = "settings.json"
"""In a model's folder: all that it was trained with."""
VALIDATION = "validation.json"
"""Likewise: the shapes on which it may be compared with another."""

_MANIFEST = "model.json"
_WEIGHTS = "model.safetensors"
_NEWEST = "newest.json"
_SCANNER_FOCAL = 0.9
"""In widths of the map: 58 degrees, as a Kinect's."""


@dataclass
class Model:
    sketch_net: SketchNet | None
    """None if the shape network is `direct`."""
    shape_net: ShapeNet
    network: NetworkConfig
    level: float = 0.5
    """The occupancy at which surfaces are drawn, chosen on validation shapes."""
    least_certainty: float = 0
    """A photo whose silhouette is less certain than this shows no object. Likewise chosen."""
    usual_certainty: float = 0
    """Nine in ten validation images have a silhouette as certain as this."""
    origin: dict[str, str] = field(default_factory=dict)
    """Its `id`, `dataset` and `preset`, and whether it was `trained_on` samples or meshes.

    `held_out` lists the dataset's categories that it never saw, with commas between.
    """

    def __post_init__(self) -> None:
        self._sketch_net = self.sketch_net and frozen(self.sketch_net)
        self._shape_net = frozen(self.shape_net)

    @property
    def inputs(self) -> tuple[InputKind, ...]:
        return ("image",) if self.network.direct else INPUTS

    @property
    def held_out(self) -> list[str]:
        return [name for name in self.origin.get("held_out", "").split(",") if name]

    def reconstruct(
        self,
        image: Input,
        mask: Input | None = None,
        *,
        box: Box | None = None,
        refine: bool = False,
    ) -> Shape:
        """Return the shape of the object in a photo: a path, an array or a Pillow image.

        A `mask`, the photo's own transparency, or a `box` of (left, top, right, bottom) pixels
        picks the object out. Otherwise it is sought. `refine` then fits the shape to its sketch.
        """
        rgb, opaque = read_photo(image)
        chosen = opaque if mask is None else read_mask(mask, rgb)
        region = None if box is None else read_box(box, rgb)
        if chosen is not None:
            region = chosen if region is None else chosen & region
            rgb = whitened(rgb, region)
        picture, sketch, certainty = self.look(rgb, region)
        is_blank = (picture.amax(dim=(1, 2)) - picture.amin(dim=(1, 2))).max() < 0.03
        if is_blank or (region is None and certainty < self.least_certainty):
            raise ShapeHDError("no object was found in the image: give a mask or a box")
        return self._shape(picture, sketch, rgb, refine)

    def complete(
        self,
        depth: Input,
        mask: Input | None = None,
        *,
        box: Box | None = None,
        kind: DepthKind = "z",
        focal_px: float | None = None,
        refine: bool = False,
    ) -> Shape:
        """Return the whole shape of which a depth map, in any unit, shows one side.

        The object is wherever the map has a reading, unless a `mask` or a `box` picks it out of a
        scene. Without `focal_px`, a square map is taken to span 34 degrees, as in training, and
        any other 58, as a scanner's.
        """
        if kind not in get_args(DepthKind):
            raise ShapeHDError(f"the kind of depth is 'z' or 'ray', not {kind!r}")
        if focal_px is not None and not 0 < focal_px < np.inf:
            raise ShapeHDError(f"the focal length must be positive, not {focal_px}")
        z_depth = read_depth(depth)
        height, width = z_depth.shape
        assumed = FOCAL_PX / IMAGE_SIZE if height == width else _SCANNER_FOCAL
        focal_px = focal_px or assumed * max(height, width)
        if kind == "ray":
            z_depth *= pixel_rays(height, width, intrinsics(height, width, focal_px))[..., 2]
        z_depth = depth_segmentation.object_in(
            z_depth,
            None if mask is None else read_mask(mask, z_depth),
            None if box is None else read_box(box, z_depth),
            focal_px,
        )
        return self._from_depth(z_depth, "z", focal_px, refine)

    def predict(self, view: View, source: InputKind, *, refine: bool = False) -> Shape:
        """Return what `reconstruct` or `complete` makes of a stored view, however poor the view.

        It is in the world frame: a viewer-frame shape is turned back by the view's true pose.
        """
        to_viewer = world_to_viewer(view.world_to_camera)
        if source == "image":
            return self.predict_photo(view.rgb, None, to_viewer, refine=refine)
        shape = self._from_depth(view.ray_depth, "ray", view.intrinsics[0, 0], refine)
        return self._in_world(shape, to_viewer)

    def predict_photo(
        self,
        rgb: Picture,
        region: Bool[np.ndarray, "h w"] | None,
        to_viewer: Float[np.ndarray, "3 3"] | None,
        *,
        refine: bool = False,
    ) -> Shape:
        """Do the same for a benchmark's photo, whose object lies in `region` if that is given."""
        picture, sketch, _ = self.look(rgb, region)
        return self._in_world(self._shape(picture, sketch, rgb, refine), to_viewer)

    def look(self, rgb: Picture, region: Bool[np.ndarray, "h w"] | None = None) -> Look:
        return look(self._sketch_net, rgb, region, self.network.image_size, self.usual_certainty)

    def _in_world(self, shape: Shape, to_viewer: Float[np.ndarray, "3 3"] | None) -> Shape:
        if self.network.frame == "world":
            return shape
        if to_viewer is None:
            raise ShapeHDError("a viewer-frame model needs poses, and this benchmark gives none")
        return replace(shape, occupancy=turned(shape.occupancy, to_viewer.T))

    def _from_depth(
        self, depth: Float[np.ndarray, "h w"], kind: DepthKind, focal_px: float, refine: bool
    ) -> Shape:
        if self.network.direct:
            raise ShapeHDError("this model is direct: it reads photos, and no depth maps")
        crop, size = Crop.around(depth > 0), self.network.image_size
        sketch = depth_input(depth, kind, focal_px, crop, size).to(best_device())
        return self._shape(sketch, sketch, None, refine)

    def _shape(
        self, maps: Tensor, sketch: Tensor | None, photo: Picture | None, refine: bool
    ) -> Shape:
        code, lifted, _ = self._shape_net.encode((maps if sketch is None else sketch)[None])
        decoder = partial(self._shape_net.decoder, lifted=lifted)

        def decode(code: Tensor) -> Shape:
            occupancy = decoder(code)[0].sigmoid_().cpu().numpy()
            return Shape(
                occupancy, self.level, None if sketch is None else sketch.cpu().numpy(), photo
            )

        shape = decode(code)
        if not refine:
            return shape
        if sketch is None:
            raise ShapeHDError("this model is direct: it has no sketch to refine against")
        solid = shape.occupancy >= shape.surface_level
        pose = find_pose(solid, sketch, turning=self.network.frame == "world")
        pose = polished(pose, torch.from_numpy(shape.occupancy), sketch.cpu())
        return decode(refined(decoder, code, Reprojection(sketch, pose)))

    def save(self, folder: Path) -> None:
        save_networks(folder / _WEIGHTS, _by_name(self.sketch_net, self.shape_net))
        manifest = {
            "network": self.network.model_dump(),
            "level": self.level,
            "least_certainty": self.least_certainty,
            "usual_certainty": self.usual_certainty,
            "origin": self.origin,
        }
        write_json(folder / _MANIFEST, {"format_version": FORMAT_VERSION, **manifest})

    @staticmethod
    def is_saved(folder: Path) -> bool:
        return (folder / _MANIFEST).is_file()

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Load a weights folder, or the newest model of a workspace."""
        folder = weights_folder(folder)
        manifest = read_manifest(folder / _MANIFEST, FORMAT_VERSION)
        network = NetworkConfig(**manifest.pop("network"))
        del manifest["format_version"]
        with torch.device("meta"):  # Random weights take longer to draw than true ones to read.
            networks = None if network.direct else SketchNet(network), ShapeNet(network)
        load_networks(folder / _WEIGHTS, _by_name(*networks), assign=True)
        return cls(*networks, network, **manifest)


def _by_name(sketch_net: SketchNet | None, shape_net: ShapeNet) -> dict[str, torch.nn.Module]:
    return {"shape_net": shape_net, **({"sketch_net": sketch_net} if sketch_net else {})}


def weights_folder(folder: Path) -> Path:
    """Return `folder` if it holds a model, or else the newest model's folder in that workspace."""
    workspace = Workspace(folder)
    if Model.is_saved(workspace.root):
        return workspace.root
    if not (workspace.weights / _NEWEST).is_file():
        raise ShapeHDError(f"{folder} has no trained model: run `shapehd run` or `shapehd train`")
    return workspace.weights / read_manifest(workspace.weights / _NEWEST, FORMAT_VERSION)["model"]


def set_newest(workspace: Workspace, folder: Path) -> None:
    write_json(
        workspace.weights / _NEWEST, {"format_version": FORMAT_VERSION, "model": folder.name}
    )
