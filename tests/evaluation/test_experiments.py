"""The baselines, the other benchmarks, and the ablations."""

import json
import os
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import config_of, lopsided, shapehd_cli, write_triangles
from PIL import Image
from scipy.io import savemat

import shapehd
from shapehd import progress
from shapehd.config import EvaluateConfig
from shapehd.errors import ShapeHDError
from shapehd.evaluation import benchmarks, validation
from shapehd.evaluation.baselines import RetrievalIndex
from shapehd.evaluation.benchmarks.catalog import photo_benchmarks
from shapehd.evaluation.benchmarks.pascal3d import pascal3d
from shapehd.evaluation.benchmarks.pix3d import pix3d, viewer_rotation
from shapehd.evaluation.benchmarks.renders import rendered
from shapehd.evaluation.benchmarks.selection import choose_benchmark
from shapehd.evaluation.metrics.protocol import PreparedGrid
from shapehd.evaluation.scoring import run_benchmark
from shapehd.evaluation.shape_files import read_shape
from shapehd.evaluation.summary import best_thresholds, mean_curves
from shapehd.evaluation.sweeps import Method, sweep
from shapehd.flows.cli import main
from shapehd.geometry.frames import to_world
from shapehd.meshes.categories import canonical_names
from shapehd.models.storage.catalogue import weights_folder
from shapehd.models.storage.history import stage_curves
from shapehd.models.training.batches import Batches
from shapehd.models.training.trainer import Trainer
from shapehd.voxelize.solid import voxelize
from shapehd.workspace import Workspace


@pytest.fixture
def index(data, tmp_path):
    return RetrievalIndex(data, False, tmp_path)


def iou(a, b):
    return PreparedGrid(a, ["iou"]).against(PreparedGrid(b, ["iou"]))["iou"][0]


def test_the_mean_shape_is_of_the_categorys_training_shapes(data, index):
    training = data.shapes.query("split == 'train'")
    for category, ids in {"JIG": training.query("category == 'jig'"), "new": training}.items():
        assert (
            index.mean_shape(category) == np.mean([*map(data.occupancy, ids.shape_id)], 0)
        ).all()


def test_thresholds_are_those_of_scoring_every_baseline_on_every_view(data, model, index):
    examples, methods = validation.validation_views(data, 2), {"ours": Method(model)}
    plainly = sweep(rendered(data, examples), methods, ["iou", "iou_128"], index)
    tuned = validation.tuned_thresholds(methods, index, examples)
    assert tuned == best_thresholds(mean_curves(plainly)) and len(tuned) == 10


def test_a_validation_view_is_predicted_once(project, data, tmp_path, monkeypatch):
    model, calls = shapehd.load_model(folder := weights_folder(project / "workspace")), []
    predict, cached = model.predict, validation.cached_method(model, folder, tmp_path)
    model.predict = lambda *words, **named: calls.append(1) or predict(*words, **named)
    monkeypatch.setattr(progress, "cores", lambda: 1)

    def scores(method, views):
        return validation.validate({"ours": method}, data, validation.validation_views(data, views))

    first, _, again = (scores(cached, views) for views in (2, 3, 2))
    assert len(calls) == 2 * len(data.examples("val", 3))
    assert first == again == scores(Method(model), 2)


def test_forked_workers_keep_the_order_and_report_errors_and_deaths(monkeypatch):
    monkeypatch.setattr(progress, "cores", lambda: 2)

    def run(work):
        return progress.on_all_cores("some", work, range(9), "things", fork=True)

    numbers, processes = zip(*run(lambda n: (n, os.getpid())), strict=True)
    assert numbers == tuple(range(9)) and os.getpid() not in processes
    with pytest.raises(ShapeHDError, match="no dataset"):
        run(lambda n: shapehd.open_dataset("/nowhere"))
    with pytest.raises(ShapeHDError, match="was killed"):
        run(lambda n: os.kill(os.getpid(), 9))


