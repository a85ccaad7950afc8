"""Training the stages of one model in a workspace, and exporting the result."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from shapehd.config import STAGES, Config, NetworkConfig, StageName
from shapehd.errors import ShapeHDError
from shapehd.files import write_json
from shapehd.meshes.categories import canonical_names
from shapehd.models.device import select_device, to_device
from shapehd.models.model import Model, read_model_manifest
from shapehd.models.networks.backbones import ResNet, load_imagenet, resnet18s
from shapehd.models.networks.factory import make_prior, make_shape_net, make_sketch_net
from shapehd.models.networks.interfaces import ShapeContext
from shapehd.models.networks.plugins import import_named
from shapehd.models.prior.denoiser import Denoiser
from shapehd.models.prior.guidance import ShapePrior
from shapehd.models.prior.library import training_exemplars
from shapehd.models.prior.training import DenoiserStage
from shapehd.models.recognition.dinov2 import Dinov2, load_dinov2
from shapehd.models.recognition.feature_cache import FeatureCache
from shapehd.models.recognition.network import Recognition
from shapehd.models.recognition.recogniser import Recogniser
from shapehd.models.storage import catalogue
from shapehd.models.storage.checkpoints import is_intact, load_networks
from shapehd.models.storage.history import copy_history
from shapehd.models.storage.provenance import Provenance
from shapehd.models.training import distributed, identity, stages, validation, warm_start
from shapehd.models.training.batches import Batches
from shapehd.models.training.loop import (
    SELECTION_METRIC,
    WEIGHTS,
    Log,
    Scalars,
    estimate_seconds,
    fit,
    training_mode,
)
from shapehd.progress import say
from shapehd.seeds import fingerprint, seed_for
from shapehd.store.dataset import Dataset
from shapehd.workspace import Workspace

_FACTORIES: dict[StageName, Callable[[NetworkConfig], nn.Module]] = {
    "recognition": Recognition,
    "sketch": make_sketch_net,
    "shape": make_shape_net,
    "prior": make_prior,
    "finetune": make_shape_net,
    "denoiser": Denoiser,
}


def make_stage(
    name: StageName, config: Config, network: Callable[[StageName], Any]
) -> stages.Stage:
    """Set up a stage. `network` provides the network that a stage trains, or has trained."""
    if name == "recognition":
        return stages.RecognitionStage(network(name), config)
    if name == "sketch":
        return stages.SketchStage(network("sketch"), config)
    if name == "prior":
        return stages.PriorStage(network("prior"), config)
    if name == "denoiser":
        recognition = network("recognition") if "recognition" in config.stages else None
        earlier = network(config.shape_stage), network("sketch"), recognition
        return DenoiserStage(network(name), *earlier, config)
    settings = getattr(config, name)
    uses_sketch_net = settings.predicted_share and "sketch" in config.stages
    sketch_net = network("sketch") if uses_sketch_net else None
    supervised = stages.ShapeStage(network("shape"), sketch_net, config, settings)
    return (
        supervised
        if name == "shape"
        else stages.FinetuneStage(supervised, network("prior"), config)
    )


def untrained(config: Config, stage: StageName) -> Any:
    return to_device(_FACTORIES[stage](config.network), select_device(config.device))


@torch.no_grad()
def check_trainable(config: Config) -> None:
    """Fail now on what would fail later: the device, the pretrained weights, or the user's code."""
    device, network = select_device(config.device), config.network
    import_named(config)
    if network.uses_dinov2:
        load_dinov2(config.dinov2)
    elif config.imagenet and not config.warm_start.model:
        _with_imagenet(ResNet(3, NetworkConfig()), config)
    if config.plugins:
        maps = torch.zeros(2, 3, network.image_size, network.image_size, device=device)
        if "sketch" in config.stages:
            maps = untrained(config, "sketch").eval().sketch(maps)
        untrained(config, "shape").eval().predict(maps, ShapeContext())
        untrained(config, "prior")


