"""The flow that scores, reports and registers the newest model."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import mlflow
from prefect import flow

from shapehd import DEFAULT_WORKSPACE
from shapehd.config import Settings
from shapehd.dataset import Dataset
from shapehd.evaluation.report import write_report
from shapehd.evaluation.scoring import MODEL, Summary, cut_sweeps, score_examples, summarise
from shapehd.flows.registry import challenge, register
from shapehd.flows.tracking import log_dataset, tracked_run
from shapehd.models.model import Model, weights_folder
from shapehd.workspace import Workspace


@dataclass(frozen=True)
class Evaluation:
    summary: Summary
    report: Path
    """The folder with the pictures and the tables."""
    version: str
    """The model's, in the registry."""
    champion: str


@flow
def evaluate(
    workspace: Path = DEFAULT_WORKSPACE,
    settings: Settings | None = None,
    state: str | None = None,
    refine: bool = False,
) -> Evaluation:
    """Score the newest model on the test shapes, beside its baselines, and register it.

    `state` names a state of the dataset other than the current one. `refine` adds a method
    whose shapes are refined, which takes far longer.
    """
    place = Workspace(workspace)
    with place.locked("models"):
        folder = weights_folder(place.root)
        model, data = Model.load(folder), Dataset(place.dataset, state)
        config = place.keep(settings or {})
        validation, test = (
            data.examples(split, config.evaluate.views) for split in ("val", "test")
        )
        params = config.evaluate.model_dump() | {"model": model.origin}
        with tracked_run(place, "evaluate", params):
            log_dataset(data, "evaluation")
            score = partial(score_examples, model, data, baselines=True, refine=refine)
            tuning = score(validation, distances=False)
            scores = cut_sweeps(score(test, distances=True), tuning)
            summary = summarise(scores)
            report = place.reports / model.origin["id"]
            write_report(report, model, data, scores, summary)
            log_scores(summary)
            mlflow.log_artifacts(str(report))

            def beats(rival: Model) -> bool:
                own = tuning[tuning.method == MODEL]
                other = score_examples(rival, data, validation, baselines=False, distances=False)
                both = [
                    rows[rows.input.isin({*model.inputs} & {*rival.inputs})]
                    for rows in (own, other)
                ]
                ours, theirs = (cut_sweeps(rows, rows).iou.mean() for rows in both)
                return ours > theirs

            version = register(folder, model)
            return Evaluation(summary, report, version, challenge(version, model, beats, place))


def log_scores(summary: Summary, prefix: str = "") -> None:
    """Log `iou_image`, `chamfer_depth` and so on; a baseline's under its name, as `truth/...`."""
    metrics = {}
    for row in summary:
        owner = "" if row["method"] == MODEL else f"{row['method']}/"
        for name in ("iou", "chamfer"):
            metrics[f"{owner}{prefix}{name}_{row['input']}"] = row[name]
    mlflow.log_metrics(metrics)
