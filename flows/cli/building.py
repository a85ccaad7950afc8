"""The commands that build, check and export the dataset."""

import sys
from argparse import ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shapehd import open_dataset
from shapehd.errors import ShapeHDError
from shapehd.flows.cli.command import OVERWRITE, WORKSPACE, command, flag, option, setting
from shapehd.flows.cli.printing import short
from shapehd.settings.arguments import add_settings_options
from shapehd.settings.nested import Settings

if TYPE_CHECKING:
    from shapehd.settings.resolution import ResolvedSettings


def _category_axes(text: str) -> Settings:
    from shapehd.geometry.frames import parse_partial_axes

    category, equals, axes = text.rpartition("=")
    try:
        if not (equals and category.strip()):
            raise ShapeHDError(f"it takes CATEGORY=UP,FRONT or SHAPE=UP,FRONT, not {text!r}")
        up, front = parse_partial_axes(axes)
    except ShapeHDError as error:
        raise ArgumentTypeError(error) from error
    return {category.strip(): {"up": up, "front": front}}


SOURCE = (
    setting(
        "meshes",
        "meshes",
        "MESHES",
        "a ShapeNet or ModelNet root, zipped or not; a folder of categories; or a pairs file, "
        "3D-R2N2 or an export, whose views are imported (default: the workspace's, or else the "
        "built-in samples)",
        nargs="?",
    ),
    setting("--up", "source.up", "AXIS", "the meshes' up axis (default: y)"),
    setting("--front", "source.front", "AXIS", "the axis they face (default: --front=-z)"),
    setting(
        "--axes",
        "source.axes",
        "NAME=UP,FRONT",
        "one category's or one shape's axes, in any layout, such as sofa=z,-x",
        action="append",
        type=_category_axes,
    ),
    setting(
        "--align",
        "source.align",
        "WHEN",
        "turn a category's meshes to agree: auto (default: unless it is consistent), always, never",
    ),
    setting("--reference", "source.reference", "SHAPES", "shapes to turn their categories to"),
    setting("--split", "source.split", "HOW", "random (default), source, or a file like all.csv"),
    setting(
        "--categories",
        "source.categories",
        "LIST",
        "names or synset ids, such as chair,car,plane; or paper3, paper13 or all (default)",
    ),
    setting("--limit", "source.limit", "N", "the most shapes of each category (0: all)"),
    setting("--workers", "workers", "N", "processes (default: one for each core)"),
    setting("--cluster", "cluster", "ADDRESS", "a Dask scheduler whose workers are to build"),
)
VIEWS = (
    setting("--views", "render.views", "N", "views of each shape"),
    setting("--hdri", "render.hdri", "DIR", "HDR environment maps (default: built-in skies)"),
    setting("--photos", "render.photos", "DIR", "background photos (default: built-in ones)"),
)
_SEED = setting("--seed", "render.seed", "N", "of the views (default: 0)")


@command(
    "render and voxelize",
    WORKSPACE,
    *SOURCE,
    *VIEWS,
    _SEED,
    flag("--prune", "then delete the views and grids that later builds have replaced"),
    add_settings_options,
)
def dataset(arguments: Namespace) -> None:
    _build("dataset", ["views", "grids"], arguments)
    if arguments.prune:
        from shapehd.settings.sources import SourceRecords
        from shapehd.store.states import prune
        from shapehd.workspace import Workspace

        workspace = Workspace(arguments.workspace)
        with workspace.locked("dataset"), workspace.locked("models"):
            in_use = SourceRecords.read(workspace.dataset).states_in_use()
            print(f"Freed {prune(open_dataset(workspace.root), in_use) / 1e6:,.1f} MB")


@command("render each mesh's views", WORKSPACE, *SOURCE, *VIEWS, _SEED, add_settings_options)
def render(arguments: Namespace) -> None:
    _build("render", ["views"], arguments)


@command("turn each mesh into a solid 128^3 grid", WORKSPACE, *SOURCE, add_settings_options)
def voxelize(arguments: Namespace) -> None:
    _build("voxelize", ["grids"], arguments)


@command("prove that images, cameras and grids agree, and draw a contact sheet", WORKSPACE)
def check(arguments: Namespace) -> None:
    from shapehd.flows.cli.launch import run_flow

    open_dataset(arguments.workspace)
    checked = run_flow("check", arguments, lock=None)
    for shape_id, fault in checked.faults.items():
        print(f"{shape_id}: {fault}")
    for shape_id, oddity in checked.odd.items():
        print(f"{shape_id}: {oddity}")
    odd = f", {len(checked.odd)} at odds with their categories" * bool(checked.odd)
    print(f"{checked.shapes} shapes checked, {len(checked.faults)} bad{odd}")
    print(f"Pictures: {' '.join(map(short, checked.sheets))}")
    if checked.faults:
        sys.exit(1)


@command(
    "write the dataset as PNG, JSON and binvox files",
    WORKSPACE,
    option("out", type=Path, metavar="DIR", help="a new folder, or an earlier export's"),
    option("names", nargs="*", metavar="NAME", help="shape ids or categories (default: all)"),
    option("--only", choices=("views", "grids")),
    OVERWRITE,
)
def export(arguments: Namespace) -> None:
    from shapehd.flows.build.export import export

    data, out = open_dataset(arguments.workspace), arguments.out
    count = export(data, out, arguments.names, arguments.only, arguments.overwrite)
    print(f"{count} shapes in {out}")


def _build(name: str, parts: Sequence[str], arguments: Namespace) -> None:
    from shapehd.flows.cli.launch import ResolvedSettings, resolved_settings, run_flow

    resolved = resolved_settings(arguments, ResolvedSettings.BUILDING, builds=parts)
    counts = _rerun(name, parts, arguments, resolved) or run_flow(
        name, arguments, lock="dataset", resolved=resolved
    )
    from shapehd.flows.build.update import describe

    print(describe(counts))
    print(f"Pictures: {short(arguments.workspace.expanduser().resolve() / 'reports/dataset.png')}")


def _rerun(
    name: str, parts: Sequence[Any], arguments: Namespace, resolved: "ResolvedSettings"
) -> dict[str, int] | None:
    """A rerun with nothing to build would spend most of its time starting a Prefect server."""
    from shapehd.flows.orchestration.local_server import has_server
    from shapehd.machine import starting_up
    from shapehd.workspace import Workspace

    if not (workspace := Workspace(arguments.workspace)).exists() or has_server(workspace):
        return None
    with workspace.locked("dataset"), starting_up():
        from shapehd.flows.build.update import update_without_workers

        return update_without_workers(name, parts, workspace, resolved)
