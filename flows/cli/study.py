"""The commands of the preference study."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from shapehd.errors import ShapeHDError
from shapehd.flows.cli.command import (
    MODEL_HELP,
    OVERWRITE,
    WORKSPACE,
    add_benchmark_options,
    benchmark_paths,
    command,
    flag,
    option,
)
from shapehd.settings.arguments import add_device_option

_PAGE = Path("study.html")


@command(
    "write a page on which people choose between two models' shapes",
    WORKSPACE,
    option("models", nargs=2, metavar="[NAME=]MODEL", help=MODEL_HELP),
    option("--out", type=Path, metavar="FILE", help=f"default: {_PAGE}"),
    option("--trials", type=int, default=40, metavar="N", help="default: %(default)s"),
    flag("--depth", "complete depth maps, instead of reading images"),
    add_benchmark_options,
    OVERWRITE,
    add_device_option,
)
def study(arguments: Namespace) -> None:
    from shapehd.evaluation.benchmarks.selection import choose_benchmark
    from shapehd.evaluation.method_names import named
    from shapehd.evaluation.report.study import write_study
    from shapehd.files.outputs import OutputFolder
    from shapehd.flows.cli.launch import resolved_settings
    from shapehd.flows.registry.comparison import open_comparison
    from shapehd.workspace import Workspace

    out, outputs = arguments.out or _PAGE, OutputFolder(Path())
    if out.suffix.lower() not in (".html", ".htm"):
        raise ShapeHDError(f"--out names an .html file, not {out}")
    if not (arguments.out or arguments.overwrite):
        outputs.check_replaceable([out], "name another with --out, or give --overwrite")
    resolved = resolved_settings(arguments, ["evaluate", "device"])
    paths = benchmark_paths(arguments)
    sources, splits = named(arguments.models), [] if paths else ["test"]
    with open_comparison(Workspace(arguments.workspace), sources, resolved, splits) as compared:
        benchmark = choose_benchmark(compared.data, compared.config, paths, arguments.categories)
        kind: Any = "depth" if arguments.depth else "image"
        count = write_study(out, benchmark, compared.models, kind, arguments.trials)
    if not arguments.out:
        outputs.record(out)
    print(f"{count} trials in {out}. Send it out, and give the answers to `shapehd tally`.")


@command(
    "count a study's answers",
    option(
        "answers", nargs="+", type=Path, metavar="FILE", help="as the page saved it; or a folder"
    ),
    flag("--json", "print one object"),
)
def tally(arguments: Namespace) -> None:
    from shapehd.evaluation.report.study import tally

    found = tally(arguments.answers)
    (first, second), (low, high) = found["models"], found["interval"]
    print(
        json.dumps(found, indent=2)
        if arguments.json
        else f"{first} was preferred to {second} in {found['share']:.1%} of {found['answers']} "
        f"answers (95% interval: {low:.1%} to {high:.1%}).\n"
        f"People: {found['participants']}. Shapes: {found['shapes']}. "
        f"The left side was chosen in {found['left_share']:.1%}."
    )
