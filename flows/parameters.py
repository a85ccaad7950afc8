"""The parameters that several flows share, as Prefect's UI describes and checks them."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from shapehd import config
from shapehd.flows.orchestration.artifacts import showing_progress
from shapehd.settings.nested import Settings, merge
from shapehd.settings.resolution import ResolvedSettings, resolve
from shapehd.workspace import Workspace

Folder = Annotated[Path, Field(description="The workspace: all that the project writes.")]
Meshes = Annotated[
    Path | None,
    Field(description="ShapeNet, ModelNet, or category folders. By default, the workspace's."),
]
Views = Annotated[
    Annotated[int, Field(ge=1, le=config.MOST_VIEWS)] | None,
    Field(description="Views of each shape."),
]
Preset = Annotated[
    config.Preset | None,
    Field(description="demo takes minutes, cpu an hour, and gpu and paper need a GPU."),
]
Changes = Annotated[
    Settings | None, Field(description="Any settings for this run, nested as in settings.toml.")
]
Defaults = Annotated[
    Settings | None, Field(description="The deployment's settings, which this run's override.")
]
Resolved = Annotated[
    ResolvedSettings | None, Field(description="From a calling flow, in place of all settings.")
]
State = Annotated[
    str | None, Field(description="A state of the dataset. By default, the current one.")
]
Benchmarks = Annotated[
    dict[str, Path] | None, Field(description="A photo benchmark's name, and its path.")
]
Refine = Annotated[bool, Field(description="Also score refined shapes, which takes far longer.")]


def resolve_parameters(
    workspace: Workspace,
    sections: Collection[str],
    settings: Settings | None,
    defaults: Settings | None = None,
    preset: config.Preset | None = None,
    meshes: Path | None = None,
    views: int | None = None,
    builds: Sequence[str] = (),
) -> ResolvedSettings:
    """Resolve the settings of a flow that no other has called, and log what it inherits."""
    given = merge(settings or {}, {"preset": preset, "meshes": meshes, "render": {"views": views}})
    resolved = resolve(workspace, given, defaults=defaults or {}, builds=builds)
    with showing_progress():
        resolved.announce(*sections)
    return resolved
