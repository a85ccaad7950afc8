"""The flow that trains the stages."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

from shapehd.flows.orchestration.flow import flow

from prefect import task
from prefect.cache_policies import NO_CACHE
from pydantic import Field

from shapehd import DEFAULT_WORKSPACE
from shapehd.config import Config, StageName
from shapehd.evaluation.report.galleries import gallery, sample_sheet, sketch_sheet
from shapehd.evaluation.sampling import spread
from shapehd.evaluation.scoring import MODEL
from shapehd.evaluation.sweeps import Method
from shapehd.evaluation.validation import validate
from shapehd.flows.evaluate import score_metrics
from shapehd.flows.orchestration import artifacts
from shapehd.flows.orchestration.labels import label_run
from shapehd.flows.orchestration.locks import waiting_for
from shapehd.flows.orchestration.work_pools import exclusive_gpu, heartbeat
from shapehd.flows.parameters import (
    Changes,
    Defaults,
    Folder,
    Preset,
    Resolved,
    State,
    resolve_parameters,
)
from shapehd.flows.registry import warm_start
from shapehd.flows.tracking.runs import Run, is_tracked, tracked_run
from shapehd.models.device import has_bfloat16
from shapehd.models.storage.history import stage_curves
from shapehd.models.training.trainer import Trainer, check_trainable
from shapehd.progress import rough_time, say
from shapehd.settings.resolution import ResolvedSettings
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace

_VALIDATION_VIEWS = 24
"""A stage is scored on this many. `evaluate` is the thorough test."""


@flow
def train(
    workspace: Folder = DEFAULT_WORKSPACE,
    stage: Annotated[StageName | None, Field(description="By default, all in order.")] = None,
    preset: Preset = None,
    settings: Changes = None,
    state: State = None,
    needs_gpu: Annotated[bool, Field(description="Fail at once if there is no GPU.")] = False,
    parent: Annotated[str | None, Field(description="The key of a pipeline's MLflow run.")] = None,
    defaults: Defaults = None,
    resolved: Resolved = None,
) -> Path | None:
    """Train one stage, or all in order. Finished stages are skipped, and broken-off ones resume.

    Returns the model's folder, once all of its stages are trained.
    """
    space = Workspace(workspace)
    resolved = resolved or resolve_parameters(
        space, ResolvedSettings.TRAINING, settings, defaults, preset
    )
    label_run(f"train {stage}" if stage else "train", space, resolved.config)
    with (
        heartbeat(resolved.config.host_timeout) if parent else nullcontext(),
        waiting_for(space, "models"),
        exclusive_gpu(resolved.config.device) if needs_gpu else nullcontext(),
    ):
        data = Dataset(space.dataset, state)
        config = warm_start.prepared(space, warm_start.with_network(space, resolved), data).config
        trainer, names = (
            Trainer(space, config, data),
            config.stages_named(stage) if stage else config.stages,
        )
        for split in ("train", "val"):
            trainer.data.examples(split)
        if not trainer.is_finished():
            check_trainable(config)
        has_parent = parent or is_tracked()
        title = config.name or "train"
        with nullcontext() if has_parent else tracked_run(space, title, config.model_dump()):
            if stage is None:  # One stage's own bar says how long it has left.
                _forecast(trainer)
            for name in names:
                train_stage(name, space.root, config, data.state, parent=parent)
            artifacts.summary("stages", "Stages", [_final_metrics(trainer, name) for name in names])
        return trainer.model_folder if trainer.is_finished() else None


def _forecast(trainer: Trainer) -> None:
    if names := [name for name in trainer.config.stages if not trainer.is_done(name)]:
        duration = rough_time(sum(map(trainer.seconds_for, names)))
        device = "CPU" if trainer.device.type == "cpu" else f"GPU ({trainer.device})"
        say(f"Training {', '.join(names)} on the {device} takes {duration}")


def _final_metrics(trainer: Trainer, name: StageName) -> dict[str, object]:
    losses = stage_curves(trainer.folder(name)).get("loss", {})
    step = max(losses, default=0)
    return {
        "stage": name,
        "steps": step,
        "last loss": losses.get(step),
        "id": trainer.stage_id(name),
    }


@task(cache_policy=NO_CACHE, task_run_name="{name}")
def train_stage(
    name: StageName,
    folder: Path,
    config: Config,
    state: str,
    ablation: str | None = None,
    parent: str | None = None,
) -> None:
    workspace = Workspace(folder)
    trainer = Trainer(workspace, config, Dataset(workspace.dataset, state), bool(ablation))
    if trainer.is_done(name):
        trainer.train(name)
        return

    shared = {"seed", "imagenet", "dinov2", "network", "hold_out", "warm_start"}
    params = getattr(config, name).model_dump() | config.model_dump(include=shared)
    params |= {"device": str(trainer.device), "bfloat16": has_bfloat16(trainer.device.type)}
    with tracked_run(workspace, f"{name}, {ablation}" if ablation else name, params, parent) as run:
        run.log_dataset(trainer.data, "training")
        trainer.train(name, lambda step, metrics: run.log_metrics(metrics, step))
        _log_result(run, trainer, name)


def _log_result(run: Run, trainer: Trainer, name: StageName) -> None:
    data, device = trainer.data, trainer.device
    examples = partial(spread, data.examples("val"))
    if name == "sketch":
        sheet = sketch_sheet(trainer.network(name), device, data, examples(6), trainer.backbone)
        run.log_image(sheet, "sketches.png")
    elif name == "prior":
        if samples := sample_sheet(trainer.network(name), device):
            run.log_image(samples, "samples.png")
    elif name != "recognition" and all(map(trainer.is_done, trainer.config.photo_stages)):
        model = trainer.model(name)
        summary = validate({MODEL: Method(model)}, data, examples(_VALIDATION_VIEWS))
        run.log_metrics(score_metrics(summary, "val_"))
        run.log_image(gallery(model, data, examples(3)), "gallery.png")
