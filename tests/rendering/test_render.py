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
from shapehd.geometry.cameras import FOCAL_PX, map_directions, unproject, world_to_camera
from shapehd.geometry.frames import to_cells
from shapehd.render import stock, wavefront
from shapehd.render.lighting import make_light
from shapehd.render.raster import look_up_map, touched_pixels
from shapehd.render.scenery import Scenery
from shapehd.render.shots import plan_shots
from shapehd.render.surface import textures_of
from shapehd.render.variant import FAST, GPU, SCALAR, best_variant
from shapehd.render.views import render_views, use_variant
from shapehd.voxelize.solid import voxelize

SCENERY = Scenery(RenderConfig())


@pytest.fixture(autouse=True, params=[FAST, GPU] if best_variant(gpu=True) == GPU else [FAST])
def variant(request):
    """Every test runs on the GPU too, where there is one."""
    if request.param == FAST:
        request.getfixturevalue("fast_variant")
    use_variant(request.param, threads=2)


def render(mesh, shots, **settings):
    return render_views(mesh, mesh.textures, shots, RenderConfig(**settings))


def front_shot():
    """From the front, on white, under an even sky."""
    shot = next(
        shot for shot in plan_shots("a", range(3), 0, SCENERY) if shot.background == "white"
    )
    light = make_light(np.ones((64, 128, 3)))
    return dataclasses.replace(shot, world_to_camera=world_to_camera(0, 0), light=light)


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
    (view,) = render(wall, [front_shot()], samples=1)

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
    back = dataclasses.replace(front_shot(), world_to_camera=world_to_camera(180, 0))
    front_view, back_view = render(wall, [front_shot(), back])
    stripes = [100, 118, 138, 156]  # At 0.15, 0.05, -0.05 and -0.15 along x or y.
    assert (front_view.rgb[120, stripes] == [green, red, green, red]).all()
    assert (back_view.rgb[stripes, 120] == [grey, blue, grey, blue]).all()


def test_a_spheres_normals_point_away_from_its_centre():
    sphere = plain_mesh(trimesh.creation.icosphere(5, 0.4).triangles[:, ::-1])
    for view in render(sphere, plan_shots("a", range(2), 0, SCENERY), samples=1):
        assert view.ray_depth[view.silhouette].min() == pytest.approx(1.8, abs=1e-3)
        outward = unproject(view.ray_depth, view.intrinsics, view.world_to_camera) / 0.4
        in_world = view.normal[view.silhouette] @ view.world_to_camera[:3, :3]
        np.testing.assert_allclose(in_world, outward, atol=0.03)


def test_depth_lands_in_occupied_cells_and_would_not_if_mirrored():
    mesh = plain_mesh(lopsided(), normalise=True)
    near = binary_dilation(voxelize(mesh.triangles), np.ones((3, 3, 3)))
    views = render(mesh, plan_shots("a", range(20), 0, SCENERY), samples=1)
    points = np.concatenate(
        [unproject(v.ray_depth, v.intrinsics, v.world_to_camera) for v in views]
    )
    cells = tuple(to_cells(points).astype(int).T)
    assert near[cells].mean() >= 0.999
    assert all(np.flip(near, axis)[cells].mean() < 0.8 for axis in range(3))


def test_the_wavefront_converges_to_mitsubas_own_path_tracer():
    mesh, shots = patterned(), plan_shots("a", range(3), 0, SCENERY)
    poses = np.array([shot.world_to_camera for shot in shots])
    pixels = np.flatnonzero(touched_pixels(mesh.triangles, poses))

    def traced(tracer, samples, bounces=3):
        config = RenderConfig(samples=samples, bounces=bounces)
        return tracer.trace(mesh, mesh.textures, shots, pixels, config).rgba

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
    mesh, shots = patterned(), plan_shots("a", range(2), 0, SCENERY)
    fast = render(mesh, shots, samples=1)
    use_variant(SCALAR, threads=1)
    for ours, theirs in zip(fast, render(mesh, shots, samples=1), strict=True):
        assert (np.abs(ours.ray_depth - theirs.ray_depth) > 1e-4).sum() <= 2
        assert (np.abs(ours.normal - theirs.normal).max(axis=2) > 1e-4).sum() <= 2


def test_a_wire_between_pixel_centres_is_still_seen():
    wire = plain_mesh(box((-0.3, 0.0002, 0), (0.3, 0.002, 0.001)), color=(0, 0, 0))
    (view,) = render(wire, [front_shot()], samples=64)
    assert not view.silhouette.any()
    assert (view.rgb[127, 80:170] < 230).all()


