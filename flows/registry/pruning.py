"""Finding the checkpoints and weights that no model needs any more."""

from pathlib import Path

import mlflow

from shapehd.flows.registry import versions
from shapehd.models.storage import catalogue
from shapehd.models.storage.history import checkpoints_of
from shapehd.workspace import Workspace


def unused_folders(workspace: Workspace) -> list[Path]:
    """Return the folders that can go.

    The weights of the newest, the named and the registered models stay. So do the checkpoints that
    further training builds on: the newest model's, the champion's, and any that are newer still.
    DINOv2's cached features go too, since training computes them again.
    """
    newest, registered = catalogue.newest(workspace), _registered(workspace)
    if newest is None:
        return []
    kept = {newest.name, *catalogue.names(workspace).values(), *(row["id"] for row in registered)}
    champions = [workspace.weights / row["id"] for row in registered if row["champion"]]
    needed = {
        stage_folder
        for model in (newest, *champions)
        for stage_folder in checkpoints_of(model, workspace.checkpoints).values()
    }
    finished = (newest / catalogue.MANIFEST).stat().st_mtime
    return sorted(workspace.cache.glob("features-*")) + sorted(
        folder
        for folder in (*workspace.weights.iterdir(), *workspace.checkpoints.glob("*"))
        if catalogue.is_hash_named(folder) and folder.name not in kept and folder not in needed
        if folder.parent == workspace.weights or folder.stat().st_mtime <= finished
    )


def _registered(workspace: Workspace) -> list[dict]:
    if not (mlflow.is_tracking_uri_set() or workspace.mlflow_db.exists()):
        return []
    with versions.opened(workspace) as client:
        rows = versions.versions(client) if versions.has_versions(client) else []
    return [row for row in rows if "id" in row]
