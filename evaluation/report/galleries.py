"""Draws contact sheets of a model's predictions."""

import pandas as pd
import torch
from PIL import Image

from shapehd.images import contact_sheet, titled_sheet
from shapehd.models.device import best_device
from shapehd.models.model import Model
from shapehd.models.networks.layers import frozen
from shapehd.models.networks.shape import GridDecoder, SketchNet
from shapehd.models.preprocess import Crop, depth_input, image_input
from shapehd.models.shape import draw_sketch
from shapehd.store.dataset import Dataset
from shapehd.voxelize.picture import GREY, draw_grid

_TITLES = {"image": "from the image", "depth": "from the depth map"}


def sketch_sheet(
    network: SketchNet, size: int, data: Dataset, examples: pd.DataFrame
) -> Image.Image:
    """Show predicted sketches beside the ground truth."""
    network, rows = frozen(network), []
    for example in examples.itertuples():
        view = data.view(example.shape_id, example.view)
        crop = Crop.around(view.silhouette)
        sketch = network.sketch(image_input(view.rgb, crop, size)[None].to(best_device()))[0]
        truth = depth_input(view.ray_depth, "ray", view.intrinsics[0, 0], crop, size, view.normal)
        true = {f"true {title}": picture for title, picture in draw_sketch(truth.numpy()).items()}
        rows.append({"input": view.rgb, **draw_sketch(sketch.cpu().numpy()), **true})
    return titled_sheet(rows)


def sample_sheet(generator: GridDecoder) -> Image.Image:
    """Show the generator's samples for twelve fixed latent codes."""
    generator = frozen(generator)
    codes = torch.randn(
        12, 1, generator.seed.in_features, generator=torch.Generator().manual_seed(0)
    )
    grids = (generator(code.to(best_device()))[0].sigmoid().cpu().numpy() for code in codes)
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
