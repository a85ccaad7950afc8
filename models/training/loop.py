"""The one training loop. It owns the schedule, the seeds, the checkpoints and the logging."""

import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import nn

from shapehd.config import StageConfig
from shapehd.errors import ShapeHDError
from shapehd.files import remove_partial_files
from shapehd.models.checkpoints import load_progress, read_notes, save_networks, save_progress
from shapehd.models.device import best_device, repeating_steps
from shapehd.models.training import distributed
from shapehd.models.training.batches import Batches
from shapehd.models.training.history import record
from shapehd.models.training.loader import load
from shapehd.models.training.stages import Stage
from shapehd.progress import progress_bar, say
from shapehd.seeds import seed_for

Figures = dict[str, float]
Log = Callable[[int, Figures], None]
"""Takes a step, and the mean of each figure since the last call."""

WEIGHTS = "weights.safetensors"
PROGRESS = "progress.safetensors"
CHECKPOINT_SECONDS = 60.0
RANKED_BY = "val_chamfer"
"""Where validation gives this figure, the weights with the lowest are the stage's result."""

_BEST = "best.safetensors"
_MOST_VALIDATIONS = 20


@repeating_steps()
def fit(
    stage: Stage,
    batches: Batches,
    folder: Path,
    log: Log,
    validate: Callable[[int], Figures] | None = None,
) -> None:
    """Train to the last step, going on from the checkpoint in `folder` if there is one."""
    name, config, device = batches.stage, batches.config, best_device()
    networks = {key: network for key, (network, _) in stage.learners.items()}
    start = load_progress(folder / PROGRESS, stage.learners) if (folder / PROGRESS).exists() else 0
    log_every = min(max(config.steps // 100, 1), 100)
    validate_every = max(config.steps // _MOST_VALIDATIONS, 50)

    def note(step: int, figures: Figures) -> None:
        if distributed.leads():
            record(folder, step, figures)
        log(step, figures)

    def check(step: int) -> None:
        if (
            validate
            and distributed.leads()
            and (step % validate_every == 0 or step == config.steps)
        ):
            note(step, figures := validate(step))
            _keep_if_best(folder / _BEST, networks, step, figures.get(RANKED_BY))

    def stop_unless_finite(values: Iterable[float], step: int) -> None:
        if not all(map(math.isfinite, values)):
            kept = (
                f"; its last good checkpoint is {folder / PROGRESS}" * (folder / PROGRESS).exists()
            )
            raise ShapeHDError(
                f"the {name} loss is not finite by step {step}: lower {name}.learning_rate{kept}"
            )

    if not start:
        check(0)
    recent, waited, logged, saved = [], 0.0, time.monotonic(), time.monotonic()
    with progress_bar(name, config.steps, "steps", start, shown=distributed.leads()) as bar:
        for step, (batch, seconds) in enumerate(load(batches, start, device), start + 1):
            torch.manual_seed(seed_for(batches.seed, step, distributed.rank()))
            for _, optimizer in stage.learners.values():
                optimizer.param_groups[0]["lr"] = learning_rate(step, config)
            figures = stage.step(batches.unpack(batch, device))
            recent.append(torch.stack(list(figures.values())).detach())
            waited += seconds

            if step % log_every == 0 or step == config.steps:
                values = distributed.mean(torch.stack(recent).mean(dim=0)).tolist()
                stop_unless_finite(values, step)
                share = waited / (time.monotonic() - logged)
                note(step, dict(zip(figures, values, strict=True)) | {"waiting": share})
                bar.set_postfix_str(f"loss {values[0]:.4f}", refresh=False)
                recent, waited, logged = [], 0.0, time.monotonic()
            check(step)
            is_due = time.monotonic() - saved >= CHECKPOINT_SECONDS or step == config.steps
            if is_due and distributed.leads():
                # A finite loss may still have had a gradient that was not.
                tensors = nn.ModuleDict(networks).state_dict().values()
                stop_unless_finite((tensor.sum().item() for tensor in tensors), step)
                if step < config.steps:
                    save_progress(folder / PROGRESS, stage.learners, step)
                saved = time.monotonic()
            bar.update()
    if distributed.leads():
        _finish(folder, networks, batches)


def _keep_if_best(
    path: Path, networks: dict[str, nn.Module], step: int, score: float | None
) -> None:
    if score is not None and (not path.exists() or score < float(read_notes(path)["score"])):
        save_networks(path, networks, step=str(step), score=repr(score))


def _finish(folder: Path, networks: dict[str, nn.Module], batches: Batches) -> None:
    if (folder / _BEST).exists():
        if (step := int(read_notes(folder / _BEST)["step"])) < batches.config.steps:
            say(f"{batches.stage:<9} keeps the weights of step {step}, which validate best")
        (folder / _BEST).replace(folder / WEIGHTS)
    else:
        save_networks(folder / WEIGHTS, networks)
    (folder / PROGRESS).unlink(missing_ok=True)
    remove_partial_files(folder)


@repeating_steps()
def estimate_seconds(stage: Stage, batches: Batches) -> float:
    """Time a few steps, which spoils the stage for training, and scale up to all of them."""
    config, device = batches.config, best_device()
    loading, stepping = list[float](), list[float]()
    while len(stepping) < 2 or (sum(stepping[1:]) < 0.3 and len(stepping) < 10):
        start = time.perf_counter()
        batch = batches[len(stepping)]
        loaded = time.perf_counter()
        stage.step(batches.unpack(batch, device))["loss"].item()
        loading.append(loaded - start)
        stepping.append(time.perf_counter() - loaded)
    # Only on the CPU does loading take time from the steps. Kept examples are loaded once.
    loads = 0 if device.type == "cuda" else min(config.steps, batches.distinct / config.batch)
    return config.steps * min(stepping) + loads * min(loading)


def learning_rate(step: int, config: StageConfig) -> float:
    if config.schedule == "constant":
        return config.learning_rate
    share = (step - 0.5) / config.steps
    return config.learning_rate * min(20 * share, 1, 2 * (1 - share))
