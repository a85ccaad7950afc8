import dataclasses
from collections import Counter

import drjit as dr
import mitsuba as mi
import numpy as np
import pytest
import trimesh
from helpers import box, lopsided, plain_mesh
from PIL import Image
from scipy.ndimage import binary_dilation

from shapehd.config import RenderConfig
from shapehd.errors import ShapeHDError
from shapehd.geometry.cameras import FOCAL_PX, Camera, map_directions, unproject, world_to_camera
from shapehd.geometry.frames import to_cells
from shapehd.render import stock, wavefront
from shapehd.render.backgrounds import Backgrounds
from shapehd.render.lighting import environment_map
from shapehd.render.raster import covered_pixels, render_panorama
from shapehd.render.sampling import sample_camera, sample_specs
from shapehd.render.tracing import resolve_textures
from shapehd.render.variant import FAST, GPU, SCALAR, best_variant
from shapehd.render.views import render_views, use_variant
from shapehd.voxelize.solid import voxelize

DEFAULTS = RenderConfig()
VARIED = RenderConfig(elevation=(-30, 60), fov=(15, 90), roll=(-180, 180))
BACKGROUNDS = Backgrounds(DEFAULTS)


@pytest.fixture(autouse=True, params=[FAST, GPU] if best_variant(gpu=True) == GPU else [FAST])
def variant(request):
    """Every test runs on the GPU too, where there is one."""
    if request.param == FAST:
        request.getfixturevalue("fast_variant")
    use_variant(request.param, threads=2)


def render(mesh, specs, **settings):
    return render_views(mesh, mesh.textures, specs, RenderConfig(**settings))


def front_spec(**camera):
    """From the front, on white, under an even sky."""
    spec = next(
        spec
        for spec in sample_specs("a", range(3), DEFAULTS, BACKGROUNDS)
        if spec.background == "white"
    )
    light = environment_map(np.ones((64, 128, 3)))
    return dataclasses.replace(spec, camera=Camera(0, 0, **camera), light=light)


def patterned():
    """Shelves for light to bounce in, partly inside out, textured, and another colour behind."""
    shelves = [box((0.3, y, 0.3), (2.8, y + 0.1, 2.1)) for y in (1.3, 2, 2.7)]
    mesh = plain_mesh(np.concatenate([lopsided(), *shelves]), normalise=True)
    mesh.triangles[::4] = mesh.triangles[::4, ::-1]
    texture = np.random.default_rng(0).integers(120, 256, (3, 5, 3), np.uint8)
    uv = mesh.triangles @ np.float32([(3, 0.3), (0.2, 3), (1.1, -0.7)])
    return dataclasses.replace(
        mesh,
        uv=np.stack([uv, uv], axis=1),
        sides=np.tile([0, 1], (len(mesh.triangles), 1)),
        textures=(texture, np.uint8([[(250, 120, 40)]])),
    )


def test_a_wall_has_the_depth_normal_outline_and_colour_worked_by_hand():
    wall = plain_mesh(box((-0.1, -0.05, -0.2), (0.3, 0.2, 0)), color=(200, 100, 50))
    (view,) = render(wall, [front_spec()], samples=1)

    # Its face is 2 from the camera, where a unit is 209.2 pixels. +X is on the left, +Y on top.
    expected = np.zeros((256, 256), bool)
    expected[86:138, 65:149] = True
    assert (view.silhouette == expected).all()
    assert view.ray_depth[90, 70] == pytest.approx(2 * np.hypot(np.hypot(37.5, 57.5) / FOCAL_PX, 1))
    np.testing.assert_allclose(view.normal[expected], [(0, 0, -1)] * expected.sum(), atol=1e-6)
    assert not view.normal[~expected].any()
    # Under an even sky of 1, a convex matte object shows its own colour.
    assert (view.rgb[90:130, 70:140] == (200, 100, 50)).all()
    assert (view.rgb[~binary_dilation(expected, np.ones((3, 3)))] == 255).all()


