"""`python -m shapehd.models.storage.bundle WORKSPACE` makes its newest model the bundled one."""

import argparse
import json
from pathlib import Path

from safetensors.torch import load_file

from shapehd.files import write_json
from shapehd.models.storage import catalogue
from shapehd.models.storage.checkpoints import save_tensors
from shapehd.models.storage.provenance import PROVENANCE


def write_bundle(model_folder: Path, folder: Path) -> None:
    """Copy a model in float16, without its backbone, its history or the paths that it came from."""
    tensors = load_file(model_folder / catalogue.WEIGHTS)
    save_tensors(
        folder / catalogue.WEIGHTS,
        {
            name: tensor.half() if tensor.is_floating_point() and tensor.ndim > 1 else tensor
            for name, tensor in tensors.items()
            if not name.startswith("backbone.")
        },
    )
    settings = json.loads((model_folder / catalogue.SETTINGS).read_bytes())
    settings["render"] |= {"hdri": None, "photos": None}
    settings["warm_start"]["model"] = None
    write_json(folder / catalogue.SETTINGS, settings | {"meshes": None})
    manifest = json.loads((model_folder / catalogue.MANIFEST).read_bytes())
    fetched = {"backbone": settings["dinov2"]} if "backbone.tokens" in tensors else {}
    write_json(folder / catalogue.MANIFEST, manifest | fetched)
    (folder / PROVENANCE).write_bytes((model_folder / PROVENANCE).read_bytes())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Replace the bundled model.")
    parser.add_argument("model", help="a workspace or a weights folder")
    write_bundle(catalogue.weights_folder(parser.parse_args().model), catalogue.BUNDLED_FOLDER)
