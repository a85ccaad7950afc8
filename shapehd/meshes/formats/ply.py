"""Parsing PLY files, in text or binary, with any mix of polygons, colours and textures."""

import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from numba import njit

from shapehd.errors import ShapeHDError
from shapehd.files.text import decode_text
from shapehd.meshes.formats.soup import Soup, colored, from_bottom_left, to_bytes, triangulate
from shapehd.meshes.formats.tokenizer import ranges, tokenize
from shapehd.meshes.limits import check_triangles
from shapehd.meshes.reader import Reader

_HEADER = re.compile(rb"ply\s.*?[\r\n]\s*end_header[ \t]*(?:\r\n|\n|\r)", re.DOTALL | re.IGNORECASE)
_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_TYPES |= {"float": "f4", "double": "f8"}
_COLOR_NAMES = [
    *([f"{prefix}{name}" for name in ("red", "green", "blue")] for prefix in ("", "diffuse_")),
    ["r", "g", "b"],
]
_UV_NAMES = [["s", "t"], ["u", "v"], ["texture_u", "texture_v"], ["texture_s", "texture_t"]]


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length_bytes: int
    """A list starts with its length, in this many bytes. A scalar has 0."""


class _Column(NamedTuple):
    values: np.ndarray
    lengths: Int[np.ndarray, "rows"]
    """Each row has this many of the values."""


_Element = dict[str, _Column]


def read_ply(reader: Reader, materials: bool) -> Soup:
    content = reader.mesh_file()
    if not (header := _HEADER.search(content, endpos=1 << 20)):
        raise ShapeHDError("it has no PLY header")
    text = decode_text(header[0])
    try:
        elements = _read_elements(text, content[header.end() :])
    except (LookupError, TypeError, ValueError) as error:
        raise ShapeHDError(f"its PLY header is faulty: {error}") from error
    vertex, face = elements.get("vertex", {}), elements.get("face", {})
    vertices = _table(vertex, [["x", "y", "z"]])
    if vertices is None or not (indices := face.get("vertex_indices", face.get("vertex_index"))):
        raise ShapeHDError("it has no faces")

    kept = np.flatnonzero(indices.lengths >= 3)
    sides = indices.lengths[kept]
    positions = ranges((np.cumsum(indices.lengths) - indices.lengths)[kept], sides)
    vertices = vertices.astype(np.float64)
    faces, polygons = triangulate(vertices, indices.values[positions], sides)
    corners, polygons = positions[faces], kept[polygons]
    face_vertices = indices.values[corners].astype(int)
    triangles = vertices[face_vertices]
    if not materials:
        return Soup.plain(triangles)

    reader.needs_revision(1)
    names = re.findall(r"(?im)^comment\s+TextureFile\s+([^\r\n]+)", text)
    textures = [reader.named_texture(name, "") for name in names]
    uv = _corner_uv(vertex, face, indices, corners)
    if uv is not None and any(texture is not None for texture in textures):
        pages = face["texnumber"].values[polygons] if "texnumber" in face else 0 * polygons
        pages = np.where((pages >= 0) & (pages < len(names)), pages, len(names)).astype(int)
        return Soup(triangles, from_bottom_left(uv), pages, [*textures, None])
    if (colors := _table(face, _COLOR_NAMES)) is not None:
        return colored(triangles, to_bytes(colors[polygons]))
    if (colors := _table(vertex, _COLOR_NAMES)) is not None:
        return colored(triangles, to_bytes(colors)[face_vertices].mean(axis=1).round())
    return Soup.plain(triangles)


def _table(element: _Element, choices: list[list[str]]) -> np.ndarray | None:
    """Return the first set of scalar properties that an element has, as columns."""
    for names in choices:
        if all(name in element and (element[name].lengths == 1).all() for name in names):
            return np.stack([element[name].values for name in names], axis=1)
    return None


def _corner_uv(
    vertex: _Element, face: _Element, indices: _Column, corners: Int[np.ndarray, "n 3"]
) -> Float[np.ndarray, "n 3 2"] | None:
    if (listed := face.get("texcoord")) and (listed.lengths == 2 * indices.lengths).all():
        return listed.values.reshape(-1, 2)[corners]
    uv = _table(vertex, _UV_NAMES)
    return None if uv is None else uv[indices.values[corners].astype(int)]


def _read_elements(header: str, body: bytes) -> dict[str, _Element]:
    layout, encoding = list[tuple[str, int, list[_Property]]](), ""
    for line in header.lower().splitlines():
        match line.split():
            case ["format", encoding, *_]:
                pass
            case ["element", name, number]:
                layout.append((name, int(number), []))
            case ["property", "list", length, kind, name]:
                layout[-1][2].append(_Property(name, _dtype(kind), _dtype(length).itemsize))
            case ["property", kind, name]:
                layout[-1][2].append(_Property(name, _dtype(kind), 0))
    order = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}[encoding]
    # Text is a stream of numbers, in which each value has a width of 1.
    stream = np.frombuffer(body, np.uint8) if order else tokenize(body).numbers

    elements, at = dict[str, _Element](), 0
    for name, rows, properties in layout:
        if name == "face":
            check_triangles(rows)
        widths = np.array([(p.dtype.itemsize, p.length_bytes) for p in properties], int)
        widths = widths.reshape(-1, 2).clip(0, 8 if order else 1)
        is_plausible = 0 <= rows * len(properties) <= len(stream)
        starts, lengths, at = _locate(stream, at, rows * is_plausible, widths, order == ">")
        if at > len(stream) or not is_plausible:
            raise ShapeHDError(f"it ends before its {rows} of `{name}`")
        elements[name] = {}
        for column, (own, width) in enumerate(zip(properties, widths[:, 0], strict=True)):
            counts = lengths[column].astype(int)
            offsets = np.repeat(starts[column], counts) + width * ranges(0 * counts, counts)
            if order:  # This view has a value at every byte, since rows need not be aligned.
                count = max(len(body) - width + 1, 0)
                values = np.ndarray(count, order + own.dtype.str[1:], body, strides=(1,))
            else:
                values = stream
            elements[name][own.name] = _Column(values[offsets], counts)
    return elements


def _dtype(name: str) -> np.dtype:
    return np.dtype(_TYPES.get(name, name))


@njit(cache=True, nogil=True)
def _locate(
    stream: UInt8[np.ndarray, "size"] | Float[np.ndarray, "size"],
    at: int,
    rows: int,
    widths: Int[np.ndarray, "properties 2"],
    big_endian: bool,
) -> tuple[Int[np.ndarray, "properties rows"], Int[np.ndarray, "properties rows"], int]:
    """Return where each value or list starts, its length, and where the element ends."""
    starts = np.zeros((len(widths), rows), np.int32)
    lengths = np.ones((len(widths), rows), np.int32)
    for row in range(rows if len(widths) else 0):
        for column in range(len(widths)):
            width, prefix = widths[column]
            length = 0.0 if prefix else 1.0
            for byte in range(min(prefix, len(stream) - at)):
                length += stream[at + byte] * 256.0 ** (prefix - 1 - byte if big_endian else byte)
            if not 0 <= length * width <= len(stream) - at - prefix:
                return starts, lengths, len(stream) + 1
            starts[column, row], lengths[column, row] = at + prefix, int(length)
            at += prefix + int(length) * width
    return starts, lengths, at
