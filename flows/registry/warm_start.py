"""Finding the model that a run starts from, which may be in the registry."""

from pathlib import Path

from shapehd.errors import ShapeHDError
from shapehd.flows.registry.versions import CHAMPION, model_folder
from shapehd.models.storage.provenance import Provenance
from shapehd.models.training.warm_start import first_conflict, starting_from, with_network_of
from shapehd.progress import say
from shapehd.settings.resolution import ResolvedSettings
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace


def with_network(workspace: Workspace, resolved: ResolvedSettings) -> ResolvedSettings:
    """Take the preset and the network from the model that the settings name, if they name one."""
    if not (source := _source(workspace, resolved)):
        return resolved
    with model_folder(source, workspace) as folder:
        return with_network_of(folder, resolved)


def prepared(workspace: Workspace, resolved: ResolvedSettings, data: Dataset) -> ResolvedSettings:
    """Copy that model into the workspace, and shorten the stages."""
    if not (source := _source(workspace, resolved)):
        return resolved
    with model_folder(source, workspace) as folder:
        return starting_from(folder, workspace, resolved, data)


def from_champion(
    workspace: Workspace, resolved: ResolvedSettings, data: Dataset
) -> ResolvedSettings:
    """Start from the champion, if it has this network and knows most of the training shapes."""
    training = set(data.holding_out(resolved.config.hold_out).shape_ids("train"))
    try:
        with model_folder(CHAMPION, workspace) as folder:
            known = data.copies_of(Provenance.read(folder, data).trained)
            if not (reason := first_conflict(folder, resolved.config.network)):
                if 2 * len(known & training) < len(training):
                    reason = "it is not known to have been trained on most of these shapes"
                elif known.intersection(data.shape_ids("train")) - training:
                    reason = "it was trained on a category that is held out"
                else:
                    return starting_from(folder, workspace, resolved, data)
    except ShapeHDError as error:
        reason = str(error)
    say(f"Training from scratch, and not from the champion: {reason}")
    return resolved


def _source(workspace: Workspace, resolved: ResolvedSettings) -> str | None:
    """Return the model to start from, unless a calling flow has prepared it already."""
    source = resolved.config.warm_start.model
    return source if source and Path(source).parent != workspace.checkpoints else None
