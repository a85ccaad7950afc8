"""A photo or a depth map as the networks take it, and the camera that it was taken with."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from shapehd.config import InputKind
from shapehd.geometry.cameras import intrinsics, looking_along, pixel_directions, ray_length
from shapehd.images import Picture
from shapehd.models.inference.detection import Detection
from shapehd.models.lifting.similarity import UNKNOWN_INTRINSICS, CropIntrinsics, Similarity
from shapehd.models.preprocess import Crop, DepthKind, depth_input
from shapehd.models.recognition.dinov2 import Features


class InputCamera(NamedTuple):
    to_camera: Float[np.ndarray, "4 4"]
    """A similarity from the world frame to the camera's, in OpenCV's axes."""
    intrinsics: Float[np.ndarray, "3 3"]
    crop: Crop
    """The part of the input that the sketch covers."""
    projection: Float[np.ndarray, "3 4"]
    """From the world frame to the crop, across which coordinates run from 0 to 1."""


@dataclass(frozen=True)
class InputView:
    source: InputKind
    maps: Float[Tensor, "c s s"]
    """The sketch or, for a direct model, the crop of the photo."""
    crop: Crop
    camera_matrix: Float[np.ndarray, "3 3"]
    """A photo's is a guess."""
    axes: Float[np.ndarray, "3 3"]
    """The rotation from the frame of the sketch's camera to that of the input's."""
    crop_intrinsics: CropIntrinsics = UNKNOWN_INTRINSICS
    mean_z_depth: float | None = None
    """A photo has no scale."""
    photo: Picture | None = None
    features: Features | None = None

    @classmethod
    def of_photo(cls, rgb: Picture, seen: Detection) -> Self:
        """The networks take the crop for the view of a camera that looks at its centre."""
        height, width = rgb.shape[:2]
        focal_px = max(seen.crop.side, 0.7 * max(height, width)) / UNKNOWN_INTRINSICS.width
        _, right, down = CropIntrinsics.of(seen.crop, rgb.shape, focal_px)
        axes, maps = (
            looking_along((right, down, 1)),
            seen.image if seen.sketch is None else seen.sketch,
        )
        matrix = intrinsics(height, width, focal_px)
        return cls("image", maps, seen.crop, matrix, axes, photo=rgb, features=seen.features)

    @classmethod
    def of_depth(
        cls,
        depth: Float[np.ndarray, "h w"],
        kind: DepthKind,
        focal_px: float,
        size: int,
        device: torch.device,
        axes: Float[np.ndarray, "3 3"] | None = None,
    ) -> Self:
        crop, (rows, columns) = Crop.around(depth > 0), depth.nonzero()
        matrix, z_depth = intrinsics(len(depth), depth.shape[1], focal_px), depth[rows, columns]
        if kind == "ray":
            z_depth = z_depth / ray_length(pixel_directions(rows, columns, matrix))
        return cls(
            "depth",
            depth_input(depth, kind, focal_px, crop, size).to(device),
            crop,
            matrix,
            np.eye(3) if axes is None else axes,
            CropIntrinsics.of(crop, depth.shape, focal_px),
            float(z_depth.mean(dtype=np.float64)) if len(z_depth) else 1,
        )

    @property
    def sketch(self) -> Float[Tensor, "5 s s"] | None:
        return self.maps if len(self.maps) == 5 else None

    def camera(self, to_world: Similarity) -> InputCamera:
        """Return the camera, given the sketch's pose. A photo's has the world frame's unit."""
        rotation, scale, translation = (part[0].cpu().double().numpy() for part in to_world)
        to_sketch = np.c_[rotation.T, -rotation.T @ translation[0]] / scale

        def at_unit_depth(width: float, right: float, down: float) -> np.ndarray:
            return width * to_sketch + np.c_[np.zeros((3, 3)), (right, down, 1)]

        width, right, down = self.crop_intrinsics
        to_crop = [[1, 0, width / 2 - right], [0, 1, width / 2 - down], [0, 0, width]]
        projection = to_crop @ at_unit_depth(width, right, down)
        if self.mean_z_depth is None:
            # Away from the optical axis, a pixel spans a smaller angle.
            width = self.crop.side / self.camera_matrix[0, 0] * self.axes[2, 2] ** 1.5
        distance = self.mean_z_depth or scale.item() / width
        to_camera = np.eye(4)
        to_camera[:3] = distance * self.axes @ at_unit_depth(width, right, down)
        return InputCamera(to_camera, self.camera_matrix, self.crop, projection)
