"""Finds the inputs that most activate the shape encoder's last layer (ShapeHD, section 6)."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.ndimage import gaussian_filter
from torch import Tensor

from shapehd.evaluation.sampling import spread
from shapehd.images import Picture
from shapehd.models.device import best_device, mixed_precision
from shapehd.models.model import Model
from shapehd.models.networks.layers import frozen
from shapehd.models.preprocess import Crop, depth_input, image_input
from shapehd.models.shape import draw_sketch
from shapehd.store.dataset import Dataset

_MOST_VIEWS = 600
_UNITS = 8
_VIEWS_PER_UNIT = 4


class Unit(NamedTuple):
    number: int
    pictures: list[Picture]
    """These views of different shapes activate it most, and are dim where its gradient is small."""


def most_selective_units(model: Model, data: Dataset) -> list[Unit]:
    """Return the units whose top activations on validation views most exceed their median."""
    encoder, size = frozen(model.shape_net.encoder), model.network.image_size
    examples = spread(data.examples("val"), _MOST_VIEWS)

    def maps(row: int) -> Float[Tensor, "c s s"]:
        view = data.view(examples.shape_id.iloc[row], examples["view"].iloc[row])
        crop = Crop.around(view.silhouette)
        if model.network.direct:
            return image_input(view.rgb, crop, size)
        return depth_input(view.ray_depth, "ray", view.intrinsics[0, 0], crop, size)

    def peaks(seen: Float[Tensor, "c s s"]) -> Float[Tensor, "units"]:
        with mixed_precision(seen := seen.to(best_device())):
            return encoder(seen[None, :4])[-1][0].amax(dim=(1, 2)).float().cpu()

    def picture(row: int, unit: int) -> Picture:
        peaks(seen := maps(row).requires_grad_())[unit].backward()
        assert seen.grad is not None
        plain = seen.detach().numpy()
        if model.network.direct:
            return saliency_overlay(
                127.5 * (plain.transpose(1, 2, 0) + 1), seen.grad.norm(dim=0).numpy()
            )
        return saliency_overlay(
            draw_sketch(plain)["normals"], (seen.grad * seen.detach()).norm(dim=0).numpy()
        )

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
