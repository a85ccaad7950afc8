"""A rendered view, and its encoding on disk."""

import io
from dataclasses import dataclass
from typing import Literal

import numpy as np
import zstandard
from jaxtyping import Bool, Float, UInt8
from PIL import Image

from shapehd.geometry.cameras import IMAGE_SIZE

Background = Literal["white", "hdr", "photo"]

_DEPTH_STEPS = 4096
"""Depth is quantised to 1/32 of a voxel, so that an int16 holds depths below 8."""
_NORMAL_STEPS = 4096


@dataclass(frozen=True)
class View:
    rgb: UInt8[np.ndarray, "h w 3"]
    """The colours are sRGB."""
    ray_depth: Float[np.ndarray, "h w"]
    """Depth is the distance from the camera centre through the pixel's centre; background is 0."""
    normal: Float[np.ndarray, "h w 3"]
    """Normals are unit face normals in the camera frame, facing the camera; background is 0."""
    intrinsics: Float[np.ndarray, "3 3"]
    world_to_camera: Float[np.ndarray, "4 4"]

    @property
    def silhouette(self) -> Bool[np.ndarray, "h w"]:
        return self.ray_depth > 0


def encode_rgb(rgb: UInt8[np.ndarray, "h w 3"], background: Background) -> bytes:
    """Return a PNG file, which keeps white pure, or a JPEG file, a quarter the size on photos."""
    file = io.BytesIO()
    if background == "white":
        Image.fromarray(rgb).save(file, "PNG", compress_level=1)
    else:
        Image.fromarray(rgb).save(file, "JPEG", quality=95, subsampling="4:4:4")
    return file.getvalue()


def decode_rgb(blob: bytes) -> UInt8[np.ndarray, "h w 3"]:
    return np.array(Image.open(io.BytesIO(blob), formats=("JPEG", "PNG")))


def encode_geometry(view: View) -> bytes:
    """Compress the silhouette's bits, its pixels' delta-coded depths, and their normals."""
    pixels = np.flatnonzero(view.silhouette)
    depths = np.rint(view.ray_depth.take(pixels) * _DEPTH_STEPS)
    normals = np.rint(view.normal.reshape(-1, 3).take(pixels, axis=0) * _NORMAL_STEPS)
    numbers = np.concatenate([np.diff(depths, prepend=0), normals.ravel()]).astype("<i2")
    return zstandard.compress(np.packbits(view.silhouette).tobytes() + numbers.tobytes())


def decode_geometry(blob: bytes, with_normal: bool) -> dict[str, np.ndarray]:
    """Return a view's `ray_depth` and, if it is asked for, its `normal`."""
    area = IMAGE_SIZE**2
    raw = zstandard.decompress(blob)
    pixels = np.flatnonzero(np.unpackbits(np.frombuffer(raw, np.uint8, area // 8)).view(bool))
    numbers = np.frombuffer(raw, "<i2", offset=area // 8)
    ray_depth = np.zeros(area, np.float32)
    ray_depth[pixels] = np.cumsum(numbers[: len(pixels)]) / _DEPTH_STEPS
    maps: dict[str, np.ndarray] = {"ray_depth": ray_depth.reshape(IMAGE_SIZE, -1)}
    if with_normal:
        normals = numbers[len(pixels) :].reshape(-1, 3).astype(np.float32)
        normal = np.zeros((area, 3), np.float32)
        normal[pixels] = normals / np.sqrt(np.einsum("ij,ij->i", normals, normals))[:, None]
        maps["normal"] = normal.reshape(IMAGE_SIZE, -1, 3)
    return maps
