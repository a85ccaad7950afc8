"""A predicted shape, and the files that it can be saved as.

The wrapper that is stored with every registered version imports this module by its name.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from jaxtyping import Float
from PIL import Image
from torch import Tensor

from shapehd.errors import ShapeHDError
from shapehd.files import replacing
from shapehd.geometry.frames import GRID_SIZE
from shapehd.images import Picture, titled_sheet
from shapehd.images.sketches import draw_sketch
from shapehd.models.inference.coloring import vertex_colors
from shapehd.models.inference.input_views import InputCamera
from shapehd.models.inference.meshing import SurfaceMesh, surface_mesh
from shapehd.models.preprocess import image_input
from shapehd.voxelize.files import write_binvox
from shapehd.voxelize.picture import draw_grid, shade_grid
from shapehd.voxelize.surface import surface_level

Frame = Literal["world", "camera", "asset"]

MESH_SUFFIXES = (".glb", ".obj", ".ply", ".stl")
SUFFIXES = (*MESH_SUFFIXES, ".binvox", ".npz", ".png")
LOW_CONFIDENCE = 0.45
FACES, MIN_FACES = 5000, 100
MAX_VARIANTS = 32

_OVERLAY_SIZE, _OVERLAY_OPACITY = 256, 0.7


@dataclass(frozen=True)
class Shape:
    occupancy: Float[np.ndarray, "128 128 128"] = field(repr=False)
    """The probability that each cell of the grid is inside the object."""
    level: float
    """The occupancy at which the model's surfaces are drawn."""
    sketch: Float[np.ndarray, "5 s s"] | None = field(repr=False)
    """What the shape network saw, laid out as in `preprocess`. A direct model has none."""
    photo: Picture | None = field(repr=False)
    find_camera: Callable[[], InputCamera | None] = field(default=lambda: None, repr=False)
    """A network that does not lift has to search for the pose, so this waits until it is asked."""
    estimate_confidence: float | None = field(default=None, repr=False)
    """That of the blurry estimate, if a prior made this shape from one."""
    sample: Callable[[int], Iterator[Tensor]] | None = field(default=None, repr=False)
    """From a seed, it yields the occupancies of other plausible shapes."""

    @property
    def surface_level(self) -> float:
        return surface_level(self.occupancy, self.level)

    @cached_property
    def confidence(self) -> float:
        """From 0 to 1. A higher one means a lower expected error."""
        if self.estimate_confidence is None:
            return blur_confidence(self.occupancy, self.level)
        return self.estimate_confidence

    @property
    def to_camera(self) -> Float[np.ndarray, "4 4"]:
        """The similarity from the world frame to the input's camera, in a depth map's own unit."""
        return self._required_camera().to_camera

    @property
    def intrinsics(self) -> Float[np.ndarray, "3 3"]:
        """The camera matrix that goes with `to_camera`. For a photo it is a guess."""
        return self._required_camera().intrinsics

    def variants(self, count: int, seed: int = 0) -> list["Shape"]:
        """Return this shape and `count - 1` others, which differ where the view leaves room."""
        check_variants(count)
        if count == 1:
            return [self]
        if self.sample is None:
            raise ShapeHDError("this model has no denoiser, so it gives one shape and no variants")
        others = islice(self.sample(seed), count - 1)
        return [self, *(replace(self, occupancy=other.numpy()) for other in others)]

    def mesh(
        self, frame: Frame = "world", height: float | None = None, faces: int = FACES
    ) -> SurfaceMesh:
        """Return the closed surface without crumbs, with the photo's colours if there is one."""
        check_mesh_options(frame, height, faces)
        mesh = surface_mesh(self.occupancy, self.surface_level, faces)
        if not len(mesh.faces):
            raise ShapeHDError("the shape is empty")
        if self.photo is not None and self.sketch is not None and self._camera:
            seen = self.photo, self.sketch[4], self._camera
            colors = vertex_colors(mesh, self.occupancy, self.surface_level, *seen)
            mesh = mesh._replace(colors=colors)
        if frame == "asset":
            low, high = mesh.vertices[:, 1].min(), mesh.vertices[:, 1].max()
            scale = 1 if height is None else height / (high - low)
            return mesh._replace(vertices=(mesh.vertices - (0, low, 0)) * (-scale, scale, -scale))
        return mesh.transformed(self.to_camera) if frame == "camera" else mesh

    def sketch_pictures(self) -> dict[str, Picture]:
        return {} if self.sketch is None else draw_sketch(self.sketch)

    def overlay(self) -> Picture:
        """Draw the shape over the input's crop, as the input's camera sees it."""
        _, _, crop, projection = self._required_camera()
        if self.photo is None:
            depth = Image.fromarray(self.sketch_pictures()["depth"])
            below = np.array(depth.resize((_OVERLAY_SIZE,) * 2), np.float32)
        else:
            below = (
                image_input(self.photo, crop, _OVERLAY_SIZE).permute(1, 2, 0).numpy() + 1
            ) * 127.5
        projection = projection * [[_OVERLAY_SIZE], [_OVERLAY_SIZE], [1]]
        hit, colors = shade_grid(self.occupancy, self.surface_level, projection, _OVERLAY_SIZE)
        below[hit] += _OVERLAY_OPACITY * (colors - below[hit])
        return below.astype(np.uint8)

    def save(
        self,
        path: str | Path,
        frame: Frame = "world",
        height: float | None = None,
        faces: int = FACES,
    ) -> None:
        """Write a mesh, a grid or a picture, as the file's suffix says. Options are for meshes."""
        suffix = check_suffix(Path(path), frame)
        check_mesh_options(frame, height, faces)
        with replacing(Path(path)) as partial:
            if suffix == ".npz":
                with partial.open("wb") as file:
                    np.savez_compressed(file, occupancy=self.occupancy, level=self.surface_level)
            elif suffix == ".binvox":
                write_binvox(partial, self.occupancy > self.surface_level)
            elif suffix == ".png":
                columns = {} if self.photo is None else {"input": self.photo}
                columns |= {"overlay": self.overlay()} if self._camera else {}
                columns |= self.sketch_pictures()
                for side, azimuth in {"front": 40, "side": 90, "back": 220}.items():
                    columns[side] = draw_grid(self.occupancy, self.surface_level, azimuth)
                titled_sheet([columns]).save(partial)
            else:
                self.mesh(frame, height, faces).write(partial, suffix)

    @cached_property
    def _camera(self) -> InputCamera | None:
        return self.find_camera()

    def _required_camera(self) -> InputCamera:
        if self._camera is None:
            raise ShapeHDError("this model is direct: it has no sketch, and so finds no camera")
        return self._camera


