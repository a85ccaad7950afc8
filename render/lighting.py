"""Environment maps, prepared for importance sampling and for use as backgrounds."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from jaxtyping import Complex, Float, Int, UInt8
from PIL import Image

from shapehd.geometry.cameras import map_directions
from shapehd.images.color import to_srgb

MAP_HEIGHT = 64
"""Lighting uses a map with this many rows. Diffuse surfaces show nothing finer than 3 degrees."""
TABLE_SIZE = 1 << 14
ROUGHNESS = 0.2
"""Every glossy lobe is a Beckmann distribution of this width."""

_MEAN_RADIANCE = 0.6


@dataclass(frozen=True)
class EnvironmentMap:
    """An environment map holds piecewise-constant radiance, and tables to importance-sample it."""

    radiance: Float[np.ndarray, "h w 3"]
    sample_table: Int[np.ndarray, "table"]
    """Each flat texel index is repeated in proportion to the texel's power."""
    pdf: Float[np.ndarray, "h w"]
    """Sampling from the table gives this probability density per steradian."""
    unshadowed: Float[np.ndarray, "h+1 w+1 3"]
    """This is the irradiance over pi, for a normal at each corner of a texel."""

    @cached_property
    def glossy(self) -> Float[np.ndarray, "h+1 w+1 3"]:
        """Return the map prefiltered with a glossy lobe, for a mirror direction at each corner."""
        # A Phong lobe of this exponent is as wide as the Beckmann distribution.
        exponent = (1 / ROUGHNESS**2 - 1) / 2
        return _convolve(self.radiance, exponent) * np.float32((exponent + 1) / 2)


def environment_map(radiance: Float[np.ndarray, "h w 3"]) -> EnvironmentMap:
    solid_angles = _solid_angles()
    power = np.cumsum(radiance.mean(axis=2) * solid_angles)
    sample_table = np.searchsorted(power, (np.arange(TABLE_SIZE) + 0.5) / TABLE_SIZE * power[-1])
    counts = np.bincount(sample_table, minlength=power.size).reshape(MAP_HEIGHT, -1)
    pdf = counts / TABLE_SIZE / solid_angles
    return EnvironmentMap(radiance.astype(np.float32), sample_table, pdf, _convolve(radiance, 1))


def _convolve(
    radiance: Float[np.ndarray, "h w 3"], exponent: float
) -> Float[np.ndarray, "h+1 w+1 3"]:
    """Convolve a map with a power of the clamped cosine, circularly for each pair of rows."""
    blurred = np.fft.irfft(
        np.einsum("nhf,hfc->nfc", _kernels(exponent), np.fft.rfft(radiance, axis=1)), axis=1
    )
    return np.concatenate([blurred, blurred[:, :1]], axis=1).astype(np.float32)


@cache
def _kernels(exponent: float) -> Complex[np.ndarray, "h+1 h frequencies"]:
    theta = np.linspace(0, np.pi, MAP_HEIGHT + 1)
    normals = np.stack([np.zeros_like(theta), np.cos(theta), -np.sin(theta)], axis=1)
    cosines = np.einsum("nd,hwd->nhw", normals, map_directions(MAP_HEIGHT)).clip(min=0)
    return np.fft.rfft(cosines**exponent * _solid_angles() / np.pi).conj()


def expose(hdr: Float[np.ndarray, "h w 3"]) -> tuple[EnvironmentMap, UInt8[np.ndarray, "h w 3"]]:
    """Normalise an HDR map's exposure, and return its lighting and its sRGB panorama."""
    hdr = np.nan_to_num(hdr, posinf=0).clip(min=0)  # Lossy EXR files ring below zero.
    coarse = _downsample(hdr, MAP_HEIGHT)
    mean = (coarse.mean(axis=2) * _solid_angles()).sum() / (4 * np.pi)
    if not mean > 0:
        raise ValueError("it is black all over")
    gain = np.float32(_MEAN_RADIANCE / mean)
    return environment_map(coarse * gain), to_srgb(_downsample(hdr, min(len(hdr), 1024)) * gain)


@cache
def studio() -> EnvironmentMap:
    """Return a soft key light over a dim ambient one, with +Y up and the camera at +Z.

    Under uniform light a shape would have no shading, and a white one would vanish on white.
    """
    directions = map_directions(MAP_HEIGHT)
    key = 5.5 * np.exp(14 * (directions @ (0.0, 0.7, 0.714) - 1))
    surround = 0.33 + 0.12 * directions[..., 1]
    return environment_map(np.repeat((0.6 * key + surround)[..., None], 3, axis=2))


def _solid_angles() -> Float[np.ndarray, "h 1"]:
    edges = np.cos(np.linspace(0, np.pi, MAP_HEIGHT + 1))
    return -np.diff(edges)[:, None] * np.pi / MAP_HEIGHT


def _downsample(hdr: Float[np.ndarray, "h w 3"], height: int) -> Float[np.ndarray, "h2 w2 3"]:
    size, box = (2 * height, height), Image.Resampling.BOX
    channels = (Image.fromarray(hdr[..., channel]).resize(size, box) for channel in range(3))
    return np.dstack([np.asarray(channel) for channel in channels])
