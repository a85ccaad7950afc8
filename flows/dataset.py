"""The flows that build the dataset. Each does only what the shards do not already hold."""

from collections.abc import Sequence
from typing import Annotated, Any

from shapehd.flows.orchestration.flow import flow

from pydantic import Field

from shapehd import DEFAULT_WORKSPACE
from shapehd.flows.build.dispatch import Dispatcher
from shapehd.flows.build.update import Counts, report, tracked_build, update
from shapehd.flows.orchestration.labels import label_run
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
from shapehd.settings.resolution import ResolvedSettings
from shapehd.store.dataset import Dataset
from shapehd.store.shards import PARTS, Part
from shapehd.workspace import Workspace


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


def _build(
    name: str,
    parts: Sequence[Part],
    workspace: Workspace,
    resolved: ResolvedSettings | None,
    given: tuple[Any, Any, Any, Any, Any],
    for_training: bool = False,
) -> Counts:
    resolved = resolved or resolve_parameters(workspace, ResolvedSettings.BUILDING, *given, parts)
    label_run(name, workspace, resolved.config)
    with waiting_for(workspace, "dataset"), tracked_build(workspace, name, resolved) as run:
        before = Dataset.if_whole(workspace.dataset)
        data, counts = update(name, parts, workspace, resolved, before, Dispatcher, for_training)
        report(run, workspace, before, data, counts)
        return counts
