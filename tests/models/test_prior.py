"""The denoiser's geometry and training, the exemplars, and the guidance that joins them."""

import numpy as np
import pytest
import torch
from helpers import block, config_of, shapehd_cli
from scipy import ndimage

import shapehd
from shapehd import ShapeHDError
from shapehd.config import make_config
from shapehd.geometry.cameras import world_to_camera
from shapehd.models.lifting.similarity import CropIntrinsics, PointMap, Similarity
from shapehd.models.lifting.symmetry import refine_by_symmetry
from shapehd.models.prior import guidance
from shapehd.models.prior.category_probe import fit_probe
from shapehd.models.prior.deformation import fit_exemplars
from shapehd.models.prior.denoiser import Denoised
from shapehd.models.prior.exemplars import Exemplars
from shapehd.models.prior.observation import Observation
from shapehd.models.prior.training import denoising_losses
from shapehd.models.prior.window import PATCH, Window, fold, unfold
from shapehd.models.storage.history import stage_curves
from shapehd.models.training.batches import Batches
from shapehd.models.training.trainer import Trainer
from shapehd.voxelize.components import largest_share
from shapehd.workspace import Workspace

WITH_DENOISER = {
    "network": {"denoiser_width": 16, "exemplars": 3},
    "denoiser": {"steps": 40, "batch": 2, "learning_rate": 0.01},
}


def table(seat=70, half_width=30, legs=True):
    left, right = 64 - half_width, 64 + half_width
    grid = block((left, right), (seat, seat + 4), (40, 88))
    for x in (left, right - 4) * legs:
        grid += block((x, x + 4), (24, seat), (40, 44)) + block((x, x + 4), (24, seat), (84, 88))
    return grid > 0


def chair(seat=60, half_width=24):
    back = block((64 - half_width, 64 + half_width), (seat, 108), (84, 88)) > 0
    return table(seat, half_width) | back


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


@pytest.mark.parametrize("seed", range(6))
def test_a_window_encloses_its_cells_and_folding_loses_none(seed):
    random = np.random.default_rng(seed)
    cells = torch.zeros(64, 64, 64, dtype=torch.bool)
    cells[*torch.from_numpy(random.integers(64, size=(3, 1 + seed)))] = True
    window = Window.around(cells, random.random())
    assert window.crop(cells).sum() == cells.sum() and window.x.start == 128 - window.x.stop

    grid, chosen = torch.zeros(128, 128, 128), torch.from_numpy(random.integers(128, size=(999, 3)))
    grid[*chosen.T] = 1
    patches = fold(window.crop(grid), PATCH)
    assert patches.any() and torch.equal(unfold(patches), window.crop(grid))
    scattered = torch.zeros_like(patches)
    window.scatter(scattered, chosen, 1)
    assert torch.equal(scattered, patches)


def test_a_symmetric_shape_has_the_same_cells_on_both_sides_of_a_patch():
    grid = torch.from_numpy(chair())
    right, left = fold(Window.around(grid[::2, ::2, ::2].contiguous()).crop(grid), PATCH).chunk(
        2, 3
    )
    assert right.any() and torch.equal(right, left)


def test_the_surface_band_lies_on_the_true_cells_in_plain_and_mirrored_views(data):
    config = make_config({"preset": "cpu", "imagenet": "", "denoiser": {"batch": 24, "augment": 0}})
    batches = Batches(data, config, "denoiser", torch.device("cpu"))
    batch, window = batches.unpack(batches[0]), Window(*[range(128)] * 3)
    for sketch, camera, truth in zip(
        batch.sketch, batch.cameras, batch.occupancy[12:], strict=True
    ):
        pose = Similarity(
            camera[3:12].view(1, 3, 3), camera[12].view(1, 1, 1), camera[None, None, 13:]
        )
        seen = Observation("depth", sketch[None], CropIntrinsics(*camera[:3].tolist()), pose)
        band = unfold(seen.evidence(window).surface_band)
        assert truth[band == 1].float().mean() > 0.8 and truth[band == -1].float().mean() < 0.15
        points = (truth.nonzero() + 0.5) / 128 - 0.5
        assert seen.silhouette_iou(points) > 0.85 > seen.silhouette_iou(0.7 * points)


def sketch_of(grid, rotation, size=128):
    """Ray-cast a grid orthographically, at one cell a pixel."""
    steps = np.arange(size) - size / 2 + 0.5
    camera = np.stack(np.meshgrid(steps, steps, np.arange(-64, 64, 0.25), indexing="ij"))[[1, 0, 2]]
    cells = np.tensordot(rotation, camera, 1) + 63.5
    inside = ndimage.map_coordinates(grid.astype("f4"), cells, order=1) > 0.5
    silhouette, first = inside.any(axis=2), inside.argmax(axis=2)
    hits = np.take_along_axis(cells, first[None, ..., None], 3)[..., 0]
    gradients = np.gradient(ndimage.gaussian_filter(grid.astype("f4"), 0.5))
    normals = -np.stack([ndimage.map_coordinates(part, hits, order=1) for part in gradients])
    normals = np.tensordot(rotation.T, normals / (np.linalg.norm(normals, axis=0) + 1e-9), 1)
    maps = np.concatenate([[4 * (first / 4 - 64) / size], normals, [np.ones_like(first)]])
    return torch.from_numpy(maps * silhouette).float()[None]


