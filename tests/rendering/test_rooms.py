import dataclasses
from collections import Counter
from functools import cache

import drjit as dr
import numpy as np
import pytest
import trimesh
from helpers import box, lopsided, plain_mesh
from scipy.ndimage import binary_erosion, gaussian_filter

from shapehd.config import RenderConfig, make_config
from shapehd.errors import ShapeHDError
from shapehd.geometry.cameras import Camera, map_directions, unproject
from shapehd.images.color import to_linear
from shapehd.render.backgrounds import Backgrounds
from shapehd.render.lighting import environment_map
from shapehd.render.raster import covered_pixels
from shapehd.render.rooms.layout import REACH
from shapehd.render.rooms.materials import Material, Palette
from shapehd.render.rooms.parts import Subject
from shapehd.render.rooms.props import Props, find_supports
from shapehd.render.rooms.solids import Solid, bounding_boxes, crossed, triangulate
from shapehd.render.rooms.staging import Stage
from shapehd.render.rooms.views import RoomRenderer
from shapehd.render.sampling import sample_camera, sample_specs
from shapehd.render.variant import SCALAR
from shapehd.render.views import render_views, use_variant

pytestmark = pytest.mark.usefixtures("fast_variant")

ROOMS = RenderConfig(rooms=True, elevation=(0, 50), fov=(25, 60), roll=(-3, 3))
BACKGROUNDS = Backgrounds(ROOMS)
EVEN_SKY = environment_map(np.ones((64, 128, 3)))
LEGS = [box((x, 0, z), (x + 0.4, 4, z + 0.4)) for x in (0.1, 3.5) for z in (0.1, 3.5)]
CHAIR = plain_mesh(
    np.concatenate([box((0, 3.9, 0), (4, 4.4, 4)), box((0.2, 4.3, 3.6), (3.8, 8, 3.9)), *LEGS]),
    normalise=True,
)


def specs_of(shape_id, views, config=ROOMS):
    return sample_specs(shape_id, range(views), config, BACKGROUNDS)


def paint(*srgb, gloss=0.0):
    return Material(np.uint8([[srgb]]), gloss=gloss)


def traced(renderer, stage, **settings):
    """Return a stage's linear RGBA image."""
    covered = covered_pixels(renderer.subject.mesh.triangles, [stage.spec.camera])
    ((pixels, rgba),) = renderer.trace([stage], covered, RenderConfig(**settings))
    image = np.zeros((256 * 256, 4))
    image[pixels] = rgba
    return image.reshape(256, 256, 4)


def staged(renderer, camera, light, material, solids=()):
    spec = dataclasses.replace(
        specs_of("a", 1)[0], camera=camera, light=light, world_to_light=np.eye(3)
    )
    return Stage(spec, [material] * (renderer.subject.slots.max() + 1), solids, np.ones(3))


def pixel_of(camera, *point):
    x, y, z = camera.intrinsics @ (camera.world_to_camera @ (*point, 1))[:3]
    return int(y / z), int(x / z)


def test_the_settings_are_checked_and_left_out_of_dumps_at_their_defaults():
    assert not {"rooms", "sphere_share"} & set(RenderConfig().model_dump())
    given = {"rooms": True, "sphere_share": 0.2}
    assert given.items() <= RenderConfig(**given).model_dump().items()
    with pytest.raises(ShapeHDError, match="sphere_share"):
        make_config({"render": {"sphere_share": 1.5}})


@pytest.mark.parametrize(("share", "white", "others"), [(0.15, 0.45, 0), (0.6, 1, 0.4), (1, 1, 1)])
def test_a_share_of_views_covers_the_sphere_and_those_on_white_go_first(share, white, others):
    specs = specs_of("a", 450, RenderConfig(elevation=20, sphere_share=share))
    free = [spec for spec in specs if spec.camera.elevation != 20]
    counts = Counter(spec.background for spec in free)
    shares = [counts[kind] / 150 for kind in ("white", "hdr", "photo")]
    assert shares == pytest.approx([white, others, others], rel=0.25)
    assert np.mean([spec.camera.elevation < 0 for spec in free]) == pytest.approx(0.5, abs=0.15)


def test_the_ground_truth_is_that_of_the_object_alone():
    specs = specs_of("a", 9)
    bare = render_views(CHAIR, CHAIR.textures, specs, ROOMS)
    for spec, ours, alone in zip(
        specs, RoomRenderer(CHAIR).render(specs, ROOMS), bare, strict=True
    ):
        assert (ours.ray_depth == alone.ray_depth).all() and (ours.normal == alone.normal).all()
        off = ~covered_pixels(CHAIR.triangles, [spec.camera])[0]
        if spec.background == "white":
            assert (ours.rgb[off] == 255).all()
        else:
            assert (ours.rgb != alone.rgb).any(axis=2)[off].mean() > 0.1


