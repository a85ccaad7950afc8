"""Time the product beside its baselines, in one run and on one core."""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd
from rendering import time_rendering
from threadpoolctl import threadpool_limits
from voxelizing import time_voxelizing

from shapehd.config import make_config
from shapehd.meshes.sources import find_sources
from shapehd.meshes.tree import Tree
from shapehd.samples.meshes import write_samples

BENCHMARKS = {"render": time_rendering, "voxelize": time_voxelizing}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="default: all")
    parser.add_argument("--meshes", help="a folder of meshes (default: the built-in samples)")
    parser.add_argument("--hdri", help="a folder of HDR maps")
    parser.add_argument("--photos", help="a folder of photos")
    parser.add_argument("--count", type=int, default=3, help="meshes, evenly spaced in the folder")
    parser.add_argument("--views", type=int, help="of each mesh (default: 20)")
    parser.add_argument("--gpu", action="store_true", help="run both sides on the GPU")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    render = {"views": arguments.views, "hdri": arguments.hdri, "photos": arguments.photos}
    render["device"] = "auto" if arguments.gpu else "cpu"
    config = make_config({"meshes": arguments.meshes, "render": render})

    rows = []
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        root = config.meshes or Path(scratch, "samples")
        found = (
            find_sources(Tree(root), config.source).sources
            if config.meshes
            else write_samples(root, 20)
        )
        count = min(arguments.count, len(found))
        sources = [found[index * len(found) // count] for index in range(count)]
        for name in [arguments.name] if arguments.name else BENCHMARKS:
            measured = pd.DataFrame(BENCHMARKS[name](root, sources, config, Path(scratch)))
            for baseline, cases in measured.groupby("baseline", sort=False):
                total = {"baseline": baseline, "case": "total", **cases.mean(numeric_only=True)}
                for row in [*cases.to_dict("records"), total]:
                    ratio = row["baseline_ms"] / row["shapehd_ms"]
                    rows.append({"benchmark": name, **row, "ratio": ratio})
    table = pd.DataFrame(rows).to_string(index=False, na_rep="", float_format="{:.2f}".format)
    print(json.dumps(rows, indent=2) if arguments.json else table)


if __name__ == "__main__":
    main()
