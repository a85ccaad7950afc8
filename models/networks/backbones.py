"""The ResNet that encodes images and sketches, and its ImageNet weights."""

import re
from itertools import pairwise
from typing import Any, Self

import torch
from jaxtyping import Float
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from shapehd.config import NetworkConfig
from shapehd.errors import ShapeHDError
from shapehd.models.device import channels_last
from shapehd.models.networks.layers import ConvNorm
from shapehd.models.networks.pretrained import IMAGENET_MEAN, IMAGENET_STD, fetch_weights
from shapehd.models.recognition.dinov2 import CHANNELS, PATCHES, Features


class _BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = ConvNorm(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False))
        self.conv2 = ConvNorm(nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False))
        # A block that starts near identity trains faster.
        nn.init.constant_(self.conv2.get_parameter("1.weight"), 0.3)
        self.downsample = (
            ConvNorm(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            if stride > 1
            else nn.Identity()
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.conv2(self.conv1(features).relu_()).add_(self.downsample(features)).relu_()


class ResNet(nn.Module):
    """ResNet-18 without its classifier, at any width."""

    def __init__(self, inputs: int, config: NetworkConfig) -> None:
        super().__init__()
        width, self.inputs = config.encoder_width, inputs
        self.widths = [width, width, 2 * width, 4 * width, 8 * width]
        self.conv1 = ConvNorm(nn.Conv2d(inputs, width, 7, 2, 3, bias=False))
        self.layers = nn.ModuleList(
            nn.Sequential(
                _BasicBlock(before, after, after // before),
                *(_BasicBlock(after, after, 1) for _ in range(config.encoder_blocks - 1)),
            )
            for before, after in pairwise(self.widths)
        )
        has_resnet = config.backbone is True and inputs == 3
        self.backbone = _FrozenBackbone(self.widths) if has_resnet else None
        self.adapter = _FeatureAdapter(self.widths[2:]) if config.uses_dinov2 else None
        self.is_resnet18 = config.has_resnet18 and not (self.backbone or self.adapter)

    def forward(
        self, maps: Float[Tensor, "b c s s"], dinov2: Features | None = None
    ) -> list[Tensor]:
        """Return the features at 1/2, 1/4, 1/8, 1/16 and 1/32 of the size.

        `dinov2` has the patch features of the first examples, which are those from photos.
        """
        maps = channels_last(maps)
        pretrained: Any = self.backbone(maps) if self.backbone else None
        if self.adapter:
            pretrained = [0, *self.adapter(dinov2, maps)]
        pyramid = [self.conv1(maps).relu_()]
        features = functional.max_pool2d(pyramid[0], 3, 2, 1)
        for number, layer in enumerate(self.layers):
            features = layer(features) + pretrained[number] if pretrained else layer(features)
            pyramid.append(features)
        return pyramid


class _FrozenBackbone(nn.Module):
    """A frozen ImageNet ResNet-18, with 1x1 adapters to a small encoder's widths.

    It needs no backward pass, and training on renders cannot make it forget real photos.
    """

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.resnet = ResNet(3, NetworkConfig()).requires_grad_(False).eval()
        self.adapters = nn.ModuleList(
            ConvNorm(nn.Conv2d(before, after, 1, bias=False))
            for before, after in zip(self.resnet.widths[1:], widths[1:], strict=True)
        )

    def train(self, mode: bool = True) -> Self:
        self.adapters.train(mode)
        return self

    def forward(self, image: Float[Tensor, "b 3 s s"]) -> list[Tensor]:
        pyramid = self.resnet(image)[1:]
        return [adapter(level) for adapter, level in zip(self.adapters, pyramid, strict=True)]


class _FeatureAdapter(nn.Module):
    """An MLP from DINOv2's patch features to an encoder's last three levels."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.widths, self.hidden = widths, nn.Linear(CHANNELS, 192)
        self.out = nn.Linear(192, sum(widths))
        for parameter in self.out.parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Features | None, maps: Tensor) -> list[Tensor]:
        if features is None:
            features = maps.new_zeros(0, PATCHES, PATCHES, CHANNELS)
        if self.training:  # Channel dropout.
            features = features * (torch.rand_like(features[:, :1, :1]) > 0.15) / 0.85
        adapted = self.out(functional.gelu(self.hidden(features)))
        # The features lack the crop's margin, of about one patch, and the examples from depth.
        adapted = functional.pad(adapted, (0, 0, 1, 1, 1, 1, 0, len(maps) - len(features)))
        return [
            _resized(part, maps.shape[-1] >> level).movedim(3, 1)
            for level, part in enumerate(adapted.split(self.widths, dim=3), 3)
        ]


def _resized(maps: Float[Tensor, "b n n c"], side: int) -> Float[Tensor, "b side side c"]:
    """Resize by two matrix products, whose gradient is far cheaper than `interpolate`'s."""
    identity = torch.eye(maps.shape[1], device=maps.device)[None, None]
    weights = functional.interpolate(
        identity, (side, maps.shape[1]), mode="bilinear", antialias=True
    )
    return (weights[0, 0] @ (weights[0, 0] @ maps).flatten(2)).unflatten(2, (side, -1))


def resnet18s(network: nn.Module) -> list[ResNet]:
    """Return the parts of a network that ImageNet's weights are for."""
    return [part for part in network.modules() if isinstance(part, ResNet) and part.is_resnet18]


def load_imagenet(encoder: ResNet, source: str) -> None:
    """Fill an encoder from a safetensors file with timm's and torchvision's names."""
    path = fetch_weights(source, "imagenet")
    try:
        tensors = {_our_name(name): value for name, value in load_file(path).items()}
        # Our images run from -1 to 1, so the first layer takes over ImageNet's normalisation.
        mean, std = torch.tensor([IMAGENET_MEAN, IMAGENET_STD]).view(2, 3, 1, 1)
        kernel = tensors["conv1.0.weight"] / std
        tensors["conv1.1.running_mean"] -= (kernel * (0.5 - mean)).sum(dim=(1, 2, 3))
        if encoder.inputs == 4:  # Depth is read as brightness is, and normals as colours.
            kernel = torch.cat([kernel.mean(dim=1, keepdim=True), kernel], dim=1)
        tensors["conv1.0.weight"] = kernel / 2
        encoder.load_state_dict({name: tensors[name] for name in encoder.state_dict()})
    except (SafetensorError, OSError, KeyError, RuntimeError) as error:
        raise ShapeHDError(f"{path} holds no ResNet-18 in safetensors form: {error}") from error


def _our_name(name: str) -> str:
    name = re.sub(r"conv(\d)", r"conv\1.0", name)
    name = re.sub(r"bn(\d)", r"conv\1.1", name)
    return re.sub(r"layer(\d)", lambda match: f"layers.{int(match[1]) - 1}", name)
