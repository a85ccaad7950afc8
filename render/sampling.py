"""Sampling each view's camera, lighting and background."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from jaxtyping import Float
from PIL import Image

from shapehd.config import RenderConfig
from shapehd.geometry.cameras import IMAGE_SIZE, Camera, world_to_camera
from shapehd.images import Picture
from shapehd.render.backgrounds import Backgrounds
from shapehd.render.lighting import EnvironmentMap, studio
from shapehd.render.raster import render_panorama
from shapehd.seeds import random_for
from shapehd.store.view import Background

BACKGROUNDS: tuple[Background, ...] = get_args(Background)


@dataclass(frozen=True)
class ViewSpec:
    """A spec holds everything but the mesh that is needed to render one view."""

    camera: Camera
    background: Background
    backplate: Picture
    """The backplate is the image without the object."""
    light: EnvironmentMap
    world_to_light: Float[np.ndarray, "3 3"]
    seed: int
    number: int = 0
    whole_sphere: bool = False
    """The camera was drawn from the whole sphere, whatever the band of elevations."""
    has_props: bool = False
    """In a room, things stand on the object."""


def sample_specs(
    shape_id: str, views: Iterable[int], config: RenderConfig, backgrounds: Backgrounds
) -> list[ViewSpec]:
    """Sample a shape's views. Each depends only on the shape, the settings and its own number."""
    # Backgrounds alternate. Shapes start at different ones, because 20 is no multiple of 3.
    first = random_for(config.seed, shape_id, "background").integers(len(BACKGROUNDS))
    specs = []
    for view in views:
        random = random_for(config.seed, shape_id, view)
        background = BACKGROUNDS[(first + view) % 3]
        # A third of the views are on white, and the whole sphere takes those first.
        share = (
            3 * config.sphere_share if background == "white" else 1.5 * config.sphere_share - 0.5
        )
        whole_sphere = (
            share > 0 and random_for(config.seed, shape_id, view, "sphere").random() < share
        )
        band = config.model_copy(update={"elevation": (-90, 90)}) if whole_sphere else config
        spec = _sample_lighting(random, sample_camera(random, band), background, backgrounds)
        has_props = random_for(config.seed, shape_id, view, "props").random() < config.props_share
        specs.append(replace(spec, number=view, whole_sphere=whole_sphere, has_props=has_props))
    return specs


def sample_camera(random: np.random.Generator, config: RenderConfig) -> Camera:
    """Sample a viewpoint uniformly over a band of the sphere, and a uniform roll and lens."""
    azimuth, height = random.uniform(0, 360), random.uniform(*np.sin(np.radians(config.elevation)))
    elevation = np.clip(np.degrees(np.arcsin(height)), *config.elevation)
    (child,) = random.spawn(1)  # This leaves the parent's stream, and so the lighting, unchanged.
    roll, fov = child.uniform(*config.roll), child.uniform(*config.fov)
    if 90 < azimuth < 270 and child.random() < config.front_share:
        azimuth = (azimuth + 180) % 360
    return Camera(azimuth, elevation, roll, fov)


def _sample_lighting(
    random: np.random.Generator, camera: Camera, background: Background, backgrounds: Backgrounds
) -> ViewSpec:
    if background == "hdr":
        light, panorama = backgrounds.environment(random)
        world_to_light = rotation_y(random.uniform(0, 360))
        camera_to_map = world_to_light @ camera.world_to_camera[:3, :3].T
        backplate = render_panorama(panorama, camera_to_map, camera.focal_px)
    else:
        # The studio follows the viewpoint, but not the roll, so that views from below are lit too.
        light, upright = studio(), world_to_camera(camera.azimuth, camera.elevation)[:3, :3]
        world_to_light = rotation_y(random.uniform(-70, 70)) @ np.diag([1, -1, -1]) @ upright
        if background == "photo":
            backplate = _random_crop(backgrounds.photo(random), random)
        else:
            backplate = np.full((IMAGE_SIZE, IMAGE_SIZE, 3), 255, np.uint8)
    seed = int(random.integers(1 << 31))
    return ViewSpec(camera, background, backplate, light, world_to_light, seed)


def rotation_y(degrees: float) -> Float[np.ndarray, "3 3"]:
    sine, cosine = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    return np.array([[cosine, 0, sine], [0, 1, 0], [-sine, 0, cosine]])


def _random_crop(photo: Image.Image, random: np.random.Generator) -> Picture:
    side = min(photo.size) * random.uniform(0.5, 1)
    left, top = (random.uniform(0, length - side) for length in photo.size)
    box = (left, top, left + side, top + side)
    return np.asarray(photo.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR, box))
