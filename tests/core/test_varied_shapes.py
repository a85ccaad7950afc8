import numpy as np
import pytest

from shapehd.geometry.frames import to_world
from shapehd.samples.meshes import VARIED, write_samples
from shapehd.samples.varied.draw import Draw
from shapehd.samples.varied.solids import ROUND, SQUARE, cushion, shell, sweep
from shapehd.voxelize.components import is_one_piece
from shapehd.voxelize.solid import voxelize


def volume(triangles):
    return abs(np.linalg.det(triangles).sum() / 6)


def test_the_primitives_enclose_their_volumes():
    assert volume(sweep([(0, 0, 0), (1, 2, 2)], SQUARE * (0.1, 0.2))) == pytest.approx(0.24)
    assert volume(sweep([(0, 0, 0), (0, 2, 0)], ROUND)) == pytest.approx(16 * np.tan(np.pi / 8))
    assert volume(cushion((1, 2, 3), (2, 1, 3), 0.01)) == pytest.approx(6, rel=1e-3)
    assert volume(shell(lambda u, v: np.stack([u, 3 * v, u * 0 + 1], -1), 0.02)) == pytest.approx(
        0.12
    )


@pytest.mark.parametrize("category", VARIED)
def test_shapes_are_whole_and_all_differ(category):
    grids = []
    for seed in range(24):
        parts = VARIED[category][0](Draw(np.random.default_rng(seed)))
        triangles = np.concatenate([solid for solid, _ in parts])
        assert np.isfinite(triangles).all() and len(triangles) < 6000
        grids.append(voxelize(to_world(triangles, "y", "-z")))
    assert np.mean(list(map(is_one_piece, grids))) > 0.9
    assert len({grid.tobytes() for grid in grids}) == len(grids)


def test_the_varied_shapes_lie_beside_the_simple_ones(tmp_path):
    simple, varied = write_samples(tmp_path, 2), write_samples(tmp_path, 10, varied=True)
    assert {source.category for source in varied} == set(VARIED)
    assert len(list(tmp_path.glob("*/*.ply"))) == len(simple) + len(varied)
    assert sum(source.category == "chair" for source in varied) == 10
