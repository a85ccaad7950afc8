import copy
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from torch.utils.data import DataLoader

import shapehd
from shapehd.geometry.cameras import Camera
from shapehd.geometry.voxel_surface import VoxelSurface
from shapehd.meshes.layouts import Source
from shapehd.store import shards
from shapehd.store.shards import PARTS, Record, grid_row, read_records, view_row, write_shard
from shapehd.store.states import commit_state
from shapehd.store.view import View

CENTRES = (np.moveaxis(np.indices((128,) * 3), 0, -1) + 0.5) / 128 - 0.5
MIDDLE, RADIUS = np.array([0.1, -0.05, 0.02]), 0.3
SPHERE = np.linalg.norm(CENTRES - MIDDLE, axis=-1) < RADIUS
LOW, HIGH = np.array([-64, -10, 3]) / 128, np.array([16, 30, 23]) / 128
BOX = ((CENTRES > LOW) & (CENTRES < HIGH)).all(axis=-1)


def surface_of(grid):
    return VoxelSurface(np.packbits(grid, axis=2))


def box_distance(points):
    beyond = np.abs(points - (LOW + HIGH) / 2) - (HIGH - LOW) / 2
    return np.linalg.norm(beyond.clip(min=0), axis=-1) + beyond.max(axis=-1).clip(max=0)


def write_boxes(workspace, parts=PARTS):
    """Write five boxes, whose three views have their shape's and their own number as a colour."""
    folder, ray_depth = workspace / "dataset", np.pad(np.full((6, 56), 2.0), ((50, 200), (0, 200)))
    normal = (ray_depth > 0)[..., None] * (0, 0.6, -0.8)
    sources = [Source(f"box/{n}", "box", f"box/{n}.off", "y", "-z") for n in range(5)]
    for number, source in enumerate(sources):
        rows = {"grids": [grid_row(BOX)], "views": []}
        for view in range(3):
            camera = Camera(10 * view, 20, 5, 60)
            rgb = np.full((256, 256, 3), (number, view, 7), np.uint8)
            stored = View(rgb, ray_depth, normal, camera.intrinsics, camera.world_to_camera)
            rows["views"].append(view_row(stored, "white") | {"view": view} | asdict(camera))
        for part in parts:
            record = Record(source.shape_id, "", {}, signature=[number] * 10)
            write_shard(folder, part, [(record, rows[part])])
    made = {part: {r.shape_id: r for r in read_records(folder, part)} for part in PARTS}
    commit_state(folder, sources, made, {}, None)
    return shapehd.open_dataset(workspace)


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    return write_boxes(tmp_path_factory.mktemp("boxes") / "workspace")


def test_a_box_has_its_exact_signed_distance_even_at_and_beyond_the_grids_border():
    points = np.random.default_rng(0).uniform(-0.6, 0.6, (5000, 3))
    assert (box_distance(points) < 0).sum() > 30
    np.testing.assert_allclose(surface_of(BOX).signed_distance(points), box_distance(points))


def test_a_sphere_has_its_signed_distance_to_within_a_voxel():
    points = np.random.default_rng(0).uniform(-0.5, 0.5, (5000, 3))
    error = surface_of(SPHERE).signed_distance(points) - (
        np.linalg.norm(points - MIDDLE, axis=1) - RADIUS
    )
    assert np.abs(error).max() < np.sqrt(3) / 2 / 128


def test_signed_distance_agrees_with_a_search_of_every_voxel():
    random = np.random.default_rng(0)
    grid = np.pad(random.random((12, 12, 12)) < 0.6, 58)
    points, region = random.uniform(-0.07, 0.07, (300, 3)), (slice(52, 76),) * 3
    gaps = np.abs(points[:, None] - CENTRES[region].reshape(-1, 3)) - 0.5 / 128
    distances, occupied = np.linalg.norm(gaps.clip(min=0), axis=2), grid[region].ravel()
    expected = distances[:, occupied].min(axis=1) - distances[:, ~occupied].min(axis=1)
    np.testing.assert_allclose(surface_of(grid).signed_distance(points), expected, atol=1e-12)


