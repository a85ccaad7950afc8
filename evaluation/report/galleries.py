"""Draws contact sheets of a model's predictions."""

import pandas as pd
import torch
from PIL import Image

from shapehd.images import contact_sheet, titled_sheet
from shapehd.images.sketches import draw_sketch
from shapehd.models.model import Model
from shapehd.models.networks.interfaces import Prior, SketchNetwork
from shapehd.models.networks.layers import fused_for_inference
from shapehd.models.preprocess import depth_input, image_input
from shapehd.models.recognition.dinov2 import Dinov2
from shapehd.models.recognition.framing import PixelBox
from shapehd.store.dataset import Dataset
from shapehd.voxelize.picture import GREY, draw_grid

_TITLES = {"image": "from the image", "depth": "from the depth map"}


def sketch_sheet(
    network: SketchNetwork,
    device: torch.device,
    data: Dataset,
    examples: pd.DataFrame,
    backbone: Dinov2 | None,
) -> Image.Image:
    """Show predicted sketches beside the ground truth."""
    network, size, rows = fused_for_inference(network, device), network.config.image_size, []
    backbone = backbone and backbone.for_inference(device)
    for example in examples.itertuples():
        view = data.view(example.shape_id, example.view)
        crop = (box := PixelBox.around(view.silhouette)).square()
        image, features = image_input(view.rgb, crop, size), None
        if backbone:
            image = box.image(view.rgb, size)
            features = backbone(box.backbone_image(view.rgb)[None].to(device))
        sketch = network.sketch(image[None].to(device), features)[0]
        truth = depth_input(view.ray_depth, "ray", view.intrinsics[0, 0], crop, size, view.normal)
        true = {f"true {title}": picture for title, picture in draw_sketch(truth.numpy()).items()}
        rows.append({"input": view.rgb, **draw_sketch(sketch.cpu().numpy()), **true})
    return titled_sheet(rows)


def sample_sheet(prior: Prior, device: torch.device) -> Image.Image | None:
    """Show twelve seeded samples of a prior, if it is one that can be sampled."""
    prior, random = fused_for_inference(prior, device), torch.Generator().manual_seed(0)
    grids = [grid.cpu().numpy() for _ in range(12) if (grid := prior.sample(random)) is not None]
    if not grids:
        return None
    drawn = [draw_grid(grid, min(0.5, 0.6 * grid.max())) for grid in grids]
    return contact_sheet([drawn[:6], drawn[6:]], ["samples", *[""] * 5])


def gallery(model: Model, data: Dataset, examples: pd.DataFrame) -> Image.Image:
    """Show each example's input, predicted sketches, predicted shapes, and the ground truth."""
    rows = []
    for example in examples.itertuples():
        view = data.view(example.shape_id, example.view)
        shapes = {source: model.predict(view, source) for source in model.inputs}
        row = {"input": view.rgb, **shapes["image"].sketch_pictures()}
        for source, shape in shapes.items():
            row[_TITLES[source]] = draw_grid(shape.occupancy, shape.surface_level)
        rows.append(
            row | {"ground truth": draw_grid(data.occupancy(example.shape_id), 0.5, color=GREY)}
        )
    return titled_sheet(rows)
