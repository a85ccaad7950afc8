"""The bundled model, as a newcomer meets it."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from helpers import shapehd_cli
from PIL import Image
from scenes import needs_backbone, pretrained, scene
from scipy.spatial import KDTree

import shapehd
from shapehd.config import Config, make_config
from shapehd.evaluation.metrics.protocol import PreparedGrid
from shapehd.geometry.cameras import unproject
from shapehd.models.prior.library import training_exemplars
from shapehd.models.storage import catalogue
from shapehd.models.storage.bundle import write_bundle
from shapehd.samples.meshes import VARIED
from shapehd.voxelize.components import is_one_piece
from shapehd.voxelize.picture import shade_grid


def scores(shape, truth):
    grids = (PreparedGrid(g, ("iou", "chamfer"), 0) for g in (shape.occupancy > 0.5, truth))
    found = next(grids).against(next(grids))
    return found["iou"][0], found["chamfer"]


def visible_points(view):
    return unproject(view.ray_depth, view.intrinsics, np.eye(4))


def test_the_bundle_is_small_and_was_trained_by_its_recipe():
    folder = catalogue.BUNDLED_FOLDER
    assert sum(path.stat().st_size for path in folder.iterdir()) < 25e6
    recipe = make_config(tomllib.loads((folder / "recipe.toml").read_text()))
    saved = Config.model_validate_json((folder / catalogue.SETTINGS).read_text())
    for section in ("source", "render", "network", *recipe.stages):
        assert getattr(saved, section).model_dump() == getattr(recipe, section).model_dump()


def test_a_bundle_predicts_what_its_model_does(project, model, data, tmp_path):
    write_bundle(catalogue.weights_folder(project / "workspace"), tmp_path)
    view = data.view(data.shape_ids("val")[0], 0)
    ours, bundled = (each.predict(view, "depth") for each in (model, shapehd.load_model(tmp_path)))
    assert np.abs(ours.occupancy - bundled.occupancy).mean() < 0.02 * ours.occupancy.mean()
    assert str(project) not in (tmp_path / catalogue.SETTINGS).read_text()


@pytest.mark.parametrize(("source", "most"), [("depth", 0.06), ("image", 0.085)])
def test_it_knows_every_category(source, most):
    if source == "image":
        needs_backbone()
    found = [(pretrained().predict(scene(name)[0][0], source), scene(name)[1]) for name in VARIED]
    assert np.median([scores(*pair)[1] for pair in found]) < most
    assert sum(is_one_piece(shape.occupancy > 0.5) for shape, _ in found) >= len(found) - 1


def test_a_depth_map_and_its_points_come_back_in_the_scanners_frame_and_unit():
    view = scene("chair")[0][0]
    turn = trimesh.transformations.rotation_matrix(0.3, (0, 1, 0))[:3, :3]
    points = 1000 * visible_points(view)
    from_map = pretrained().complete(1000 * view.ray_depth, kind="ray")
    for shape, seen in (
        (from_map, points),
        (pretrained().complete(points @ turn.T), points @ turn.T),
    ):
        surface = trimesh.Trimesh(*shape.mesh("camera")[:2])
        assert (
            KDTree(trimesh.sample.sample_surface(surface, 50_000, seed=0)[0]).query(seen)[0].mean()
            < 9
        )
    assert from_map.to_camera[:3, 3] == pytest.approx(1000 * view.world_to_camera[:3, 3], abs=40)


def test_a_photos_camera_projects_the_shape_onto_the_object_wherever_it_is():
    needs_backbone()
    view = scene("sofa")[0][0]
    photo, silhouette = np.full((400, 400, 3), 255, np.uint8), np.zeros((400, 400), bool)
    silhouette[140:396, :256] = view.silhouette
    photo[silhouette] = view.rgb[view.silhouette]
    shape = pretrained().reconstruct(photo, silhouette)
    drawn, _ = shade_grid(shape.occupancy, 0.5, shape.intrinsics @ shape.to_camera[:3], 400)
    assert (drawn & silhouette).sum() / (drawn | silhouette).sum() > 0.75
    red, green, blue = np.median(shape.mesh().colors, axis=0)
    assert red > 1.5 * green > 1.5 * blue


def test_variants_agree_where_the_object_is_seen_and_repeat_with_their_seed():
    view = scene("chair")[0][0]
    shape = pretrained().complete(view.ray_depth, kind="ray")
    first, *others = (variant.occupancy > 0.5 for variant in shape.variants(3, seed=4))
    to_world = np.linalg.inv(shape.to_camera)
    seen = tuple(
        ((visible_points(view) @ to_world[:3, :3].T + to_world[:3, 3] + 0.5) * 128).astype(int).T
    )
    for other in others:
        everywhere = (first ^ other).sum() / (first | other).sum()
        assert everywhere > 0.02 and (first ^ other)[seen].mean() < everywhere
    again = pretrained().complete(view.ray_depth, kind="ray")
    assert np.array_equal(again.variants(2, seed=4)[1].occupancy > 0.5, others[0])
    assert not np.array_equal(again.variants(2, seed=5)[1].occupancy > 0.5, others[0])


def test_the_denoiser_works_without_exemplars(data):
    (view, *_), truth = scene("chair")
    prior = replace(pretrained().prior, exemplars=training_exemplars(data, 0, None))
    shape = replace(pretrained(), prior=prior).complete(view.ray_depth, kind="ray")
    assert all(scores(variant, truth)[1] < 0.08 for variant in shape.variants(2))


def test_three_views_together_beat_one():
    gains = []
    for views, truth in (scene("chair", number) for number in range(10)):
        maps = [view.ray_depth for view in views]
        alone = np.mean([scores(pretrained().complete(m, kind="ray"), truth)[0] for m in maps])
        gains.append(scores(pretrained().complete(maps, kind="ray"), truth)[0] - alone)
    assert np.median(gains) > 0.01, gains
    with pytest.raises(shapehd.ShapeHDError, match="3 views, but 2 masks"):
        pretrained().complete(maps, [views[0].silhouette] * 2)


def test_the_command_needs_no_workspace_and_depth_needs_no_download(tmp_path):
    views, _ = scene("table")
    for number, view in enumerate(views):
        trimesh.PointCloud(visible_points(view)).export(tmp_path / f"{number}.ply")
    Image.fromarray(views[0].rgb).save(tmp_path / "photo.png")
    offline = {"HF_HOME": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    words = ["0.ply", "1.ply", "2.ply", "--together", "--variants", 2, "--out", "table.glb"]
    words += ["--frame", "asset", "--height", 0.75, "--faces", 900]
    run = shapehd_cli("reconstruct", *words, cwd=tmp_path, env=offline)
    assert run.stdout.split() == ["table.glb", "table-v2.glb"] and "pretrained" in run.stderr
    mesh = trimesh.load(tmp_path / "table-v2.glb", force="mesh")
    assert mesh.bounds[:, 1] == pytest.approx([0, 0.75], abs=1e-6) and len(mesh.faces) <= 900

    (tmp_path / "table-v2.glb").write_text("mine")
    run = shapehd_cli("reconstruct", *words, cwd=tmp_path, status=1)
    assert "would be replaced" in run.stderr and (tmp_path / "table-v2.glb").read_text() == "mine"
    run = shapehd_cli("reconstruct", "photo.png", cwd=tmp_path, env=offline, status=1)
    assert "cannot be fetched from Hugging Face" in run.stderr and "needed once" in run.stderr


def test_the_bundled_model_stands_in_for_no_model_but_not_for_a_mistyped_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert shapehd.load_model().origin == pretrained().origin
    for arguments in ({"source": "mine"}, {"workspace": "mine"}):
        with pytest.raises(shapehd.ShapeHDError, match="no trained model"):
            shapehd.load_model(**arguments)