def test_a_spheres_samples_are_uniform_by_area_with_radial_normals():
    points, normals = surface_of(SPHERE).sample(100_000, np.random.default_rng(0))
    radii = np.linalg.norm(points - MIDDLE, axis=1, keepdims=True)
    assert np.abs(radii - RADIUS).max() < 1 / 128
    radial = (points - MIDDLE) / radii
    assert np.degrees(np.arccos((normals * radial).sum(axis=1).clip(max=1))).mean() < 4
    # A cap of height h has h / 2 of the unit sphere. Raw voxel faces are densest on the diagonals.
    for pole in [(1, 0, 0), (0, 0, -1), np.ones(3) / np.sqrt(3)]:
        assert np.mean(radial @ pole > 0.95) == pytest.approx(0.025, rel=0.07)


def test_a_boxs_samples_lie_on_it_and_share_its_sides_by_area():
    points, normals = surface_of(BOX).sample(20_000, np.random.default_rng(0))
    np.testing.assert_allclose(box_distance(points), 0, atol=1e-12)
    sides = np.isclose(points, HIGH) * 1.0 - np.isclose(points, LOW)
    assert np.abs(sides).mean(axis=0) == pytest.approx(np.array([1, 2, 4]) / 7, abs=0.02)
    away_from_edges = (np.minimum(points - LOW, HIGH - points) > 3 / 128).sum(axis=1) == 2
    np.testing.assert_allclose(normals[away_from_edges], sides[away_from_edges], atol=1e-9)


def test_a_sheet_one_voxel_thick_has_normals_on_both_sides():
    sheet = np.zeros_like(BOX)
    sheet[:, 64] = sheet[:, 66:] = True  # A block lies one voxel above it.
    points, normals = surface_of(sheet).sample(20_000, np.random.default_rng(0))
    for height, up in [(0, -1), (1, 1), (2, -1)]:
        on_side = (points[:, 1] == height / 128) & (np.abs(points).max(axis=1) < 0.47)
        assert normals[on_side].mean(axis=0) == pytest.approx([0, up, 0], abs=1e-9)


def test_a_batch_has_the_documented_tensors(boxes):
    items = boxes.torch_dataset("train", surface_points=50, query_points=401)
    batch = next(iter(DataLoader(items, batch_size=len(items))))
    tensors = {name: value for name, value in batch.items() if torch.is_tensor(value)}
    assert {name: (t.shape[1:], t.dtype) for name, t in tensors.items()} == {
        "view": ((), torch.int64),
        "rgb": ((3, 256, 256), torch.uint8),
        "ray_depth": ((256, 256), torch.float32),
        "normal": ((3, 256, 256), torch.float32),
        "silhouette": ((256, 256), torch.bool),
        "intrinsics": ((3, 3), torch.float32),
        "world_to_camera": ((4, 4), torch.float32),
        "occupancy": ((128, 128, 128), torch.bool),
        "surface_points": ((50, 3), torch.float32),
        "surface_normals": ((50, 3), torch.float32),
        "query_points": ((401, 3), torch.float32),
        "sdf": ((401,), torch.float32),
    }
    ids = boxes.shapes.shape_id[boxes.shapes.split == "train"]
    assert list(zip(batch["shape_id"], batch["view"], strict=True)) == [
        (s, v) for s in ids for v in range(3)
    ]
    assert batch["rgb"][..., 9, 9].tolist() == [[int(s[-1]), v, 7] for s in ids for v in range(3)]
    assert batch["category"] == ["box"] * 9 and (batch["occupancy"].numpy() == BOX).all()
    assert batch["silhouette"][4, 50:56, :56].all() and batch["silhouette"][4].sum() == 6 * 56
    assert batch["normal"][4, :, 52, 3].tolist() == pytest.approx([0, 0.6, -0.8], abs=1e-3)
    assert batch["intrinsics"][4, 0, 0] == pytest.approx(128 * np.sqrt(3))
    np.testing.assert_allclose(batch["sdf"], box_distance(batch["query_points"].numpy()), atol=1e-6)
    assert batch["sdf"][:, :200].std() == pytest.approx(0.02, rel=0.2)
    assert batch["sdf"][:, 200:].mean() > 0.2


