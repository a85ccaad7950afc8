"""Decoding glTF's compressed geometry: Draco and meshopt."""

import io
from typing import Any

import numpy as np
from jaxtyping import Int

from shapehd.errors import ShapeHDError
from shapehd.meshes.limits import check_triangles


def decode_draco(
    content: bytes, attributes: dict[str, int]
) -> tuple[Int[np.ndarray, "n 3"], dict[str, np.ndarray]]:
    """Return the faces, and the values of the `attributes`, which map names to Draco's ids."""
    import DracoPy

    check_triangles(_draco_face_count(content))
    try:
        mesh = DracoPy.decode(content)
        values = {name: mesh.get_attribute_by_unique_id(attributes[name]) for name in attributes}
        return np.reshape(mesh.faces, (-1, 3)), {name: v["data"] for name, v in values.items()}
    except (
        DracoPy.FileTypeException,
        AttributeError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise ShapeHDError(f"its Draco data is damaged: {error}") from error


def _draco_face_count(content: bytes) -> int:
    """Return the count in the stream's header, which the JSON may understate."""
    header = io.BytesIO(content)
    version, is_edgebreaker, flags = (start := header.read(11))[5:7], start[8:9] == b"\1", start[9:]
    if version != b"\2\2" or any(flags):  # In any other stream the count lies elsewhere.
        return 0

    def varint() -> int:
        value = 0
        for shift in range(0, 35, 7):
            value |= ((byte := int.from_bytes(header.read(1))) & 127) << shift
            if byte < 128:
                break
        return value

    if is_edgebreaker:
        header.read(1)
        varint()  # The vertices are counted first.
    return varint()


def decode_meshopt(content: bytes, view: dict[str, Any]) -> bytes:
    """Return the bytes of a buffer view, given the fields of its compression extension."""
    try:
        import meshoptimizer
    except ImportError:
        raise ShapeHDError(
            "it is compressed with meshopt: run `pip install meshoptimizer`, which needs a C++ "
            "compiler, and delete dataset/skips"
        ) from None

    count, stride = view["count"], view["byteStride"]
    try:
        if view["mode"] != "ATTRIBUTES":
            is_triangles = view["mode"] == "TRIANGLES"
            if stride not in (2, 4) or (is_triangles and count % 3):
                raise ValueError("its indices have an impossible size")
            decode = (
                meshoptimizer.decode_index_buffer
                if is_triangles
                else meshoptimizer.decode_index_sequence
            )
            return decode(count, 4, content).astype(f"<u{stride}").tobytes()
        values = meshoptimizer.decode_vertex_buffer(count, stride, content, np.dtype(f"V{stride}"))
        match view.get("filter", "NONE"):
            case "EXPONENTIAL":
                values = meshoptimizer.decode_filter_exp(values, count, stride)
            case "QUATERNION" if stride == 8:
                values = meshoptimizer.decode_filter_quat(values, count, stride)
            case "NONE" | "OCTAHEDRAL":  # The latter is for normals, which are not read.
                pass
            case other:
                raise ValueError(f"its filter {other} is not supported")
    except (RuntimeError, ValueError) as error:
        raise ShapeHDError(f"its meshopt data cannot be decoded: {error}") from error
    return values.tobytes()
