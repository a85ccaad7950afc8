"""The most that one mesh may ask of a worker. A mesh that is past a limit is skipped."""

from shapehd.errors import ShapeHDError

MAX_BYTES = 1 << 30
"""Of a mesh's files together, unpacked."""
MAX_TRIANGLES = 5_000_000
MAX_TEXTURE_PIXELS = 8192 * 16384
"""Of any one texture."""


class LimitError(ShapeHDError):
    def __init__(self, what: str, limit: int) -> None:
        super().__init__(f"it is past the limit of {limit:,} {what}")


def check_triangles(count: int) -> None:
    if count > MAX_TRIANGLES:
        raise LimitError("triangles", MAX_TRIANGLES)
