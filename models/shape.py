"""A predicted shape, and the files that it can be saved as.

The wrapper that is stored with every registered version imports this module by its name.
"""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Float

from shapehd.errors import ShapeHDError
from shapehd.files import replacing
from shapehd.images import Picture, titled_sheet
from shapehd.voxelize.files import write_binvox
from shapehd.voxelize.picture import draw_grid
from shapehd.voxelize.surface import world_mesh

SUFFIXES = (".glb", ".obj", ".ply", ".stl", ".binvox", ".npz", ".png")
LOW_CONFIDENCE = 0.45


@dataclass(frozen=True)
class Shape:
    occupancy: Float[np.ndarray, "128 128 128"] = field(repr=False)
    """The probability that each cell of the grid is inside the object."""
    level: float
    """The occupancy at which the model's surfaces are drawn."""
    sketch: Float[np.ndarray, "5 s s"] | None = field(repr=False)
    """What the shape network saw, laid out as in `preprocess`. A direct model has none."""
    photo: Picture | None = field(repr=False)

    @property
    def surface_level(self) -> float:
        """`level`, or lower if this shape's occupancy is so low that little would be left."""
        return min(self.level, 0.6 * float(self.occupancy.max()))

    @cached_property
    def confidence(self) -> float:
        """From 0 to 1. It is exp(-w), where w is the width of the blur around the surface.

        That width, in voxels, is the occupancies' total variance over the surface's area.
        """
        solid = self.occupancy > self.surface_level
        area = sum(np.count_nonzero(np.diff(solid, axis=axis)) for axis in range(3))
        variance = (self.occupancy * (1 - self.occupancy)).sum()
        return float(np.exp(-variance / area)) if area else 0

    def sketch_pictures(self) -> dict[str, Picture]:
        return {} if self.sketch is None else draw_sketch(self.sketch)

    def save(self, path: str | Path) -> None:
        """Write a mesh in the world frame, a grid or a picture, as the file's suffix says."""
        suffix = check_suffix(Path(path))
        with replacing(Path(path)) as partial:
            if suffix == ".npz":
                with partial.open("wb") as file:
                    np.savez_compressed(file, occupancy=self.occupancy, level=self.surface_level)
            elif suffix == ".binvox":
                write_binvox(partial, self.occupancy > self.surface_level)
            elif suffix == ".png":
                columns = {} if self.photo is None else {"input": self.photo}
                columns |= self.sketch_pictures()
                for side, azimuth in {"front": 40, "side": 90, "back": 220}.items():
                    columns[side] = draw_grid(self.occupancy, self.surface_level, azimuth)
                titled_sheet([columns]).save(partial)
            else:
                import trimesh  # A host that only trains need not have it.

                mesh = trimesh.Trimesh(
                    *world_mesh(self.occupancy, self.surface_level), process=False
                )
                mesh.export(partial, suffix[1:])


def check_suffix(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise ShapeHDError(f"cannot save {path}: its name must end in one of {' '.join(SUFFIXES)}")
    return suffix


def draw_sketch(sketch: Float[np.ndarray, "5 s s"]) -> dict[str, Picture]:
    """Return pictures of the depth (near is bright), the normals and the silhouette, on white."""
    silhouette = sketch[4:]
    shade = 0.45 * silhouette - 0.3 * sketch[:1]
    normals = (silhouette + sketch[1:4] * np.reshape([1, -1, -1], (3, 1, 1))) / 2
    layers = {"depth": shade, "normals": normals, "silhouette": 0}
    white = np.ones_like(normals) - silhouette
    return {
        title: (255 * (layer + white).clip(0, 1)).astype(np.uint8).transpose(1, 2, 0)
        for title, layer in layers.items()
    }
