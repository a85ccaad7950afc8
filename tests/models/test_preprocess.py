import numpy as np
import pytest

from shapehd.geometry.cameras import intrinsics, pixel_rays
from shapehd.models.preprocess import Crop, depth_input, image_input, mirrored


def tilted_plane(normal=(0.48, -0.6, -0.64)):
    """Return the ray depth and z depth of an off-centre patch of a plane through (0, 0, 2)."""
    rays = pixel_rays(120, 160, intrinsics(120, 160, 300))
    ray_depth = np.zeros((120, 160))
    ray_depth[10:70, 90:130] = (2 * normal[2] / (rays @ normal))[10:70, 90:130]
    return ray_depth, ray_depth * rays[..., 2]


def sketch_of(depth, kind="z"):
    return depth_input(depth, kind, 300, Crop.around(depth > 0), 64).numpy()


def test_a_crop_is_a_square_around_the_object_and_maps_back_through_another():
    assert Crop.around(tilted_plane()[0] > 0) == Crop(left=76, top=6, side=69)
    assert Crop(8, 16, 32).within(Crop(100, -40, 256), size=64) == Crop(132, 24, 128)


def test_normals_from_depth_are_the_planes_own_right_up_to_its_edge():
    sketch = sketch_of(tilted_plane()[1])
    seen = sketch[4] > 0.01
    normals = (sketch[1:4, seen] / sketch[4, seen]).T
    np.testing.assert_allclose(normals, [(0.48, -0.6, -0.64)] * seen.sum(), atol=0.01)


def test_depth_in_coarse_steps_keeps_its_slope():
    sketch = sketch_of(np.round(tilted_plane()[1] / 0.015) * 0.015)
    normals = sketch[1:4, 16:48, 24:40].reshape(3, -1).T
    assert np.abs(normals - (0.48, -0.6, -0.64)).mean() < 0.05


def test_normals_do_not_bend_at_a_step_in_depth():
    z_depth = np.full((64, 64), 2.0)
    z_depth[:, 30:] = 3
    assert sketch_of(z_depth)[1:3] == pytest.approx(0)


def test_normalised_depth_is_in_crop_widths():
    # At the mean depth of 2, the crop of 60 pixels is 0.4 wide, and a quarter of that is 1.
    z_depth = np.full((60, 60), 1.9)
    z_depth[:, 30:] = 2.1
    normalised = depth_input(z_depth, "z", 300, Crop(0, 0, 60), 60)[0]
    assert normalised[5, [5, 55]].tolist() == pytest.approx([-1, 1], abs=1e-4)


def test_a_sketch_depends_on_neither_the_unit_nor_the_kind_of_depth():
    ray_depth, z_depth = tilted_plane()
    np.testing.assert_allclose(sketch_of(1000 * z_depth), sketch_of(ray_depth, "ray"), atol=1e-3)


def test_a_mirrored_sketch_is_the_sketch_of_the_mirrored_scene():
    z_depth = tilted_plane()[1]
    flipped = depth_input(z_depth[:, ::-1], "z", 300, Crop(160 - 75 - 70, 5, 70), 64)
    sketch = depth_input(z_depth, "z", 300, Crop(75, 5, 70), 64)
    np.testing.assert_allclose(mirrored(sketch.numpy()), flipped, atol=1e-3)


def test_an_image_and_its_sketch_line_up_where_the_crop_leaves_the_image():
    z_depth, crop = tilted_plane()[1], Crop(70, -30, 130)
    rgb = np.full((120, 160, 3), 255, np.uint8)
    rgb[z_depth > 0] = 0
    darkness = (1 - image_input(rgb, crop, 64)[0]) / 2
    np.testing.assert_allclose(darkness, depth_input(z_depth, "z", 300, crop, 64)[4], atol=0.01)


def test_a_large_photo_gives_the_crop_of_a_small_one():
    small = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)
    medium, large = (small.repeat(times, 0).repeat(times, 1) for times in (30, 150))
    expected = image_input(medium, Crop(-31, 45, 407), 64)
    assert (image_input(large, Crop(-155, 225, 2035), 64) - expected).abs().mean() < 0.01
