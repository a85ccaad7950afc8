"""The id of a stage's checkpoint, which follows from its data, its settings and its code."""

from collections.abc import Sequence
from typing import Any

from shapehd.config import Config, StageName, make_config
from shapehd.models.networks.backbones import load_imagenet
from shapehd.models.networks.factory import make_prior, make_shape_net, make_sketch_net
from shapehd.models.networks.plugins import plugin
from shapehd.models.prior.denoiser import Denoiser
from shapehd.models.prior.training import DenoiserStage
from shapehd.models.recognition.feature_cache import FeatureCache
from shapehd.models.recognition.network import Recognition
from shapehd.models.training import stages
from shapehd.models.training.batches import Batches
from shapehd.models.training.fingerprint import CodeClosure
from shapehd.models.training.loop import fit
from shapehd.models.training.validation import mean_chamfer
from shapehd.seeds import fingerprint
from shapehd.store.dataset import Dataset

_ENCODER = {"image_size", "encoder_width", "encoder_blocks", "backbone"}
_DECODER = {"code_size", "decoder_widths", "logit_gain", "frame"}
_SKETCH_ONLY = {"sketch_decoder", "sketch_net"}
_SHAPE_ONLY = {"direct", "lift", "shape_net"}
_PRIOR_ONLY = {"critic_widths", "prior"}
_DENOISER_ONLY = {"denoiser_width", "exemplars"}
_UNREAD: dict[StageName, set[str]] = {
    "recognition": _SKETCH_ONLY
    | _SHAPE_ONLY
    | _PRIOR_ONLY
    | (_ENCODER - {"backbone"})
    | {"options"},
    "sketch": _DECODER | _SHAPE_ONLY | _PRIOR_ONLY | {"options"},
    "shape": _SKETCH_ONLY | _PRIOR_ONLY | {"options"},
    "prior": _ENCODER | _SKETCH_ONLY | _SHAPE_ONLY | {"options"},
}
"""The network settings that a stage is known not to read. Any other counts, a new one included."""

FORMAT_1_CODE: dict[StageName, str] = {
    "sketch": "6677d84933d105fe",
    "shape": "de5fcc8e62fbabc2",
    "prior": "102f524b01401455",
    "finetune": "1307bafa0dd8812c",
}
"""Digests of code that trains exactly as format 1's did, whose checkpoints therefore still serve.

After a change that alters no weights, put the new digests here. `tests/released` prints them.
"""


def code_digest(stage: StageName, config: Config) -> str:
    own: dict[StageName, list[Any]] = {
        "recognition": [stages.RecognitionStage, Recognition],
        "sketch": [stages.SketchStage, make_sketch_net, load_imagenet],
        "shape": [stages.ShapeStage, make_shape_net, load_imagenet],
        "prior": [stages.PriorStage, make_prior],
        "finetune": [stages.FinetuneStage, mean_chamfer],
        "denoiser": [DenoiserStage, Denoiser],
    }
    if config.network.uses_dinov2 and stage != "prior":
        own[stage].append(FeatureCache)
    return CodeClosure([fit, Batches, *own[stage], *map(plugin, _plugins(stage, config))]).digest()


def stage_id(
    stage: StageName, config: Config, data: Dataset, code: str, builds_on: Sequence[str]
) -> str:
    """Identify all that a stage's weights depend on. `builds_on` has the ids of earlier weights."""
    if config.network.uses_dinov2 and stage != "prior":
        builds_on = [*builds_on, str(min(config.cached_views, len(data.examples("train"))))]
    return fingerprint(
        data.content_id("train", views=stage != "prior", grids=stage != "sketch"),
        stage == "finetune" and data.content_id("val", views=True, grids=True),
        config.seed,
        stage != "prior" and (config.dinov2 if config.network.uses_dinov2 else config.imagenet),
        _network_settings(stage, config),
        {k: v for k, v in getattr(config, stage).model_dump().items() if v or k != "soft_iou"},
        [*builds_on, *[code] * (code != FORMAT_1_CODE.get(stage))],
    )


def _network_settings(stage: StageName, config: Config) -> dict[str, Any]:
    if stage == "finetune":  # The stages that it builds on have them all.
        return {}
    if stage == "denoiser":  # Likewise, but for this one.
        return {"denoiser_width": config.network.denoiser_width}
    if _plugins(stage, config):  # The user's code may read any of them.
        return config.network.model_dump(
            exclude=_UNREAD[stage] & {"sketch_net", "shape_net", "prior"} | _DENOISER_ONLY
        )
    settings = config.network.model_dump(exclude=_UNREAD[stage] | _DENOISER_ONLY)
    if "lift" in settings and not config.network.can_lift:  # Format 1 left the preset's value.
        settings["lift"] = make_config({"preset": config.preset}).network.lift
    return settings


def _plugins(stage: StageName, config: Config) -> list[str]:
    named = {
        "sketch": [config.network.sketch_net, config.sketch.loss],
        "shape": [config.network.shape_net, config.shape.loss],
        "prior": [config.network.prior],
        "finetune": [config.finetune.loss],
    }
    return [name for name in named.get(stage, []) if name and name in config.plugins]
