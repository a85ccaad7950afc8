"""Smoothing a depth map without blurring its edges."""

import numpy as np
from jaxtyping import Bool, Float


def diffuse(values: Float[np.ndarray, "h w"], known: Bool[np.ndarray, "h w"], limit: float) -> None:
    """Take a step of edge-preserving diffusion in place, among neighbours within `limit`."""
    for lines, valid in ((values, known), (values.T, known.T)):
        flow = np.diff(lines, axis=0)
        flow *= 0.3 * ((np.abs(flow) < limit) & valid[1:] & valid[:-1])
        lines[:-1] += flow
        lines[1:] -= flow
