"""A researcher's own networks and losses, her edits to ours, and starting from a model."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, config_of, shapehd_cli

import shapehd
from shapehd.config import PAPER_STAGES, Config, NetworkConfig
from shapehd.errors import ShapeHDError
from shapehd.flows.registry import warm_start
from shapehd.models.storage.catalogue import weights_folder
from shapehd.models.storage.history import stage_curves
from shapehd.models.storage.provenance import Provenance
from shapehd.models.training import identity
from shapehd.models.training.trainer import Trainer, check_trainable
from shapehd.settings.resolution import resolve
from shapehd.workspace import Workspace

ROOT = Path(__file__).parents[2]
MODULE, COMMANDS = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
OTHERS = """
import torch
from torch import nn
from shapehd.models.networks.interfaces import Prior, ShapeNetwork, SketchNetwork

class Sketcher(SketchNetwork):
    def __init__(self, config):
        super().__init__(config)
        self.conv, self.unused = nn.Conv2d(3, 5, 3, padding=1), nn.Linear(4, 4)
        self.register_buffer("gain", torch.tensor(2.0), persistent=False)

    def forward(self, image):
        return self.gain * self.conv(image)

class Template(Prior):
    def __init__(self, config):
        super().__init__(config)
        self.mean = nn.Embedding(1, 32**3)

    def forward(self, occupancy):
        return -(occupancy.flatten(1) - self.mean.weight).square().mean(dim=1)

    def training_step(self, occupancy, subgrid, learners, config):
        learners["mean"].update(loss := -learners["mean"].run(self, occupancy).mean())
        return {"loss": loss}

class Flat(ShapeNetwork):
    def forward(self, sketch, context):
        return sketch[:, 0]

def l1(prediction, truth):
    return (prediction - truth).abs().mean()
"""


@pytest.mark.slow
def test_the_manuals_example_is_trained_compared_registered_and_served(
    workspace, servers, tmp_path
):
    (tmp_path / "my_module.py").write_text(MODULE)
    (workspace / "settings.toml").write_text(TINY.replace("lift = true", "lift = false"))
    env = servers | {"MLFLOW_TRACKING_URI": f"sqlite:///{workspace}/mlflow.db"}
    trained, compared, registered = (
        shapehd_cli(*shlex.split(line)[1:], cwd=tmp_path, env=env | {"PYTHONPATH": str(tmp_path)})
        for line in COMMANDS.splitlines()[1:]
    )
    assert len(MODULE.splitlines()) <= 30 and "sketch    already trained" in trained.stderr
    folder = weights_folder(workspace)
    assert f"Model {folder.name} (mine)" in trained.stdout
    losses = list(stage_curves(folder / "history/shape")["loss"].values())
    assert losses[-1] < losses[0] - 0.2 and losses[0] > 0.7  # Cross-entropy would start near 0.2.
    assert "built-in" in compared.stdout and "unchanged by a comparison" in compared.stdout
    assert "version 2 of shapehd" in registered.stdout

    # Where the module is merely lying about, only MLflow's loader runs it, from its own copy.
    (tmp_path / "my_module.py").write_text("open('ran', 'w')")
    shutil.copy(tmp_path / "my_module.py", folder)
    (tmp_path / "script.py").write_text(
        script := """
import mlflow, shapehd
for source in ("workspace", "models:/shapehd/2"):
    try:
        shapehd.load_model(source)
    except shapehd.ShapeHDError as error:
        print(error)
served = mlflow.pyfunc.load_model("models:/shapehd/2")
assert served.predict(served.input_example)["shape"][0].startswith(b"glTF")
"""
    )
    for words in (["-c", script], ["script.py"]):
        run = shapehd_cli(*words, cwd=tmp_path, env=env, program=sys.executable)
        assert run.stdout.count("cannot import my_module:MyNet") == 2
    assert not list(tmp_path.rglob("ran"))


@pytest.mark.parametrize("name", ["os:system", "this:s", "pip.__main__:x", "numpy:ndarray"])
def test_a_model_cannot_name_anything_but_a_network(workspace, name):
    path = weights_folder(workspace) / "model.json"
    manifest = json.loads(path.read_text())
    manifest["network"] |= {"sketch_net": name}
    path.write_text(json.dumps(manifest))
    with pytest.raises(ShapeHDError, match=r"must be a subclass|Python's own"):
        shapehd.load_model(workspace)
    assert "this" not in sys.modules


def test_a_sketch_network_a_loss_and_a_prior_plug_in(project, data, tmp_path, monkeypatch):
    (tmp_path / "others.py").write_text(OTHERS)
    monkeypatch.chdir(tmp_path)
    changes = {stage: {"steps": 6} for stage in PAPER_STAGES}
    changes["sketch"]["loss"] = "others:l1"
    changes["network"] = {"sketch_net": "others:Sketcher", "prior": "others:Template"}
    check_trainable(config := config_of(project / "workspace", changes))
    trainer = Trainer(Workspace(tmp_path), config, data)
    for stage in PAPER_STAGES:
        trainer.train(stage)
    curves = {stage: stage_curves(trainer.folder(stage)) for stage in PAPER_STAGES}
    assert (
        set(curves["sketch"]) == {"loss", "waiting"} and curves["finetune"]["naturalness"][1] > 0.5
    )
    assert shapehd.load_model(tmp_path).reconstruct(
        data.view("jig/0.OBJ", 0).rgb, box=(9, 9, 240, 240)
    )
    with pytest.raises(ShapeHDError, match=r"\(batch, n, n, n\), not \(2, 64, 64\)"):
        check_trainable(config.changed({"network": {"shape_net": "others:Flat"}}))


def test_an_edit_retrains_just_the_stages_that_it_can_change(tmp_path):
    script = """
