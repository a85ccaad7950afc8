"""Content digests, which detect a changed file without reading it each time."""

import json
import zlib
from pathlib import Path

from shapehd.files import write_json
from shapehd.meshes.tree import Entry, Tree


def digest(size: int, crc: int) -> str:
    """Identify content by size and CRC, as a zip's index does, so unzipping changes nothing."""
    return f"{size}:{crc}"


def digest_of(tree: Tree, entry: Entry) -> str:
    crc = 0
    with tree.open(entry) as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return digest(entry.size, crc)


class Digests:
    """This cache maps a file's stamp to its digest. Losing it only costs time."""

    def __init__(self, path: Path) -> None:
        self._path, self._used = path, dict[str, str]()
        try:
            self._known: dict[str, str] = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            self._known = {}

    def of(self, tree: Tree, entry: Entry) -> str:
        if entry.crc is not None:
            return digest(entry.size, entry.crc)
        if entry.stamp not in self._known:
            self._known[entry.stamp] = digest_of(tree, entry)
        return self._used.setdefault(entry.stamp, self._known[entry.stamp])

    def save(self) -> None:
        write_json(self._path, self._used)
