import dataclasses
import sys

import numpy as np
import pytest
import trimesh
from helpers import shapehd_cli
from PIL import Image

from shapehd import ShapeHDError, load_model
from shapehd.geometry.cameras import pixel_rays
from shapehd.models.storage.catalogue import weights_folder


@pytest.fixture(scope="module")
def view(data):
    white = data.views[data.views.background == "white"].iloc[0]
    return data.view(white.shape_id, white["view"])


def same(a, b, tolerance=1e-6):
    return np.abs(a.occupancy - b.occupancy).max() <= tolerance


def test_a_photo_gives_the_shape_that_evaluation_scores(model, view):
    shape = model.reconstruct(view.rgb)
    assert shape.occupancy.shape == (128, 128, 128) and shape.occupancy.dtype == np.float32
    assert 0 <= shape.occupancy.min() < shape.occupancy.max() <= 1
    assert same(shape, model.predict(view, "image"))
    assert not same(shape, model.reconstruct(view.rgb[::-1]))


def test_a_photo_is_the_same_however_it_comes(model, view, tmp_path):
    image, exif = Image.fromarray(view.rgb), Image.Exif()
    exif[0x0112] = 6
    image.rotate(90).save(tmp_path / "turned.PNG", exif=exif)
    expected = model.reconstruct(view.rgb)
    for photo in (str(tmp_path / "turned.PNG"), image, image.convert("RGBA"), view.rgb / 255):
        assert same(model.reconstruct(photo), expected)

    grey = np.asarray(image.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert same(model.reconstruct(tmp_path / "deep.png"), model.reconstruct(grey))


@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "CMYK"), ("a.webp", "RGB"), ("a.gif", "P")])
def test_a_large_photo_in_any_format_gives_about_the_same_sketch(model, view, tmp_path, name, mode):
    large = Image.fromarray(view.rgb).resize((2048, 2048), Image.Resampling.BICUBIC)
    large.convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name, quality=95)
    expected = model.reconstruct(view.rgb, box=(50, 50, 206, 206)).sketch
    found = model.reconstruct(tmp_path / name, box=(400, 400, 1648, 1648)).sketch
    assert np.abs(found - expected).mean() < 0.1 * np.abs(expected).mean()


def test_a_folder_is_reconstructed_with_its_masks_and_past_its_bad_files(
    project, model, view, tmp_path
):
    (tmp_path / "in/sub").mkdir(parents=True)
    for name in ("a.PNG", "sub/a_rgb.png"):
        Image.fromarray(view.rgb).save(tmp_path / "in" / name)
    mask = np.roll(view.silhouette, 9, axis=0)
    Image.fromarray(mask).save(tmp_path / "in/sub/A_Mask.png")
    (tmp_path / "in/bad.jpg").touch()
    words = ["in", "--out", "out", "--format", "npz", "-w", project / "workspace"]
    run = shapehd_cli("reconstruct", *words, cwd=tmp_path, status=1)
    assert f"Using model {model.origin['id']}, the workspace's newest" in run.stderr
    assert run.stdout.split() == ["out/a.npz", "out/sub/a_rgb.npz"] and "bad.jpg" in run.stderr
    for name, given in zip(run.stdout.split(), (None, mask), strict=True):
        assert (
            np.load(tmp_path / name)["occupancy"] == model.reconstruct(view.rgb, given).occupancy
        ).all()


def test_a_mask_or_transparency_picks_the_object_out_of_any_scene(model, view):
    scene = np.random.default_rng(0).integers(256, size=(400, 700, 3), dtype=np.uint8)
    mask = np.pad(view.silhouette, ((100, 44), (400, 44)))
    scene[mask] = view.rgb[view.silhouette]
    expected = model.reconstruct(view.rgb, view.silhouette)
    labels, bright = mask.astype(np.uint8), Image.fromarray(mask)
    for given in (mask, labels, bright, bright.convert("RGB"), bright.convert("LA")):
        assert same(model.reconstruct(scene, given), expected)
    assert same(model.reconstruct(np.dstack([scene, 255 * labels])), expected)


