"""Milliseconds for a training step and for a prediction, at the paper's size, on all cores."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import plain
import torch
from timing import side_by_side
from torch.utils.flop_counter import FlopCounterMode

from shapehd.config import PAPER_STAGES, Config, StageName
from shapehd.models.device import compute_dtype, select_device
from shapehd.models.model import Model
from shapehd.models.networks.subgrid import WHOLE_GRID
from shapehd.models.preprocess import Crop, image_input
from shapehd.models.training.batches import Batch
from shapehd.models.training.loop import training_mode
from shapehd.models.training.stages import Stage, step_function
from shapehd.models.training.trainer import make_stage, untrained


def both_stages(name: StageName, config: Config) -> tuple[Stage, plain.Step, dict[str, Any]]:
    """Return our stage, the plain step from the same weights, and the plain networks."""
    twins = {}

    def network(stage: StageName) -> Any:
        ours = untrained(config, stage)
        parts = ours.named_children() if stage == "prior" else [(f"{stage}_net", ours)]
        twins.update({title: plain.twin(title, part, config.network) for title, part in parts})
        return ours

    return make_stage(name, config, network), plain.make_step(name, twins, config), twins


def random_batch(name: StageName, config: Config) -> Batch:
    count, size = getattr(config, name).batch, config.network.image_size
    image = torch.rand(count * (name == "sketch"), 3, size, size)
    sketch, grid = torch.rand(count, 5, size, size), torch.rand(count, 128, 128, 128) < 0.05
    return Batch(*(part.to(select_device()).float() for part in (image, sketch, grid)), WHOLE_GRID)


def time_training(config: Config) -> Iterator[dict[str, Any]]:
    rate = _matrix_gflops()
    for name in PAPER_STAGES:
        stage, plain_step, _ = both_stages(name, config)
        batch = random_batch(name, config)
        with FlopCounterMode(display=False) as counter:
            stage.step(batch)
        (untuned,) = side_by_side(partial(plain_step, *batch[:3]), seconds=0)
        with training_mode(select_device()):  # For both sides: it makes the plain step faster too.
            step = step_function(stage, name, config)
            ours, theirs = side_by_side(partial(step, batch), partial(plain_step, *batch[:3]))
        yield {
            "baseline": "torch",
            "case": name,
            "shapehd_ms": ours,
            "baseline_ms": theirs,
            "untuned_baseline_ms": untuned,
            "at_matrix_rate_ms": counter.get_total_flops() / rate / 1e6,
            "schedule_hours": ours * getattr(config, name).steps / 3.6e6,
        }


def time_inference(config: Config) -> Iterator[dict[str, Any]]:
    """From a photo in memory to a grid in memory. Untrained networks take as long as trained."""
    names, size = ("sketch_net", "shape_net"), config.network.image_size
    networks = [untrained(config, stage) for stage in ("sketch", "shape")]
    model = Model(*networks, config.network, select_device())
    twins = [plain.twin(*pair, config.network).eval() for pair in zip(names, networks, strict=True)]
    photo = np.random.default_rng(0).integers(256, size=(480, 640, 3), dtype=np.uint8)

    @torch.inference_mode()
    def plainly(seeks: bool) -> np.ndarray:
        def crop() -> torch.Tensor:
            return (
                image_input(photo, Crop.whole(480, 640), size)[None]
                .contiguous()
                .to(select_device())
            )

        if seeks:
            twins[0](crop())[0, 4].sigmoid().cpu()
        return plain.occupancy(*twins, crop()).cpu().numpy()

    for case, box in {"photo": None, "photo and box": (100, 50, 500, 400)}.items():
        ours, theirs = side_by_side(
            partial(model.reconstruct, photo, box=box), partial(plainly, not box)
        )
        yield {"baseline": "torch", "case": case, "shapehd_ms": ours, "baseline_ms": theirs}


def _matrix_gflops() -> float:
    """Return the rate of a large matrix product, at the precision that we train in.

    As a 1 x 1 convolution it goes to another library, which on some processors is the faster.
    """
    device = select_device()
    side = 8192 if device.type == "cuda" else 2048
    a = torch.randn(side, side, device=device, dtype=compute_dtype(device))
    maps, kernel = a.view(1, 32, -1, side).permute(0, 3, 1, 2), a[..., None, None]
    times = side_by_side(lambda: a @ a, lambda: torch.conv2d(maps, kernel), seconds=1)
    return 2 * side**3 / min(times) / 1e6
