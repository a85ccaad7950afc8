"""Parsing PLY, STL, GLB and DAE files with trimesh."""

import io
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import trimesh
from jaxtyping import Float
from trimesh.resolvers import FilePathResolver
from trimesh.visual.material import PBRMaterial, empty_material

from shapehd.errors import ShapeHDError
from shapehd.images.color import mean_color, to_linear, to_srgb
from shapehd.meshes.formats.soup import Soup, palette
from shapehd.meshes.limits import check_triangles
from shapehd.meshes.reader import Reader, Texture


def read_scene(reader: Reader, materials: bool) -> Soup:
    resolver, suffix = _Resolver(reader), reader.mesh.rpartition(".")[2].lower()
    content = io.BytesIO(reader.mesh_file())
    try:
        scene = trimesh.load_scene(content, suffix, resolver=resolver, process=False)
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # Mesh parsers fail in every way there is.
        raise ShapeHDError(f"it is no readable {suffix.upper()} file: {error}") from error
    if resolver.error:
        raise resolver.error
    parts = {
        name: part
        for name, part in scene.geometry.items()
        if isinstance(part, trimesh.Trimesh) and len(part.faces)
    }
    instances = [scene.graph[node] for node in scene.graph.nodes_geometry]
    # trimesh's order, and the names that it makes up, differ from one run to the next.
    order = {name: index for index, name in enumerate(parts)}
    instances = sorted(
        ((matrix, name) for matrix, name in instances if name in parts),
        key=lambda pair: (order[pair[1]], pair[0].tolist()),
    )
    if not instances:
        raise ShapeHDError("it has no faces")
    counts = [len(parts[name].faces) for _, name in instances]
    check_triangles(sum(counts))

    images: dict[int, Texture | None] = {}

    def decode(image: Any) -> Texture | None:
        if id(image) not in images:
            images[id(image)] = reader.texture(image, f"image {len(images)}") if materials else None
        return images[id(image)]

    appearance = cache(lambda name: _appearance(parts[name], decode))
    corners = [trimesh.transform_points(parts[n].vertices, m)[parts[n].faces] for m, n in instances]
    return Soup(
        np.concatenate(corners),
        np.concatenate([appearance(name)[1] for _, name in instances]),
        np.repeat([order[name] for _, name in instances], counts),
        [appearance(name)[0] for name in parts],
    )


class _Resolver(FilePathResolver):
    """The resolver routes file requests through a `Reader`, and keeps errors that trimesh hides."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.parent, self.file_path, self.file_name = reader, "", "", ""
        self.error: Exception | None = None

    def get(self, name: str) -> bytes:
        try:
            content = self.reader.named_file(name)
        except (ShapeHDError, OSError) as error:
            self.error = error
            raise
        if content is None:
            raise FileNotFoundError(name)
        return content


def _appearance(
    part: trimesh.Trimesh, decode: Callable[[Any], Texture | None]
) -> tuple[Texture | None, Float[np.ndarray, "n 3 2"]]:
    """Return a submesh's texture and the UVs of its faces' corners."""
    visual: Any = part.visual
    no_uv = np.zeros((len(part.faces), 3, 2))
    if visual.kind in ("vertex", "face"):
        return palette(visual.face_colors[:, :3])
    if visual.kind is None:
        return None, no_uv

    material = visual.material
    if isinstance(material, PBRMaterial):
        image, factor = material.baseColorTexture, material.baseColorFactor
        tint = np.ones(3) if factor is None else factor[:3] / 255
        color = to_srgb(tint)
    else:
        image, tint, color = material.image, np.ones(3), material.diffuse[:3]
        if image == empty_material().image:  # This is trimesh's placeholder material.
            return None, no_uv
    texture = None if image is None else decode(image)
    if texture is None:
        return color.reshape(1, 1, 3), no_uv
    if (tint < 1).any():
        texture = to_srgb(to_linear(texture) * tint)
    if visual.uv is None:
        return mean_color(texture), no_uv
    return texture, visual.uv[part.faces, :2] * (1, -1) + (0, 1)
