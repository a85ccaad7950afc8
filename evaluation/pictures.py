"""Sheets of pictures that show a model at a glance."""

import pandas as pd
import torch
from PIL import Image

from shapehd.dataset import Dataset
from shapehd.evaluation.sampling import spread
from shapehd.images import Picture, contact_sheet
from shapehd.models.model import INPUTS, Model
from shapehd.models.networks import SketchNet
from shapehd.models.preprocess import Crop, depth_input, image_input
from shapehd.models.shape import SKETCH_TITLES, draw_sketch
from shapehd.view import View
from shapehd.voxelize.picture import GREY, draw_grid


@torch.inference_mode()
def sketch_sheet(
    network: SketchNet, size: int, data: Dataset, examples: pd.DataFrame
) -> Image.Image:
    """Show predicted sketches beside the true ones."""
    device, rows = next(network.parameters()).device, []
    for example in spread(examples, 6).itertuples():
        view = data.view(example.shape_id, example.view)
        crop = Crop.around(view.silhouette)
        sketch = network.sketch(image_input(view.rgb, crop, size)[None].to(device))[0]
        rows.append([view.rgb, *draw_sketch(sketch.cpu().numpy()), *_true_sketch(view, crop, size)])
    return contact_sheet(rows, ["input", *SKETCH_TITLES, *(f"true {t}" for t in SKETCH_TITLES)])


def gallery(model: Model, data: Dataset, examples: pd.DataFrame) -> Image.Image:
    """Show each example's input, predicted sketches, both predicted shapes, and the truth."""
    rows = []
    for example in examples.itertuples():
        view = data.view(example.shape_id, example.view)
        shapes = [model.predict(view, source) for source in INPUTS]
        drawn = [draw_grid(shape.occupancy, shape.surface_level) for shape in shapes]
        truth = draw_grid(data.occupancy(example.shape_id), 0.5, color=GREY)
        rows.append([view.rgb, *draw_sketch(shapes[0].sketch), *drawn, truth])
    titles = ["input", *SKETCH_TITLES, "from the image", "from true depth", "truth"]
    return contact_sheet(rows, titles)


def _true_sketch(view: View, crop: Crop, size: int) -> list[Picture]:
    focal_px = view.intrinsics[0, 0]
    return draw_sketch(
        depth_input(view.ray_depth, "ray", focal_px, crop, size, view.normal).numpy()
    )
