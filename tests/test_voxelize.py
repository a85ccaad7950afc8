import itertools

import numpy as np
import pytest
import trimesh
from helpers import box, lopsided

from shapehd.config import SourceConfig
from shapehd.frames import to_world
from shapehd.meshes.mesh import load_mesh
from shapehd.meshes.sources import find_sources
from shapehd.voxelize.files import write_binvox
from shapehd.voxelize.picture import draw_grid
from shapehd.voxelize.solid import fill_hidden, surface_cells, voxelize
from shapehd.voxelize.surface import bounds, world_mesh


def slow_surface_cells(triangle, size):
    """The separating-axis test with all 13 axes, for every cell."""
    edges = triangle - np.roll(triangle, 1, axis=0)
    crossed = [np.cross(edge, axis) for edge in edges for axis in np.eye(3)]
    axes = np.array([*np.eye(3), np.cross(edges[0], edges[1]), *crossed])
    grid = np.zeros((size,) * 3, bool)
    for cell in itertools.product(range(size), repeat=3):
        spans, reach = (triangle - cell - 0.5) @ axes.T, np.abs(axes).sum(axis=1) / 2
        grid[cell] = ((spans.min(axis=0) <= reach) & (spans.max(axis=0) >= -reach)).all()
    return grid


@pytest.mark.parametrize("seed", range(30))
def test_surface_cells_are_those_of_the_separating_axis_test(seed):
    random = np.random.default_rng(seed)
    triangle = random.uniform(2, 6, 3) + random.normal(size=(3, 3)) * (0.3, 1.5, 5)[seed % 3]
    assert (surface_cells(triangle[None], 8) == slow_surface_cells(triangle, 8)).all()


def test_a_box_fills_exactly_its_cells():
    expected = np.zeros((128,) * 3, bool)
    expected[38:77, 51:103, 65:71] = True  # -0.2 is 38.4 cells from the border, and so on.
    assert (voxelize(box((-0.2, -0.1, 0.01), (0.1, 0.3, 0.05))) == expected).all()


def test_a_sphere_has_its_volume_plus_a_skin():
    # Cells that touch a ball of radius r have the volume of the ball swept by a cell (Steiner).
    r = 0.4 * 128
    grid = voxelize(trimesh.creation.icosphere(5, 0.4).triangles)
    assert grid.sum() == pytest.approx(4 / 3 * np.pi * r**3 + 3 * np.pi * r**2 + 6 * r, rel=0.002)


def test_a_cracked_skin_is_solid_and_a_cup_stays_hollow():
    sphere = trimesh.creation.icosphere(3, 0.3).triangles
    assert voxelize(sphere[5:]).sum() > 0.98 * voxelize(sphere).sum()
    cup = voxelize(sphere[sphere[:, :, 1].max(axis=1) < 0.1])
    assert not cup[64, 40:, 64].any()


@pytest.mark.parametrize("seed", range(5))
def test_the_fill_is_what_no_axis_direction_sees(seed):
    grid = np.random.default_rng(seed).random((12,) * 3) < 0.2
    expected = np.ones_like(grid)
    for axis in range(3):
        expected &= (grid.cumsum(axis) > 0) & np.flip(np.flip(grid, axis).cumsum(axis) > 0, axis)
    assert expected.sum() > grid.sum()
    fill_hidden(grid)
    assert (grid == expected).all()


def test_the_mesh_of_a_grid_is_closed_outward_and_in_place():
    grid = np.zeros((128,) * 3, np.float32)
    grid[0:64, 32:64, 64:80] = 1
    mesh = trimesh.Trimesh(*world_mesh(grid, 0.5))
    np.testing.assert_allclose(mesh.bounds, [(-0.5, -0.25, 0), (0, 0, 0.125)], atol=1e-6)
    assert mesh.is_watertight
    assert mesh.volume == pytest.approx(0.5 * 0.25 * 0.125, rel=0.01)


def test_trimesh_reads_our_binvox(tmp_path):
    grid = voxelize(to_world(lopsided(), "y", "-z"))
    write_binvox(tmp_path / "a.binvox", grid)
    assert (trimesh.load(tmp_path / "a.binvox").matrix == grid).all()


def test_a_picture_from_the_front_has_plus_x_on_the_left_and_plus_y_on_top():
    grid = np.zeros((128,) * 3, bool)
    grid[70:100, 80:100, 60:70] = True
    rows, columns = bounds((draw_grid(grid, 0.5, 0, 0) < 255).any(axis=2))
    assert rows.stop < 96 and columns.stop < 96


def test_grids_agree_with_shapenets_own(real_data):
    root, scores = real_data / "shapenet/ShapeNetCore.v2", []
    for source in find_sources(root, SourceConfig()):
        theirs = trimesh.load((root / source.path).with_suffix(".solid.binvox")).matrix
        # Their grid starts at the box's corner, and the longest side fills it.
        triangles = load_mesh(root, source).triangles.astype(float)
        triangles -= triangles.min(axis=(0, 1))
        ours = voxelize(triangles / triangles.max() * 0.99999 - 0.5)
        scores.append((ours & theirs).sum() / (ours | theirs).sum())
    assert np.median(scores) > 0.85
