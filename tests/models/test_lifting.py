"""Pose estimation and unprojection, against the true cameras and grids."""

import numpy as np
import pytest
import torch
from helpers import config_of
from torch.nn import functional

from shapehd.config import make_config
from shapehd.geometry.cameras import world_to_camera
from shapehd.models import device
from shapehd.models.lifting import feature_volume
from shapehd.models.lifting.manhattan import manhattan_alignment, upright_rotations
from shapehd.models.lifting.network import LiftedShapeNet
from shapehd.models.lifting.pose_head import NocsPrediction, rotation_logits
from shapehd.models.lifting.similarity import PointMap, Similarity
from shapehd.models.networks.interfaces import ShapeContext
from shapehd.models.training.batches import Batches
from shapehd.models.training.trainer import Trainer
from shapehd.workspace import Workspace

ROTATIONS = upright_rotations(torch.device("cpu")).view(-1, 3, 3)
CLEAN = {"batch": 24, "predicted_share": 0, "augment": 0, "normals": "true"}


@pytest.fixture(scope="module")
def batch(data):
    """Half of its examples are mirrored."""
    config = make_config({"preset": "cpu", "shape": CLEAN})
    batches = Batches(data, config, "shape", torch.device("cpu"), with_poses=True)
    return batches.unpack(batches[0])


def true_similarity(batch):
    seen, true = (
        PointMap.from_sketch(batch.sketch),
        PointMap(*batch.pose_targets.nocs.split(3, dim=2)),
    )
    true = true._replace(weights=true.weights * (seen.weights == 1))
    return Similarity.fit(batch.pose_targets.rotation, seen, true), seen, true


def test_the_true_similarity_takes_each_pixel_to_within_two_cells_of_its_point(batch):
    similarity, seen, true = true_similarity(batch)
    placed = similarity(seen)
    assert true.mean((placed.points - true.points).norm(dim=2, keepdim=True)).mean() < 2 / 128
    assert true.mean((placed.normals * true.normals).sum(dim=2, keepdim=True)).min() > 0.9


def unfolded(volume):
    right, left = volume.float().chunk(2, dim=1)
    return torch.cat([left.flip(2), right], dim=2)


def degrees_between(these, those):
    return (((these * those).sum(dim=(-2, -1)) - 1) / 2).clamp(max=1).acos().rad2deg()


def test_the_lifted_surface_lies_on_the_shape_and_the_rest_of_the_shape_is_hidden(batch):
    volume = unfolded(feature_volume.geometry_volume(batch.sketch, true_similarity(batch)[0], 32))
    solid = functional.max_pool3d(batch.occupancy, 4, 2, 1) > 0  # It has every second cell only.
    surface, hidden = volume[:, 0] > 1, volume[:, 6] > 0.5
    inside = functional.avg_pool3d(batch.occupancy, 2) == 1
    assert solid[surface].float().mean() > 0.97
    assert all(solid.flip(axis)[surface].float().mean() < 0.7 for axis in (1, 2, 3))
    assert (hidden | surface)[inside].float().mean() > 0.97 and hidden.float().mean() < 0.2


def test_a_mirrored_view_swaps_the_two_sides_of_the_folded_volume(batch):
    similarity, mirror = true_similarity(batch)[0], torch.tensor([-1.0, 1, 1])
    # The nearest pixel of an even reduction has no mirror image, so each stands for four.
    sketch = functional.interpolate(batch.sketch[..., ::2, ::2], scale_factor=2)
    mirrored = sketch.flip(3) * torch.tensor([1, -1, 1, 1, 1]).view(5, 1, 1)
    rotation = mirror[:, None] * similarity.rotation * mirror
    other = Similarity(rotation, similarity.scale, similarity.translation * mirror)
    here, there = (
        feature_volume.geometry_volume(sketch, similarity, 32),
        feature_volume.geometry_volume(mirrored, other, 32),
    )
    assert (here.roll(8, 1) - there).float().norm() < 0.02 * here.float().norm()


def test_splatted_values_are_the_means_in_their_folded_cells():
    points = torch.tensor([[[0.3, -0.4, 0.1], [-0.3, -0.4, 0.1], [0.1, 0.4, -0.1], [0.6, 0, 0]]])
    values = torch.tensor([[[2.0], [4], [7], [9]]])
    expected = torch.zeros(1, 1, 2, 4, 4)
    expected[0, 0, 1, 0, 2], expected[0, 0, 0, 3, 1] = 3, 7
    assert torch.equal(
        feature_volume.splat(PointMap(points, points, values**0), values, 4), expected
    )


