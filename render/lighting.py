"""Environment maps, ready to light an object and to be seen behind it."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from jaxtyping import Float, Int, UInt8
from PIL import Image

from shapehd.color import to_srgb
from shapehd.geometry.cameras import map_directions

LIGHT_HEIGHT = 64
"""Rows of the map that lights the object. Matte surfaces show nothing finer than its 3 degrees."""
PICKS = 1 << 14

_MEAN_RADIANCE = 0.6


@dataclass(frozen=True)
class Light:
    """Radiance from all directions, constant over each texel, and a way to sample it."""

    radiance: Float[np.ndarray, "h w 3"]
    picks: Int[np.ndarray, "picks"]
    """Flat texel indices, each repeated in proportion to the power that the texel sends."""
    density: Float[np.ndarray, "h w"]
    """The probability per steradian of a direction in a random one of `picks`."""
    unshadowed: Float[np.ndarray, "h+1 w+1 3"]
    """The radiance of a white surface in the open, whose normal is each corner of a texel."""


def make_light(radiance: Float[np.ndarray, "h w 3"]) -> Light:
    solid_angles = _solid_angles()
    power = np.cumsum(radiance.mean(axis=2) * solid_angles)
    picks = np.searchsorted(power, (np.arange(PICKS) + 0.5) / PICKS * power[-1])
    counts = np.bincount(picks, minlength=power.size).reshape(LIGHT_HEIGHT, -1)
    density = counts / PICKS / solid_angles
    return Light(radiance.astype(np.float32), picks, density, _unshadowed(radiance))


def _unshadowed(radiance: Float[np.ndarray, "h w 3"]) -> Float[np.ndarray, "h+1 w+1 3"]:
    """Blur a map with the clamped cosine: for each pair of rows, a circular convolution."""
    tilts = np.linspace(0, np.pi, LIGHT_HEIGHT + 1)
    normals = np.stack([np.zeros_like(tilts), np.cos(tilts), -np.sin(tilts)], axis=1)
    cosines = np.einsum("nd,hwd->nhw", normals, map_directions(LIGHT_HEIGHT)).clip(min=0)
    kernels = np.fft.rfft(cosines * _solid_angles() / np.pi).conj()
    blurred = np.fft.irfft(
        np.einsum("nhf,hfc->nfc", kernels, np.fft.rfft(radiance, axis=1)), axis=1
    )
    return np.concatenate([blurred, blurred[:, :1]], axis=1).astype(np.float32)


def expose(hdr: Float[np.ndarray, "h w 3"]) -> tuple[Light, UInt8[np.ndarray, "h w 3"]]:
    """Bring an HDR map to a common brightness, and return its light and its sRGB picture."""
    hdr = np.nan_to_num(hdr, posinf=0).clip(min=0)  # Lossy EXR files ring below zero.
    coarse = _shrink(hdr, LIGHT_HEIGHT)
    mean = (coarse.mean(axis=2) * _solid_angles()).sum() / (4 * np.pi)
    if not mean > 0:
        raise ValueError("it is black all over")
    gain = np.float32(_MEAN_RADIANCE / mean)
    return make_light(coarse * gain), to_srgb(_shrink(hdr, min(len(hdr), 1024)) * gain)


@cache
def studio() -> Light:
    """Return a soft key light over a dim surround, in a frame with +Y up and the camera at +Z.

    Under an even sky a shape would have no shading, and a white one would vanish on white.
    """
    directions = map_directions(LIGHT_HEIGHT)
    key = 5.5 * np.exp(14 * (directions @ (0.0, 0.7, 0.714) - 1))
    surround = 0.33 + 0.12 * directions[..., 1]
    return make_light(np.repeat((0.6 * key + surround)[..., None], 3, axis=2))


def _solid_angles() -> Float[np.ndarray, "h 1"]:
    edges = np.cos(np.linspace(0, np.pi, LIGHT_HEIGHT + 1))
    return -np.diff(edges)[:, None] * np.pi / LIGHT_HEIGHT


def _shrink(hdr: Float[np.ndarray, "h w 3"], height: int) -> Float[np.ndarray, "h2 w2 3"]:
    size, box = (2 * height, height), Image.Resampling.BOX
    channels = (Image.fromarray(hdr[..., channel]).resize(size, box) for channel in range(3))
    return np.dstack([np.asarray(channel) for channel in channels])
