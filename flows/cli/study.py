"""The `study` and `tally` commands. They are no flows, and start no server."""

import json
from argparse import Namespace
from typing import Literal

from shapehd import load_model, open_dataset
from shapehd.errors import ShapeHDError
from shapehd.evaluation.benchmarks.catalog import photo_benchmarks
from shapehd.evaluation.report import study as studies
from shapehd.flows.comparisons import named
from shapehd.workspace import Workspace


def study(arguments: Namespace) -> None:
    from shapehd.evaluation.benchmarks.selection import choose_benchmark  # A tally needs no torch.

    if arguments.out.suffix.lower() not in (".html", ".htm"):
        raise ShapeHDError(f"--out names an .html file, not {arguments.out}")
    place = Workspace(arguments.workspace)
    options = {name: getattr(arguments, name) for name in photo_benchmarks()}, arguments.categories
    benchmark = choose_benchmark(open_dataset(place.root), place.config().evaluate, *options)
    models = {
        n: load_model(uri, workspace=place.root) for n, uri in named(arguments.models).items()
    }
    source: Literal["depth", "image"] = "depth" if arguments.depth else "image"
    count = studies.write_study(arguments.out, benchmark, models, source, arguments.trials)
    print(
        f"{count} trials in {arguments.out}. Send it out, and give the answers to `shapehd tally`."
    )


def tally(arguments: Namespace) -> None:
    found = studies.tally(arguments.answers)
    (first, second), (low, high) = found["models"], found["interval"]
    print(
        json.dumps(found, indent=2)
        if arguments.json
        else f"{first} was preferred to {second} in {found['share']:.1%} of {found['answers']} "
        f"answers (95% interval: {low:.1%} to {high:.1%}).\n"
        f"People: {found['participants']}. Shapes: {found['shapes']}. "
        f"The left side was chosen in {found['left_share']:.1%}."
    )
