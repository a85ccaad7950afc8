"""Reading one mesh's files, within its source and its limits, and recording which they were."""

import io
import posixpath
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from shapehd.errors import ShapeHDError
from shapehd.images import read_header, to_rgb
from shapehd.meshes.digests import digest
from shapehd.meshes.limits import MAX_BYTES, MAX_TEXTURE_PIXELS, LimitError
from shapehd.meshes.tree import Entry, Tree

Texture = UInt8[np.ndarray, "h w 3"]

Seen = tuple[str, str] | None
"""A file has a stamp and a digest from when it was read, or None if it was absent."""

MAX_TEXTURE_SIDE = 512
"""An object is under 200 pixels across, so larger textures are downsampled."""

_IMAGE_FORMATS = {"BMP", "DDS", "GIF", "JPEG", "MPO", "PNG", "PPM", "PSD", "TGA", "TIFF", "WEBP"}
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
    _bytes_read: int = 0
    _textures: dict[str, Texture | None] = field(default_factory=dict)

    def mesh_file(self) -> bytes:
        if (content := self._read(posixpath.basename(self.mesh))) is None:
            raise ShapeHDError("it is a broken link, or no plain file")
        return content

    def named_file(self, reference: str, *folders: str) -> bytes | None:
        """Return a file that the mesh names, from one of `folders` or from its own."""
        name = reference.strip().strip('"').replace("\\", "/")
        # A path from another machine is of no use, but the file often lies near the mesh.
        basename = posixpath.basename(name)
        candidates = [
            posixpath.join(folder, n) for n in (name, basename) for folder in (*folders, "")
        ]
        candidates += [f"{folder}/{basename}" for folder in ("images", "../images", "textures")]
        for candidate in dict.fromkeys(candidates):
            is_valid = "\0" not in candidate and len(candidate.encode()) < 256
            if is_valid and (content := self._read(candidate)) is not None:
                return content
        self.missing.add(name)
        return None

    def named_texture(self, reference: str, folder: str) -> Texture | None:
        key = posixpath.join(folder, reference)
        if key not in self._textures:
            content = self.named_file(reference, folder)
            self._textures[key] = None if content is None else self.texture(content, reference)
        return self._textures[key]

    def texture(self, source: bytes | Image.Image, name: str) -> Texture | None:
        """Decode and downsample a texture. A damaged one is treated as missing."""
        too_large = LimitError("pixels in a texture", MAX_TEXTURE_PIXELS)
        try:
            image = read_header(io.BytesIO(source)) if isinstance(source, bytes) else source
            if image.width * image.height > MAX_TEXTURE_PIXELS:
                raise too_large
            if image.format and image.format not in _IMAGE_FORMATS:
                raise OSError(image.format)
            image.draft("RGB", (MAX_TEXTURE_SIDE, MAX_TEXTURE_SIDE))
            rgb = to_rgb(image)
        except Image.DecompressionBombError:
            raise too_large from None
        except (OSError, ValueError, SyntaxError):
            self.missing.add(name)
            return None
        rgb.thumbnail((MAX_TEXTURE_SIDE, MAX_TEXTURE_SIDE), Image.Resampling.BOX)
        return np.asarray(rgb)

    def _read(self, name: str) -> bytes | None:
        entry = find_beside(self.tree, self.mesh, name)
        # The file is reported before it is read, so that it is recorded even if reading fails.
        self.on_file(name, entry and (entry.stamp, ""))
        if entry is None or not self.tree.is_inside_source(entry, self.mesh):
            return None
        self._bytes_read += entry.size
        if self._bytes_read > MAX_BYTES:
            raise LimitError("bytes of files, unpacked", MAX_BYTES)
        with self.tree.open(entry) as file:
            content = file.read(entry.size)  # A zip's index may understate a member's size.
        self.on_file(name, (entry.stamp, digest(len(content), zlib.crc32(content))))
        return content