import json, sys
from shapehd.config import PAPER_STAGES, make_config
from shapehd.models.training.identity import code_digest
config = make_config({"sketch": {"loss": "mine:loss"}})
print(json.dumps({stage: code_digest(stage, config) for stage in PAPER_STAGES}))
"""
    shutil.copytree(ROOT / "shapehd", tmp_path / "shapehd", ignore=shutil.ignore_patterns("*.nb?"))
    (tmp_path / "mine.py").write_text("from helper import scaled\ndef loss(a, b): return scaled(a)")
    (tmp_path / "helper.py").write_text("def scaled(a): return 2 * a")

    def digests():
        env = {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
        return json.loads(
            shapehd_cli("-c", script, cwd=tmp_path, env=env, program=sys.executable).stdout
        )

    before = digests()
    for edits, expected in [
        ({"shapehd/models/training/losses.py": ("Return the binary", "Give the binary")}, []),
        ({"shapehd/models/training/losses.py": ("+ 1e-3) **", "+ 1e-2) **")}, ["shape"]),
        (
            {
                "shapehd/models/networks/critic.py": ("SLOPE = 0.2", "SLOPE = 0.1"),
                "helper.py": ("2", "3"),
            },
            ["sketch", "prior"],
        ),
    ]:
        for name, (old, new) in edits.items():
            text = (tmp_path / name).read_text()
            assert old in text
            (tmp_path / name).write_text(text.replace(old, new))
        after = digests()
        assert [stage for stage in PAPER_STAGES if after[stage] != before[stage]] == expected
        before = after


def test_new_code_and_a_new_network_setting_each_give_a_new_checkpoint(project, data):
    class WithDropout(NetworkConfig):
        dropout: float = 0

    class Forked(Config):
        network: WithDropout

    def stage_id(dropout, code="a"):
        settings = config_of(project / "workspace").model_dump()
        config = Forked(**settings | {"network": settings["network"] | {"dropout": dropout}})
        return identity.stage_id("shape", config, data, code, [])

    assert len({stage_id(0), stage_id(0), stage_id(0.5), stage_id(0, "b")}) == 3


def test_a_warm_start_takes_the_models_network_weights_and_history(project, data, model, tmp_path):
    space, parent = Workspace(tmp_path), weights_folder(project / "workspace")
    # Each shape moves to another split, as in another workspace.
    (moved := shapehd.open_dataset(project / "workspace")).shapes["split"] = data.shapes.split.map(
        {"train": "val", "val": "test", "test": "train"}
    )
    given = {
        "warm_start": {"model": str(parent)},
        **{stage: {"steps": 2} for stage in PAPER_STAGES[:3]},
    }
    resolved = warm_start.with_network(space, resolve(space, given))
    config = warm_start.prepared(space, resolved, data).config
    assert config.network == model.network and (config.shape.steps, config.finetune.steps) == (
        2,
        10,
    )
    with pytest.raises(ShapeHDError, match="none of the dataset's 6 shapes is in the val split"):
        Trainer(space, config, moved).train("sketch")

    moved.shapes["split"] = data.shapes.split.map({"train": "test", "val": "val", "test": "train"})
    trainer = Trainer(space, config, moved)
    for stage in PAPER_STAGES:
        trainer.train(stage)
    first, fresh = (
        stage_curves(f)["loss"][1] for f in (trainer.folder("shape"), parent / "history/shape")
    )
    assert first < 0.7 * fresh
    assert shapehd.load_model(tmp_path).origin["started_from"] == model.origin["id"]
    seen = data.copies_of(Provenance.read(trainer.model_folder, data).trained)
    assert seen == {*data.shape_ids("train"), *data.shape_ids("test")}

    wider = resolve(space, given | {"network": {"code_size": 32}})
    with pytest.raises(ShapeHDError, match=r"network\.code_size is 16, not 32"):
        warm_start.with_network(space, wider)


def test_a_nightly_run_continues_from_the_champion_only_where_that_suits(workspace, data, capsys):
    def nightly(dataset, changes):
        return warm_start.from_champion(space, resolve(space, changes), dataset).config

    space = Workspace(workspace)
    config = nightly(data, {})
    assert config.warm_start.model and (config.sketch.steps, config.prior.steps) == (16, 1)
    assert not nightly(data, {"network": {"code_size": 8}}).warm_start.model
    (other := shapehd.open_dataset(workspace)).shapes["split"] = np.where(
        data.shapes.split == "train", "test", "train"
    )
    assert not nightly(other, {}).warm_start.model
    assert capsys.readouterr().err.count("from scratch") == 2
