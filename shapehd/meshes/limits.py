"""Resource limits for one mesh. A mesh that exceeds one is skipped."""

from shapehd.errors import ShapeHDError

MAX_BYTES = 1 << 30
"""The limit applies to all of a mesh's files together, uncompressed."""
MAX_TRIANGLES = 5_000_000
MAX_TEXTURE_PIXELS = 8192 * 16384
"""The limit applies to each texture."""


class LimitError(ShapeHDError):
    def __init__(self, what: str, limit: int) -> None:
        super().__init__(f"it is past the limit of {limit:,} {what}")


def check_triangles(count: int) -> None:
    if count > MAX_TRIANGLES:
        raise LimitError("triangles", MAX_TRIANGLES)
