"""The flow that repeats the papers' ablations."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from shapehd.flows.orchestration.flow import flow

from shapehd import DEFAULT_WORKSPACE
from shapehd.config import Config
from shapehd.errors import ShapeHDError
from shapehd.evaluation.benchmarks.selection import choose_benchmark
from shapehd.flows.evaluate import Evaluation, evaluate
from shapehd.flows.orchestration.labels import label_run
from shapehd.flows.orchestration.locks import waiting_for
from shapehd.flows.parameters import Benchmarks, Changes, Folder, Resolved, resolve_parameters
from shapehd.flows.tracking.runs import tracked_run
from shapehd.flows.train import train_stage
from shapehd.models.storage import catalogue
from shapehd.models.training.trainer import Trainer, check_trainable
from shapehd.progress import say
from shapehd.settings.nested import Settings
from shapehd.settings.resolution import ResolvedSettings
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace

Ablation = Literal["naturalness", "sketches", "refinement"]

_WITHOUT_PRIOR: Settings = {"finetune": {"alpha": 0}, "network": {"denoiser_width": 0}}
"""A model's prior is its critic's naturalness loss, its denoiser, or both."""
_VARIANTS: dict[Ablation, tuple[str, Settings]] = {
    "naturalness": ("without-naturalness", _WITHOUT_PRIOR),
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
    benchmarks: Benchmarks = None,
    resolved: Resolved = None,
) -> Evaluation:
    """Train the newest model again without each part, and compare. Stages are shared."""
    space = Workspace(workspace)
    resolved = resolved or resolve_parameters(space, ResolvedSettings.TRAINING, settings)
    label_run(f"ablate {', '.join(parts)}", space)
    with waiting_for(space, "models"):
        data, config = Dataset(space.dataset), _config_to_ablate(space, resolved)
        variants = {"whole": config} | {
            name: config.changed(changes)
            for part, (name, changes) in _VARIANTS.items()
            if part in parts
        }
        _check(parts, config)
        roots = {"pix3d": pix3d, "pascal3d": pascal3d} | (benchmarks or {})
        choose_benchmark(data, config.evaluate, roots, categories)  # To fail before training.
        with tracked_run(space, "ablate", config.model_dump()):
            folders = {}
            for name, variant in variants.items():
                for stage in variant.stages:
                    train_stage(
                        stage, space.root, variant, data.state, None if name == "whole" else name
                    )
                folders[name] = Trainer(space, variant, data).model_folder
            return evaluate(
                workspace,
                state=data.state,
                refine="refinement" in parts,
                model=str(folders.pop("whole")),
                against=[f"{name}={folder}" for name, folder in folders.items()],
                pix3d=pix3d,
                pascal3d=pascal3d,
                categories=categories,
                benchmarks=benchmarks,
                resolved=resolved,
            )


def _config_to_ablate(workspace: Workspace, resolved: ResolvedSettings) -> Config:
    """Return the settings that the newest model was trained with, under the command's own."""
    if "preset" in resolved.given or not (folder := catalogue.newest(workspace)):
        return resolved.config
    say(f"Ablating {catalogue.describe(folder.name, None, workspace)}, with its own settings")
    return resolved.rebased(catalogue.training_settings(folder))


def _check(parts: Sequence[Ablation], config: Config) -> None:
    if "naturalness" in parts and config.stages[-1] == "shape":
        raise ShapeHDError("this model has no naturalness loss to leave out: finetune.steps is 0")
    if "sketch" not in config.stages and set(parts) - {"naturalness"}:
        raise ShapeHDError("this model is direct: it has no sketches, and cannot refine")
    if config.warm_start.model:
        raise ShapeHDError("this model started from another, which had the parts to leave out")
    check_trainable(config)
