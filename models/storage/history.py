"""A stage's training curves and snapshots. A finished model takes a copy along."""

import filecmp
import shutil
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from shapehd.config import STAGES, StageName
from shapehd.files import append_json_line, json_lines, replacing
from shapehd.images import Picture

_CURVES = "curves.jsonl"

Curves = dict[str, dict[int, float]]
"""Each metric's value at each step."""


def record(folder: Path, step: int, metrics: dict[str, float]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    append_json_line(folder / _CURVES, [step, metrics])


def record_shape(
    folder: Path,
    step: int,
    occupancy: Float[np.ndarray, "128 128 128"],
    photo: Picture,
    truth: Bool[np.ndarray, "128 128 128"],
) -> None:
    percent = np.rint(100 * occupancy).astype(np.uint8)
    with replacing(folder / f"shape-{step:09}.npz") as partial:
        np.savez_compressed(partial, step=step, percent=percent, photo=photo, truth=truth)


def copy_history(folder: Path, model_folder: Path, stage: StageName) -> None:
    (target := model_folder / "history" / stage).mkdir(parents=True, exist_ok=True)
    for path in [*folder.glob(_CURVES), *folder.glob("shape-*.npz")]:
        shutil.copyfile(path, target / path.name)


def checkpoints_of(model_folder: Path, checkpoints: Path) -> dict[StageName, Path]:
    """Return the stage folders that a model was exported from, which have its very curves."""
    return {
        stage: curves.parent
        for stage in STAGES
        if (own := model_folder / "history" / stage / _CURVES).exists()
        for curves in checkpoints.glob(f"{stage}-*/{_CURVES}")
        if filecmp.cmp(own, curves, shallow=False)
    }


def stage_curves(folder: Path) -> Curves:
    """Where a resumed run took steps again, the later metrics count."""
    curves: Curves = {}
    path = folder / _CURVES
    for step, metrics in json_lines(path.read_bytes() if path.exists() else b""):
        for name, value in metrics.items():
            curves.setdefault(name, {})[step] = value
    return curves


def read_curves(model_folder: Path) -> dict[StageName, Curves]:
    return {stage: stage_curves(model_folder / "history" / stage) for stage in STAGES}


def read_shapes(model_folder: Path, most: int) -> list[dict[str, np.ndarray]]:
    """Return what `record_shape` kept in fine-tuning, evenly spaced from the first to the last."""
    paths = sorted(model_folder.glob("history/finetune/shape-*.npz"))
    chosen = np.linspace(0, len(paths) - 1, min(most, len(paths))).round().astype(int)
    return [dict(np.load(paths[index], allow_pickle=False)) for index in chosen]
