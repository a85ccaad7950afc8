"""The frame in which a shape network predicts: ShapeHD's world frame, or MarrNet's viewer frame."""

import numpy as np
from jaxtyping import Float, UInt8

from shapehd.config import NetworkConfig
from shapehd.errors import ShapeHDError
from shapehd.geometry.cameras import world_to_viewer
from shapehd.models.networks.subgrid import Subgrid
from shapehd.voxelize.rotate import rotate_grid

Bits = UInt8[np.ndarray, "128 128 16"]
Pose = Float[np.ndarray, "4 4"]
Occupancy = Float[np.ndarray, "128 128 128"]


class WorldFrame:
    camera_angles: tuple[float, float] | None = None
    """The azimuth and elevation from which every input sees the grid, if they are fixed."""

    def target(self, bits: Bits, world_to_camera: Pose, mirror: bool, cells: Subgrid) -> np.ndarray:
        """Return the true occupancy that a network should predict for a view, or its mirror."""
        x, y, z = cells.slices
        return np.unpackbits(bits[:: -1 if mirror else 1][x, y], axis=2)[..., z]

    def to_world(self, occupancy: Occupancy, to_viewer: np.ndarray | None) -> Occupancy:
        """Rotate a prediction into the world frame, given the view's true rotation."""
        return occupancy


class ViewerFrame:
    camera_angles = (0.0, 0.0)

    def target(self, bits: Bits, world_to_camera: Pose, mirror: bool, cells: Subgrid) -> np.ndarray:
        rotation = world_to_viewer(world_to_camera)
        rotation[0] *= -1 if mirror else 1
        return rotate_grid(np.unpackbits(bits, axis=2), rotation, *cells)

    def to_world(self, occupancy: Occupancy, to_viewer: np.ndarray | None) -> Occupancy:
        if to_viewer is None:
            raise ShapeHDError("a viewer-frame model needs poses, and this benchmark gives none")
        return rotate_grid(occupancy, to_viewer.T)


def output_frame(config: NetworkConfig) -> WorldFrame | ViewerFrame:
    return WorldFrame() if config.frame == "world" else ViewerFrame()
