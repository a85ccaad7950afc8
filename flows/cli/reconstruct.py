"""The command that turns photos or depth maps into shapes. It starts no server."""

import re
from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from shapehd import load_model
from shapehd.errors import ShapeHDError
from shapehd.flows.cli.command import MODEL_HELP, OVERWRITE, WORKSPACE, command, flag, option
from shapehd.machine import starting_up
from shapehd.models.inference.file_pairs import DEPTH_MAPS, PHOTOS, InputFile, list_inputs
from shapehd.outputs import OutputFolder
from shapehd.settings.arguments import add_device_option, given_settings


@command(
    "turn photos or depth maps into shapes",
    WORKSPACE,
    option("files", nargs="+", type=Path, metavar="FILE", help="a photo or depth map, or a folder"),
    option(
        "--out",
        type=Path,
        default=Path(),
        help="a .glb .obj .ply .stl .binvox .npz or .png file, "
        "or a folder for one file each (default: this folder)",
    ),
    option("--format", metavar="SUFFIX", help="of the files in an --out folder (default: glb)"),
    OVERWRITE,
    option("--mask", type=Path, metavar="FILE", help="white on the object; or a folder of masks"),
    option("--box", metavar="L,T,R,B", help="the object's left, top, right and bottom, in pixels"),
    flag("--refine", "fit the shape to its own sketch, as MarrNet does"),
    flag("--depth", "the files are depth maps: 16-bit PNG, EXR or .npy"),
    option("--depth-kind", choices=("z", "ray"), help="z, as scanners give (default), or ray"),
    option("--focal", type=float, metavar="PIXELS", help="the depth camera's focal length"),
    option("--model", metavar="MODEL", help=f"{MODEL_HELP} (default: the newest)"),
    add_device_option,
)
def reconstruct(arguments: Namespace) -> None:
    """Save a shape for each file, and print its path. One bad file does not stop the others."""
    if not arguments.depth and (arguments.depth_kind or arguments.focal is not None):
        raise ShapeHDError("--depth-kind and --focal go with --depth")
    suffixes, out = DEPTH_MAPS if arguments.depth else PHOTOS, arguments.out
    inputs = [i for path in arguments.files for i in list_inputs(path, suffixes, arguments.mask)]
    box, outputs = (
        arguments.box and _box(arguments.box),
        OutputFolder(out) if _is_folder(out) else None,
    )
    with starting_up():
        targets = _targets(inputs, out, arguments.format)
        if outputs and not arguments.overwrite:
            outputs.check_replaceable(targets, "name another --out, or give --overwrite")
        from shapehd.models.device import caching_allocations
        from shapehd.models.storage.catalogue import describe
        from shapehd.progress import say
        from shapehd.workspace import Workspace

        workspace, device = Workspace(arguments.workspace), given_settings(arguments).get("device")
        source = arguments.model or arguments.workspace
        model = load_model(source, workspace=workspace.root, device=device or "auto")
    hint = "" if arguments.model else " (the champion is --model models:/shapehd@champion)"
    say(f"Using {describe(model.origin['id'], arguments.model, workspace)}{hint}")
    complete = partial(model.complete, kind=arguments.depth_kind or "z", focal_px=arguments.focal)
    predict, failures = complete if arguments.depth else model.reconstruct, 0
    with caching_allocations() if arguments.refine else nullcontext():
        for file, target in zip(inputs, targets, strict=True):
            try:
                predict(file.path, file.mask, box=box, refine=arguments.refine).save(target)
            except ShapeHDError as error:
                if len(inputs) == 1:
                    raise
                say(f"skipped {file.path}: {error}")
                failures += 1
            else:
                if outputs:
                    outputs.record(target)
                print(target)
    if failures:
        raise ShapeHDError(f"{failures} of {len(inputs)} files gave no shape")


def _box(text: str) -> tuple[float, float, float, float]:
    try:
        left, top, right, bottom = map(float, re.split(r"[,;\s]+", text.strip("[]() ")))
    except ValueError:
        raise ShapeHDError(f"--box takes LEFT,TOP,RIGHT,BOTTOM in pixels, not {text!r}") from None
    return left, top, right, bottom


def _is_folder(out: Path) -> bool:
    return out.is_dir() or not out.suffix


def _targets(inputs: list[InputFile], out: Path, kind: str | None) -> list[Path]:
    from shapehd.models.shape import check_suffix

    if _is_folder(out):
        suffix = check_suffix(Path(f"NAME.{(kind or 'glb').lstrip('.')}"))
        targets = [out / file.name.with_suffix(suffix) for file in inputs]
    else:
        if check_suffix(out) != f".{(kind or out.suffix).lstrip('.').lower()}":
            raise ShapeHDError(f"--format {kind} does not suit --out {out}")
        targets = [out] * len(inputs)
    if len(set(targets)) < len(inputs):
        raise ShapeHDError("several files need a folder for --out, and names that differ")
    read = {path.resolve() for file in inputs for path in (file.path, file.mask) if path}
    for target in targets:
        if target.resolve() in read:
            raise ShapeHDError(f"--out would overwrite the input {target}")
    return targets
