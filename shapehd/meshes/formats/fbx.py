"""What assimp does not tell of an FBX file: its embedded textures, and its unpacked size."""

import base64
import binascii
import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from shapehd.errors import ShapeHDError
from shapehd.files.text import decode_text
from shapehd.meshes.limits import check_triangles
from shapehd.meshes.reader import Reader

_MAGIC = b"Kaydara FBX Binary"
_ARRAY_ITEM_BYTES = {b"f": 4, b"d": 8, b"i": 4, b"l": 8, b"b": 1}
_TEXT_VIDEO = re.compile(rb'RelativeFilename: "([^"]*)"\s*Content: ,((?:\s*"[^"]*",?)+)')


def inspect_fbx(content: bytes, reader: Reader) -> dict[str, bytes]:
    """Hold a file's compressed arrays to the limits, and return its textures by their names."""
    if not content.startswith(_MAGIC):
        with suppress(binascii.Error):
            videos = _TEXT_VIDEO.findall(content)
            return {
                decode_text(name): b"".join(map(base64.b64decode, fragments.split(b",")))
                for name, fragments in videos
            }
        return {}
    embedded, file_name, corners = {}, b"", 0
    try:
        for name, at in _records(content):
            kind, size = struct.unpack_from("<cI", content, at)
            if kind in _ARRAY_ITEM_BYTES:
                reader.count_bytes(size * _ARRAY_ITEM_BYTES[kind])
                corners += size * (name == b"PolygonVertexIndex")
            elif name == b"RelativeFilename":
                file_name = content[at + 5 : at + 5 + size]
            elif name == b"Content" and size:
                embedded[decode_text(file_name)] = content[at + 5 : at + 5 + size]
    except struct.error as error:
        raise ShapeHDError("it is an FBX file that is damaged or cut short") from error
    check_triangles(corners // 3)  # No polygon gives fewer triangles than a third of its corners.
    return embedded


def _records(content: bytes) -> Iterator[tuple[bytes, int]]:
    """Yield the name of each record that has properties, at any depth, and where those start."""
    (version,) = struct.unpack_from("<I", content, 23)
    header = struct.Struct("<QQQB" if version >= 7500 else "<IIIB")
    at, top_level_end = 27, 27
    while True:
        end, count, size, name_size = header.unpack_from(content, at)
        if not end and at >= top_level_end:
            return
        top_level_end, at = max(top_level_end, end), at + header.size + name_size
        if count:
            yield content[at - name_size : at], at
        at += size
