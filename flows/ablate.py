"""The flow that repeats the papers' ablations."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from prefect import flow

from shapehd import DEFAULT_WORKSPACE
from shapehd.config import Config, Settings
from shapehd.errors import ShapeHDError
from shapehd.flows.evaluate import Evaluation, evaluate
from shapehd.flows.orchestration.locks import in_turn
from shapehd.flows.parameters import Changes, Folder
from shapehd.flows.tracking.runs import tracked_run
from shapehd.flows.train import train, train_stage
from shapehd.models.train import Training
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace

Ablation = Literal["naturalness", "sketches", "refinement"]

_VARIANTS: dict[Ablation, tuple[str, Settings]] = {
    "naturalness": ("without-naturalness", {"finetune": {"alpha": 0}}),
    "sketches": ("direct", {"network": {"direct": True}}),
}


@flow
def ablate(
    parts: Sequence[Ablation],
    workspace: Folder = DEFAULT_WORKSPACE,
    settings: Changes = None,
    pix3d: Path | None = None,
    pascal3d: Path | None = None,
    categories: Sequence[str] = (),
) -> Evaluation:
    """Train the workspace's model again without each part, and compare. Stages are shared."""
    place = Workspace(workspace)
    _check(parts, config := place.config(settings))
    with in_turn(place, "models"), tracked_run(place, "ablate", config.model_dump()):
        data, against = Dataset(place.dataset), []
        train(workspace, settings=settings, state=data.state)
        for name, changes in (variant for part, variant in _VARIANTS.items() if part in parts):
            variant = Training(place, place.config(changes), data, ablation=True)
            for stage in variant.config.stages:
                train_stage(stage, place.root, variant.config, data.state, ablation=name)
            against.append(f"{name}={variant.model_folder()}")
        return evaluate(
            workspace,
            state=data.state,
            refine="refinement" in parts,
            against=against,
            pix3d=pix3d,
            pascal3d=pascal3d,
            categories=categories,
        )


def _check(parts: Sequence[Ablation], config: Config) -> None:
    if "naturalness" in parts and not config.finetune.steps:
        raise ShapeHDError("this model has no naturalness loss to leave out: finetune.steps is 0")
    if config.network.direct and set(parts) - {"naturalness"}:
        raise ShapeHDError("this model is direct: it has no sketches, and cannot refine")
