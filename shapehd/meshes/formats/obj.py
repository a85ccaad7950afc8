"""Parsing Wavefront OBJ and MTL files, which are ShapeNet's format."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from shapehd.files.text import decode_text
from shapehd.images.color import mean_color
from shapehd.meshes.formats.soup import (
    Soup,
    colored,
    from_bottom_left,
    palette,
    to_bytes,
    triangulate,
)
from shapehd.meshes.formats.tokenizer import Tokens, narrowed, ranges, tokenize
from shapehd.meshes.reader import Reader, Texture

_STATEMENT = re.compile(rb"[ \t]*(\S+)[ \t]*([^\r\n]*)")
_NUMBER = r"[-+]?(?:\d+[.,]\d+|\d+\.?|\.\d+)(?:[eE][-+]?\d+)?"
_MAP_OPTION = re.compile(rf"-([a-z]+)((?:\s+(?:{_NUMBER}|on|off|[rgbmlz]))+)\s+")


@dataclass
class _Material:
    folder: str
    """The MTL file's folder is given relative to the mesh's."""
    color: Texture | None = None
    image: bytes = b""
    """This is the text after `map_Kd`: options, then a file name."""


def read_obj(reader: Reader, materials: bool) -> Soup:
    tokens = tokenize(reader.mesh_file())
    vertex_lines, uv_lines, face_lines = map(tokens.lines, (b"v", b"vt", b"f"))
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
        return Soup.plain(triangles)

    library = _read_materials(reader, tokens)
    switches = tokens.lines(b"usemtl")
    names = [b"", *(_statement(tokens.text, offset)[1] for offset in tokens.offsets[switches])]
    if len(library) == 1 and not len(switches):
        reader.needs_revision(1)
        names = list(library)
    unique, numbers = np.unique(names, return_inverse=True)
    face_materials = numbers[np.searchsorted(switches, face_lines)][polygons]
    textures: list[Texture | None] = [None] * len(unique)
    uv_transform = np.tile([1.0, 1.0, 0.0, 0.0], (len(unique), 1))
    for index in np.flatnonzero(np.bincount(face_materials)):
        if material := library.get(unique[index]):
            textures[index], uv_transform[index] = _diffuse(material, reader)

    colors = None
    if (tokens.counts[vertex_lines] > 6).all():
        colors = to_bytes(tokens.columns(vertex_lines, 4, 7)[face_vertices].mean(axis=1))
        if all(texture is None for texture in textures):
            return colored(triangles, colors)

    textured = np.array([texture is not None and texture.size > 3 for texture in textures])
    if textured.any():
        uv_indices = zero_based(tokens.after_slash[corner_tokens], uv_lines)[faces]
        mapped = ((uv_indices >= 0) & (uv_indices < len(uv_lines))).all(axis=1)
        chosen = np.flatnonzero(mapped & textured[face_materials])
        scale, shift = np.split(uv_transform[face_materials[chosen], None], 2, axis=2)
        coordinates = np.nan_to_num(tokens.columns(uv_lines, 1, 3))[uv_indices[chosen]]
        uv[chosen] = from_bottom_left(coordinates * scale + shift)
        # A textured face without UVs takes the texture's mean colour.
        lacks_uv = ~mapped & textured[face_materials]
        unmapped, numbers = np.unique(face_materials[lacks_uv], return_inverse=True)
        face_materials[lacks_uv] = len(textures) + numbers
        textures += [mean_color(np.asarray(textures[index])) for index in unmapped]

    # Exporters give a painted mesh a default grey material, and an unpainted one white vertices.
    if colors is not None and np.ptp(colors) > 0:
        is_grey = [t is None or (t.size == 3 and np.ptp(t) == 0) for t in textures]
        if (painted := np.array(is_grey)[face_materials]).any():
            reader.needs_revision(1)
            texture, uv[painted] = palette(colors[painted])
            face_materials[painted] = len(textures)
            textures.append(texture)
    return Soup(triangles, uv, face_materials, textures)


def _statement(text: bytes, offset: int = 0) -> tuple[bytes, bytes]:
    """Return a line's keyword and the rest of it."""
    match = _STATEMENT.match(text, offset)
    keyword, rest = match.groups() if match else (b"", b"")
    return keyword.lower(), rest.strip()


def _file_name(raw: bytes, reader: Reader) -> str:
    if (name := decode_text(raw)).encode() != raw:
        reader.needs_revision(1)
    return name


def _read_materials(reader: Reader, tokens: Tokens) -> dict[bytes, _Material]:
    offsets = tokens.offsets[tokens.lines(b"mtllib")]
    lines = (_file_name(_statement(tokens.text, offset)[1], reader) for offset in offsets)
    # One line may name several files, and a name may have spaces.
    names = (name for line in lines for name in re.split(r"(?i)(?<=\.mtl)\s+", line))
    return dict(pair for name in dict.fromkeys(names) for pair in _read_mtl(reader, name))


def _read_mtl(reader: Reader, name: str) -> Iterator[tuple[bytes, _Material]]:
    folder = posixpath.dirname(name.replace("\\", "/"))
    material, content = _Material(folder), reader.named_file(name) or b""
    if b"\0" in content or re.search(rb"\d,\d+\s", content):  # UTF-16, or decimal commas.
        reader.needs_revision(1)
    for line in narrowed(content).splitlines():
        keyword, rest = _statement(line)
        if keyword == b"newmtl":
            yield rest, (material := _Material(folder))
        elif keyword == b"kd" and (parts := _numbers(rest.decode("latin-1"))):
            material.color = to_bytes(np.resize(parts, (1, 1, 3)).clip(0, 1))
        elif keyword == b"map_kd":
            material.image = rest


def _diffuse(material: _Material, reader: Reader) -> tuple[Texture | None, list[float]]:
    """Return a material's texture, or else its colour, and the scale and offset of its UVs.

    A texture is not tinted by `Kd`: ShapeNet v1 has Blender's default grey where v2 has white.
    """
    name, given = _file_name(material.image, reader), dict[str, list[float]]()
    while option := _MAP_OPTION.match(name):
        name, given[option[1]] = name[option.end() :], _numbers(option[2])
    if len(given) > 1:
        reader.needs_revision(1)
    uv_transform = [*given.get("s", []), 1, 1][:2] + [*given.get("o", []), 0, 0][:2]
    texture = reader.named_texture(name, material.folder) if name else None
    return material.color if texture is None else texture, uv_transform


def _numbers(text: str) -> list[float]:
    text = text.partition("#")[0]
    if "." in text or re.search(r"\d,\d+,\d", text):  # These commas separate the numbers.
        text = text.replace(",", " ")
    return [float(number.replace(",", ".")) for number in re.findall(_NUMBER, text)]
