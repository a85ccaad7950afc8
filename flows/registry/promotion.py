"""Deciding whether a new version takes the alias `champion`."""

import json
from pathlib import Path

from mlflow import MlflowClient

from shapehd.evaluation.sampling import spread
from shapehd.evaluation.scoring import Method, validate
from shapehd.flows.registry.versions import NAME, champion_of, model_folder, promote
from shapehd.models.model import VALIDATION, Model
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace

_VERDICT = "verdict"
_MOST_VIEWS = 400
_VIEWS_A_SHAPE = 6


def challenge(
    client: MlflowClient, version: str, folder: Path, data: Dataset, workspace: Workspace
) -> str:
    """Promote `version` if it beats the champion, and return why or why not.

    A version has one try, so evaluating it again does not undo a roll-back.
    """
    if verdict := client.get_model_version(NAME, version).tags.get(_VERDICT):
        return verdict
    wins, verdict = True, "it is the first"
    if (holder := champion_of(client)) and holder != version:
        with model_folder(f"models:/{NAME}/{holder}", workspace) as theirs:
            wins, reason = beats(folder, theirs, data)
        verdict = f"it {'beat' if wins else 'did not displace'} version {holder}: {reason}"
    if wins:
        promote(client, version)
    client.set_model_version_tag(NAME, version, _VERDICT, verdict)
    return verdict


def beats(challenger: Path, champion: Path, data: Dataset) -> tuple[bool, str]:
    """Score two models on the validation shapes of both, and say whether the first is better."""
    ours, theirs = Model.load(challenger), Model.load(champion)
    if not set(ours.inputs) >= set(theirs.inputs) or ours.network.frame != theirs.network.frame:
        return False, "it takes fewer inputs, or predicts in another frame"
    examples = data.examples("val", _VIEWS_A_SHAPE)
    shared = _validation_shapes(challenger).intersection(examples.shape_id)
    # A model of the built-in samples has seen none of a user's shapes, so any of those will do.
    if (theirs.origin["trained_on"], ours.origin["trained_on"]) != ("samples", "meshes"):
        shared &= (own := _validation_shapes(champion))
        if 2 * len(shared) < len(own):
            return False, "this dataset lacks most of the shapes that that one was validated on"
    if not shared:
        return False, "this dataset lacks its validation shapes"
    views = spread(examples[examples.shape_id.isin(shared)], _MOST_VIEWS)
    summary = validate({"champion": Method(theirs), "challenger": Method(ours)}, data, views)
    iou, chamfer = (
        [
            sum(row[metric] for row in summary if row["method"] == method) / len(theirs.inputs)
            for method in ("challenger", "champion")
        ]
        for metric in ("iou", "chamfer")
    )
    return iou[0] > iou[1] and chamfer[0] <= chamfer[1], (
        f"IoU {iou[0]:.3f} against {iou[1]:.3f}, and Chamfer distance {chamfer[0]:.3f} against "
        f"{chamfer[1]:.3f}, on {views.shape_id.nunique()} validation shapes"
    )


def _validation_shapes(folder: Path) -> set[str]:
    return set(json.loads((folder / VALIDATION).read_bytes())["shapes"])
