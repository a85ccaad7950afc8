"""Procedural, tileable textures of floors, wood and cloth. A material gives them their colours."""

from functools import cache
from typing import Literal

import numpy as np
from jaxtyping import Float

from shapehd.images.color import to_srgb
from shapehd.meshes.reader import Texture
from shapehd.samples.backgrounds import fractal_noise
from shapehd.seeds import random_for

Pattern = Literal["grain", "planks", "parquet", "tiles", "carpet", "print", "stripes", "plaster"]
VARIANTS = 4
_SIDE = 256


@cache
def pattern(kind: Pattern, variant: int) -> Texture:
    """Return a texture whose linear values blend a material's two colours."""
    blend = np.atleast_3d(_draw(kind, variant, random_for("pattern", kind, variant))).clip(0, 1)
    return to_srgb(np.broadcast_to(blend, (_SIDE, _SIDE, 3)).astype(np.float32))


def _draw(kind: Pattern, variant: int, random: np.random.Generator) -> Float[np.ndarray, "h w *c"]:
    def noise(height: int = _SIDE, width: int = _SIDE) -> Float[np.ndarray, "h w"]:
        return fractal_noise(random, height, width)[..., 0] - 0.5

    v, u = np.indices((_SIDE, _SIDE))
    speckle, tones = random.normal(size=u.shape), random.uniform(-1, 1, (64, 64))
    grain = 0.17 * np.sin(2 * np.pi * v * (9 + 4 * variant) / _SIDE + 22 * noise())
    grain += 0.12 * speckle[:, :1] + noise()
    match kind:
        case "grain":
            return 0.55 + grain
        case "planks":
            row, across = np.divmod(v, 16 << variant % 2)
            board, along = np.divmod((u + random.integers(_SIDE, size=16)[row]) % _SIDE, 128)
            return (0.6 + 0.3 * tones[row, board] + 0.4 * grain) * (across * along > 0)
        case "parquet":
            # Strips alternate in direction, in squares or in a herringbone.
            turned = (u // 64 + v // 64) % 2 > 0 if variant % 2 else (u // 16 - v // 16) % 8 < 4
            across, along = np.where(turned, (u, v), (v, u))
            board = along // 64 if variant % 2 else (along // 16 - across // 16 + 4) // 4 % 4
            tone = tones[across // 16, board + 8 * turned]
            return (0.6 + 0.35 * tone + 0.4 * grain[across, along]) * (across % 16 > 0)
        case "tiles":
            row, column = v // 64, u // 64
            tone = (row + column) % 2 if variant == 0 else 0.8 + 0.15 * tones[row, column]
            return (tone + 0.6 * noise()) * (np.minimum(u % 64, v % 64) > 1)
        case "carpet":
            return 0.55 + (0.08 + 0.07 * variant) * speckle + 0.7 * noise()
        case "print":
            waves = np.cos(np.pi * u / 32) + np.cos(np.pi * v / 32) * np.cos(np.pi * u / 64)
            field = 30 * noise() if variant % 2 else 2 * waves + variant * np.cos(np.pi * v / 8) / 2
            palette = np.array([0, 1, 0.3, 0.8, 0.1])[:, None] + 0.25 * tones[:5, :3]
            return palette[np.floor(field).astype(int) % 5] + 0.06 * speckle[..., None]
        case "stripes":
            warp, weft = tones[0, v // (8 << variant % 2)] > 0, tones[0, u // 16] > 0
            return (warp if variant < 2 else 0.5 * warp + 0.5 * weft) + 0.08 * speckle
        case "plaster":
            return 0.6 + noise() + 0.03 * speckle
