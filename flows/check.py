"""The flow that checks the dataset."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from shapehd.flows.orchestration.flow import flow

import numpy as np

from shapehd import DEFAULT_WORKSPACE
from shapehd.evaluation.dataset_qa.check import find_fault
from shapehd.evaluation.dataset_qa.outliers import find_outliers
from shapehd.evaluation.dataset_qa.sheet import dataset_sheets, orientation_sheets
from shapehd.files import replacing, write_json
from shapehd.flows.orchestration.labels import label_run
from shapehd.flows.tracking.runs import tracked_run
from shapehd.progress import on_all_cores
from shapehd.store.dataset import Dataset
from shapehd.store.shards import CAMERA_COLUMNS
from shapehd.workspace import Workspace

_ROWS_A_SHEET = 24


@dataclass(frozen=True)
class Checked:
    shapes: int
    faults: dict[str, str]
    """What is wrong with each bad shape, by id."""
    sheets: list[Path]
    odd: dict[str, str]
    """How each shape that is intact, but unlike the rest of its category, differs from them."""


@flow
def check(workspace: Path = DEFAULT_WORKSPACE) -> Checked:
    """Verify checksums, cameras and grids; name the odd shapes; and draw contact sheets."""
    space = Workspace(workspace)
    label_run("check", space)
    data = Dataset(space.dataset)
    with tracked_run(space, "check", {}) as run:
        run.log_dataset(data, "checked")
        ids = data.shapes.shape_id
        angles = np.split(data.views[CAMERA_COLUMNS].to_numpy(), data.shapes.views.cumsum())
        shapes = list(zip(ids, angles, data.shapes.has_grid, strict=False))
        found = on_all_cores("check", lambda shape: find_fault(data, *shape), shapes, "shapes")
        faults = {shape_id: fault for shape_id, fault in zip(ids, found, strict=True) if fault}
        odd = find_outliers(data, ignoring=faults)
        run.log_metrics({"checked": len(ids), "bad": len(faults), "odd": len(odd)})
        (space.reports / "faults.json").unlink(missing_ok=True)
        if faults:
            write_json(space.reports / "faults.json", faults)
            run.log_file(space.reports / "faults.json")

        for old in space.reports.glob("check-[0-9]*.png"):
            old.unlink()
        sheets = []
        drawn = chain(dataset_sheets(data, _ROWS_A_SHEET), orientation_sheets(data, odd, faults))
        for page, sheet in enumerate(drawn, 1):
            sheets.append(space.reports / ("check.png" if page == 1 else f"check-{page}.png"))
            with replacing(sheets[-1]) as partial:
                sheet.save(partial)
            run.log_file(sheets[-1])
        return Checked(len(ids), faults, sheets, odd)
