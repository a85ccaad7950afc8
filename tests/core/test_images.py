import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from shapehd import ShapeHDError
from shapehd.images import open_image

PIXELS = np.arange(6 * 8 * 3, dtype=np.uint8).reshape(6, 8, 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "tga", "ppm", "jpg"])
def test_pillows_own_limit_is_neither_obeyed_nor_changed(tmp_path, monkeypatch, suffix):
    Image.fromarray(PIXELS).save(
        path := tmp_path / f"a.{suffix}", **({"quality": 100} if suffix == "jpg" else {})
    )
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4)
    error = np.abs(np.asarray(open_image(path), int) - PIXELS).max()
    assert error <= (3 if suffix == "jpg" else 0)
    assert Image.MAX_IMAGE_PIXELS == 4


@pytest.mark.parametrize("name", ["a.png", "a.tif", "lzw.tif"])
def test_exif_orientation_is_applied(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # The stored image must be rotated clockwise.
    compression = "tiff_lzw" if name == "lzw.tif" else None
    Image.fromarray(PIXELS).save(tmp_path / name, exif=exif, compression=compression)
    np.testing.assert_array_equal(open_image(tmp_path / name), np.rot90(PIXELS, -1))


def test_the_limit_is_checked_from_the_header(tmp_path):
    Image.fromarray(PIXELS).save(path := tmp_path / "a.png")
    assert open_image(path, max_pixels=48).size == (8, 6)
    with pytest.raises(ShapeHDError, match=r"8 x 6, .* limit of 47 pixels"):
        open_image(path, max_pixels=47)

    # The header now claims pixels that the file lacks, so decoding would fail in another way.
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 16385, 16384) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(ShapeHDError, match="16385 x 16384"):
        open_image(path)
