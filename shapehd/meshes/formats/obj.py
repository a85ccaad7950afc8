"""Parsing Wavefront OBJ and MTL files, which are ShapeNet's format."""

import codecs
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from shapehd.images.color import mean_color
from shapehd.meshes.formats.soup import Soup, palette, triangulate
from shapehd.meshes.formats.tokenizer import Tokens, ranges, tokenize
from shapehd.meshes.reader import Reader, Texture

_STATEMENT = re.compile(rb"[ \t]*(\S+)[ \t]*([^\r\n]*)")
_MAP_OPTIONS = re.compile(r"^((?:-[a-z]+(?:\s+(?:[-+.\d]+|on|off|[rgbmlz]))+\s+)*)")


@dataclass
class _Material:
    folder: str
    """The MTL file's folder is given relative to the mesh's."""
    color: Texture | None = None
    image: str = ""
    """This is the text after `map_Kd`: options, then a file name."""


def read_obj(reader: Reader, materials: bool) -> Soup:
    tokens = tokenize(reader.mesh_file())
    vertex_lines, uv_lines, face_lines = (_lines(tokens, key) for key in (b"v", b"vt", b"f"))
    face_lines = face_lines[tokens.counts[face_lines] > 3]
    sides = tokens.counts[face_lines] - 1
    corner_tokens = ranges(tokens.first[face_lines] + 1, sides)

    def zero_based(indices: np.ndarray, lines: Int[np.ndarray, "n"]) -> np.ndarray:
        """Convert OBJ indices, which count from 1 or, if negative, back from their face's line."""
        if (indices < 0).any():
            so_far = np.repeat(np.searchsorted(lines, face_lines), sides)
            return np.where(indices < 0, indices + so_far, indices - 1)
        return indices - 1

    vertices = tokens.columns(vertex_lines, 1, 4)
    corners = zero_based(tokens.numbers[corner_tokens], vertex_lines)
    faces, polygons = triangulate(vertices, corners, sides)
    face_vertices = corners.astype(int)[faces]
    triangles, uv = vertices.take(face_vertices, axis=0), np.zeros((len(faces), 3, 2))
    if not materials:
        return Soup(triangles, uv, np.zeros(len(faces), int), [None])

    library = _read_materials(reader, tokens)
    switches = _lines(tokens, b"usemtl")
    names = ["", *(_statement(tokens.text, offset)[1] for offset in tokens.offsets[switches])]
    unique, numbers = np.unique(names, return_inverse=True)
    face_materials = numbers[np.searchsorted(switches, face_lines)][polygons]
    textures: list[Texture | None] = [None] * len(unique)
    uv_transform = np.tile([1.0, 1.0, 0.0, 0.0], (len(unique), 1))
    for index in np.flatnonzero(np.bincount(face_materials)):
        if material := library.get(unique[index]):
            textures[index], uv_transform[index] = _diffuse(material, reader)

    if (tokens.counts[vertex_lines] > 6).all() and all(texture is None for texture in textures):
        colors = tokens.columns(vertex_lines, 4, 7)[face_vertices].mean(axis=1)
        texture, uv = palette(_to_uint8(colors / 255 if colors.max() > 1 else colors))
        return Soup(triangles, uv, np.zeros(len(faces), int), [texture])

    textured = np.array([texture is not None and texture.size > 3 for texture in textures])
    if textured.any():
        uv_indices = zero_based(tokens.after_slash[corner_tokens], uv_lines)[faces]
        mapped = ((uv_indices >= 0) & (uv_indices < len(uv_lines))).all(axis=1)
        chosen = np.flatnonzero(mapped & textured[face_materials])
        scale, shift = np.split(uv_transform[face_materials[chosen], None], 2, axis=2)
        coordinates = np.nan_to_num(tokens.columns(uv_lines, 1, 3))[uv_indices[chosen]]
        uv[chosen] = (coordinates * scale + shift) * (1, -1) + (0, 1)
        # A textured face without UVs takes the texture's mean colour.
        lacks_uv = ~mapped & textured[face_materials]
        unmapped, numbers = np.unique(face_materials[lacks_uv], return_inverse=True)
        face_materials[lacks_uv] = len(textures) + numbers
        textures += [mean_color(np.asarray(textures[index])) for index in unmapped]
    return Soup(triangles, uv, face_materials, textures)


def _lines(tokens: Tokens, keyword: bytes) -> Int[np.ndarray, "n"]:
    """Return the lines that start with `keyword`, in either case."""
    text, lines = np.frombuffer(tokens.text, np.uint8), np.arange(len(tokens.offsets))
    for position, letter in enumerate(keyword):
        lines = lines[text[tokens.offsets[lines] + position] | 32 == letter]
    return lines[text[tokens.offsets[lines] + len(keyword)] <= 32]


def _statement(text: bytes, offset: int = 0) -> tuple[str, str]:
    """Return a line's keyword and the rest of it."""
    match = _STATEMENT.match(text, offset)
    keyword, rest = match.groups() if match else (b"", b"")
    return keyword.decode(errors="replace").lower(), rest.decode(errors="replace").strip()


def _read_materials(reader: Reader, tokens: Tokens) -> dict[str, _Material]:
    lines = (
        _statement(tokens.text, offset)[1] for offset in tokens.offsets[_lines(tokens, b"mtllib")]
    )
    # One line may name several files, and a name may have spaces.
    names = (name for line in lines for name in re.split(r"(?i)(?<=\.mtl)\s+", line))
    return dict(pair for name in dict.fromkeys(names) for pair in _read_mtl(reader, name))


def _read_mtl(reader: Reader, name: str) -> Iterator[tuple[str, _Material]]:
    folder = posixpath.dirname(name.replace("\\", "/"))
    material = _Material(folder)
    for line in (reader.named_file(name) or b"").removeprefix(codecs.BOM_UTF8).splitlines():
        keyword, rest = _statement(line)
        if keyword == "newmtl":
            yield rest, (material := _Material(folder))
        elif keyword == "kd" and (parts := _numbers(rest)):
            material.color = _to_uint8(np.resize(parts, (1, 1, 3)))
        elif keyword == "map_kd":
            material.image = rest


def _diffuse(material: _Material, reader: Reader) -> tuple[Texture | None, list[float]]:
    """Return a material's texture, or else its colour, and the scale and offset of its UVs.

    A texture is not tinted by `Kd`: ShapeNet v1 has Blender's default grey where v2 has white.
    """
    _, options, name = _MAP_OPTIONS.split(material.image)
    given = {flag: _numbers(rest) for flag, rest in re.findall(r"-([so])\s([-+.\d\s]+)", options)}
    uv_transform = [*given.get("s", []), 1, 1][:2] + [*given.get("o", []), 0, 0][:2]
    texture = reader.named_texture(name, material.folder) if name else None
    return material.color if texture is None else texture, uv_transform


def _numbers(text: str) -> list[float]:
    found = re.findall(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", text.partition("#")[0])
    return [float(number) for number in found]


def _to_uint8(colors: np.ndarray) -> np.ndarray:
    return np.rint(255 * np.nan_to_num(colors).clip(0, 1)).astype(np.uint8)
