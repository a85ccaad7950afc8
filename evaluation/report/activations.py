"""Finds the inputs that most activate the shape encoder's last layer (ShapeHD, section 6)."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.ndimage import gaussian_filter
from torch import Tensor

from shapehd.evaluation.sampling import spread
from shapehd.images import Picture
from shapehd.images.sketches import draw_sketch
from shapehd.models.model import Model
from shapehd.models.networks.layers import fused_for_inference
from shapehd.models.preprocess import Crop, depth_input, image_input
from shapehd.store.dataset import Dataset

_MOST_VIEWS = 600
_UNITS = 8
_VIEWS_PER_UNIT = 4


class Unit(NamedTuple):
    number: int
    pictures: list[Picture]
    """These views of different shapes activate it most, and are dim where its gradient is small."""


def most_selective_units(model: Model, data: Dataset) -> list[Unit]:
    """Return the units whose top activations on validation views most exceed their median.

    There are none if the shape network does not expose its encoder's features.
    """
    network, size = fused_for_inference(model.shape_net, model.device), model.network.image_size
    examples, reads_sketches = spread(data.examples("val"), _MOST_VIEWS), "depth" in model.inputs

    def maps(row: int) -> Float[Tensor, "c s s"]:
        view = data.view(examples.shape_id.iloc[row], examples["view"].iloc[row])
        crop = Crop.around(view.silhouette)
        if reads_sketches:
            return depth_input(view.ray_depth, "ray", view.intrinsics[0, 0], crop, size)
        return image_input(view.rgb, crop, size)

    def peaks(seen: Float[Tensor, "c s s"]) -> Float[Tensor, "units"]:
        features = network.encoder_features(seen[None].to(model.device))
        return seen.new_empty(0) if features is None else features[0].amax(dim=(1, 2)).float().cpu()

    def picture(row: int, unit: int) -> Picture:
        peaks(seen := maps(row).requires_grad_())[unit].backward()
        assert seen.grad is not None
        plain, gradient = seen.detach().numpy(), seen.grad.numpy()
        if reads_sketches:
            saliency = np.linalg.norm(gradient * plain, axis=0)
            return saliency_overlay(draw_sketch(plain)["normals"], saliency)
        image = 127.5 * (plain.transpose(1, 2, 0) + 1)
        return saliency_overlay(image, np.linalg.norm(gradient, axis=0))

    if not len(peaks(maps(0))):
        return []
    activations = pd.DataFrame(np.array([peaks(maps(row)).numpy() for row in range(len(examples))]))
    selectivity = (activations.quantile(0.98) - activations.median()).nlargest(_UNITS)
    units = []
    for unit in selectivity.index:
        best_views = activations[unit].groupby(examples.shape_id.to_numpy()).idxmax()
        rows = activations[unit][best_views].nlargest(_VIEWS_PER_UNIT).index
        units.append(Unit(int(unit), [picture(row, unit) for row in rows]))
    return units


def saliency_overlay(picture: np.ndarray, saliency: Float[np.ndarray, "s s"]) -> Picture:
    """Dim a picture outside the region that has at least half of the peak saliency."""
    smooth = gaussian_filter(saliency, len(saliency) / 20)
    light = np.clip(0.35 + 8 * (smooth / (smooth.max() or 1) - 0.45), 0.35, 1)
    return (picture * light[..., None]).astype(np.uint8)
