"""Shards: Arrow files of views or of grids. Once written, a shard never changes.

Each row names the shape that it is of and what it was made from, so the shards alone say which
work is done.
"""

import hashlib
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import zstandard
from jaxtyping import Bool

from shapehd.errors import ShapeHDError
from shapehd.files import check_format, replacing
from shapehd.frames import GRID_SIZE
from shapehd.seeds import fingerprint
from shapehd.view import Background, View, decode_geometry, decode_rgb, encode_geometry, encode_rgb

FORMAT_VERSION = 1

Part = Literal["views", "grids"]
PARTS: tuple[Part, ...] = get_args(Part)
Row = dict[str, Any]

_ORIGIN = {"shape_id": pa.string(), "key": pa.string(), "inputs": pa.list_(pa.string())}
_COLUMNS: dict[Part, dict[str, Any]] = {
    "views": {
        **_ORIGIN,
        "view": pa.int32(),
        "background": pa.string(),
        "azimuth": pa.float64(),
        "elevation": pa.float64(),
        "checksum": pa.string(),
    },
    "grids": {**_ORIGIN, "checksum": pa.string()},
}
_PAYLOAD: dict[Part, tuple[str, ...]] = {
    "views": ("rgb", "geometry", "intrinsics", "world_to_camera"),
    "grids": ("occupancy",),
}


def view_row(view: View, background: Background) -> Row:
    return {"background": background} | _with_checksum(
        rgb=encode_rgb(view.rgb, background),
        geometry=encode_geometry(view),
        intrinsics=view.intrinsics.astype("<f8").tobytes(),
        world_to_camera=view.world_to_camera.astype("<f8").tobytes(),
    )


def grid_row(occupancy: Bool[np.ndarray, "128 128 128"]) -> Row:
    return _with_checksum(occupancy=zstandard.compress(np.packbits(occupancy).tobytes()))


def _with_checksum(**payload: bytes) -> Row:
    return {**payload, "checksum": hashlib.sha256(b"".join(payload.values())).hexdigest()[:16]}


def write_shard(folder: Path, part: Part, rows: list[Row]) -> None:
    columns = _COLUMNS[part] | dict.fromkeys(_PAYLOAD[part], pa.large_binary())
    schema = pa.schema(columns, metadata={"format_version": str(FORMAT_VERSION)})
    name = fingerprint([row["key"] for row in rows])
    with (
        replacing(folder / part / f"{name}.arrow") as partial,
        pa.OSFile(str(partial), "wb") as file,
        pa.ipc.new_file(file, schema) as writer,
    ):
        writer.write_table(pa.Table.from_pylist(rows, schema))


def index_shards(folder: Path, part: Part) -> pd.DataFrame:
    """Return every stored row of a part, with its `shard` and `row` in place of its payload."""
    columns = list(_COLUMNS[part])
    schema = pa.schema({**_COLUMNS[part], "shard": pa.string(), "row": pa.int32()})
    tables = [schema.empty_table()]
    for path in sorted(folder.glob(f"{part}/[!.]*.arrow")):
        table = Shard(path).table
        rows = pa.array(range(len(table)), pa.int32())
        # `take` copies, which lets go of the file's mapping: a process may hold only so many.
        table = table.select(columns).take(rows)
        table = table.append_column("shard", pa.repeat(f"{part}/{path.name}", len(rows)))
        tables.append(table.append_column("row", rows))
    return pa.concat_tables(tables).to_pandas()


class Shard:
    """A shard, mapped into memory."""

    def __init__(self, path: Path) -> None:
        try:
            with pa.memory_map(str(path)) as file:
                self.table = pa.ipc.open_file(file).read_all()
        except (pa.ArrowInvalid, OSError) as error:
            raise ShapeHDError(
                f"{path} is missing or damaged: delete it, and run `shapehd dataset` again"
            ) from error
        check_format(path, self.table.schema.metadata[b"format_version"].decode(), FORMAT_VERSION)

    def view(self, row: int) -> View:
        rgb, geometry, intrinsics, pose = (self._bytes(name, row) for name in _PAYLOAD["views"])
        return View(
            decode_rgb(rgb),
            *decode_geometry(geometry),
            np.frombuffer(intrinsics, "<f8").reshape(3, 3).copy(),
            np.frombuffer(pose, "<f8").reshape(4, 4).copy(),
        )

    def occupancy(self, row: int) -> Bool[np.ndarray, "128 128 128"]:
        bits = np.frombuffer(zstandard.decompress(self._bytes("occupancy", row)), np.uint8)
        return np.unpackbits(bits).view(bool).reshape((GRID_SIZE,) * 3)

    def _bytes(self, column: str, row: int) -> bytes:
        return self.table[column][row].as_py()
