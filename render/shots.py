"""Deciding each view's camera, light and background."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

import numpy as np
from jaxtyping import Float
from PIL import Image

from shapehd.geometry.cameras import IMAGE_SIZE, world_to_camera
from shapehd.images import Picture
from shapehd.render.lighting import Light, studio
from shapehd.render.raster import look_up_map
from shapehd.render.scenery import Scenery
from shapehd.seeds import random_for
from shapehd.store.view import Background

BACKGROUNDS: tuple[Background, ...] = get_args(Background)


@dataclass(frozen=True)
class Shot:
    """All that one view needs besides the mesh."""

    azimuth: float
    elevation: float
    world_to_camera: Float[np.ndarray, "4 4"]
    background: Background
    behind: Picture
    """The image as it would be without the object."""
    light: Light
    world_to_light: Float[np.ndarray, "3 3"]
    seed: int


def plan_shots(shape_id: str, views: Iterable[int], seed: int, scenery: Scenery) -> list[Shot]:
    """Draw a shape's shots. Each depends on the shape, the seed and its own number alone."""
    # Backgrounds take turns, and shapes start at different ones: 20 is no multiple of 3.
    first = random_for(seed, shape_id, "background").integers(len(BACKGROUNDS))
    return [
        _plan_shot(random_for(seed, shape_id, view), BACKGROUNDS[(first + view) % 3], scenery)
        for view in views
    ]


def _plan_shot(random: np.random.Generator, background: Background, scenery: Scenery) -> Shot:
    # Every direction is as likely as any other.
    azimuth, elevation = random.uniform(0, 360), np.degrees(np.arcsin(random.uniform(-1, 1)))
    pose = world_to_camera(azimuth, elevation)
    if background == "hdr":
        light, panorama = scenery.environment(random)
        world_to_light = _turn(random.uniform(0, 360))
        behind = look_up_map(panorama, world_to_light @ pose[:3, :3].T)
    else:
        # The studio travels with the camera, so that views from below are lit too.
        light = studio()
        world_to_light = _turn(random.uniform(-70, 70)) @ np.diag([1, -1, -1]) @ pose[:3, :3]
        if background == "photo":
            behind = _random_crop(scenery.photo(random), random)
        else:
            behind = np.full((IMAGE_SIZE, IMAGE_SIZE, 3), 255, np.uint8)
    seed = int(random.integers(1 << 31))
    return Shot(azimuth, elevation, pose, background, behind, light, world_to_light, seed)


def _turn(degrees: float) -> Float[np.ndarray, "3 3"]:
    """Return a rotation about +Y."""
    sine, cosine = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    return np.array([[cosine, 0, sine], [0, 1, 0], [-sine, 0, cosine]])


def _random_crop(photo: Image.Image, random: np.random.Generator) -> Picture:
    side = min(photo.size) * random.uniform(0.5, 1)
    left, top = (random.uniform(0, length - side) for length in photo.size)
    box = (left, top, left + side, top + side)
    return np.asarray(photo.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR, box))
