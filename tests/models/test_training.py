import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import config_of, shapehd_cli, wait_until
from safetensors.torch import load_file

import shapehd
from shapehd.config import PAPER_STAGES
from shapehd.errors import ShapeHDError
from shapehd.geometry.cameras import unproject, world_to_viewer
from shapehd.geometry.frames import to_cells
from shapehd.models import device
from shapehd.models.preprocess import Crop
from shapehd.models.storage.history import stage_curves
from shapehd.models.training import augment, batches, loader, loop, threads, validation
from shapehd.models.training.trainer import Trainer
from shapehd.voxelize.rotate import rotate_grid
from shapehd.workspace import Workspace

CPU = torch.device("cpu")
SHORT = {stage: {"steps": 6} for stage in PAPER_STAGES}


@pytest.fixture
def training(project, data, tmp_path):
    """Return a function that sets up the project's training, with changes, in a new folder."""

    def make(changes=None, folder="a"):
        config = config_of(project / "workspace", changes)
        return Trainer(Workspace(tmp_path / folder), config, data)

    return make


def run(training, stages=PAPER_STAGES):
    curves = {}
    for stage in stages:
        training.train(
            stage, lambda _, f, s=stage: "loss" in f and curves.setdefault(s, []).append(f)
        )
    return curves


def first_batch(data, config):
    steps = batches.Batches(data, config, "shape", CPU)
    return steps.unpack(steps[0])


def weights(training, stage):
    return load_file(training.folder(stage) / loop.WEIGHTS)


@pytest.mark.skipif(torch.cuda.is_available(), reason="cuDNN does not repeat itself exactly")
def test_a_broken_off_run_ends_with_the_same_weights(training, monkeypatch):
    settings = SHORT | {"finetune": {"steps": 6, "optimizer": "sgd", "learning_rate": 0.1}}
    unbroken, broken = training(settings), training(settings, "b")
    run(unbroken)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)

    def stop_at_four(step, _):
        if step == 4:
            raise KeyboardInterrupt

    for stage in PAPER_STAGES:
        with pytest.raises(KeyboardInterrupt):
            broken.train(stage, stop_at_four)
        assert len(run(broken, [stage])[stage]) == 3
        torch.testing.assert_close(weights(broken, stage), weights(unbroken, stage), rtol=0, atol=0)
    assert run(broken) == {}


def test_a_change_retrains_just_the_stages_that_build_on_it(training):
    def changed(changes):
        return [s for s in PAPER_STAGES if training(changes).folder(s) != training().folder(s)]

    assert changed({"prior": {"steps": 7}}) == ["prior", "finetune"]
    assert changed({"sketch": {"steps": 7}}) == ["sketch", "shape", "finetune"]
    assert changed({"network": {"critic_widths": [4, 4, 4]}}) == ["prior", "finetune"]
    assert changed({"network": {"image_size": 96}}) == ["sketch", "shape", "finetune"]
    assert changed({"network": {"frame": "viewer", "lift": False}}) == [
        "shape",
        "prior",
        "finetune",
    ]
    assert changed({"seed": 1}) == list(PAPER_STAGES)
    assert changed({"workers": 1, "evaluate": {"views": 1}}) == []


@pytest.mark.parametrize(
    ("split", "part", "stages"),
    [
        ("train", "view", "sketch shape finetune"),
        ("train", "grid", "shape prior finetune"),
        ("val", "grid", "finetune"),
        ("test", "view", ""),
    ],
)
def test_a_changed_shape_retrains_just_the_stages_that_read_it(
    training, project, split, part, stages
):
    before, data = training(), shapehd.open_dataset(project / "workspace")
    data.places.loc[data.examples(split).shape_id[0], f"{part}_checksum"] = "other"
    after = Trainer(before.workspace, before.config, data)
    assert [s for s in PAPER_STAGES if after.folder(s) != before.folder(s)] == stages.split()


def test_a_stage_names_the_command_that_makes_its_input(training):
    with pytest.raises(ShapeHDError, match="shapehd train sketch"):
        run(training(), ["shape"])


def test_a_damaged_shard_is_named_in_one_line(bare):
    for shard in bare.dataset.glob("grids/*"):
        shard.write_bytes(b"")
    with pytest.raises(ShapeHDError, match=r"^\S+ is missing or damaged.*again$"):
        Trainer(bare, config_of(bare.root), shapehd.open_dataset(bare.root)).train("prior")


