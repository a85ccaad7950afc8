"""The command that scores any method's files."""

import json
from argparse import Namespace
from pathlib import Path

from shapehd.errors import ShapeHDError
from shapehd.flows.cli.command import command, flag, option

_FIRST = "prediction"
_AXES = "how its files are oriented (default: y,-z; Pix3D's voxel.mat: z,y)"


@command(
    "score any grids or meshes under the Pix3D protocol",
    option("prediction", type=Path, metavar="PREDICTION", help="a grid or mesh file, or a folder"),
    option("truth", type=Path, metavar="TRUTH", help="likewise; in folders, paired by name"),
    option(
        "--against", action="append", default=[], metavar="[NAME=]PATH", help="another method's"
    ),
    option("--prediction-axes", default="y,-z", metavar="UP,FRONT", help=_AXES),
    option("--truth-axes", default="y,-z", metavar="UP,FRONT", help=_AXES),
    option(
        "--threshold", type=float, help="for IoU (default: the best, as in the official script)"
    ),
    flag(
        "--official", "use the arithmetic of Pix3D's own script, to compare with published results"
    ),
    option("--seed", type=int, default=0, metavar="N", help="of the points (default: 0)"),
    option("--out", type=Path, metavar="FILE", help="a Parquet file for each pair's scores"),
    flag("--json", "print one object"),
)
def score(arguments: Namespace) -> None:
    from shapehd.evaluation.file_scoring import Files, score_files
    from shapehd.evaluation.method_names import named
    from shapehd.evaluation.report.tables import text_tables
    from shapehd.files import replacing
    from shapehd.geometry.frames import parse_axes

    if arguments.out and arguments.out.suffix.lower() != ".parquet":
        raise ShapeHDError(f"--out names a .parquet file, not {arguments.out}")
    paths = {_FIRST: arguments.prediction} | named(arguments.against, taken=[_FIRST])
    axes = parse_axes(arguments.prediction_axes)
    methods = {name: Files(Path(path), axes) for name, path in paths.items()}
    truth = Files(arguments.truth, parse_axes(arguments.truth_axes))
    samples, summary = score_files(
        methods, truth, arguments.threshold, arguments.seed, arguments.official
    )
    if arguments.out:
        with replacing(arguments.out) as partial:
            samples.to_parquet(partial, index=False)
    first, *others = summary
    as_json = json.dumps(first | {"against": others}, indent=2)
    print(as_json if arguments.json else text_tables(summary))
