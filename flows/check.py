"""The flow that checks the dataset."""

from dataclasses import dataclass
from pathlib import Path

import mlflow
import numpy as np
from prefect import flow

from shapehd import DEFAULT_WORKSPACE
from shapehd.dataset import Dataset
from shapehd.evaluation.dataset_check import find_fault
from shapehd.evaluation.dataset_sheet import dataset_sheets
from shapehd.files import replacing
from shapehd.flows.tracking import log_dataset, tracked_run
from shapehd.progress import on_all_cores
from shapehd.workspace import Workspace

_ROWS_A_SHEET = 24


@dataclass(frozen=True)
class Checked:
    shapes: int
    faults: dict[str, str]
    """What is wrong with each bad shape, by id."""
    sheets: list[Path]


@flow
def check(workspace: Path = DEFAULT_WORKSPACE) -> Checked:
    """Verify every checksum, and that depth, cameras and grids agree; and draw contact sheets."""
    place = Workspace(workspace)
    data = Dataset(place.dataset)
    with tracked_run(place, "check", {}):
        log_dataset(data, "checked")
        ids = data.shapes.shape_id
        angles = np.split(
            data.views[["azimuth", "elevation"]].to_numpy(), data.shapes.views.cumsum()
        )
        shapes = list(zip(ids, angles, data.shapes.has_grid, strict=False))
        found = on_all_cores("check", lambda shape: find_fault(data, *shape), shapes, "shapes")
        faults = {shape_id: fault for shape_id, fault in zip(ids, found, strict=True) if fault}
        mlflow.log_metrics({"checked": len(ids), "bad": len(faults)})
        if faults:
            mlflow.log_dict(faults, "faults.json")

        for old in place.reports.glob("check*.png"):
            old.unlink()
        sheets = []
        for page, sheet in enumerate(dataset_sheets(data, _ROWS_A_SHEET), 1):
            sheets.append(place.reports / ("check.png" if page == 1 else f"check-{page}.png"))
            with replacing(sheets[-1]) as partial:
                sheet.save(partial)
            mlflow.log_artifact(str(sheets[-1]))
        return Checked(len(ids), faults, sheets)
