"""The critic that scores how natural a shape is (ShapeHD, section 3.1)."""

from itertools import pairwise
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from shapehd.config import NetworkConfig
from shapehd.models.device import mixed_precision, precision
from shapehd.models.networks.layers import from_cells, to_cells

_LEAK = 0.2


class Critic(nn.Module):
    """It sees the cells of one `Phase`.

    It has no batch norm, which would tie together the samples whose gradients are penalised.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        widths = (1, *config.critic_widths)
        self.convs: Any = nn.ModuleList(nn.Conv3d(a, b, 4, 2, 1) for a, b in pairwise(widths))
        self.score: Any = nn.Conv3d(widths[-1], 1, 4)

    def forward(self, occupancy: Float[Tensor, "b x y z"]) -> Float[Tensor, "b"]:
        return self._scores(self._levels(occupancy)[-1])

    def with_slope(
        self, occupancy: Float[Tensor, "b x y z"]
    ) -> tuple[Float[Tensor, "b"], Float[Tensor, "b x y z"]]:
        """Return the scores, as constants, and their gradient with respect to the cells.

        The critic is linear once it is known which units leak. So the slope is a network of
        transposed convolutions, and its penalty needs no second derivative, for which autograd
        would take two more passes that carry only zeros.
        """
        with torch.no_grad():
            levels = self._levels(occupancy)
            scores = self._scores(levels[-1])
        slope = self.score.weight.to(levels[-1].dtype).expand_as(levels[-1])
        with mixed_precision(occupancy):
            for conv in reversed(self.convs):
                slope = torch.ops.aten.leaky_relu_backward(slope, levels.pop(), _LEAK, True)
                if levels:
                    slope = functional.conv_transpose3d(slope, conv.weight, None, 2, 1)
            return scores, to_cells(slope, conv.weight).float()

    def _levels(self, occupancy: Float[Tensor, "b x y z"]) -> list[Tensor]:
        first, *others = self.convs
        occupancy = occupancy.to(precision(occupancy.device))
        with mixed_precision(occupancy):
            levels = [
                functional.leaky_relu_(from_cells(occupancy, first.weight, first.bias), _LEAK)
            ]
            for conv in others:
                levels.append(functional.leaky_relu_(conv(levels[-1]), _LEAK))
        return levels

    def _scores(self, features: Float[Tensor, "b c 4 4 4"]) -> Float[Tensor, "b"]:
        # In float32: the loss is a small difference between such sums.
        return (features * self.score.weight).sum(dim=(1, 2, 3, 4)) + self.score.bias