def test_touched_pixels_are_those_that_points_on_the_triangles_fall_in():
    random = np.random.default_rng(0)
    triangles, pose = random.uniform(-0.1, 0.1, (5, 3, 3)).astype("f4"), world_to_camera(30, 20)
    weights = random.dirichlet((0.5, 0.5, 0.5), 200_000)
    points = (weights @ triangles).reshape(-1, 3) @ pose[:3, :3].T + pose[:3, 3]
    columns, rows = (points[:, :2] / points[:, 2:] * FOCAL_PX + 128).astype(int).T
    sampled = np.zeros((256, 256), bool)
    sampled[rows, columns] = True
    (touched,) = touched_pixels(triangles, pose[None])
    assert touched[sampled].all() and sampled[touched].mean() > 0.99


def test_the_background_is_the_part_of_the_map_that_the_camera_faces():
    compass = (127.5 + 127 * map_directions(128)).astype(np.uint8)
    for azimuth, elevation in [(0, 0), (180, 5), (77, -80)]:
        to_world = world_to_camera(azimuth, elevation)[:3, :3].T
        corner = to_world @ (-127.5, -127.5, FOCAL_PX)
        expected = 127 + 127 * corner / np.linalg.norm(corner)
        assert look_up_map(compass, to_world)[0, 0] == pytest.approx(expected, abs=1.5)


def test_shots_are_seeded_cover_the_sphere_and_share_the_backgrounds_out():
    shots = [shot for shape in range(12) for shot in plan_shots(str(shape), range(20), 0, SCENERY)]
    assert sorted(Counter(shot.background for shot in shots[:20]).values()) == [6, 7, 7]
    assert np.histogram([shot.azimuth for shot in shots], 8, (0, 360))[0].min() > 15
    assert np.histogram([shot.elevation for shot in shots], 6, (-90, 90))[0].min() > 5

    mesh = patterned()
    (again,), (other,) = (render(mesh, plan_shots("0", [0], seed, SCENERY)) for seed in (0, 1))
    first = render(mesh, shots[:4])[0]
    assert (first.rgb == again.rgb).all() and (first.rgb != other.rgb).any()


def test_all_shapes_share_their_kernels():
    kernels = []
    with dr.scoped_set_flag(dr.JitFlag.KernelHistory):
        for size in range(4):
            sphere = plain_mesh(trimesh.creation.icosphere(size, 0.3).triangles, (size, 9, 9))
            render(sphere, plan_shots(str(size), range(2 + size), 0, SCENERY), samples=2)
            kernels.append([kernel["hash"] for kernel in dr.kernel_history([dr.KernelType.JIT])])
    assert kernels[0] and kernels == [kernels[0]] * 4


def test_a_missing_material_is_a_seeded_colour():
    bare = dataclasses.replace(patterned(), textures=(None,))
    first, again, other = (textures_of(bare, np.random.default_rng(s))[0] for s in (0, 0, 1))
    assert (first == again).all() and (first != other).any()


def test_the_users_scenery_is_used_and_read_on_one_thread(tmp_path):
    green = np.full((32, 64, 3), (-0.01, 7, 0), np.float32)
    mi.Bitmap(green).write(str(tmp_path / "green.exr"))
    Image.new("CMYK", (40, 900), (0, 255, 255, 0)).save(tmp_path / "RED.JPG")
    dr.set_thread_count(1)
    shots = plan_shots("a", range(3), 0, Scenery(RenderConfig(hdri=tmp_path, photos=tmp_path)))
    colors = {shot.background: shot.behind[9, 9].tolist() for shot in shots}
    assert colors == {"white": [255, 255, 255], "hdr": [0, 255, 0], "photo": [255, 0, 0]}

    (tmp_path / "damaged.exr").write_text("not a map")
    remarks = []
    shots = plan_shots("a", range(30), 0, Scenery(RenderConfig(hdri=tmp_path), remarks.append))
    assert {tuple(s.behind[9, 9]) for s in shots if s.background == "hdr"} == {(0, 255, 0)}
    assert ["damaged.exr" in remark for remark in remarks] == [True]

    (tmp_path / "green.exr").write_text("not a map")
    with pytest.raises(ShapeHDError, match="no other that can be read"):
        plan_shots("a", range(3), 0, Scenery(RenderConfig(hdri=tmp_path)))
