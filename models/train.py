"""Training a workspace's stages.

`python -m shapehd.models.train` does it with no server, and under `torchrun` on several GPUs.
"""

import argparse
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch

from shapehd import DEFAULT_WORKSPACE
from shapehd.config import STAGES, Config, StageName
from shapehd.errors import ShapeHDError
from shapehd.files import write_json
from shapehd.meshes.categories import plain_names
from shapehd.models.checkpoints import load_networks
from shapehd.models.device import best_device, place
from shapehd.models.model import SETTINGS, VALIDATION, Model, set_newest
from shapehd.models.networks.backbones import load_imagenet, resnet18s
from shapehd.models.networks.critic import Critic
from shapehd.models.networks.shape import GridDecoder, ShapeNet, SketchNet
from shapehd.models.training import distributed, stages
from shapehd.models.training.batches import Batches
from shapehd.models.training.history import copy_history
from shapehd.models.training.loop import RANKED_BY, WEIGHTS, Figures, Log, estimate_seconds, fit
from shapehd.models.training.validation import calibrate, critic_ranks, follow_shape, mean_chamfer
from shapehd.progress import say
from shapehd.seeds import fingerprint, seed_for
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace

_NETWORKS = {
    "sketch_net": SketchNet,
    "shape_net": ShapeNet,
    "generator": GridDecoder,
    "critic": Critic,
}
_ENCODER = {"image_size", "encoder_width", "encoder_blocks", "backbone"}
_DECODER = {"code_size", "decoder_widths", "logit_gain", "frame"}
_SIZED_BY = {
    "sketch": _ENCODER | {"sketch_decoder"},
    "shape": _ENCODER | _DECODER | {"direct", "lift"},
    "prior": _DECODER | {"critic_widths"},
    "finetune": set(),
}


def make_stage(
    name: StageName, config: Config, network: Callable[[StageName, str], Any]
) -> stages.Stage:
    """Set up a stage. `network` provides each one, given the stage that trains it and its name."""

    def supervised(settings: Any) -> stages.Shape:
        predicts = settings.predicted_share and not config.network.direct
        sketch_net = network("sketch", "sketch_net") if predicts else None
        return stages.Shape(network("shape", "shape_net"), sketch_net, settings)

    match name:
        case "sketch":
            return stages.Sketch(network(name, "sketch_net"), config.sketch)
        case "shape":
            return supervised(config.shape)
        case "prior":
            return stages.Prior(network(name, "generator"), network(name, "critic"), config.prior)
        case "finetune":
            critic = network("prior", "critic")
            return stages.Finetune(supervised(config.finetune), critic, config.finetune)


def untrained(config: Config, stage: StageName, name: str) -> Any:
    return place(_NETWORKS[name](config.network), best_device())


