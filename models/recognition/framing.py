"""Framing an object by its bounding box, in the same way for training and for inference."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float
from torch import Tensor

from shapehd.images import Picture
from shapehd.models.preprocess import MARGIN, Crop, image_input
from shapehd.models.recognition.dinov2 import INPUT_SIZE
from shapehd.voxelize.surface import bounds

_GREY = (128, 128, 128)


class PixelBox(NamedTuple):
    """A box of whole pixels inside an image. The networks see grey outside it.

    So they cannot tell a tight photo from a crop of a wide one, and neighbours are hidden.
    """

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def around(cls, mask: Bool[np.ndarray, "h w"]) -> Self:
        if not mask.any():
            return cls(0, 0, mask.shape[1], mask.shape[0])
        rows, columns = bounds(mask)
        return cls(int(columns.start), int(rows.start), int(columns.stop), int(rows.stop))

    @classmethod
    def clipped(cls, edges: Float[np.ndarray, "4"], height: int, width: int) -> Self:
        left, top = np.clip(np.rint(edges[:2]), 0, (width - 1, height - 1)).astype(int).tolist()
        right, bottom = np.clip(np.rint(edges[2:]), (left + 1, top + 1), (width, height)).tolist()
        return cls(left, top, int(right), int(bottom))

    def grown(self, margin: float, height: int, width: int) -> Self:
        """Add this fraction of the longer side all round, as far as the image goes."""
        pixels = margin * max(self.right - self.left, self.bottom - self.top)
        return self.clipped(np.add(self, pixels * np.array([-1, -1, 1, 1])), height, width)

    def square(self, margin: float = MARGIN) -> Crop:
        side = margin * max(self.right - self.left, self.bottom - self.top)
        return Crop.centred((self.left + self.right) / 2, (self.top + self.bottom) / 2, side)

    def image(self, rgb: Picture, size: int, margin: float = MARGIN) -> Float[Tensor, "3 s s"]:
        """Return the input of the sketch network."""
        square, inside = self.square(margin), rgb[self.top : self.bottom, self.left : self.right]
        crop = Crop(square.left - self.left, square.top - self.top, square.side)
        return image_input(inside, crop, size, _GREY)

    def backbone_image(self, rgb: Picture) -> Float[Tensor, "3 168 168"]:
        """Return the input of DINOv2. It spends no patches on a margin."""
        return self.image(rgb, INPUT_SIZE, margin=1)
