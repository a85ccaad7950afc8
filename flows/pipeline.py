"""The flow that runs all the others."""

from contextlib import nullcontext
from typing import Annotated

from shapehd.flows.orchestration.flow import flow

from pydantic import Field

from shapehd import DEFAULT_WORKSPACE
from shapehd.flows.dataset import dataset
from shapehd.flows.evaluate import Evaluation, evaluate, score_metrics
from shapehd.flows.orchestration import artifacts
from shapehd.flows.orchestration.labels import label_run
from shapehd.flows.orchestration.locks import waiting_for
from shapehd.flows.orchestration.work_pools import train_remotely
from shapehd.flows.parameters import (
    Changes,
    Defaults,
    Folder,
    Meshes,
    Preset,
    Refine,
    Resolved,
    Views,
    resolve_parameters,
)
from shapehd.flows.registry import warm_start
from shapehd.flows.tracking.client import check_artifact_store
from shapehd.flows.tracking.runs import tracked_run
from shapehd.flows.train import train
from shapehd.models.training.trainer import check_trainable
from shapehd.progress import say
from shapehd.store.dataset import Dataset
from shapehd.store.shards import PARTS
from shapehd.workspace import Workspace


@flow
def pipeline(
    workspace: Folder = DEFAULT_WORKSPACE,
    meshes: Meshes = None,
    views: Views = None,
    preset: Preset = None,
    settings: Changes = None,
    refine: Refine = False,
    if_changed: Annotated[
        bool, Field(description="Stop after the dataset if a model of it has been evaluated.")
    ] = False,
    train_on: Annotated[
        str | None, Field(description="A deployment to run each stage, such as train/gpu.")
    ] = None,
    from_champion: Annotated[
        bool, Field(description="Start from the champion's weights, if they suit this run.")
    ] = False,
    defaults: Defaults = None,
    resolved: Resolved = None,
) -> Evaluation | None:
    """Render, voxelize, train the four stages, evaluate and register."""
    space = Workspace(workspace)
    resolved = resolved or resolve_parameters(
        space, (), settings, defaults, preset, meshes, views, builds=PARTS
    )
    label_run("pipeline", space, resolved.config)
    resolved = warm_start.with_network(space, resolved)
    # The device that is set is the training pool's, if there is one.
    local = resolved.with_config({"device": "auto"}) if train_on else resolved
    check_trainable(local.config)
    check_artifact_store(space)
    config = resolved.config
    # A stage that runs elsewhere takes the lock itself.
    with (
        nullcontext() if train_on else waiting_for(space, "models"),
        tracked_run(space, config.name or "pipeline", config.model_dump()) as run,
    ):
        with waiting_for(space, "dataset"):
            dataset(workspace, for_training=True, resolved=resolved)
            data = Dataset(space.dataset)
        if if_changed and space.evaluated.exists() and space.evaluated.read_text() == data.id:
            say("The dataset has not changed since a model of it was evaluated")
            return None

        if from_champion and not config.warm_start.model:
            resolved = warm_start.from_champion(space, resolved, data)
        resolved = warm_start.prepared(space, resolved, data)
        if train_on:
            for stage in config.stages:
                train_remotely(train_on, stage, space.root, data.state, run.key, resolved)
        else:
            train(workspace, state=data.state, resolved=resolved)
        evaluation = evaluate(workspace, state=data.state, refine=refine, resolved=local)
        run.log_metrics(scores := score_metrics(evaluation.summary))
        own = ({"score": name, "value": value} for name, value in scores.items() if "/" not in name)
        artifacts.summary(
            "result", f"Version {evaluation.version}: {evaluation.verdict}", list(own)
        )
        return evaluation
