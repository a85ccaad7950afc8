"""Parsing the Object File Format (OFF), which is ModelNet's."""

import re

import numpy as np

from shapehd.errors import ShapeHDError
from shapehd.meshes.formats.soup import Soup, colored, to_bytes, triangulate
from shapehd.meshes.formats.tokenizer import narrowed, ranges, tokenize
from shapehd.meshes.reader import Reader

_KEYWORD = re.compile(rb"(?:^|[\r\n])[^#\r\n]*?OFF", re.IGNORECASE)
"""In some of ModelNet's files, the counts follow the keyword without a space."""
_UNCOLORED = 170
"""This grey is for a face with no colour, among faces that have one."""


def read_off(reader: Reader, materials: bool) -> Soup:
    text = narrowed(reader.mesh_file())
    if not (keyword := _KEYWORD.search(text, endpos=1 << 16)):
        raise ShapeHDError("it does not start with OFF")
    tokens = tokenize(text[keyword.end() :])
    if not len(tokens.first) or not (counts := tokens.columns(np.array([0]), 0, 2)[0]).min() >= 0:
        raise ShapeHDError("it does not say how many vertices and faces it has")
    if 1 + counts.sum() > len(tokens.first):
        raise ShapeHDError(f"it ends before its {counts[0]:.0f} vertices and {counts[1]:.0f} faces")
    vertex_lines, face_lines = np.split(1 + np.arange(int(counts.sum())), [int(counts[0])])
    vertices, sides = tokens.columns(vertex_lines, 0, 3), tokens.numbers[tokens.first[face_lines]]
    if not (sides < tokens.counts[face_lines]).all():
        raise ShapeHDError("a face has fewer corners than it says")
    face_lines, sides = face_lines[sides >= 3], sides[sides >= 3].astype(int)
    corners = tokens.numbers[ranges(tokens.first[face_lines] + 1, sides)]
    faces, polygons = triangulate(vertices, corners, sides)
    face_vertices = corners.astype(int)[faces]
    triangles = vertices.take(face_vertices, axis=0)
    prefix = keyword[0].split()[-1].upper()
    if materials and (is_colored := tokens.counts[face_lines] >= sides + 4).any():
        reader.needs_revision(1)
        starts = (tokens.first[face_lines] + sides + 1)[is_colored, None]
        colors = np.full((len(sides), 3), _UNCOLORED)
        colors[is_colored] = to_bytes(tokens.numbers[starts + np.arange(3)])
        return colored(triangles, colors[polygons])
    if materials and b"C" in prefix:
        first = 6 if b"N" in prefix else 3  # A vertex's normal comes before its colour.
        if np.isfinite(colors := tokens.columns(vertex_lines, first, first + 3)).all():
            reader.needs_revision(1)
            return colored(triangles, to_bytes(colors)[face_vertices].mean(axis=1).round())
    return Soup.plain(triangles)