def blur_confidence(occupancy: Float[np.ndarray, "n n n"], level: float) -> float:
    """Return exp(-w), where w is the width of the blur around the surface, in cells of 128^3.

    That width is the occupancies' total variance over the surface's area.
    """
    solid = occupancy > surface_level(occupancy, level)
    area = sum(np.count_nonzero(np.diff(solid, axis=axis)) for axis in range(3))
    variance = (occupancy * (1 - occupancy)).sum() * GRID_SIZE / len(occupancy)
    return float(np.exp(-variance / area)) if area else 0


def format_suffix(name: str) -> str:
    if (suffix := f".{name.lower().lstrip('.')}") not in SUFFIXES:
        raise ShapeHDError(f"the format is one of {' '.join(SUFFIXES)}, not {name!r}")
    return suffix


def check_suffix(path: Path, frame: str = "world") -> str:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise ShapeHDError(f"cannot save {path}: its name must end in one of {' '.join(SUFFIXES)}")
    if frame != "world" and suffix not in MESH_SUFFIXES:
        raise ShapeHDError(f"a {suffix} file is in the world frame: only a mesh can be in another")
    return suffix


def check_variants(count: int) -> None:
    if not 1 <= count <= MAX_VARIANTS:
        raise ShapeHDError(f"the number of variants is from 1 to {MAX_VARIANTS}, not {count}")


def check_mesh_options(frame: str, height: float | None, faces: int) -> None:
    if frame not in get_args(Frame):
        raise ShapeHDError(f"the frame is one of {', '.join(get_args(Frame))}, not {frame!r}")
    if height is not None and frame != "asset":
        raise ShapeHDError("a height goes with the asset frame")
    if height is not None and not 0 < height < np.inf:
        raise ShapeHDError(f"the height must be a positive number of metres, not {height}")
    if faces and faces < MIN_FACES:
        raise ShapeHDError(f"a mesh has at least {MIN_FACES} faces, or with 0 all; not {faces}")
