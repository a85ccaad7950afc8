"""Fetching pretrained weights."""

from pathlib import Path

from shapehd.errors import ShapeHDError

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_FILE = "model.safetensors"
_REVISIONS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}
"""A model on the hub can change, so the defaults are pinned to the commits that were tested."""


def fetch_weights(source: str, setting: str, remedy: str | None = None) -> Path:
    """Return the file of a local path, or of a Hugging Face `NAME` or `NAME@REVISION`."""
    if (path := Path(source)).exists() or path.is_absolute():
        return path / _FILE if path.is_dir() else path
    from huggingface_hub import hf_hub_download

    name, _, revision = source.partition("@")
    try:
        return Path(hf_hub_download(name, _FILE, revision=revision or _REVISIONS.get(name)))
    except Exception as error:  # Its HTTP library's errors come through as they are.
        remedy = remedy or (
            f'Set {setting} to a folder with its {_FILE}, or imagenet to "" to do without '
            "pretrained weights."
        )
        raise ShapeHDError(
            f"{source} is no folder, and cannot be fetched from Hugging Face. {remedy} "
            + str(error).partition("\n")[0]
        ) from error
