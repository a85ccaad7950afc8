"""Shards are immutable Arrow files of views or of grids.

Each carries a `Record` of every shape's inputs, so the shards alone say which work is done.
A shard of `skips` has records and no rows. One of `probes` has what a first reading of each mesh
found, before any view or grid is made.
"""

import hashlib
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import zstandard
from jaxtyping import Bool, UInt8
from pydantic_core import to_json

from shapehd.errors import ShapeHDError
from shapehd.files import check_format, replacing
from shapehd.geometry.cameras import FOV
from shapehd.geometry.frames import GRID_SIZE
from shapehd.progress import say
from shapehd.seeds import fingerprint
from shapehd.store.view import (
    Background,
    View,
    decode_geometry,
    decode_rgb,
    encode_geometry,
    encode_rgb,
)

FORMAT_VERSION = 1

Part = Literal["views", "grids"]
PARTS: tuple[Part, ...] = get_args(Part)
Work = Part | Literal["probes"]
Kind = Work | Literal["skips"]
Row = dict[str, Any]

VIEW_COLUMNS = pa.schema(
    {
        "shape_id": pa.string(),
        "view": pa.int32(),
        "background": pa.string(),
        "azimuth": pa.float64(),
        "elevation": pa.float64(),
        "fov": pa.float64(),
        "roll": pa.float64(),
    }
)
CAMERA_COLUMNS = ["azimuth", "elevation", "roll", "fov"]
"""These columns are the arguments of `Camera`, in order."""
PAPER_CAMERA = {"fov": FOV, "roll": 0.0}
"""The files of release 0.1 lack these columns, and are read as having these values."""
_PAYLOAD = {"views": ("rgb", "geometry", "intrinsics", "world_to_camera"), "grids": ("occupancy",)}
_PAYLOAD |= {"probes": ("descriptor",)}


class DamagedShardError(ShapeHDError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is missing or damaged: delete it, and run `shapehd dataset` again"
        )


@dataclass(slots=True)
class Record:
    """A record gives the provenance and location of one shape's rows in a shard."""

    shape_id: str
    key: str
    """The key is a fingerprint of the settings that the shape was built with."""
    inputs: dict[str, tuple[str, str] | None]
    """Each file that was read or looked for, relative to the mesh, has a stamp and a digest."""
    rows: int = 0
    checksum: str = ""
    triangles: int = 0
    signature: list[float] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    axes: str = ""
    """These are the file's up and front, as `UP,FRONT`."""
    repairs: str = ""
    revision: int = 0
    """This is the revision of the parsers that read the mesh, or for a probe the one it needs."""
    reason: str = ""
    """A skipped shape has a reason."""
    shard: str = ""
    row: int = 0
    """The shard's name and the shape's first row are filled in when the shard is read."""


def view_row(view: View, background: Background) -> Row:
    return {"background": background} | _with_checksum(
        rgb=encode_rgb(view.rgb, background),
        geometry=encode_geometry(view),
        intrinsics=view.intrinsics.astype("<f8").tobytes(),
        world_to_camera=view.world_to_camera.astype("<f8").tobytes(),
    )


def grid_row(occupancy: Bool[np.ndarray, "128 128 128"]) -> Row:
    return _with_checksum(occupancy=zstandard.compress(np.packbits(occupancy).tobytes()))


def probe_row(descriptor: bytes) -> Row:
    return _with_checksum(descriptor=descriptor)


def _with_checksum(**payload: bytes) -> Row:
    return {**payload, "checksum": _checksum(*payload.values())}


def _checksum(*payload: bytes) -> str:
    return hashlib.sha256(b"".join(payload)).hexdigest()[:16]


