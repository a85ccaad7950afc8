"""Deciding whether a new version takes the alias `champion`."""

import json
from pathlib import Path

import torch
from mlflow import MlflowClient

from shapehd.errors import ShapeHDError
from shapehd.evaluation.validation import cached_method, validate, validation_views
from shapehd.flows.registry.versions import NAME, champion_of, model_folder, promote
from shapehd.models.model import Model
from shapehd.models.storage.provenance import Provenance
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace

_VERDICT = "verdict"


def challenge(
    client: MlflowClient,
    version: str,
    folder: Path,
    data: Dataset,
    workspace: Workspace,
    device: torch.device,
    views: int,
) -> str:
    """Promote `version` if it beats the champion, and return why or why not.

    A version has one try, so evaluating it again does not undo a roll-back.
    """
    if verdict := client.get_model_version(NAME, version).tags.get(_VERDICT):
        return verdict
    wins, verdict = True, "it is the first"
    if (holder := champion_of(client)) and holder != version:
        try:
            with model_folder(f"models:/{NAME}/{holder}", workspace) as theirs:
                wins, reason = beats(folder, theirs, data, workspace.cache, views, device)
        except ShapeHDError as error:  # As when the holder needs someone else's module.
            return f"it could not be compared with version {holder}: {error}"
        verdict = f"it {'beat' if wins else 'did not displace'} version {holder}: {reason}"
    if wins:
        promote(client, version)
    client.set_model_version_tag(NAME, version, _VERDICT, verdict)
    return verdict


def beats(
    challenger: Path,
    champion: Path,
    data: Dataset,
    cache_folder: Path,
    views: int,
    device: str | torch.device = "auto",
) -> tuple[bool, str]:
    """Say whether the first model is better, on the validation shapes that neither was trained on.

    Those include the categories that only the challenger knows.
    """
    ours, theirs = Model.load(challenger, device), Model.load(champion, device)
    if not set(ours.inputs) >= set(theirs.inputs) or ours.network.frame != theirs.network.frame:
        return False, "it takes fewer inputs, or predicts in another frame"
    own, holders = Provenance.read(challenger, data), Provenance.read(champion, data)
    # A model of the built-in samples has no claim to be tested on them against a user's shapes.
    is_demo = (theirs.origin["trained_on"], ours.origin["trained_on"]) == ("samples", "meshes")
    if not is_demo and _validation_coverage(champion, holders, data) < 0.5:
        return False, "this dataset lacks most of the shapes that that one was validated on"
    examples = validation_views(data, views, data.copies_of(own.trained + holders.trained))
    if examples.empty:
        return False, "one or the other was trained on each of this dataset's validation shapes"
    methods = {
        "champion": cached_method(theirs, champion, cache_folder),
        "challenger": cached_method(ours, challenger, cache_folder),
    }
    summary = validate(methods, data, examples)
    iou, chamfer = (
        [
            sum(row[metric] for row in summary if row["method"] == method) / len(theirs.inputs)
            for method in ("challenger", "champion")
        ]
        for metric in ("iou", "chamfer")
    )
    doubt = (
        "" if own.is_complete and holders.is_complete else ", which one may have been trained on"
    )
    return iou[0] > iou[1] and chamfer[0] <= chamfer[1], (
        f"IoU {iou[0]:.3f} against {iou[1]:.3f}, and Chamfer distance {chamfer[0]:.3f} against "
        f"{chamfer[1]:.3f}, on {examples.shape_id.nunique()} validation shapes{doubt}"
    )


def _validation_coverage(folder: Path, provenance: Provenance, data: Dataset) -> float:
    """Return the fraction of a model's validation shapes that the dataset has."""
    if provenance.validated:
        return len(data.copies_of(provenance.validated)) / len(provenance.validated)
    names = json.loads((folder / "validation.json").read_bytes())["shapes"]  # Format 1 has these.
    return data.shapes.shape_id.isin(names).sum() / len(names)
