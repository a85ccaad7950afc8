"""The command line's grammar. It imports little, so that `--help` is instant."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from shapehd import DEFAULT_WORKSPACE, open_dataset
from shapehd.errors import ShapeHDError

_FLOWS = {
    "run": "every flow in order; with no MESHES, on built-in sample shapes",
    "dataset": "render and voxelize",
    "render": "render each mesh's views",
    "voxelize": "turn each mesh into a solid 128^3 grid",
    "check": "prove that images, cameras and grids agree, and draw a contact sheet",
    "train": "train one stage, or all four in order",
    "evaluate": "score the newest model, report on it and register it",
}


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    # The libraries' own chatter, and their tracebacks of errors that are reported below.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    try:
        if arguments.command == "reconstruct":
            from shapehd.flows.reconstruct import reconstruct

            reconstruct(arguments)
        elif arguments.command == "export":
            from shapehd.flows.export import export

            data = open_dataset(arguments.workspace)
            count = export(data, arguments.out, arguments.names, arguments.only)
            print(f"{count} shapes in {arguments.out}")
        else:
            from shapehd.flows.commands import run_flow_command

            run_flow_command(arguments)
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

    def add_command(name: str, purpose: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose)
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
        _add_flow_options(add_command(name, purpose), name)
    _add_reconstruct_options(add_command("reconstruct", "turn photos or depth maps into shapes"))
    add = add_command("export", "write the dataset as PNG, JSON and binvox files").add_argument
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
    if name in ("run", "evaluate"):
        command.add_argument("--json", action="store_true", help="print the summary rows as JSON")
        command.add_argument("--refine", action="store_true", help="also score refined shapes")
    if name not in ("train", "evaluate"):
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
    setting(
        "--preset",
        "preset",
        "NAME",
        "demo (minutes), cpu (about an hour) or paper; "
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
    add("--model", metavar="URI", help="a weights folder or a models:/ address (default: newest)")
