"""Comparing models: on shapes that none has seen, and with no effect on the registry."""

import json
import shutil

import pandas as pd
import pytest
from helpers import config_of, lopsided, shapehd_cli, write_triangles

import shapehd
from shapehd.errors import ShapeHDError
from shapehd.flows.registry import versions
from shapehd.flows.tracking.client import connected
from shapehd.models.storage.catalogue import weights_folder
from shapehd.models.storage.provenance import without_leaks
from shapehd.models.training.trainer import Trainer
from shapehd.workspace import Workspace


def test_another_workspaces_model_is_not_tested_on_its_own_training_shapes(
    flows, project, data, tmp_path, monkeypatch
):
    from shapehd.flows.dataset import dataset
    from shapehd.flows.evaluate import evaluate

    # Two of its training shapes come back in another format, at another size, under other names.
    seen = [int(shape_id[-5]) for shape_id in data.shape_ids("train")[:2]]
    seeds = {
        "test/copy": seen[0],
        "test/new": 11,
        "val/copy": seen[1],
        "val/new": 12,
        "train/a": 13,
    }
    for name, seed in seeds.items():
        write_triangles(tmp_path / f"meshes/thing/{name}.stl", 3 * lopsided(seed))
    source = {"split": "source", "up": "z", "front": "-y"}
    dataset(space := tmp_path / "other", tmp_path / "meshes", 2, settings={"source": source})

    own = shutil.copytree(
        project / "workspace", tmp_path / "own", ignore=shutil.ignore_patterns(".*")
    )
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{own}/mlflow.db")
    with connected(Workspace(own)) as client:
        before = versions.versions(client)
        found = evaluate(space, model=str(own))
        assert set(pd.read_parquet(found.report / "scores.parquet").shape_id) == {
            "thing/test/new.stl"
        }
        assert found.notes[0].startswith("1 of the 2 test shapes are left out")
        assert found.version is None and versions.versions(client) == before
        assert evaluate(space, model=str(own), to_registry=True).version == "1"
        assert versions.versions(client) == before

    other, folder = shapehd.open_dataset(space), weights_folder(own)
    assert without_leaks(other, {"m": folder})[0].shape_ids("val") == ["thing/val/new.stl"]
    with pytest.raises(ShapeHDError, match="trained on every test shape"):
        without_leaks(other.without(["thing/test/new.stl"]), {"m": folder})
    (folder / "provenance.json").unlink()  # As an earlier release saved it.
    assert without_leaks(other, {"m": folder})[0].shape_ids("test") == ["thing/test/new.stl"]
    fair, (note,) = without_leaks(other, {"m": shutil.copytree(folder, tmp_path / "alone")})
    assert len(fair.shape_ids("test")) == 2 and "not known which shapes m was trained on" in note


@pytest.mark.slow
def test_several_seeds_give_a_mean_and_a_spread_and_prune_frees_what_nothing_needs(
    workspace, servers, data, model
):
    def cli(*words):
        return shapehd_cli(*words, cwd=workspace.parent, env=env).stdout

    env = servers | {"MLFLOW_TRACKING_URI": f"sqlite:///{workspace}/mlflow.db"}
    short = {"sketch": {"steps": 3}, "shape": {"steps": 3}, "finetune": {"steps": 0}}
    abandoned = Trainer(Workspace(workspace), config_of(workspace, short | {"seed": 9}), data)
    for stage in abandoned.config.stages:
        abandoned.train(stage)
    words = [f"--set={stage}.steps={settings['steps']}" for stage, settings in short.items()]
    output = cli("train", "--seeds", "1,2", "--name", "trial", *words)
    ids = [weights_folder(f"trial-seed{seed}", Workspace(workspace)).name for seed in (1, 2)]
    summaries = [json.loads((workspace / f"reports/{i}/summary.json").read_text()) for i in ids]
    first, second = (summary[0]["chamfer"] for summary in summaries)
    assert f"{(first + second) / 2:.3f} ±{abs(first - second) / 2**0.5:.3f}" in output
    assert list(workspace.glob("reports/seeds-*/*.tex"))

    (workspace / "weights/mine").mkdir()
    before = set(workspace.glob("[wc]*/*"))
    assert "would free" in cli("prune", "--dry-run") and set(workspace.glob("[wc]*/*")) == before
    listed = {workspace.parent / line.split()[-1] for line in cli("prune").splitlines()[:-1]}
    assert before - set(workspace.glob("[wc]*/*")) == listed and len(listed) == 1 + 2 + 2
    assert abandoned.model_folder in listed
    assert Trainer(Workspace(workspace), config_of(workspace), data).is_finished()
    for source in (model.origin["id"], "trial-seed1", workspace, "models:/shapehd/1"):
        assert shapehd.load_model(source, workspace=workspace).origin
