import numpy as np
import pandas as pd
import plain_scores
import pytest
from helpers import block, box
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from skimage.measure import marching_cubes

import shapehd
from shapehd.evaluation.metrics.bootstrap import estimate, estimate_over_categories, paired
from shapehd.evaluation.metrics.emd import earth_movers
from shapehd.evaluation.metrics.protocol import (
    METRICS,
    THRESHOLDS,
    PreparedGrid,
    fill_cube,
    iou_sweep,
    quantise,
)
from shapehd.evaluation.report.prose import verdict
from shapehd.evaluation.shape_files import read_shape
from shapehd.evaluation.summary import at_thresholds, best_thresholds, mean_curves, summarise
from shapehd.geometry.frames import to_world
from shapehd.voxelize.clouds import Surface, chamfer
from shapehd.voxelize.solid import voxelize

seeded = settings(max_examples=12, deadline=None, derandomize=True)


def scores(prediction, truth, metrics=METRICS, seed=0, official=False):
    a = PreparedGrid(prediction, metrics, seed, "a", official=official)
    return a.against(PreparedGrid(truth, metrics, seed, "b", official=official))


def blob(seed, size=24):
    field = gaussian_filter(np.random.default_rng(seed).normal(size=(size,) * 3), size / 10)
    return (field / field.std() * 0.3).clip(0, 1).astype(np.float32)


def test_two_cubes_offset_by_half_a_side_have_an_iou_of_a_third():
    a, b = np.zeros((2, 32, 32, 32))
    a[0:8, :8, :8], b[4:12, :8, :8] = 1, 0.25
    sweep = iou_sweep(quantise(b), quantise(a))
    assert sweep[THRESHOLDS < 0.25] == pytest.approx(1 / 3)
    assert not sweep[THRESHOLDS >= 0.25].any()


def test_alignment_takes_out_position_and_size_but_not_proportions():
    cube = block((0, 40), (8, 48), (80, 120))
    assert (fill_cube(cube) == 1).all()
    found = scores(block((0, 69), (0, 69), (40, 74)), cube, ["iou", "iou_128"])
    assert found["iou"] == pytest.approx(0.5)
    assert found["iou_128"] == pytest.approx(0.5)


@pytest.mark.parametrize("shift", [(-30, -30, -30), (1, 2, 3), (38, 0, 58)])
def test_no_metric_depends_on_where_a_shape_lies_in_its_grid(shift):
    shape = np.maximum(block((30, 90), (30, 41), (30, 70)), block((30, 35), (30, 80), (30, 37)))
    moved, still = scores(np.roll(shape, shift, (0, 1, 2)), shape), scores(shape, shape)
    assert moved["iou"].min() == moved["iou_128"].min() == 1
    assert all(moved[name] == still[name] for name in ("chamfer", "emd", "fscore"))


def test_the_official_surface_is_open_at_the_border_and_a_full_grid_is_a_cube():
    corner, middle = block(*[(0, 40)] * 3), block(*[(44, 84)] * 3)
    assert scores(corner, middle, ["chamfer"], official=True)["chamfer"] > 0.12
    full = scores(np.ones((32,) * 3), middle)
    assert not full["empty"] and full["chamfer"] < 0.08 and full["iou"].min() == 1


def test_perfect_tables_score_near_one_against_grids_that_they_fill():
    ious = {False: [], True: []}
    for height in np.linspace(0.4, 1.1, 8):
        legs = [box((x, 0, z), (x + 0.03, height, z + 0.03)) for x in (0, 1.17) for z in (0, 0.77)]
        top = box((0, height, 0), (1.2, height + 0.02, 0.8))
        table = to_world(np.concatenate([top, *legs]), "y", "-z")
        grids = voxelize(table), voxelize(table * 0.4999 / np.abs(table).max())
        for official, sweeps in ious.items():
            sweeps.append(scores(*grids, ["iou"], official=official)["iou"])
    assert np.median(ious[False]) > 0.95 and np.mean(ious[False]) > 0.85
    assert np.mean(ious[True], axis=0).max() < 0.6


def test_perfect_reconstructions_score_near_one_against_pix3ds_grids(real_data):
    ious = []
    for folder in (real_data / "pix3d/sample/model/bed").iterdir():
        mesh, truth = read_shape(folder / "model.obj", "y", "-z"), folder / "voxel.mat"
        ious.append(scores(mesh, read_shape(truth, "z", "y"), ["iou"])["iou"].min())
    assert len(ious) == 2 and np.mean(ious) > 0.89


