import json
import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import shapehd_cli
from PIL import Image
from scipy.ndimage import binary_dilation

import shapehd
from shapehd.geometry.cameras import intrinsics, unproject, world_to_camera
from shapehd.geometry.frames import to_cells
from shapehd.store.shards import Record, Shard, view_row, write_shard
from shapehd.store.view import View


@pytest.mark.parametrize("covered", [0, 0.3])
def test_a_view_comes_back_from_its_shard(tmp_path, covered):
    random = np.random.default_rng(0)
    seen = random.random((256, 256)) < covered
    normal = random.normal(size=(256, 256, 3))
    normal *= seen[..., None] / np.linalg.norm(normal, axis=2, keepdims=True)
    rgb = random.integers(256, size=(256, 256, 3), dtype=np.uint8)
    ray_depth = random.uniform(1.7, 2.7, seen.shape) * seen
    view = View(rgb, ray_depth, normal, intrinsics(), world_to_camera(10, 20))
    path = write_shard(tmp_path, "views", [(Record("a", "", {}), [view_row(view, "white")])])

    stored = Shard(path).view(0)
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


def test_an_export_is_ordinary_files_that_agree_with_each_other(project, data, tmp_path):
    words = ["export", tmp_path / "out", "hook"]
    assert shapehd_cli(*words, cwd=project).stdout.startswith("3 shapes")
    folder = tmp_path / "out/hook/1.OBJ"
    grid, cameras = shapehd.load_grid(folder / "grid.binvox"), (folder / "cameras.json").read_text()
    assert (grid == data.occupancy("hook/1.OBJ")).all()
    assert (np.array(Image.open(folder / "04_rgb.png")) == data.view("hook/1.OBJ", 4).rgb).all()

    camera = json.loads(cameras)["views"][4]
    z_depth = np.array(Image.open(folder / "04_z_depth.png")) / json.loads(cameras)["depth_steps"]
    rows, columns = z_depth.nonzero()
    rays = np.linalg.inv(camera["intrinsics"]) @ [columns + 0.5, rows + 0.5, np.ones(len(rows))]
    points = np.linalg.inv(camera["world_to_camera"]) @ [*rays * z_depth[rows, columns], rays[2]]
    assert grid[tuple(to_cells(points[:3]).astype(int))].mean() > 0.95
