"""What is measured and chosen on the validation shapes during training."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy import ndimage

from shapehd.models.model import Model
from shapehd.models.networks.interfaces import Prior
from shapehd.models.networks.output_frames import output_frame
from shapehd.models.networks.subgrid import WHOLE_GRID
from shapehd.models.storage.history import record_shape
from shapehd.seeds import random_for
from shapehd.store.dataset import Dataset
from shapehd.store.view import View
from shapehd.voxelize.clouds import chamfer, surface_points

_LEVELS = np.arange(10, 61, 5) / 100
_LEVEL_VIEWS = 48
_MAX_MIN_CONFIDENCE = 0.03
"""Photos are harder than renders, so even a very confident model asks for no more."""
_MIN_SIMILARITY_SHARE = 0.85
_RANKED_SHAPES = 16

Grid = Bool[np.ndarray, "128 128 128"]


def _sample(
    data: Dataset, count: int, most_views: int | None = None
) -> Iterator[tuple[View, Grid]]:
    examples = data.examples("val", most_views)
    for example in examples.sample(min(len(examples), count), random_state=0).itertuples():
        yield data.view(example.shape_id, example.view), data.occupancy(example.shape_id)


def calibrate(model: Model, data: Dataset) -> None:
    """Set the `level` and the confidences."""
    sample = list(_sample(data, _LEVEL_VIEWS))
    if model.prior is None:  # That puts its surfaces at 0.5 by itself.
        model.level = _best_level(model, sample)
    confidences = [model.detect(view.rgb).confidence for view, _ in sample]
    model.typical_confidence = float(np.quantile(confidences, 0.1))
    if model.recogniser:
        model.min_confidence = _MIN_SIMILARITY_SHARE * model.typical_confidence
    else:
        model.min_confidence = min(model.typical_confidence / 4, _MAX_MIN_CONFIDENCE)


def _best_level(model: Model, sample: list[tuple[View, Grid]]) -> float:
    """Return the level with the best plain 128^3 IoU from images."""
    total = np.zeros(len(_LEVELS))
    for view, truth in sample:
        occupancy = model.predict(view, "image").occupancy
        inside = occupancy[truth]
        both = (inside[:, None] > _LEVELS).sum(axis=0)
        predicted = (occupancy[occupancy > _LEVELS[0], None] > _LEVELS).sum(axis=0)
        total += both / (predicted + len(inside) - both)
    return float(_LEVELS[total.argmax()])


def mean_chamfer(model: Model, data: Dataset, views: int) -> float:
    """Return the Chamfer distance over all the model's inputs, on the same views every time."""
    distances = []
    for number, (view, truth) in enumerate(_sample(data, views)):
        points = surface_points(truth, random_for("truth", number))
        for source in model.inputs:
            occupancy = model.predict(view, source).occupancy
            distances.append(chamfer(surface_points(occupancy, random_for(source, number)), points))
    return float(np.mean(distances))


def save_snapshot(model: Model, data: Dataset, folder: Path, step: int) -> None:
    """Save the prediction for one validation shape, seen from where a person would stand."""
    examples = data.examples("val")
    view = data.eye_level_view(shape_id := examples.shape_id.iloc[len(examples) // 2])
    occupancy = model.predict(view, model.inputs[-1]).occupancy
    record_shape(folder, step, occupancy, view.rgb, data.occupancy(shape_id))


@torch.no_grad()
def prior_accuracy(prior: Prior, data: Dataset, device: torch.device) -> dict[str, float]:
    """Return how often the prior scores a true shape above a blurred and a damaged copy of it."""
    wins, stride, frame = [], prior.config.stride, output_frame(prior.config)
    for number, (view, truth) in enumerate(_sample(data, _RANKED_SHAPES, most_views=1)):
        truth = frame.target(np.packbits(truth, axis=2), view.world_to_camera, False, WHOLE_GRID)
        grids = np.stack([truth, _blurred(truth), _damaged(truth, random_for("damage", number))])
        cells = torch.from_numpy(grids[:, ::stride, ::stride, ::stride]).to(device)
        true, *others = prior.eval()(cells).tolist()
        wins.append([true > other for other in others])
    prior.train()
    blurred, damaged = np.mean(wins, axis=0).tolist()
    return {"above_blurred": blurred, "above_damaged": damaged}


def _blurred(grid: Grid) -> Float[np.ndarray, "128 128 128"]:
    return ndimage.uniform_filter(grid.astype(np.float32), 7)


def _damaged(grid: Grid, random: np.random.Generator) -> Grid:
    """Knock out four cubes, 16 cells wide, around random cells of the shape."""
    damaged = grid.copy()
    for cell in random.choice(np.flatnonzero(grid), 4):
        middle = np.unravel_index(cell, grid.shape)
        damaged[tuple(slice(max(at - 8, 0), at + 8) for at in middle)] = False
    return damaged
