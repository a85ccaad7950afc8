"""MarrNet's refinement: fitting one shape to its own sketch, with the decoder frozen.

The paper tunes the encoder on the image. All that this can change is the image's code, so the code
is tuned directly, and no weight is touched.
"""

from collections.abc import Callable

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from shapehd.geometry.cameras import DISTANCE, world_to_camera
from shapehd.geometry.frames import GRID_SIZE
from shapehd.models.lifting.similarity import centres
from shapehd.models.preprocess import DEPTH_GAIN
from shapehd.models.refinement.losses import depth_loss, normal_loss
from shapehd.models.refinement.pose_search import Pose

STEPS = 40

_RAYS = 64
"""The rays across the crop, each way."""
_POSE_EVALUATIONS = 120
# These were chosen on validation shapes.
_LEARNING_RATE = 0.02
"""It is relative to the code's root mean square."""
_FREE_WEIGHT = 0.6
_NORMAL_WEIGHT = 0.25
_CODE_PENALTY = 2.5
"""The weight of an L2 pull to the first code, which knows the hidden side better."""


class ReprojectionLoss:
    """The losses of a grid against a sketch.

    The paper's camera is orthographic and looks along the grid. Here the grid is sampled along the
    perspective rays of any pose, a cell apart, which gives a volume that the paper's formulas fit.
    """

    def __init__(self, sketch: Float[Tensor, "5 s s"], pose: Pose, count: int = _RAYS) -> None:
        # Point sampling, since averaging would put surfaces in mid-air at every depth edge.
        maps = functional.interpolate(sketch[None], count, mode="bilinear")[0]
        silhouette = maps[4]
        normalised_depth, *normal = maps[:4] / silhouette.clamp(min=1e-6)
        across = pose.width * centres(count, maps)
        right, down = torch.meshgrid(pose.right + across, pose.down + across, indexing="xy")
        rays = torch.stack([right, down, torch.ones_like(right)], dim=-1)

        z_depth = pose.z_depth * (1 + normalised_depth / DEPTH_GAIN * pose.width)
        layer = (z_depth - DISTANCE + 0.5) * GRID_SIZE - 0.5
        unknown = (silhouette < 0.7) | (layer > GRID_SIZE - 1)
        self.layer = layer.masked_fill(unknown, -1).masked_fill(silhouette < 0.1, GRID_SIZE)
        self.pixels = (~unknown).sum().clamp(min=1)
        spacing = z_depth * pose.width / count * GRID_SIZE
        along = (torch.stack(normal, dim=-1) * rays).sum(dim=-1)
        self.normal = torch.stack([normal[0] * spacing, normal[1] * spacing, along])

        camera = torch.from_numpy(world_to_camera(pose.azimuth, pose.elevation)).to(maps)
        layers = centres(GRID_SIZE, maps) + DISTANCE
        points = (rays[:, :, None] * layers[:, None] - camera[:3, 3]) @ camera[:3, :3]
        x, y, z = ((points + 0.5) * GRID_SIZE).long().clamp(0, GRID_SIZE - 1).unbind(dim=-1)
        self.cells = (x * GRID_SIZE + y) * GRID_SIZE + z
        self.in_grid = points.abs().amax(dim=-1) < 0.5

    def __call__(self, occupancy: Float[Tensor, "128 128 128"]) -> Tensor:
        """Return the weighted sum of the losses, for each pixel of the object."""
        volume = (
            occupancy.flatten().gather(0, self.cells.flatten()).view_as(self.cells) * self.in_grid
        )
        depth = depth_loss(volume, self.layer, _FREE_WEIGHT)
        normal = normal_loss(volume, self.layer, self.normal)
        return (depth + _NORMAL_WEIGHT * normal) / self.pixels


def refine_pose(
    pose: Pose, occupancy: Float[Tensor, "128 128 128"], sketch: Float[Tensor, "5 s s"]
) -> Pose:
    """Move a pose until the shape, as it stands, has the least loss. A few degrees matter."""
    from scipy.optimize import minimize  # It would add a tenth to every command's start.

    steps = np.array([5, 5, 0.03 * pose.width, 0.03 * pose.width, 0.06 * pose.width, 0.03])

    def loss(move: np.ndarray) -> float:
        return ReprojectionLoss(sketch, Pose(*(pose + move * steps)), _RAYS // 2)(occupancy).item()

    options = {"initial_simplex": np.r_[np.zeros((1, 6)), np.eye(6)], "maxfev": _POSE_EVALUATIONS}
    move = minimize(loss, np.zeros(6), method="Nelder-Mead", options=options).x
    return Pose(*(pose + move * steps))


@torch.enable_grad()
def refine_code(
    decoder: Callable[[Tensor], Tensor], first: Float[Tensor, "1 code"], loss: ReprojectionLoss
) -> Float[Tensor, "1 code"]:
    change, size = torch.zeros_like(first, requires_grad=True), first.square().mean().sqrt()
    optimizer = torch.optim.Adam([change], _LEARNING_RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        occupancy = decoder(first + size * change)[0].sigmoid()
        (loss(occupancy) + _CODE_PENALTY * change.square().mean()).backward()
        optimizer.step()
    return first + size * change.detach()
