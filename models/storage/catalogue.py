"""A workspace's finished models: the newest, and those that the user has named."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from shapehd import DEFAULT_WORKSPACE
from shapehd.errors import ShapeHDError
from shapehd.files import read_manifest, write_json
from shapehd.workspace import Workspace

MANIFEST = "model.json"
WEIGHTS = "model.safetensors"
SETTINGS = "settings.json"
"""These three are in a model's folder. The last has all the settings that it was trained with."""

PRETRAINED = "pretrained"
BUNDLED_FOLDER = Path(__file__).with_name(PRETRAINED)
"""The model that comes with the package has that name, unless the user has given it to her own."""

WITHOUT_DENOISER = {"denoiser_width": 0, "exemplars": 0}
"""A saved model leaves these network settings out, and a preset must not fill in its own."""

_FORMAT_VERSION = 1
_NEWEST, _NAMES = "newest.json", "names.json"


def weights_folder(source: str | Path, workspace: Workspace | None = None) -> Path:
    """Return the folder of a model, given that folder, its workspace, or its name or id."""
    given = Workspace(source)
    if (given.root / MANIFEST).is_file():
        return given.root
    if folder := newest(given):
        return folder
    if workspace:
        folder = workspace.weights / names(workspace).get(str(source), str(source))
        if (folder / MANIFEST).is_file():
            return folder
    if source == PRETRAINED:
        return BUNDLED_FOLDER
    raise ShapeHDError(f"{source} has no trained model: run `shapehd run` or `shapehd train`")


def default_model(workspace: Workspace) -> str:
    """Return the source of the model to use where none is named: the newest, or the bundled one."""
    if newest(workspace) or (workspace.root / MANIFEST).is_file():
        return str(workspace.root)
    if not workspace.root.exists() and workspace.root != Workspace(DEFAULT_WORKSPACE).root:
        raise ShapeHDError(f"there is no workspace {workspace.root}, and so no trained model")
    return str(BUNDLED_FOLDER)


def newest(workspace: Workspace) -> Path | None:
    if not (path := workspace.weights / _NEWEST).is_file():
        return None
    return workspace.weights / read_manifest(path, _FORMAT_VERSION)["model"]


def set_newest(workspace: Workspace, folder: Path) -> None:
    content = {"format_version": _FORMAT_VERSION, "model": folder.name}
    write_json(workspace.weights / _NEWEST, content)


def names(workspace: Workspace) -> dict[str, str]:
    """Return the id of the model that each name was last given to."""
    path = workspace.weights / _NAMES
    return read_manifest(path, _FORMAT_VERSION)["names"] if path.exists() else {}


def name_of(workspace: Workspace, model_id: str) -> str | None:
    return {named: name for name, named in names(workspace).items()}.get(model_id)


def set_name(workspace: Workspace, name: str, folder: Path) -> None:
    content = {"format_version": _FORMAT_VERSION, "names": names(workspace) | {name: folder.name}}
    write_json(workspace.weights / _NAMES, content)


def describe(model_id: str, source: str | Path | None, workspace: Workspace) -> str:
    """Say which model a command uses, given the `source` that named it, if any."""
    if str(source) in (PRETRAINED, str(BUNDLED_FOLDER)) and name_of(workspace, model_id) is None:
        return f"model {model_id}, the pretrained one that comes with shapehd"
    name = name_of(workspace, model_id)
    origin = f"from {source}" if source else "the workspace's newest"
    return f"model {model_id}{f' ({name})' if name else ''}, {origin}"


def training_settings(folder: Path) -> dict[str, Any]:
    """Return what a model was trained with, but for its name and for where it was trained."""
    settings = json.loads((folder / SETTINGS).read_bytes())
    settings["network"] = WITHOUT_DENOISER | settings["network"]
    if settings["network"]["direct"] or settings["network"]["frame"] != "world":
        settings["network"]["lift"] = False  # Format 1 allowed it there, and ignored it.
    return {key: value for key, value in settings.items() if key not in ("name", "device")}


def checksum(folder: Path) -> str:
    """Identify a model by its files. Equal settings give other weights on other hardware."""
    digest = hashlib.sha256((folder / MANIFEST).read_bytes())
    digest.update((folder / WEIGHTS).read_bytes())
    return digest.hexdigest()


def is_hash_named(folder: Path) -> bool:
    """Say whether shapehd named a folder of weights or of checkpoints, and not the user."""
    return folder.is_dir() and bool(re.fullmatch(r"([a-z]+-)?[0-9a-f]{16}", folder.name))
