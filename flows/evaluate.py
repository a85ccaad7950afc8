"""The flow that scores, reports and registers a model."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from shapehd.flows.orchestration.flow import flow

from pydantic import Field

from shapehd import DEFAULT_WORKSPACE
from shapehd.errors import ShapeHDError
from shapehd.evaluation.baselines import BASELINES, RetrievalIndex
from shapehd.evaluation.benchmarks.selection import choose_benchmark
from shapehd.evaluation.method_names import named
from shapehd.evaluation.metrics.protocol import METRICS, SAVED_METRICS
from shapehd.evaluation.report.page import write_report
from shapehd.evaluation.scoring import MODEL, REFINED, run_benchmark
from shapehd.evaluation.summary import Summary
from shapehd.evaluation.sweeps import Method
from shapehd.evaluation.validation import cached_method
from shapehd.flows.orchestration import artifacts
from shapehd.flows.orchestration.labels import label_run
from shapehd.flows.orchestration.locks import waiting_for
from shapehd.flows.parameters import (
    Benchmarks,
    Changes,
    Defaults,
    Folder,
    Refine,
    Resolved,
    State,
    resolve_parameters,
)
from shapehd.flows.registry import packaging
from shapehd.flows.registry.comparison import open_comparison
from shapehd.flows.registry.promotion import challenge
from shapehd.flows.registry.versions import champion_of
from shapehd.flows.tracking.client import check_artifact_store, connected
from shapehd.flows.tracking.runs import safe_name, tracked_run
from shapehd.models.storage import catalogue
from shapehd.workspace import Workspace


@dataclass(frozen=True)
class Evaluation:
    summary: Summary
    report: Path
    """The folder with the page and the tables."""
    model: str
    """Says which model was scored."""
    notes: list[str]
    """What a reader of the scores must know, such as that test shapes were left out."""
    version: str | None = None
    """The model's version in the registry. The last three are None if it was not registered."""
    champion: str | None = None
    verdict: str | None = None
    """Why the model became the champion, or did not."""

    @property
    def standing(self) -> str:
        holder = "" if self.champion == self.version else f"version {self.champion} is "
        return f"version {self.version} of shapehd ({holder}the champion; {self.verdict})"


@flow
def evaluate(
    workspace: Folder = DEFAULT_WORKSPACE,
    settings: Changes = None,
    state: State = None,
    refine: Refine = False,
    model: Annotated[
        str | None,
        Field(
            description="A name, a weights folder or a models:/ address. By default, the newest."
        ),
    ] = None,
    against: Annotated[
        Sequence[str],
        Field(description="Other models to compare with, each as MODEL or NAME=MODEL."),
    ] = (),
    pix3d: Annotated[Path | None, Field(description="Test on Pix3D, from this folder.")] = None,
    pascal3d: Annotated[Path | None, Field(description="Test on PASCAL 3D+ likewise.")] = None,
    categories: Annotated[Sequence[str], Field(description="Test on these alone.")] = (),
    to_registry: Annotated[
        bool | None, Field(description="By default, only the newest model is, when scored alone.")
    ] = None,
    pairs: Annotated[Path | None, Field(description="Test on the pairs in this CSV file.")] = None,
    benchmarks: Benchmarks = None,
    defaults: Defaults = None,
    resolved: Resolved = None,
) -> Evaluation:
    """Score a model beside its baselines, write its report, and register it."""
    space = Workspace(workspace)
    resolved = resolved or resolve_parameters(space, ["evaluate", "device"], settings, defaults)
    label_run(f"evaluate {Path(model).name}" if model else "evaluate", space)
    if to_registry := not (model or against) if to_registry is None else to_registry:
        check_artifact_store(space)
    sources = {MODEL: model, **named(against, taken=[MODEL, REFINED, *BASELINES])}
    roots = {"pix3d": pix3d, "pascal3d": pascal3d, "pairs": pairs} | (benchmarks or {})
    splits = ["val"] if any(roots.values()) else ["val", "test"]
    with waiting_for(space, "models"), ExitStack() as stack:
        compared = stack.enter_context(open_comparison(space, sources, resolved, splits, state))
        ours, folder, data = compared.models[MODEL], compared.folders[MODEL], compared.data
        methods = {MODEL: Method(ours)} | ({REFINED: Method(ours, refine=True)} if refine else {})
        methods |= {
            name: cached_method(each, compared.folders[name], space.cache)
            for name, each in compared.models.items()
        }
        config = compared.config
        benchmark = choose_benchmark(data, config, roots, categories)

        params = config.model_dump() | {"model": ours.origin, "benchmark": benchmark.name}
        run = stack.enter_context(tracked_run(space, "evaluate", params))
        run.log_dataset(data, "evaluation")
        index = RetrievalIndex(data, ours.network.direct, space.cache)
        results = run_benchmark(benchmark, methods, index, config.views)
        variety = [benchmark.name] * (benchmark.name != "test") + [*map(safe_name, categories)]
        report = space.reports / "-".join([safe_name(ours.origin["id"]), *variety])
        write_report(report, results, data, folder, compared.notes)
        for path in sorted(report.glob("[!.]*")):
            run.log_file(path)
        run.log_metrics(score_metrics(results.summary))
        columns = ["method", "input", *METRICS]
        rows = [{name: row[name] for name in columns} for row in results.summary]
        artifacts.summary("scores", "Scores", rows)
        evaluation = Evaluation(results.summary, report, compared.titles[MODEL], compared.notes)
        if not to_registry:
            return evaluation

        run.deliver()
        own, prefix = [row for row in results.summary if row["method"] == MODEL], "-".join(variety)
        scores = {k: f"{v:.4f}" for k, v in score_metrics(own, f"{prefix or 'test'}_").items()}
        tags = scores | {f"{prefix or 'test'}_dataset": data.id}
        if name := catalogue.name_of(space, ours.origin["id"]):
            tags["name"] = name
        try:
            with connected(space) as client:
                version = packaging.register(client, run, folder, ours, tags)
                verdict = challenge(
                    client, version, folder, compared.whole, space, ours.device, config.views
                )
                champion = champion_of(client)
        except ShapeHDError as error:
            raise ShapeHDError(
                f"the report is in {report}, but registering failed, so evaluate again: {error}"
            ) from error
        evaluation = replace(evaluation, version=version, champion=champion, verdict=verdict)
        artifacts.verdict(f"Registered as {evaluation.standing}.")
        if ours.origin["dataset"] == data.id:
            space.evaluated.write_text(data.id)
        return evaluation


def score_metrics(summary: Summary, prefix: str = "") -> dict[str, float]:
    """Name the scores `iou_image`, `chamfer_depth` and so on; another method's as `truth/...`."""
    return {
        f"{safe_name(row['method'])}/" * (row["method"] != MODEL)
        + f"{prefix}{name}_{row['input']}": row[name]
        for row in summary
        for name in METRICS | SAVED_METRICS
        if name in row
    }
