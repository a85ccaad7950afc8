"""The one training loop. It owns the schedule, the seeds, the checkpoints and the logging."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn

from shapehd.config import StageConfig
from shapehd.errors import ShapeHDError
from shapehd.files import remove_partial_files
from shapehd.machine import cores
from shapehd.models.device import caching_allocations
from shapehd.models.storage.checkpoints import (
    is_intact,
    load_progress,
    read_metadata,
    save_networks,
    save_progress,
)
from shapehd.models.storage.history import record
from shapehd.models.training import distributed
from shapehd.models.training.batches import Batches, PackedBatch
from shapehd.models.training.loader import prefetched
from shapehd.models.training.stages import Stage, step_function
from shapehd.models.training.threads import ThreadGovernor
from shapehd.progress import progress_bar, say
from shapehd.seeds import seed_for

Scalars = dict[str, float]
Log = Callable[[int, Scalars], None]
"""Takes a step, and the mean of each metric since the last call."""

WEIGHTS = "weights.safetensors"
PROGRESS = "progress.safetensors"
CHECKPOINT_SECONDS = 60.0
SELECTION_METRIC = "val_chamfer"
"""Where validation gives this metric, the weights with the lowest are the stage's result."""

_BEST = "best.safetensors"
_MAX_VALIDATIONS = 20


@contextmanager
def training_mode(device: torch.device) -> Iterator[ThreadGovernor]:
    """Tune the process for training, and afterwards put its settings and its seeds back."""
    threads, benchmark = torch.get_num_threads(), torch.backends.cudnn.benchmark
    gpus = [device.index or torch.cuda.current_device()] if device.type == "cuda" else []
    with caching_allocations(), torch.random.fork_rng(gpus):
        torch.set_num_threads(min(threads, cores()))  # Torch ignores a container's CPU quota.
        torch.backends.cudnn.benchmark = True
        try:
            yield ThreadGovernor(device)
        finally:
            torch.set_num_threads(threads)
            torch.backends.cudnn.benchmark = benchmark


def fit(
    stage: Stage,
    batches: Batches,
    folder: Path,
    log: Log,
    threads: ThreadGovernor,
    validate: Callable[[int], Scalars] | None = None,
) -> None:
    """Train to the last step, going on from the checkpoint in `folder` if there is one."""
    name, config = batches.stage, batches.config
    networks = {key: learner.network for key, learner in stage.learners.items()}
    start = load_progress(folder / PROGRESS, stage.learners) if is_intact(folder / PROGRESS) else 0
    take_step = step_function(stage, name, batches.settings)
    log_every = min(max(config.steps // 100, 1), 100)
    validate_every = max(config.steps // _MAX_VALIDATIONS, 50)

    def report(step: int, metrics: Scalars) -> None:
        if distributed.is_rank_zero():
            record(folder, step, metrics)
        log(step, metrics)

    def maybe_validate(step: int) -> None:
        if validate and (step % validate_every == 0 or step == config.steps):
            if distributed.is_rank_zero():
                report(step, metrics := validate(step))
                _keep_if_best(folder / _BEST, networks, step, metrics.get(SELECTION_METRIC))
            distributed.barrier()

    def stop_unless_finite(values: Iterable[float], step: int) -> None:
        if not all(map(math.isfinite, values)):
            kept = (
                f"; its last good checkpoint is {folder / PROGRESS}" * (folder / PROGRESS).exists()
            )
            raise ShapeHDError(
                f"the {name} loss is not finite by step {step}: lower {name}.learning_rate{kept}"
            )

    if not start:
        maybe_validate(0)
    recent, waited, logged, saved = [], 0.0, time.monotonic(), time.monotonic()
    with progress_bar(name, config.steps, "steps", start, shown=distributed.is_rank_zero()) as bar:
        for step, (batch, seconds) in enumerate(_timed(batches, start), start + 1):
            torch.manual_seed(seed_for(batches.seed, step, distributed.rank()))
            for learner in stage.learners.values():
                learner.set_learning_rate(learning_rate(step, config))
            metrics = take_step(batches.unpack(batch))
            recent.append(torch.stack(list(metrics.values())).detach())
            waited += seconds

            if step % log_every == 0 or step == config.steps:
                values = distributed.all_reduce_mean(torch.stack(recent).mean(dim=0)).tolist()
                stop_unless_finite(values, step)
                share = waited / (time.monotonic() - logged)
                report(step, dict(zip(metrics, values, strict=True)) | {"waiting": share})
                bar.set_postfix_str(f"loss {values[0]:.4f}", refresh=False)
                recent, waited, logged = [], 0.0, time.monotonic()
            maybe_validate(step)
            is_due = time.monotonic() - saved >= CHECKPOINT_SECONDS or step == config.steps
            if is_due and distributed.is_rank_zero():
                # A finite loss may still have had a gradient that was not.
                tensors = nn.ModuleDict(networks).state_dict().values()
                stop_unless_finite((tensor.sum().item() for tensor in tensors), step)
                if step < config.steps:
                    save_progress(folder / PROGRESS, stage.learners, step)
                saved = time.monotonic()
            bar.update()
            threads.adjust()
    if distributed.is_rank_zero():
        _finish(folder, networks, batches)


def _timed(batches: Batches, start: int) -> Iterator[tuple[PackedBatch, float]]:
    """Yield the batch of each step from `start`, and the seconds that the trainer waited for it."""
    asked = time.monotonic()
    for batch in prefetched(
        batches.__getitem__, range(start, batches.config.steps), batches.device
    ):
        yield batch, time.monotonic() - asked
        asked = time.monotonic()


def _keep_if_best(
    path: Path, networks: dict[str, nn.Module], step: int, score: float | None
) -> None:
    if score is not None and (not is_intact(path) or score < float(read_metadata(path)["score"])):
        save_networks(path, networks, step=str(step), score=repr(score))


def _finish(folder: Path, networks: dict[str, nn.Module], batches: Batches) -> None:
    if is_intact(folder / _BEST):
        if (step := int(read_metadata(folder / _BEST)["step"])) < batches.config.steps:
            say(f"{batches.stage:<9} keeps the weights of step {step}, which validate best")
        (folder / _BEST).replace(folder / WEIGHTS)
    else:
        save_networks(folder / WEIGHTS, networks)
    (folder / PROGRESS).unlink(missing_ok=True)
    remove_partial_files(folder)


def estimate_seconds(stage: Stage, batches: Batches) -> float:
    """Time a few steps, which spoils the stage for training, and scale up to all of them."""
    config, device = batches.config, batches.device
    take_step = step_function(stage, batches.stage, batches.settings)
    loading, stepping = list[float](), list[float]()
    while len(stepping) < 2 or (sum(stepping[1:]) < 0.3 and len(stepping) < 10):
        start = time.perf_counter()
        batch = batches[len(stepping)]
        loaded = time.perf_counter()
        take_step(batches.unpack(batch))["loss"].item()
        loading.append(loaded - start)
        stepping.append(time.perf_counter() - loaded)
    # Only on the CPU does loading take time from the steps. Cached examples are loaded once.
    loads = 0 if device.type == "cuda" else min(config.steps, batches.distinct / config.batch)
    return config.steps * min(stepping) + loads * min(loading)


def learning_rate(step: int, config: StageConfig) -> float:
    if config.schedule == "constant":
        return config.learning_rate
    share = (step - 0.5) / config.steps
    return config.learning_rate * min(20 * share, 1, 2 * (1 - share))
