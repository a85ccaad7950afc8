"""A glTF file's JSON, and the arrays and files that it refers to."""

import base64
import json
import struct
from functools import cache
from typing import Any
from urllib.parse import unquote

import numpy as np

from shapehd.errors import ShapeHDError
from shapehd.meshes.formats.gltf.compression import decode_meshopt
from shapehd.meshes.reader import Reader

Json = dict[str, Any]

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_MESHOPT = ("EXT_meshopt_compression", "KHR_meshopt_compression")
_SUPPORTED = (
    *_MESHOPT,
    *("KHR_draco_mesh_compression", "KHR_mesh_quantization", "EXT_mesh_gpu_instancing"),
    *("KHR_node_visibility", "KHR_materials_", "KHR_texture_", "EXT_texture_", "MSFT_texture_"),
    *("KHR_lights_", "EXT_lights_", "KHR_technique", "KHR_animation_", "KHR_xmp", "CESIUM_RTC"),
)
"""Extensions whose names start so are either read, or have no effect on the geometry."""


def extension(item: Json, name: str) -> Json:
    return item.get("extensions", {}).get(name, {})


class Document:
    def __init__(self, reader: Reader) -> None:
        self.reader, content, self._binary_chunk = reader, reader.mesh_file(), b""
        if content.startswith(b"glTF"):
            version, _, size = struct.unpack_from("<III", content, 4)
            if version != 2:
                raise ShapeHDError(f"it is glTF {version}, and only glTF 2 is read")
            content, self._binary_chunk = content[20 : 20 + size], content[28 + size :]
        self.json: Json = json.loads(content)
        if not (named := str(self.json["asset"].get("version", 2))).startswith("2"):
            raise ShapeHDError(f"it is glTF {named}, and only glTF 2 is read")
        for name in self.json.get("extensionsRequired", []):
            if not name.startswith(_SUPPORTED):
                raise ShapeHDError(f"it requires the glTF extension {name}, which is not read")
        self._buffer, self.view = cache(self._read_buffer), cache(self._read_view)
        self.accessor = cache(self._read_accessor)

    def item(self, kind: str, index: int) -> Json:
        items = self.json.get(kind, [])
        if not 0 <= index < len(items):
            raise ShapeHDError(f"it refers to number {index} of its {len(items)} {kind}")
        return items[index]

    def file(self, uri: str) -> bytes | None:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        # Some exporters do not escape their names, so a percent sign may be meant literally.
        return self.reader.named_file(unquote(uri), spellings=[uri])

    def dequantized(self, index: int, values: np.ndarray) -> np.ndarray:
        """Scale an accessor's integers to 0..1 or -1..1, if it says that they are normalized."""
        if values.dtype.kind == "f" or not self.item("accessors", index).get("normalized"):
            return values
        return np.maximum(values / np.iinfo(values.dtype).max, -1)

    def _read_buffer(self, index: int) -> memoryview:
        uri = self.item("buffers", index).get("uri")
        if (content := self._binary_chunk if uri is None else self.file(uri)) is None:
            raise ShapeHDError(f"its buffer {uri} is missing")
        return memoryview(content)

    def _read_view(self, index: int) -> memoryview:
        view = self.item("bufferViews", index)
        packed = next(filter(None, (extension(view, name) for name in _MESHOPT)), None)
        start, size = (packed or view).get("byteOffset", 0), (packed or view)["byteLength"]
        content = self._buffer((packed or view)["buffer"])[start : start + size]
        if len(content) < size:
            raise ShapeHDError("a buffer is cut short")
        if packed:
            self.reader.count_bytes(packed["count"] * packed["byteStride"])
            return memoryview(decode_meshopt(bytes(content), packed))
        return content

    def _read_accessor(self, index: int) -> np.ndarray:
        """Return an accessor's elements as rows."""
        accessor = self.item("accessors", index)
        shape, kind = (accessor["count"], _WIDTHS[accessor["type"]]), accessor["componentType"]
        if "bufferView" in accessor:
            values = self._array(accessor, shape, kind)
        else:
            self.reader.count_bytes(4 * shape[0] * shape[1])
            values = np.zeros(shape, _COMPONENTS[kind])
        if sparse := accessor.get("sparse"):
            count, indices, values = sparse["count"], sparse["indices"], values.copy()
            rows = self._array(indices, (count, 1), indices["componentType"])[:, 0]
            values[rows] = self._array(sparse["values"], (count, shape[1]), kind)
        return self.dequantized(index, values)

    def _array(self, source: Json, shape: tuple[int, int], kind: int) -> np.ndarray:
        dtype, view = np.dtype(_COMPONENTS[kind]), source["bufferView"]
        stride = self.item("bufferViews", view).get("byteStride") or shape[1] * dtype.itemsize
        offset = source.get("byteOffset", 0)
        return np.ndarray(shape, dtype, self.view(view), offset, (stride, dtype.itemsize))
