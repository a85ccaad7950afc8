"""Reading a mesh file into world-frame triangles with a texture for each side."""

import codecs
import io
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from jaxtyping import Float, Int, UInt8
from PIL import Image
from trimesh.resolvers import FilePathResolver
from trimesh.visual.material import PBRMaterial, empty_material

from shapehd.color import to_linear, to_srgb
from shapehd.errors import ShapeHDError
from shapehd.files import Stamp, stamp
from shapehd.frames import to_world
from shapehd.images import to_rgb
from shapehd.sources import Source

MAX_FILE_BYTES = 1 << 30
MAX_TEXTURE_SIDE = 512
"""An object is under 200 pixels across, so larger textures are shrunk."""

Texture = UInt8[np.ndarray, "h w 3"]


@dataclass(frozen=True)
class Mesh:
    triangles: Float[np.ndarray, "n 3 3"]
    uv: Float[np.ndarray, "n 3 2"]
    """Of each corner, from the texture's top left. Textures repeat outside 0..1."""
    sides: Int[np.ndarray, "n 2"]
    """The texture on each face's front (where its corners run anticlockwise) and back."""
    textures: tuple[Texture | None, ...]
    """sRGB. A plain colour is one texel, and None stands where the file gives no material."""
    inputs: dict[str, Stamp] = field(default_factory=dict)
    """Every file under the folder of meshes that was read or looked for, as it then stood."""

    @property
    def normals(self) -> Float[np.ndarray, "n 3"]:
        """Unit vectors out of each face's front."""
        normals = _area_vectors(self.triangles)
        return (normals / np.linalg.norm(normals, axis=1, keepdims=True)).astype(np.float32)


