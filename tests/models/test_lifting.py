"""Placing a sketch in the world, against the true cameras and grids."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from shapehd.config import make_config
from shapehd.geometry.cameras import world_to_camera
from shapehd.models import device
from shapehd.models.lifting import feature_volume
from shapehd.models.lifting.manhattan import squareness, upright_cameras
from shapehd.models.lifting.pose_head import Guesses, camera_scores
from shapehd.models.lifting.similarity import Pixels, Placement
from shapehd.models.networks.shape import ShapeNet
from shapehd.models.train import Training
from shapehd.models.training.batches import Batches
from shapehd.workspace import Workspace

CAMERAS = upright_cameras(torch.device("cpu")).view(-1, 3, 3)
CLEAN = {"batch": 24, "predicted_share": 0, "augment": 0, "normals": "true"}


@pytest.fixture(scope="module")
def batch(data):
    """Half of its examples are mirrored."""
    config = make_config({"preset": "cpu", "shape": CLEAN})
    batches = Batches(data, config, "shape")
    return batches.unpack(batches[0], torch.device("cpu"))


def true_placement(batch):
    seen, true = Pixels.of_sketch(batch.sketch), Pixels(*batch.truth.pixels.split(3, dim=2))
    true = true._replace(weights=true.weights * (seen.weights == 1))
    return Placement.fitted(batch.truth.rotation, seen, true), seen, true


def test_the_true_placement_takes_each_pixel_to_within_two_cells_of_its_place(batch):
    placement, seen, true = true_placement(batch)
    placed = placement(seen)
    assert true.mean((placed.points - true.points).norm(dim=2, keepdim=True)).mean() < 2 / 128
    assert true.mean((placed.normals * true.normals).sum(dim=2, keepdim=True)).min() > 0.9


def unfolded(volume):
    right, left = volume.float().chunk(2, dim=1)
    return torch.cat([left.flip(2), right], dim=2)


def degrees_between(these, those):
    return (((these * those).sum(dim=(-2, -1)) - 1) / 2).clamp(max=1).acos().rad2deg()


def test_the_lifted_surface_lies_on_the_shape_and_the_rest_of_the_shape_is_hidden(batch):
    volume = unfolded(feature_volume.evidence(batch.sketch, true_placement(batch)[0], 32))
    solid = functional.max_pool3d(batch.occupancy, 4, 2, 1) > 0  # It has every second cell only.
    surface, hidden = volume[:, 0] > 1, volume[:, 6] > 0.5
    inside = functional.avg_pool3d(batch.occupancy, 2) == 1
    assert solid[surface].float().mean() > 0.97
    assert all(solid.flip(axis)[surface].float().mean() < 0.7 for axis in (1, 2, 3))
    assert (hidden | surface)[inside].float().mean() > 0.97 and hidden.float().mean() < 0.2


def test_a_mirrored_view_swaps_the_two_sides_of_the_folded_volume(batch):
    placement, mirror = true_placement(batch)[0], torch.tensor([-1.0, 1, 1])
    # The nearest pixel of an even reduction has no mirror image, so each stands for four.
    sketch = functional.interpolate(batch.sketch[..., ::2, ::2], scale_factor=2)
    mirrored = sketch.flip(3) * torch.tensor([1, -1, 1, 1, 1]).view(5, 1, 1)
    rotation = mirror[:, None] * placement.rotation * mirror
    other = Placement(rotation, placement.scale, placement.shift * mirror)
    here, there = (
        feature_volume.evidence(sketch, placement, 32),
        feature_volume.evidence(mirrored, other, 32),
    )
    assert (here.roll(8, 1) - there).float().norm() < 0.02 * here.float().norm()


def test_scattered_values_are_the_means_in_their_folded_cells():
    points = torch.tensor([[[0.3, -0.4, 0.1], [-0.3, -0.4, 0.1], [0.1, 0.4, -0.1], [0.6, 0, 0]]])
    values = torch.tensor([[[2.0], [4], [7], [9]]])
    expected = torch.zeros(1, 1, 2, 4, 4)
    expected[0, 0, 1, 0, 2], expected[0, 0, 0, 3, 1] = 3, 7
    assert torch.equal(
        feature_volume.scattered(Pixels(points, points, values**0), values, 4), expected
    )


def test_free_space_is_much_of_the_grid_and_none_of_the_shape(batch):
    free = feature_volume.free_space(batch.sketch, true_placement(batch)[0])
    solid = functional.max_pool3d(batch.occupancy, 4) > 0
    assert free.float().mean() > 0.4 and free[solid].float().mean() < 0.002


def test_a_place_is_seen_at_its_own_pixel_and_never_at_infinity(batch):
    seen = Pixels.of_sketch(batch.sketch[:1])
    placement = Placement(*(part[:1] for part in true_placement(batch)[0]))
    in_crop, depth = placement.seen_at(placement(seen).points[0])
    assert in_crop[0, 0, 32 + 2].tolist() == pytest.approx([5 / 32 - 1, 3 / 32 - 1], abs=1e-4)
    torch.testing.assert_close(depth, seen.points[..., 2], atol=1e-4, rtol=0)
    still = Placement(torch.eye(3)[None], torch.ones(1, 1, 1), torch.zeros(1, 1, 3))
    assert still.seen_at(torch.tensor([[0.1, 0, -1 / 0.42]]))[0].abs().max() < 10


@pytest.mark.parametrize("seed", range(8))
def test_a_boxs_three_faces_give_its_camera_up_to_a_quarter_turn(seed):
    random = np.random.default_rng(seed)
    azimuth = random.uniform(15, 75) + 90 * random.integers(4)
    elevation = random.uniform(10, 60) * random.choice([-1, 1])
    turns = [world_to_camera(azimuth + 90 * turn, elevation)[:3, :3].T for turn in range(4)]
    turns = torch.tensor(np.array(turns)).float()
    normals = turns[0] * -turns[0, :, 2:].sign()
    best = squareness(normals[None], torch.ones(1, 3, 1))[0].sum(dim=0).argmax()
    assert degrees_between(CAMERAS[best], turns).min() < 2.5


def test_right_guesses_give_the_right_camera(batch):
    seen = Pixels.of_sketch(batch.sketch)
    places, normals, on_object = batch.truth.pixels.split(3, dim=2)
    world, sureness = torch.cat([4 * places, normals], dim=2), (8 * on_object - 5).repeat(1, 1, 2)
    guesses = Guesses(None, world, sureness, torch.zeros(24, 9), torch.ones(24, 1, 12))
    best = camera_scores(seen, guesses, torch.zeros(24, 6, len(CAMERAS))).argmax(dim=1)
    assert degrees_between(CAMERAS[best], batch.truth.rotation).max() < 4
    found = Placement.fitted(CAMERAS[best], seen, guesses.pixels(seen))
    assert found.scale == pytest.approx(true_placement(batch)[0].scale.numpy(), rel=0.05)


def test_the_cameras_that_are_scored_are_upright_rotations():
    assert torch.linalg.det(CAMERAS).numpy() == pytest.approx(1, abs=1e-5)
    assert CAMERAS[:, 1, 0].abs().max() < 1e-6 and CAMERAS[:, 1, 1].max() < 0


@pytest.mark.skipif(not device.has_bfloat16("cpu"), reason="needs a CPU with bf16")
def test_every_3d_convolution_has_the_same_gradient_in_bfloat16(batch):
    network = device.place(ShapeNet(make_config({"preset": "cpu"}).network), torch.device("cpu"))
    shapes = {}
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv3d | torch.nn.ConvTranspose3d):
            layer.register_forward_pre_hook(lambda layer, x: shapes.update({layer: x[0].shape}))
    network(batch.sketch[:4])
    assert len(shapes) == 9
    for layer, shape in shapes.items():
        push = torch.randn_like(plain := layer(x := device.channels_last(torch.randn(shape))))
        with device.mixed_precision(x):
            mixed = layer(x)
        exact, rough = (torch.autograd.grad(y, layer.weight, push.to(y))[0] for y in (plain, mixed))
        assert (rough - exact).norm() < 0.02 * exact.norm(), layer


def test_an_empty_sketch_gives_a_finite_shape():
    network = ShapeNet(make_config({"preset": "demo", "network": {"lift": True}}).network).eval()
    assert network(torch.zeros(1, 5, 64, 64))[0].isfinite().all()


def test_training_learns_the_poses(workspace, data):
    changes = {"shape": {"steps": 60, "predicted_share": 0}}
    training, placing = Training(place := Workspace(workspace), place.config(changes), data), []
    training.train("shape", lambda _, figures: placing.append(figures["placing"]))
    assert np.mean(placing[-10:]) < np.mean(placing[:5]) - 0.3