@pytest.mark.parametrize("scalar", [False, True])
def test_a_wall_through_a_wide_rolled_lens_is_where_it_was_worked_by_hand(scalar):
    if scalar:
        use_variant(SCALAR, threads=1)
    wall = plain_mesh(box((-0.1, -0.05, 0), (0.3, 0.2, 0.1)), color=(0, 0, 0))
    (view,) = render(wall, [front_spec(fov=90, roll=90)], samples=1)

    # The focal length is 128 and the wall is 0.8244 away, where a unit is 155.3 pixels.
    # The object is rotated anticlockwise, so +Y is on the left and +X at the bottom.
    expected = np.zeros((256, 256), bool)
    expected[112:175, 97:136] = True
    assert (view.silhouette == expected).all()
    assert view.ray_depth[170, 100] == pytest.approx(
        0.8244 * np.hypot(np.hypot(42.5, 27.5) / 128, 1), abs=1e-4
    )
    assert (view.rgb[113:174, 98:135] == 0).all()
    assert (view.rgb[~binary_dilation(expected, np.ones((3, 3)))] == 255).all()


def test_the_bounding_sphere_has_one_size_through_every_lens():
    sphere = plain_mesh(trimesh.creation.icosphere(5, 0.5).triangles)
    radius = FOCAL_PX * np.tan(np.arcsin(0.5 / 2.2))
    for view in render(sphere, [front_spec(fov=fov) for fov in (15, 50, 90)], samples=1):
        assert view.silhouette.sum() == pytest.approx(np.pi * radius**2, rel=0.003)


def test_a_roll_rotates_the_whole_image_and_a_wider_lens_shows_more_of_the_map():
    def hdr_view(**settings):
        specs = sample_specs("a", range(3), RenderConfig(**settings), BACKGROUNDS)
        return render(patterned(), [spec for spec in specs if spec.background == "hdr"])[0]

    upright, rolled = hdr_view(), hdr_view(roll=90)
    assert np.abs(np.rot90(upright.rgb).astype(int) - rolled.rgb).mean() < 1
    assert (np.abs(np.rot90(upright.ray_depth) - rolled.ray_depth) > 1e-3).sum() <= 2

    # With half the focal length, the top edge of the image moves halfway to the centre.
    wide = hdr_view(fov=np.degrees(2 * np.arctan(256 / FOCAL_PX)))
    top_edge = upright.rgb[:2].reshape(2, 128, 2, 3).mean(axis=(0, 2))
    behind = ~binary_dilation(wide.silhouette, iterations=2)[64, 64:192]
    assert np.abs(wide.rgb[64, 64:192] - top_edge)[behind].mean() < 1


def test_cameras_are_uniform_over_their_band_and_ranges():
    random = np.random.default_rng(0)
    config = RenderConfig(elevation=(0, 90), fov=(20, 60), roll=(-10, 30))
    cameras = [dataclasses.astuple(sample_camera(random, config)) for _ in range(4000)]
    # Half of a hemisphere's area lies below an elevation of 30 degrees.
    expected = [(0, 0, -10, 20), (180, 30, 10, 40), (360, 90, 30, 60)]
    error = np.abs(np.quantile(cameras, [0, 0.5, 1], axis=0) - expected)
    assert (error < (9, 3, 1, 1)).all()
    assert sample_camera(random, RenderConfig(elevation=30)).elevation == 30


def test_each_side_of_a_face_shows_its_own_texture_and_textures_repeat():
    corners = np.float32([(-0.2, -0.2, 0), (-0.2, 0.2, 0), (0.2, 0.2, 0), (0.2, -0.2, 0)])
    wall = plain_mesh(corners[[[0, 1, 2], [0, 2, 3]]])  # It faces the camera.
    along = wall.triangles[..., :2] * 5
    red, green, blue, grey = (200, 0, 0), (0, 200, 0), (0, 0, 200), (90, 90, 90)
    wall = dataclasses.replace(
        wall,
        uv=np.stack([along, along[..., ::-1]], axis=1),
        sides=np.tile([0, 1], (2, 1)),
        textures=(np.uint8([[red, green]]), np.uint8([[blue, grey]])),
    )
    back = dataclasses.replace(front_spec(), camera=Camera(180, 0))
    front_view, back_view = render(wall, [front_spec(), back])
    stripes = [100, 118, 138, 156]  # At 0.15, 0.05, -0.05 and -0.15 along x or y.
    assert (front_view.rgb[120, stripes] == [green, red, green, red]).all()
    assert (back_view.rgb[stripes, 120] == [grey, blue, grey, blue]).all()


