"""Turning the transparent parts of textures into holes in the geometry.

So the renderers and the voxelizer agree on them, and none needs to know of transparency.
"""

import numpy as np
from jaxtyping import Bool, Float

from shapehd.errors import ShapeHDError
from shapehd.meshes.formats.soup import Soup

Corners = Float[np.ndarray, "n 3 6"]
"""Each corner of a triangle has its position, its UV and the index of its material."""

_FINEST = 1 / 400
"""Triangles are bisected down to this fraction of the mesh's diagonal, which is about a pixel."""
_MOST_TRIANGLES = 500_000
"""Bisection stops early where it would make more triangles than this, as dense foliage would."""


def cut_out(soup: Soup) -> Soup:
    """Bisect the triangles that an outline in `soup.opaque` crosses, and keep the opaque parts."""
    if not soup.opaque:
        return soup
    tables = {index: _summed_area(mask) for index, mask in soup.opaque.items()}
    materials = np.broadcast_to(soup.materials[:, None, None], (len(soup.uv), 3, 1))
    corners = np.concatenate([soup.triangles, soup.uv, materials], axis=2)
    shares = _opaque_shares(corners, tables)
    kept, corners = [corners[shares == 1]], corners[(shares > 0) & (shares < 1)]
    if len(shown := soup.triangles[shares > 0]):
        finest = _FINEST * np.linalg.norm(np.ptp(shown.reshape(-1, 3), axis=0))
    while len(corners):
        lengths = np.linalg.norm(corners[:, [1, 2, 0], :3] - corners[..., :3], axis=2)
        has_room = sum(map(len, kept[1:])) + 2 * len(corners) < _MOST_TRIANGLES
        is_large = (lengths.max(axis=1) > finest) & has_room & np.isfinite(finest)
        small = corners[~is_large]
        kept.append(small[_opaque_shares(small.mean(axis=1, keepdims=True), tables) > 0])
        halves = _bisect(corners[is_large], lengths[is_large].argmax(axis=1))
        shares = _opaque_shares(halves, tables)
        kept.append(halves[shares == 1])
        corners = halves[(shares > 0) & (shares < 1)]
    if not len(corners := np.concatenate(kept)):
        raise ShapeHDError("all of its faces are transparent")
    return Soup(corners[..., :3], corners[..., 3:5], corners[:, 0, 5].astype(int), soup.textures)


def _bisect(corners: Corners, edges: np.ndarray) -> Corners:
    """Halve each triangle across the edge that starts at one of its corners."""
    a, b, c = (corners[np.arange(len(edges)), (edges + step) % 3] for step in range(3))
    middle = (a + b) / 2
    return np.concatenate([np.stack([a, middle, c], axis=1), np.stack([middle, b, c], axis=1)])


def _summed_area(mask: Bool[np.ndarray, "h w"]) -> np.ndarray:
    """Sum two periods each way, so that a box that wraps around is one box."""
    return np.pad(np.tile(mask, (2, 2)), (1, 0)).cumsum(0, np.int32).cumsum(1, np.int32)


def _opaque_shares(corners: np.ndarray, tables: dict[int, np.ndarray]) -> Float[np.ndarray, "n"]:
    """Return the fraction of opaque texels in the bounding box of each triangle's UVs."""
    shares = np.ones(len(corners))
    for material, table in tables.items():
        own, size = corners[:, 0, 5].round() == material, np.array(table.shape[::-1]) // 2
        texels = corners[own, :, 3:5] * size
        low = np.floor(texels.min(axis=1) + 1e-6)
        extent = (np.ceil(texels.max(axis=1) - 1e-6) - low).clip(1, size).astype(int)
        (left, top), (width, height) = (low % size).astype(int).T, extent.T
        right, bottom = left + width, top + height
        count = table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left]
        shares[own] = count / (width * height)
    return shares
