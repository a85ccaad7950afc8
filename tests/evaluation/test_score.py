"""`shapehd score`, on other methods' files."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import block, lopsided, shapehd_cli, write_lopsided, write_triangles
from scipy.io import savemat

from shapehd.errors import ShapeHDError
from shapehd.evaluation.file_scoring import Files, score_files
from shapehd.geometry.frames import to_world
from shapehd.voxelize.files import write_binvox
from shapehd.voxelize.solid import voxelize

GRID = voxelize(to_world(lopsided(), "y", "-z"))


def first(prediction, truth, **options):
    return score_files({"m": prediction}, truth, **options)[1][0]


def test_a_mesh_and_its_grid_agree_once_their_axes_are_given(tmp_path):
    write_triangles(tmp_path / "a.STL", 7 * lopsided()[..., [1, 2, 0]] + 3)
    savemat(tmp_path / "b.mat", {"voxel": GRID[:, :, ::-1].transpose(0, 2, 1)})
    words = ["score", "a.STL", "b.mat", "--prediction-axes", "X, -Y", "--truth-axes=z,y", "--json"]
    found = json.loads(shapehd_cli(*words, cwd=tmp_path).stdout)
    assert found["iou"] > 0.99 and found["chamfer"] < 0.045 and 0 < found["emd"] < 0.05
    assert found["protocol"]["thresholds_from"] == "test sweep"
    assert found["axes"] == {"prediction": "x,-y", "truth": "z,y"}
    assert not found["protocol"]["comparable_with_published"]
    assert first(Files(tmp_path / "a.STL"), Files(tmp_path / "b.mat"))["iou"] < 0.4


def test_the_terminal_names_the_axes_and_the_arithmetic(tmp_path):
    np.save(tmp_path / "corner.npy", block(*[(0, 40)] * 3))
    savemat(tmp_path / "middle.mat", {"voxel": 255 * block(*[(44, 84)] * 3)})
    words = ["score", "corner.npy", "middle.mat"]
    printed = shapehd_cli(*words, cwd=tmp_path).stdout
    assert "y,-z for predictions" in printed and "must not be set beside published" in printed
    official = json.loads(shapehd_cli(*words, "--official", "--json", cwd=tmp_path).stdout)
    assert official["protocol"]["comparable_with_published"] and official["chamfer"] > 0.12


@pytest.mark.parametrize("size", [32, 64, 100])
def test_grids_of_other_sizes_are_scored(tmp_path, size):
    cells = ((np.arange(size) + 0.5) * 128 / size).astype(int)
    np.save(tmp_path / "a.npy", GRID[np.ix_(cells, cells, cells)])
    write_binvox(tmp_path / "b.binvox", GRID)
    found = first(Files(tmp_path / "a.npy"), Files(tmp_path / "b.binvox"))
    assert found["iou"] > 0.65 and found["chamfer"] < 0.06


def test_in_folders_nothing_missing_or_damaged_drops_out_of_the_mean(tmp_path):
    for name in ("jig/a", "jig/b", "hook/c", "hook/d"):
        write_lopsided(tmp_path / f"truth/{name}.obj")
        write_lopsided(tmp_path / f"other/{name}.ply")
    (tmp_path / "ours/hook").mkdir(parents=True)
    write_lopsided(tmp_path / "ours/JIG/A.glb")
    write_lopsided(tmp_path / "ours/jig/stray.glb")
    (tmp_path / "ours/hook/c.binvox").write_text("nonsense")
    np.savez(tmp_path / "ours/hook/d.npz", block((0, 0)))
    words = ["score", "ours", "truth", "--against", "other", "--out", "s.parquet", "--json"]
    run = shapehd_cli(*words, "--threshold", "0.2", cwd=tmp_path)
    found = json.loads(run.stdout)
    assert (found["views"], found["empty"], found["threshold"]) == (4, 3, 0.2)
    assert found["iou"] == pytest.approx(0.25, abs=0.01)
    assert found["categories"]["hook"]["fscore"] == 0
    assert found["against"][0]["difference"]["iou"] == pytest.approx(-0.75, abs=0.01)
    assert all(name in run.stderr for name in ("stray.glb", "c.binvox", "b.obj"))
    assert len(pd.read_parquet(tmp_path / "s.parquet")) == 8


@pytest.mark.parametrize(
    ("prediction", "truth", "message"),
    [
        ("good.npy", "empty.npy", "has no surface"),
        ("bad.obj", "good.npy", "cannot read the mesh .*bad.obj"),
        ("notes.txt", "good.npy", "neither a grid nor a mesh"),
        ("good.npy", ".", "one of each"),
        ("twice", ".", "have one name"),
    ],
)
def test_what_cannot_be_scored_is_named(tmp_path, prediction, truth, message):
    (tmp_path / "twice").mkdir()
    for name in ("bad.obj", "notes.txt", "twice/a.obj", "twice/A.ply"):
        (tmp_path / name).write_text("v 1 2 3")
    np.save(tmp_path / "good.npy", GRID)
    np.save(tmp_path / "empty.npy", GRID & False)
    with pytest.raises(ShapeHDError, match=message):
        first(Files(tmp_path / prediction), Files(tmp_path / truth))