def test_views_from_below_the_floor_or_from_the_whole_sphere_have_no_room():
    renderer = RoomRenderer(CHAIR)
    for settings in ({"elevation": -30}, {"sphere_share": 1}):
        _, stages, _ = renderer.stage(specs_of("a", 9, RenderConfig(**settings)))
        assert not any(stage.solids for stage in stages)


def test_a_view_depends_only_on_the_seed_the_shape_and_its_number():
    renderer, specs = RoomRenderer(CHAIR), specs_of("a", 5)
    together = renderer.render(specs, ROOMS)
    for spec, view in list(zip(specs, together, strict=True))[2:]:
        assert (RoomRenderer(CHAIR).render([spec], ROOMS)[0].rgb == view.rgb).all()
    (reseeded,) = renderer.render([dataclasses.replace(specs[0], seed=1)], ROOMS)
    assert (reseeded.rgb != together[0].rgb).any(axis=2)[reseeded.silhouette].mean() > 0.9
    with pytest.raises(ValueError, match="must differ"):
        renderer.render([specs[0]] * 2, ROOMS)


def test_the_shadow_falls_where_the_sun_casts_it():
    # The sun is 45 degrees up towards +X, so a plate 0.3 above the floor shades 0.3 to its -X.
    sun = map_directions(64) @ (0.5**0.5, 0.5**0.5, 0) > 0.997
    light = environment_map(np.repeat(100.0 * sun[..., None], 3, axis=2))
    renderer = RoomRenderer(plain_mesh(box((-0.1, 0, -0.1), (0.1, 0.01, 0.1))))
    camera, floor = Camera(0, 60), Solid(paint(255, 255, 255), 0, -0.4, 0, 9, 0.1, 9)
    image = traced(renderer, staged(renderer, camera, light, paint(0, 0, 0), [floor]))[..., 0]
    lit = 100 * 2 * np.pi * (1 - 0.997) * 0.5**0.5 / np.pi
    assert image[pixel_of(camera, -0.3, -0.3, 0)] < 0.1 * lit
    for x, z in [(0.3, 0), (0, 0), (-0.3, 0.25), (-0.3, -0.25), (-0.55, 0)]:
        assert image[pixel_of(camera, x, -0.3, z)] == pytest.approx(lit, rel=0.15)


def test_a_highlight_lies_where_the_normal_bisects_the_light_and_the_camera():
    lamp = map_directions(64) @ (1, 0, 0) > 0.99
    light = environment_map(np.repeat(lamp[..., None] + 1e-6, 3, axis=2))
    renderer, camera = (
        RoomRenderer(plain_mesh(trimesh.creation.icosphere(2, 0.3).triangles)),
        Camera(0, 0, fov=15),
    )
    image = traced(renderer, staged(renderer, camera, light, paint(0, 0, 0, gloss=1)))[..., 0]
    # The sphere is coarse, so flat shading would light whole facets equally.
    brightest = np.unravel_index(image.argmax(), image.shape)
    assert brightest == pytest.approx(pixel_of(camera, 0.208, 0, -0.216), abs=3)
    assert (image > 0.97 * image.max()).sum() < 20


@pytest.mark.parametrize("scalar", [False, True])
def test_gloss_reflects_its_share_of_an_even_sky(scalar):
    if scalar:
        use_variant(SCALAR, threads=2)
    renderer = RoomRenderer(plain_mesh(box((-0.2, -0.2, 0), (0.2, 0.2, 0.1))))
    image = traced(renderer, staged(renderer, Camera(0, 0), EVEN_SKY, paint(255, 0, 0, gloss=0.3)))
    assert image[100:150, 100:150].mean(axis=(0, 1)) == pytest.approx((1, 0.3, 0.3, 1), rel=0.02)


def test_normals_are_smoothed_over_a_sphere_wound_either_way_and_not_over_a_box():
    triangles = trimesh.creation.icosphere(2, 0.4).triangles.copy()
    triangles[::3] = triangles[::3, ::-1]
    radial = np.abs((Subject(plain_mesh(triangles)).shading_normals * triangles / 0.4).sum(axis=2))
    assert radial.min() > 0.999  # A face's own normal gives 0.985.
    assert np.allclose(Subject(CHAIR).shading_normals, CHAIR.normals[:, None], atol=1e-6)


