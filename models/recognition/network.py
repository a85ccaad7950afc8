"""The recognition network, which needs no sketch, and so works where a sketch is poor."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from shapehd.config import NetworkConfig
from shapehd.models.device import mixed_precision
from shapehd.models.networks.layers import conv_to_grid
from shapehd.models.networks.shape import output_layer, upconvolutions
from shapehd.models.networks.subgrid import WHOLE_GRID, Subgrid, upsample
from shapehd.models.recognition.detector import Detector
from shapehd.models.recognition.dinov2 import CHANNELS, PATCHES, Features

_WIDTH, _HEADS, _LAYERS = 128, 4, 2
_DECODER_WIDTHS = (_WIDTH, 64, 24)
_RECOGNITION_WEIGHT = 0.4


def with_recognition(occupancy: Tensor, recognised_logits: Tensor) -> Tensor:
    """Return a weighted mean of the shape network's occupancy and the query decoder's."""
    return occupancy.lerp(recognised_logits.sigmoid(), _RECOGNITION_WEIGHT)


class Recognition(nn.Module):
    """All that the `recognition` stage trains."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.detector, self.decoder = Detector(), QueryDecoder(config)


class QueryDecoder(nn.Module):
    """Learned queries attend to the features, and become a 4^3 grid, which is upsampled.

    It predicts the half with x > 0, and mirrors it.
    """

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.gain = config.logit_gain
        self.project = nn.Linear(CHANNELS, _WIDTH)
        self.positions = nn.Parameter(0.5 * torch.randn(PATCHES**2, _WIDTH))
        self.queries = nn.Parameter(torch.randn(2 * 4 * 4, _WIDTH))
        self.norm = nn.LayerNorm(_WIDTH)
        self.blocks = nn.ModuleList(_Block() for _ in range(_LAYERS))
        self.layers = upconvolutions(_DECODER_WIDTHS)
        self.kernel, self.bias = output_layer(_DECODER_WIDTHS[-1])

    def forward(
        self, features: Features, subgrid: Subgrid = WHOLE_GRID
    ) -> Float[Tensor, "b x y z"]:
        with mixed_precision(features):
            features = features.flatten(1, 2)
            positions = self.positions.expand(len(features), -1, -1)
            if self.training:  # Patch dropout regularises, as occlusion would, and halves the work.
                kept = torch.rand(features.shape[:2], device=features.device).argsort(dim=1)
                kept = kept[:, : PATCHES**2 * 2 // 3, None]
                features, positions = (
                    part.take_along_dim(kept, 1) for part in (features, positions)
                )
                features = features * (torch.rand_like(features[:, :1]) > 0.15) / 0.85
            context = self.norm(self.project(features) + positions)
            queries = self.queries.expand(len(features), -1, -1)
            for block in self.blocks:
                queries = block(queries, context)
            half = self.layers(queries.unflatten(1, (2, 4, 4)).movedim(4, 1))
            logits = conv_to_grid(torch.cat([half.flip(2), half], dim=2), self.gain * self.kernel)
            return upsample(logits, subgrid).float() + self.bias


class _Block(nn.Module):
    """Attention from the queries to the features and to each other, then an MLP."""

    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)
        self.query, self.key_value = nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, 2 * _WIDTH)
        self.out = nn.Linear(_WIDTH, _WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(_WIDTH, 4 * _WIDTH), nn.GELU(), nn.Linear(4 * _WIDTH, _WIDTH)
        )

    def forward(self, queries: Tensor, context: Tensor) -> Tensor:
        normed = self.norm1(queries)
        parts = self.query(normed), *self.key_value(torch.cat([normed, context], 1)).chunk(2, dim=2)
        heads = (part.unflatten(2, (_HEADS, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        queries = queries + self.out(attended)
        return queries + self.mlp(self.norm2(queries))