def write_shard(folder: Path, kind: Kind, shapes: Sequence[tuple[Record, list[Row]]]) -> Path:
    for record, rows in shapes:
        record.rows, record.checksum = len(rows), fingerprint([row["checksum"] for row in rows])
    records = to_json([record for record, _ in shapes], exclude={"__all__": {"shard", "row"}})
    columns = [*VIEW_COLUMNS] if kind == "views" else [VIEW_COLUMNS.field("shape_id")]
    columns += [
        ("checksum", pa.string()),
        *((n, pa.large_binary()) for n in _PAYLOAD.get(kind, ())),
    ]
    metadata = {"format_version": str(FORMAT_VERSION), "records": records, "of": _checksum(records)}
    schema = pa.schema(columns, metadata=metadata)
    rows = [row | {"shape_id": record.shape_id} for record, rows in shapes for row in rows]
    path = folder / kind / f"{metadata['of']}.arrow"
    with (
        replacing(path) as partial,
        partial.open("wb") as file,
        pa.ipc.new_file(file, schema) as writer,
    ):
        writer.write_table(pa.Table.from_pylist(rows, schema))
    return path


def shard_paths(folder: Path, kind: Kind) -> list[Path]:
    return sorted(folder.glob(f"{kind}/[!.]*.arrow"))


def read_records(folder: Path, kind: Kind) -> Iterator[Record]:
    """Yield the records of all the shards of a kind. A damaged shard's work counts as not done."""
    for path in shard_paths(folder, kind):
        try:
            records = json.loads(_read(path).schema.metadata[b"records"])
        except DamagedShardError:
            say(f"{path} is damaged, so it is not used")
            continue
        shard, row = f"{kind}/{path.name}", 0
        for fields in records:
            yield Record(**fields, shard=shard, row=row)
            row += fields["rows"]


def _read(path: Path) -> pa.Table:
    """Map a shard into memory."""
    try:
        with pa.memory_map(str(path)) as file:
            table = pa.ipc.open_file(file).read_all()
        metadata = table.schema.metadata or {}
        check_format(path, metadata[b"format_version"].decode(), FORMAT_VERSION)
        if _checksum(metadata[b"records"]).encode() != metadata[b"of"]:
            raise DamagedShardError(path)
        table.validate(full=True)  # Damaged offsets would lead outside the file.
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise DamagedShardError(path) from error
    return table


class Shard:
    """An open shard verifies each row's checksum as the row is read."""

    def __init__(self, path: Path) -> None:
        self.path, self.table = path, _read(path).replace_schema_metadata()
        if "azimuth" in self.table.schema.names and "fov" not in self.table.schema.names:
            for name, value in PAPER_CAMERA.items():
                self.table = self.table.append_column(name, pa.repeat(value, len(self.table)))

    def view(self, row: int) -> View:
        return View(**self.view_arrays(row, ("rgb", "normal")))

    def view_arrays(self, row: int, wanted: Collection[str]) -> dict[str, np.ndarray]:
        """Return a view's camera matrices, and decode only the images that `wanted` needs."""
        rgb, geometry, intrinsics, pose = self._payload("views", row)
        arrays = {
            "intrinsics": np.frombuffer(intrinsics, "<f8").reshape(3, 3).copy(),
            "world_to_camera": np.frombuffer(pose, "<f8").reshape(4, 4).copy(),
        }
        if "rgb" in wanted:
            arrays["rgb"] = decode_rgb(rgb)
        if not {"ray_depth", "normal", "silhouette"}.isdisjoint(wanted):
            arrays |= decode_geometry(geometry, with_normal="normal" in wanted)
        return arrays

    def grid_bits(self, row: int) -> UInt8[np.ndarray, "128 128 16"]:
        bits = np.frombuffer(zstandard.decompress(self._payload("grids", row)[0]), np.uint8)
        return bits.reshape(GRID_SIZE, GRID_SIZE, -1)

    def descriptor(self, row: int) -> bytes:
        return self._payload("probes", row)[0]

    def _payload(self, part: Work, row: int) -> list[bytes]:
        payload = [self.table[column][row].as_py() for column in _PAYLOAD[part]]
        if _checksum(*payload) != self.table["checksum"][row].as_py():
            raise DamagedShardError(self.path)
        return payload


@lru_cache(maxsize=8192)
def open_shard(folder: Path, name: str) -> Shard:
    return Shard(folder / name)
