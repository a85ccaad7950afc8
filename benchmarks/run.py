"""Time the product beside its baselines, in one run."""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from shapehd.config import make_config
from shapehd.settings.arguments import add_setting, given_settings
from shapehd.settings.nested import merge

NAMES = ("render", "voxelize", "score", "train", "infer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=NAMES, help="default: all")
    parser.add_argument("--meshes", help="a folder of meshes (default: the built-in samples)")
    parser.add_argument("--hdri", help="a folder of HDR maps")
    parser.add_argument("--photos", help="a folder of photos")
    parser.add_argument("--count", type=int, default=3, help="meshes, evenly spaced in the folder")
    parser.add_argument("--views", type=int, help="of each mesh (default: 20)")
    parser.add_argument("--gpu", action="store_true", help="run both sides on the GPU")
    purpose = "whose views the render benchmark takes (default: paper)"
    add_setting(parser, "--preset", "preset", metavar="NAME", help=purpose)
    purpose = "a setting of the render benchmark, such as render.rooms=true"
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help=purpose)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if not arguments.gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    rows = []
    for name in [arguments.name] if arguments.name else NAMES:
        measured = pd.DataFrame((_on_meshes if name in NAMES[:3] else _networks)(name, arguments))
        for baseline, cases in measured.groupby("baseline", sort=False):
            # A model takes every stage, so their total is a sum.
            figures = cases.select_dtypes("number").agg("sum" if name == "train" else "mean")
            for row in [
                *cases.to_dict("records"),
                {"baseline": baseline, "case": "total", **figures},
            ]:
                ratio = row["baseline_ms"] / row["shapehd_ms"]
                rows.append({"benchmark": name, **row, "ratio": ratio})
    table = pd.DataFrame(rows).to_string(index=False, na_rep="", float_format="{:.2f}".format)
    print(json.dumps(rows, indent=2) if arguments.json else table)


def _networks(name: str, _: argparse.Namespace) -> Iterator[dict[str, Any]]:
    from learning import time_inference, time_training

    return (time_training if name == "train" else time_inference)(make_config({}))


def _on_meshes(name: str, arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """These run on one core."""
    from rendering import time_rendering
    from scoring import time_scoring
    from threadpoolctl import threadpool_limits
    from voxelizing import time_voxelizing

    from shapehd.meshes.sources import find_sources
    from shapehd.meshes.tree import Tree
    from shapehd.samples.meshes import write_samples

    render = {"views": arguments.views, "hdri": arguments.hdri, "photos": arguments.photos}
    render["device"] = "auto" if arguments.gpu else "cpu"
    config = make_config(
        merge(given_settings(arguments), {"meshes": arguments.meshes, "render": render})
    )
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        root = config.meshes or Path(scratch, "samples")
        found = (
            find_sources(Tree(root), config.source).sources
            if config.meshes
            else write_samples(root, 20)
        )
        count = min(arguments.count, len(found))
        sources = [found[index * len(found) // count] for index in range(count)]
        measure = {"render": time_rendering, "voxelize": time_voxelizing, "score": time_scoring}[
            name
        ]
        yield from measure(root, sources, config, Path(scratch))


if __name__ == "__main__":
    main()