def test_a_field_does_not_depend_on_the_others_and_unwanted_images_are_not_decoded(
    boxes, monkeypatch
):
    whole = boxes.torch_dataset("val")[-1]
    for name in whole.keys() - {"shape_id", "category", "view"}:
        alone = boxes.torch_dataset("val", fields=[name])[2]
        assert alone.keys() == {name, "shape_id", "category", "view"}
        assert torch.equal(alone[name], whole[name])
    monkeypatch.delattr(shards, "decode_rgb")
    assert boxes.torch_dataset("val", fields=["ray_depth"])[0]["ray_depth"].max() == 2


def test_a_shapes_item_has_a_fresh_view_each_epoch(boxes):
    items = boxes.torch_dataset("train", per="shape", fields=["rgb"])
    drawn = [items[1] for _ in range(20)]
    assert len(list(items)) == 3 and {item["view"] for item in drawn} == {0, 1, 2}
    assert all(item["rgb"][1, 0, 0] == item["view"] for item in drawn)


@pytest.mark.parametrize(("start", "persistent"), [("fork", False), ("spawn", True)])
def test_points_are_fresh_each_epoch_and_the_same_with_any_workers(boxes, start, persistent):
    def epoch(loader):
        return torch.cat([batch["surface_points"] for batch in loader])

    options = {"fields": ["surface_points", "sdf"], "surface_points": 8, "query_points": 8}
    alone = DataLoader(boxes.torch_dataset("train", **options))
    first, second = epoch(alone), epoch(alone)
    points = torch.cat([first, second]).reshape(-1, 3)
    assert not KDTree(points).query_pairs(1e-6)
    assert not torch.equal(
        epoch(DataLoader(boxes.torch_dataset("train", seed=1, **options))), first
    )

    items = copy.deepcopy(boxes.torch_dataset("train", **options))
    loader = DataLoader(
        items, 2, num_workers=2, multiprocessing_context=start, persistent_workers=persistent
    )
    assert torch.equal(epoch(loader), first) and torch.equal(epoch(loader), second)
    items.set_epoch(1)
    assert torch.equal(epoch(loader), second)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"split": "valid"}, "only in test, train, val"),
        ({"fields": ["depth"]}, "no field 'depth'"),
        ({"per": "category"}, "'view' or 'shape'"),
        ({"query_points": 0}, "query_points must be a positive"),
        ({"query_noise": -1}, "query_noise"),
    ],
)
def test_bad_options_are_explained(boxes, options, fault):
    with pytest.raises(shapehd.ShapeHDError, match=fault):
        boxes.torch_dataset(**{"split": "train"} | options)


def test_shapes_can_be_read_before_any_view_is_rendered(tmp_path):
    data = write_boxes(tmp_path, parts=["grids"])
    item = data.torch_dataset("test", per="shape", fields=["occupancy"])[0]
    assert item.keys() == {"shape_id", "category", "occupancy"}
    with pytest.raises(shapehd.ShapeHDError, match="shapehd render"):
        data.torch_dataset("test")


def test_the_manuals_example_runs(boxes, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/dataset.md").read_text()
    (example,) = re.findall(r"```python\n([^`]*torch_dataset[^`]*)```", page)
    monkeypatch.chdir(boxes.folder.parents[1])
    exec(example, names := {})
    assert names["batch"]["sdf"].shape[1:] == (1024,)
