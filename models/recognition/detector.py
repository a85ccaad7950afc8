"""An anchor-free detector: each patch says whether it shows an object, and votes for its box.

Training shows it few things that are not objects, so a classifier alone would fire on whatever is
new. It also compares each patch with prototypes of the objects' patches, which nothing new is near.
"""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from shapehd.models.device import mixed_precision
from shapehd.models.lifting.similarity import centres
from shapehd.models.networks.interfaces import Metrics
from shapehd.models.recognition.dinov2 import CHANNELS, PATCHES, Features

Boxes = Float[Tensor, "*n 4"]
"""Left, top, right and bottom, from -0.5 to 0.5 across the input."""

_WIDTH, _PROTOTYPES = 96, 128
_UNFAMILIAR = 0.4
"""A patch is unlikely to show a known kind of object below this cosine similarity."""
_SAME_OBJECT = 0.45
"""Votes whose boxes have this IoU are for one object."""
_MIN_PATCHES = 3


class Detected(NamedTuple):
    box: Float[Tensor, "4"]
    score: float
    """The mean similarity of its most confident patches to their nearest prototypes."""


class Detector(nn.Module):
    prototypes: Tensor

    def __init__(self) -> None:
        super().__init__()
        # A linear classifier of single patches carries over best from renders to photos.
        self.objectness = nn.Linear(CHANNELS, 1)
        self.project = nn.Linear(CHANNELS, _WIDTH)
        self.convs = nn.ModuleList(
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=step, dilation=step) for step in (1, 2, 3)
        )
        self.distances = nn.Conv2d(_WIDTH, 4, 1)
        self.register_buffer("prototypes", torch.zeros(_PROTOTYPES, CHANNELS))

    def fit_prototypes(self, patches: Float[Tensor, "n 384"]) -> None:
        """Cluster the features of objects' patches, by spherical k-means."""
        patches = functional.normalize(patches.to(self.prototypes), dim=1)
        means = patches[torch.linspace(0, len(patches) - 1, _PROTOTYPES).long()]
        for _ in range(8):
            nearest = (patches @ means.T).argmax(dim=1)
            means = functional.normalize(means.index_add(0, nearest, patches), dim=1)
        self.prototypes.copy_(means)

    def similarity(self, features: Float[Tensor, "*n 384"]) -> Float[Tensor, "*n"]:
        return (functional.normalize(features, dim=-1) @ self.prototypes.T).amax(dim=-1)

    def forward(self, features: Features) -> tuple[Float[Tensor, "b n"], Float[Tensor, "b n 4"]]:
        """Return each patch's objectness logit, and the box of the object that it shows."""
        with mixed_precision(features):
            features = functional.dropout(features, 0.2, self.training)
            logits, hidden = self.objectness(features), self.project(features).movedim(3, 1)
            for conv in self.convs:
                hidden = hidden + conv(functional.gelu(hidden))
            distances = self.distances(functional.gelu(hidden)).flatten(2).mT
        across = centres(PATCHES, features)
        middle = torch.cartesian_prod(across, across).flip(1)
        before, after = (0.25 + distances.float() / 4).chunk(2, dim=2)
        return logits.float().flatten(1), torch.cat([middle - before, middle + after], dim=2)

    def losses(self, features: Features, targets: Float[Tensor, "b n 5"]) -> Metrics:
        """`targets` has the fraction of each patch that an object covers, and that object's box."""
        (logits, boxes), coverage = self(features), targets[..., 0]
        on_object = (coverage > 0.1).float()
        # Patches on an object's very edge are neither right nor wrong.
        weights = ((coverage > 0.1) | (coverage == 0)).float()
        objectness = functional.binary_cross_entropy_with_logits(logits, on_object, weights)
        errors = (boxes - targets[..., 1:]).abs().mean(dim=2)
        return {"objectness": objectness, "box": (errors * on_object).sum() / (on_object.sum() + 1)}

    def detect(self, features: Float[Tensor, "12 12 384"]) -> list[Detected]:
        """Cluster the votes, and return at least one object, the most prominent first."""
        logits, boxes = (output[0] for output in self(features[None]))
        similarity, found = self.similarity(features).flatten(), list[Detected]()
        objectness = logits.sigmoid() * (20 * (similarity - _UNFAMILIAR)).sigmoid()
        agrees = (box_iou(boxes[:, None], boxes) > _SAME_OBJECT).float().fill_diagonal_(1)
        while not found or (objectness > 0.5).sum() >= _MIN_PATCHES:
            votes = agrees[(agrees @ objectness.square() * objectness).argmax()] * objectness
            box = votes**2 @ boxes / votes.square().sum().clamp(min=1e-12)
            found.append(
                Detected(box, similarity[votes.topk(2 * _MIN_PATCHES).indices].mean().item())
            )
            # Stray votes from inside the box are for parts of the same object.
            inner = _intersection(boxes, box) > 0.6 * _intersection(boxes, boxes)
            objectness = objectness * (votes == 0) * ~inner
        return found


def box_iou(a: Boxes, b: Boxes) -> Tensor:
    both = _intersection(a, b)
    return both / (_intersection(a, a) + _intersection(b, b) - both).clamp(min=1e-9)


def _intersection(a: Boxes, b: Boxes) -> Tensor:
    sides = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    return sides.clamp(min=0).prod(dim=-1)
