"""The frozen backbone and the trained recognition network, ready for photos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from shapehd.images import Picture
from shapehd.models.networks.cuda_graphs import graphed
from shapehd.models.networks.layers import fused_for_inference
from shapehd.models.networks.subgrid import Subgrid
from shapehd.models.recognition.detector import box_iou
from shapehd.models.recognition.dinov2 import Dinov2, Features
from shapehd.models.recognition.framing import PixelBox
from shapehd.models.recognition.network import Recognition

_ZOOM_MARGIN = 0.2
"""A first detection is looked at again, in a crop with this much of its size on each side."""
_MAX_OBJECTS = 8
_DUPLICATE_IOU = 0.5


class Found(NamedTuple):
    box: PixelBox
    score: float


@dataclass
class Recogniser:
    backbone: Callable[[], Dinov2]
    """It may have to be fetched, which waits for the first photo."""
    network: Recognition
    device: torch.device

    def __post_init__(self) -> None:
        self._network = fused_for_inference(self.network, self.device)

    @cached_property
    def _backbone(self) -> Callable[[Tensor], Features]:
        return graphed(self.backbone().for_inference(self.device), self.device)

    def features(self, rgb: Picture, boxes: Sequence[PixelBox]) -> Features:
        images = torch.stack([box.backbone_image(rgb) for box in boxes])
        return self._backbone(images.to(self.device))

    def logits(self, features: Features, subgrid: Subgrid) -> Float[Tensor, "b x y z"]:
        return self._network.decoder(features, subgrid)

    def find(self, rgb: Picture, most: int = _MAX_OBJECTS) -> list[Found]:
        """Return at least one candidate object, the most prominent first."""
        height, width = rgb.shape[:2]
        found: list[Found] = []
        for rough in self._detect(rgb, PixelBox(0, 0, width, height))[:most]:
            closer = self._detect(rgb, rough.box.grown(_ZOOM_MARGIN, height, width))
            best = max(closer, key=lambda candidate: _iou(candidate.box, rough.box))
            if all(_iou(best.box, other.box) < _DUPLICATE_IOU for other in found):
                found.append(best)
        return found

    def _detect(self, rgb: Picture, part: PixelBox) -> list[Found]:
        square, (height, width) = part.square(margin=1), rgb.shape[:2]
        corner = np.array([square.left, square.top] * 2)
        return [
            Found(
                PixelBox.clipped(corner + (box.cpu().numpy() + 0.5) * square.side, height, width),
                score,
            )
            for box, score in self._network.detector.detect(self.features(rgb, [part])[0])
        ]


def _iou(a: PixelBox, b: PixelBox) -> float:
    return box_iou(torch.tensor(a), torch.tensor(b)).item()