@pytest.mark.parametrize("azimuth", [35, 200])
def test_symmetry_and_right_angles_correct_a_pose_that_is_degrees_off(azimuth):
    true, rough = (
        world_to_camera(*angles)[:3, :3].T for angles in ((azimuth, 25, 2), (azimuth + 3, 23.5, 0))
    )
    sketch, flat = sketch_of(chair(), true), CropIntrinsics(0, 0, 0)
    start = Similarity(
        torch.from_numpy(rough).float()[None], torch.ones(1, 1, 1), torch.tensor([[[0.012, 0, 0]]])
    )
    refined = refine_by_symmetry(sketch, flat, start)
    cosine = (np.sum(refined.rotation[0].numpy() * true) - 1) / 2
    assert np.degrees(np.arccos(min(cosine, 1))) < 0.6
    seen = PointMap.from_sketch(sketch, 1, flat)
    error = refined(seen).points[..., :1] - seen.points @ torch.from_numpy(true[:1].T).float()
    assert seen.mean(error.abs()) < 0.4 / 128
    assert refine_by_symmetry(0 * sketch, flat, start) is start


def test_a_missing_leg_costs_more_than_as_many_cells_of_a_block():
    grid = torch.from_numpy(
        block((40, 88), (64, 96), (40, 88)) + block((64, 68), (24, 64), (40, 44))
    )
    window = Window(*[range(128)] * 3)
    truth = fold(window.crop(grid), PATCH).byte()

    def loss(missing):
        logits = fold(40 * (grid - torch.from_numpy(missing)) - 20, PATCH).flatten(0, 2)
        output = Denoised(40 * truth.amax(3).float() - 20, torch.arange(len(logits)), logits)
        return sum(denoising_losses(output, truth).values())

    assert loss(block((0, 0))) < 1e-3
    assert loss(block((64, 68), (32, 48), (40, 44))) > 3 * loss(block((64, 68), (72, 88), (60, 64)))


@pytest.fixture(scope="module")
def exemplars():
    loaded = Exemplars()
    loaded.load_state_dict(
        Exemplars([table(), chair(), block((30, 98), (50, 81), (33, 90)) > 0]).state_dict()
    )
    return loaded


def test_exemplars_come_back_as_they_were_stored(exemplars):
    assert np.array_equal(exemplars.shape(1), chair()[40:88, 24:108, 40:88])
    assert exemplars.shape(2).shape == (68, 31, 57) and exemplars.shape(2).all()
    assert [exemplars.nearest(exemplars.shape(at), 1) for at in range(3)] == [[0], [1], [2]]


def test_a_faint_block_is_taken_for_shelves_and_a_sure_one_for_a_cabinet():
    cabinet = block((40, 88), (20, 108), (52, 76))
    shelves = cabinet * (np.arange(128)[:, None] % 28 < 8)
    library = Exemplars([cabinet > 0, np.roll(shelves, -8, axis=1) > 0])
    for occupancy, is_solid in {0.3: False, 0.95: True}.items():
        fits = fit_exemplars(library, torch.from_numpy(occupancy * cabinet))
        assert max(fits, key=lambda fit: fit.score).shape.all() == is_solid


def test_a_photos_features_keep_exemplars_to_its_category():
    kinds, labels = torch.randn(2, 1, 1, 384), torch.tensor([0] * 9 + [1] * 3)
    probe = fit_probe(kinds[labels] + torch.randn(12, 12, 12, 384), labels)
    both = Exemplars([table(), chair()], [0, 1], probe)
    for label in (0, 1):
        features = kinds[label] + torch.randn(1, 12, 12, 384)
        assert both.nearest(both.shape(1), 2, features) == [label]
    assert both.nearest(both.shape(1), 2) == [1, 0]


def best_fit(exemplars, occupancy):
    return max(fit_exemplars(exemplars, torch.from_numpy(occupancy)), key=lambda fit: fit.score)


def test_an_exemplar_is_deformed_to_another_width_and_seat_height(exemplars):
    wanted = chair(seat=65, half_width=30)
    fit = best_fit(exemplars, wanted.astype("f4"))
    assert (
        iou(chair(), wanted) < 0.35 and iou(fit.occupancy().numpy() > 0.5, wanted[fit.box]) > 0.75
    )
    assert fit_exemplars(Exemplars(), torch.from_numpy(wanted).float()) == []