class Training:
    """The stages of one model: a config, trained on one state of the dataset.

    The finished model becomes the workspace's newest, unless it is an `ablation`.
    """

    def __init__(
        self, workspace: Workspace, config: Config, data: Dataset, ablation: bool = False
    ) -> None:
        self.workspace, self.config, self.ablation = workspace, config, ablation
        self.data = data.holding_out(config.hold_out)

    def builds_on(self, name: StageName) -> list[StageName]:
        if name == "finetune":
            return [stage for stage in self.config.stages if stage != name]
        predicts = name == "shape" and self.config.shape.predicted_share
        return ["sketch"] if predicts and "sketch" in self.config.stages else []

    def stage_id(self, name: StageName) -> str:
        """Identify all that a stage's weights depend on. A change starts it in a new folder."""
        config, content = self.config, partial(self.data.content_id, views=True, grids=True)
        return fingerprint(
            content("train", views=name != "prior", grids=name != "sketch"),
            name == "finetune" and content("val"),
            config.seed,
            name != "prior" and config.imagenet,
            config.network.model_dump(include=_SIZED_BY[name]),
            getattr(config, name).model_dump(),
            [self.stage_id(stage) for stage in self.builds_on(name)],
        )

    def folder(self, name: StageName) -> Path:
        return self.workspace.checkpoints / f"{name}-{self.stage_id(name)}"

    def model_folder(self) -> Path:
        return self.workspace.weights / self._model_id(self.config.stages[-1])

    def is_done(self, name: StageName) -> bool:
        return (self.folder(name) / WEIGHTS).exists()

    def train(self, name: StageName, log: Log = lambda step, figures: None) -> None:
        """Train a stage unless it is done. Once all are, export the model."""
        if name not in self.config.stages:
            stages = ", ".join(self.config.stages)
            raise ShapeHDError(f"these settings have no {name} stage, only {stages}")
        if not self.is_done(name):
            self.data.examples("val")  # Better to miss it now than after the last step.
            for earlier in self.builds_on(name):
                self._require(earlier)
            batches = Batches(self.data, self.config, name)
            torch.manual_seed(seed_for(batches.seed))
            stage = make_stage(name, self.config, partial(self._starting, name))
            fit(stage, batches, self.folder(name), log, self._validation(name, stage))
        elif distributed.leads():
            say(f"{name:<9} already trained")
        if distributed.leads() and all(map(self.is_done, self.config.stages)):
            self._export()
        distributed.wait()

    def network(self, stage: StageName, name: str) -> Any:
        """Return one network of a finished stage."""
        self._require(stage)
        network = untrained(self.config, stage, name)
        load_networks(self.folder(stage) / WEIGHTS, {name: network})
        return network

    def model(self, name: StageName) -> Model:
        """Return the model as it stands after the `shape` or the `finetune` stage."""
        if Model.is_saved(exported := self.workspace.weights / self._model_id(name)):
            return Model.load(exported)
        model = Model(self._sketch_net(), self.network(name, "shape_net"), self.config.network)
        calibrate(model, self.data)
        model.origin = {
            "id": self._model_id(name),
            "dataset": self.data.id,
            "preset": self.config.preset,
            "trained_on": "samples" if self.config.meshes is None else "meshes",
            "held_out": ",".join(sorted(plain_names(self.config.hold_out))),
        }
        return model

    def seconds_for(self, name: StageName) -> float:
        """Estimate how long a whole stage takes here, by trying it on untrained networks."""
        stage = make_stage(name, self.config, partial(untrained, self.config))
        return estimate_seconds(stage, Batches(self.data, self.config, name))

    def _starting(self, training: StageName, stage: StageName, name: str) -> Any:
        if stage != training:
            return self.network(stage, name)
        network = untrained(self.config, stage, name)
        if self.config.imagenet:
            for resnet in resnet18s(network):
                load_imagenet(resnet, self.config.imagenet)
        return network

    def _validation(self, name: StageName, stage: Any) -> Callable[[int], Figures] | None:
        if name == "prior":
            return lambda _: critic_ranks(stage.critic, self.data, self.config.network)
        if name != "finetune":
            return None
        parts = self._sketch_net(), stage.learners["shape_net"][0], self.config.network
        views = min(max(self.config.finetune.steps // 4, 32), 256)  # A short run gets a short one.

        def validate(step: int) -> Figures:
            follow_shape(model := Model(*parts), self.data, self.folder(name), step)
            return {RANKED_BY: mean_chamfer(model, self.data, views)}

        return validate

    def _sketch_net(self) -> SketchNet | None:
        return None if self.config.network.direct else self.network("sketch", "sketch_net")

    def _require(self, name: StageName) -> None:
        if not self.is_done(name):
            raise ShapeHDError(
                f"the {name} stage is not trained for this dataset and these settings: "
                f"run `shapehd train {name}`"
            )

    def _model_id(self, name: StageName) -> str:
        return fingerprint(self.data.id, self.stage_id(self.config.stages[0]), self.stage_id(name))

    def _export(self) -> None:
        if not Model.is_saved(folder := self.model_folder()):
            for name in self.config.stages:
                copy_history(self.folder(name), folder, name)
            settings = self.config.model_dump(mode="json", exclude={"workers", "cluster"})
            write_json(folder / SETTINGS, settings)
            shapes = self.data.shapes
            write_json(folder / VALIDATION, {"shapes": [*shapes.shape_id[shapes.split == "val"]]})
            self.model(self.config.stages[-1]).save(folder)
        if not self.ablation:
            set_newest(self.workspace, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a workspace's model with its own settings.")
    parser.add_argument("stage", nargs="?", choices=STAGES, help="default: all, in order")
    parser.add_argument("-w", "--workspace", type=Workspace, default=str(DEFAULT_WORKSPACE))
    arguments = parser.parse_args()
    workspace: Workspace = arguments.workspace
    try:
        training = Training(workspace, workspace.config(), Dataset(workspace.dataset))
        with (
            distributed.joined(),
            workspace.locked("models") if distributed.leads() else nullcontext(),
        ):
            for name in [arguments.stage] if arguments.stage else training.config.stages:
                training.train(name)
    except (ShapeHDError, OSError) as error:
        sys.exit(f"shapehd: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
