"""Reading the checkpoints and models of format 1. The files themselves are never rewritten."""

from typing import Any

from shapehd.config import NetworkConfig

_MODULE_NAMES = {
    "blends": "convs", "last": "nocs_head", "learned": "pixel_projection",
    "own": "point_embedding", "placer": "pose_head", "seed": "project", "sides": "laterals",
    "sizer": "scale_head", "whole": "global_head",
}  # fmt: skip
_FIELD_NAMES = {"least_certainty": "min_confidence", "usual_certainty": "typical_confidence"}


def tensor_name_from_format_1(name: str) -> str:
    return ".".join(_MODULE_NAMES.get(part, part) for part in name.split("."))


def manifest_from_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 1 allowed `lift` on networks that cannot lift, and ignored it there."""
    unlifted = manifest["network"] | {"lift": False}
    renamed = {_FIELD_NAMES.get(name, name): value for name, value in manifest.items()}
    return renamed if NetworkConfig(**unlifted).can_lift else renamed | {"network": unlifted}
