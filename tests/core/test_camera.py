import numpy as np
import pytest
from helpers import lopsided
from hypothesis import given, settings
from hypothesis import strategies as st

from shapehd import ShapeHDError
from shapehd.config import make_config
from shapehd.geometry.cameras import (
    FOCAL_PX,
    FOV,
    FOV_LIMITS,
    Camera,
    intrinsics,
    unproject,
    world_to_camera,
)
from shapehd.geometry.frames import parse_axes, parse_partial_axes, to_world


def test_the_lens_is_the_papers():
    assert pytest.approx(418.4, abs=0.05) == FOCAL_PX
    assert np.degrees(2 * np.arctan(128 / FOCAL_PX)) == pytest.approx(34.02, abs=0.005)


def test_from_the_front_up_is_up_and_plus_x_is_on_the_left():
    assert world_to_camera(0, 0) @ (0.1, 0.2, -0.3, 1) == pytest.approx([-0.1, -0.2, 1.9, 1])


@settings(derandomize=True)
@given(st.floats(0, 360), st.floats(-90, 90))
def test_every_camera_is_level_right_handed_and_looks_at_the_origin(azimuth, elevation):
    pose = world_to_camera(azimuth, elevation)
    np.testing.assert_allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=1e-12)
    assert np.linalg.det(pose) == pytest.approx(1)
    assert pose[:3, 3] == pytest.approx([0, 0, 2.2])
    assert pose[0, 1] == 0 and pose[1, 1] <= 0
    assert np.linalg.inv(pose)[1, 3] == pytest.approx(2.2 * np.sin(np.radians(elevation)))


def test_a_roll_of_90_degrees_puts_the_objects_top_on_the_left():
    assert world_to_camera(0, 0, 90) @ (0.1, 0.2, -0.3, 1) == pytest.approx([-0.2, 0.1, 1.9, 1])


def test_a_mirrored_view_has_the_opposite_azimuth_and_roll():
    mirror = np.diag([-1, 1, 1, 1])
    mirrored = mirror @ world_to_camera(25, 40, 15) @ mirror
    np.testing.assert_allclose(mirrored, world_to_camera(-25, 40, -15), atol=1e-12)


def test_the_distance_follows_the_lens_within_the_range_of_16_bit_depth():
    assert (Camera(0, 0).focal_px, Camera(0, 0).distance) == (FOCAL_PX, 2.2)
    # The bounding sphere's outline has a radius of 97.64 pixels: 0.5 * hypot(1, 128 / 97.64).
    wide = Camera(0, 0, fov=90)
    assert (wide.focal_px, wide.distance) == pytest.approx((128, 0.8244), abs=1e-4)
    assert Camera(0, 0, fov=FOV_LIMITS[0]).distance + 0.5 < 65535 / 10_000


@pytest.mark.parametrize("preset", ["paper", "demo"])
def test_the_papers_cameras_are_left_out_of_the_recipe(preset):
    render = make_config({"preset": preset}).render
    assert (render.elevation, render.fov, render.roll) == ((-90, 90), (FOV, FOV), (0, 0))
    assert render.model_dump().keys().isdisjoint({"elevation", "fov", "roll"})


def test_an_elevation_that_is_asked_for_holds_for_every_view():
    assert make_config({"preset": "cpu"}).render.sphere_share > 0
    assert make_config({"preset": "cpu", "render": {"elevation": 30}}).render.sphere_share == 0


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ("[0,45]", (0, 45)),
        ("-10, 45", (-10, 45)),
        ([0, 4.5], (0, 4.5)),
        ("30", (30, 30)),
        (7, (7, 7)),
        ([-90, 90], (-90, 90)),
    ],
)
def test_a_range_is_read_however_it_is_written(given, read):
    assert make_config({"render": {"elevation": given}}).render.elevation == read


@pytest.mark.parametrize(
    ("name", "given", "fault"),
    [
        ("elevation", "[45,0]", r"reversed: write \[0,45\]"),
        ("elevation", "0,91", "between -90 and 90"),
        ("fov", 10, "between 15 and 90"),
        ("roll", "nan", "between -180 and 180"),
        ("roll", [1, 2, 3], "such as"),
        ("roll", True, "such as"),
        ("fov", "", "such as"),
    ],
)
def test_a_bad_range_is_explained(name, given, fault):
    with pytest.raises(ShapeHDError, match=f"render.{name}.*{fault}"):
        make_config({"render": {name: given}})


def test_unproject_measures_along_the_ray_from_pixel_centres():
    # In a 2 x 3 image with a focal length of 1, the top-right ray is (1, -1/2, 1), of length 3/2.
    ray_depth = np.zeros((2, 3))
    ray_depth[0, 2] = 6
    points = unproject(ray_depth, intrinsics(2, 3, focal_px=1), np.eye(4))
    np.testing.assert_allclose(points, [(4, -2, 4)], atol=1e-6)


def test_to_world_turns_without_mirroring_then_centres_and_scales():
    # A box of 3 x 4 x 12 has a diagonal of 13. Its z becomes y, and its -y becomes -z.
    triangle = np.array([[(10, 10, 10), (13, 10, 10), (10, 14, 22)]])
    expected = np.array([[(1.5, -6, -2), (-1.5, -6, -2), (1.5, 6, 2)]]) / 13
    np.testing.assert_allclose(to_world(triangle, "z", "-y"), expected, atol=1e-7)


def test_a_shape_facing_plus_x_is_the_same_shape():
    x, y, z = np.moveaxis(lopsided(), -1, 0)
    turned = to_world(np.stack([-z, y, x], axis=-1), "y", "x")
    np.testing.assert_allclose(turned, to_world(lopsided(), "y", "-z"), atol=1e-7)


def test_axes_are_read_as_users_type_them():
    assert parse_axes("z,-y") == parse_axes(" +Z ; -Y") == parse_axes("z -y") == ("z", "-y")
    assert parse_partial_axes(",-x") == (None, "-x")
    assert parse_partial_axes("z, ") == ("z", None)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("z", "UP,FRONT"),
        ("x,y,z", "UP,FRONT"),
        ("z,", "leaves one"),
        ("z,-z", "same axis"),
        ("z,w", "not 'w'"),
    ],
)
def test_bad_axes_are_explained(text, fault):
    with pytest.raises(ShapeHDError, match=fault):
        parse_axes(text)
