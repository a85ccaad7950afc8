"""Placing a sketch in the world, against the true cameras and grids."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import shapehd
from shapehd.config import make_config
from shapehd.models.batches import Batches
from shapehd.models.lifting import lifted
from shapehd.models.placing import SIDE, Pixels, Placement, Placer, _upright_cameras
from shapehd.models.train import Training
from shapehd.workspace import Workspace

CLEAN = {"batch": 24, "predicted_share": 0, "augment": 0, "normals": "true"}


@pytest.fixture(scope="module")
def batch(data):
    """Half of its examples are mirrored."""
    config = make_config({"preset": "cpu", "network": {"lift": True}, "shape": CLEAN})
    batches = Batches(data, config, "shape")
    return batches.unpack(batches[0], torch.device("cpu"))


def true_placement(batch):
    seen, true = Pixels.of_sketch(batch.sketch, SIDE), Pixels(*batch.truth.pixels.split(3, dim=2))
    true = true._replace(weights=true.weights * (seen.weights == 1))
    return Placement.fitted(batch.truth.rotation, seen, true), seen, true


def test_the_true_placement_takes_each_pixel_to_within_two_cells_of_its_place(batch):
    placement, seen, true = true_placement(batch)
    placed = placement(seen)
    assert true.mean((placed.points - true.points).norm(dim=2, keepdim=True)).mean() < 2 / 128
    assert true.mean((placed.normals * true.normals).sum(dim=2, keepdim=True)).min() > 0.9


def test_the_lifted_surface_lies_on_the_shape_and_the_rest_of_the_shape_is_hidden(batch):
    volume = lifted(batch.sketch, true_placement(batch)[0], 32)
    solid = functional.max_pool3d(batch.occupancy, 4, 2, 1) > 0  # It has every second cell only.
    surface, hidden = volume[:, 0] > 1, volume[:, 7] > 0.5
    inside = functional.avg_pool3d(batch.occupancy, 2) == 1
    assert solid[surface].float().mean() > 0.97 and solid.flip(3)[surface].float().mean() < 0.7
    assert (hidden | surface)[inside].float().mean() > 0.97 and hidden.float().mean() < 0.2
    assert torch.equal(volume[:, 8], volume[:, 0].flip(1))
    assert torch.equal(volume[:, 12], -volume[:, 4].flip(1))  # The normals' x.


def test_right_guesses_give_the_right_camera(batch):
    class Knowing(Placer):
        def _guess(self, levels, seen):
            places, normals, on_object = batch.truth.pixels.split(3, dim=2)
            guesses = torch.cat([4 * places, normals, (8 * on_object - 5).expand(-1, -1, 2)], dim=2)
            return guesses, torch.zeros(len(guesses), 9), torch.zeros(len(guesses), 1, 6)

    placement, sureness, *_ = Knowing([8] * 5)(batch.sketch, [], None)
    cosines = ((placement.rotation * batch.truth.rotation).sum(dim=(1, 2)) - 1) / 2
    assert cosines.min() > np.cos(np.radians(4)) and sureness.min() > 0.9
    assert placement.scale == pytest.approx(true_placement(batch)[0].scale.numpy(), rel=0.05)


def test_the_cameras_that_are_scored_are_upright_rotations():
    cameras = _upright_cameras(torch.device("cpu")).view(-1, 3, 3)
    assert torch.linalg.det(cameras).numpy() == pytest.approx(1, abs=1e-5)
    assert cameras[:, 1, 0].abs().max() < 1e-6 and cameras[:, 1, 1].max() < 0


def test_a_lifting_model_trains_learns_its_poses_refines_and_reloads(workspace, data):
    changes = {"network": {"lift": True}, "shape": {"steps": 60}, "finetune": {"steps": 2}}
    training, placing = Training(place := Workspace(workspace), place.config(changes), data), []
    training.train("shape", lambda _, figures: placing.append(figures["placing"]))
    assert np.mean(placing[-10:]) < np.mean(placing[:5]) - 0.2
    for stage in ("prior", "finetune"):
        training.train(stage)
    model, view = shapehd.load_model(workspace), data.view("jig/0.OBJ", 0)
    assert model.shape_net.lifter
    plain, refined = (model.predict(view, "depth", refine=flag).occupancy for flag in (False, True))
    assert 0 < np.abs(plain - refined).mean() < 0.05
