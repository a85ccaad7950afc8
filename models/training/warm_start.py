"""Starting from a trained model's weights."""

import shutil
from pathlib import Path

from shapehd.config import Config, NetworkConfig, StageName
from shapehd.errors import ShapeHDError
from shapehd.files import replacing
from shapehd.models.model import read_model_manifest
from shapehd.models.storage import catalogue
from shapehd.models.storage.checkpoints import is_intact
from shapehd.models.storage.history import checkpoints_of
from shapehd.models.storage.provenance import Provenance
from shapehd.models.training import distributed
from shapehd.models.training.loop import WEIGHTS
from shapehd.progress import say
from shapehd.settings.nested import Settings, flatten
from shapehd.settings.resolution import ResolvedSettings
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace

_PRIOR = "prior.safetensors"
_CHANGEABLE = {"critic_widths", "prior", "options", "denoiser_width", "exemplars"}
"""A model's weights still serve when these network settings change."""


def with_network_of(model_folder: Path, resolved: ResolvedSettings) -> ResolvedSettings:
    """Put a model's preset and network under a command's flags, in place of the defaults."""
    manifest = read_model_manifest(model_folder)
    trained_with = catalogue.training_settings(model_folder)
    own = {name: trained_with[name] for name in ("preset", "imagenet")}
    config = resolved.rebased(own | {"network": catalogue.WITHOUT_DENOISER | manifest["network"]})
    if conflict := first_conflict(model_folder, config.network):
        raise ShapeHDError(f"the model to start from has another network: {conflict}")
    return resolved.model_copy(update={"config": config})


def first_conflict(model_folder: Path, network: NetworkConfig) -> str | None:
    """Name a setting that keeps a model's weights from fitting `network`, if there is one."""
    theirs = NetworkConfig(**read_model_manifest(model_folder)["network"])
    for name in sorted(set(NetworkConfig.model_fields) - _CHANGEABLE):
        if (value := getattr(theirs, name)) != getattr(network, name):
            return f"its network.{name} is {value}, not {getattr(network, name)}"
    return None


def starting_from(
    model_folder: Path, workspace: Workspace, resolved: ResolvedSettings, data: Dataset
) -> ResolvedSettings:
    """Copy a model among the checkpoints, and return the settings of a run that starts from it.

    The copy stays the same if the original is replaced, and every worker can read it.
    """
    config = resolved.config
    copy = workspace.checkpoints / f"start-{catalogue.checksum(model_folder)[:16]}"
    if distributed.is_rank_zero() and not is_intact(copy / catalogue.WEIGHTS):
        files = {catalogue.MANIFEST: model_folder / catalogue.MANIFEST}
        # A model does not hold its prior, but the checkpoints that it was exported from do.
        for owner in (workspace, Workspace(model_folder.parent.parent)):
            if prior := checkpoints_of(model_folder, owner.checkpoints).get("prior"):
                files[_PRIOR] = prior / WEIGHTS
        files[catalogue.WEIGHTS] = model_folder / catalogue.WEIGHTS  # Last, to mark it complete.
        Provenance.read(model_folder, data).write(copy)
        for name, original in files.items():
            with replacing(copy / name) as partial:
                shutil.copyfile(original, partial)
    distributed.barrier()
    if distributed.is_rank_zero():
        model_id = read_model_manifest(copy)["origin"]["id"]
        say(f"Starting from model {model_id}, with its network, and the {config.preset} preset")
    given, share = flatten(resolved.given), config.warm_start.steps_share
    shortened: Settings = {
        stage: {"steps": max(round(share * steps), 1)}
        for stage in config.stages
        if (steps := getattr(config, stage).steps) and (stage, "steps") not in given
        if stage == "finetune" or stage_weights(copy, stage, config)
    }
    return resolved.with_config(shortened | {"warm_start": {"model": str(copy)}})


def stage_weights(start: Path, stage: StageName, config: Config) -> Path | None:
    """Return the file in the copy `start` from which a stage begins, if there is one."""
    theirs = NetworkConfig(**read_model_manifest(start)["network"])
    if stage == "denoiser" and theirs.denoiser_width != config.network.denoiser_width:
        return None
    if stage != "prior":
        return None if stage == "finetune" else start / catalogue.WEIGHTS
    is_same = theirs == config.network
    return start / _PRIOR if is_same and is_intact(start / _PRIOR) else None