def test_a_loss_that_is_not_finite_stops_the_run(training):
    doomed = training({"sketch": {"learning_rate": 1e30}})
    with pytest.raises(ShapeHDError, match="not finite"):
        run(doomed, ["sketch"])
    assert not doomed.is_done("sketch")


def test_a_gradient_that_is_not_finite_leaves_the_last_good_checkpoint(training, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "learning_rate", lambda step, _: 1e-3 if step < 4 else np.nan)
    with pytest.raises(ShapeHDError, match=r"by step 4.*last good checkpoint"):
        run(doomed := training(SHORT), ["sketch"])
    kept = load_file(doomed.folder("sketch") / loop.PROGRESS)
    assert all(tensor.isfinite().all() for tensor in kept.values())


@pytest.mark.parametrize(("scores", "kept"), [([1, 2, 3], 0), ([3, 1, 2], 1), ([3, 2, 1], 2)])
def test_fine_tuning_keeps_the_weights_that_are_best_on_validation(
    training, project, tmp_path, monkeypatch, scores, kept
):
    shutil.copytree(project / "workspace/checkpoints", tmp_path / "a/checkpoints")
    seen = []

    def score(model, *_):
        seen.append(model.shape_net.code.weight.detach().cpu().clone())
        return scores[len(seen) - 1]

    monkeypatch.setattr(validation, "mean_chamfer", score)
    run(tuned := training({"finetune": {"steps": 51, "batch": 2}}), ["finetune"])
    result = shapehd.load_model(tuned.workspace.root).shape_net.code.weight
    assert [torch.equal(result, weight) for weight in seen] == [at == kept for at in range(3)]


def test_fine_tuning_that_collapses_changes_nothing(training, project, tmp_path):
    shutil.copytree(project / "workspace/checkpoints", tmp_path / "a/checkpoints")
    tuned = training({"finetune": {"steps": 20, "learning_rate": 0.3, "alpha": 1e6}})
    run(tuned, ["finetune"])
    torch.testing.assert_close(weights(tuned, "finetune"), weights(tuned, "shape"), rtol=0, atol=0)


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

    critic = tuned.network("prior").cpu()
    real = torch.from_numpy(tuned.data.occupancy("jig/0.OBJ")[None, ::4, ::4, ::4]).float()
    assert critic(real) > critic(torch.full_like(real, real.mean()))


def test_all_stages_train_in_bfloat16_with_channels_last(training, monkeypatch):
    is_native = device.has_bfloat16(device.select_device().type)
    monkeypatch.setattr(device, "has_bfloat16", lambda _: True)
    dtypes, layouts = set(), set()

    def note(module, _, output):
        if isinstance(module, torch.nn.ConvTranspose3d) and module.training:
            dtypes.add(output.dtype)
            # Torch's emulation of bf16, which we never choose, gives another layout.
            for tensor in (module.weight, output) if is_native else (module.weight,):
                layouts.add(tensor.is_contiguous(memory_format=torch.channels_last_3d))

    with torch.nn.modules.module.register_module_forward_hook(note):
        curves = run(training(SHORT))
    assert (dtypes, layouts) == ({torch.bfloat16}, {True})
    assert curves["sketch"][-1]["loss"] < curves["sketch"][0]["loss"]


def test_the_papers_shape_network_learns_its_training_shapes_through_all_stages(
    training, project, data, tmp_path
):
    shutil.copytree(project / "workspace/checkpoints", tmp_path / "a/checkpoints")
    threads = torch.get_num_threads()
    assert list(run(training({"network": {"lift": False}}))) == ["shape", "finetune"]
    assert torch.get_num_threads() == threads and not torch.backends.cudnn.benchmark
    model, shape_id = shapehd.load_model(tmp_path / "a"), data.shape_ids("train")[0]
    assert type(model.shape_net).__name__ == "ShapeNet"
    for source in model.inputs:
        shape, truth = model.predict(data.view(shape_id, 0), source), data.occupancy(shape_id)
        solid = shape.occupancy > shape.surface_level
        assert (solid & truth).sum() / (solid | truth).sum() > 0.4


def test_batches_reach_the_trainer_without_shared_memory(training, data):
    def shared_files():
        return Path("/proc/self/maps").read_text().count("/dev/shm/torch")

    before, steps = shared_files(), batches.Batches(data, training(SHORT).config, "shape", CPU)
    loaded = list(loader.prefetched(steps.__getitem__, range(steps.config.steps), CPU))
    assert shared_files() == before and (loaded[5].sketch == steps[5].sketch).all()


