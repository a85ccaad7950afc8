"""A workspace that the first release wrote must open, whole, in every later one."""

import json
import sys
import tarfile
import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import config_of, shapehd_cli
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import shapehd
from shapehd.config import PAPER_STAGES, make_config
from shapehd.models import device
from shapehd.models.storage.provenance import Provenance
from shapehd.models.training import identity
from shapehd.models.training.trainer import Trainer
from shapehd.workspace import Workspace

PLAIN = {"network": {"lift": False}, "finetune": {"steps": 4}}


@pytest.fixture
def workspace(tmp_path):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(
            tmp_path, **{"filter": "data"} if hasattr(tarfile, "data_filter") else {}
        )
    return tmp_path / "workspace"


@pytest.fixture
def expected(workspace):
    return np.load(workspace.parent / "expected.npz")


def test_the_dataset_opens_and_is_reused(workspace, expected, servers):
    data = shapehd.open_dataset(workspace)
    view = data.view("bracket/0.off", 0)
    assert data.id == expected["dataset_id"] and len(data.views) == 8
    assert data.occupancy("bracket/0.off").sum() == expected["cells"]
    assert (view.ray_depth[::8, ::8] == expected["ray_depth"]).all()
    assert np.abs(view.rgb[::8, ::8] - expected["rgb"].astype(int)).max() <= 1

    settings = workspace / "settings.toml"
    settings.write_text(settings.read_text().replace("/tmp/released", str(workspace.parent)))
    run = shapehd_cli("dataset", "--prune", cwd=workspace.parent, env=servers)
    assert "0 built, 4 reused" in run.stdout and shapehd.open_dataset(workspace).id == data.id


@pytest.mark.parametrize(("name", "version"), [("plain", 1), ("lifted", 2)])
def test_a_model_predicts_what_it_did(workspace, expected, monkeypatch, name, version):
    monkeypatch.setattr(device, "has_bfloat16", lambda _: False)
    data, folder = (
        shapehd.open_dataset(workspace),
        workspace / "weights" / str(expected[f"{name}_id"]),
    )
    view = data.view("bracket/0.off", 0)
    for source in (folder, f"models:/shapehd/{version}"):
        model = shapehd.load_model(source, workspace=workspace, device="cpu")
        shapes = {
            "image": model.reconstruct(view.rgb, view.silhouette),
            "depth": model.complete(view.ray_depth, kind="ray"),
        }
        for kind, shape in shapes.items():
            assert expected[f"{name}_{kind}"].max() > 0.5
            np.testing.assert_allclose(
                shape.occupancy[::8, ::8, ::8], expected[f"{name}_{kind}"], atol=1e-3
            )
    known = Provenance.read(folder, data)
    assert known.is_complete and data.copies_of(known.trained) == set(data.shape_ids("train"))


def test_the_training_code_is_known_to_train_as_the_release_did():
    digests = {stage: identity.code_digest(stage, make_config({})) for stage in PAPER_STAGES}
    advice = "If your change alters no weights, put these in identity.FORMAT_1_CODE"
    assert digests == identity.FORMAT_1_CODE, f"{advice}: {digests}"


def test_finished_stages_are_not_trained_again_and_a_broken_off_one_resumes(workspace, expected):
    def trainer(changes):
        config = config_of(workspace, changes)
        return Trainer(Workspace(workspace), config, shapehd.open_dataset(workspace))

    for name, changes in {"lifted": {}, "plain": PLAIN}.items():
        assert (old := trainer(changes)).is_finished()
        assert old.model_folder.name == expected[f"{name}_id"]
        assert all(old.network(stage) for stage in old.config.stages)
    steps = []
    trainer(PLAIN | {"prior": {"steps": 6}}).train("prior", lambda step, _: steps.append(step))
    assert sorted(set(steps)) == [4, 5, 6]


def test_the_registry_lists_and_serves_its_versions_beside_this_release(workspace):
    rows = json.loads(shapehd_cli("models", "--json", cwd=workspace.parent).stdout)
    assert [(row["version"], row["champion"]) for row in rows] == [(1, False), (2, True)]
    assert all(float(row["test_iou_depth"]) > 0 for row in rows)
    script = """
import mlflow, {}
mlflow.set_tracking_uri("sqlite:///workspace/mlflow.db")
served = mlflow.pyfunc.load_model("models:/shapehd@champion")
assert served.predict(served.input_example)["shape"][0].startswith(b"glTF")
"""
    for imported_first in ("sys", "shapehd"):
        words = ["-c", script.format(imported_first)]
        shapehd_cli(*words, cwd=workspace.parent, program=sys.executable)


def test_what_a_registered_version_requires_is_installed_with_this_release(workspace):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    listed = next(workspace.glob("mlartifacts/models/*/artifacts/requirements.txt")).read_text()
    required = {canonicalize_name(Requirement(line).name) for line in listed.splitlines()}
    assert "torch" in required and required <= declared