def test_a_depth_map_is_the_same_in_any_unit_kind_or_file(model, view, tmp_path):
    z_depth = view.ray_depth * pixel_rays(256, 256, view.intrinsics)[..., 2]
    np.save(tmp_path / "metres.npy", np.where(view.silhouette, z_depth, np.nan))
    Image.fromarray((20_000 * z_depth).round().astype(np.uint16)).save(tmp_path / "fine.png")
    expected = model.predict(view, "depth")
    for shape in (
        model.complete(view.ray_depth, kind="ray"),
        model.complete(tmp_path / "metres.npy"),
        model.complete(tmp_path / "fine.png"),
        model.complete(np.where(view.silhouette, z_depth, 9), view.silhouette),
    ):
        assert np.abs(shape.sketch - expected.sketch).mean() < 1e-3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, v: m.reconstruct("nowhere.jpg"), "cannot read the image nowhere.jpg"),
        (lambda m, v: m.reconstruct(__file__), "cannot read the image"),
        (lambda m, v: m.reconstruct(np.full((50, 80, 3), 200, np.uint8)), "no object"),
        (lambda m, v: m.reconstruct(v.rgb.transpose(2, 0, 1)), r"\(3, 256, 256\)"),
        (lambda m, v: m.reconstruct(v.rgb, v.silhouette[:100]), "256 x 100"),
        (lambda m, v: m.reconstruct(v.rgb, 0 * v.rgb), "mask is empty"),
        (lambda m, v: m.reconstruct(v.rgb, box=(90, 90, 40, 40)), "left, top, right"),
        (lambda m, v: m.reconstruct(np.dstack([v.rgb, 0 * v.rgb[..., 0]])), "transparent all over"),
        (lambda m, v: m.reconstruct(v.rgb, v.silhouette, box=(0, 0, 9, 9)), "outside the box"),
        (lambda m, v: m.complete(v.ray_depth, v.silhouette, box=(0, 0, 9, 9)), "outside the box"),
        (lambda m, v: load_model(m.origin["id"], workspace="nowhere"), "no trained model"),
        (lambda m, v: m.complete(np.ones((2, 99_999))), "limit of 16384"),
        (lambda m, v: m.complete(0 * v.ray_depth), "no object"),
        (lambda m, v: m.complete(v.rgb), "one number a pixel"),
        (lambda m, v: m.complete(v.ray_depth, kind="inverse"), "'z', 'ray', 'relative'"),
        (lambda m, v: load_model("nowhere"), "no trained model"),
        (lambda m, v: load_model("models:/shapehd@champion", workspace="nowhere"), "no registry"),
    ],
)
def test_bad_input_is_named(model, view, call, message):
    with pytest.raises(ShapeHDError, match=message):
        call(model, view)


def test_a_photo_in_which_nothing_is_sure_is_refused_unless_a_box_says_where(model, view):
    sky = np.linspace(90, 200, 300 * 3).reshape(300, 1, 3).repeat(400, axis=1).astype(np.uint8)
    wary = dataclasses.replace(model, min_confidence=0.03)
    with pytest.raises(ShapeHDError, match="no object"):
        wary.reconstruct(sky)
    assert wary.reconstruct(sky, box=(50, 50, 250, 250)).occupancy.any()


def test_every_format_holds_the_same_shape(model, view, tmp_path):
    shape = model.predict(view, "depth")
    for suffix in ("glb", "OBJ", "ply", "stl", "binvox", "NPZ", "png"):
        shape.save(tmp_path / "new" / f"a.{suffix}")
    assert len(list((tmp_path / "new").iterdir())) == 7

    solid = shape.occupancy > shape.surface_level
    assert (np.load(tmp_path / "new/a.NPZ")["occupancy"] == shape.occupancy).all()
    assert (trimesh.load(tmp_path / "new/a.binvox").matrix == solid).all()
    for suffix in ("glb", "OBJ", "ply", "stl"):
        mesh = trimesh.load_mesh(tmp_path / f"new/a.{suffix}")
        assert mesh.volume == pytest.approx(solid.mean(), rel=0.05)
        centre = (np.argwhere(solid).mean(axis=0) + 0.5) / 128 - 0.5
        assert mesh.center_mass == pytest.approx(centre, abs=0.003)
    assert Image.open(tmp_path / "new/a.png").width > 1000
    with pytest.raises(ShapeHDError, match=r"\.glb"):
        shape.save(tmp_path / "a.fbx")


def test_a_workspace_its_weights_and_its_registry_hold_one_model(project, model, view):
    workspace = project / "workspace"
    for source in (
        weights_folder(workspace),
        model.origin["id"],
        "models:/shapehd@champion",
        "models:/shapehd/1",
    ):
        other = load_model(source, workspace=workspace)
        assert same(other.reconstruct(view.rgb), model.reconstruct(view.rgb))
        assert other.level == model.level


def test_loading_and_predicting_leave_torchs_compiler_unimported(project):
    """Arithmetic on the meta device imports it, which takes longer than all the rest."""
    script = (
        "import shapehd, sys; model = shapehd.load_model('workspace')\n"
        "data = shapehd.open_dataset('workspace')\n"
        "model.predict(data.view('jig/0.OBJ', 0), 'image')\n"
        "print([name for name in ('torch._dynamo', 'sympy') if name in sys.modules])"
    )
    assert shapehd_cli("-c", script, cwd=project, program=sys.executable).stdout == "[]\n"
