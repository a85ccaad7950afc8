import json
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import binary_dilation

import shapehd
from shapehd.camera import intrinsics, unproject, world_to_camera
from shapehd.frames import to_cells
from shapehd.shards import Shard, view_row, write_shard
from shapehd.splits import assign_splits
from shapehd.view import View


def shapes(*sizes):
    return {
        f"{kind}/{index}": str(kind) for kind, size in enumerate(sizes) for index in range(size)
    }


def test_a_tenth_of_each_category_is_tested_and_a_tenth_of_the_rest_validates():
    categories = shapes(100, 300, 600)
    counts = Counter((categories[s], split) for s, split in assign_splits(categories, {}).items())
    assert [counts[kind, "test"] for kind in "012"] == [10, 30, 60]
    assert [counts[kind, "val"] for kind in "012"] == [9, 27, 54]


@settings(derandomize=True)
@given(st.lists(st.integers(1, 12), min_size=1, max_size=6), st.integers(0, 30))
def test_small_sets_get_some_of_each_and_new_shapes_move_none(sizes, more):
    before = assign_splits(shapes(*sizes), {})
    assert len(set(before.values())) == min(sum(sizes), 3)
    after = assign_splits(shapes(*(size + more for size in sizes), more), before)
    assert after.items() >= before.items()


def test_a_categorys_only_shape_is_trained_on():
    splits = assign_splits(shapes(1, 4, 1, 1, 1), {})
    assert {shape_id[0] for shape_id, split in splits.items() if split != "train"} == {"1"}


@pytest.mark.parametrize("covered", [0, 0.3])
def test_a_view_comes_back_from_its_shard(tmp_path, covered):
    random = np.random.default_rng(0)
    seen = random.random((256, 256)) < covered
    normal = random.normal(size=(256, 256, 3))
    normal *= seen[..., None] / np.linalg.norm(normal, axis=2, keepdims=True)
    rgb = random.integers(256, size=(256, 256, 3), dtype=np.uint8)
    ray_depth = random.uniform(1.7, 2.7, seen.shape) * seen
    view = View(rgb, ray_depth, normal, intrinsics(), world_to_camera(10, 20))
    write_shard(tmp_path, "views", [view_row(view, "white") | {"key": "a"}])

    stored = Shard(next(tmp_path.glob("views/*"))).view(0)
    assert (stored.rgb == rgb).all() and (stored.silhouette == seen).all()
    assert np.abs(stored.ray_depth - ray_depth).max() < 0.1 / 128
    assert np.abs(stored.normal - normal).max() < 1e-3
    assert (stored.world_to_camera == view.world_to_camera).all()


def test_the_tables_and_views_are_as_documented(data):
    assert Counter(data.shapes.split) == {"train": 4, "val": 1, "test": 1}
    assert Counter(data.shapes.category) == {"jig": 3, "hook": 3}
    assert "hook/1.OBJ" in set(data.shapes.source)
    assert Counter(data.views.background) == {"white": 12, "hdr": 12, "photo": 12}
    assert data.skipped.source.tolist() == ["jig/broken.ply"]
    view, grid = data.view("hook/1.OBJ", 3), data.occupancy("hook/1.OBJ")
    arrays = [view.rgb, view.ray_depth, view.normal, view.silhouette, grid]
    assert [array.dtype for array in arrays] == ["uint8", "float32", "float32", "bool", "bool"]
    # The file's longest arm runs along x and its shortest along z, which `--up=z` makes y.
    assert np.argsort([np.ptp(cells) for cells in grid.nonzero()]).tolist() == [1, 2, 0]


def test_stored_depth_and_cameras_land_in_the_stored_grids(data):
    for shape_id in data.shapes.shape_id:
        near = binary_dilation(data.occupancy(shape_id), np.ones((3, 3, 3)))
        for index in range(6):
            view = data.view(shape_id, index)
            points = unproject(view.ray_depth, view.intrinsics, view.world_to_camera)
            assert near[tuple(to_cells(points).astype(int).T)].mean() >= 0.999


def test_asking_for_what_is_not_there_says_so(data, tmp_path):
    with pytest.raises(shapehd.ShapeHDError, match="6 views"):
        data.view("hook/1.OBJ", 6)
    with pytest.raises(shapehd.ShapeHDError, match="no shape 'x'"):
        data.occupancy("x")
    with pytest.raises(shapehd.ShapeHDError, match="shapehd dataset"):
        shapehd.open_dataset(tmp_path)


def test_a_copy_opens_but_a_later_format_does_not(data, tmp_path):
    manifest = shutil.copytree(data.folder, tmp_path / "dataset") / "dataset.json"
    assert (
        shapehd.open_dataset(tmp_path).occupancy("jig/0.OBJ") == data.occupancy("jig/0.OBJ")
    ).all()
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(shapehd.ShapeHDError, match="format version 99"):
        shapehd.open_dataset(tmp_path)
