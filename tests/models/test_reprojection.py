import dataclasses

import numpy as np
import pytest
import torch

from shapehd.geometry.cameras import FOCAL_PX
from shapehd.models.lifting.similarity import PointMap, Similarity, true_nocs
from shapehd.models.networks.interfaces import ShapeContext
from shapehd.models.preprocess import Crop, depth_input
from shapehd.models.refinement.loop import ReprojectionLoss, refine_pose
from shapehd.models.refinement.losses import depth_loss, normal_loss
from shapehd.models.refinement.pose_search import Pose, search_pose


def test_the_depth_loss_has_the_slides_gradients():
    volume = torch.rand(1, 3, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    depth_loss(volume, torch.tensor([[2.0, 4, -1]])).backward()
    (on_object, background, _), gradient = volume[0].detach().numpy(), volume.grad[0].numpy()
    expected = [2 * on_object[0], 2 * on_object[1], 2 * (on_object[2] - 1), 0]
    assert gradient[0].tolist() == pytest.approx(expected)
    assert gradient[1] == pytest.approx(2 * background) and not gradient[2].any()


def test_the_normal_loss_has_the_slides_gradients():
    # Only the middle pixel's normal counts: the others have n_c = 0.
    normal = torch.zeros(3, 3, 3)
    normal[:2] = 1
    normal[:, 1, 1] = torch.tensor([-2.0, 1, -1])
    volume = torch.rand(3, 3, 9, generator=torch.Generator().manual_seed(0)).requires_grad_()
    normal_loss(volume, torch.full((3, 3), 4.0), normal).backward()
    expected = torch.zeros(3, 3, 9)
    # Indexed [y, x, z]: z + n_a / n_c at x - 1, z + n_b / n_c at y - 1, and the opposites.
    for cell in ((1, 0, 4 + 2), (1, 2, 4 - 2), (0, 1, 4 - 1), (2, 1, 4 + 1)):
        expected[cell] = 2 * (volume[cell].item() - 1)
    torch.testing.assert_close(volume.grad, expected)


def test_a_plane_costs_what_is_worked_by_hand():
    y, x, z = torch.meshgrid(*map(torch.arange, (4, 5, 20)), indexing="ij")
    layer, normal = (3.0 + x + 2 * y)[..., 0], torch.tensor([1.0, 2, -1]).view(3, 1, 1)
    normal, pairs = normal.expand(3, 4, 5), 2 * (4 * 4 + 3 * 5)

    def costs(shift):
        volume = (z >= layer[..., None] + shift).float()
        return depth_loss(volume, layer).item(), normal_loss(volume, layer, normal).item()

    assert [costs(shift) for shift in (0, -2, 1)] == [(0, 0), (2 * 20, 0), (20, pairs)]
    # Terms that would leave the volume, which now ends at the layer 4, are dropped.
    assert normal_loss(torch.zeros(4, 5, 5), layer, normal).item() == 2


def test_the_true_sphere_scores_best():
    x, y = torch.meshgrid(*[torch.arange(32) - 15.5] * 2, indexing="xy")
    front = -(12**2 - x**2 - y**2).sqrt()
    layer, normal = (16 + front).nan_to_num(32), torch.stack([x, y, front.nan_to_num()]) / 12

    def cost(radius=12, middle=16):
        z = torch.arange(32) - middle
        # A cell is occupied if the solid reaches into it.
        volume = ((x**2 + y**2)[..., None] + (z.abs() - 0.5).clamp(min=0) ** 2 <= radius**2).float()
        return depth_loss(volume, layer).item(), normal_loss(volume, layer, normal).item()

    assert cost()[0] == 0
    others = [cost(11), cost(13), cost(middle=15), cost(middle=17), cost(0), cost(99)]
    assert sum(cost()) < min(map(sum, others))


def seen(data, shape_id, number):
    """Return a view's sketch and its true pose."""
    view = data.view(shape_id, number)
    crop, row = Crop.around(view.silhouette), data.views.set_index(["shape_id", "view"])
    sketch = depth_input(view.ray_depth, "ray", FOCAL_PX, crop, 128, view.normal)
    right, down = (np.array([crop.left, crop.top]) + crop.side / 2 - 128) / FOCAL_PX
    rows, columns = (np.array(view.silhouette.nonzero()) + 0.5 - 128) / FOCAL_PX
    z_depth = (view.ray_depth[view.silhouette] / np.sqrt(1 + rows**2 + columns**2)).mean()
    angles = row.loc[(shape_id, number), ["azimuth", "elevation"]]
    return sketch, Pose(*angles, right, down, crop.side / FOCAL_PX, z_depth)


@pytest.mark.parametrize("number", range(4))
def test_a_true_shape_gives_its_pose_and_fits_its_sketch_best(data, number):
    (sketch, true), grid = seen(data, "jig/0.OBJ", number), data.occupancy("jig/0.OBJ")
    found = search_pose(grid, sketch)
    turn = (found.azimuth - true.azimuth + 180) % 360 - 180
    assert abs(turn) < 4 and found.elevation == pytest.approx(true.elevation, abs=4)
    assert found[2:] == pytest.approx(true[2:], abs=0.02)

    loss, grid = ReprojectionLoss(sketch, true), torch.from_numpy(grid).float()
    grown = torch.nn.functional.max_pool3d(grid[None], 5, 1, 2)[0]
    moved = [grid.roll(shift, axis) for shift in (-3, 3) for axis in range(3)]
    assert loss(grid) < min(map(loss, [*moved, grid.flip(0), grown, 0 * grid]))


def test_a_lifted_networks_similarity_is_the_pose_that_refinement_needs(data):
    (sketch, true), view = seen(data, "jig/0.OBJ", 1), data.view("jig/0.OBJ", 1)
    nocs = (
        torch.from_numpy(true_nocs(view, Crop.around(view.silhouette), 32)).float().view(1, -1, 7)
    )
    points, world = PointMap.from_sketch(sketch[None]), PointMap(*nocs.split(3, dim=2))
    rotation = torch.from_numpy(view.world_to_camera[None, :3, :3]).float().mT
    world = world._replace(weights=world.weights * (points.weights == 1))
    found = Pose.from_similarity(Similarity.fit(rotation, points, world))
    assert (found.azimuth % 360, found.elevation) == pytest.approx(true[:2], abs=0.01)
    assert found[2:] == pytest.approx(true[2:], abs=0.01)


def test_refining_fits_the_sketch_and_leaves_the_model_alone(model, data):
    view = data.view("jig/0.OBJ", 0)
    before = model.complete(view.ray_depth, kind="ray")
    after = model.complete(view.ray_depth, kind="ray", refine=True)
    sketch = torch.from_numpy(before.sketch)
    pose = Pose.from_similarity(
        model._predictor.shape_net.encode(sketch[None], ShapeContext()).pose
    )
    loss = ReprojectionLoss(sketch, refine_pose(pose, torch.from_numpy(before.occupancy), sketch))
    assert loss(torch.from_numpy(after.occupancy)) < loss(torch.from_numpy(before.occupancy))
    for same in (model, dataclasses.replace(model)):
        assert (same.complete(view.ray_depth, kind="ray").occupancy == before.occupancy).all()