def load_mesh(root: Path, source: Source) -> Mesh:
    path = root / source.path
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ShapeHDError(f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")
    resolver = _Resolver(root, source.path)
    scene = trimesh.load_scene(
        io.BytesIO(_read(path)), path.suffix[1:].lower(), resolver=resolver, process=False
    )
    corners, uvs, textures = [], [], []
    for node in sorted(scene.graph.nodes_geometry, key=lambda node: str(scene.graph[node][1])):
        transform, name = scene.graph[node]
        part = scene.geometry[name]
        if isinstance(part, trimesh.Trimesh) and len(part.faces):
            corners.append(trimesh.transform_points(part.vertices, transform)[part.faces])
            texture, uv = _appearance(part)
            textures.append(texture)
            uvs.append(uv)
    if not corners:
        raise ShapeHDError("it has no faces")

    triangles = np.concatenate(corners)
    # Faces with no area cannot be seen, so they must not count toward the bounding box either.
    kept = _area_vectors(to_world(triangles, source.up, source.front)).any(axis=1)
    if not kept.any():
        raise ShapeHDError("none of its faces has an area")
    triangles = to_world(triangles[kept], source.up, source.front)
    uv = np.nan_to_num(np.concatenate(uvs)[kept], posinf=0, neginf=0).astype(np.float32)
    texture_ids = np.repeat(np.arange(len(corners)), [len(part) for part in corners])[kept]

    front, back = _pair_faces(triangles)
    sides = np.stack([texture_ids[front], texture_ids[back]], axis=1)
    # A face keeps one set of coordinates: its front's, unless that side is a plain colour.
    plain = np.array([texture is None or texture.size == 3 for texture in textures])
    back_uv = _in_corner_order(uv[back], triangles[back], triangles[front])
    uv = np.where(plain[sides[:, 0], None, None], back_uv, uv[front])
    return Mesh(triangles[front], uv, sides, tuple(textures), resolver.inputs)


class _Resolver(FilePathResolver):
    """Serves a mesh its materials and textures from inside the folder of meshes, and lists them."""

    def __init__(self, root: Path, mesh_path: str) -> None:
        super().__init__(str(root / mesh_path))
        self.root = root
        self.inputs = {mesh_path: stamp(root / mesh_path)}

    def get(self, name: str) -> bytes:
        written = name.strip().strip('"').replace("\\", "/")
        # A path from another machine is of no use, but the file often lies beside the mesh.
        for candidate in (written, written.rpartition("/")[2]):
            path = Path(os.path.normpath(Path(self.parent, candidate)))
            if path.is_relative_to(self.root):
                self.inputs[path.relative_to(self.root).as_posix()] = stamp(path)
                if path.is_file():
                    return _read(path)
        raise FileNotFoundError(name)


def _read(path: Path) -> bytes:
    """Return a file's bytes, with the plain spaces and line ends that trimesh needs in text."""
    content = path.read_bytes()
    if path.suffix.lower() not in (".obj", ".mtl", ".off"):
        return content
    lines = content.removeprefix(codecs.BOM_UTF8).replace(b"\t", b" ").splitlines()
    return b"\n".join(map(bytes.strip, lines))


def _appearance(part: trimesh.Trimesh) -> tuple[Texture | None, Float[np.ndarray, "n 3 2"]]:
    """Return a part's texture, and where its faces' corners lie in it."""
    visual: Any = part.visual
    no_uv = np.zeros((len(part.faces), 3, 2))
    if visual.kind in ("vertex", "face"):
        return _palette(visual.face_colors[:, :3])
    if visual.kind is None:
        return None, no_uv

    material = visual.material
    if isinstance(material, PBRMaterial):
        image, factor = material.baseColorTexture, material.baseColorFactor
        tint = np.ones(3) if factor is None else factor[:3] / 255
        color = to_srgb(tint)
    else:
        image, tint, color = material.image, np.ones(3), material.diffuse[:3]
        if image == empty_material().image:  # trimesh's stand-in for no material
            return None, no_uv
    texture = None if image is None else _read_texture(image)
    if texture is None:
        return color.reshape(1, 1, 3), no_uv
    if (tint < 1).any():
        texture = to_srgb(to_linear(texture) * tint)
    if visual.uv is None:
        return to_srgb(to_linear(texture).mean(axis=(0, 1), keepdims=True)), no_uv
    return texture, visual.uv[part.faces, :2] * (1, -1) + (0, 1)


def _read_texture(image: Image.Image) -> Texture | None:
    """Decode and shrink a texture. A damaged one is as good as a missing one."""
    try:
        image.draft("RGB", (MAX_TEXTURE_SIDE, MAX_TEXTURE_SIDE))
        rgb = to_rgb(image)
    except OSError:
        return None
    rgb.thumbnail((MAX_TEXTURE_SIDE, MAX_TEXTURE_SIDE), Image.Resampling.BOX)
    return np.asarray(rgb)


def _palette(colors: UInt8[np.ndarray, "n 3"]) -> tuple[Texture, Float[np.ndarray, "n 3 2"]]:
    """Give each face one texel of a square texture."""
    side = math.isqrt(len(colors) - 1) + 1
    rows, columns = np.divmod(np.arange(len(colors)), side)
    centres = (np.stack([columns, rows], axis=1) + 0.5) / side
    return np.resize(colors, (side, side, 3)), np.repeat(centres[:, None], 3, axis=1)


def _area_vectors(triangles: Float[np.ndarray, "n 3 3"]) -> Float[np.ndarray, "n 3"]:
    edges = triangles[:, 1:].astype(np.float64) - triangles[:, :1]
    return np.cross(edges[:, 0], edges[:, 1])


def _pair_faces(
    triangles: Float[np.ndarray, "n 3 3"],
) -> tuple[Int[np.ndarray, "m"], Int[np.ndarray, "m"]]:
    """Return one face for each place that has any, and the face that shows on its back.

    ShapeNet doubles its faces with the opposite winding, and each twin has its own material.
    A face with no twin is its own back.
    """
    names = _corner_names(triangles)
    places = np.sort(names, axis=1)
    order = np.lexsort(places.T)
    starts = np.flatnonzero(np.r_[True, (places[order[1:]] != places[order[:-1]]).any(axis=1)])
    front = order[starts]
    # Corners in rising order, or a rotation of it, rise twice on the way round; the reverse, once.
    winding = (names < np.roll(names, -1, axis=1)).sum(axis=1)
    place = np.repeat(np.arange(len(starts)), np.diff(np.r_[starts, len(order)]))
    reversed_ = winding[order] != winding[front][place]
    back = front.copy()
    back[place[reversed_]] = order[reversed_]
    in_file_order = np.argsort(front)
    return front[in_file_order], back[in_file_order]


def _corner_names(triangles: Float[np.ndarray, "n 3 3"]) -> Int[np.ndarray, "n 3"]:
    """Number the corners so that those within a millionth of the object's size are equal."""
    steps = np.rint((triangles + 0.5) * 2**20).astype(np.int64)
    return steps[..., 0] << 42 | steps[..., 1] << 21 | steps[..., 2]


def _in_corner_order(
    uv: Float[np.ndarray, "n 3 2"],
    triangles: Float[np.ndarray, "n 3 3"],
    twins: Float[np.ndarray, "n 3 3"],
) -> Float[np.ndarray, "n 3 2"]:
    """Reorder the `uv` of `triangles` to follow the corners of their `twins`."""
    matches = _corner_names(twins)[:, :, None] == _corner_names(triangles)[:, None, :]
    return np.take_along_axis(uv, matches.argmax(axis=2)[..., None], axis=1)
