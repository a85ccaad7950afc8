"""The files under a folder, where a zip file counts as one more folder."""

import os
import stat
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from shapehd.errors import ShapeHDError
from shapehd.files import find_files


class Entry(NamedTuple):
    name: str
    """Its path under the root, spelled as it is stored."""
    size: int
    stamp: str
    """Cheap to get, and another after any edit. It may also change when the content does not."""
    crc: int | None
    """Of the content, where that is known without reading it."""


class Tree:
    """Names are relative to `root`, which is a folder or one zip file, and have forward slashes."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._is_zip = root.is_file()
        # Work goes in order of name, and the tables of all ShapeNet's zips would fill a gigabyte.
        self._archive = lru_cache(2)(self._open_archive)

    def listing(self, suffixes: tuple[str, ...]) -> tuple[list[str], dict[str, str]]:
        """Return the names with one of `suffixes`, and what is wrong with each unreadable zip."""
        outer = [""] if self._is_zip else find_files(self.root, (*suffixes, ".zip"))
        names, faults = [], {}
        for name in outer:
            if name.lower().endswith(suffixes):
                names.append(name)
                continue
            try:
                members = self._archive(name)[0].namelist()
            except (zipfile.BadZipFile, OSError, ValueError) as error:
                faults[name or self.root.name] = f"it cannot be opened as a zip file: {error}"
                continue
            wanted = (_tidy(member) for member in members if member.lower().endswith(suffixes))
            names += [f"{name}/{m}".lstrip("/") for m in wanted if "/." not in f"/{m}"]
        return sorted(set(names)), faults

    def find(self, name: str) -> Entry | None:
        """Return the plain file of this name, or else one whose name differs only in case."""
        archive, member = self._split(name)
        if archive is not None:
            if info := self._member(archive, member):
                return Entry(name, info.file_size, f"{info.file_size}:{info.CRC}", info.CRC)
            return None
        try:
            status = os.stat(f"{self.root}/{name}")  # noqa: PTH116 - three times as fast
        except (FileNotFoundError, NotADirectoryError):
            spelled = self._respell(name)
            return self.find(spelled) if spelled != name else None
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

    def is_within_reach(self, entry: Entry, mesh: str) -> bool:
        """Say whether a file really lies in the source, and is not just linked to from there.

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
        file, by_lower_name = self._archive(archive)
        return file.NameToInfo.get(member) or by_lower_name.get(member.lower())

    def _open_archive(self, name: str) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
        file = zipfile.ZipFile(self.root / name)
        return file, {_tidy(info.filename).lower(): info for info in file.filelist}

    def _respell(self, name: str) -> str:
        """Return the name as its folders spell it, or unchanged if they have nothing like it."""
        parts: list[str] = []
        for part in name.split("/"):
            folder = self.root.joinpath(*parts)
            if not (folder / part).exists():
                others = sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
                alike = [other for other in others if other.lower() == part.lower()]
                if not alike:
                    return name
                part = alike[0]
            parts.append(part)
        return "/".join(parts)


def _tidy(member: str) -> str:
    return member.replace("\\", "/").removeprefix("./").lstrip("/")


def check_root(root: Path) -> None:
    if not (root.is_dir() or (root.suffix.lower() == ".zip" and root.is_file())):
        raise ShapeHDError(f"{root} is not a folder or a zip file")
