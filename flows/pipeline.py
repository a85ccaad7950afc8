"""The flow that runs all the others."""

from pathlib import Path

from prefect import flow

from shapehd import DEFAULT_WORKSPACE
from shapehd.config import Settings
from shapehd.dataset import Dataset
from shapehd.flows.dataset import changes_of, dataset, describe
from shapehd.flows.evaluate import Evaluation, evaluate, log_scores
from shapehd.flows.tracking import tracked_run
from shapehd.flows.train import train
from shapehd.progress import say
from shapehd.workspace import Workspace


@flow
def pipeline(
    workspace: Path = DEFAULT_WORKSPACE,
    meshes: Path | None = None,
    views: int | None = None,
    settings: Settings | None = None,
    refine: bool = False,
) -> Evaluation:
    """Render, voxelize, train the four stages, evaluate and register."""
    place = Workspace(workspace)
    config = place.config(changes_of(meshes, views, settings))
    with place.locked("models"), tracked_run(place, "pipeline", config.model_dump()):
        with place.locked("dataset"):
            say(describe(dataset(workspace, meshes, views, settings)))
            state = Dataset(place.dataset).state
        train(workspace, state=state)
        evaluation = evaluate(workspace, state=state, refine=refine)
        log_scores(evaluation.summary)
        return evaluation
