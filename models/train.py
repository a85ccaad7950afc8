"""Training a workspace's stages. `python -m shapehd.models.train` does it with no server."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from shapehd import DEFAULT_WORKSPACE
from shapehd.config import STAGES, Config, StageName
from shapehd.dataset import Dataset
from shapehd.errors import ShapeHDError
from shapehd.models import stages
from shapehd.models.batches import Batches
from shapehd.models.calibrate import best_level
from shapehd.models.checkpoints import load_networks
from shapehd.models.device import Network, best_device, place
from shapehd.models.loop import WEIGHTS, Log, estimate_seconds, fit
from shapehd.models.model import Model, set_newest
from shapehd.models.networks import Critic, GridDecoder, ShapeNet, SketchNet
from shapehd.progress import say
from shapehd.seeds import fingerprint, seed_for
from shapehd.workspace import Workspace

_BUILDS_ON: dict[StageName, tuple[StageName, ...]] = {
    "sketch": (),
    "shape": ("sketch",),
    "prior": (),
    "finetune": ("sketch", "shape", "prior"),
}


@dataclass(frozen=True)
class Training:
    """The stages of one model: a config, trained on one state of the dataset."""

    workspace: Workspace
    config: Config
    data: Dataset

    def stage_id(self, name: StageName) -> str:
        """Identify all that a stage's weights depend on. A change starts it in a new folder."""
        settings = [self.config.network.model_dump(), getattr(self.config, name).model_dump()]
        earlier = [self.stage_id(stage) for stage in _BUILDS_ON[name]]
        return fingerprint(self.data.id, self.config.seed, settings, earlier)

    def folder(self, name: StageName) -> Path:
        return self.workspace.checkpoints / f"{name}-{self.stage_id(name)}"

    def is_done(self, name: StageName) -> bool:
        return (self.folder(name) / WEIGHTS).exists()

    def train(self, name: StageName, log: Log = lambda step, figures: None) -> None:
        """Train a stage unless it is done. The last one also exports the model."""
        if self.is_done(name):
            say(f"{name:<9} already trained")
        else:
            self.data.examples("val")  # Better to miss it now than after the last step.
            seed = (self.config.seed, name)
            torch.manual_seed(seed_for(seed))
            stage = self._stage(name, self._trained)
            settings = getattr(self.config, name)
            batches = Batches(self.data, self.config.network, settings, stage.needs, seed)
            fit(name, stage, batches, settings, best_device(), self.folder(name), log)
        if name == STAGES[-1]:
            self._export()

    def model(self, name: StageName) -> Model:
        """Return the model as it stands after the `shape` or the `finetune` stage."""
        if Model.is_saved(exported := self.workspace.weights / self.stage_id(name)):
            return Model.load(exported)
        network = self.config.network
        shape_net = self._trained(name, shape_net=ShapeNet(network))
        model = Model(self.sketch_net(), shape_net, network)
        model.level = best_level(model, self.data)
        model.origin = {
            "id": self.stage_id(name),
            "dataset": self.data.id,
            "preset": self.config.preset,
            "trained_on": "samples" if self.config.meshes is None else "meshes",
        }
        return model

    def sketch_net(self) -> SketchNet:
        return self._trained("sketch", sketch_net=SketchNet(self.config.network)).eval()

    def seconds_for(self, name: StageName) -> float:
        """Estimate how long a whole stage takes here, by trying it on untrained networks."""
        stage = self._stage(name, lambda _, **named: place(named.popitem()[1], best_device()))
        settings = getattr(self.config, name)
        batches = Batches(self.data, self.config.network, settings, stage.needs, name)
        return estimate_seconds(stage, batches, settings, best_device())

    def _stage(self, name: StageName, earlier: Callable[..., Any]) -> stages.Stage:
        """Set up a stage. `earlier` provides the networks of other stages, as `_trained` does."""
        config, network, device = self.config, self.config.network, best_device()
        match name:
            case "sketch":
                return stages.Sketch(place(SketchNet(network), device), config.sketch)
            case "shape":
                sketch_net = earlier("sketch", sketch_net=SketchNet(network))
                return stages.Shape(place(ShapeNet(network), device), sketch_net, config.shape)
            case "prior":
                generator = place(GridDecoder(network), device)
                return stages.Prior(generator, place(Critic(network), device), config.prior)
            case "finetune":
                sketch_net = earlier("sketch", sketch_net=SketchNet(network))
                shape_net = earlier("shape", shape_net=ShapeNet(network))
                critic = earlier("prior", critic=Critic(network))
                supervised = stages.Shape(shape_net, sketch_net, config.finetune)
                return stages.Finetune(supervised, critic, config.finetune)

    def _trained(self, name: StageName, **named: Network) -> Network:
        """Fill one network from a finished stage."""
        if not self.is_done(name):
            raise ShapeHDError(
                f"the {name} stage is not trained for this dataset and these settings: "
                f"run `shapehd train {name}`"
            )
        load_networks(self.folder(name) / WEIGHTS, named)
        (network,) = named.values()
        return place(network, best_device())

    def _export(self) -> None:
        folder = self.workspace.weights / self.stage_id(STAGES[-1])
        if not Model.is_saved(folder):
            self.model(STAGES[-1]).save(folder)
        set_newest(self.workspace, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a workspace's model with its own settings.")
    parser.add_argument("stage", nargs="?", choices=STAGES, help="default: all, in order")
    parser.add_argument("-w", "--workspace", type=Workspace, default=str(DEFAULT_WORKSPACE))
    arguments = parser.parse_args()
    workspace: Workspace = arguments.workspace
    try:
        training = Training(workspace, workspace.config(), Dataset(workspace.dataset))
        with workspace.locked("models"):
            for name in [arguments.stage] if arguments.stage else STAGES:
                training.train(name)
    except ShapeHDError as error:
        sys.exit(f"shapehd: {error}")


if __name__ == "__main__":
    main()
