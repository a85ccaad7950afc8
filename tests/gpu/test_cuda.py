"""Training and inference on CUDA: on the GPU if there is one, and else on a stand-in."""

import numpy as np
import pytest
import torch
from fake_cuda import fake_cuda
from helpers import config_of
from safetensors.torch import load_file

from shapehd.config import make_config
from shapehd.errors import ShapeHDError
from shapehd.evaluation.report.galleries import gallery, sample_sheet, sketch_sheet
from shapehd.models.model import Model
from shapehd.models.networks.cuda_graphs import WARM_UP_CALLS, graphed
from shapehd.models.recognition.dinov2 import load_dinov2
from shapehd.models.storage.catalogue import BUNDLED_FOLDER
from shapehd.models.training import loop, validation
from shapehd.models.training.trainer import Trainer
from shapehd.settings.nested import merge
from shapehd.workspace import Workspace

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument")
HAS_GPU, CUDA = torch.cuda.is_available(), torch.device("cuda")
STEPS = WARM_UP_CALLS + 3
PAPER_LIKE = {
    "network": {"lift": False, "decoder_widths": [8, 4, 2, 2, 2], "critic_widths": [2] * 5},
    "sketch": {"steps": STEPS, "batch": 2},
    "shape": {"steps": STEPS, "batch": 2, "optimizer": "sgd"},
    "prior": {"steps": STEPS},
    "finetune": {"steps": STEPS, "batch": 2, "alpha": 0.001},
}


@pytest.fixture
def cuda(project, monkeypatch):
    """Return a list that grows with each replay of a graph."""
    monkeypatch.setattr(validation, "_LEVEL_VIEWS", 2)
    monkeypatch.setattr(validation, "mean_chamfer", lambda *_: None)
    with monkeypatch.context() if HAS_GPU else fake_cuda(monkeypatch):
        replays, replay = [], torch.cuda.CUDAGraph.replay
        monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
        yield replays


@pytest.fixture
def dinov2():
    try:
        load_dinov2(make_config({}).dinov2)
    except ShapeHDError:
        pytest.skip("needs DINOv2's weights from Hugging Face")


def test_tensors_of_two_devices_do_not_mix(cuda):
    there = torch.ones(2, device="cuda")
    assert (there * torch.tensor(2.0))[torch.tensor([1])].cpu().numpy() == [2]
    with pytest.raises(RuntimeError, match="same device"):
        there.view(1, 2) + torch.ones(2)
    with pytest.raises(TypeError, match="numpy"):
        np.asarray(there.sum())


def test_a_graph_runs_no_python_and_has_one_capture_for_each_size(cuda):
    calls = []
    double = graphed(lambda x: calls.append(len(x)) or 2 * x, CUDA)
    results = [double(torch.full([2 + n % 2], n, device="cuda")) for n in range(12)]
    assert [result[0].item() for result in results] == list(range(0, 24, 2))
    assert calls == [2, 3] * (WARM_UP_CALLS + 1) and len(cuda) == 12 - 2 * WARM_UP_CALLS


@pytest.mark.skipif(HAS_GPU, reason="a failed capture may leave the device unusable for others")
def test_what_cannot_be_captured_is_run_as_it_is(cuda, capsys):
    read = graphed(lambda x: x * x.item(), CUDA)
    assert [read(torch.tensor(n, device="cuda")).item() for n in range(6)] == [0, 1, 4, 9, 16, 25]
    assert not cuda and capsys.readouterr().err.count("No CUDA graph") == 1


def test_the_papers_stages_and_networks_give_the_same_as_graphs(
    cuda, project, data, tmp_path, monkeypatch
):
    config, view = config_of(project / "workspace", PAPER_LIKE), data.view("jig/0.OBJ", 0)
    weights, shapes = [], []
    for setting in "01":
        monkeypatch.setenv("SHAPEHD_CUDA_GRAPHS", setting)
        trainer = Trainer(Workspace(tmp_path / setting), config, data)
        monkeypatch.setattr(trainer, "_validation", lambda *_: None)
        for stage in config.stages:
            before = len(cuda)
            trainer.train(stage)
            assert len(cuda) - before >= int(setting) * (STEPS - WARM_UP_CALLS)
        weights.append([load_file(trainer.folder(s) / loop.WEIGHTS) for s in config.stages])
        model = Model.load(trainer.model_folder)
        shapes.append([model.reconstruct(view.rgb, view.silhouette) for _ in range(STEPS)][-1])
        assert bool(cuda) == int(setting) and model.device.type == "cuda"
    tolerance = 0.05 if HAS_GPU else 0  # cuDNN does not repeat itself exactly.
    torch.testing.assert_close(*weights, rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(shapes[0].occupancy, shapes[1].occupancy, atol=tolerance)


def test_the_gpu_presets_design_trains_resumes_and_is_drawn(
    cuda, dinov2, project, data, tmp_path, monkeypatch
):
    small = {"image_size": 64, "encoder_width": 8, "encoder_blocks": 1, "denoiser_width": 8}
    small |= {"decoder_widths": [16, 8, 8, 4], "critic_widths": [2] * 4}
    stages = ("recognition", "sketch", "shape", "prior", "finetune", "denoiser")
    short = {name: {"steps": 2, "batch": 4} for name in stages}
    config = make_config(merge({"preset": "gpu", "network": small, "cached_views": 8}, short))
    trainer = Trainer(Workspace(tmp_path), config, data)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)

    def stop_at_two(step, _):
        if step == 2:
            raise KeyboardInterrupt

    for stage in stages:
        with pytest.raises(KeyboardInterrupt):
            trainer.train(stage, stop_at_two)
        trainer.train(stage)
        assert next(trainer.network(stage).parameters()).device.type == "cuda"
    model, examples = Model.load(trainer.model_folder), data.examples("val").head(1)
    assert model.prior and len(trainer.features.examples) <= 8
    assert sketch_sheet(trainer.network("sketch"), CUDA, data, examples, trainer.backbone).width
    assert sample_sheet(trainer.network("prior"), CUDA).width and gallery(model, data, examples)


def test_the_bundled_model_gives_the_cpus_shapes(cuda, dinov2, data, tmp_path):
    views = [data.view("jig/0.OBJ", number) for number in (0, 1)]
    depths, results = [view.ray_depth for view in views], []
    for device in ("cuda", "cpu"):
        model = Model.load(BUNDLED_FOLDER, device)
        photo = model.reconstruct(views[0].rgb, views[0].silhouette)
        results.append([photo.sketch, model.complete(depths, kind="ray").occupancy > 0.5])
        if device == "cuda":
            model.find_objects(views[0].rgb)
            photo.variants(2)[1].save(tmp_path / "a.glb", frame="camera")
            model.complete(depths[0], kind="ray", refine=True).save(tmp_path / "a.png")
    (sketch, solid), (cpu_sketch, cpu_solid) = results
    assert np.abs(sketch - cpu_sketch).mean() < 0.02
    assert (solid & cpu_solid).sum() > 0.8 * (solid | cpu_solid).sum()
