"""The flow that trains the stages."""

from contextlib import nullcontext
from pathlib import Path

import mlflow
from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from shapehd import DEFAULT_WORKSPACE
from shapehd.config import Config, Settings, StageName
from shapehd.dataset import Dataset
from shapehd.evaluation.pictures import gallery, sample_sheet, sketch_sheet
from shapehd.evaluation.sampling import spread
from shapehd.evaluation.scoring import cut_sweeps, score_examples, summarise
from shapehd.flows.evaluate import log_scores
from shapehd.flows.tracking import curves, log_dataset, tracked_run
from shapehd.models.device import best_device, has_bfloat16
from shapehd.models.train import Training
from shapehd.progress import rough_time, say
from shapehd.workspace import Workspace

_GLANCE = 24
"""Validation views on which a stage is scored. `evaluate` is the thorough one."""


@flow
def train(
    workspace: Path = DEFAULT_WORKSPACE,
    stage: StageName | None = None,
    settings: Settings | None = None,
    state: str | None = None,
) -> None:
    """Train one stage, or all in order. Finished stages are skipped, and broken-off ones resume.

    All stages use the dataset as it is at the start, or else in the `state` that is named.
    """
    place = Workspace(workspace)
    with place.locked("models"):
        data = Dataset(place.dataset, state)
        data.examples("train")
        config = place.keep(settings or {})
        parent = tracked_run(place, "train", config.model_dump())
        with nullcontext() if mlflow.active_run() else parent:  # The pipeline's run is the parent.
            log_dataset(data, "training")
            if stage is None:  # One stage's own bar says how long it has left.
                _forecast(Training(place, config, data))
            for name in [stage] if stage else config.stages:
                train_stage(name, place.root, config, data.state)


def _forecast(training: Training) -> None:
    if names := [name for name in training.config.stages if not training.is_done(name)]:
        duration = rough_time(sum(map(training.seconds_for, names)))
        say(f"Training {', '.join(names)} on the {best_device().type.upper()} takes {duration}")


@task(cache_policy=NO_CACHE, task_run_name="{name}")
def train_stage(name: StageName, folder: Path, config: Config, state: str) -> None:
    workspace = Workspace(folder)
    data = Dataset(workspace.dataset, state)
    training = Training(workspace, config, data)
    if training.is_done(name):
        training.train(name)
        return

    device = best_device().type
    params = getattr(config, name).model_dump() | config.model_dump(
        include={"seed", "imagenet", "network"}
    )
    params |= {"device": device, "bfloat16": has_bfloat16(device)}
    with tracked_run(workspace, name, params):
        log_dataset(data, "training")
        with curves() as log:
            training.train(name, log)
        examples = data.examples("val")
        if name == "sketch":
            network = training.network(name, "sketch_net")
            sheet = sketch_sheet(network, config.network.image_size, data, examples)
            mlflow.log_image(sheet, "sketches.png")
        elif name == "prior":
            mlflow.log_image(sample_sheet(training.network(name, "generator")), "samples.png")
        elif training.is_done(config.stages[0]):  # A model needs its sketch network.
            model = training.model(name)
            scores = score_examples(
                model, data, spread(examples, _GLANCE), baselines=False, distances=True
            )
            log_scores(summarise(cut_sweeps(scores, scores)), "val_")
            mlflow.log_image(gallery(model, data, spread(examples, 3)), "gallery.png")
