import numpy as np
import OpenEXR
import pytest
from PIL import Image
from scipy import ndimage

from shapehd import ShapeHDError
from shapehd.models.inference.depth_segmentation import segment_object
from shapehd.models.inference.inputs import depth_readings, read_box, read_depth


def room():
    """Return a noisy scan of a ball on a floor, by a wall and a post, and the ball's mask."""
    down, right = (np.mgrid[:240, :320] + 0.5 - np.reshape([120, 160], (2, 1, 1))) / 300
    scene = np.minimum(0.6 / down.clip(min=1e-9), 4)
    scene[:, 205:230] = np.minimum(scene[:, 205:230], 2.4)
    along, length = 0.3 * down + 2, 1 + right**2 + down**2
    root = along**2 - length * (0.3**2 + 2**2 - 0.3**2)
    ball = root > 0
    scene[ball] = ((along - np.sqrt(root.clip(min=0))) / length)[ball]
    return 1000 * (scene + np.random.default_rng(0).normal(0, 0.002, scene.shape)), ball


@pytest.mark.parametrize("focal_px", [300, 200, 450])
def test_a_box_picks_the_object_off_its_floor_even_with_a_wrong_focal_length(focal_px):
    scene, ball = room()
    found = segment_object(scene, None, read_box((105, 110, 215, 220), scene), focal_px) > 0
    assert (found & ball).sum() / (found | ball).sum() > 0.9


def test_holes_and_a_loose_edge_inside_a_mask_take_the_objects_depth():
    scene, ball = room()
    holed, mask = scene.copy(), ndimage.binary_dilation(ball)
    holed[160:166, 150:158] = 0
    found = segment_object(holed, mask, None, 300)
    assert ((found > 0) == mask).all() and np.abs(found - scene)[ball].max() < 30
    assert np.quantile(found[mask & ~ball], 0.8) < 2300


def test_a_whole_scene_is_not_taken_for_an_object():
    with pytest.raises(ShapeHDError, match="mask or a box"):
        segment_object(room()[0], None, None, 300)


@pytest.mark.parametrize("background", [0, -1, np.nan, np.inf, 1e10])
@pytest.mark.parametrize("names", ["Z", "Y", "RGB", "ViewLayer.Depth.Z"])
def test_an_exr_file_gives_its_depth_whatever_fills_the_background(tmp_path, names, background):
    scene, ball = room()
    depth = np.float32(np.where(ball, scene, background))
    channels = {names: np.dstack([depth] * 3) if names == "RGB" else depth}
    if "Z" in names:
        channels["RGB"] = np.ones((240, 320, 3), np.float32)
    OpenEXR.File({}, channels).write(str(tmp_path / "a.EXR"))
    assert (depth_readings(read_depth(tmp_path / "a.EXR")) == np.float32(scene * ball)).all()


def test_a_scanners_65535_is_a_hole(tmp_path):
    Image.fromarray(np.uint16([[0, 0, 0], [900, 65535, 0]])).save(tmp_path / "a.png")
    assert depth_readings(read_depth(tmp_path / "a.png")).tolist() == [[0, 0, 0], [900, 0, 0]]


@pytest.mark.parametrize("name", ["a.exr", "a.npy", "a.png"])
@pytest.mark.parametrize("content", [b"", b"v/1\x01 and no more"])
def test_a_damaged_depth_file_is_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ShapeHDError, match=f"cannot read .*{name}"):
        read_depth(tmp_path / name)
