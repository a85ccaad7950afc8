"""Drawing 2.5D sketches."""

import numpy as np
from jaxtyping import Float

from shapehd.images import Picture


def draw_sketch(sketch: Float[np.ndarray, "5 s s"]) -> dict[str, Picture]:
    """Return pictures of the depth (near is bright), the normals and the silhouette, on white."""
    silhouette = sketch[4:]
    shade = 0.45 * silhouette - 0.3 * sketch[:1]
    normals = (silhouette + sketch[1:4] * np.reshape([1, -1, -1], (3, 1, 1))) / 2
    layers = {"depth": shade, "normals": normals, "silhouette": 0}
    white = np.ones_like(normals) - silhouette
    return {
        title: (255 * (layer + white).clip(0, 1)).astype(np.uint8).transpose(1, 2, 0)
        for title, layer in layers.items()
    }
