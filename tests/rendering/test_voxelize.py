import itertools
import zipfile

import numpy as np
import pytest
import trimesh
from helpers import box, lopsided
from scipy.io import savemat

import shapehd
from shapehd.config import SourceConfig
from shapehd.geometry.frames import to_world
from shapehd.meshes.formats.obj import read_obj
from shapehd.meshes.reader import Reader
from shapehd.meshes.sources import find_sources
from shapehd.meshes.tree import Tree
from shapehd.voxelize.files import write_binvox
from shapehd.voxelize.fill import fill, unpack
from shapehd.voxelize.picture import draw_grid
from shapehd.voxelize.solid import surface_cells, voxelize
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
    # Across the middle of the grid, where one word of bits ends and the next begins.
    cells = unpack(surface_cells(triangle[None] + 60))[60:68, 60:68, 60:68]
    assert (cells == slow_surface_cells(triangle, 8)).all()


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
    assert voxelize(sphere[np.arange(len(sphere)) % 160 > 0]).sum() > 0.999 * voxelize(sphere).sum()
    cup = voxelize(sphere[sphere[:, :, 1].max(axis=1) < 0.1])
    assert not cup[64, 40:, 64].any()


def test_the_gaps_between_slats_stay_open():
    slats = [box((x, -0.2, -0.2), (x + 0.02, 0.2, 0.2)) for x in np.arange(-0.3, 0.3, 0.05)]
    ends = [box((-0.3, y, -0.2), (0.3, y + 0.02, 0.2)) for y in (-0.2, 0.18)]
    apart = np.any([voxelize(part) for part in slats + ends], axis=0)
    assert (voxelize(np.concatenate(slats + ends)) == apart).all() and not apart[30:90, 64].all()


def slow_fill(grid):
    def walk(cell, step):
        while min(cell := tuple(np.add(cell, step))) >= 0 and max(cell) < len(grid):
            yield cell

    steps = [step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)]
    hidden = np.zeros_like(grid)
    for cell in map(tuple, np.argwhere(~grid)):
        clear = [step for step in steps if not any(grid[at] for at in walk(cell, step))]
        hidden[cell] = len(clear) <= 1 and all(np.abs(step).sum() > 1 for step in clear)
    solid = grid | hidden
    for cell, step in itertools.product(np.argwhere(hidden), np.eye(3, dtype=int)):
        way = list(walk(cell, step))[:9]
        end = next((index for index, at in enumerate(way) if grid[at] or hidden[at]), None)
        if end and hidden[way[end]]:
            solid[tuple(np.transpose(way[:end]))] = True
    return solid, hidden


@pytest.mark.parametrize("seed", range(3))
def test_the_fill_is_that_of_a_slow_twin(seed):
    grid, place = np.zeros((128,) * 3, bool), np.s_[3:15, 116:128, 57:69]
    grid[place] = np.random.default_rng(seed).random((12,) * 3) < 0.35
    expected, hidden = slow_fill(grid[place])
    assert hidden.any()
    filled = unpack(fill(np.packbits(grid, axis=2, bitorder="little").view(np.uint64)))
    assert (filled[place] == expected).all() and filled.sum() == expected.sum()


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
    header = b"#binvox 1\ndim 128 128 128\ntranslate -0.5 -0.5 -0.5\nscale 1\ndata\n"
    assert (tmp_path / "a.binvox").read_bytes().startswith(header)


def test_every_kind_of_grid_file_loads(tmp_path):
    grid = np.random.default_rng(0).random((6, 6, 6)) < 0.5
    write_binvox(tmp_path / "a.BINVOX", grid)
    savemat(tmp_path / "a.mat", {"voxel": grid, "size": 6})
    np.savez(tmp_path / "a.npz", level=0.3, anything=grid[None].astype(float))
    np.save(tmp_path / "a.npy", grid.astype(np.uint8))
    assert [(shapehd.load_grid(path) == grid).all() for path in tmp_path.iterdir()] == [True] * 4


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float16, np.float64])
def test_a_grid_of_0_to_255_is_read_as_occupancies(tmp_path, dtype):
    grid = np.resize(np.array([0, 51, 204], dtype), (3, 3, 3))
    savemat(tmp_path / "a.mat", {"voxel": grid})
    np.save(tmp_path / "a.npy", grid)
    for path in tmp_path.iterdir():
        assert shapehd.load_grid(path)[0, 0] == pytest.approx([0, 0.2, 0.8])


def test_other_files_in_an_npz_are_ignored(tmp_path):
    np.savez(tmp_path / "a.npz", occupancy=np.ones((4, 4, 4), bool), note="made by hand")
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("README.txt", "x")
    assert shapehd.load_grid(tmp_path / "a.npz").sum() == 64


def write_header_of_500_gigabytes(path):
    header = {"descr": "<U1000", "fortran_order": False, "shape": (512, 512, 512)}
    with zipfile.ZipFile(path, "w") as archive, archive.open("occupancy.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.binvox", lambda p: p.write_text("#binvox 1\ndim 2 2 2\ndata\nab"), "not as many"),
        ("a.binvox", lambda p: p.write_text("#binvox 1\ndim 999 999 999\ndata\n"), "limit"),
        ("a.mat", lambda p: p.write_text("nonsense"), "cannot read"),
        ("a.npz", lambda p: np.savez(p, a=np.ones((2, 2, 2)), b=np.ones((3, 3, 3))), "one array"),
        ("a.npy", lambda p: np.save(p, np.full((2, 2, 2), -3.0)), "0 to 1"),
        ("a.npy", lambda p: np.save(p, np.full((2, 2, 2), 3)), "0 to 255"),
        ("a.npy", lambda p: np.save(p, np.full((2, 2, 2), 300)), "0 to 255"),
        ("a.npz", write_header_of_500_gigabytes, "one array of numbers"),
        ("a.npy", lambda p: np.save(p, np.full((2, 2, 2), None)), "cannot read"),
    ],
)
def test_a_bad_grid_file_says_why(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(shapehd.ShapeHDError, match=message):
        shapehd.load_grid(tmp_path / name)


def test_a_picture_from_the_front_has_plus_x_on_the_left_and_plus_y_on_top():
    grid = np.zeros((128,) * 3, bool)
    grid[70:100, 80:100, 60:70] = True
    rows, columns = bounds((draw_grid(grid, 0.5, 0, 0) < 255).any(axis=2))
    assert rows.stop < 96 and columns.stop < 96


def test_grids_agree_with_shapenets_own(real_data):
    root, scores = real_data / "shapenet/ShapeNetCore.v2", []
    for source in find_sources(Tree(root), SourceConfig()).sources:
        path = (root / source.path).with_suffix(".solid.binvox")
        theirs = shapehd.load_grid(path)
        assert (theirs == trimesh.load(path).matrix).all()
        translate, scale = (np.float64(n.split()[1:]) for n in path.read_bytes().split(b"\n")[2:4])
        triangles = read_obj(Reader(Tree(root), source.path), materials=False).triangles
        ours = voxelize(((triangles - translate) / scale).clip(1e-4, 1 - 1e-4) - 0.5)
        scores.append((ours & theirs).sum() / (ours | theirs).sum())
    assert len(scores) == 20 and np.median(scores) >= 0.88
