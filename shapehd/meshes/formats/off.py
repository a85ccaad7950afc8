"""Parsing the Object File Format (OFF), which is ModelNet's."""

import re

import numpy as np

from shapehd.errors import ShapeHDError
from shapehd.meshes.formats.soup import Soup, triangulate
from shapehd.meshes.formats.tokenizer import ranges, tokenize
from shapehd.meshes.reader import Reader

_KEYWORD = re.compile(rb"(?:^|[\r\n])[^#\r\n]*?OFF", re.IGNORECASE)
"""In some of ModelNet's files, the counts follow the keyword without a space."""


def read_off(reader: Reader, materials: bool) -> Soup:
    text = reader.mesh_file()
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
    faces, _ = triangulate(vertices, corners, sides)
    triangles = vertices.take(corners.astype(int)[faces], axis=0)
    return Soup(triangles, np.zeros((len(faces), 3, 2)), np.zeros(len(faces), int), [None])