def test_retrieval_finds_a_training_views_own_shape_and_never_a_test_shape(data, model, index):
    def retrieved(split):
        examples = data.examples(split)
        views = map(data.view, examples.shape_id, examples["view"])
        return examples.shape_id, [index.retrieve(model.predict(view, "depth")) for view in views]

    own, found = retrieved("train")
    assert own.tolist() == found
    assert set(retrieved("test")[1]) <= set(own)


def test_the_oracle_is_the_best_training_shape(data, index):
    training = data.shapes.query("split == 'train'").shape_id
    for truth in map(data.occupancy, data.shapes.shape_id):
        best = max(iou(data.occupancy(other), truth) for other in training)
        assert iou(data.occupancy(index.oracle_neighbour(truth)), truth) == best


def test_an_index_cached_under_other_arithmetic_is_rebuilt(data, index, tmp_path, monkeypatch):
    (old,) = tmp_path.glob("baselines-*.npz")
    monkeypatch.setattr("shapehd.evaluation.baselines._VERSION", 0)
    RetrievalIndex(data, False, tmp_path)
    assert not old.exists() and len(list(tmp_path.glob("baselines-*.npz"))) == 1


def test_a_held_out_category_is_only_ever_tested(project, data, tmp_path):
    everything = shapehd.open_dataset(project / "workspace")
    everything.shapes["split"] = ["train", "val", "test"] * 2
    config = config_of(project / "workspace", {"hold_out": "Hook"})
    training = Trainer(Workspace(tmp_path), config, everything)
    assert {name[:3] for name in Batches(training.data, config, "shape", "cpu").shape_ids} == {
        "jig"
    }
    assert set(training.data.examples("val").category) == {"jig"}
    assert set(training.data.examples("test").category) == {"jig", "hook"}
    whole = Trainer(training.workspace, config.model_copy(update={"hold_out": ()}), everything)
    assert whole.stage_id("sketch") != training.stage_id("sketch")
    for names, message in {"hok": "has no 'hok'", "jig hook": "every category"}.items():
        with pytest.raises(ShapeHDError, match=message):
            data.holding_out(names.split())


@pytest.mark.parametrize(
    ("trained_on", "expected"),
    [
        ("paper13", {("chair", "figure 7"), ("sofa", "figure 7")}),
        ("paper3", {("chair", "table 1"), ("sofa", "figure 8")}),
        ("chair", set()),
    ],
)
def test_published_results_need_the_same_training_data(data, model, trained_on, expected):
    def comparable(folder, model):
        shapenet = copy(data)
        shapenet.shapes = pd.DataFrame({"category": sorted(canonical_names([trained_on]))})
        shapenet.shapes = shapenet.shapes.assign(shape_id=f"{folder}/1a6f", split="train")
        tested = pd.DataFrame({"shape_id": "03001627/2b", "category": ["chair"], "split": "test"})
        rows = rendered(shapenet, tested).published
        found = {(row.category, row.source) for row in rows if row.is_comparable(model, shapenet)}
        return {row for row in found if row[0] in ("chair", "sofa")}

    assert comparable("03001627", model) == expected
    assert not comparable("modelnet", model)
    assert not comparable("03001627", replace(model, origin=model.origin | {"dataset": "other"}))


def test_the_viewers_pose_comes_from_the_cameras_position_and_roll():
    # From +X, the point nearest to the camera is at -Z, and a quarter turn takes up to the right.
    assert viewer_rotation((2, 0, 0), 0) @ (1, 0, 0) == pytest.approx([0, 0, -1])
    assert viewer_rotation((0, 3, -3), 0) @ (0, 1, -1) == pytest.approx([0, 0, -np.sqrt(2)])
    assert viewer_rotation((0, 0, -1), np.pi / 2) @ (0, 1, 0) == pytest.approx([-1, 0, 0])