def test_guidance_mends_broken_legs_and_keeps_what_is_certain(exemplars):
    occupancy = np.where(chair(), 0.9, 0.001).astype("f4")
    occupancy[:, 36:44][chair()[:, 36:44]] = 0.1
    shelf = block((44, 84), (64, 76), (60, 84)) > 0  # The exemplar has nothing like it.
    occupancy[shelf] = 0.9999
    assert largest_share(occupancy > 0.5) < 0.98
    logits = guidance._logits(torch.from_numpy(occupancy), 0.5)
    whole = (
        guidance._guided(logits, best_fit(exemplars, occupancy), (0, 0.4, 1.2, 100)).numpy() > 0.5
    )
    assert largest_share(whole) == 1 and whole[shelf].all() and iou(whole, chair() | shelf) > 0.9


def test_a_shape_that_lost_its_legs_does_not_pass_for_whole(exemplars):
    fit = best_fit(exemplars, table().astype("f4"))
    logits = torch.from_numpy(np.where(table(legs=False), 5, -5).astype("f4"))
    for agreement, wanted in ((0, table(legs=False)), (0.85, table())):
        assert iou(guidance._guided(logits, fit, (0.6, 100), agreement).numpy() > 0.5, wanted) > 0.9


@pytest.mark.parametrize(
    "settings",
    [{"network": {"lift": False}}, {"network": {"direct": True}}, {"network": {"frame": "viewer"}}],
)
def test_the_denoiser_gives_way_where_there_is_no_lifting(settings):
    assert make_config({"preset": "cpu"}).stages == ["recognition", "sketch", "shape", "denoiser"]
    assert "denoiser" not in make_config({"preset": "cpu"} | settings).stages
    assert "denoiser" in make_config({"preset": "cpu", "network": {"denoiser_width": 16}}).stages
    with pytest.raises(ShapeHDError, match="a denoiser needs lift"):
        make_config({"preset": "cpu", "network": settings["network"] | {"denoiser_width": 16}})


@pytest.mark.parametrize("changes", [{}, {"finetune": {"steps": 5}}])
def test_the_papers_four_commands_train_every_stage(changes):
    config = make_config({"preset": "cpu"} | changes)
    trained = [
        s for name in ("sketch", "shape", "prior", "finetune") for s in config.stages_named(name)
    ]
    assert list(dict.fromkeys(trained)) == config.stages


@pytest.mark.parametrize("changes", [{"prior": {"steps": 9}}, {"network": {"prior": "mine:Prior"}}])
def test_a_critic_that_is_set_up_is_trained(changes):
    assert make_config({"preset": "cpu"} | changes).stages[-3:] == ["prior", "finetune", "denoiser"]
    assert "prior" not in make_config({"preset": "cpu", "finetune": {"steps": 0}} | changes).stages


def test_a_short_run_of_the_papers_stages_is_short_in_ours_too():
    short = make_config({"preset": "cpu", "sketch": {"steps": 10}, "shape": {"steps": 20}})
    assert (short.recognition.steps, short.denoiser.steps) == (10, 30)
    long = make_config({"preset": "cpu", "shape": {"steps": 10**5}})
    assert long.denoiser.steps == make_config({"preset": "cpu"}).denoiser.steps


@pytest.mark.slow
def test_a_denoiser_is_added_to_the_stages_that_are_trained(workspace, servers, data):
    lines = "network.denoiser_width=16 network.exemplars=3 denoiser.steps=40 denoiser.batch=2"
    settings = [word for line in lines.split() for word in ("--set", line)]
    settings += ["--set", "denoiser.learning_rate=0.01"]
    run = shapehd_cli("train", *settings, cwd=workspace.parent, env=servers)
    assert run.stderr.count("already trained") == 4

    trainer = Trainer(Workspace(workspace), config_of(workspace, WITH_DENOISER), data)
    losses = list(stage_curves(trainer.folder("denoiser"))["loss"].values())
    assert np.mean(losses[-10:]) < 0.7 * np.mean(losses[:5])
    model, view = shapehd.load_model(workspace), data.view(data.shape_ids("val")[0], 0)
    stored = [
        model.prior.exemplars.shape(at).sum() for at in range(len(model.prior.exemplars.sizes))
    ]
    assert stored and set(map(int, stored)) <= {
        data.occupancy(s).sum() for s in data.shape_ids("train")
    }
    for source in model.inputs:
        shape = model.predict(view, source, refine=source == "depth")
        assert (shape.occupancy > 0.5).any() and len(shape.variants(2)) == 2
    without = trainer.model("finetune")
    assert without.prior is None and not without.network.denoiser_width
    with pytest.raises(ShapeHDError, match="no denoiser"):
        without.predict(view, "depth").variants(2)
