"""Looking into NumPy's `.npz` files."""

import zipfile

from numpy.lib import format as npy


def array_shapes(archive: zipfile.ZipFile) -> dict[str, tuple[int, ...]]:
    """Return the shape of each array of real numbers, from its header, without unpacking it."""
    shapes = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            with archive.open(name) as member:
                is_first_version = npy.read_magic(member) == (1, 0)
                read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
                shape, _, dtype = read(member)
            if dtype.kind in "buif":
                shapes[name.removesuffix(".npy")] = shape
    return shapes
