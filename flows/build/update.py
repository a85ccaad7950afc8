"""Bringing the dataset up to date with its meshes, and reporting on it."""

import io
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stderr
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

from shapehd.config import Config
from shapehd.errors import ShapeHDError
from shapehd.files import remove_partial_files, replacing
from shapehd.flows.build.importing.listing import find_imports
from shapehd.flows.build.jobs import Recipes
from shapehd.flows.build.passes import Passes
from shapehd.flows.build.plan import check_still_mounted, recipes_for
from shapehd.flows.orchestration import artifacts
from shapehd.meshes.categories import held_out_names
from shapehd.meshes.digests import Digests
from shapehd.meshes.own_splits import own_splits
from shapehd.meshes.sources import Found, find_sources, select
from shapehd.meshes.tree import Tree
from shapehd.progress import say
from shapehd.settings.resolution import ResolvedSettings, record_build
from shapehd.settings.sources import SourceRecords
from shapehd.store.dataset import Dataset
from shapehd.store.shards import PARTS, Part
from shapehd.store.splits import SPLITS, check_given
from shapehd.store.states import commit_state, read_ledger
from shapehd.workspace import Workspace

if TYPE_CHECKING:
    from shapehd.flows.tracking.runs import Run

Counts = dict[str, int]
"""How many shapes were `found`, `built`, `reused` and `skipped`."""

_SKIPS_TO_SHOW = 5


def describe(counts: Counts) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def tracked_build(
    workspace: Workspace, name: str, resolved: ResolvedSettings
) -> AbstractContextManager["Run"]:
    from shapehd.flows.tracking.runs import tracked_run  # MLflow takes seconds to import.

    params = resolved.config.model_dump(include={"preset", "meshes", "source", "render"})
    return tracked_run(workspace, name, params)


def update_without_workers(
    name: str, parts: Sequence[Part], workspace: Workspace, resolved: ResolvedSettings
) -> Counts | None:
    """Do a whole rerun if no shape has to be built, which needs no Prefect. Else return None."""

    def refuse(*_: object) -> NoReturn:
        raise ShapeHDError("there are shapes to build")

    if not (before := Dataset.if_whole(workspace.dataset)):
        return None
    try:
        with redirect_stderr(said := io.StringIO()):
            idle = nullcontext(SimpleNamespace(run=refuse))
            data, counts = update(name, parts, workspace, resolved, before, lambda *_: idle)
    except ShapeHDError:
        return None  # The flow meets any other fault again, and keeps a record of it.
    say(said.getvalue().rstrip())
    with tracked_build(workspace, name, resolved) as run:
        report(run, workspace, before, data, counts)
    return counts


def update(
    name: str,
    parts: Sequence[Part],
    workspace: Workspace,
    resolved: ResolvedSettings,
    before: Dataset | None,
    dispatcher: Callable[[Path, Path, Config, Recipes], Any],
    for_training: bool = False,
) -> tuple[Dataset, Counts]:
    """Build what is missing, and commit the new state."""
    folder, config = workspace.dataset, resolved.config
    tree, found = _find(workspace, config, before)
    sources, total = found.sources, len(found.sources) + len(found.faults)
    imported = any(source.views != "rendered" for source in sources)
    noun = "shapes with their views" if imported else "meshes"
    say(f"{total} {noun} in {config.meshes or tree.root}, with the {config.preset} preset")
    if for_training:
        held_out_names(config.hold_out, {source.category for source in sources})
        if len(sources) < len(SPLITS):
            raise ShapeHDError("training, validation and testing each need at least one mesh")
    given = found.splits
    if given is None or isinstance(config.source.split, Path):
        given = own_splits(tree.root, sources, config.source)
    if given is not None:
        check_given(read_ledger(folder), given)

    remove_partial_files(folder)
    digests = Digests(folder / "digests.json")
    recipes = recipes_for(config, digests, imported)
    if "views" not in parts:  # The views stay as they are, whatever flags they were made with.
        recipes["views"] = SourceRecords.read(folder).recipes.get("views", recipes["views"])
    with dispatcher(tree.root, folder, config, recipes) as workers:
        faults = dict(found.faults)
        passes = Passes(tree.root, workspace, config, recipes, digests, workers.run, faults)
        usable, stored = passes.run(name, sources, parts)
    if not usable:
        _show(passes.skipped)
        raise ShapeHDError(f"none of the {total} meshes in {tree.root} is usable")
    data = commit_state(folder, usable, stored.made, passes.skipped, given)
    # Only now, since a mistyped folder must not replace a good one.
    record_build(workspace, resolved, data.state, {part: recipes[part] for part in PARTS})
    _show(dict(data.skipped.to_numpy()))
    built = int(data.shapes.source.isin(passes.built).sum())
    counts = {"found": total, "built": built, "reused": len(data.shapes) - built}
    return data, counts | {"skipped": len(data.skipped)}


