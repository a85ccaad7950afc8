"""Parsing COLLADA and FBX files with assimp."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import assimp_py
import numpy as np
from jaxtyping import Float

from shapehd.errors import ShapeHDError
from shapehd.images.color import mean_color, to_srgb
from shapehd.meshes.formats.fbx import inspect_fbx
from shapehd.meshes.formats.soup import Soup, colored, from_bottom_left, join, to_bytes
from shapehd.meshes.formats.tokenizer import narrowed
from shapehd.meshes.limits import check_triangles
from shapehd.meshes.reader import Reader, Texture

_STEPS = (
    assimp_py.Process_Triangulate
    | assimp_py.Process_TransformUVCoords
    | assimp_py.Process_ValidateDataStructure
)
_LINES = re.compile(rb"<(lines|linestrips)\b[^>]*(?<!/)>.*?</\1>", re.DOTALL)
"""SketchUp exports edges as lines, and the binding refuses a scene that has any."""
_FROM_BLENDER = re.compile(rb"(?:authoring_tool>|Creator.{1,8})Blender", re.DOTALL)
"""Blender writes linear colours. Other programs write the sRGB values that their pickers show."""


def read_scene(reader: Reader, materials: bool) -> Soup:
    content, suffix = reader.mesh_file(), reader.mesh.rpartition(".")[2].lower()
    embedded = inspect_fbx(content, reader) if suffix == "fbx" else {}
    if suffix == "dae":
        content = _LINES.sub(b"", narrowed(content))
    scene, bind_shapes = _import(content, suffix), _bind_shapes(content) if suffix == "dae" else {}
    instances = [(index, matrix) for index, matrix in _instances(scene) if _has_faces(scene, index)]
    check_triangles(sum(scene.meshes[index].num_faces for index, _ in instances))
    is_linear = bool(_FROM_BLENDER.search(content, endpos=1 << 13))
    reader.needs_revision(1)

    @cache
    def texture(name: str) -> Texture | None:
        if name in embedded:
            return reader.texture(embedded[name], name)
        return reader.named_texture(name, "")

    @cache
    def part(index: int) -> Soup:
        mesh = scene.meshes[index]
        faces = np.array(mesh.indices).reshape(-1, 3)
        soup = Soup.plain(np.array(mesh.vertices, float).reshape(-1, 3)[faces])
        soup = soup.transformed(bind_shapes.get(mesh.name, np.eye(4)))
        if not materials:
            return soup
        material = scene.materials[mesh.material_index]
        names = material["TEXTURES"].get(assimp_py.TextureType_DIFFUSE)
        if names and (image := texture(names[0])) is not None:
            if not mesh.texcoords:
                return replace(soup, textures=[mean_color(image)])
            channel = min(int(material.get("UVWSRC_BASE", 0)), len(mesh.texcoords) - 1)
            uv = np.array(mesh.texcoords[channel]).reshape(mesh.num_vertices, -1)[faces, :2]
            return replace(soup, uv=from_bottom_left(uv), textures=[image])
        if mesh.colors:
            colors = np.array(mesh.colors[0]).reshape(mesh.num_vertices, -1)[faces, :3]
            if (colors != 1).any() and colors.any():  # Unpainted meshes are all white or all black.
                return colored(soup.triangles, to_bytes(colors.mean(axis=1)))
        if material.get("NAME") == "DefaultMaterial" or "COLOR_DIFFUSE" not in material:
            return soup
        color = np.reshape(material["COLOR_DIFFUSE"][:3], (1, 1, 3))
        return replace(soup, textures=[to_srgb(color) if is_linear else to_bytes(color.clip(0, 1))])

    soup = join([part(index).transformed(matrix) for index, matrix in instances])
    # The root's transform is assimp's conversion from the axes that the file declares.
    declared = np.array(scene.root_node.transformation)[:3, :3]
    return replace(soup, to_y_up=np.rint(declared / np.abs(declared).max()))


def _import(content: bytes, suffix: str) -> Any:
    """Import a copy that lies alone in a folder, so that assimp opens nothing else."""
    if content.startswith(b"PK"):
        raise ShapeHDError("it is a zip file under another name")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, f"mesh.{suffix}")).write_bytes(content)
        try:
            return assimp_py.import_file(str(path), _STEPS)
        except (RuntimeError, ValueError) as error:
            reason = str(error).rpartition(f"{path}': ")[2].replace(f"{folder}/", "")
            reason = reason or "it has no valid faces"
            raise ShapeHDError(f"it is no readable {suffix.upper()} file: {reason}") from error


def _has_faces(scene: Any, index: int) -> bool:
    """The placeholder that assimp makes of an empty scene does not count."""
    mesh = scene.meshes[index]
    is_placeholder = scene.materials[mesh.material_index].get("NAME") == "SkeletonMaterial"
    return mesh.num_faces > 0 and not is_placeholder


def _instances(scene: Any) -> Iterator[tuple[int, Float[np.ndarray, "4 4"]]]:
    """Yield each use of a mesh, with its transform into the root's frame."""
    waiting = [(scene.root_node, np.eye(4))]
    while waiting:
        node, matrix = waiting.pop()
        yield from ((index, matrix) for index in node.mesh_indices or ())
        waiting += [(n, matrix @ np.array(n.transformation)) for n in reversed(node.children or ())]


def _bind_shapes(content: bytes) -> dict[str, Float[np.ndarray, "4 4"]]:
    """Return the transform that puts each skinned COLLADA mesh in its bind pose, by its id."""
    if b"bind_shape_matrix" not in content:
        return {}
    try:
        return {
            skin.get("source", "").lstrip("#"): np.array(
                text.replace(",", ".").split(), float
            ).reshape(4, 4)
            for skin in ElementTree.fromstring(content).iterfind(".//{*}skin")
            if (text := skin.findtext("{*}bind_shape_matrix"))
        }
    except (ElementTree.ParseError, ValueError) as error:
        raise ShapeHDError(f"its skins cannot be read: {error}") from error
