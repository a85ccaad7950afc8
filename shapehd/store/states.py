"""Writing a new state of the dataset, and clearing out the old ones."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from shapehd.errors import DamagedFileError, ShapeHDError
from shapehd.files import read_manifest, replacing, write_json
from shapehd.meshes.layouts import Source
from shapehd.seeds import fingerprint
from shapehd.store.dataset import MANIFEST, STATE_MANIFEST, Dataset
from shapehd.store.shards import (
    FORMAT_VERSION,
    PARTS,
    VIEW_COLUMNS,
    Record,
    Shard,
    Work,
    read_records,
    shard_paths,
)
from shapehd.store.splits import LEDGER_COLUMNS, GivenSplits, leaks, update_ledger

_LEDGER = "splits.parquet"
_ABSENT = Record("", "", {})
_SHAPES_AT_A_TIME = 1024


def read_ledger(folder: Path) -> pd.DataFrame:
    """Return the split of every shape that the dataset has ever had."""
    with suppress(FileNotFoundError, ValueError):
        return pd.read_parquet(folder / _LEDGER)
    # The ledger is missing or damaged, and every state has the splits of its own shapes.
    states = (Dataset.if_whole(folder, path.name) for path in sorted(folder.glob("states/*")))
    splits = {s.shape_id: s.split for data in states if data for s in data.shapes.itertuples()}
    if not splits and (folder / _LEDGER).exists():
        raise ShapeHDError(f"{folder / _LEDGER} is damaged: delete it to draw the splits again")
    records = (record for part in PARTS if splits for record in read_records(folder, part))
    rows = {r.shape_id: (r.shape_id, splits.get(r.shape_id), "", r.signature) for r in records}
    return pd.DataFrame(rows.values(), columns=LEDGER_COLUMNS).dropna()


def commit_state(
    folder: Path,
    sources: Sequence[Source],
    made: Mapping[Work, Mapping[str, Record]],
    skipped: Mapping[str, str],
    given: GivenSplits | None,
) -> Dataset:
    """Write a state with these sources, and make it the current one in a single rename.

    A shape that would give a held-out one away joins the `skipped`, which map paths to reasons.
    """
    with suppress(FileNotFoundError, DamagedFileError):
        read_manifest(folder / MANIFEST, FORMAT_VERSION)  # A later release's is left alone.
    sources = sorted(sources, key=lambda source: source.shape_id)
    views, grids = ([made[part].get(s.shape_id, _ABSENT) for s in sources] for part in PARTS)
    either = [grid if grid.rows else view for view, grid in zip(views, grids, strict=True)]
    table = pd.DataFrame(
        {
            "shape_id": [source.shape_id for source in sources],
            "category": [source.category for source in sources],
            "source": [source.path for source in sources],
            "model": [source.model for source in sources],
            "signature": [record.signature for record in either],
            "triangles": [record.triangles for record in either],
            "missing_files": [len(record.missing) for record in views],
            "missing_names": ["\n".join(record.missing) for record in views],
            "axes": [r.axes or f"{s.up},{s.front}" for s, r in zip(sources, either, strict=True)],
            "turned": [source.axes == "found" for source in sources],
            "repairs": [v.repairs or g.repairs for v, g in zip(views, grids, strict=True)],
            "views": [record.rows for record in views],
            "has_grid": [record.rows > 0 for record in grids],
        }
        | {
            f"{name}_{field}": [getattr(record, field) for record in records]
            for name, records in (("view", views), ("grid", grids))
            for field in ("shard", "row", "checksum")
        }
    )
    ledger = update_ledger(read_ledger(folder), table, given)
    table = table.join(ledger.set_index("shape_id")[["split", "group"]], on="shape_id")
    reasons = table.shape_id.map(leaks(ledger))
    skipped = {**skipped, **dict(zip(table.source[reasons.notna()], reasons.dropna(), strict=True))}
    if (table := table[reasons.isna()].reset_index(drop=True)).empty:
        raise ShapeHDError(f"no mesh is usable: {reasons.iloc[0]}")

    public = ["shape_id", "category", "split", "source", "group", "views", "has_grid", "triangles"]
    tables = {
        "shapes": table[[*public, "missing_files", "missing_names", "axes", "turned", "repairs"]],
        "places": table[["shape_id", "views", *table.filter(regex="^(view|grid)_")]],
        "skipped": pd.DataFrame(sorted(skipped.items()), columns=["source", "reason"], dtype=str),
    }
    content = table[["shape_id", "category", "split", "view_checksum", "grid_checksum"]]
    content_id = fingerprint(content.to_csv(index=False))
    name = fingerprint(content_id, [part.to_csv(index=False) for part in tables.values()])
    state = folder / "states" / name
    if not Dataset.if_whole(folder, name):
        for title, part in tables.items():
            _write_table(state / f"{title}.parquet", part)
        _write_views(state / "views.parquet", folder, tables["places"])
        write_json(state / STATE_MANIFEST, {"format_version": FORMAT_VERSION, "id": content_id})
    _write_table(folder / _LEDGER, ledger[LEDGER_COLUMNS])
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, "state": name})
    return Dataset(folder)


def prune(data: Dataset, keep: Collection[str]) -> int:
    """Delete the states but this and `keep`, and the shards that only they use. Returns bytes."""
    used, freed = set[str](), 0
    for state in (data.folder / "states").iterdir():
        if state.name in (data.state, *keep):
            places = Dataset(data.folder, state.name).places
            used |= {*places.view_shard, *places.grid_shard}
        else:
            (state / STATE_MANIFEST).unlink(missing_ok=True)  # First, so that no half is left.
            shutil.rmtree(state)
    for part in PARTS:
        for path in shard_paths(data.folder, part):
            if f"{part}/{path.name}" not in used:
                freed += path.stat().st_size
                path.unlink()
    return freed


def _write_table(path: Path, table: pd.DataFrame) -> None:
    with replacing(path) as partial:
        table.to_parquet(partial, index=False)


def _write_views(path: Path, folder: Path, places: pd.DataFrame) -> None:
    columns = lru_cache(64)(lambda name: Shard(folder / name).table.select(VIEW_COLUMNS.names))
    places = places[places.views > 0]
    with replacing(path) as partial, pq.ParquetWriter(partial, VIEW_COLUMNS) as writer:
        for start in range(0, len(places), _SHAPES_AT_A_TIME):
            shapes = places.iloc[start : start + _SHAPES_AT_A_TIME].itertuples()
            parts = [
                columns(shape.view_shard).slice(shape.view_row, shape.views) for shape in shapes
            ]
            writer.write_table(pa.concat_tables(parts).combine_chunks())