def test_training_sees_only_training_shapes_and_prepares_them_as_inference_does(
    training, data, model, monkeypatch
):
    monkeypatch.setattr(batches, "jittered_crop", lambda silhouette, *_: Crop.around(silhouette))
    config = training({"shape": {"batch": 24, "augment": 0, "predicted_share": 0}}).config
    batch = first_batch(data, config)
    x, y, z = batch.subgrid.offset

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


def test_a_viewer_frame_grid_lies_behind_its_sketch(training, data, monkeypatch):
    monkeypatch.setattr(batches, "jittered_crop", lambda *_: Crop(0, 0, 256))
    shape = {"batch": 12, "augment": 0, "predicted_share": 0}
    batch = first_batch(
        data, training({"network": {"frame": "viewer", "lift": False}, "shape": shape}).config
    )
    for sketch, grid in zip(batch.sketch, batch.occupancy, strict=True):
        # From azimuth 0, +X is to the left and +Y is up. At the origin a cell is 1.486 pixels.
        x, y = (4 * grid.any(dim=2).nonzero() + torch.tensor(batch.subgrid.offset[:2]) - 63.5).T
        rows, columns = ((128 - 1.486 * torch.stack([y, x])) / 4).long()
        near = torch.nn.functional.max_pool2d(sketch[None, 4], 5, 1, 2)[0] > 0
        assert near[rows, columns].float().mean() > 0.97


def test_the_viewers_frame_turns_depth_points_with_the_grid(data):
    view, grid = data.view("jig/0.OBJ", 1), data.occupancy("jig/0.OBJ")
    rotation = world_to_viewer(view.world_to_camera)
    points = unproject(view.ray_depth, view.intrinsics, view.world_to_camera) @ rotation.T
    cells = to_cells(points).astype(int) + np.array([0, 0, 1])
    assert rotate_grid(grid, rotation)[tuple(cells.T)].mean() > 0.95


@pytest.mark.parametrize(
    "network",
    [{"frame": "viewer", "sketch_decoder": "marrnet"}, {"direct": True}],
    ids=["marrnet", "direct"],
)
def test_marrnets_networks_train_without_a_prior_and_reconstruct(training, data, network):
    other = training(
        {"network": network | {"lift": False}, "finetune": {"steps": 0}, "shape": {"steps": 40}}
    )
    curves = run(other, other.config.stages)
    assert list(curves) == ["sketch", "shape"]["direct" in network :]
    assert all(curve[-1]["loss"] < 0.8 * curve[0]["loss"] for curve in curves.values())
    model, view = shapehd.load_model(other.workspace.root), data.view("jig/0.OBJ", 0)
    model.reconstruct(view.rgb, view.silhouette).save(other.workspace.root / "a.png")
    if "direct" in network:
        with pytest.raises(ShapeHDError, match="no depth maps"):
            model.complete(view.ray_depth)
    else:
        seen, back = model.complete(view.ray_depth, kind="ray"), model.predict(view, "depth")
        again = rotate_grid(back.occupancy, world_to_viewer(view.world_to_camera))
        middle = np.s_[40:88, 40:88, 40:88]
        assert np.abs(again - seen.occupancy)[middle].mean() < 0.02
    with pytest.raises(ShapeHDError, match="no prior stage"):
        other.train("prior")


def test_clutter_recolours_objects_and_replaces_backgrounds_but_moves_no_outline():
    torch.manual_seed(0)
    sketch = torch.zeros(200, 5, 8, 8)
    sketch[:, 4, 2:6, 2:6] = 1
    image, on_object = sketch[:, 4:].repeat(1, 3, 1, 1) - 1, sketch[0, 4] > 0
    changed = (augment.add_clutter(image, sketch, 1) != image).any(dim=1)
    assert 0.15 < changed[:, on_object].any(dim=1).float().mean() < 0.4
    crowded = changed[:, ~on_object].any(dim=1)
    assert 0.1 < crowded.float().mean() < 0.3
    assert (changed[crowded] & ~on_object == on_object.roll(4, 1)).all()
    assert augment.add_clutter(image, sketch, 0) is image


