"""The commands that manage models."""

import json
import shutil
from argparse import ArgumentParser, Namespace

from shapehd.flows.cli.command import WORKSPACE, command, flag
from shapehd.flows.cli.printing import short

_COLUMNS = ["version", "champion", "created", "name", "id", "preset", "dataset"]
_COLUMNS += [f"test_{name}_{kind}" for name in ("iou", "chamfer") for kind in ("image", "depth")]


@command(
    "list the registered versions", WORKSPACE, flag("--json", "print them with all their tags")
)
def models(arguments: Namespace) -> None:
    import pandas as pd

    from shapehd.flows.registry import versions
    from shapehd.workspace import Workspace

    with versions.opened(Workspace(arguments.workspace)) as client:
        rows = versions.versions(client)
    table = pd.DataFrame(rows, columns=_COLUMNS).rename(columns=lambda c: c.removeprefix("test_"))
    formatters = {
        "champion": lambda is_champion: "*" if is_champion else "",
        "created": lambda time: time[:16].replace("T", " "),
    }
    text = table.dropna(axis=1, how="all").to_string(index=False, na_rep="", formatters=formatters)
    print(json.dumps(rows, indent=2) if arguments.json else text)


def _version_or_back(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument("version", nargs="?", type=int, metavar="VERSION")
    group.add_argument("--back", action="store_true", help="to the champion before this one")


@command("make a version the champion", WORKSPACE, _version_or_back)
def promote(arguments: Namespace) -> None:
    from shapehd.flows.registry import versions
    from shapehd.workspace import Workspace

    with versions.opened(Workspace(arguments.workspace)) as client:
        if arguments.back:
            versions.roll_back(client)
        else:
            versions.promote(client, str(arguments.version))
        print(f"Version {versions.champion_of(client)} is the champion.")


@command(
    "delete the checkpoints and weights that no newest, named or registered model needs",
    WORKSPACE,
    flag("--dry-run", "only say what would be freed"),
)
def prune(arguments: Namespace) -> None:
    from shapehd.errors import ShapeHDError
    from shapehd.flows.registry.pruning import unused_folders
    from shapehd.workspace import Workspace

    if not (workspace := Workspace(arguments.workspace)).exists():
        raise ShapeHDError(f"{workspace.root} is no workspace")
    with workspace.locked("models"):
        megabytes = {
            folder: sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
            for folder in unused_folders(workspace)
        }
        for folder, size in megabytes.items():
            print(f"{size:9,.1f} MB  {short(folder)}")
        verb = "would free" if arguments.dry_run else "frees"
        print(f"This {verb} {sum(megabytes.values()):,.1f} MB")
        for folder in [] if arguments.dry_run else megabytes:
            shutil.rmtree(folder)
