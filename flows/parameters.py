"""The parameters that several flows share, as Prefect's UI describes and checks them."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from shapehd import config
from shapehd.config import Settings, merge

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
    config.Preset | None, Field(description="demo takes minutes, cpu an hour, and paper a GPU.")
]
Changes = Annotated[
    Settings | None,
    Field(description="Any settings, nested as in settings.toml. The workspace keeps them."),
]
State = Annotated[
    str | None, Field(description="A state of the dataset. By default, the current one.")
]
Refine = Annotated[bool, Field(description="Also score refined shapes, which takes far longer.")]


def changes_of(
    settings: Settings | None,
    preset: config.Preset | None,
    meshes: Path | None = None,
    views: int | None = None,
) -> Settings:
    return merge(settings or {}, {"preset": preset, "meshes": meshes, "render": {"views": views}})
