"""The flow that scores, reports and registers a model."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from prefect import flow
from pydantic import Field

from shapehd import DEFAULT_WORKSPACE
from shapehd.errors import ShapeHDError
from shapehd.evaluation.baselines import BASELINES, RetrievalIndex
from shapehd.evaluation.benchmarks.selection import choose_benchmark
from shapehd.evaluation.metrics.protocol import METRICS
from shapehd.evaluation.report.page import write_report
from shapehd.evaluation.scoring import MODEL, REFINED, Method, run_benchmark
from shapehd.evaluation.summary import Summary
from shapehd.flows.comparisons import named
from shapehd.flows.orchestration import artifacts
from shapehd.flows.orchestration.locks import in_turn
from shapehd.flows.parameters import Changes, Folder, Refine, State
from shapehd.flows.registry.packaging import register
from shapehd.flows.registry.promotion import challenge
from shapehd.flows.registry.versions import champion_of, model_folder
from shapehd.flows.tracking.client import connected
from shapehd.flows.tracking.runs import safe_name, tracked_run
from shapehd.meshes.categories import plain_name
from shapehd.models.model import Model
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace


@dataclass(frozen=True)
class Evaluation:
    summary: Summary
    report: Path
    """The folder with the page and the tables."""
    version: str
    """The model's, in the registry."""
    champion: str
    verdict: str
    """Why the model became the champion, or did not."""


@flow
def evaluate(
    workspace: Folder = DEFAULT_WORKSPACE,
    settings: Changes = None,
    state: State = None,
    refine: Refine = False,
    model: Annotated[
        str | None,
        Field(description="A weights folder or a models:/ address. By default, the newest."),
    ] = None,
    against: Annotated[
        Sequence[str],
        Field(description="Other models to compare with, each as MODEL or NAME=MODEL."),
    ] = (),
    pix3d: Annotated[Path | None, Field(description="Test on Pix3D, from this folder.")] = None,
    pascal3d: Annotated[Path | None, Field(description="Test on PASCAL 3D+ likewise.")] = None,
    categories: Annotated[Sequence[str], Field(description="Test on these alone.")] = (),
) -> Evaluation:
    """Score a model beside its baselines, write its report, and register it."""
    place = Workspace(workspace)
    with in_turn(place, "models"), ExitStack() as stack:
        folder = stack.enter_context(model_folder(model or place.root, place))
        methods = {MODEL: Method(ours := Model.load(folder))}
        if refine:
            methods[REFINED] = Method(ours, refine=True)
        for name, source in named(against, taken=[MODEL, REFINED, *BASELINES]).items():
            with model_folder(source, place) as other:
                methods[name] = Method(Model.load(other))
        data = _as_trained(Dataset(place.dataset, state), ours)
        config = place.config(settings).evaluate
        benchmark = choose_benchmark(
            data, config, {"pix3d": pix3d, "pascal3d": pascal3d}, categories
        )
        place.keep(settings or {})

        params = config.model_dump() | {"model": ours.origin, "benchmark": benchmark.name}
        run = stack.enter_context(tracked_run(place, "evaluate", params))
        run.log_dataset(data, "evaluation")
        index = RetrievalIndex(data, ours.network.direct, place.cache)
        results = run_benchmark(benchmark, methods, index, config.views)
        variety = [benchmark.name] * (benchmark.name != "test") + [*map(safe_name, categories)]
        write_report(
            report := place.reports / "-".join([ours.origin["id"], *variety]), results, data, folder
        )
        for path in sorted(report.glob("[!.]*")):
            run.log_file(path)
        run.log_metrics(score_metrics(results.summary))
        columns = ["method", "input", *METRICS]
        artifacts.summary(
            "Scores", [{name: row[name] for name in columns} for row in results.summary]
        )

        run.deliver()
        own = [row for row in results.summary if row["method"] == MODEL]
        scores = score_metrics(own, f"{'-'.join(variety) or 'test'}_")
        try:
            with connected(place) as client:
                version = register(client, run, folder, ours, scores)
                verdict = challenge(client, version, folder, data, place)
                champion = champion_of(client) or ""
        except ShapeHDError as error:
            message = (
                f"the report is in {report}, but registering failed, so evaluate again: {error}"
            )
            raise ShapeHDError(message) from error
        if ours.origin["dataset"] == data.id:
            place.evaluated.write_text(data.id)
        return Evaluation(results.summary, report, version, champion, verdict)


def score_metrics(summary: Summary, prefix: str = "") -> dict[str, float]:
    """Name them `iou_image`, `chamfer_depth` and so on; another method's as `truth/...`."""
    return {
        f"{safe_name(row['method'])}/" * (row["method"] != MODEL)
        + f"{prefix}{name}_{row['input']}": row[name]
        for row in summary
        for name in METRICS
        if name in row
    }


def _as_trained(data: Dataset, model: Model) -> Dataset:
    """What the model never saw is kept from its thresholds and baselines too."""
    present = set(map(plain_name, data.shapes.category.unique()))
    return data.holding_out(sorted(present.intersection(model.held_out)))
