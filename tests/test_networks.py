import itertools

import pytest
import torch
from torch.nn import functional

from shapehd.config import PRESETS, make_config
from shapehd.models import device
from shapehd.models.losses import balanced_gradient, gradient_penalty, sketch_losses, voxel_loss
from shapehd.models.networks import Critic, GridDecoder, ResNet, ShapeNet, SketchNet
from shapehd.models.optimizers import orthogonalise

DEMO = make_config({"preset": "demo"}).network


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(device, "has_bfloat16", lambda _: False)


@pytest.mark.parametrize("preset", PRESETS)
@torch.no_grad()
def test_every_preset_goes_from_an_image_to_128_cubed_to_a_score(preset):
    config = make_config({"preset": preset}).network
    size, stride = config.image_size, config.stride
    sketch = SketchNet(config).eval().sketch(torch.rand(1, 3, size, size))
    logits = ShapeNet(config).eval()(sketch)
    assert (sketch.shape, logits.shape) == ((1, 5, size, size), (1, 128, 128, 128))
    assert Critic(config)(logits[:, ::stride, ::stride, ::stride]).shape == (1,)


def test_the_paper_preset_has_the_published_sizes():
    def weights(network):
        return sum(parameter.numel() for parameter in network.parameters())

    config = make_config({"preset": "paper"}).network
    assert weights(ResNet(3, config)) == 11_689_512 - 513_000  # ResNet-18 less its classifier
    assert weights(GridDecoder(config)) == pytest.approx(17.7e6, abs=0.05e6)


def test_the_last_layer_is_a_transposed_convolution():
    layer, features = GridDecoder(DEMO).layers[-1], torch.randn(2, DEMO.decoder_widths[-1], 5, 5, 5)
    kernel = torch.empty(len(features[0]), 1, 4, 4, 4)
    for block, (x, y, z) in enumerate(itertools.product(range(2), repeat=3)):
        kernel[:, 0, x::2, y::2, z::2] = layer.conv.weight[block].flip(1, 2, 3)
    plain = functional.conv_transpose3d(features, kernel, stride=2, padding=1)[:, 0]
    torch.testing.assert_close(layer(features), plain)


def test_training_sees_the_very_logits_that_inference_gives():
    decoder, code = GridDecoder(DEMO), torch.randn(2, DEMO.code_size)
    torch.testing.assert_close(decoder(code, (1, 3, 0)), decoder(code)[:, 1::4, 3::4, 0::4])


def test_a_linear_critics_penalty_is_the_square_of_its_slope_less_one():
    slope = torch.zeros(4, 4, 4)
    slope[0, 0, 0], slope[1, 2, 3] = 3, 4
    slope.requires_grad_()
    penalty = gradient_penalty(lambda x: (x * slope).sum((1, 2, 3)), *torch.rand(2, 5, 4, 4, 4))
    assert penalty.item() == pytest.approx((5 - 1) ** 2)
    penalty.backward()
    assert slope.grad[1, 2, 3].item() == pytest.approx(2 * (5 - 1) * 4 / 5)


def test_alpha_sets_the_size_of_the_critics_gradient():
    logits = torch.ones(2, requires_grad=True)
    gradient, alpha = balanced_gradient(logits, 3 * logits[0], -600 * logits[1], share=0.5)
    assert gradient.tolist() == pytest.approx([3, -1.5])
    assert alpha.item() == pytest.approx(1.5 / 600)


def test_depth_and_normals_count_on_the_object_alone():
    truth = torch.zeros(1, 5, 2, 2)
    truth[0, :, 0, 0] = torch.tensor([1, 0, 0, -1, 1])
    losses = sketch_losses(torch.full((1, 4, 2, 2), 3.0), torch.zeros(1, 1, 2, 2), truth)
    expected = {"depth": 4, "normal": 9 + 9 + 16, "silhouette": 0.693147}
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected)


def test_balance_weights_each_shape_by_its_volume():
    occupancy = torch.zeros(2, 10, 10, 10)
    occupancy[0, 0, 0, :9], occupancy[1, 0, :3, :] = 1, 1
    occupancy[1, 0, 0, 0] = 0
    # Volumes of 0.009 and 0.029 weigh 3 to 1. The first shape costs log 2, the second nothing.
    logits = torch.stack([torch.zeros(10, 10, 10), 100 * (2 * occupancy[1] - 1)])
    assert voxel_loss(logits, occupancy, balance=0).item() == pytest.approx(0.693147 / 2)
    assert voxel_loss(logits, occupancy, balance=1).item() == pytest.approx(0.693147 * 3 / 4)


@pytest.mark.parametrize("shape", [(12, 40), (40, 12)])
def test_orthogonalising_keeps_the_directions_and_evens_out_their_sizes(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = left.T @ orthogonalise(left * torch.logspace(-1, 0, 12) @ right) @ right.T
    torch.testing.assert_close(result, result.diag().diag(), atol=1e-4, rtol=0)
    assert ((result.diag() > 0.65) & (result.diag() < 1.25)).all()
