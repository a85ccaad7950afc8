"""Saved meshes: their surface, their frames and their colours."""

import json

import numpy as np
import pytest
import torch
import trimesh
from helpers import block
from scipy import ndimage

from shapehd import ShapeHDError
from shapehd.geometry.cameras import intrinsics, looking_along, world_to_camera
from shapehd.models.inference.input_views import InputCamera, InputView
from shapehd.models.inference.point_clouds import read_points, scanned_depth
from shapehd.models.lifting.similarity import PointMap, Similarity, true_camera
from shapehd.models.preprocess import Crop
from shapehd.models.refinement.pose_search import Pose
from shapehd.models.shape import Shape
from shapehd.voxelize import picture
from shapehd.voxelize.picture import shade_grid

SEAT, BACK = block((34, 94), (40, 60), (44, 84)), block((34, 94), (60, 100), (74, 84))
RED, BLUE = (200, 30, 30), (30, 30, 200)


def loaded(shape, path, **options):
    shape.save(path, **options)
    return trimesh.load(path, force="mesh")


@pytest.mark.parametrize("suffix", [".glb", ".obj", ".ply", ".stl"])
def test_a_mesh_is_closed_light_and_has_neither_crumbs_nor_cavities(tmp_path, suffix):
    crumb, cavity = block((10, 14), (10, 14), (10, 14)), block((50, 60), (45, 55), (50, 60))
    mesh = loaded(Shape(SEAT + BACK + crumb - cavity, 0.5, None, None), tmp_path / f"a{suffix}")
    mesh.merge_vertices(merge_norm=True)
    assert mesh.is_watertight and mesh.body_count == 1 and len(mesh.faces) <= 5000
    assert mesh.volume == pytest.approx((SEAT + BACK).sum() / 128**3, rel=0.02)
    assert (tmp_path / f"a{suffix}").stat().st_size < (400_000 if suffix == ".obj" else 300_000)


@pytest.mark.parametrize("seed", range(4))
def test_a_tangle_stays_closed_at_any_number_of_faces(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(48,) * 3), 3)
    shape = Shape(np.pad(0.5 + 10 * (noise - 0.01), 40).clip(0, 1).astype("f4"), 0.5, None, None)
    whole = shape.mesh(faces=0)
    assert len(whole.faces) > 10_000
    for faces in (1000, 6000):
        mesh = trimesh.Trimesh(*shape.mesh(faces=faces)[:2], process=False)
        assert 0.8 * faces < len(mesh.faces) <= faces
        assert not (np.unique(mesh.edges_sorted, axis=0, return_counts=True)[1] % 2).any()
        assert mesh.volume == pytest.approx(trimesh.Trimesh(*whole[:2]).volume, rel=0.15)


