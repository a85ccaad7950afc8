"""The one training loop. It owns the schedule, the seeds, the checkpoints and the logging."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from shapehd.config import StageConfig
from shapehd.errors import ShapeHDError
from shapehd.machine import cores
from shapehd.models.batches import Batches
from shapehd.models.checkpoints import load_progress, save_networks, save_progress
from shapehd.models.stages import Stage
from shapehd.progress import progress_bar
from shapehd.seeds import seed_for

Log = Callable[[int, dict[str, float]], None]
"""Takes a step, and the mean of each figure since the last call."""

WEIGHTS = "weights.safetensors"
PROGRESS = "progress.safetensors"
CHECKPOINT_SECONDS = 60.0


def fit(
    name: str,
    stage: Stage,
    batches: Batches,
    config: StageConfig,
    device: torch.device,
    folder: Path,
    log: Log,
) -> None:
    """Train to the last step, going on from the checkpoint in `folder` if there is one."""
    start = load_progress(folder / PROGRESS, stage.learners) if (folder / PROGRESS).exists() else 0
    on_gpu = device.type == "cuda"
    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=range(start, config.steps),
        # On the CPU a loader process would only take a core from the networks.
        num_workers=min(cores() - 1, 12) if on_gpu else 0,
        pin_memory=on_gpu,
    )
    log_every = min(max(config.steps // 100, 1), 100)
    recent, saved = [], time.monotonic()
    with progress_bar(name, config.steps, "steps", start) as bar:
        for step, batch in enumerate(loader, start + 1):
            torch.manual_seed(seed_for(batches.seed, step))
            for _, optimizer in stage.learners.values():
                optimizer.param_groups[0]["lr"] = learning_rate(step, config)
            figures = stage.step(batch.to(device))
            recent.append(torch.stack(list(figures.values())).detach())

            due = time.monotonic() - saved >= CHECKPOINT_SECONDS
            if due or step % log_every == 0 or step == config.steps:
                means = dict(zip(figures, torch.stack(recent).mean(dim=0).tolist(), strict=True))
                if not all(map(math.isfinite, means.values())):
                    raise ShapeHDError(
                        f"the {name} loss is not finite by step {step}: lower {name}.learning_rate"
                    )
                log(step, means)
                bar.set_postfix_str(f"loss {means['loss']:.4f}", refresh=False)
                recent.clear()
            if due:
                save_progress(folder / PROGRESS, stage.learners, step)
                saved = time.monotonic()
            bar.update()
    save_networks(folder / WEIGHTS, {key: network for key, (network, _) in stage.learners.items()})
    (folder / PROGRESS).unlink(missing_ok=True)


def estimate_seconds(
    stage: Stage, batches: Batches, config: StageConfig, device: torch.device
) -> float:
    """Time a few steps, which spoils the stage for training, and scale up to all of them."""
    loading, stepping = list[float](), list[float]()
    while len(stepping) < 2 or (sum(stepping) < 0.3 and len(stepping) < 10):
        start = time.perf_counter()
        batch = batches[len(stepping)].to(device)
        loaded = time.perf_counter()
        stage.step(batch)["loss"].item()
        loading.append(loaded - start)
        stepping.append(time.perf_counter() - loaded)
    # A GPU's batches are loaded while it works, and kept ones are loaded once.
    loads = 0 if device.type == "cuda" else min(config.steps, batches.distinct / config.batch)
    return config.steps * min(stepping) + loads * min(loading)


def learning_rate(step: int, config: StageConfig) -> float:
    """Rise over the first twentieth of the steps, hold, and fall over the last half."""
    share = (step - 0.5) / config.steps
    return config.learning_rate * min(20 * share, 1, 2 * (1 - share))