def test_a_spheres_normals_point_away_from_its_centre():
    sphere = plain_mesh(trimesh.creation.icosphere(5, 0.4).triangles[:, ::-1])
    for view in render(sphere, sample_specs("a", range(2), DEFAULTS, BACKGROUNDS), samples=1):
        assert view.ray_depth[view.silhouette].min() == pytest.approx(1.8, abs=1e-3)
        outward = unproject(view.ray_depth, view.intrinsics, view.world_to_camera) / 0.4
        in_world = view.normal[view.silhouette] @ view.world_to_camera[:3, :3]
        np.testing.assert_allclose(in_world, outward, atol=0.03)


def test_depth_lands_in_occupied_cells_and_would_not_if_mirrored():
    mesh = plain_mesh(lopsided(), normalise=True)
    near = binary_dilation(voxelize(mesh.triangles), np.ones((3, 3, 3)))
    views = render(mesh, sample_specs("a", range(20), VARIED, BACKGROUNDS), samples=1)
    points = np.concatenate(
        [unproject(v.ray_depth, v.intrinsics, v.world_to_camera) for v in views]
    )
    cells = tuple(to_cells(points).astype(int).T)
    assert near[cells].mean() >= 0.999
    assert all(np.flip(near, axis)[cells].mean() < 0.8 for axis in range(3))


