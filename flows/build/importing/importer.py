"""Reading one imported shape, and its views."""

import json
import posixpath
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from shapehd.errors import ShapeHDError
from shapehd.files.text import decode_text
from shapehd.flows.build.importing.listing import R2N2_VIEWS
from shapehd.flows.build.importing.registration import Observation, Registration
from shapehd.flows.build.importing.solids import Solid
from shapehd.geometry.cameras import IMAGE_SIZE, Camera, pixel_rays
from shapehd.images import Picture, border
from shapehd.meshes.digests import digest_of
from shapehd.meshes.layouts import Photo, Source
from shapehd.meshes.mesh import load_mesh
from shapehd.meshes.reader import Reader
from shapehd.meshes.sources import MESH_SUFFIXES
from shapehd.models.inference.depth_kinds import object_z_depth
from shapehd.models.inference.depth_segmentation import assumed_focal_px
from shapehd.models.inference.inputs import (
    object_region,
    read_box,
    read_depth,
    read_mask,
    read_photo,
    whitened,
)
from shapehd.store.shards import CAMERA_COLUMNS
from shapehd.store.view import Background, View
from shapehd.voxelize.files import load_grid
from shapehd.voxelize.rotate import grid_to_world

Imported = tuple[Camera, View, Background]

_R2N2_DISTANCE = 1.75
"""3D-R2N2's metadata gives each camera's distance as a fraction of this."""
_PLAIN_TOLERANCE = 12
"""A pixel belongs to a plain background if it is within this many 8-bit levels of it."""


class Importer:
    def __init__(self, reader: Reader, source: Source) -> None:
        self._reader, self._source = reader, source
        self.left_out: list[str] = []
        """Each view that cannot be used has its name and the reason."""

    @cached_property
    def solid(self) -> Solid:
        source = self._source
        if source.path.lower().endswith(MESH_SUFFIXES):
            declared_axes = not source.has_own_axes
            return Solid.from_mesh(
                load_mesh(self._reader, source.up, source.front, False, declared_axes=declared_axes)
            )
        grid = load_grid(self._file(source.path))
        return Solid.from_grid(grid_to_world(grid, source.up, source.front))

    def views(self) -> Iterator[Imported]:
        """Yield the views that can be used, of which there must be one."""
        layouts = {"pairs": self._pairs, "r2n2": self._r2n2, "export": self._export}
        listed = layouts[self._source.views]()
        for name, read in listed:
            try:
                yield read()
            except ShapeHDError as error:
                self.left_out.append(f"left out {name}: {error}")
        if len(self.left_out) == len(listed):
            raise ShapeHDError("; ".join(["it has no usable view", *self.left_out[:1]]))

    @cached_property
    def _registration(self) -> Registration:
        return Registration(self.solid)

    def _file(self, name: str) -> Path:
        """Return the path of a file under the root, and record it as an input of the shape."""
        tree, relative = (
            self._reader.tree,
            posixpath.relpath(f"/{name}", f"/{self._source.path}/.."),
        )
        entry = tree.find(name)
        self._reader.on_file(relative, entry and (entry.stamp, digest_of(tree, entry)))
        if entry is None:
            raise ShapeHDError(f"there is no file {name}")
        return tree.root / entry.name

    def _pairs(self) -> list[tuple[str, Callable[[], Imported]]]:
        return [(p.image or p.depth, partial(self._photo, p)) for p in self._source.photos]

    def _photo(self, photo: Photo, known: Camera | None = None) -> Imported:
        rgb, opaque = read_photo(self._file(photo.image)) if photo.image else (None, None)
        z_depth = read_depth(self._file(photo.depth)) if photo.depth else None
        if rgb is not None and z_depth is not None and z_depth.shape != rgb.shape[:2]:
            raise ShapeHDError("its depth map has another size")
        like = z_depth if rgb is None else rgb
        assert like is not None
        mask = read_mask(self._file(photo.mask), like) if photo.mask else opaque
        box = None if photo.box is None else read_box(photo.box, like)
        if z_depth is not None:
            focal_px = photo.focal_px or assumed_focal_px(*z_depth.shape)
            z_depth = object_z_depth(z_depth, None, mask, box, focal_px)
            mask = z_depth > 0 if mask is None else mask
        if rgb is not None and opaque is not None:
            rgb = whitened(rgb, opaque)
        region = object_region(_on_plain_background(like) if mask is None else mask, box)
        assert region is not None
        camera, view = self._registration.view(Observation(region, rgb, z_depth), known)
        return camera, view, "white" if np.median(border(view.rgb)) == 255 else "photo"

    def _r2n2(self) -> list[tuple[str, Callable[[], Imported]]]:
        folder = f"{R2N2_VIEWS}/{self._source.shape_id}/rendering"
        text = decode_text(self._file(f"{folder}/rendering_metadata.txt").read_bytes())
        try:
            rows = [[*map(float, line.split())] for line in text.splitlines() if line.strip()]
            cameras = [Camera.at_distance(r[0] % 360, r[1], _R2N2_DISTANCE * r[3]) for r in rows]
        except (ValueError, IndexError) as error:
            raise ShapeHDError(f"its rendering_metadata.txt is faulty: {error}") from error
        photos = [Photo(f"{folder}/{n:02}.png", "", "", None, None) for n in range(len(cameras))]
        return [(p.image, partial(self._photo, p, c)) for p, c in zip(photos, cameras, strict=True)]

    def _export(self) -> list[tuple[str, Callable[[], Imported]]]:
        folder, listed = self._source.shape_id, list[tuple[str, Callable[[], Imported]]]()
        try:
            index: dict[str, Any] = json.loads(self._file(f"{folder}/cameras.json").read_bytes())
            for row in index["views"]:
                camera = Camera(
                    **{name: float(row[name]) for name in CAMERA_COLUMNS if name in row}
                )
                stem, steps = f"{folder}/{row['view']:02}", float(index["depth_steps"])
                listed.append(
                    (stem, partial(self._exported, stem, camera, steps, row["background"]))
                )
        except (ValueError, LookupError, TypeError) as error:
            raise ShapeHDError(f"its cameras.json is faulty: {error}") from error
        return listed

    def _exported(
        self, stem: str, camera: Camera, steps: float, background: Background
    ) -> Imported:
        rgb, encoded = (
            read_photo(self._file(f"{stem}_{name}.png"))[0] for name in ("rgb", "normal")
        )
        z_depth = read_depth(self._file(f"{stem}_z_depth.png")) / np.float32(steps)
        if {rgb.shape[:2], encoded.shape[:2], z_depth.shape} != {(IMAGE_SIZE, IMAGE_SIZE)}:
            raise ShapeHDError(f"its images are not {IMAGE_SIZE} pixels a side")
        ray_depth = z_depth / pixel_rays(IMAGE_SIZE, IMAGE_SIZE, camera.intrinsics)[..., 2]
        normal = (encoded / np.float32(127.5) - 1) * (z_depth > 0)[..., None]
        view = View(rgb, ray_depth, normal, camera.intrinsics, camera.world_to_camera)
        return camera, view, background


def _on_plain_background(rgb: Picture) -> Bool[np.ndarray, "h w"]:
    color = np.median(border(rgb), axis=0).astype(np.int16)
    differs = np.abs(rgb - color).max(axis=2) > _PLAIN_TOLERANCE
    if border(differs).mean() > 0.1:
        raise ShapeHDError("its background is not plain, so it needs a mask")
    return differs