def test_pix3ds_grids_and_poses_are_read_into_our_frame(real_data):
    root = real_data / "pix3d/sample"
    benchmark = pix3d(root, ["bed"], "box")
    assert benchmark.examples["view"].tolist() == ["img/bed/0001.png"] and not benchmark.published
    for entry in json.loads((root / "pix3d.json").read_text()):
        grid, mesh = benchmark.truth(entry["voxel"]), read_shape(root / entry["model"], "y", "-z")
        others = grid[:, ::-1], grid[:, :, ::-1], grid.transpose(2, 1, 0), grid.transpose(0, 2, 1)
        assert iou(grid, mesh) > max(0.5, *(iou(other, mesh) for other in others))
        # A bed's head is its highest part, and at its back.
        assert np.argwhere(grid)[:, 1].max() > np.argwhere(grid[:, :, :64])[:, 1].max() + 10
        rotation = viewer_rotation(entry["cam_position"], entry["inplane_rotation"])
        unrolled = viewer_rotation(entry["cam_position"], 0)
        if entry["img"].endswith("0002.png"):  # This camera is rolled by 6 degrees.
            assert rotation == pytest.approx(np.array(entry["rot_mat"]), abs=0.04)
            assert unrolled != pytest.approx(np.array(entry["rot_mat"]), abs=0.08)


@pytest.fixture
def pix3d_root(data, tmp_path):
    root, entries = tmp_path / "pix3d", []
    root.mkdir()
    for number, flag in enumerate(["", "", "truncated", "occluded", "slightly_occluded"]):
        view = data.view("jig/0.OBJ", number)
        Image.fromarray(view.rgb).save(root / f"{number}.png")
        Image.fromarray(view.silhouette).save(root / f"mask{number}.png")
        savemat(
            root / f"{number}.mat",
            {"voxel": data.occupancy("jig/0.OBJ")[:, :, ::-1].transpose(0, 2, 1)},
        )
        entry = {"img": f"{number}.png", "mask": f"mask{number}.png", "voxel": f"{number}.mat"}
        entry |= {name: name == flag for name in ("truncated", "occluded", "slightly_occluded")}
        entries.append(
            entry
            | {
                "category": "chair",
                "bbox": [30, 30, 220, 220],
                "cam_position": [2, 0, 0],
                "inplane_rotation": 0,
            }
        )
    (root / "pix3d.json").write_text(json.dumps(entries), encoding="utf-8-sig")
    return root


def test_pix3d_keeps_the_clear_photos_and_names_what_is_wrong(pix3d_root, data, model):
    benchmark = pix3d(pix3d_root, [], "mask")
    assert benchmark.examples.shape_id.tolist() == ["0.mat", "1.mat"]
    assert (benchmark.truth("1.mat") == data.occupancy("jig/0.OBJ")).all()
    shape = benchmark.predict(model, benchmark.examples.iloc[1], "image", False)
    expected = model.reconstruct(pix3d_root / "1.png", pix3d_root / "mask1.png")
    assert (shape.occupancy == expected.occupancy).all()
    with pytest.raises(ShapeHDError, match="has no 'bed', only chair"):
        pix3d(pix3d_root, ["bed"], "box")
    (pix3d_root / "1.mat").unlink()
    with pytest.raises(ShapeHDError, match=r"names 1\.mat"):
        pix3d(pix3d_root, [], "box")


