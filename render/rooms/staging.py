"""Sampling the materials, the room and the light of each view."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from jaxtyping import Float, Int

from shapehd.geometry.cameras import map_directions
from shapehd.render.lighting import MAP_HEIGHT, EnvironmentMap, environment_map
from shapehd.render.rooms.layout import Layout
from shapehd.render.rooms.materials import Color, Material, Palette
from shapehd.render.rooms.parts import Subject
from shapehd.render.rooms.solids import Solid
from shapehd.render.sampling import ViewSpec, rotation_y
from shapehd.seeds import random_for
from shapehd.store.view import View

Layer = tuple[Int[np.ndarray, "n"], Float[np.ndarray, "n 4"]]
"""A view's traced pixels come with their radiance, premultiplied by coverage, and that coverage."""

_INTERIORS = 8


@dataclass(frozen=True)
class Stage:
    """A stage holds everything but the mesh that is needed to render one view in a room."""

    spec: ViewSpec
    materials: Sequence[Material]
    """Each of the subject's slots has a material."""
    solids: Sequence[Solid]
    gain: Color
    """The exposure and the colour cast multiply all light."""

    def exposure(self, rgba: Float[np.ndarray, "n 4"]) -> Float[np.ndarray, "4"]:
        """Return the factors for a layer. In a room, auto-exposure brings it towards mid-grey."""
        gain = self.gain
        if self.solids and (opaque := (some := rgba[::37])[some[:, 3] > 0.99, :3]).size:
            brightness = opaque.mean(axis=1) + 1e-3
            metered = min(0.25 / brightness.mean(), 0.85 / np.quantile(brightness, 0.97))
            gain = gain * min(metered**0.75, 5)
        return np.array([*gain, 1], np.float32)


def sample_stage(subject: Subject, spec: ViewSpec, truth: View) -> Stage:
    """Sample a stage from the spec's seed. `truth` has the object's depth and normals."""
    random = np.random.default_rng(spec.seed)
    palette, camera = Palette(random), spec.camera
    materials = subject.sample_materials(random, palette)
    if spec.background == "white":
        return Stage(spec, materials, [], np.full(3, random.uniform(1, 1.45)))
    if spec.whole_sphere or -camera.distance * camera.world_to_camera[2, 1] <= subject.floor:
        return Stage(spec, materials, [], np.ones(3))

    layout = Layout(subject, spec, truth, random, palette)
    if spec.has_props:
        layout.add_props()
    if spec.background == "hdr":
        layout.outdoors()
        return Stage(spec, materials, layout.solids, np.full(3, random.uniform(0.7, 1.3)))
    layout.indoors()
    # The main light is on the camera's side of the walls.
    to_light = rotation_y(camera.azimuth + random.uniform(-75, 75))
    spec = replace(spec, light=_interior(int(random.integers(_INTERIORS))), world_to_light=to_light)
    warmth, exposure = random.normal(0.06, 0.15), 2 ** random.triangular(-1.7, 0.3, 0.7)
    return Stage(
        spec, materials, layout.solids, exposure * np.exp(warmth * np.array([0.7, 0, -1.5]))
    )


@cache
def _interior(index: int) -> EnvironmentMap:
    """Return a window or a lamp towards -Z, a ceiling light, and the ambient light of a room."""
    random, directions = random_for("interior", index), map_directions(MAP_HEIGHT)
    radiance = random.uniform(0.25, 0.45) * (1 + 0.4 * directions[..., 1])
    for elevation, power in random.uniform([(15, 0.7), (65, 0.1)], [(55, 1.8), (100, 0.9)]):
        sharpness, angle = 2 ** random.uniform(3, 7), np.radians(elevation)
        nearness = directions @ (0, np.sin(angle), -np.cos(angle)) - 1
        radiance += power * sharpness / (2 * np.pi) * np.exp(sharpness * nearness)
    return environment_map(np.repeat(radiance[..., None], 3, axis=2))