def test_the_wavefront_converges_to_mitsubas_own_path_tracer():
    mesh, specs = patterned(), sample_specs("a", range(3), VARIED, BACKGROUNDS)
    pixels = np.flatnonzero(covered_pixels(mesh.triangles, [spec.camera for spec in specs]))

    def traced(tracer, samples, bounces=3):
        config = RenderConfig(samples=samples, bounces=bounces)
        return tracer.trace(mesh, mesh.textures, specs, pixels, config).rgba

    def error(image):
        """Of means over runs of 32 pixels, in which noise cancels and bias does not."""
        difference = (image - reference)[: len(image) // 32 * 32].reshape(-1, 32, 4).mean(axis=1)
        return np.abs(difference[:, :3]).mean() / reference[:, :3].mean()

    ours, unbounced = traced(wavefront, 512), traced(wavefront, 128, bounces=1)
    use_variant(SCALAR, threads=2)
    reference = traced(stock, 64)
    assert ours.mean(axis=0) == pytest.approx(reference.mean(axis=0), rel=0.003)
    assert unbounced[:, :3].mean() < 0.98 * reference[:, :3].mean()
    assert error(ours) < 0.015
    assert np.abs(ours - reference)[:, 3].mean() < 0.005


def test_the_scalar_path_gives_the_same_geometry():
    mesh, specs = patterned(), sample_specs("a", range(2), VARIED, BACKGROUNDS)
    fast = render(mesh, specs, samples=1)
    use_variant(SCALAR, threads=1)
    for ours, theirs in zip(fast, render(mesh, specs, samples=1), strict=True):
        assert (np.abs(ours.ray_depth - theirs.ray_depth) > 1e-4).sum() <= 2
        assert (np.abs(ours.normal - theirs.normal).max(axis=2) > 1e-4).sum() <= 2


def test_a_wire_between_pixel_centres_is_still_seen():
    wire = plain_mesh(box((-0.3, 0.0002, 0), (0.3, 0.002, 0.001)), color=(0, 0, 0))
    (view,) = render(wire, [front_spec()], samples=64)
    assert not view.silhouette.any()
    assert (view.rgb[127, 80:170] < 230).all()


def test_covered_pixels_are_those_that_points_on_the_triangles_fall_in():
    random = np.random.default_rng(0)
    triangles, pose = random.uniform(-0.1, 0.1, (5, 3, 3)).astype("f4"), world_to_camera(30, 20)
    weights = random.dirichlet((0.5, 0.5, 0.5), 200_000)
    points = (weights @ triangles).reshape(-1, 3) @ pose[:3, :3].T + pose[:3, 3]
    columns, rows = (points[:, :2] / points[:, 2:] * FOCAL_PX + 128).astype(int).T
    sampled = np.zeros((256, 256), bool)
    sampled[rows, columns] = True
    (covered,) = covered_pixels(triangles, [Camera(30, 20)])
    assert covered[sampled].all() and sampled[covered].mean() > 0.99


def test_the_background_is_the_part_of_the_map_that_the_camera_faces():
    compass = (127.5 + 127 * map_directions(128)).astype(np.uint8)
    for *angles, focal_px in [(0, 0, 0, FOCAL_PX), (180, 5, 0, 128), (77, -80, 30, 900)]:
        to_world = world_to_camera(*angles)[:3, :3].T
        corner = to_world @ (-127.5, -127.5, focal_px)
        expected = 127 + 127 * corner / np.linalg.norm(corner)
        assert render_panorama(compass, to_world, focal_px)[0, 0] == pytest.approx(
            expected, abs=1.5
        )


def test_views_are_seeded_cover_the_sphere_and_share_the_backgrounds_out():
    specs = [
        spec
        for shape in range(12)
        for spec in sample_specs(str(shape), range(20), DEFAULTS, BACKGROUNDS)
    ]
    assert sorted(Counter(spec.background for spec in specs[:20]).values()) == [6, 7, 7]
    assert np.histogram([spec.camera.azimuth for spec in specs], 8, (0, 360))[0].min() > 15
    assert np.histogram([spec.camera.elevation for spec in specs], 6, (-90, 90))[0].min() > 5

    mesh = patterned()
    (again,), (other,) = (
        render(mesh, sample_specs("0", [0], RenderConfig(seed=seed), BACKGROUNDS))
        for seed in (0, 1)
    )
    first = render(mesh, specs[:4])[0]
    assert (first.rgb == again.rgb).all() and (first.rgb != other.rgb).any()


def test_all_shapes_share_their_kernels():
    kernels = []
    with dr.scoped_set_flag(dr.JitFlag.KernelHistory):
        for size in range(4):
            sphere = plain_mesh(trimesh.creation.icosphere(size, 0.3).triangles, (size, 9, 9))
            render(
                sphere,
                sample_specs(str(size), range(2 + size), (DEFAULTS, VARIED)[size % 2], BACKGROUNDS),
                samples=2,
            )
            kernels.append([kernel["hash"] for kernel in dr.kernel_history([dr.KernelType.JIT])])
    assert kernels[0] and kernels == [kernels[0]] * 4


def test_a_missing_material_is_a_seeded_colour():
    bare = dataclasses.replace(patterned(), textures=(None,))
    first, again, other = (resolve_textures(bare, np.random.default_rng(s))[0] for s in (0, 0, 1))
    assert (first == again).all() and (first != other).any()


def test_the_users_backgrounds_are_used_and_read_on_one_thread(tmp_path):
    green = np.full((32, 64, 3), (-0.01, 7, 0), np.float32)
    mi.Bitmap(green).write(str(tmp_path / "green.exr"))
    Image.new("CMYK", (40, 900), (0, 255, 255, 0)).save(tmp_path / "RED.JPG")
    dr.set_thread_count(1)
    specs = sample_specs(
        "a", range(3), DEFAULTS, Backgrounds(RenderConfig(hdri=tmp_path, photos=tmp_path))
    )
    colors = {spec.background: spec.backplate[9, 9].tolist() for spec in specs}
    assert colors == {"white": [255, 255, 255], "hdr": [0, 255, 0], "photo": [255, 0, 0]}

    (tmp_path / "damaged.exr").write_text("not a map")
    remarks = []
    specs = sample_specs(
        "a", range(30), DEFAULTS, Backgrounds(RenderConfig(hdri=tmp_path), remarks.append)
    )
    assert {tuple(s.backplate[9, 9]) for s in specs if s.background == "hdr"} == {(0, 255, 0)}
    assert ["damaged.exr" in remark for remark in remarks] == [True]

    (tmp_path / "green.exr").write_text("not a map")
    with pytest.raises(ShapeHDError, match="no other that can be read"):
        sample_specs("a", range(3), DEFAULTS, Backgrounds(RenderConfig(hdri=tmp_path)))