def test_an_asset_stands_on_the_floor_and_faces_the_viewer(tmp_path):
    mesh = loaded(
        Shape(SEAT + BACK, 0.5, None, None), tmp_path / "a.glb", frame="asset", height=0.9
    )
    np.testing.assert_allclose(mesh.bounds, [[-0.45, 0, -0.3], [0.45, 0.9, 0.3]], atol=0.012)
    assert mesh.bounds[:, 1] == pytest.approx([0, 0.9], abs=1e-6) and mesh.volume > 0
    assert mesh.vertices[mesh.vertices[:, 1] > 0.5, 2].max() < -0.1  # The back is at -Z.

    content = (tmp_path / "a.glb").read_bytes()
    gltf = json.loads(content[20 : 20 + int.from_bytes(content[12:16], "little")])
    (primitive,) = gltf["meshes"][0]["primitives"]
    assert "NORMAL" in primitive["attributes"]
    assert gltf["materials"][primitive["material"]]["pbrMetallicRoughness"]["metallicFactor"] == 0


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.glb", {"frame": "up"}, "the frame is one of"),
        ("a.glb", {"height": 1}, "goes with the asset frame"),
        ("a.glb", {"frame": "asset", "height": np.nan}, "positive"),
        ("a.glb", {"faces": -5}, "at least 100"),
        ("a.glb", {"frame": "camera"}, "finds no camera"),
        ("a.binvox", {"frame": "asset"}, "only a mesh"),
    ],
)
def test_a_bad_option_writes_nothing(tmp_path, name, options, message):
    with pytest.raises(ShapeHDError, match=message):
        Shape(SEAT, 0.5, None, None).save(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_what_is_hidden_takes_the_colour_of_the_part_that_it_belongs_to(tmp_path):
    pose, matrix = world_to_camera(30, 25), intrinsics(256, 256)
    photo, projection = np.full((256, 256, 3), (0, 255, 0), np.uint8), matrix @ pose[:3]
    seat, back = (shade_grid(part, 0.5, projection, 256)[0] for part in (SEAT, BACK))
    photo[seat], photo[back] = RED, BLUE
    sketch = np.zeros((5, 128, 128), np.float32)
    sketch[4] = (seat | back)[::2, ::2]
    camera = InputCamera(pose, matrix, Crop(0, 0, 256), projection / [[256], [256], [1]])
    shape = Shape(SEAT + BACK, 0.5, sketch, photo, lambda: camera)

    vertices, _, colors = shape.mesh()
    for part, color in ((vertices[:, 1] < -0.1, RED), (vertices[:, 1] > 0.08, BLUE)):
        assert (np.abs(colors[part].astype(int) - color).max(axis=1) < 30).mean() > 0.95
    # glTF's colours are linear: sRGB's 200 and 30 are 147 and 3.
    stored = loaded(shape, tmp_path / "a.ply").visual.vertex_colors[:, :3]
    shape.save(tmp_path / "a.glb")
    linear = (
        trimesh.load(tmp_path / "a.glb").geometry["geometry_0"].visual.vertex_attributes["color"]
    )
    assert (linear[(stored == RED).all(axis=1), :3] == (147, 3, 3)).all()
    assert (shape.overlay()[~ndimage.binary_dilation(seat | back)] == (0, 255, 0)).all()
    assert (shape.overlay()[seat & ~back] != RED).any(axis=1).all()


def test_the_true_pose_of_a_sketch_gives_the_true_camera_in_the_maps_unit(data):
    view = data.view(data.shape_ids("train")[0], 1)
    seen = InputView.of_depth(1000 * view.ray_depth, "ray", view.intrinsics[0, 0], 128, "cpu")
    numbers = torch.from_numpy(true_camera(view, view.ray_depth, seen.crop))
    pose = Similarity(
        numbers[3:12].view(1, 3, 3), numbers[12].view(1, 1, 1), numbers[None, None, 13:]
    )
    camera = seen.camera(pose)
    np.testing.assert_allclose(camera.to_camera[:3], 1000 * view.world_to_camera[:3], atol=0.1)

    points = pose(PointMap.from_sketch(seen.maps[None], 1, seen.crop_intrinsics)).points[0].numpy()
    projected = np.c_[points, np.ones(len(points))] @ camera.projection.T
    pixels = (np.indices((128, 128))[::-1].reshape(2, -1).T + 0.5) / 128
    np.testing.assert_allclose(projected[:, :2] / projected[:, 2:], pixels, atol=1e-4)


def test_a_searched_pose_converts_to_a_similarity_and_back():
    pose = Pose(40, -15, 0.02, -0.01, 0.4, 2.1)
    assert Pose.from_similarity(pose.similarity()) == pytest.approx(pose)


def test_a_point_cloud_off_the_axis_becomes_the_depth_map_of_a_camera_that_faces_it():
    axes = looking_along((0.5, -0.2, 1))
    assert axes.T @ axes == pytest.approx(np.eye(3)) and axes[1, 0] == 0
    across = np.mgrid[-0.3:0.3:80j, -0.15:0.15:40j].reshape(2, -1).T
    depth, focal_px, found = scanned_depth(np.c_[across, np.full(len(across), 2)] @ axes.T)
    rows, columns = depth.nonzero()
    assert found == pytest.approx(axes, abs=0.01) and depth[rows, columns] == pytest.approx(
        2, abs=0.01
    )
    assert len(rows) == pytest.approx((np.ptp(rows) + 1) * (np.ptp(columns) + 1), rel=0.05)
    assert 2 * (np.ptp(columns) + 1) / focal_px == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (np.ones((10, 3)), "needs 50 points"),
        (np.ones((99, 3)) * np.arange(1, 100)[:, None], "a few rays"),
        (np.random.default_rng(0).normal(size=(999, 3)), "scanner's frame"),
        (np.random.default_rng(0).normal((0, 0, -9), size=(999, 3)), "scanner's frame"),
    ],
)
def test_a_cloud_that_no_scanner_saw_is_refused(points, message):
    with pytest.raises(ShapeHDError, match=message):
        scanned_depth(points)


def test_a_ply_file_gives_its_readings_or_is_named_as_broken(tmp_path):
    header = "ply\r\nformat ascii 1.0\r\nelement vertex 3\r\n"
    header += "".join(f"property float {axis}\r\n" for axis in "xyz") + "end_header\r\n"
    (path := tmp_path / "a.PLY").write_text(
        header + "1 2 3\r\nnan nan nan\r\n0 0 0\r\n", newline=""
    )
    assert read_points(path).tolist() == [[1, 2, 3]]
    path.write_text("ply\nnonsense")
    with pytest.raises(ShapeHDError, match="no whole PLY file"):
        read_points(path)


def test_skipping_empty_space_changes_no_picture(monkeypatch):
    random, grid = np.random.default_rng(0), np.zeros((128,) * 3, np.float32)
    grid[*random.integers(30, 98, (3, 400))] = 1
    grid[40:90, 60, 40:90] = 0.7
    fast = picture.draw_grid(grid, 0.2)
    monkeypatch.setattr(picture, "_safe_strides", lambda solid: np.zeros(solid.shape, int))
    assert (fast == picture.draw_grid(grid, 0.2)).all() and (fast < 255).mean() > 0.03
