"""The `score` command. It is no flow, and starts no server."""

import json
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from shapehd.errors import ShapeHDError
from shapehd.evaluation.file_scoring import Axes, Files, score_files
from shapehd.evaluation.report.tables import text_tables
from shapehd.files import replacing
from shapehd.flows.comparisons import named

_FIRST = "prediction"


def score(arguments: Namespace) -> None:
    if arguments.out and arguments.out.suffix.lower() != ".parquet":
        raise ShapeHDError(f"--out names a .parquet file, not {arguments.out}")
    paths = {_FIRST: arguments.prediction} | named(arguments.against, taken=[_FIRST])
    methods = {
        name: Files(Path(path), _axes(arguments.prediction_axes)) for name, path in paths.items()
    }
    truth = Files(arguments.truth, _axes(arguments.truth_axes))
    samples, summary = score_files(
        methods, truth, arguments.threshold, arguments.seed, arguments.official
    )
    if arguments.out:
        with replacing(arguments.out) as partial:
            samples.to_parquet(partial, index=False)
    first, *others = summary
    print(
        json.dumps(first | {"against": others}, indent=2)
        if arguments.json
        else text_tables(summary)
    )


def _axes(text: str) -> Axes:
    match: Any = re.fullmatch(r"\+?(-?[xyz])[,; ]+\+?(-?[xyz])", text.strip().lower())
    if not match or match[1][-1] == match[2][-1]:
        raise ShapeHDError(f"the axes are UP,FRONT, two different ones such as z,-y, not {text!r}")
    return match[1], match[2]
