"""One photo or depth map in, a detailed 3D shape out.

The entry points import what they need when they are called, so `import shapehd` is instant.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from shapehd.errors import ShapeHDError

if TYPE_CHECKING:
    import numpy as np

    from shapehd.models.model import Model
    from shapehd.store.dataset import Dataset

__all__ = ["ShapeHDError", "load_grid", "load_model", "open_dataset"]

DEFAULT_WORKSPACE = Path("workspace")


def open_dataset(workspace: str | Path = DEFAULT_WORKSPACE) -> Dataset:
    """Open a workspace's dataset as it stands now; later builds don't change what is returned."""
    from shapehd.store.dataset import Dataset
    from shapehd.workspace import Workspace

    return Dataset(Workspace(workspace).dataset)


def load_grid(path: str | Path) -> np.ndarray:
    """Read a `.binvox`, `.mat`, `.npz` or `.npy` grid, of booleans or of float32 from 0 to 1.

    Values from 0 to 255 are rescaled. The grid keeps its file's size and frame, and a binvox file
    is indexed [x, y, z].
    """
    from shapehd.voxelize.files import load_grid

    return load_grid(Path(path))


def load_model(
    source: str | Path | None = None,
    *,
    workspace: str | Path = DEFAULT_WORKSPACE,
    device: str = "auto",
) -> Model:
    """Load a workspace's newest model, a weights folder, or `models:/shapehd@champion`.

    "pretrained" is the bundled model. With no `source`, it stands in where `workspace` has none.

    A `models:/` address is looked up in MLflow's configured registry, or else in `workspace`'s, and
    so is a model's name or id. `device` is `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is
    one. No code that comes with the model is run.
    """
    from shapehd.models.model import Model
    from shapehd.models.storage.catalogue import default_model, weights_folder
    from shapehd.workspace import Workspace

    source = source or default_model(Workspace(workspace))
    if not str(source).startswith("models:/"):
        return Model.load(weights_folder(source, Workspace(workspace)), device)
    from shapehd.flows.orchestration.telemetry import without_telemetry

    with without_telemetry():
        from shapehd.flows.registry.versions import model_folder

        with model_folder(source, Workspace(workspace)) as folder:
            return Model.load(folder, device)
