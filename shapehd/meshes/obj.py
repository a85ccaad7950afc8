"""Wavefront OBJ and its material files: the format of ShapeNet."""

import codecs
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from shapehd.color import mean_color
from shapehd.meshes.reader import Reader, Texture
from shapehd.meshes.soup import Soup, palette, triangulate
from shapehd.meshes.words import Words, ranges, split_words

_STATEMENT = re.compile(rb"[ \t]*(\S+)[ \t]*([^\r\n]*)")
_MAP_OPTIONS = re.compile(r"^((?:-[a-z]+(?:\s+(?:[-+.\d]+|on|off|[rgbmlz]))+\s+)*)")


@dataclass
class _Material:
    folder: str
    """Of its file, from the mesh's."""
    color: Texture | None = None
    image: str = ""
    """What follows `map_Kd`: options, then a file's name."""


def read_obj(reader: Reader, materials: bool) -> Soup:
    words = split_words(reader.mesh_file())
    vertex_lines, uv_lines, face_lines = (_lines(words, key) for key in (b"v", b"vt", b"f"))
    face_lines = face_lines[words.counts[face_lines] > 3]
    sides = words.counts[face_lines] - 1
    corner_words = ranges(words.first[face_lines] + 1, sides)

    def from_zero(indices: np.ndarray, lines: Int[np.ndarray, "n"]) -> np.ndarray:
        """Indices count from 1, or if negative, back from the last one before their face."""
        if (indices < 0).any():
            so_far = np.repeat(np.searchsorted(lines, face_lines), sides)
            return np.where(indices < 0, indices + so_far, indices - 1)
        return indices - 1

    vertices = words.columns(vertex_lines, 1, 4)
    corners = from_zero(words.numbers[corner_words], vertex_lines)
    faces, polygons = triangulate(vertices, corners, sides)
    face_vertices = corners.astype(int)[faces]
    triangles, uv = vertices.take(face_vertices, axis=0), np.zeros((len(faces), 3, 2))
    if not materials:
        return Soup(triangles, uv, np.zeros(len(faces), int), [None])

    library = _library(reader, words)
    switches = _lines(words, b"usemtl")
    names = ["", *(_statement(words.text, offset)[1] for offset in words.offsets[switches])]
    unique, numbers = np.unique(names, return_inverse=True)
    face_materials = numbers[np.searchsorted(switches, face_lines)][polygons]
    textures: list[Texture | None] = [None] * len(unique)
    placing = np.tile([1.0, 1.0, 0.0, 0.0], (len(unique), 1))
    for index in np.flatnonzero(np.bincount(face_materials)):
        if material := library.get(unique[index]):
            textures[index], placing[index] = _appearance(material, reader)

    if (words.counts[vertex_lines] > 6).all() and all(texture is None for texture in textures):
        colors = words.columns(vertex_lines, 4, 7)[face_vertices].mean(axis=1)
        texture, uv = palette(_levels(colors / 255 if colors.max() > 1 else colors))
        return Soup(triangles, uv, np.zeros(len(faces), int), [texture])

    textured = np.array([texture is not None and texture.size > 3 for texture in textures])
    if textured.any():
        places = from_zero(words.after_slash[corner_words], uv_lines)[faces]
        mapped = ((places >= 0) & (places < len(uv_lines))).all(axis=1)
        chosen = np.flatnonzero(mapped & textured[face_materials])
        scale, shift = np.split(placing[face_materials[chosen], None], 2, axis=2)
        coordinates = np.nan_to_num(words.columns(uv_lines, 1, 3))[places[chosen]]
        uv[chosen] = (coordinates * scale + shift) * (1, -1) + (0, 1)
        # A face with a texture, and no place in it, takes the texture's mean.
        lost = ~mapped & textured[face_materials]
        unplaced, numbers = np.unique(face_materials[lost], return_inverse=True)
        face_materials[lost] = len(textures) + numbers
        textures += [mean_color(np.asarray(textures[index])) for index in unplaced]
    return Soup(triangles, uv, face_materials, textures)


def _lines(words: Words, keyword: bytes) -> Int[np.ndarray, "n"]:
    """Return the lines that start with `keyword`, in either case."""
    text, lines = np.frombuffer(words.text, np.uint8), np.arange(len(words.offsets))
    for place, letter in enumerate(keyword):
        lines = lines[text[words.offsets[lines] + place] | 32 == letter]
    return lines[text[words.offsets[lines] + len(keyword)] <= 32]


def _statement(text: bytes, offset: int = 0) -> tuple[str, str]:
    """Return a line's keyword and the rest of it."""
    match = _STATEMENT.match(text, offset)
    keyword, rest = match.groups() if match else (b"", b"")
    return keyword.decode(errors="replace").lower(), rest.decode(errors="replace").strip()


def _library(reader: Reader, words: Words) -> dict[str, _Material]:
    lines = (
        _statement(words.text, offset)[1] for offset in words.offsets[_lines(words, b"mtllib")]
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
            material.color = _levels(np.resize(parts, (1, 1, 3)))
        elif keyword == "map_kd":
            material.image = rest


def _appearance(material: _Material, reader: Reader) -> tuple[Texture | None, list[float]]:
    """Return a material's texture, or else its colour; and the texture's scale and shift.

    A texture is not tinted: ShapeNet v1 has Blender's default grey where v2 has white.
    """
    _, options, name = _MAP_OPTIONS.split(material.image)
    given = {flag: _numbers(rest) for flag, rest in re.findall(r"-([so])\s([-+.\d\s]+)", options)}
    placing = [*given.get("s", []), 1, 1][:2] + [*given.get("o", []), 0, 0][:2]
    texture = reader.named_texture(name, material.folder) if name else None
    return material.color if texture is None else texture, placing


def _numbers(text: str) -> list[float]:
    found = re.findall(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", text.partition("#")[0])
    return [float(number) for number in found]


def _levels(shares: np.ndarray) -> np.ndarray:
    return np.rint(255 * np.nan_to_num(shares).clip(0, 1)).astype(np.uint8)
