"""The `models` and `promote` commands."""

import json
from argparse import Namespace

import pandas as pd

from shapehd.flows.registry import versions
from shapehd.workspace import Workspace

_COLUMNS = ["version", "champion", "created", "preset", "dataset"]
_COLUMNS += [
    f"test_{name}_{source}" for name in ("iou", "chamfer") for source in ("image", "depth")
]


def show(arguments: Namespace) -> None:
    with versions.opened(Workspace(arguments.workspace)) as client:
        rows = versions.versions(client)
    table = pd.DataFrame(rows, columns=_COLUMNS).rename(columns=lambda c: c.removeprefix("test_"))
    shown = {
        "champion": lambda is_it: "*" if is_it else "",
        "created": lambda time: time[:16].replace("T", " "),
    }
    print(
        json.dumps(rows, indent=2)
        if arguments.json
        else table.to_string(index=False, na_rep="", formatters=shown)
    )


def promote(arguments: Namespace) -> None:
    with versions.opened(Workspace(arguments.workspace)) as client:
        if arguments.back:
            versions.roll_back(client)
        else:
            versions.promote(client, str(arguments.version))
        print(f"Version {versions.champion_of(client)} is the champion.")
