"""A trained model: a photo or a depth map in, a shape out."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self, get_args

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy import ndimage
from torch import Tensor

from shapehd.camera import FOCAL_PX, IMAGE_SIZE
from shapehd.config import NetworkConfig
from shapehd.errors import ShapeHDError
from shapehd.files import read_manifest, write_json
from shapehd.images import Picture
from shapehd.models.checkpoints import FORMAT_VERSION, load_networks, save_networks
from shapehd.models.device import best_device, place
from shapehd.models.inputs import Input, read_depth, read_mask, read_photo
from shapehd.models.networks import ShapeNet, SketchNet
from shapehd.models.preprocess import Crop, DepthKind, depth_input, image_input
from shapehd.models.shape import Shape
from shapehd.view import View
from shapehd.workspace import Workspace

InputKind = Literal["image", "depth"]
INPUTS: tuple[InputKind, ...] = get_args(InputKind)

_MANIFEST = "model.json"
_WEIGHTS = "model.safetensors"
_NEWEST = "newest.json"


@dataclass
class Model:
    sketch_net: SketchNet
    shape_net: ShapeNet
    network: NetworkConfig
    level: float = 0.5
    """The occupancy at which surfaces are drawn, chosen on validation shapes."""
    origin: dict[str, str] = field(default_factory=dict)
    """Its `id`, `dataset` and `preset`, and whether it was `trained_on` samples or meshes."""

    def __post_init__(self) -> None:
        self._device = best_device()
        for network in self._networks().values():
            place(network, self._device).eval()

    def reconstruct(self, image: Input, mask: Input | None = None) -> Shape:
        """Return the shape of the object in a photo: a path, an array or a Pillow image.

        A `mask`, or the photo's own transparency, picks the object out. Otherwise it is sought.
        """
        rgb, opaque = read_photo(image)
        chosen = opaque if mask is None else read_mask(mask, rgb)
        if chosen is not None:
            rgb = np.where(chosen[..., None], rgb, np.uint8(255))
        shape = self._from_image(rgb, chosen)
        if (rgb == rgb[0, 0]).all() or not shape.silhouette.any():
            raise ShapeHDError("no object was found in the image: crop it closer, or give a mask")
        return shape

    def complete(
        self,
        depth: Input,
        mask: Input | None = None,
        *,
        kind: DepthKind = "z",
        focal_px: float | None = None,
    ) -> Shape:
        """Return the whole shape of which a depth map, in any unit, shows one side.

        The object is wherever the map has a reading, within `mask` if there is one. Without
        `focal_px`, the longer side of the map is taken to span 34 degrees, as in training.
        """
        if kind not in get_args(DepthKind):
            raise ShapeHDError(f"the kind of depth is 'z' or 'ray', not {kind!r}")
        if focal_px is not None and not 0 < focal_px < np.inf:
            raise ShapeHDError(f"the focal length must be positive, not {focal_px}")
        readings = read_depth(depth)
        if mask is not None:
            readings *= read_mask(mask, readings)
        if not readings.any():
            raise ShapeHDError("no object was found: the depth map has no positive reading")
        assumed = FOCAL_PX * max(readings.shape) / IMAGE_SIZE
        return self._from_depth(readings, kind, focal_px or assumed)

    def predict(self, view: View, source: InputKind) -> Shape:
        """Return what `reconstruct` or `complete` makes of a stored view, however poor the view."""
        if source == "image":
            return self._from_image(view.rgb, None)
        return self._from_depth(view.ray_depth, "ray", view.intrinsics[0, 0])

    @torch.inference_mode()
    def _from_image(self, rgb: Picture, mask: Bool[np.ndarray, "h w"] | None) -> Shape:
        size = self.network.image_size
        if mask is None:
            whole = Crop.whole(*rgb.shape[:2])
            found = self._sketch(image_input(rgb, whole, size))[4].cpu().numpy()
            crop = Crop.around(main_object(found)).within(whole, size)
        else:
            crop = Crop.around(mask)
        image = image_input(rgb, crop, size)
        return self._shape(self._sketch(image), rgb)

    @torch.inference_mode()
    def _from_depth(
        self, depth: Float[np.ndarray, "h w"], kind: DepthKind, focal_px: float
    ) -> Shape:
        sketch = depth_input(depth, kind, focal_px, Crop.around(depth > 0), self.network.image_size)
        return self._shape(sketch, None)

    def _sketch(self, image: Float[Tensor, "3 s s"]) -> Float[Tensor, "5 s s"]:
        return self.sketch_net.sketch(image[None].to(self._device))[0]

    def _shape(self, sketch: Float[Tensor, "5 s s"], photo: Picture | None) -> Shape:
        occupancy = self.shape_net(sketch[None].to(self._device))[0].sigmoid_()
        return Shape(occupancy.cpu().numpy(), self.level, sketch.cpu().numpy(), photo)

    def _networks(self) -> dict[str, torch.nn.Module]:
        return {"sketch_net": self.sketch_net, "shape_net": self.shape_net}

    def save(self, folder: Path) -> None:
        save_networks(folder / _WEIGHTS, self._networks())
        manifest = {
            "network": self.network.model_dump(),
            "level": self.level,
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
        network = NetworkConfig(**manifest["network"])
        model = cls(
            SketchNet(network), ShapeNet(network), network, manifest["level"], manifest["origin"]
        )
        load_networks(folder / _WEIGHTS, model._networks())
        return model


def main_object(silhouette: Float[np.ndarray, "s s"]) -> Bool[np.ndarray, "s s"]:
    """Return a predicted silhouette without the specks that the background leaves in it."""
    pieces, count = ndimage.label(silhouette > 0.3, np.ones((3, 3)))
    weights = ndimage.sum_labels(silhouette, pieces, np.arange(1, count + 1))
    return np.r_[False, weights > 0.2 * weights.max(initial=0)][pieces]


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