def test_materials_vary_with_the_view_and_the_part_and_textures_are_kept_in_half():
    renderer = RoomRenderer(CHAIR)
    stages = [s for name in "abcd" for s in renderer.stage(specs_of(name, 25))[1]]
    seat, _, *legs = renderer.subject.slots[::12, 0]
    new = [s.materials for s in stages if s.materials[seat].texture is not CHAIR.textures[0]]
    assert 35 < len(new) < 65
    assert len({tuple(materials[seat].light) for materials in new}) == len(new)
    assert all(len({materials[leg] for leg in legs}) == 1 for materials in new)
    assert 0.5 < np.mean([materials[seat] is not materials[legs[0]] for materials in new]) < 0.9


def test_a_segment_crosses_a_turned_box_where_its_triangles_are():
    plank = [Solid(paint(0, 0, 0), 1, 0, 0, 2, 1, 0.1).moved(0, 0, 0, np.pi / 4)]
    # It now runs from the origin to (1.41, -1.41).
    assert triangulate(plank).triangles.mean(axis=(0, 1))[::2] == pytest.approx(
        (0.71, -0.71), abs=0.1
    )
    starts = np.array([(1, 2, -1), (1, 2, 1), (1.6, 2, -1.6), (1, 2, -1), (1, 0.5, -1)])
    ends = starts - [(0, 3, 0), (0, 3, 0), (0, 3, 0), (0, 0.9, 0), (0, 0, 0)]
    assert crossed(bounding_boxes(plank), starts, ends).tolist() == [
        True,
        False,
        False,
        False,
        True,
    ]


def test_the_object_stands_on_the_floor_and_furniture_hides_up_to_a_quarter_of_it():
    renderer, hidden = RoomRenderer(CHAIR), []
    truths, stages, _ = renderer.stage([s for s in specs_of("a", 120) if s.background != "white"])
    for truth, stage in zip(truths, stages, strict=True):
        floor = stage.solids[0]
        assert floor.bottom + floor.height == pytest.approx(CHAIR.triangles[..., 1].min(), abs=0.01)
        assert np.linalg.norm(triangulate(stage.solids).triangles, axis=2).max() < REACH
        seen = np.float64(unproject(truth.ray_depth, truth.intrinsics, truth.world_to_camera))
        eyes = np.tile(np.linalg.inv(truth.world_to_camera)[:3, 3], (len(seen), 1))
        hidden.append(crossed(bounding_boxes(stage.solids), eyes, seen).mean())
    assert 0.15 < max(hidden) < 0.3
    assert 0.1 < np.mean(np.array(hidden) > 0.03) < 0.5


def test_a_thing_in_front_hides_the_object_and_one_behind_does_not():
    renderer, camera = RoomRenderer(plain_mesh(box((-0.3, -0.2, 0), (0.3, 0.2, 0.1)))), Camera(0, 0)
    posts = [Solid(paint(0, 255, 0), x, -1, x * 2, 0.1, 2, 0.1) for x in (-0.2, 0.2)]
    image = traced(renderer, staged(renderer, camera, EVEN_SKY, paint(255, 0, 0), posts))
    points = (-0.2, 0, -0.45), (0.2, 0, 0.35), (0.2, 0.4, 0.35)
    assert [image[pixel_of(camera, *point)][:3].argmax() for point in points] == [1, 0, 1]


def test_stock_mitsuba_renders_the_same_rooms_where_they_are_matte():
    mesh = dataclasses.replace(plain_mesh(lopsided(), normalise=True), textures=(None,))

    def matte(stage):
        """The fast tracer only approximates what a glossy surface reflects of its room."""
        dull = cache(lambda material: dataclasses.replace(material, gloss=0))
        solids = [solid._replace(material=dull(solid.material)) for solid in stage.solids]
        return dataclasses.replace(stage, materials=[*map(dull, stage.materials)], solids=solids)

    def rendered(samples):
        renderer = RoomRenderer(mesh)
        truths, stages, _ = renderer.stage(specs_of("b", 3))
        images = np.array([traced(renderer, matte(stage), samples=samples) for stage in stages])
        # Noise cancels in the means of blocks, and a wrong texture, normal or light does not.
        blocks = images.reshape(3, 32, 8, 32, 8, 4).mean(axis=(2, 4))
        return np.array([truth.ray_depth for truth in truths]), blocks[..., :3], blocks[..., 3]

    fast = rendered(32)
    use_variant(SCALAR, threads=2)
    ray_depth, light, coverage = rendered(8)
    assert (np.abs(fast[0] - ray_depth) > 1e-4).sum() <= 6
    errors = np.abs(fast[1] - light).sum(axis=(1, 2, 3)) / light.sum(axis=(1, 2, 3))
    assert errors.max() < 0.1
    assert np.abs(fast[2] - coverage).max() < 0.1


