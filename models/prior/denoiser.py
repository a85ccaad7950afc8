"""The denoiser's network, which works from coarse to fine.

A 3D U-Net on folded patches says which of them hold any of the shape. An MLP then decides the cells
of those alone.
"""

from typing import NamedTuple, get_args

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional

from shapehd.config import InputKind, NetworkConfig
from shapehd.models.device import compute_dtype, mixed_precision
from shapehd.models.prior.observation import Evidence
from shapehd.models.prior.window import PATCH, PATCH_CELLS, fold

_COARSE_CELLS = PATCH_CELLS // 8
_LOGIT_RANGE, _LOGIT_GAIN = 6.0, 4.0
_MIN_PATCH_LOGIT = -2.5
_ROWS, _HIDDEN = 128, 192
_HEADS, _HEAD_SIZE = 4, 32


class Denoised(NamedTuple):
    patch_logits: Float[Tensor, "y x z"]
    """Whether each patch has any occupied cell."""
    decided: Int[Tensor, "decided"]
    """The flat indices of the patches whose cells have logits. The others are empty."""
    logits: Float[Tensor, "decided 128"]


class Denoiser(nn.Module):
    """It takes one shape at a time, since each has a window of its own size."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width, inputs = config.denoiser_width, 5 * _COARSE_CELLS + 4
        # A predicted sketch is off by several cells, and a depth map by less than one.
        self.embed, self.embed_band = (
            nn.ModuleDict({kind: nn.Linear(channels, width) for kind in get_args(InputKind)})
            for channels in (inputs, PATCH_CELLS)
        )
        self.encoder = _Residual(width)
        self.down = nn.Conv3d(width, 2 * width, 2, 2)
        self.middle = nn.Sequential(
            _Residual(2 * width), _GlobalContext(2 * width), _Residual(2 * width)
        )
        self.up = nn.ConvTranspose3d(2 * width, width, 2, 2)
        self.decoder = nn.Sequential(_Residual(width), _Residual(width))
        self.patch_head = nn.Linear(width, 1)
        self.cell_head = nn.Sequential(
            nn.Linear(width + inputs + PATCH_CELLS, _HIDDEN),
            nn.ReLU(inplace=True),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.ReLU(inplace=True),
            nn.Linear(_HIDDEN, PATCH_CELLS),
        )
        self.band_gain = nn.Linear(width, 4)

    def forward(
        self,
        estimate: Float[Tensor, "x/2 y/2 z/2"],
        evidence: Evidence,
        occupied: Bool[Tensor, "y x z"] | None = None,
    ) -> Denoised:
        """Denoise a window of 64^3 logits. In training, the `occupied` patches are all decided."""
        source, band, *context = evidence
        logits = fold(estimate.to(compute_dtype(estimate.device)), PATCH // 2)
        # The logit shows a faint leg, and the occupancy shows where a surface is.
        both = logits.clamp(-_LOGIT_RANGE, _LOGIT_RANGE) / 3 + 1, 3 * logits.sigmoid()
        inputs = torch.cat([*both, *context], dim=3)
        with mixed_precision(estimate):
            features = self.embed[source](inputs) + 2 * self.embed_band[source](band)
            features = self.encoder(features[None].movedim(4, 1))
            features = self.decoder(features + self.up(self.middle(self.down(features))))
            features = features[0].movedim(0, 3)
            patch_logits = _LOGIT_GAIN * self.patch_head(features)[..., 0].float() - 3
            rows = _likeliest(patch_logits if occupied is None else patch_logits + 100 * occupied)
            features, inputs, band = (
                part.flatten(0, 2).index_select(0, rows) for part in (features, inputs, band)
            )
            # Each side of a patch gets its own band and the other side's, with learned gains.
            gains = self.band_gain(features).view(-1, 2, 2, 1)
            direct = (gains * band.view(-1, 1, 2, PATCH**3)).sum(dim=2).flatten(1)
            cells = self.cell_head(torch.cat([features, inputs, band], dim=1)) + direct
        return Denoised(patch_logits, rows, _LOGIT_GAIN * cells.float())


def _likeliest(logits: Float[Tensor, "y x z"]) -> Int[Tensor, "decided"]:
    """The count is rounded up, since oneDNN compiles a kernel for each size of matrix."""
    count = int((logits > _MIN_PATCH_LOGIT).sum()) // _ROWS * _ROWS + _ROWS
    return logits.flatten().topk(min(count, logits.numel()), sorted=False).indices


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv3d(width, width, 3, padding=1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.conv(features.relu())


class _GlobalContext(nn.Module):
    """Self-attention among pooled patches, through which each part learns of the whole shape."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pool = nn.Conv3d(width, width, 2, 2)
        self.norm, self.project = nn.LayerNorm(width), nn.Linear(width, 3 * _HEADS * _HEAD_SIZE)
        self.out = nn.Linear(_HEADS * _HEAD_SIZE, width)

    def forward(self, features: Float[Tensor, "1 c y x z"]) -> Float[Tensor, "1 c y x z"]:
        pooled = self.pool(features)
        tokens = self.project(self.norm(pooled.flatten(2).mT))
        queries, keys, values = tokens.unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = (queries @ keys.mT * _HEAD_SIZE**-0.5).softmax(dim=3) @ values
        change = self.out(attended.transpose(1, 2).flatten(2)).mT.reshape(pooled.shape)
        return features + functional.interpolate(change, features.shape[2:])
