"""The flow that trains the stages."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from pydantic import Field

from shapehd import DEFAULT_WORKSPACE
from shapehd.config import Config, StageName
from shapehd.evaluation.report.galleries import gallery, sample_sheet, sketch_sheet
from shapehd.evaluation.sampling import spread
from shapehd.evaluation.scoring import MODEL, Method, validate
from shapehd.flows.evaluate import score_metrics
from shapehd.flows.orchestration import artifacts
from shapehd.flows.orchestration.locks import in_turn
from shapehd.flows.orchestration.work_pools import one_gpu
from shapehd.flows.parameters import Changes, Folder, Preset, State, changes_of
from shapehd.flows.tracking.runs import Run, is_tracked, tracked_run
from shapehd.models.device import best_device, has_bfloat16
from shapehd.models.train import Training
from shapehd.models.training.history import stage_curves
from shapehd.progress import rough_time, say
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace

_GLANCE = 24
"""Validation views on which a stage is scored. `evaluate` is the thorough one."""


@flow
def train(
    workspace: Folder = DEFAULT_WORKSPACE,
    stage: Annotated[StageName | None, Field(description="By default, all in order.")] = None,
    preset: Preset = None,
    settings: Changes = None,
    state: State = None,
    needs_gpu: Annotated[bool, Field(description="Fail at once if there is no GPU.")] = False,
    parent: Annotated[str | None, Field(description="The key of a pipeline's MLflow run.")] = None,
) -> None:
    """Train one stage, or all in order. Finished stages are skipped, and broken-off ones resume."""
    place = Workspace(workspace)
    with in_turn(place, "models"), one_gpu() if needs_gpu else nullcontext():
        data = Dataset(place.dataset, state)
        changes = changes_of(settings, preset)
        data.holding_out(place.config(changes).hold_out).examples("train")  # Before any is kept.
        training = Training(place, config := place.keep(changes), data)
        has_parent = parent or is_tracked()
        with nullcontext() if has_parent else tracked_run(place, "train", config.model_dump()):
            if stage is None:  # One stage's own bar says how long it has left.
                _forecast(training)
            names = [stage] if stage else config.stages
            for name in names:
                train_stage(name, place.root, config, data.state, parent=parent)
            artifacts.summary("Stages", [_last_figures(training, name) for name in names])


def _forecast(training: Training) -> None:
    if names := [name for name in training.config.stages if not training.is_done(name)]:
        duration = rough_time(sum(map(training.seconds_for, names)))
        say(f"Training {', '.join(names)} on the {best_device().type.upper()} takes {duration}")


def _last_figures(training: Training, name: StageName) -> dict[str, object]:
    losses = stage_curves(training.folder(name)).get("loss", {})
    step = max(losses, default=0)
    return {
        "stage": name,
        "steps": step,
        "last loss": losses.get(step),
        "id": training.stage_id(name),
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
    training = Training(workspace, config, Dataset(workspace.dataset, state), bool(ablation))
    if training.is_done(name):
        training.train(name)
        return

    device = best_device().type
    params = getattr(config, name).model_dump() | config.model_dump(
        include={"seed", "imagenet", "network", "hold_out"}
    )
    params |= {"device": device, "bfloat16": has_bfloat16(device)}
    with tracked_run(workspace, f"{name}, {ablation}" if ablation else name, params, parent) as run:
        run.log_dataset(training.data, "training")
        training.train(name, lambda step, figures: run.log_metrics(figures, step))
        _log_result(run, training, name)


def _log_result(run: Run, training: Training, name: StageName) -> None:
    config, data = training.config, training.data
    examples = partial(spread, data.examples("val"))
    if name == "sketch":
        network = training.network(name, "sketch_net")
        sheet = sketch_sheet(network, config.network.image_size, data, examples(6))
        run.log_image(sheet, "sketches.png")
    elif name == "prior":
        run.log_image(sample_sheet(training.network(name, "generator")), "samples.png")
    elif training.is_done(config.stages[0]):  # A model needs its sketch network.
        model = training.model(name)
        run.log_metrics(
            score_metrics(validate({MODEL: Method(model)}, data, examples(_GLANCE)), "val_")
        )
        run.log_image(gallery(model, data, examples(3)), "gallery.png")
