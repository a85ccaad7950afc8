"""The command line's grammar. It imports little, so that `--help` is instant."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from shapehd import DEFAULT_WORKSPACE
from shapehd.errors import ShapeHDError
from shapehd.evaluation.benchmarks.catalog import photo_benchmarks
from shapehd.machine import starting_up

_FLOWS = {
    "run": "every flow in order; with no MESHES, on built-in sample shapes",
    "dataset": "render and voxelize",
    "render": "render each mesh's views",
    "voxelize": "turn each mesh into a solid 128^3 grid",
    "check": "prove that images, cameras and grids agree, and draw a contact sheet",
    "train": "train one stage, or all four in order",
    "evaluate": "score the newest model, report on it and register it",
    "ablate": "train the model again without some parts, and compare",
}
_MODEL = "a workspace, a weights folder or a models:/ address"


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    # The libraries' own chatter, and their tracebacks of errors that are reported below.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    try:
        module, name = arguments.runs
        with starting_up():
            run = getattr(import_module(f"shapehd.flows.cli.{module}"), name)
        run(arguments)
    except (ShapeHDError, OSError) as error:
        sys.exit(f"shapehd: {error}")
    except KeyboardInterrupt:
        print("\nshapehd: stopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="shapehd", description="One photo or depth map in, a detailed 3D shape out."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(
        name: str, purpose: str, runs: tuple[str, str], in_workspace: bool = True
    ) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.set_defaults(runs=runs)
        if in_workspace:
            command.add_argument(
                "-w",
                "--workspace",
                type=Path,
                default=DEFAULT_WORKSPACE,
                metavar="DIR",
                help="the folder for all that a project writes (default: %(default)s)",
            )
        return command

    for name, purpose in _FLOWS.items():
        _add_flow_options(add_command(name, purpose, ("commands", "run_flow_command")), name)
    purpose = "turn photos or depth maps into shapes"
    _add_reconstruct_options(add_command("reconstruct", purpose, ("reconstruct", "reconstruct")))
    purpose = "score any grids or meshes under the Pix3D protocol"
    _add_score_options(add_command("score", purpose, ("score", "score"), in_workspace=False))
    purpose = "write a page on which people choose between two models' shapes"
    _add_study_options(add_command("study", purpose, ("study", "study")))
    add = add_command("tally", "count a study's answers", ("study", "tally"), False).add_argument
    add("answers", nargs="+", type=Path, metavar="FILE", help="as the page saved it; or a folder")
    add("--json", action="store_true", help="print one object")
    purpose = "run Prefect's server, the deployments and MLflow's UI"
    _add_serve_options(add_command("serve", purpose, ("serve", "serve")))
    purpose = "deploy the flows to a CPU work pool, and training to a GPU pool"
    _add_deploy_options(add_command("deploy", purpose, ("serve", "deploy")))
    add = add_command("models", "list the registered versions", ("registry", "show")).add_argument
    add("--json", action="store_true", help="print them with all their tags")
    command = add_command("promote", "make a version the champion", ("registry", "promote"))
    add = command.add_mutually_exclusive_group(required=True).add_argument
    add("version", nargs="?", type=int, metavar="VERSION")
    add("--back", action="store_true", help="to the champion before this one")
    purpose = "write the dataset as PNG, JSON and binvox files"
    add = add_command("export", purpose, ("export", "export_command")).add_argument
    add("out", type=Path, metavar="DIR", help="a new folder")
    add("names", nargs="*", metavar="NAME", help="shape ids or categories (default: all)")
    add("--only", choices=("views", "grids"))
    return parser


def _add_flow_options(command: argparse.ArgumentParser, name: str) -> None:
    def setting(flag: str, path: str, metavar: str, purpose: str) -> None:
        command.add_argument(flag, dest=f"setting:{path}", metavar=metavar, help=purpose)

    if name == "check":
        return
    if name == "train":
        stages = ("sketch", "shape", "prior", "finetune")
        command.add_argument("stage", nargs="?", choices=stages, help="default: all, in order")
    if name == "ablate":
        parts = ("naturalness", "sketches", "refinement")
        command.add_argument("parts", nargs="+", choices=parts, help="what to do without")
    if name == "evaluate":
        command.add_argument("--model", metavar="URI", help=f"{_MODEL} (default: the newest)")
        purpose = "another model, to compare by paired differences"
        command.add_argument("--against", action="append", metavar="[NAME=]URI", help=purpose)
    if name in ("evaluate", "ablate"):
        _add_benchmark_options(command)
    if name in ("run", "evaluate", "ablate"):
        command.add_argument("--json", action="store_true", help="print the summary rows as JSON")
    if name in ("run", "train"):
        setting("--hold-out", "hold_out", "LIST", "categories to test on, but not to train on")
    if name in ("run", "evaluate"):
        command.add_argument("--refine", action="store_true", help="also score refined shapes")
    if name not in ("train", "evaluate", "ablate"):
        command.add_argument(
            "setting:meshes",
            nargs="?",
            metavar="MESHES",
            help="a ShapeNet or ModelNet root, zipped or not, or a folder whose first level names "
            "the category "
            "(default: the workspace's, or else the built-in samples)",
        )
        setting("--up", "source.up", "AXIS", "a plain folder's up axis (default: y)")
        setting("--front", "source.front", "AXIS", "the axis it faces (default: --front=-z)")
        command.add_argument(
            "--axes",
            action="append",
            metavar="CATEGORY=UP,FRONT",
            help="one category's axes, in any layout, such as sofa=z,-x",
        )
        setting(
            "--categories",
            "source.categories",
            "LIST",
            "names or synset ids, such as chair,car,plane; or paper3, paper13 or all (default)",
        )
        setting("--limit", "source.limit", "N", "the most shapes of each category (0: all)")
        setting(
            "--split", "source.split", "HOW", "random (default), source, or a file like all.csv"
        )
        setting("--workers", "workers", "N", "processes (default: one for each core)")
        setting("--cluster", "cluster", "ADDRESS", "a Dask scheduler whose workers are to build")
    if name == "dataset":
        command.add_argument(
            "--prune", action="store_true", help="then delete what only earlier states use"
        )
    if name in ("run", "dataset", "render"):
        setting("--views", "render.views", "N", "views of each shape")
        setting("--hdri", "render.hdri", "DIR", "HDR environment maps (default: built-in skies)")
        setting("--photos", "render.photos", "DIR", "background photos (default: built-in ones)")
    seeds = {"dataset": "render.seed", "render": "render.seed", "train": "seed"}
    if paths := (seeds | {"run": "seed,render.seed"}).get(name):
        setting("--seed", paths, "N", "of this command's random choices (default: 0)")
    _add_settings_options(command)


def _add_settings_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--preset",
        dest="setting:preset",
        metavar="NAME",
        help="demo (minutes), cpu (about an hour) or paper; "
        "the default is demo on the samples, and on MESHES cpu, or paper with a GPU",
    )
    command.add_argument("--config", type=Path, metavar="FILE", help="a TOML file of settings")
    command.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="any one setting, such as shape.steps=5000; the workspace keeps all that it is given",
    )


def _add_reconstruct_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="a photo or depth map, or a folder")
    add(
        "--out",
        type=Path,
        default=Path(),
        help="a .glb .obj .ply .stl .binvox .npz or .png file, "
        "or a folder for one file each (default: this folder)",
    )
    add("--format", metavar="SUFFIX", help="of the files in an --out folder (default: glb)")
    add("--mask", type=Path, metavar="FILE", help="white on the object; or a folder of such images")
    add("--box", metavar="L,T,R,B", help="the object's left, top, right and bottom, in pixels")
    add("--refine", action="store_true", help="fit the shape to its own sketch, as MarrNet does")
    add("--depth", action="store_true", help="the files are depth maps: 16-bit PNG, EXR or .npy")
    add("--depth-kind", choices=("z", "ray"), help="z, as scanners give (default), or ray")
    add("--focal", type=float, metavar="PIXELS", help="the depth camera's focal length")
    add("--model", metavar="URI", help=f"{_MODEL} (default: the newest)")


def _add_benchmark_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    for name, purpose in photo_benchmarks().items():
        add(f"--{name}", type=Path, metavar="DIR", help=purpose.replace("%", "%%"))
    add("--categories", type=_names, default=[], metavar="LIST", help="test on these, or on all")


def _add_score_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("prediction", type=Path, metavar="PREDICTION", help="a grid or mesh file, or a folder")
    add("truth", type=Path, metavar="TRUTH", help="likewise; in folders, files are paired by name")
    add("--against", action="append", default=[], metavar="[NAME=]PATH", help="another method's")
    for side in ("prediction", "truth"):
        purpose = "how its files are turned (default: y,-z; Pix3D's voxel.mat: z,y)"
        add(f"--{side}-axes", default="y,-z", metavar="UP,FRONT", help=purpose)
    purpose = "use the arithmetic of Pix3D's own script, to compare with published results"
    add("--official", action="store_true", help=purpose)
    add("--threshold", type=float, help="for IoU (default: the best, as in the official script)")
    add("--seed", type=int, default=0, metavar="N", help="of the points (default: 0)")
    add("--out", type=Path, metavar="FILE", help="a Parquet file for each pair's scores")
    add("--json", action="store_true", help="print one object")


def _add_study_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("models", nargs=2, metavar="[NAME=]URI", help=_MODEL)
    add("--out", type=Path, default=Path("study.html"), metavar="FILE", help="default: %(default)s")
    add("--trials", type=int, default=40, metavar="N", help="default: %(default)s")
    add("--depth", action="store_true", help="complete depth maps, instead of reading images")
    _add_benchmark_options(command)


def _add_serve_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--port", type=int, metavar="N", help="Prefect's (default: 4200)")
    add("--mlflow-port", type=int, metavar="N", help="default: 5000, or any that is free")
    add("--meshes", dest="setting:meshes", metavar="DIR", help="the deployments' default")
    add("--schedule", metavar="CRON", help="when to rerun the dataset, in UTC, such as '0 3 * * *'")
    add("--retrain", action="store_true", help="then train and evaluate, if the dataset changed")
    add("--name", type=_plain, default="local", help="of the deployments (default: %(default)s)")
    _add_settings_options(command)


def _add_deploy_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    for pool in ("cpu", "gpu"):
        add(
            f"--{pool}-pool", type=_plain, default=pool, metavar="NAME", help="default: %(default)s"
        )
    add("--no-gpu", action="store_true", help="let the GPU pool's workers train without one")
    _add_settings_options(command)


def _names(text: str) -> list[str]:
    return [name.strip() for name in re.split("[,;]", text) if name.strip()]


def _plain(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise argparse.ArgumentTypeError("it may hold letters, digits, - and _")
    return name
