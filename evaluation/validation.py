"""Scores on validation views, which choose the thresholds and the champion.

A saved model predicts each view once: its scores are cached, for as long as the code is the same.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from shapehd.evaluation.baselines import BASELINES, MEAN_SHAPE, RetrievalIndex
from shapehd.evaluation.benchmarks.renders import rendered
from shapehd.evaluation.metrics.protocol import IOU_SIZES, THRESHOLDS, PreparedGrid
from shapehd.evaluation.summary import (
    Summary,
    Thresholds,
    at_best_thresholds,
    best_thresholds,
    mean_curves,
)
from shapehd.evaluation.sweeps import Method, sweep
from shapehd.files import replacing
from shapehd.models.model import INPUTS, Model
from shapehd.models.storage.catalogue import checksum
from shapehd.progress import on_all_cores
from shapehd.seeds import fingerprint, source_digest
from shapehd.store.dataset import Dataset

_MOST_VIEWS = 400
_METRICS = (*IOU_SIZES, "chamfer")


def cached_method(model: Model, folder: Path, cache_folder: Path) -> Method:
    """Return the method of a model that was loaded from `folder`."""
    if model.network.sketch_net or model.network.shape_net:  # The user may edit her own code.
        return Method(model)
    name = fingerprint(checksum(folder), source_digest(), model.device.type)
    return Method(model, cache=cache_folder / f"validation-{name}.parquet")


def validation_views(data: Dataset, views: int, without: Collection[str] = ()) -> pd.DataFrame:
    """Pick up to `views` of each shape, so that most stay when shapes are added or removed."""
    examples = data.examples("val", views)
    examples = examples[~examples.shape_id.isin(without)]
    order = examples.assign(order=examples.shape_id.map(fingerprint)).sort_values(["view", "order"])
    return examples.loc[order.index[:_MOST_VIEWS]]


def validate(methods: Mapping[str, Method], data: Dataset, examples: pd.DataFrame) -> Summary:
    """Return IoU and Chamfer distance, each method at its best threshold."""
    return at_best_thresholds(_sweeps(methods, data, examples).drop(columns="iou_128"))


def tuned_thresholds(
    methods: Mapping[str, Method], index: RetrievalIndex, examples: pd.DataFrame
) -> Thresholds:
    """Return the best thresholds of the methods and of the baselines."""
    data, shapes = index.data, examples.groupby(["category", "shape_id"]).size()
    means = {
        name: PreparedGrid(index.mean_shape(name), IOU_SIZES) for name in examples.category.unique()
    }

    def score_mean(key: tuple[str, str]) -> dict:
        scores = means[key[0]].against(PreparedGrid(data.occupancy(key[1]), IOU_SIZES))
        return {kind: shapes[key] * scores[kind] for kind in IOU_SIZES}

    totals = pd.DataFrame(on_all_cores("mean", score_mean, list(shapes.index), "shapes"))
    of_mean = {
        kind: float(THRESHOLDS[np.stack(totals[kind]).sum(axis=0).argmax()]) for kind in IOU_SIZES
    }
    of_binary = dict.fromkeys(IOU_SIZES, float(THRESHOLDS[0]))  # Any gives the same IoU.
    return best_thresholds(mean_curves(_sweeps(methods, data, examples))) | {
        (name, source): of_mean if name == MEAN_SHAPE else of_binary
        for name in BASELINES
        for source in INPUTS
    }


def _sweeps(methods: Mapping[str, Method], data: Dataset, examples: pd.DataFrame) -> pd.DataFrame:
    places = data.places.loc[examples.shape_id, ["view_checksum", "grid_checksum"]].to_numpy()
    keys = list(map(fingerprint, examples.shape_id, examples.view, places.tolist()))
    examples = examples[["shape_id", "view", "category", "split"]].assign(key=keys)
    sweeps = [_own_sweeps(own, data, examples).assign(method=name) for name, own in methods.items()]
    return pd.concat(sweeps, ignore_index=True)


def _own_sweeps(method: Method, data: Dataset, examples: pd.DataFrame) -> pd.DataFrame:
    known = [pd.read_parquet(method.cache)] if method.cache and method.cache.exists() else []
    if len(missing := examples[~examples.key.isin(known[0].key if known else [])]):
        known.append(sweep(rendered(data, missing), {"": method}, _METRICS))
        if method.cache:
            with replacing(method.cache) as partial:
                pd.concat(known).to_parquet(partial, index=False)
    return examples.merge(pd.concat(known)[["key", "input", "empty", *_METRICS]], on="key")
