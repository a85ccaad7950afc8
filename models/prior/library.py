"""Choosing a model's exemplars among its training shapes."""

import pandas as pd
import torch

from shapehd.models.prior.category_probe import fit_probe
from shapehd.models.prior.exemplars import Exemplars
from shapehd.models.recognition.framing import PixelBox
from shapehd.models.recognition.recogniser import Recogniser
from shapehd.seeds import fingerprint
from shapehd.store.dataset import Dataset

_PROBE_SHAPES = 150
"""The category probe learns from one view each of this many shapes of a category."""


def training_exemplars(data: Dataset, most: int, recogniser: Recogniser | None) -> Exemplars:
    kept = sorted(data.shape_ids("train"), key=fingerprint)[:most]
    categories = data.shapes.set_index("shape_id").category[kept]
    labels, grids = pd.Series(pd.factorize(categories)[0], kept), map(data.occupancy, kept)
    if recogniser is None or labels.nunique() < 2:
        return Exemplars(grids)
    sample = labels.groupby(labels).head(_PROBE_SHAPES)
    views = (data.view(shape_id, 0) for shape_id in sample.index)
    features = [recogniser.features(v.rgb, [PixelBox.around(v.silhouette)]).cpu() for v in views]
    probe = fit_probe(torch.cat(features), torch.tensor(sample.tolist()))
    return Exemplars(grids, labels.tolist(), probe)