class Trainer:
    """The stages of one model: a config, trained on one state of the dataset.

    The finished model becomes the workspace's newest, unless it is only `for_comparison`.
    """

    def __init__(
        self, workspace: Workspace, config: Config, data: Dataset, for_comparison: bool = False
    ) -> None:
        self.workspace, self.config, self.for_comparison = workspace, config, for_comparison
        self.device, start = select_device(config.device), config.warm_start.model
        import_named(config)
        self._code = {name: identity.code_digest(name, config) for name in STAGES}
        self._start = Path(start) if start else None
        self._ancestry = Provenance.read(self._start, data) if self._start else Provenance()
        self.data = data.holding_out(config.hold_out)
        if self._start:
            seen = data.copies_of(self._ancestry.trained)
            if set(data.shapes.category[data.shapes.shape_id.isin(seen)]) & set(self.data.held_out):
                raise ShapeHDError("the model to start from was trained on a held-out category")
            self.data = self.data.without(seen.intersection(self.data.shape_ids("val")))

    def builds_on(self, name: StageName) -> list[StageName]:
        if name in ("finetune", "denoiser"):
            return self.config.stages[: self.config.stages.index(name)]
        predicts = name == "shape" and self.config.shape.predicted_share
        return ["sketch"] if predicts and "sketch" in self.config.stages else []

    def stage_id(self, name: StageName) -> str:
        earlier = [self.stage_id(stage) for stage in self.builds_on(name)]
        if self._start and self._start_weights(name):
            earlier.append(self._start.name)
        return identity.stage_id(name, self.config, self.data, self._code[name], earlier)

    def folder(self, name: StageName) -> Path:
        return self.workspace.checkpoints / f"{name}-{self.stage_id(name)}"

    @cached_property
    def model_folder(self) -> Path:
        return self.workspace.weights / self._model_id(self.config.stages[-1])

    @cached_property
    def features(self) -> FeatureCache | None:
        if not (config := self.config).network.uses_dinov2:
            return None
        return FeatureCache(self.data, config.dinov2, self.workspace.cache, config.cached_views)

    @cached_property
    def backbone(self) -> Dinov2 | None:
        return load_dinov2(self.config.dinov2) if self.config.network.uses_dinov2 else None

    def is_done(self, name: StageName) -> bool:
        return is_intact(self.folder(name) / WEIGHTS)

    def is_finished(self) -> bool:
        return all(map(self.is_done, self.config.stages))

    def train(self, name: StageName, log: Log = lambda step, metrics: None) -> None:
        """Train a stage unless it is done. Once all are, export the model."""
        if name not in self.config.stages:
            stages = ", ".join(self.config.stages)
            raise ShapeHDError(f"these settings have no {name} stage, only {stages}")
        if not self.is_done(name):
            self.data.examples("val")  # Better to miss it now than after the last step.
            for earlier in self.builds_on(name):
                self._require(earlier)
            with training_mode(self.device) as threads:
                self._cache_features(name)
                torch.manual_seed(seed_for((self.config.seed, name)))
                stage = make_stage(
                    name,
                    self.config,
                    lambda of: (self._initial if of == name else self.network)(of),
                )
                batches = self._batches(name, stage)
                fit(stage, batches, self.folder(name), log, threads, self._validation(name, stage))
        elif distributed.is_rank_zero():
            say(f"{name:<9} already trained")
        if distributed.is_rank_zero() and self.is_finished():
            self._export()
        distributed.barrier()

    def network(self, stage: StageName) -> Any:
        """Return the network of a finished stage."""
        self._require(stage)
        return self._loaded(stage, self.folder(stage) / WEIGHTS)

    def model(self, name: StageName) -> Model:
        """Return the model as it stands after the `shape` stage, or after a later one."""
        if Model.is_saved(exported := self.workspace.weights / self._model_id(name)):
            return Model.load(exported, self.device)
        if name == "denoiser":
            shape_net, prior = self.network(self.config.shape_stage), self._shape_prior()
        else:
            shape_net, prior = self.network(name), None
        model = self._uncalibrated(self._sketch_net(), shape_net, prior)
        validation.calibrate(model, self.data)
        model.origin = {
            "id": self._model_id(name),
            "dataset": self.data.id,
            "preset": self.config.preset,
            "trained_on": "samples" if self.config.meshes is None else "meshes",
            "held_out": ",".join(sorted(canonical_names(self.config.hold_out))),
        }
        if self._start:
            model.origin["started_from"] = read_model_manifest(self._start)["origin"]["id"]
        return model

    def seconds_for(self, name: StageName) -> float:
        """Estimate how long a whole stage takes here, by trying it on untrained networks."""
        with training_mode(self.device):
            self._cache_features(name)
            stage = make_stage(name, self.config, lambda of: untrained(self.config, of))
            return estimate_seconds(stage, self._batches(name, stage))

    def _cache_features(self, name: StageName) -> None:
        if self.features and name != "prior":
            self.features.fill(self.device)

    def _batches(self, name: StageName, stage: stages.Stage) -> Batches:
        learner = stage.learners.get("shape_net")
        poses = name == "denoiser" or bool(learner and learner.network.needs_pose_targets)
        return Batches(self.data, self.config, name, self.device, poses, self.features)

    def _initial(self, stage: StageName) -> Any:
        if weights := self._start_weights(stage):
            network = self._loaded(stage, weights)
        else:
            network = _with_imagenet(untrained(self.config, stage), self.config)
        if self.features and stage == "recognition":
            network.detector.fit_prototypes(self.features.object_patches())
        return network

    def _start_weights(self, stage: StageName) -> Path | None:
        return self._start and warm_start.stage_weights(self._start, stage, self.config)

    def _loaded(self, stage: StageName, path: Path) -> Any:
        network = untrained(self.config, stage)
        name = {"sketch": "sketch_net", "shape": "shape_net", "finetune": "shape_net"}.get(
            stage, stage
        )
        load_networks(path, dict(network.named_children()) if stage == "prior" else {name: network})
        return network

    def _validation(self, name: StageName, stage: Any) -> Callable[[int], Scalars] | None:
        if name == "prior":
            return lambda _: validation.prior_accuracy(stage.prior, self.data, self.device)
        if name != "finetune":
            return None
        sketch_net = self._sketch_net()
        views = min(max(self.config.finetune.steps // 4, 32), 256)  # A short run gets a short one.

        def validate(step: int) -> Scalars:
            model = self._uncalibrated(sketch_net, stage.supervised.network)
            validation.save_snapshot(model, self.data, self.folder(name), step)
            return {SELECTION_METRIC: validation.mean_chamfer(model, self.data, views)}

        return validate

    def _uncalibrated(
        self, sketch_net: Any, shape_net: Any, prior: ShapePrior | None = None
    ) -> Model:
        network = self.config.network
        if prior is None:
            network = network.model_copy(update=catalogue.WITHOUT_DENOISER)
        return Model(sketch_net, shape_net, network, self.device, self._recogniser, prior)

    def _shape_prior(self) -> ShapePrior:
        exemplars = training_exemplars(self.data, self.config.network.exemplars, self._recogniser)
        return ShapePrior(self.network("denoiser"), exemplars, self.device)

    @cached_property
    def _recogniser(self) -> Recogniser | None:
        if (backbone := self.backbone) is None:
            return None
        return Recogniser(lambda: backbone, self.network("recognition"), self.device)

    def _sketch_net(self) -> Any:
        return self.network("sketch") if "sketch" in self.config.stages else None

    def _require(self, name: StageName) -> None:
        if not self.is_done(name):
            raise ShapeHDError(
                f"the {name} stage is not trained for this dataset, these settings and this code: "
                f"run `shapehd train {name}` with the same options"
            )

    def _model_id(self, name: StageName) -> str:
        earlier = self.config.photo_stages or self.config.stages[:1]
        exemplars = [self.config.network.exemplars] * (name == "denoiser")
        return fingerprint(self.data.id, *map(self.stage_id, [*earlier, name]), *exemplars)

    def _export(self) -> None:
        if not Model.is_saved(folder := self.model_folder):
            for name in self.config.stages:
                copy_history(self.folder(name), folder, name)
            settings = self.config.model_dump(mode="json", exclude={"workers", "cluster"})
            write_json(folder / catalogue.SETTINGS, settings)
            Provenance.of_training(self.data, self._ancestry).write(folder)
            self.model(self.config.stages[-1]).save(folder)
        if self.config.name:
            catalogue.set_name(self.workspace, self.config.name, folder)
        if not self.for_comparison:
            catalogue.set_newest(self.workspace, folder)


def _with_imagenet(network: nn.Module, config: Config) -> Any:
    if config.imagenet:
        for resnet in resnet18s(network):
            load_imagenet(resnet, config.imagenet)
    return network
