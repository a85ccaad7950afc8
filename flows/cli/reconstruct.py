"""The command that turns photos or depth maps into shapes. It starts no server."""

import os
from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from shapehd import load_model
from shapehd.errors import ShapeHDError
from shapehd.files.outputs import OutputFolder
from shapehd.flows.cli.command import MODEL_HELP, OVERWRITE, WORKSPACE, command, flag, option
from shapehd.machine import starting_up
from shapehd.settings.arguments import add_device_option, given_settings

if TYPE_CHECKING:
    from shapehd.models.inference.file_pairs import InputFile


@command(
    "turn photos or depth maps into shapes",
    WORKSPACE,
    option("files", nargs="+", type=Path, metavar="FILE", help="a photo or depth map, or a folder"),
    option(
        "--out",
        default=".",
        help="a .glb .obj .ply .stl .binvox .npz or .png file, "
        "or a folder for one file each (default: this folder)",
    ),
    option("--format", metavar="SUFFIX", help="of the files in an --out folder (default: glb)"),
    OVERWRITE,
    option("--mask", type=Path, metavar="FILE", help="white on the object; or a folder of masks"),
    option("--box", metavar="L,T,R,B", help="the object's left, top, right and bottom, in pixels"),
    flag("--all", "save each object in a photo, as NAME-1, NAME-2 ..., not only the main one"),
    flag("--refine", "fit the shape to its own sketch, as MarrNet does"),
    flag("--depth", "the files are depth maps: 16-bit PNG, TIFF, EXR, PFM, .npy or .npz"),
    option(
        "--depth-kind",
        choices=("z", "ray", "relative", "disparity"),
        help="z, as scanners give (default); ray, from the camera's centre; relative, stretched to "
        "the file's range; or disparity, as Depth Anything and MiDaS save it",
    ),
    option("--focal", type=float, metavar="PIXELS", help="the depth camera's focal length"),
    option("--model", metavar="MODEL", help=f"{MODEL_HELP} (default: the newest)"),
    add_device_option,
)
def reconstruct(arguments: Namespace) -> None:
    """Save a shape for each file, and print its path. One bad file does not stop the others."""
    if not arguments.depth and (arguments.depth_kind or arguments.focal is not None):
        raise ShapeHDError("--depth-kind and --focal go with --depth")
    from shapehd.files.pairs import parse_box
    from shapehd.models.inference.file_pairs import list_inputs

    out = Path(arguments.out)
    is_folder = arguments.out.endswith(("/", os.sep)) or out.is_dir() or not out.suffix
    is_picked = arguments.depth or arguments.box or arguments.mask
    if arguments.all and (is_picked or not is_folder):
        raise ShapeHDError("--all needs a folder for --out, and no --depth, --box or --mask")
    listing = list_inputs(arguments.files, arguments.depth, arguments.mask)
    inputs, box = listing.inputs, arguments.box and parse_box(arguments.box)
    outputs = OutputFolder(out) if is_folder else None

    def check_replaceable(paths: list[Path]) -> None:
        if outputs and not arguments.overwrite:
            outputs.check_replaceable(paths, "name another --out, or give --overwrite")

    with starting_up():
        targets = _targets(inputs, out, is_folder, arguments.format)
        if not arguments.all:
            check_replaceable(targets)
        from shapehd.models.device import caching_allocations
        from shapehd.models.model import NO_OBJECT
        from shapehd.models.shape import LOW_CONFIDENCE
        from shapehd.models.storage.catalogue import describe
        from shapehd.progress import say
        from shapehd.workspace import Workspace

        workspace, device = Workspace(arguments.workspace), given_settings(arguments).get("device")
        source = arguments.model or arguments.workspace
        model = load_model(source, workspace=workspace.root, device=device or "auto")
    hint = "" if arguments.model else " (the champion is --model models:/shapehd@champion)"
    say(f"Using {describe(model.origin['id'], arguments.model, workspace)}{hint}")
    complete = partial(model.complete, kind=arguments.depth_kind, focal_px=arguments.focal)
    predict = complete if arguments.depth else model.reconstruct
    # Photos among depth maps are named, but they are not what was asked for.
    failures = unread = 0 if arguments.depth else len(listing.unread)
    for path, reason in listing.unread.items():
        say(f"skipped {path}: {reason}")
    if others := listing.companions:
        named = ", ".join(map(str, others[:3])) + ", ..." * (len(others) > 3)
        say(f"{len(others)} files go with the inputs, as masks or other maps of them: {named}")

    def save_shapes(file: "InputFile", target: Path) -> None:
        boxes = {target: box}
        if arguments.all:
            found = enumerate(model.find_objects(file.path), 1)
            boxes = {target.with_stem(f"{target.stem}-{number}"): own for number, own in found}
            if not boxes:
                raise ShapeHDError(NO_OBJECT)
            _check_unread(list(boxes), inputs)
            check_replaceable(list(boxes))
        for path, own in boxes.items():
            shape = predict(
                file.path, None if arguments.all else file.mask, box=own, refine=arguments.refine
            )
            shape.save(path)
            if outputs:
                outputs.record(path)
            print(path)
            if shape.confidence < LOW_CONFIDENCE:
                say(f"The confidence in {path} is low, at {shape.confidence:.2f}: it may be wrong")

    with caching_allocations() if arguments.refine else nullcontext():
        for file, target in zip(inputs, targets, strict=True):
            try:
                save_shapes(file, target)
            except ShapeHDError as error:
                if len(inputs) == 1:
                    raise
                say(f"skipped {file.path}: {error}")
                failures += 1
    if failures:
        raise ShapeHDError(f"{failures} of {len(inputs) + unread} files gave no shape")


def _targets(inputs: list["InputFile"], out: Path, is_folder: bool, kind: str | None) -> list[Path]:
    from shapehd.models.shape import check_suffix

    if is_folder:
        suffix = check_suffix(Path(f"NAME.{(kind or 'glb').lstrip('.')}"))
        targets = [out / file.name.with_suffix(suffix) for file in inputs]
    else:
        if check_suffix(out) != f".{(kind or out.suffix).lstrip('.').lower()}":
            raise ShapeHDError(f"--format {kind} does not suit --out {out}")
        targets = [out] * len(inputs)
    if len(set(targets)) < len(inputs):
        raise ShapeHDError("several files need a folder for --out, and names that differ")
    _check_unread(targets, inputs)
    return targets


def _check_unread(targets: list[Path], inputs: list["InputFile"]) -> None:
    read = {path.resolve() for file in inputs for path in (file.path, file.mask) if path}
    for target in targets:
        if target.resolve() in read:
            raise ShapeHDError(f"--out would overwrite the input {target}")
