"""A read-only file tree in which a zip file is treated as a folder."""

import os
import stat
import unicodedata
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from shapehd.errors import ShapeHDError
from shapehd.files import find_files
from shapehd.files.text import folded

PAIRS_SUFFIXES = (".csv", ".tsv")
_CODE_PAGES = ("cp1251", "cp1250", "gbk", "shift_jis", "cp949", "big5")


class Entry(NamedTuple):
    name: str
    """The name is the path under the root, in the letter case that is stored."""
    size: int
    stamp: str
    """A stamp is cheap to get, and changes with any edit. It may also change without one."""
    crc: int | None
    """The content's CRC is given where it is known without reading the file."""


class Tree:
    """Names are relative to `root`, which is a folder or one zip file, and have forward slashes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._is_zip = root.is_file()
        # Files are read in name order, and the indices of all ShapeNet's zips take a gigabyte.
        self._archive = lru_cache(2)(self._open_archive)

    def listing(self, suffixes: tuple[str, ...]) -> tuple[list[str], dict[str, str]]:
        """Return the names that end in one of `suffixes`, and the error of each unreadable zip."""
        outer = [""] if self._is_zip else find_files(self.root, (*suffixes, ".zip"))
        names, errors = [], {}
        for name in outer:
            if name.lower().endswith(suffixes) and not name.lower().endswith(".zip"):
                names.append(name)
                continue
            try:
                members = self._archive(name)[0].namelist()
            except (zipfile.BadZipFile, OSError, ValueError) as error:
                errors[name or self.root.name] = f"it cannot be opened as a zip file: {error}"
                continue
            wanted = (_normalize(member) for member in members if member.lower().endswith(suffixes))
            names += [f"{name}/{m}".lstrip("/") for m in wanted if "/." not in f"/{m}"]
        return sorted(set(names)), errors

    def find(self, name: str) -> Entry | None:
        """Return the plain file of this name, or else one whose name is only spelt otherwise."""
        archive, member = self._split(name)
        if archive is not None:
            if info := self._member(archive, member):
                return Entry(name, info.file_size, f"{info.file_size}:{info.CRC}", info.CRC)
            return None
        try:
            status = os.stat(f"{self.root}/{name}")  # noqa: PTH116 - three times as fast
        except (FileNotFoundError, NotADirectoryError):
            matched = self._match_spelling(name)
            return self.find(matched) if matched != name else None
        if not stat.S_ISREG(status.st_mode):
            return None
        stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
        return Entry(name, status.st_size, stamp, None)

    def open(self, entry: Entry) -> IO[bytes]:
        archive, member = self._split(entry.name)
        if archive is None:
            return (self.root / entry.name).open("rb")
        info = self._member(archive, member)
        assert info
        return self._archive(archive)[0].open(info)

    def is_inside_source(self, entry: Entry, mesh: str) -> bool:
        """Say whether a file lies in the source once symbolic links are resolved.

        The folders that lead to the mesh may be links themselves, and so may the mesh.
        """
        real, path = (self.root / entry.name).resolve(), self.root / mesh
        folders = [path.resolve().parent, *path.parents[: mesh.count("/") + 1]]
        return any(real.is_relative_to(folder.resolve()) for folder in folders)

    def _split(self, name: str) -> tuple[str | None, str]:
        """Return the zip file that a name leads into, if it does, and the rest of the name."""
        if self._is_zip:
            return "", name
        end = 0
        while (end := name.lower().find(".zip/", end) + 4) > 3:
            if (self.root / name[:end]).is_file():
                return name[:end], name[end + 1 :]
        return None, name

    def _member(self, archive: str, member: str) -> zipfile.ZipInfo | None:
        file, by_spelling = self._archive(archive)
        return file.NameToInfo.get(member) or by_spelling.get(folded(member))

    def _open_archive(self, name: str) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
        file = zipfile.ZipFile(self.root / name)
        return file, {
            s: info for info in file.filelist for s in _spellings(_normalize(info.filename))
        }

    def _match_spelling(self, name: str) -> str:
        """Return the name as it is spelt on disk, or unchanged if nothing matches."""
        parts: list[str] = []
        for part in name.split("/"):
            folder = self.root.joinpath(*parts)
            if not (folder / part).exists():
                others = sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
                matches = [other for other in others if folded(part) in _spellings(other)]
                if not matches:
                    return name
                part = matches[0]
            parts.append(part)
        return "/".join(parts)


def _spellings(name: str) -> list[str]:
    """Return a stored name, folded, and how it reads when a mesh has it in a legacy code page."""
    if name.isascii():
        return [name.lower()]
    composed = unicodedata.normalize("NFC", name)
    legacy = (composed.encode(page, "replace").decode("cp1252", "replace") for page in _CODE_PAGES)
    return [folded(spelling) for spelling in (name, *legacy)]


def _normalize(member: str) -> str:
    return member.replace("\\", "/").removeprefix("./").lstrip("/")


def check_root(root: Path) -> None:
    if not (root.is_dir() or (root.suffix.lower() in (".zip", *PAIRS_SUFFIXES) and root.is_file())):
        raise ShapeHDError(f"{root} is not a folder, a zip file or a pairs file")
