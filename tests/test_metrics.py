import numpy as np
import pandas as pd
import pytest
import scipy.io
import trimesh

from shapehd.evaluation.baselines import mean_shape
from shapehd.evaluation.metrics import THRESHOLDS, align, iou_sweep
from shapehd.evaluation.scoring import cut_sweeps
from shapehd.voxelize.clouds import chamfer, surface_points


def block(*sides):
    grid = np.zeros((128,) * 3, np.float32)
    grid[tuple(slice(*side) for side in sides)] = 1
    return grid


def test_two_cubes_offset_by_half_a_side_have_an_iou_of_a_third():
    a, b = np.zeros((2, 32, 32, 32))
    a[0:8, :8, :8], b[4:12, :8, :8] = 1, 0.255
    sweep = iou_sweep(b, a)
    assert sweep[THRESHOLDS <= 0.25] == pytest.approx(1 / 3)
    assert not sweep[THRESHOLDS > 0.25].any()


def test_alignment_takes_out_position_and_size_but_not_proportions():
    cube = align(block((0, 40), (8, 48), (80, 120)))
    assert cube == pytest.approx(1)
    # 9 pooled cells of 17 span half of the cube.
    slab = align(block((0, 68), (0, 68), (40, 76)))
    assert iou_sweep(slab, cube) == pytest.approx(0.5)


def test_chamfer_sums_both_unsquared_means():
    assert chamfer(np.array([(0, 0, 0), (3, 0, 0)]), np.array([(0, 4, 0)])) == (4 + 5) / 2 + 4


def test_an_empty_prediction_scores_badly():
    empty, cube, random = block((0, 0)), block(*[(30, 90)] * 3), np.random.default_rng(0)
    assert not iou_sweep(align(empty), align(cube)).any()
    assert chamfer(surface_points(empty, random), surface_points(cube, random)) > 1


def test_the_threshold_comes_from_validation_even_where_another_would_score_higher():
    def table(best):
        sweep = np.where(np.isclose(THRESHOLDS, best), 0.9, 0.2)
        return pd.DataFrame([{"method": "m", "input": "image", "sweep": sweep}])

    scores = cut_sweeps(table(best=0.3), validation=table(best=0.1))
    assert scores[["threshold", "iou"]].to_numpy().tolist() == [[0.1, 0.2]]


def test_the_mean_shape_is_of_the_categorys_training_shapes(data):
    own = data.shapes.query("category == 'jig' and split == 'train'").shape_id
    assert 0 < len(own) < 3
    assert (mean_shape(data, "jig") == np.mean([data.occupancy(s) for s in own], axis=0)).all()


def test_scores_match_the_official_scripts(real_data):
    def read(name):
        if name.endswith(".binvox"):
            return trimesh.load(real_data / name).matrix
        arrays = scipy.io.loadmat(real_data / name)
        return next(array for key, array in arrays.items() if key.startswith("voxel")).squeeze()

    random = np.random.default_rng(0)
    for pair in pd.read_csv(real_data / "pix3d-protocol.csv").itertuples():
        grids = read(pair.prediction), read(pair.truth)
        assert iou_sweep(*map(align, grids)).max() == pytest.approx(pair.iou, abs=0.0001)
        draws = [chamfer(*(surface_points(grid, random) for grid in grids)) for _ in range(4)]
        assert np.mean(draws) == pytest.approx(pair.chamfer, abs=3 * pair.chamfer_sd)
