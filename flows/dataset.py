"""The flows that build the dataset. Each does only what the shards do not already hold."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.task_runners import ThreadPoolTaskRunner

from shapehd import DEFAULT_WORKSPACE
from shapehd.config import Config, Settings, merge
from shapehd.dataset import Dataset, commit_dataset
from shapehd.errors import ShapeHDError
from shapehd.evaluation.pictures import dataset_sheet
from shapehd.flows.plan import Job, Setup, current_rows, missing_work, recipes_for
from shapehd.flows.supervisor import Supervisor
from shapehd.flows.tracking import tracked_run
from shapehd.machine import cores
from shapehd.progress import progress_bar, say
from shapehd.render.variant import SCALAR, SCALAR_NOTICE, best_variant
from shapehd.samples.meshes import write_samples
from shapehd.shards import PARTS, Part
from shapehd.sources import find_sources
from shapehd.workspace import Workspace

Counts = dict[str, int]
"""How many shapes were `found`, `built`, `reused` and `skipped`."""

_MOST_IN_A_SHARD = 32
_SKIPS_TO_SHOW = 5


@flow
def dataset(
    workspace: Path = DEFAULT_WORKSPACE,
    meshes: Path | None = None,
    views: int | None = None,
    settings: Settings | None = None,
) -> Counts:
    """Render and voxelize, reading each mesh once."""
    return _build("dataset", PARTS, workspace, changes_of(meshes, views, settings))


@flow
def render(
    workspace: Path = DEFAULT_WORKSPACE,
    meshes: Path | None = None,
    views: int | None = None,
    settings: Settings | None = None,
) -> Counts:
    """Render each mesh's views."""
    return _build("render", ["views"], workspace, changes_of(meshes, views, settings))


@flow
def voxelize(
    workspace: Path = DEFAULT_WORKSPACE,
    meshes: Path | None = None,
    settings: Settings | None = None,
) -> Counts:
    """Turn each mesh into a solid grid."""
    return _build("voxelize", ["grids"], workspace, changes_of(meshes, None, settings))


def describe(counts: Counts) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def changes_of(meshes: Path | None, views: int | None, settings: Settings | None) -> Settings:
    return merge(settings or {}, {"meshes": meshes, "render": {"views": views}})


@task(cache_policy=NO_CACHE, task_run_name="from {jobs[0].source.shape_id}")
def build_batch(supervisor: Supervisor, jobs: list[Job]) -> dict[str, str]:
    return supervisor.run(jobs)


def _build(name: str, parts: Sequence[Part], folder: Path, changes: Settings) -> Counts:
    workspace = Workspace(folder)
    config = workspace.config(changes)
    params = config.model_dump(include={"preset", "meshes", "seed", "source", "render"})
    with workspace.locked(), tracked_run(workspace, name, params):
        root, recipes = config.meshes or workspace.samples, recipes_for(config)
        if config.meshes:
            sources = find_sources(root, config.source, ignoring=workspace.samples)
        else:
            sources = write_samples(root, config.source.samples)
        say(f"{len(sources)} meshes in {root}, with the {config.preset} preset")
        rows = current_rows(root, workspace.dataset, sources, recipes)
        skipped = {}
        if jobs := missing_work(sources, parts, rows):
            skipped = _run_jobs(name, jobs, root, workspace, config, recipes)
            rows = current_rows(root, workspace.dataset, sources, recipes)

        for job in missing_work(sources, parts, rows):
            skipped.setdefault(job.source.path, "its files changed while it was being built")
        for path, reason in sorted(skipped.items())[:_SKIPS_TO_SHOW]:
            say(f"skipped {path}: {reason}")
        if len(skipped) > _SKIPS_TO_SHOW:
            say(f"and {len(skipped) - _SKIPS_TO_SHOW} more: see the dataset's `skipped` table")
        if len(skipped) == len(sources):
            raise ShapeHDError(f"none of the {len(sources)} meshes in {root} is usable")
        usable = [(s.shape_id, s.category, s.path) for s in sources if s.path not in skipped]
        data = commit_dataset(
            workspace.dataset,
            pd.DataFrame(usable, columns=["shape_id", "category", "source"]),
            rows["views"],
            rows["grids"],
            pd.DataFrame(skipped.items(), columns=["source", "reason"], dtype=str),
        )
        workspace.keep(changes)  # Only now: a mistyped folder must not replace a good one.

        built = sum(job.source.path not in skipped for job in jobs)
        counts = {"found": len(sources), "built": built, "reused": len(usable) - built}
        counts["skipped"] = len(skipped)
        _log(data, counts, workspace)
        return counts


def _run_jobs(
    name: str,
    jobs: list[Job],
    root: Path,
    workspace: Workspace,
    config: Config,
    recipes: dict[Part, str],
) -> dict[str, str]:
    """Build the shards, with a task for each, and return why each skipped source was skipped."""
    renders = any("views" in job.parts for job in jobs)
    variant = best_variant() if renders else SCALAR
    if renders and variant == SCALAR:
        say(SCALAR_NOTICE)
    mlflow.log_param("variant", variant)
    workers = min(config.workers or cores(), len(jobs))
    setup = Setup(root, workspace.dataset, config, recipes, variant)
    # Several batches for each worker, so that they finish together.
    size = min(-(-len(jobs) // (8 * workers)), _MOST_IN_A_SHARD)
    with (
        progress_bar(name, len(jobs), "shapes") as bar,
        ThreadPoolTaskRunner[Any](workers) as runner,
        closing(Supervisor(setup, bar.update)) as supervisor,
    ):
        futures = [
            runner.submit(build_batch, {"supervisor": supervisor, "jobs": jobs[at : at + size]})
            for at in range(0, len(jobs), size)
        ]
        return {path: reason for future in futures for path, reason in future.result().items()}


def _log(data: Dataset, counts: Counts, workspace: Workspace) -> None:
    mlflow.log_param("dataset", data.id)
    mlflow.log_metrics({name: float(count) for name, count in counts.items()})
    workspace.reports.mkdir(exist_ok=True)
    dataset_sheet(data).save(workspace.reports / "dataset.png")
    mlflow.log_artifact(str(workspace.reports / "dataset.png"))