def report(
    run: "Run", workspace: Workspace, before: Dataset | None, data: Dataset, counts: Counts
) -> None:
    lacking = data.shapes[data.shapes.missing_files > 0]
    if len(lacking):
        say(
            f"{len(lacking)} shapes lack {lacking.missing_files.sum()} textures or .mtl files, "
            "and have plain colours in their place: see `missing_names` in the `shapes` table"
        )
    _show_repairs(data)
    _show_categories(data)
    run.log_dataset(data, "built")
    run.log_metrics({**counts, "missing_files": lacking.missing_files.sum()})
    picture = workspace.reports / "dataset.png"
    if not before or data.state != before.state or not picture.exists():
        from shapehd.evaluation.dataset_qa.sheet import dataset_sheets

        with replacing(picture) as partial:
            next(dataset_sheets(data, rows=8)).save(partial, compress_level=1)
        run.log_file(picture)
    artifacts.summary("dataset", "Shapes", [counts | {"dataset": data.id}])
    say(describe(counts))


def _find(workspace: Workspace, config: Config, before: Dataset | None) -> tuple[Tree, Found]:
    if not config.meshes:
        from shapehd.samples.meshes import write_samples  # Its trimesh is slow to import.

        samples = write_samples(workspace.samples, config.source.samples, config.source.varied)
        return Tree(workspace.samples), Found(select(samples, config.source), {})
    if before:
        check_still_mounted(config.meshes, before)
    if imports := find_imports(config.meshes, config.source):
        return Tree(imports[0]), imports[1]
    tree = Tree(config.meshes)
    return tree, find_sources(tree, config.source, ignoring=workspace.samples)


def _show_categories(data: Dataset) -> None:
    for category, shapes in data.shapes.groupby("category"):
        counts = shapes["axes"].value_counts()
        common = [f"{axes} ({count})" for axes, count in counts.head(3).items()]
        axes = ", ".join(common + ["others"] * (len(counts) > 3))
        turned = f"; {shapes.turned.sum()} turned" * bool(shapes.turned.any())
        say(f"{category}: {len(shapes)} shapes, with the axes (up,front) {axes}{turned}")


def _show_repairs(data: Dataset) -> None:
    repaired = data.shapes[data.shapes.repairs != ""]
    for shape in repaired.head(_SKIPS_TO_SHOW).itertuples():
        first, *others = shape.repairs.splitlines()
        say(f"{shape.shape_id}: {first}" + f", and {len(others)} more" * bool(others))
    if len(repaired) > _SKIPS_TO_SHOW:
        say(f"and {len(repaired) - _SKIPS_TO_SHOW} more: see `repairs` in the `shapes` table")


def _show(skipped: dict[str, str]) -> None:
    for path, reason in sorted(skipped.items())[:_SKIPS_TO_SHOW]:
        say(f"skipped {path}: {reason}")
    if len(skipped) > _SKIPS_TO_SHOW:
        say(f"and {len(skipped) - _SKIPS_TO_SHOW} more: see the dataset's `skipped` table")
