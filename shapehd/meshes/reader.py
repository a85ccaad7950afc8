"""Reading one mesh's files, within its source and its limits, and recording which they were."""

import io
import posixpath
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from shapehd.errors import ShapeHDError
from shapehd.images import DECODING_ERRORS, read_header, to_rgb
from shapehd.meshes.digests import digest
from shapehd.meshes.limits import MAX_BYTES, MAX_TEXTURE_PIXELS, LimitError
from shapehd.meshes.tree import Entry, Tree

Texture = UInt8[np.ndarray, "h w 3"]

Seen = tuple[str, str] | None
"""A file has a stamp and a digest from when it was read, or None if it was absent."""

REVISION = 1
"""Raise this when some meshes are read otherwise, and have their parser call `needs_revision`.

A change of their signature is noticed without that call.
"""

MAX_TEXTURE_SIDE = 512
"""An object is under 200 pixels across, so larger textures are downsampled."""

_IMAGE_FORMATS = {
    "AVIF",
    "BMP",
    "DDS",
    "GIF",
    "JPEG",
    "MPO",
    "PNG",
    "PPM",
    "PSD",
    "TGA",
    "TIFF",
    "WEBP",
}
"""Textures in other formats count as damaged."""


def find_beside(tree: Tree, mesh: str, name: str) -> Entry | None:
    """Return the file that `name` means in a mesh's folder, if that is inside the source."""
    path = posixpath.normpath(posixpath.join(posixpath.dirname(mesh), name))
    return None if path.startswith(("/", "../")) or path == ".." else tree.find(path)


@dataclass
class Reader:
    tree: Tree
    mesh: str
    on_file: Callable[[str, Seen], object] = lambda name, seen: None
    """This is called for each file that is read or looked for, named relative to the mesh."""
    missing: set[str] = field(default_factory=set)
    """These textures and material files were referenced, but are absent or damaged."""
    revision: int = 0
    """Parsers from before this revision may have misread the mesh."""
    _bytes_read: int = 0
    _textures: dict[str, Texture | None] = field(default_factory=dict)

    def needs_revision(self, revision: int) -> None:
        self.revision = max(self.revision, revision)

    def count_bytes(self, size: int) -> None:
        """Count data that is about to be read or decompressed toward the limit."""
        self._bytes_read += max(size, 0)
        if self._bytes_read > MAX_BYTES:
            raise LimitError("bytes of files, unpacked", MAX_BYTES)

    def mesh_file(self) -> bytes:
        if (content := self.read(posixpath.basename(self.mesh))) is None:
            raise ShapeHDError("it is a broken link, or no plain file")
        return content

    def named_file(
        self, reference: str, *folders: str, spellings: Sequence[str] = ()
    ) -> bytes | None:
        """Return a file that the mesh names, from one of `folders` or from its own."""
        name = reference.strip().strip('"').replace("\\", "/")
        # A path from another machine is of no use, but the file often lies near the mesh.
        basename = posixpath.basename(name)
        candidates = [
            posixpath.join(folder, n) for n in (name, basename) for folder in (*folders, "")
        ]
        candidates += [f"{folder}/{basename}" for folder in ("images", "../images", "textures")]
        for candidate in dict.fromkeys([*candidates, *spellings]):
            is_valid = "\0" not in candidate and len(candidate.encode()) < 256
            if is_valid and (content := self.read(candidate)) is not None:
                return content
        self.missing.add(name)
        return None

    def named_texture(self, reference: str, folder: str) -> Texture | None:
        key = posixpath.join(folder, reference)
        if key not in self._textures:
            content = self.named_file(reference, folder)
            self._textures[key] = None if content is None else self.texture(content, reference)
        return self._textures[key]

    def texture(self, content: bytes, name: str, with_alpha: bool = False) -> Texture | None:
        """Decode and downsample a texture. One that cannot be decoded counts as missing."""
        too_large = LimitError("pixels in a texture", MAX_TEXTURE_PIXELS)
        try:
            image = read_header(io.BytesIO(content))
            if image.width * image.height > MAX_TEXTURE_PIXELS:
                raise too_large
            if image.format and image.format not in _IMAGE_FORMATS:
                raise OSError(image.format)
            image.draft("RGB", (MAX_TEXTURE_SIDE, MAX_TEXTURE_SIDE))
            rgb = to_rgb(image)
            if with_alpha:
                rgb.putalpha(image.convert("RGBA").getchannel("A"))
        except Image.DecompressionBombError:
            raise too_large from None
        except DECODING_ERRORS:
            self.missing.add(name)
            return None
        rgb.thumbnail((MAX_TEXTURE_SIDE, MAX_TEXTURE_SIDE), Image.Resampling.BOX)
        return np.asarray(rgb)

    def read(self, name: str) -> bytes | None:
        """Return the file at exactly this path from the mesh's folder."""
        entry = find_beside(self.tree, self.mesh, name)
        # The file is reported before it is read, so that it is recorded even if reading fails.
        self.on_file(name, entry and (entry.stamp, ""))
        if entry is None or not self.tree.is_inside_source(entry, self.mesh):
            return None
        self.count_bytes(entry.size)
        with self.tree.open(entry) as file:
            content = file.read(entry.size)  # A zip's index may understate a member's size.
        self.on_file(name, (entry.stamp, digest(len(content), zlib.crc32(content))))
        return content
