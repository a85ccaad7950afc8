"""DINOv2's small vision transformer (Oquab et al., 2023), frozen, at one input size."""

import torch
from jaxtyping import Float
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from shapehd.errors import ShapeHDError
from shapehd.models.device import compute_dtype
from shapehd.models.networks.pretrained import IMAGENET_MEAN, IMAGENET_STD, fetch_weights

PATCHES = 12
"""The patches along each side of the input."""
INPUT_SIZE = 14 * PATCHES
CHANNELS = 384

Features = Float[Tensor, "b 12 12 384"]

_LAYERS, _HEADS = 12, 6


class Dinov2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, CHANNELS, 14, 14)
        # The first row is the class token with its position, and the others are positions alone.
        self.tokens = nn.Parameter(torch.empty(1 + PATCHES**2, CHANNELS))
        self.blocks = nn.Sequential(*(_Block() for _ in range(_LAYERS)))
        self.norm = nn.LayerNorm(CHANNELS, 1e-6)

    def forward(self, image: Float[Tensor, "b 3 168 168"]) -> Features:
        """Return the last layer's patch features, for an image in -1..1."""
        patches = self.patches(image.to(self.tokens.dtype)).flatten(2).mT
        tokens = self.blocks(functional.pad(patches, (0, 0, 1, 0)) + self.tokens)
        return self.norm(tokens[:, 1:]).unflatten(1, (PATCHES, PATCHES)).float()

    def for_inference(self, device: torch.device) -> "Dinov2":
        """Return a frozen copy in the device's fastest precision."""
        with torch.device("meta"):
            copy = Dinov2()
        copy.load_state_dict(self.state_dict(), assign=True)
        return copy.to(device, compute_dtype(device)).requires_grad_(False).eval()


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(CHANNELS, 1e-6), nn.LayerNorm(CHANNELS, 1e-6)
        self.qkv, self.out = nn.Linear(CHANNELS, 3 * CHANNELS), nn.Linear(CHANNELS, CHANNELS)
        self.fc1, self.fc2 = nn.Linear(CHANNELS, 4 * CHANNELS), nn.Linear(4 * CHANNELS, CHANNELS)

    def forward(self, tokens: Tensor) -> Tensor:
        heads = self.qkv(self.norm1(tokens)).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        tokens = tokens + self.out(attended)
        return tokens + self.fc2(functional.gelu(self.fc1(self.norm2(tokens))))


def load_dinov2(source: str, remedy: str | None = None) -> Dinov2:
    """Read a checkpoint in Hugging Face's layout. It is held in float16, as a model stores it."""
    path = fetch_weights(source, "dinov2", remedy)
    with torch.device("meta"):
        network = Dinov2()
    try:
        converted = _converted(load_file(path))
        network.load_state_dict({k: v.half() for k, v in converted.items()}, assign=True)
    except (SafetensorError, OSError, KeyError, RuntimeError) as error:
        raise ShapeHDError(f"{path} holds no DINOv2-small in safetensors form: {error}") from error
    return network


def _converted(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Fold in the input normalisation and the layer scales, and resize the position embedding."""
    mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD]).view(2, 3, 1, 1)
    kernel = theirs["embeddings.patch_embeddings.projection.weight"] / std
    bias = theirs["embeddings.patch_embeddings.projection.bias"]
    positions = theirs["embeddings.position_embeddings"][0]
    side = round((len(positions) - 1) ** 0.5)
    grid = functional.interpolate(
        positions[1:].T.reshape(1, -1, side, side), PATCHES, mode="bicubic"
    )
    first = theirs["embeddings.cls_token"][0] + positions[:1]
    ours = {
        "patches.weight": kernel / 2,
        "patches.bias": bias + (kernel * (0.5 - mean)).sum(dim=(1, 2, 3)),
        "tokens": torch.cat([first, grid[0].flatten(1).T]),
    }
    for kind in ("weight", "bias"):
        ours[f"norm.{kind}"] = theirs[f"layernorm.{kind}"]
        for layer in range(_LAYERS):
            own = {k.removeprefix(f"encoder.layer.{layer}."): v for k, v in theirs.items()}
            scales = [own[f"layer_scale{number}.lambda1"] for number in (1, 2)]
            scales = [scale[:, None] if kind == "weight" else scale for scale in scales]
            qkv = [own[f"attention.attention.{name}.{kind}"] for name in ("query", "key", "value")]
            block = {
                "norm1": own[f"norm1.{kind}"],
                "norm2": own[f"norm2.{kind}"],
                "qkv": torch.cat(qkv),
                "out": scales[0] * own[f"attention.output.dense.{kind}"],
                "fc1": own[f"mlp.fc1.{kind}"],
                "fc2": scales[1] * own[f"mlp.fc2.{kind}"],
            }
            ours |= {f"blocks.{layer}.{name}.{kind}": tensor for name, tensor in block.items()}
    return ours
