"""The flows that build the dataset. Each does only what the shards do not already hold."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from shapehd.flows.orchestration.flow import flow

from pydantic import Field

from shapehd import DEFAULT_WORKSPACE
from shapehd.config import Config
from shapehd.errors import ShapeHDError
from shapehd.evaluation.dataset_qa.sheet import dataset_sheets
from shapehd.files import remove_partial_files, replacing
from shapehd.flows.build.importing.listing import find_imports
from shapehd.flows.build.passes import Passes
from shapehd.flows.build.plan import check_still_mounted, recipes_for
from shapehd.flows.orchestration import artifacts
from shapehd.flows.orchestration.locks import waiting_for
from shapehd.flows.parameters import (
    Changes,
    Defaults,
    Folder,
    Meshes,
    Preset,
    Resolved,
    Views,
    resolve_parameters,
)
from shapehd.flows.tracking.runs import tracked_run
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

Counts = dict[str, int]
"""How many shapes were `found`, `built`, `reused` and `skipped`."""

_SKIPS_TO_SHOW = 5


@flow
def dataset(
    workspace: Folder = DEFAULT_WORKSPACE,
    meshes: Meshes = None,
    views: Views = None,
    preset: Preset = None,
    settings: Changes = None,
    for_training: Annotated[
        bool, Field(description="Fail at once if it could not be trained on.")
    ] = False,
    defaults: Defaults = None,
    resolved: Resolved = None,
) -> Counts:
    """Render and voxelize, reading each mesh once."""
    given = settings, defaults, preset, meshes, views
    return _build("dataset", PARTS, Workspace(workspace), resolved, given, for_training)


@flow
def render(
    workspace: Folder = DEFAULT_WORKSPACE,
    meshes: Meshes = None,
    views: Views = None,
    preset: Preset = None,
    settings: Changes = None,
    defaults: Defaults = None,
    resolved: Resolved = None,
) -> Counts:
    """Render each mesh's views."""
    given = settings, defaults, preset, meshes, views
    return _build("render", ["views"], Workspace(workspace), resolved, given)


@flow
def voxelize(
    workspace: Folder = DEFAULT_WORKSPACE,
    meshes: Meshes = None,
    preset: Preset = None,
    settings: Changes = None,
    defaults: Defaults = None,
    resolved: Resolved = None,
) -> Counts:
    """Turn each mesh into a solid grid."""
    given = settings, defaults, preset, meshes, None
    return _build("voxelize", ["grids"], Workspace(workspace), resolved, given)


def describe(counts: Counts) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items())


def _build(
    name: str,
    parts: Sequence[Part],
    workspace: Workspace,
    resolved: ResolvedSettings | None,
    given: tuple[Any, Any, Any, Any, Any],
    for_training: bool = False,
) -> Counts:
    resolved = resolved or resolve_parameters(workspace, ResolvedSettings.BUILDING, *given, parts)
    params = resolved.config.model_dump(include={"preset", "meshes", "source", "render"})
    with waiting_for(workspace, "dataset"), tracked_run(workspace, name, params) as run:
        before = Dataset.if_whole(workspace.dataset)
        data, counts = _update(name, parts, workspace, resolved, before, for_training)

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
            with replacing(picture) as partial:
                next(dataset_sheets(data, rows=8)).save(partial)
            run.log_file(picture)
        artifacts.summary("Shapes", [counts | {"dataset": data.id}])
        say(describe(counts))
        return counts


def _update(
    name: str,
    parts: Sequence[Part],
    workspace: Workspace,
    resolved: ResolvedSettings,
    before: Dataset | None,
    for_training: bool,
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
    passes = Passes(tree.root, workspace, config, recipes, digests, dict(found.faults))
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
