"""The names under which several models or folders are compared."""

from collections.abc import Collection, Sequence
from pathlib import Path

from shapehd.errors import ShapeHDError


def named(given: Sequence[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Read each `NAME=SOURCE`. A bare source is its own name."""
    sources: dict[str, str] = {}
    for text in given:
        name, equals, source = text.partition("=")
        if not equals or Path(text).exists():
            name, source = text, text
        if name in sources or name in taken or not name:
            raise ShapeHDError(f"the name {name!r} is taken: write another, as in NAME={source}")
        sources[name.encode(errors="replace").decode()] = source
    return sources
