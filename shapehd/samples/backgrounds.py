"""Procedural skies and backdrops, for users who have no HDR maps or photos."""

import colorsys

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFilter

from shapehd.geometry.cameras import map_directions
from shapehd.seeds import random_for

SKIES = 12
BACKDROPS = 48


def sky(index: int) -> Float[np.ndarray, "256 512 3"]:
    """Return an HDR map with a sun, clouds, hills and ground, in linear light."""
    random = random_for("sky", index)
    directions = map_directions(256)
    height = directions[..., 1:2]
    zenith = _color(random, (0.55, 0.68), (0.4, 0.85), (0.4, 0.9))
    horizon = _color(random, (0.0, 0.16) if index % 3 == 0 else (0.5, 0.62), (0.1, 0.6), (0.9, 1))
    light = horizon + (zenith - horizon) * np.abs(height) ** 0.5
    clouds = np.clip(4 * (fractal_noise(random, 256, 512) - random.uniform(0.45, 0.7)), 0, 1)
    light += (1.1 - light) * clouds

    sun = directions[random.integers(30, 110), random.integers(512)]
    nearness = (directions @ sun)[..., None] - 1
    glare = random.uniform(100, 900) * np.exp(900 * nearness) + np.exp(20 * nearness)
    light += glare * (1, 0.92, 0.8)

    skyline = 0.35 * (fractal_noise(random, 256, 512)[128] - 0.4)
    ground = (
        _color(random, (0.05, 0.35), (0.2, 0.7), (0.35, 0.7)) * 2 * fractal_noise(random, 256, 512)
    )
    return np.where(height > skyline, light, ground).astype(np.float32)


def backdrop(index: int) -> Image.Image:
    """Return a substitute for a photo of a room: a wall, a floor and clutter, out of focus."""
    random = random_for("backdrop", index)

    def muted() -> tuple[int, ...]:
        return tuple(int(255 * part) for part in _color(random, (0, 1), (0, 0.4), (0.35, 0.95)))

    image = Image.new("RGB", (512, 512), muted())
    draw = ImageDraw.Draw(image)
    left, right = random.uniform(220, 400, 2)
    draw.polygon([(0, left), (512, right), (512, 512), (0, 512)], muted())
    for _ in range(random.integers(4, 12)):
        corner = random.uniform(-50, 480, 2)
        outline = draw.rectangle if random.random() < 0.7 else draw.ellipse
        outline([*corner, *(corner + random.uniform(30, 200, 2))], muted())
    blurred = np.asarray(image.filter(ImageFilter.GaussianBlur(random.uniform(2, 6))))
    shaded = blurred * (0.7 + 0.5 * fractal_noise(random, 512, 512))
    return Image.fromarray(shaded.clip(0, 255).astype(np.uint8))


def _color(random: np.random.Generator, *ranges: tuple[float, float]) -> Float[np.ndarray, "3"]:
    """Draw a colour from ranges of hue, saturation and value."""
    return np.array(colorsys.hsv_to_rgb(*(random.uniform(*limits) for limits in ranges)))


def fractal_noise(
    random: np.random.Generator, height: int, width: int
) -> Float[np.ndarray, "h w 1"]:
    """Return tileable fractal noise with a mean of 0.5."""
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    phases = np.exp(2j * np.pi * random.random(frequency.shape))
    noise = np.fft.irfft2(phases / (frequency + 0.01) ** 2)
    return (0.5 + 0.13 * (noise - noise.mean()) / noise.std())[..., None]
