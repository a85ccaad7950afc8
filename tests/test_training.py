import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from shapehd.config import STAGES
from shapehd.errors import ShapeHDError
from shapehd.models import batches, device, loop
from shapehd.models.networks import Critic
from shapehd.models.preprocess import Crop
from shapehd.models.train import Training
from shapehd.workspace import Workspace

SHORT = {stage: {"steps": 6} for stage in STAGES}


@pytest.fixture
def training(project, data, tmp_path):
    """Return a function that sets up the project's training, with changes, in a new folder."""

    def make(changes=None, folder="a"):
        config = Workspace(project / "workspace").config(changes)
        return Training(Workspace(tmp_path / folder), config, data)

    return make


def run(training, stages=STAGES):
    curves = {}
    for stage in stages:
        training.train(stage, lambda _, f, s=stage: curves.setdefault(s, []).append(f))
    return curves


def weights(training, stage):
    return load_file(training.folder(stage) / loop.WEIGHTS)


@pytest.mark.skipif(torch.cuda.is_available(), reason="cuDNN does not repeat itself exactly")
def test_a_broken_off_run_ends_with_the_same_weights(training, monkeypatch):
    unbroken, broken = training(SHORT), training(SHORT, "b")
    run(unbroken)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)

    def stop_at_four(step, _):
        if step == 4:
            raise KeyboardInterrupt

    for stage in STAGES:
        with pytest.raises(KeyboardInterrupt):
            broken.train(stage, stop_at_four)
        assert len(run(broken, [stage])[stage]) == 3
        torch.testing.assert_close(weights(broken, stage), weights(unbroken, stage), rtol=0, atol=0)
    assert run(broken) == {}


def test_a_change_retrains_just_the_stages_that_build_on_it(training):
    def changed(changes):
        return [s for s in STAGES if training(changes).folder(s) != training().folder(s)]

    assert changed({"prior": {"steps": 7}}) == ["prior", "finetune"]
    assert changed({"sketch": {"steps": 7}}) == ["sketch", "shape", "finetune"]
    assert changed({"seed": 1}) == list(STAGES)
    assert changed({"workers": 1, "evaluate": {"views": 1}}) == []


def test_a_stage_names_the_command_that_makes_its_input(training):
    with pytest.raises(ShapeHDError, match="shapehd train sketch"):
        run(training(), ["shape"])


def test_a_loss_that_is_not_finite_stops_the_run(training):
    doomed = training({"sketch": {"learning_rate": 1e30}})
    with pytest.raises(ShapeHDError, match="not finite"):
        run(doomed, ["sketch"])
    assert not doomed.is_done("sketch")


def test_the_critic_learns_to_tell_shapes_apart_and_fine_tuning_pleases_it(
    training, project, tmp_path
):
    shutil.copytree(project / "workspace/checkpoints", tmp_path / "a/checkpoints")
    naturalness = {}
    for share in (0, 5):
        tuned = training(
            {"prior": {"steps": 40}, "finetune": {"steps": 20, "naturalness_share": share}}
        )
        curves = run(tuned, ["prior", "finetune"])
        naturalness[share] = curves["finetune"][-1]["naturalness"]
    assert naturalness[5] < naturalness[0]

    critic = tuned._trained("prior", critic=Critic(tuned.config.network)).cpu()
    real = torch.from_numpy(tuned.data.occupancy("jig/0.OBJ")[None, ::4, ::4, ::4]).float()
    assert critic(real) > critic(torch.full_like(real, real.mean()))


def test_all_stages_train_in_bfloat16_with_channels_last(training, monkeypatch):
    monkeypatch.setattr(device, "has_bfloat16", lambda _: True)
    seen = set()

    def note(module, _, output):
        if isinstance(module, torch.nn.ConvTranspose3d) and module.training:
            seen.add((output.dtype, output.is_contiguous(memory_format=torch.channels_last_3d)))

    with torch.nn.modules.module.register_module_forward_hook(note):
        curves = run(training(SHORT))
    assert seen == {(torch.bfloat16, True)}
    assert curves["sketch"][-1]["loss"] < curves["sketch"][0]["loss"]


def test_training_sees_only_training_shapes_and_prepares_them_as_inference_does(
    training, data, model, monkeypatch
):
    monkeypatch.setattr(batches, "_jittered_crop", lambda view, *_: Crop.around(view.silhouette))
    config = training({"shape": {"batch": 24}}).config
    needs = batches.Needs(views=True, grids=True)
    batch = batches.Batches(data, config.network, config.shape, needs, seed=0)[0]
    x, y, z = batch.phase

    matches = []
    for example in data.examples("train").itertuples():
        ray_depth = data.view(example.shape_id, example.view).ray_depth
        for way in (1, -1):
            sketch = model.complete(ray_depth, kind="ray").sketch
            sketch = batches.mirrored(sketch) if way == -1 else sketch
            grid = data.occupancy(example.shape_id)[::way][x::4, y::4, z::4]
            for index in np.flatnonzero(
                np.abs(batch.sketch.numpy() - sketch).max((1, 2, 3)) < 0.01
            ):
                assert (batch.occupancy[index].numpy() == grid).all()
                matches.append((index, way))
    assert sorted(index for index, _ in matches) == list(range(24))
    assert {way for _, way in matches} == {1, -1}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_training_uses_the_gpu(training):
    torch.cuda.reset_peak_memory_stats()
    run(training(SHORT))
    assert torch.cuda.max_memory_allocated() > 0
