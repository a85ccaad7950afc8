"""The HDR maps and photos that views are set in: the user's, or else the built-in ones."""

from functools import lru_cache
from pathlib import Path

import drjit as dr
import mitsuba as mi
import numpy as np
from jaxtyping import Float
from PIL import Image

from shapehd.config import RenderConfig
from shapehd.errors import ShapeHDError
from shapehd.images import Picture, open_image, to_rgb
from shapehd.render.inventory import scenery_files
from shapehd.render.lighting import Light, expose
from shapehd.samples.scenery import BACKDROPS, SKIES, backdrop, sky

_PHOTO_SIDE = 512


class SceneryError(ShapeHDError):
    """A fault of the scenery, which no mesh is to blame for."""


class Scenery:
    """Files are read when they are first drawn, and only the latest stay in memory."""

    def __init__(self, config: RenderConfig) -> None:
        self._maps, self._photos = scenery_files(config)
        self._map = lru_cache(32)(self._read_map)
        self._photo = lru_cache(128)(self._read_photo)

    def environment(self, random: np.random.Generator) -> tuple[Light, Picture]:
        return self._map(int(random.integers(len(self._maps) or SKIES)))

    def photo(self, random: np.random.Generator) -> Image.Image:
        return self._photo(int(random.integers(len(self._photos) or BACKDROPS)))

    def _read_map(self, index: int) -> tuple[Light, Picture]:
        if not self._maps:
            return expose(sky(index))
        try:
            return expose(_read_hdr(self._maps[index]))
        except (RuntimeError, ValueError) as error:
            raise SceneryError(f"cannot use the HDR map {self._maps[index]}: {error}") from error

    def _read_photo(self, index: int) -> Image.Image:
        if not self._photos:
            return backdrop(index)
        try:
            photo = to_rgb(open_image(self._photos[index]))
        except ShapeHDError as error:
            raise SceneryError(error) from error
        return photo.reduce(max(min(photo.size) // _PHOTO_SIDE, 1))


def _read_hdr(path: Path) -> Float[np.ndarray, "h w 3"]:
    # On one thread, Mitsuba's EXR reader waits for ever for a helper that does not exist.
    threads = dr.thread_count()
    dr.set_thread_count(max(threads, 2))
    try:
        bitmap = mi.Bitmap(str(path))
    finally:
        dr.set_thread_count(threads)
    return np.array(bitmap.convert(mi.Bitmap.PixelFormat.RGB, mi.Struct.Type.Float32, False))
