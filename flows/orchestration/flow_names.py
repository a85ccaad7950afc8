"""Finding a flow by its name, without importing the others."""

from importlib import import_module
from typing import Any

BUILDING = ("dataset", "render", "voxelize")
"""The flows that write the dataset alone."""
DEPLOYED = ("pipeline", *BUILDING, "train", "evaluate")


def flow_named(name: str) -> Any:
    return getattr(import_module(f"shapehd.flows.{'dataset' if name in BUILDING else name}"), name)