def test_free_space_is_much_of_the_grid_and_none_of_the_shape(batch):
    free = feature_volume.free_space(batch.sketch, true_similarity(batch)[0])
    solid = functional.max_pool3d(batch.occupancy, 4) > 0
    assert free.float().mean() > 0.4 and free[solid].float().mean() < 0.002


def test_a_point_projects_to_its_own_pixel_and_never_at_infinity(batch):
    seen = PointMap.from_sketch(batch.sketch[:1])
    similarity = Similarity(*(part[:1] for part in true_similarity(batch)[0]))
    in_crop, depth = similarity.project(similarity(seen).points[0])
    assert in_crop[0, 0, 32 + 2].tolist() == pytest.approx([5 / 32 - 1, 3 / 32 - 1], abs=1e-4)
    torch.testing.assert_close(depth, seen.points[..., 2], atol=1e-4, rtol=0)
    still = Similarity(torch.eye(3)[None], torch.ones(1, 1, 1), torch.zeros(1, 1, 3))
    assert still.project(torch.tensor([[0.1, 0, -1 / 0.42]]))[0].abs().max() < 10


@pytest.mark.parametrize("seed", range(8))
def test_a_boxs_three_faces_give_its_camera_up_to_a_quarter_turn(seed):
    random = np.random.default_rng(seed)
    azimuth = random.uniform(15, 75) + 90 * random.integers(4)
    elevation = random.uniform(10, 60) * random.choice([-1, 1])
    turns = [world_to_camera(azimuth + 90 * turn, elevation)[:3, :3].T for turn in range(4)]
    turns = torch.tensor(np.array(turns)).float()
    normals = turns[0] * -turns[0, :, 2:].sign()
    best = manhattan_alignment(normals[None], torch.ones(1, 3, 1))[0].sum(dim=0).argmax()
    assert degrees_between(ROTATIONS[best], turns).min() < 2.5


def test_true_nocs_give_the_true_rotation(batch):
    seen = PointMap.from_sketch(batch.sketch)
    places, normals, on_object = batch.pose_targets.nocs.split(3, dim=2)
    world, log_confidence = (
        torch.cat([4 * places, normals], dim=2),
        (8 * on_object - 5).repeat(1, 1, 2),
    )
    predicted = NocsPrediction(
        None, world, log_confidence, torch.zeros(24, 9), torch.ones(24, 1, 12)
    )
    best = rotation_logits(seen, predicted, torch.zeros(24, 6, len(ROTATIONS))).argmax(dim=1)
    assert degrees_between(ROTATIONS[best], batch.pose_targets.rotation).max() < 4
    found = Similarity.fit(ROTATIONS[best], seen, predicted.point_map(seen))
    assert found.scale == pytest.approx(true_similarity(batch)[0].scale.numpy(), rel=0.05)


def test_the_cameras_that_are_scored_are_upright_rotations():
    assert torch.linalg.det(ROTATIONS).numpy() == pytest.approx(1, abs=1e-5)
    assert ROTATIONS[:, 1, 0].abs().max() < 1e-6 and ROTATIONS[:, 1, 1].max() < 0


@pytest.mark.skipif(not device.has_bfloat16("cpu"), reason="needs a CPU with bf16")
def test_every_3d_convolution_has_the_same_gradient_in_bfloat16(batch):
    network = device.to_device(
        LiftedShapeNet(make_config({"preset": "cpu"}).network), torch.device("cpu")
    )
    shapes = {}
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv3d | torch.nn.ConvTranspose3d):
            layer.register_forward_pre_hook(lambda layer, x: shapes.update({layer: x[0].shape}))
    network(batch.sketch[:4], ShapeContext())
    assert len(shapes) == 9
    for layer, shape in shapes.items():
        push = torch.randn_like(plain := layer(x := device.channels_last(torch.randn(shape))))
        with device.mixed_precision(x):
            mixed = layer(x)
        exact, rough = (torch.autograd.grad(y, layer.weight, push.to(y))[0] for y in (plain, mixed))
        assert (rough - exact).norm() < 0.02 * exact.norm(), layer


def test_an_empty_sketch_gives_a_finite_shape():
    network = LiftedShapeNet(
        make_config({"preset": "demo", "network": {"lift": True}}).network
    ).eval()
    assert network(torch.zeros(1, 5, 64, 64), ShapeContext()).logits.isfinite().all()


def test_training_learns_the_rotations(workspace, data):
    config = config_of(workspace, {"shape": {"steps": 150, "predicted_share": 0, "augment": 0}})
    trainer, degrees = Trainer(Workspace(workspace), config, data), []
    trainer.train("shape", lambda _, metrics: degrees.append(metrics["degrees"]))
    assert np.mean(degrees[:5]) > 60 and np.median(degrees[-15:]) < 15