def test_a_scan_is_noisy_and_holed_and_nowhere_else(data):
    view, random = data.view("jig/0.OBJ", 0), np.random.default_rng(0)
    scans = np.array(
        [augment.scanner_noise(view.ray_depth, view.normal, 1, random) for _ in range(20)]
    )
    errors = np.abs(scans - view.ray_depth)[scans > 0]
    assert 0.0005 < errors.mean() < errors.max() < 0.02 and not scans[:, ~view.silhouette].any()
    assert 0.01 < (scans[:, view.silhouette] == 0).mean() < 0.2


@pytest.fixture
def bare(project, tmp_path):
    """A workspace with the project's dataset and short settings, and nothing else."""
    shutil.copytree(project / "workspace/dataset", tmp_path / "workspace/dataset")
    shutil.copy(project / "workspace/settings.toml", tmp_path / "workspace")
    return Workspace(tmp_path / "workspace")


TWO_PROCESSES = """
import os, torch
from safetensors.torch import save_file
from shapehd.models import train
from shapehd.models.training import trainer

def fit(stage, batches, *others, fit=trainer.fit):
    fit(stage, batches, *others)
    networks = torch.nn.ModuleDict({n: one.network for n, one in stage.learners.items()})
    tensors = {name: weights.contiguous() for name, weights in networks.named_parameters()}
    seen = torch.from_numpy(batches[0].image)
    save_file(tensors | {"seen": seen}, f"{batches.stage}-{os.environ['RANK']}")

trainer.fit = fit
train.main()
"""


def test_two_processes_share_each_batch_and_keep_one_model(bare, data):
    config = config_of(bare.root, SHORT)
    (script := bare.root.parent / "ranks.py").write_text(TWO_PROCESSES)
    words = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    words += ["--rdzv-endpoint", "127.0.0.1:0", "--nproc-per-node", 2, script]
    words += [f"--set={stage}.steps=6" for stage in PAPER_STAGES]
    env = {
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo" + "0" * (sys.platform == "darwin"),
    }
    shapehd_cli(*words, cwd=script.parent, env=env, program=sys.executable)
    for stage in PAPER_STAGES:
        first, second = (load_file(script.with_name(f"{stage}-{rank}")) for rank in (0, 1))
        seen = torch.cat([first.pop("seen"), second.pop("seen")])
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        if stage == "sketch":
            assert (seen.numpy() == batches.Batches(data, config, stage, CPU)[0].image).all()
    assert shapehd.load_model(bare.root).origin["dataset"] == data.id


@pytest.mark.skipif(torch.cuda.is_available(), reason="cuDNN does not repeat itself exactly")
def test_a_killed_process_resumes_to_the_same_weights(bare, training):
    settings = {"sketch": {"steps": 60}}
    killed = Trainer(bare, config_of(bare.root, settings), shapehd.open_dataset(bare.root))
    script = "from shapehd.models import train; from shapehd.models.training import loop\n"
    script += "loop.CHECKPOINT_SECONDS = 0; train.main()"
    words = [sys.executable, "-c", script, "sketch", "--set", "sketch.steps=60"]
    with subprocess.Popen(words, cwd=bare.root.parent) as child:
        wait_until((killed.folder("sketch") / loop.PROGRESS).exists)
        child.kill()
    assert 0 < len(run(killed, ["sketch"])["sketch"]) < 60
    run(unbroken := training(settings), ["sketch"])
    torch.testing.assert_close(
        weights(killed, "sketch"), weights(unbroken, "sketch"), rtol=0, atol=0
    )
    assert {path.name for path in killed.folder("sketch").iterdir()} == {
        loop.WEIGHTS,
        "curves.jsonl",
    }
    assert list(stage_curves(killed.folder("sketch"))["loss"]) == list(range(1, 61))


def test_threads_give_way_to_a_lasting_load_and_come_back(monkeypatch):
    clock, counts = {"now": 0.0, "busy": 0.0}, []
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(threads, "_own_cores", lambda: range(4))
    monkeypatch.setattr(threads, "_foreign_seconds", lambda: clock["busy"])
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: clock["now"], sleep=id))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    governor = threads.ThreadGovernor(CPU)
    for load in (0.1, 1, 0.3, 0.5, 1, 2.2, 2.2, 9, 9, 0):
        clock.update(now=clock["now"] + 1, busy=clock["busy"] + load)
        governor.adjust()
    assert counts == [4, 4, 4, 4, 3, 3, 2, 2, 1, 4]
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    clock["now"] += 5
    threads.ThreadGovernor(CPU).adjust()
    assert len(counts) == 10