def test_a_pale_hollow_is_far_less_blotchy_than_with_the_plain_filter():
    walls = [box((x, 0, 0), (x + 0.1, 3, 3)) for x in (0, 3)]
    walls += [box((0.05, y, 0.01), (3.05, y + 0.1, 2.99)) for y in (0.01, 2.89)]
    cubby = plain_mesh(
        np.concatenate([*walls, box((0.02, 0.02, 2.8), (3.08, 2.98, 2.9))]), (235,) * 3, True
    )
    renderer = RoomRenderer(cubby)
    stage = staged(renderer, Camera(15, 15), EVEN_SKY, paint(235, 235, 235))
    plain, reference = (
        render_views(cubby, cubby.textures, [stage.spec], RenderConfig(samples=samples))[0]
        for samples in (8, 1024)
    )
    inside = binary_erosion(reference.silhouette, iterations=3)
    errors = [
        gaussian_filter((image - to_linear(reference.rgb))[..., 0], 1)[inside].std()
        for image in (traced(renderer, stage)[..., :3], to_linear(plain.rgb))
    ]
    assert errors[0] < 0.6 * errors[1]


def test_all_shapes_and_rooms_share_their_kernels():
    kernels = []
    with dr.scoped_set_flag(dr.JitFlag.KernelHistory):
        for size in range(3):
            sphere = plain_mesh(trimesh.creation.icosphere(size, 0.3).triangles, (size, 9, 9))
            config = RenderConfig(elevation=30, sphere_share=size == 1)
            RoomRenderer(sphere).render(specs_of(str(size), 2 + size, config), ROOMS)
            kernels.append([kernel["hash"] for kernel in dr.kernel_history([dr.KernelType.JIT])])
    assert kernels[0] and kernels == [kernels[0]] * 3


def test_props_stand_on_the_shelves_and_the_top_and_cut_no_board():
    # Its box is 4.2 x 6.4 x 2, with boards whose tops are at 0.4, 3.4 and 6.4.
    boards = [box((0, y, 0), (4, y + 0.4, 2)) for y in (0, 3, 6)]
    sides = [box((x, 0, 0), (x + 0.1, 6.4, 2)) for x in (-0.1, 4)]
    mesh, unit = plain_mesh(np.concatenate(boards + sides), normalise=True), np.hypot(4.2, 6.7052)
    supports = find_supports(mesh)
    heights = (np.array([0.4, 3.4, 6.4]) - 3.2) / unit
    assert [support.height for support in supports] == pytest.approx(heights, abs=1e-4)
    assert [s.headroom for s in supports] == pytest.approx([2.6 / unit] * 2 + [np.inf], abs=1 / 64)
    counts = Counter()
    for random in map(np.random.default_rng, range(30)):
        for prop in Props(random, Palette(random), paint(9, 9, 9)).on(supports):
            counts[shelf := np.abs(heights - prop.bottom).argmin()] += 1
            assert min(prop.width, prop.height, prop.depth) > 0 and abs(prop.z) < 1 / unit
            assert shelf == 2 or abs(prop.x) + prop.width / 2 < 2 / unit
            assert shelf == 2 or prop.height < 2.6 / unit
    assert counts[0] > 100 and counts[1] > 100 and counts[2] > 10


def test_props_change_the_image_but_not_the_ground_truth():
    config = ROOMS.model_copy(update={"props_share": 1})
    specs = [specs_of("a", 12, each) for each in (ROOMS, config)]
    bare, used = (RoomRenderer(CHAIR).render(each, ROOMS) for each in specs)
    assert all(spec.has_props for spec in specs[1]) and not any(s.has_props for s in specs[0])
    assert all((a.ray_depth == b.ray_depth).all() for a, b in zip(bare, used, strict=True))
    same = [(a.rgb == b.rgb).all() for a, b in zip(bare, used, strict=True)]
    assert same == [spec.background == "white" for spec in specs[0]]


def test_a_share_of_the_views_is_from_the_front():
    config = RenderConfig(front_share=0.6)
    cameras = [sample_camera(np.random.default_rng(seed), config) for seed in range(1000)]
    in_front = [camera.world_to_camera[2, 2] > 0 for camera in cameras]
    assert np.mean(in_front) == pytest.approx(0.6 + 0.4 / 2, abs=0.04)
