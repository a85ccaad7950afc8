"""The fallback tracer for machines with no working LLVM calls `mi.render` once for each view."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import mitsuba as mi
import numpy as np
from jaxtyping import Float, Int

from shapehd.config import RenderConfig
from shapehd.geometry.cameras import IMAGE_SIZE, pixel_rays
from shapehd.images.color import to_linear
from shapehd.meshes.mesh import Mesh
from shapehd.meshes.reader import Texture
from shapehd.render.sampling import ViewSpec
from shapehd.render.tracing import Geometry, TraceResult, mitsuba_mesh, split_by_view

_GAP = 1e-5
_WHOLE = np.s_[0:IMAGE_SIZE, 0:IMAGE_SIZE]


def trace(
    mesh: Mesh,
    textures: Sequence[Texture],
    specs: Sequence[ViewSpec],
    pixels: Int[np.ndarray, "n"],
    config: RenderConfig,
) -> TraceResult:
    """Trace `pixels`, which are flat indices into an array of (view, row, column)."""
    shapes = stock_shapes(mesh, textures)
    views = zip(specs, split_by_view(pixels, len(specs)), strict=True)
    rgba = [render_pixels(shapes, spec, own, config) for spec, (_, own) in views]
    return TraceResult(np.concatenate(rgba), *trace_geometry(mesh, specs, pixels))


def render_pixels(
    shapes: dict[str, "mi.Mesh"], spec: ViewSpec, pixels: Int[np.ndarray, "n"], config: RenderConfig
) -> Float[np.ndarray, "n 4"]:
    """Render the box around some pixels of one view, and return their RGBA."""
    rows, columns = np.divmod(pixels, IMAGE_SIZE)
    top, left = int(rows.min()), int(columns.min())
    scene = stock_scene(shapes, spec, np.s_[top : rows.max() + 1, left : columns.max() + 1])
    integrator = mi.load_dict(path_integrator(config.bounces))
    # It is noisier than the wavefront tracer, so it takes more samples.
    image = mi.render(scene, integrator=integrator, spp=2 * config.samples, seed=spec.seed)
    return np.array(image)[rows - top, columns - left]


def trace_geometry(mesh: Mesh, specs: Sequence[ViewSpec], pixels: Int[np.ndarray, "n"]) -> Geometry:
    """Cast a ray through the centre of each pixel."""
    merged = mi.load_dict({"type": "scene", "mesh": mitsuba_mesh(mesh.triangles)})
    centres = []
    for spec, (_, own) in zip(specs, split_by_view(pixels, len(specs)), strict=True):
        directions = pixel_rays(IMAGE_SIZE, IMAGE_SIZE, spec.camera.intrinsics)
        to_world = np.linalg.inv(spec.camera.world_to_camera)
        eye = mi.Point3f(*to_world[:3, 3])
        for direction in (directions[np.divmod(own, IMAGE_SIZE)] @ to_world[:3, :3].T).tolist():
            hit = merged.ray_intersect_preliminary(mi.Ray3f(eye, mi.Vector3f(*direction)))
            centres.append((hit.t, hit.prim_index, *direction) if hit.is_valid() else (0,) * 5)
    ray_depth, face, rays = np.split(np.array(centres, np.float32), [1, 2], axis=1)
    normal = mesh.normals[face[:, 0].astype(int)]
    normal *= -np.sign((normal * rays).sum(axis=1, keepdims=True))
    return ray_depth[:, 0], normal


def path_integrator(bounces: int) -> dict[str, Any]:
    return {"type": "path", "max_depth": bounces + 1, "hide_emitters": True}


def stock_shapes(mesh: Mesh, textures: Sequence[Texture]) -> dict[str, "mi.Mesh"]:
    """Return an ordinary Mitsuba shape for each pair of materials."""
    bsdfs = [diffuse_bsdf(to_linear(texture)) for texture in textures]
    return mitsuba_shapes(replace(mesh, textures=tuple(textures)), bsdfs)


def mitsuba_shapes(
    mesh: Mesh,
    bsdfs: Sequence[dict[str, Any]],
    shading_normals: Float[np.ndarray, "n 3 3"] | None = None,
) -> dict[str, "mi.Mesh"]:
    """Return a shape for each pair of BSDFs, of which there is one for each texture."""
    materials = [mi.load_dict(bsdf) for bsdf in bsdfs]
    # A Mitsuba face has one set of texture coordinates, so where both sides need their own, the
    # back becomes a face of its own, just behind the front.
    textured = np.array([one is not None and one.size > 3 for one in mesh.textures])[mesh.sides]
    split = textured.all(axis=1) & (mesh.uv[:, 0] != mesh.uv[:, 1]).any(axis=(1, 2))
    behind = (mesh.triangles - _GAP * mesh.normals[:, None])[split]
    triangles, sides = np.r_[mesh.triangles, behind], np.r_[mesh.sides, mesh.sides[split]]
    uv = np.r_[np.where(textured[:, :1, None], mesh.uv[:, 0], mesh.uv[:, 1]), mesh.uv[split, 1]]
    sources = np.r_[: len(split), np.flatnonzero(split)]
    shapes = {}
    for front, back in np.unique(sides, axis=0):
        both = {"type": "twosided", "front": materials[front]}
        if back != front:
            both["back"] = materials[back]
        faces = (sides == (front, back)).all(axis=1)
        normals = None if shading_normals is None else shading_normals[sources[faces]]
        shape = mitsuba_mesh(triangles[faces], uv[faces], mi.load_dict(both), normals)
        shapes[f"shape_{front}_{back}"] = shape
    return shapes


def stock_scene(
    shapes: dict[str, "mi.Mesh"], spec: ViewSpec, box: tuple[slice, ...] = _WHOLE
) -> "mi.Scene":
    """Return a view's scene. It renders RGBA, in the rows and columns of `box`."""
    rows, columns = box
    light_to_world = np.eye(4)
    light_to_world[:3, :3] = spec.world_to_light.T
    sky = {
        "type": "envmap",
        "bitmap": mi.Bitmap(spec.light.radiance),
        "to_world": mi.ScalarTransform4f(light_to_world),
    }
    # Mitsuba's camera has +x to the left and +y up.
    camera_to_world = np.linalg.inv(spec.camera.world_to_camera) @ np.diag([-1, -1, 1, 1])
    sensor = {
        "type": "perspective",
        "fov": spec.camera.fov,
        "to_world": mi.ScalarTransform4f(camera_to_world),
        "film": {
            "type": "hdrfilm",
            "width": IMAGE_SIZE,
            "height": IMAGE_SIZE,
            "pixel_format": "rgba",
            "rfilter": {"type": "box"},
            "crop_offset_x": int(columns.start),
            "crop_offset_y": int(rows.start),
            "crop_width": int(columns.stop - columns.start),
            "crop_height": int(rows.stop - rows.start),
        },
    }
    return mi.load_dict({"type": "scene", "sky": sky, "sensor": sensor, **shapes})


def diffuse_bsdf(albedo: Float[np.ndarray, "h w 3"]) -> dict[str, Any]:
    if albedo.size == 3:
        return {"type": "diffuse", "reflectance": {"type": "rgb", "value": albedo[0, 0].tolist()}}
    # Mitsuba needs at least two texels along each axis.
    albedo = albedo.repeat(1 + (albedo.shape[0] == 1), 0).repeat(1 + (albedo.shape[1] == 1), 1)
    image = {"type": "bitmap", "bitmap": mi.Bitmap(albedo), "raw": True, "filter_type": "nearest"}
    return {"type": "diffuse", "reflectance": image}
