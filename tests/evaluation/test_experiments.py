"""The baselines, the other benchmarks, and the ablations."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import lopsided, shapehd_cli, write_triangles
from PIL import Image
from scipy.io import savemat

import shapehd
from shapehd.errors import ShapeHDError
from shapehd.evaluation.baselines import Library
from shapehd.evaluation.benchmarks.pascal3d import pascal3d
from shapehd.evaluation.benchmarks.pix3d import pix3d
from shapehd.evaluation.benchmarks.published import on_shapenet
from shapehd.evaluation.metrics.protocol import Measured
from shapehd.evaluation.scoring import Method, run_benchmark
from shapehd.evaluation.shape_files import read_shape
from shapehd.geometry.cameras import world_to_camera
from shapehd.geometry.frames import to_world
from shapehd.models.train import Training
from shapehd.models.training.batches import Batches
from shapehd.voxelize.solid import voxelize
from shapehd.workspace import Workspace


@pytest.fixture
def library(data, tmp_path):
    return Library(data, False, tmp_path)


def iou(a, b):
    return Measured(a, ["iou"]).against(Measured(b, ["iou"]))["iou"][0]


def test_the_mean_shape_is_of_the_categorys_training_shapes(data, library):
    training = data.shapes.query("split == 'train'")
    for category, ids in {"JIG": training.query("category == 'jig'"), "new": training}.items():
        assert (
            library.mean_shape(category) == np.mean([*map(data.occupancy, ids.shape_id)], 0)
        ).all()


def test_retrieval_finds_a_training_views_own_shape_and_never_a_test_shape(data, model, library):
    def retrieved(split):
        examples = data.examples(split)
        views = map(data.view, examples.shape_id, examples["view"])
        return examples.shape_id, [library.retrieve(model.predict(view, "depth")) for view in views]

    own, found = retrieved("train")
    assert own.tolist() == found
    assert set(retrieved("test")[1]) <= set(own)


def test_the_oracle_is_the_best_training_shape(data, library):
    training = data.shapes.query("split == 'train'").shape_id
    for truth in map(data.occupancy, data.shapes.shape_id):
        best = max(iou(data.occupancy(other), truth) for other in training)
        assert iou(data.occupancy(library.best_neighbour(truth)), truth) == best


def test_a_held_out_category_is_only_ever_tested(project, data, tmp_path):
    everything = shapehd.open_dataset(project / "workspace")
    everything.shapes["split"] = ["train", "val", "test"] * 2
    config = Workspace(project / "workspace").config({"hold_out": "Hook"})
    training = Training(Workspace(tmp_path), config, everything)
    assert {name[:3] for name in Batches(training.data, config, "shape").shape_ids} == {"jig"}
    assert set(training.data.examples("val").category) == {"jig"}
    assert set(training.data.examples("test").category) == {"jig", "hook"}
    whole = Training(training.workspace, config.model_copy(update={"hold_out": ()}), everything)
    assert whole.stage_id("sketch") != training.stage_id("sketch")
    for names, message in {"hok": "has no 'hok'", "jig hook": "every category"}.items():
        with pytest.raises(ShapeHDError, match=message):
            data.holding_out(names.split())


def test_published_figures_appear_for_shapenet_alone():
    def published(shape_id, category, held_out=()):
        rows = on_shapenet(pd.DataFrame([{"shape_id": shape_id, "category": category}]), held_out)
        return [(row["input"], row["chamfer"]) for row in rows]

    assert published("03001627/1a6f", "chair") == [
        ("image", 0.125),
        ("depth", 0.096),
        ("depth", 0.112),
    ]
    assert published("04256520/1a6f", "sofa", ["sofa"]) == [("image", 0.133)]
    assert published("chair/test/chair_0890.off", "chair") == []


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
        x, y, z = entry["cam_position"]
        camera = world_to_camera(
            np.degrees(np.arctan2(x, -z)), np.degrees(np.arctan2(y, np.hypot(x, z)))
        )
        assert np.diag([-1, -1, 1]) @ camera[:3, :3] == pytest.approx(
            np.array(entry["rot_mat"]), abs=0.2
        )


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
            entry | {"category": "chair", "bbox": [30, 30, 220, 220], "rot_mat": np.eye(3).tolist()}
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


def test_pascal3d_is_read_from_its_own_layout(data, model, library, tmp_path):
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
    ours, *_, truth = run_benchmark(benchmark, {"shapehd": Method(model)}, library, 2).summary
    assert ours["views"] == 2 and ours["iou"] > 0.1 and truth["iou"] == 1
    assert [(row["category"], row["chamfer"]) for row in benchmark.published] == [("plane", 0.094)]
    annotation.write_text("nonsense")
    with pytest.raises(ShapeHDError, match=r"2008\.mat is no PASCAL"):
        pascal3d(tmp_path, [], "box")


def test_ablations_are_trained_compared_and_leave_the_newest_model_alone(
    workspace, servers, pix3d_root, model
):
    words = ["ablate", "naturalness", "sketches", "refinement", "--pix3d", pix3d_root, "--json"]
    rows = json.loads(shapehd_cli(*words, cwd=workspace.parent, env=servers).stdout)
    methods = ["shapehd", "shapehd-refined", "without-naturalness", "direct"]
    assert [row["method"] for row in rows[:4]] == methods and len(rows) == 8
    for row in rows[1:]:
        assert row["difference"]["iou"] == pytest.approx(rows[0]["iou"] - row["iou"])
    assert len(list(workspace.glob("checkpoints/sketch-*"))) == 1
    assert len(list(workspace.glob("checkpoints/finetune-*"))) == 3
    assert shapehd.load_model(workspace).origin == model.origin
    assert not Workspace(workspace).config().network.direct
    assert len(pd.read_parquet(next(workspace.glob("reports/*-pix3d/scores.parquet")))) == 16
