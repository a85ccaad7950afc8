"""What excites the units of the shape encoder's last layer (ShapeHD, section 6)."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.ndimage import gaussian_filter
from torch import Tensor

from shapehd.evaluation.sampling import spread
from shapehd.images import Picture
from shapehd.models.model import Model
from shapehd.models.networks.layers import fused_for_inference
from shapehd.models.preprocess import Crop, depth_input, image_input
from shapehd.models.shape import draw_sketch
from shapehd.store.dataset import Dataset

_MOST_VIEWS = 600
_UNITS = 8
_VIEWS_A_UNIT = 4


class Unit(NamedTuple):
    number: int
    pictures: list[Picture]
    """The views of different shapes that excite it most, dimmed where it does not look."""


def most_selective_units(model: Model, data: Dataset) -> list[Unit]:
    """Return the units whose strongest answers to validation views stand out most."""
    encoder, size = fused_for_inference(model.shape_net, model.device), model.network.image_size
    examples = spread(data.examples("val"), _MOST_VIEWS)

    def maps(row: int) -> Float[Tensor, "c s s"]:
        view = data.view(examples.shape_id.iloc[row], examples["view"].iloc[row])
        crop = Crop.around(view.silhouette)
        if model.network.direct:
            return image_input(view.rgb, crop, size)
        return depth_input(view.ray_depth, "ray", view.intrinsics[0, 0], crop, size)

    def peaks(seen: Float[Tensor, "c s s"]) -> Float[Tensor, "units"]:
        return (
            encoder.encoder_features(seen[None].to(model.device))[0].amax(dim=(1, 2)).float().cpu()
        )

    def picture(row: int, unit: int) -> Picture:
        peaks(seen := maps(row).requires_grad_())[unit].backward()
        assert seen.grad is not None
        plain = seen.detach().numpy()
        if model.network.direct:
            return lit_where(127.5 * (plain.transpose(1, 2, 0) + 1), seen.grad.norm(dim=0).numpy())
        return lit_where(
            draw_sketch(plain)["normals"], (seen.grad * seen.detach()).norm(dim=0).numpy()
        )

    if encoder.encoder_features(maps(0)[None].to(model.device)) is None:
        return []
    answers = pd.DataFrame(np.array([peaks(maps(row)).numpy() for row in range(len(examples))]))
    standing_out = (answers.quantile(0.98) - answers.median()).nlargest(_UNITS)
    units = []
    for unit in standing_out.index:
        best_views = answers[unit].groupby(examples.shape_id.to_numpy()).idxmax()
        rows = answers[unit][best_views].nlargest(_VIEWS_A_UNIT).index
        units.append(Unit(int(unit), [picture(row, unit) for row in rows]))
    return units


def lit_where(picture: np.ndarray, influence: Float[np.ndarray, "s s"]) -> Picture:
    """Dim a picture outside the region that has at least half of the greatest influence."""
    smooth = gaussian_filter(influence, len(influence) / 20)
    light = np.clip(0.35 + 8 * (smooth / (smooth.max() or 1) - 0.45), 0.35, 1)
    return (picture * light[..., None]).astype(np.uint8)