def test_pascal3d_is_read_from_its_own_layout(data, model, index, tmp_path):
    def thing(kind="aeroplane", cad_index=2, **changes):
        plain = {"bbox": [31, 41, 220, 230], "truncated": 0, "occluded": 0}
        return {"class": kind, **plain, "cad_index": cad_index} | changes

    write_triangles(tmp_path / "CAD/aeroplane/02.off", lopsided())
    several = [thing(truncated=1), thing("person", []), thing(), thing(occluded=1)]
    records = np.array([tuple(t.values()) for t in several], [(name, object) for name in thing()])
    for folder, name, objects in [
        ("imagenet", "n1.JPEG", thing()),
        ("pascal", "2008.jpg", records),
    ]:
        for kind in ("Images", "Annotations"):
            (tmp_path / kind / f"aeroplane_{folder}").mkdir(parents=True)
        photo = tmp_path / f"Images/aeroplane_{folder}/{name}"
        Image.fromarray(data.view("jig/0.OBJ", 0).rgb).save(photo, "JPEG")
        annotation = tmp_path / f"Annotations/aeroplane_{folder}/{photo.stem}.mat"
        savemat(annotation, {"record": {"filename": name, "objects": objects}})

    benchmark = pascal3d(tmp_path, [], "box")
    assert [view.rpartition("/")[2] for view in benchmark.examples["view"]] == [
        "n1.JPEG#1",
        "2008.jpg#3",
    ]
    assert set(benchmark.examples.box) == {(30, 40, 220, 230)}
    expected = voxelize(to_world(lopsided(), "z", "-y"))
    assert iou(benchmark.truth("CAD/aeroplane/02.off"), expected) > 0.99
    ours, *_, truth = run_benchmark(benchmark, {"shapehd": Method(model)}, index, 2).summary
    assert ours["views"] == 2 and ours["iou"] > 0.1 and truth["iou"] == 1
    assert "published" not in ours["official"]  # This model has never seen ShapeNet.
    annotation.write_text("nonsense")
    with pytest.raises(ShapeHDError, match=r"2008\.mat is no PASCAL"):
        pascal3d(tmp_path, [], "box")


ONE_FILE = """'''Test on 100% cubes.'''
import numpy as np, pandas as pd
from shapehd.evaluation.benchmarks.benchmark import Benchmark

def cubes(root, categories, framing):
    examples = pd.DataFrame({"shape_id": [root.name], "view": 0, "category": framing})
    return Benchmark("cubes", "cubes", examples, lambda _: np.ones((8, 8, 8)), None)
"""


def test_one_file_adds_a_benchmark_and_its_option(data, tmp_path, monkeypatch, capsys):
    (tmp_path / "cubes.py").write_text(ONE_FILE)
    monkeypatch.setattr(benchmarks, "__path__", [*benchmarks.__path__, str(tmp_path)])
    monkeypatch.syspath_prepend(tmp_path)
    assert set(photo_benchmarks()) == {"cubes", "pairs", "pascal3d", "pix3d"}
    with pytest.raises(SystemExit):
        main(["evaluate", "--help"])
    assert "Test on 100% cubes." in capsys.readouterr().out
    for name in ("cubes", "cubes:cubes"):
        chosen = choose_benchmark(data, EvaluateConfig(), {"pix3d": None, name: Path("here")}, [])
        assert chosen.examples.to_numpy().tolist() == [["here", 0, "box"]]
    for names, message in {
        "cube": "no benchmark 'cube', only",
        "cubes:spheres": "cannot import",
        "cubes pix3d": "one benchmark at a time",
    }.items():
        with pytest.raises(ShapeHDError, match=message):
            choose_benchmark(data, EvaluateConfig(), dict.fromkeys(names.split(), tmp_path), [])


@pytest.mark.slow
def test_ablations_are_trained_compared_and_leave_the_newest_model_alone(
    workspace, servers, pix3d_root, model
):
    words = ["ablate", "naturalness", "sketches", "refinement", "--pix3d", pix3d_root, "--json"]
    rows = json.loads(shapehd_cli(*words, cwd=workspace.parent, env=servers).stdout)
    methods = ["shapehd", "shapehd-refined", "without-naturalness", "direct"]
    assert [row["method"] for row in rows[:4]] == methods and len(rows) == 8
    # All methods draw the same points, so one that is the full model in disguise would tie with it.
    # Fine-tuning may keep the weights that it began with, so that one is told by its curve.
    assert len({rows[at]["chamfer"] for at in (0, 1, 3)}) == 3
    folders = workspace.glob("checkpoints/finetune-*")
    assert sorted(any(stage_curves(each)["alpha"].values()) for each in folders) == [0, 1, 1]
    assert len(list(workspace.glob("checkpoints/sketch-*"))) == 1
    assert shapehd.load_model(workspace).origin == model.origin
    assert not config_of(workspace).network.direct
    assert len(pd.read_parquet(next(workspace.glob("reports/*-pix3d/scores.parquet")))) == 16
