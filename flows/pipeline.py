"""The flow that runs all the others."""

from pathlib import Path

from prefect import flow

from shapehd import DEFAULT_WORKSPACE
from shapehd.config import Settings
from shapehd.flows.dataset import changes_of, dataset, describe
from shapehd.flows.evaluate import Evaluation, evaluate
from shapehd.flows.tracking import log_scores, tracked_run
from shapehd.flows.train import train
from shapehd.progress import say
from shapehd.workspace import Workspace


@flow
def pipeline(
    workspace: Path = DEFAULT_WORKSPACE,
    meshes: Path | None = None,
    views: int | None = None,
    settings: Settings | None = None,
) -> Evaluation:
    """Render, voxelize, train the four stages, evaluate and register."""
    place = Workspace(workspace)
    config = place.config(changes_of(meshes, views, settings))
    with place.locked(), tracked_run(place, "pipeline", config.model_dump()):
        say(describe(dataset(workspace, meshes, views, settings)))
        train(workspace)
        evaluation = evaluate(workspace)
        log_scores(evaluation.summary)
        return evaluation
