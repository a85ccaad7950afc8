"""The flow that repeats a training with several seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shapehd.flows.orchestration.flow import flow

from shapehd import DEFAULT_WORKSPACE
from shapehd.errors import ShapeHDError
from shapehd.evaluation.report.tables import seeds_table
from shapehd.flows.evaluate import evaluate, score_metrics
from shapehd.flows.orchestration.labels import label_run
from shapehd.flows.orchestration.locks import waiting_for
from shapehd.flows.parameters import Changes, Folder, Resolved, resolve_parameters
from shapehd.flows.registry import warm_start
from shapehd.flows.tracking.runs import tracked_run
from shapehd.flows.train import train
from shapehd.seeds import fingerprint
from shapehd.settings.resolution import ResolvedSettings
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace


@dataclass(frozen=True)
class SeedResults:
    models: dict[int, str]
    """Says which model each seed gave."""
    table: str
    report: Path
    """The folder with the table as CSV and LaTeX."""


@flow
def seeds(
    values: Sequence[int],
    workspace: Folder = DEFAULT_WORKSPACE,
    settings: Changes = None,
    resolved: Resolved = None,
) -> SeedResults:
    """Train and score a model with each seed, and report their mean and standard deviation."""
    if len(set(values)) < max(len(values), 2):
        raise ShapeHDError("a spread needs two seeds or more, all different")
    space = Workspace(workspace)
    resolved = resolved or resolve_parameters(space, ResolvedSettings.TRAINING, settings)
    label_run("seeds", space, resolved.config)
    name, data = resolved.config.name, Dataset(space.dataset)
    with waiting_for(space, "models"):
        resolved = warm_start.prepared(space, warm_start.with_network(space, resolved), data)
        runs = {
            seed: resolved.with_config({"seed": seed, "name": name and f"{name}-seed{seed}"})
            for seed in values
        }
        with tracked_run(space, name or "seeds", resolved.config.model_dump()) as run:
            evaluations = {}
            for seed, own in runs.items():
                folder = train(workspace, state=data.state, resolved=own)
                evaluations[seed] = evaluate(
                    workspace, state=data.state, model=folder.name if folder else None, resolved=own
                )
            table = seeds_table([evaluation.summary for evaluation in evaluations.values()])
            models = {seed: evaluation.model for seed, evaluation in evaluations.items()}
            table.write(report := space.reports / f"seeds-{fingerprint(models)}", "seeds")
            for path in sorted(report.glob("seeds.*")):
                run.log_file(path)
            spreads = [row | row["sd"] for row in table.rows]
            run.log_metrics(score_metrics(table.rows) | score_metrics(spreads, "sd_"))
    return SeedResults(models, table.text(), report)
