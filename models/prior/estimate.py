"""The coarse estimate that the denoiser starts from, and the noise that it learns to remove."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from shapehd.models.networks.subgrid import Subgrid

COARSE = Subgrid((0, 0, 0), 2)
"""An estimate is the occupancy of these cells."""
FAINT = 0.06
"""The denoiser works around the cells whose estimate is above this."""

_NOISE_CELLS = 6
"""The noise is smooth over this many of an estimate's cells, which is the size of a small part."""


def to_logits(occupancy: Tensor) -> Tensor:
    return occupancy.logit(eps=1e-4)


def smooth_noise(
    like: Float[Tensor, "x y z"], random: torch.Generator | None = None
) -> Float[Tensor, "x y z"]:
    """Return a random field that is symmetric in x, with a standard deviation of about 1."""
    knots = torch.randn([side // _NOISE_CELLS + 2 for side in like.shape], generator=random)
    knots = (knots + knots.flip(0)).to(like)[None, None]
    return 1.3 * functional.interpolate(knots, like.shape, mode="trilinear")[0, 0]
