"""Loading the HDR maps and photos behind the objects: the user's, or else the built-in ones."""

import inspect
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import drjit as dr
import mitsuba as mi
import numpy as np
import PIL
from jaxtyping import Float
from PIL import Image

from shapehd.config import RenderConfig
from shapehd.errors import ShapeHDError
from shapehd.files.user_cache import cached_array
from shapehd.images import Picture, open_image, to_rgb
from shapehd.progress import say
from shapehd.render.inventory import BackgroundError, background_files
from shapehd.render.lighting import EnvironmentMap, expose
from shapehd.samples.backgrounds import BACKDROPS, SKIES, backdrop, sky
from shapehd.seeds import fingerprint

_PHOTO_SIDE = 512


class Backgrounds:
    """Backgrounds are read lazily and kept in an LRU cache.

    Large collections hold a few damaged files. Each is reported to `warn`, and the next is used.
    """

    def __init__(self, config: RenderConfig, warn: Callable[[str], object] = say) -> None:
        self._maps, self._photos = background_files(config)
        self._warn = cache(warn)
        self._map = lru_cache(32)(self._read_map)
        self._photo = lru_cache(128)(self._read_photo)

    def environment(self, random: np.random.Generator) -> tuple[EnvironmentMap, Picture]:
        return self._map(int(random.integers(len(self._maps) or SKIES)))

    def photo(self, random: np.random.Generator) -> Image.Image:
        return self._photo(int(random.integers(len(self._photos) or BACKDROPS)))

    def _read_map(self, index: int) -> tuple[EnvironmentMap, Picture]:
        if not self._maps:
            return expose(_built_in(sky, index))
        return self._first_usable(self._maps, index, lambda path: expose(_read_hdr(path)))

    def _read_photo(self, index: int) -> Image.Image:
        if not self._photos:
            return Image.fromarray(_built_in(backdrop, index))
        photo = self._first_usable(self._photos, index, lambda path: to_rgb(open_image(path)))
        return photo.reduce(max(min(photo.size) // _PHOTO_SIDE, 1))

    def _first_usable(self, paths: list[Path], start: int, read: Callable[[Path], Any]) -> Any:
        for path in paths[start:] + paths[:start]:
            if not path.exists():
                raise BackgroundError(f"{path} has gone")
            try:
                return read(path)
            except (ShapeHDError, RuntimeError, ValueError) as error:
                self._warn(message := f"{path} is not used: {error}")
        raise BackgroundError(f"{message}; and its folder has no other that can be read")


def _built_in(generate: Callable[[int], Any], index: int) -> np.ndarray:
    """Generating them all takes each worker longer than rendering a few shapes."""
    code = fingerprint(
        Path(inspect.getfile(generate)).read_bytes(), np.__version__, PIL.__version__
    )
    return cached_array(f"{code}/{generate.__name__}-{index}", lambda: np.asarray(generate(index)))


def _read_hdr(path: Path) -> Float[np.ndarray, "h w 3"]:
    # On one thread, Mitsuba's EXR reader waits for ever for a helper that does not exist.
    threads = dr.thread_count()
    dr.set_thread_count(max(threads, 2))
    try:
        bitmap = mi.Bitmap(str(path))
    finally:
        dr.set_thread_count(threads)
    return np.array(bitmap.convert(mi.Bitmap.PixelFormat.RGB, mi.Struct.Type.Float32, False))
