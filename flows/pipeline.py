"""The flow that runs all the others."""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

from prefect import flow
from pydantic import Field

from shapehd import DEFAULT_WORKSPACE
from shapehd.flows.dataset import dataset
from shapehd.flows.orchestration import artifacts
from shapehd.flows.orchestration.locks import in_turn
from shapehd.flows.orchestration.work_pools import train_remotely
from shapehd.flows.parameters import Changes, Folder, Meshes, Preset, Refine, Views, changes_of
from shapehd.flows.tracking.runs import tracked_run
from shapehd.progress import say
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace

if TYPE_CHECKING:
    from shapehd.flows.evaluate import Evaluation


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
) -> "Evaluation | None":
    """Render, voxelize, train the four stages, evaluate and register."""
    place = Workspace(workspace)
    params = place.config(changes_of(settings, preset, meshes, views)).model_dump()
    # A stage that runs elsewhere takes the lock itself.
    with (
        nullcontext() if train_on else in_turn(place, "models"),
        tracked_run(place, "pipeline", params) as run,
    ):
        with in_turn(place, "dataset"):
            dataset(workspace, meshes, views, preset, settings)
            data = Dataset(place.dataset)
        if if_changed and place.evaluated.exists() and place.evaluated.read_text() == data.id:
            say("The dataset has not changed since a model of it was evaluated")
            return None

        from shapehd.flows.evaluate import evaluate, score_metrics  # An idle run needs no torch.
        from shapehd.flows.train import train

        if train_on:
            for stage in place.config().stages:
                train_remotely(train_on, stage, place.root, data.state, run.key)
        else:
            train(workspace, state=data.state)
        evaluation = evaluate(workspace, state=data.state, refine=refine)
        run.log_metrics(scores := score_metrics(evaluation.summary))
        own = ({"score": name, "value": value} for name, value in scores.items() if "/" not in name)
        artifacts.summary(f"Version {evaluation.version}: {evaluation.verdict}", list(own))
        return evaluation
