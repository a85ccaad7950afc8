"""Conversions between 8-bit sRGB and linear light."""

import numpy as np
from jaxtyping import Float, UInt8

_LEVELS = np.arange(256, dtype=np.float32) / 255
_LINEAR = np.where(_LEVELS <= 0.04045, _LEVELS / 12.92, ((_LEVELS + 0.055) / 1.055) ** 2.4)


def to_linear(srgb: UInt8[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return _LINEAR.take(srgb)


def to_srgb(linear: Float[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
    """Encode linear light as sRGB, clipping it to 0..1."""
    light = np.clip(linear, 0, 1)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return (encoded * 255 + 0.5).astype(np.uint8)


def mean_color(srgb: UInt8[np.ndarray, "h w 3"]) -> UInt8[np.ndarray, "1 1 3"]:
    return to_srgb(to_linear(srgb).mean(axis=(0, 1), keepdims=True, dtype=np.float64))