def test_the_official_script_does_not_pool_a_grid_of_64():
    # The nearest sample to the sheet at 27 is at 13 * 63 / 31 = 26.42, so it reads 0.42 < 0.49.
    frame = np.zeros((64,) * 3)
    frame[[0, 63]] = 1
    with_sheet = frame.copy()
    with_sheet[27] = 1
    assert scores(with_sheet, frame, ["iou"], official=True)["iou"][-1] == 1
    assert scores(with_sheet, frame, ["iou"])["iou"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("seed", range(2))
def test_the_sweeps_are_those_of_the_plain_version(seed):
    a, b = (np.pad(blob(seed + other, 64), [(9, 55), (30, 34), (64, 0)]) for other in (0, 9))
    a[:, :45] = 0
    found = scores(a, b, ["iou", "iou_128"])
    assert found["iou"] == pytest.approx(plain_scores.iou_sweep(a, b), abs=2e-4)
    assert found["iou_128"] == pytest.approx(plain_scores.iou_sweep(a, b, 128), abs=2e-4)


@seeded
@given(st.integers(0, 999))
def test_points_lie_on_scikit_images_surface_one_to_a_triangle(seed):
    vertices, faces, _, _ = marching_cubes(np.pad(grid := blob(seed), 1), 0.1, method="lorensen")
    surface = Surface(grid)
    assert surface.triangles == len(faces)
    ours = surface._corners(np.arange(len(faces))).mean(axis=1)
    theirs = vertices[faces].mean(axis=1)
    assert chamfer(ours - ours.mean(axis=0), theirs - theirs.mean(axis=0)) < 1e-4
    points = surface.sample(len(faces), np.random.default_rng(seed))
    assert np.ptp(points, axis=0).max() == pytest.approx(1)
    assert points.min(axis=0) == pytest.approx(-points.max(axis=0))


def test_chamfer_sums_both_unsquared_means():
    assert chamfer(np.array([(0, 0, 0), (3, 0, 0)]), np.array([(0, 4, 0)])) == (4 + 5) / 2 + 4


@seeded
@given(st.integers(0, 999), st.integers(2, 300), st.booleans())
def test_emd_is_that_of_scipys_exact_matching(seed, count, with_ties):
    clouds = np.random.default_rng(seed).uniform(-0.5, 0.5, (2, count, 3))
    a, b = clouds.round(1) if with_ties else clouds
    distances = cdist(a, b)
    assert earth_movers(a, b) == pytest.approx(
        distances[linear_sum_assignment(distances)].mean(), abs=1e-5
    )


def test_the_fscore_of_a_plate_against_a_corner():
    # All of the plate lies on the corner, and half of the corner on the plate.
    plate = block((10, 110), (10, 110), (10, 11))
    corner = np.maximum(plate, block((10, 11), (10, 110), (10, 110)))
    plate[10, 10:110, 109] = 1  # A wire, so that both have the same box.
    assert scores(plate, corner, ["fscore"])["fscore"] == pytest.approx(2 / 3, abs=0.03)
    assert scores(corner, corner, ["fscore"])["fscore"] > 0.98


@pytest.mark.parametrize("fill", [0, 0.09])
def test_an_empty_prediction_scores_badly(fill):
    found = scores(np.full((128,) * 3, fill), block(*[(30, 90)] * 3))
    assert found["empty"] and not found["iou"].any() and not found["iou_128"].any()
    assert found["chamfer"] > 1 and found["emd"] > 0.6 and found["fscore"] == 0


def test_sampling_follows_the_seed():
    first, again, other = (scores(blob(1), blob(2), ["chamfer", "emd"], seed) for seed in (0, 0, 1))
    assert first == again != other


def test_the_threshold_comes_from_validation_and_the_test_sweep_stands_apart():
    def table(best):
        sweep = np.where(np.isclose(THRESHOLDS, best), 0.9, 0.2)
        row = {"method": "m", "input": "image", "shape_id": "a", "view": 0, "category": "c"}
        return pd.DataFrame([row | {"iou": sweep, "empty": False}])

    test, thresholds = table(best=0.3), best_thresholds(mean_curves(table(best=0.1)))
    (row,) = summarise(at_thresholds(test, thresholds), mean_curves(test), "validation")
    assert (row["threshold"], row["iou"], row["intervals"]) == (0.1, 0.2, {"iou": None})
    assert row["test_sweep"] == {"threshold": 0.3, "iou": 0.9}


def samples(values, category="c"):
    shapes, views = np.indices(np.shape(values)).reshape(2, -1)
    ids = [f"{category}{shape}" for shape in shapes]
    return pd.DataFrame(
        {"shape_id": ids, "view": views, "category": category, "iou": np.ravel(values)}
    )


def test_intervals_cover_the_true_mean_though_a_shapes_views_are_alike():
    random, covered = np.random.default_rng(0), []
    for _ in range(150):
        values = random.normal(size=(30, 1)) + 0.1 * random.normal(size=(30, 20))
        low, high = estimate(samples(values), ["iou"])["intervals"]["iou"]
        covered.append(low < 0 < high)
    assert 0.9 <= np.mean(covered) <= 0.99  # Resampling views would cover a third of the time.


def test_a_small_category_counts_in_full_only_in_the_mean_over_categories():
    both = pd.concat([samples(np.zeros((6, 2)), "big"), samples(np.ones((2, 2)), "small")])
    assert estimate(both, ["iou"])["iou"] == 0.25
    assert estimate_over_categories(both, ["iou"])["iou"] == 0.5


def test_pairing_shows_a_gain_that_the_spread_between_shapes_would_hide():
    random = np.random.default_rng(0)
    theirs = random.uniform(size=(20, 3))
    ours = samples(theirs + random.normal(0.01, 0.005, theirs.shape)).sample(frac=1, random_state=0)
    difference = paired(ours, samples(theirs), ["iou"])
    assert difference["iou"] == pytest.approx(0.01, abs=0.002)
    assert verdict(difference, "iou") == "better"
    assert verdict(paired(samples(theirs), ours, ["iou"]), "iou") == "worse"
    assert verdict({"intervals": {"chamfer": [0.1, 0.2]}}, "chamfer") == "worse"
    assert verdict({"intervals": {"chamfer": [-0.1, 0.2]}}, "chamfer") == ""


def test_scores_match_the_official_scripts(real_data):
    for pair in pd.read_csv(real_data / "pix3d-protocol.csv").itertuples():
        grids = [shapehd.load_grid(real_data / name) for name in (pair.prediction, pair.truth)]
        draws = [scores(*grids, ["iou", "chamfer"], seed, official=True) for seed in range(10)]
        assert draws[0]["iou"].max() == pytest.approx(pair.iou, abs=0.0001)
        mean = np.mean([draw["chamfer"] for draw in draws])
        assert mean == pytest.approx(pair.chamfer, abs=1.5 * pair.chamfer_sd)
