"""Telling the files that shapehd wrote from the user's own, which must never be replaced.

It matters wherever shapehd chooses a file's name. A file that the user named herself is hers to
have replaced.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from shapehd.errors import ShapeHDError
from shapehd.files import append_json_line, json_lines

RECORD = ".shapehd-outputs"


class OutputFolder:
    """A folder with a hidden record of the checksums of the files that shapehd wrote under it.

    A file that was edited since no longer matches, and counts as the user's.
    """

    def __init__(self, folder: Path) -> None:
        self._record = folder / RECORD
        self._written = set(json_lines(self._record.read_bytes() if self._record.exists() else b""))

    def check_replaceable(self, paths: Iterable[Path], remedy: str) -> None:
        """Refuse, before anything is written, if any of `paths` is a file of the user's."""
        if others := [path for path in paths if os.path.lexists(path) and not self._wrote(path)]:
            more = f" (and {len(others) - 1} more)" * (len(others) > 1)
            raise ShapeHDError(
                f"{others[0]}{more} would be replaced, and is not as shapehd wrote it: {remedy}"
            )

    def record(self, path: Path) -> None:
        if (entry := self._entry(path)) not in self._written:
            self._written.add(entry)
            append_json_line(self._record, entry)

    def _wrote(self, path: Path) -> bool:
        return path.is_file() and self._entry(path) in self._written

    def _entry(self, path: Path) -> str:
        with path.open("rb") as file:
            checksum = hashlib.file_digest(file, "sha256").hexdigest()
        return f"{checksum} {path.relative_to(self._record.parent).as_posix()}"
