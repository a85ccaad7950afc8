"""The tracer for machines with no working LLVM: Mitsuba's own, one `mi.render` a view."""

import math
from collections.abc import Sequence
from typing import Any

import mitsuba as mi
import numpy as np
from jaxtyping import Int

from shapehd.camera import FOCAL_PX, IMAGE_SIZE, intrinsics, pixel_rays
from shapehd.color import to_linear
from shapehd.config import RenderConfig
from shapehd.mesh import Mesh, Texture
from shapehd.render.shots import Shot
from shapehd.render.surface import Traced, mitsuba_mesh


def trace(
    mesh: Mesh,
    textures: Sequence[Texture],
    shots: Sequence[Shot],
    pixels: Int[np.ndarray, "n"],
    config: RenderConfig,
) -> Traced:
    """Trace `pixels`, which are flat indices into an array of (shot, row, column)."""
    shapes = stock_shapes(mesh, textures)
    merged = mi.load_dict({"type": "scene", "mesh": mitsuba_mesh(mesh.triangles)})
    integrator = mi.load_dict(path_integrator(config.bounces))
    directions = pixel_rays(IMAGE_SIZE, IMAGE_SIZE, intrinsics())
    shot_of, all_rows, all_columns = np.unravel_index(pixels, (len(shots), *directions.shape[:2]))
    rgba, centres = [], []
    for index, shot in enumerate(shots):
        rows, columns = all_rows[shot_of == index], all_columns[shot_of == index]
        top, left = int(rows.min()), int(columns.min())
        scene = stock_scene(
            shapes,
            shot,
            crop_offset_x=left,
            crop_offset_y=top,
            crop_width=int(columns.max()) + 1 - left,
            crop_height=int(rows.max()) + 1 - top,
        )
        image = mi.render(scene, integrator=integrator, spp=config.samples, seed=shot.seed)
        rgba.append(np.array(image)[rows - top, columns - left])

        to_world = np.linalg.inv(shot.world_to_camera)
        eye = mi.Point3f(*to_world[:3, 3])
        for direction in (directions[rows, columns] @ to_world[:3, :3].T).tolist():
            hit = merged.ray_intersect_preliminary(mi.Ray3f(eye, mi.Vector3f(*direction)))
            centres.append((hit.t, hit.prim_index) if hit.is_valid() else (0, 0))
    ray_depth, face = np.transpose(centres)
    return Traced(np.concatenate(rgba), ray_depth.astype(np.float32), face.astype(int))


def path_integrator(bounces: int) -> dict[str, Any]:
    return {"type": "path", "max_depth": bounces + 1, "hide_emitters": True}


def stock_shapes(mesh: Mesh, textures: Sequence[Texture]) -> dict[str, "mi.Mesh"]:
    """Return an ordinary Mitsuba shape for each pair of materials."""
    materials = [mi.load_dict(_matte(texture)) for texture in textures]
    shapes = {}
    for front, back in np.unique(mesh.sides, axis=0):
        sides = {"type": "twosided", "front": materials[front]}
        if back != front:
            sides["back"] = materials[back]
        faces = (mesh.sides == (front, back)).all(axis=1)
        shape = mitsuba_mesh(mesh.triangles[faces], mesh.uv[faces], mi.load_dict(sides))
        shapes[f"shape_{front}_{back}"] = shape
    return shapes


def stock_scene(shapes: dict[str, "mi.Mesh"], shot: Shot, **crop: int) -> "mi.Scene":
    """Return a shot's scene. It renders RGBA, within the film's `crop_` settings if given."""
    light_to_world = np.eye(4)
    light_to_world[:3, :3] = shot.world_to_light.T
    sky = {
        "type": "envmap",
        "bitmap": mi.Bitmap(shot.light.radiance),
        "to_world": mi.ScalarTransform4f(light_to_world),
    }
    # Mitsuba's camera has +x to the left and +y up.
    camera_to_world = np.linalg.inv(shot.world_to_camera) @ np.diag([-1, -1, 1, 1])
    sensor = {
        "type": "perspective",
        "fov": math.degrees(2 * math.atan(IMAGE_SIZE / 2 / FOCAL_PX)),
        "to_world": mi.ScalarTransform4f(camera_to_world),
        "film": {
            "type": "hdrfilm",
            "width": IMAGE_SIZE,
            "height": IMAGE_SIZE,
            "pixel_format": "rgba",
            "rfilter": {"type": "box"},
            **crop,
        },
    }
    return mi.load_dict({"type": "scene", "sky": sky, "sensor": sensor, **shapes})


def _matte(texture: Texture) -> dict[str, Any]:
    albedo = to_linear(texture)
    if texture.size == 3:
        return {"type": "diffuse", "reflectance": {"type": "rgb", "value": albedo[0, 0].tolist()}}
    # Mitsuba wants two texels each way.
    albedo = albedo.repeat(1 + (albedo.shape[0] == 1), 0).repeat(1 + (albedo.shape[1] == 1), 1)
    image = {"type": "bitmap", "bitmap": mi.Bitmap(albedo), "raw": True, "filter_type": "nearest"}
    return {"type": "diffuse", "reflectance": image}
