"""The `reconstruct` command. It is no flow, and starts no server."""

from argparse import Namespace
from pathlib import Path

from shapehd import load_model
from shapehd.errors import ShapeHDError
from shapehd.models.preprocess import DepthKind
from shapehd.models.shape import check_suffix
from shapehd.progress import say


def reconstruct(arguments: Namespace) -> None:
    """Save a shape for each file, and print its path. One bad file does not stop the others."""
    files: list[Path] = arguments.files
    targets = _targets(files, arguments.out, arguments.mask)
    if not arguments.depth and (arguments.depth_kind or arguments.focal):
        raise ShapeHDError("--depth-kind and --focal go with --depth")
    kind: DepthKind = arguments.depth_kind or "z"

    model = load_model(arguments.model or arguments.workspace, workspace=arguments.workspace)
    failures = 0
    for file, target in zip(files, targets, strict=True):
        try:
            if arguments.depth:
                shape = model.complete(file, arguments.mask, kind=kind, focal_px=arguments.focal)
            else:
                shape = model.reconstruct(file, arguments.mask)
        except ShapeHDError as error:
            if len(files) == 1:
                raise
            say(f"skipped {file}: {error}")
            failures += 1
        else:
            shape.save(target)
            print(target)
    if failures:
        raise ShapeHDError(f"{failures} of {len(files)} files gave no shape")


def _targets(files: list[Path], out: Path, mask: Path | None) -> list[Path]:
    if out.is_dir() or not out.suffix:
        targets = [out / f"{file.stem}.glb" for file in files]
    else:
        check_suffix(out)
        targets = [out] * len(files)
    if len(set(targets)) < len(files):
        raise ShapeHDError("several files need a folder for --out, and names that differ")
    inputs = {path.resolve() for path in [*files, mask] if path}
    for target in targets:
        if target.resolve() in inputs:
            raise ShapeHDError(f"--out would overwrite the input {target}")
    return targets
