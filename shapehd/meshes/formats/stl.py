"""Parsing STL files, in text or binary."""

import codecs

import numpy as np

from shapehd.errors import ShapeHDError
from shapehd.meshes.formats.soup import Soup
from shapehd.meshes.formats.tokenizer import tokenize
from shapehd.meshes.limits import check_triangles
from shapehd.meshes.reader import Reader

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(reader: Reader, materials: bool) -> Soup:
    content = reader.mesh_file()
    is_utf_16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Binary files may start with "solid" too, but text has no zero byte where their count is.
    if content[_HEADER_BYTES - 1 : _HEADER_BYTES] == b"\0" and not is_utf_16:
        present = (len(content) - _HEADER_BYTES) // _FACET.itemsize
        count = int.from_bytes(content[80:_HEADER_BYTES], "little") or present
        check_triangles(count)
        if count > present:
            raise ShapeHDError(f"it ends before its {count} triangles")
        corners = np.frombuffer(content, _FACET, count, _HEADER_BYTES)["corners"]
    else:
        tokens = tokenize(content)
        corners = tokens.columns(tokens.lines(b"vertex"), 1, 4)
        check_triangles(len(corners) // 3)
        if len(corners) % 3:
            raise ShapeHDError("a facet does not have three vertices")
    if not len(corners):
        raise ShapeHDError("it has no faces")
    return Soup.plain(corners.astype(np.float64).reshape(-1, 3, 3))
