"""The command that turns photos or depth maps into shapes. It starts no server."""

import os
from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from shapehd.errors import ShapeHDError
from shapehd.files.outputs import OutputFolder
from shapehd.flows.cli.command import OVERWRITE, WORKSPACE, command, flag, option
from shapehd.flows.cli.model_choice import add_model_options, chosen_model
from shapehd.machine import starting_up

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
    flag("--together", "the files are views of one object, and give one shape"),
    option(
        "--variants", type=int, metavar="N", help="save N plausible shapes, as NAME, NAME-v2 ..."
    ),
    option("--seed", type=int, default=0, help="of the variants (default: 0)"),
    option(
        "--frame",
        choices=("world", "camera", "asset"),
        default="world",
        help="world: centred, facing -Z (default); camera: where the input's camera saw it; "
        "asset: standing on y = 0, facing +Z, as glTF viewers expect",
    ),
    option("--height", type=float, metavar="METRES", help="of the mesh, in the asset frame"),
    option("--faces", type=int, metavar="N", help="the most in a mesh (default: 5000; 0 for all)"),
    flag("--refine", "fit the shape to its own sketch, as MarrNet does"),
    flag(
        "--depth",
        "the files are depth maps: 16-bit PNG, TIFF, EXR, PFM, .npy, .npz; or .ply points",
    ),
    option(
        "--depth-kind",
        choices=("z", "ray", "relative", "disparity"),
        help="z, as scanners give (default); ray, from the camera's centre; relative, stretched to "
        "the file's range; or disparity, as Depth Anything and MiDaS save it",
    ),
    option("--focal", type=float, metavar="PIXELS", help="the depth camera's focal length"),
    add_model_options,
)
def reconstruct(arguments: Namespace) -> None:
    """Save a shape for each file, and print its path. One bad file does not stop the others."""
    arguments.depth |= all(path.suffix.lower() == ".ply" for path in arguments.files)
    if not arguments.depth and (arguments.depth_kind or arguments.focal is not None):
        raise ShapeHDError("--depth-kind and --focal go with --depth")
    from shapehd.files.pairs import parse_box
    from shapehd.models.inference.file_pairs import list_inputs
    from shapehd.progress import say

    out = Path(arguments.out)
    is_folder = arguments.out.endswith(("/", os.sep)) or out.is_dir() or not out.suffix
    is_picked = arguments.depth or arguments.box or arguments.mask or arguments.together
    if arguments.all and (is_picked or not is_folder):
        raise ShapeHDError(
            "--all needs a folder for --out, and no --depth, --box, --mask or --together"
        )
    listing = list_inputs(arguments.files, arguments.depth, arguments.mask)
    inputs, box = listing.inputs, arguments.box and parse_box(arguments.box)
    objects = [inputs] if arguments.together else [[file] for file in inputs]
    outputs = OutputFolder(out if is_folder else out.parent)

    def variant_paths(target: Path) -> list[Path]:
        """Return the files of a shape's variants, once it is sure that they may be written."""
        numbers = range(2, variants + 1)
        paths = [target, *(target.with_stem(f"{target.stem}-v{number}") for number in numbers)]
        _check_unread(paths, inputs)
        if not arguments.overwrite:
            unnamed = [path for path in paths if path != out]
            outputs.check_replaceable(unnamed, "name another --out, or give --overwrite")
        return paths

    with starting_up():
        from shapehd.models.device import caching_allocations
        from shapehd.models.model import NO_OBJECT
        from shapehd.models.shape import FACES, LOW_CONFIDENCE, check_mesh_options, check_variants

        faces = FACES if arguments.faces is None else arguments.faces
        check_mesh_options(arguments.frame, arguments.height, faces)
        check_variants(variants := 1 if arguments.variants is None else arguments.variants)
        targets = _targets([views[0] for views in objects], out, is_folder, arguments)
        if not arguments.all:
            _check_distinct([path for target in targets for path in variant_paths(target)])
        if not any(file.path.exists() for file in inputs):
            raise ShapeHDError(f"{inputs[0].path} does not exist")
        model = chosen_model(arguments)
    complete = partial(model.complete, kind=arguments.depth_kind, focal_px=arguments.focal)
    predict = complete if arguments.depth else model.reconstruct
    # Photos among depth maps are named, but they are not what was asked for.
    failures = unread = 0 if arguments.depth else len(listing.unread)
    for path, reason in listing.unread.items():
        say(f"skipped {path}: {reason}")
    if others := listing.companions:
        named = ", ".join(map(str, others[:3])) + ", ..." * (len(others) > 3)
        say(f"{len(others)} files go with the inputs, as masks or other maps of them: {named}")

    def save_shapes(views: list["InputFile"], target: Path) -> None:
        files, boxes = [file.path for file in views], {target: box}
        masks = None if arguments.all else [file.mask for file in views]
        if arguments.all:
            found = enumerate(model.find_objects(files[0]), 1)
            boxes = {target.with_stem(f"{target.stem}-{number}"): own for number, own in found}
            if not boxes:
                raise ShapeHDError(NO_OBJECT)
        for paths, own in [(variant_paths(path), own) for path, own in boxes.items()]:
            shape = predict(files, masks, box=own, refine=arguments.refine)
            for path, variant in zip(paths, shape.variants(variants, arguments.seed), strict=True):
                variant.save(path, arguments.frame, arguments.height, faces)
                if path != out:
                    outputs.record(path)
                print(path)
            if (confidence := shape.confidence) < LOW_CONFIDENCE:
                say(f"The confidence in {paths[0]} is low, at {confidence:.2f}: it may be wrong")

    with caching_allocations() if arguments.refine else nullcontext():
        for views, target in zip(objects, targets, strict=True):
            try:
                save_shapes(views, target)
            except ShapeHDError as error:
                if len(objects) == 1:
                    raise
                say(f"skipped {views[0].path}: {error}")
                failures += 1
    if failures:
        raise ShapeHDError(f"{failures} of {len(inputs) + unread} files gave no shape")


def _targets(
    inputs: list["InputFile"], out: Path, is_folder: bool, arguments: Namespace
) -> list[Path]:
    from shapehd.models.shape import check_suffix

    kind, frame = arguments.format, arguments.frame
    if is_folder:
        suffix = check_suffix(Path(f"NAME.{(kind or 'glb').lstrip('.')}"), frame)
        targets = [out / file.name.with_suffix(suffix) for file in inputs]
    else:
        if check_suffix(out, frame) != f".{(kind or out.suffix).lstrip('.').lower()}":
            raise ShapeHDError(f"--format {kind} does not suit --out {out}")
        targets = [out] * len(inputs)
    _check_distinct(targets)
    return targets


def _check_distinct(targets: list[Path]) -> None:
    if len(set(targets)) < len(targets):
        raise ShapeHDError("several files need a folder for --out, and names that differ")


def _check_unread(targets: list[Path], inputs: list["InputFile"]) -> None:
    read = {path.resolve() for file in inputs for path in (file.path, file.mask) if path}
    for target in targets:
        if target.resolve() in read:
            raise ShapeHDError(f"--out would overwrite the input {target}")
