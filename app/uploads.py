"""What a request asks for, and the files that came with it."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.datastructures import FormData, UploadFile

from shapehd.errors import ShapeHDError
from shapehd.files.pairs import parse_box
from shapehd.images.arrays import check_upload
from shapehd.models.inference.depth_kinds import FileDepthKind
from shapehd.models.model import Model
from shapehd.models.shape import FACES, Frame, Shape

MAX_BYTES = 128_000_000
"""This is for a whole request."""

_FILE_FIELDS = ("image", "depth", "mask")


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")

    box: str | None = None
    """It is in the first file."""
    depth_kind: FileDepthKind | None = None
    focal_px: float | None = None
    format: str = "glb"
    frame: Frame = "world"
    height: float | None = None
    faces: int = FACES
    variants: int = 1
    seed: int = 0


@dataclass(frozen=True)
class Upload:
    images: list[Path]
    depths: list[Path]
    masks: list[Path]
    options: Options

    @classmethod
    def from_form(cls, form: FormData, folder: Path) -> Self:
        """Copy a form's files into `folder`, under names of our own."""
        files, fields = {name: list[Path]() for name in _FILE_FIELDS}, {}
        for name, value in form.multi_items():
            if isinstance(value, UploadFile) != (name in files):
                raise ShapeHDError(
                    "files go in the fields image, depth and mask, as in -F image=@a.jpg"
                )
            if isinstance(value, UploadFile):
                is_cloud = (value.filename or "").lower().endswith(".ply")
                path = folder / f"{name}-{len(files[name]) + 1}{'.ply' * is_cloud}"
                with path.open("wb") as copy:
                    shutil.copyfileobj(value.file, copy)
                check_upload(path, name)
                files[name].append(path)
            elif value.strip():
                fields[name] = value.strip()
        if bool(files["image"]) == bool(files["depth"]):
            raise ShapeHDError("send either an image or a depth map")
        try:
            return cls(
                files["image"], files["depth"], files["mask"], Options.model_validate(fields)
            )
        except ValidationError as error:
            fault = error.errors()[0]
            raise ShapeHDError(f"bad field {fault['loc'][0]}: {fault['msg']}") from error

    def shape(self, model: Model) -> Shape:
        options, files, masks = self.options, self.images or self.depths, self.masks or None
        boxes = [parse_box(options.box) if options.box else None, *[None] * (len(files) - 1)]
        if self.images:
            return model.reconstruct(files, masks, box=boxes)
        return model.complete(
            files, masks, box=boxes, kind=options.depth_kind, focal_px=options.focal_px
        )
