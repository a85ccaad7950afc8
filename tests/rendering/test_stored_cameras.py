"""Views through other cameras, from the builder to the dataset's table, check and export."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import write_lopsided
from PIL import Image
from storing import make_builder

from shapehd.config import make_config
from shapehd.evaluation.dataset_qa.check import find_fault
from shapehd.flows.build.export import export
from shapehd.flows.build.jobs import Job
from shapehd.geometry.cameras import FOV, unproject
from shapehd.meshes.layouts import Source
from shapehd.render.variant import FAST
from shapehd.store.dataset import Dataset
from shapehd.store.shards import CAMERA_COLUMNS, PARTS, read_records, shard_paths
from shapehd.store.states import commit_state


def build(root, number, **render):
    source = Source(f"jig/{number}.obj", "jig", f"jig/{number}.obj", "y", "-z")
    write_lopsided(root / source.path, number)
    config = make_config({"render": {"views": 3, "samples": 1} | render})
    builder = make_builder(root, root / "dataset", config, FAST)
    builder.add(Job(source, PARTS))
    builder.store()
    return source


def commit(folder, sources):
    made = {part: {r.shape_id: r for r in read_records(folder, part)} for part in PARTS}
    return commit_state(folder, sources, made, {}, None)


def test_views_without_camera_columns_mix_with_views_that_have_them(tmp_path, fast_variant):
    folder, old = tmp_path / "dataset", build(tmp_path, 0)
    (table,) = (folder / "states" / commit(folder, [old]).state).glob("views.parquet")
    pq.write_table(pq.read_table(table).drop_columns(["fov", "roll"]), table)
    (shard,) = shard_paths(folder, "views")
    rows = pa.ipc.open_file(shard.read_bytes()).read_all().drop_columns(["fov", "roll"])
    with shard.open("wb") as file, pa.ipc.new_file(file, rows.schema) as writer:
        writer.write_table(rows)
    assert Dataset(folder).views[["fov", "roll"]].to_numpy().tolist() == [[FOV, 0]] * 3

    data = commit(folder, [old, build(tmp_path, 1, fov=70, roll=-20)])
    assert data.views[["fov", "roll"]].to_numpy().tolist() == [[FOV, 0]] * 3 + [[70, -20]] * 3
    for shape_id, views in data.views.groupby("shape_id"):
        assert find_fault(data, shape_id, views[CAMERA_COLUMNS].to_numpy(), True) is None


@pytest.mark.parametrize("fov", [15, 90])
def test_the_narrowest_and_widest_lens_pass_the_check_and_export(tmp_path, fast_variant, fov):
    source = build(tmp_path, 0, fov=fov, roll="[-180,180]", elevation="[0,45]")
    data = commit(tmp_path / "dataset", [source])
    assert find_fault(data, source.shape_id, data.views[CAMERA_COLUMNS].to_numpy(), True) is None

    export(data, tmp_path / "out")
    folder, view = tmp_path / "out" / source.shape_id, data.view(source.shape_id, 2)
    cameras = json.loads((folder / "cameras.json").read_text())
    assert cameras["views"][2]["fov"] == fov
    z_depth = np.array(Image.open(folder / "02_z_depth.png")) / cameras["depth_steps"]
    in_camera = unproject(view.ray_depth, view.intrinsics, np.eye(4))
    np.testing.assert_allclose(z_depth[view.silhouette], in_camera[:, 2], atol=1e-4)
