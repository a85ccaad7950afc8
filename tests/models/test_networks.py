import learning
import plain
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

from shapehd import ShapeHDError
from shapehd.config import PAPER_STAGES, PRESETS, make_config
from shapehd.models import device
from shapehd.models.networks.backbones import ResNet, load_imagenet, resnet18s
from shapehd.models.networks.critic import Critic, WassersteinPrior, gradient_penalty
from shapehd.models.networks.factory import make_shape_net
from shapehd.models.networks.interfaces import Prior, ShapeContext
from shapehd.models.networks.layers import conv_from_grid, conv_to_grid, fused_for_inference
from shapehd.models.networks.shape import ShapeNet, VoxelDecoder
from shapehd.models.networks.sketch import SketchNet
from shapehd.models.networks.subgrid import Subgrid
from shapehd.models.training import losses
from shapehd.models.training.losses import naturalness_weight, voxel_loss
from shapehd.models.training.optimizers import orthogonalise
from shapehd.models.training.trainer import Trainer
from shapehd.workspace import Workspace

NARROW = {
    "imagenet": "",
    "network": {
        "image_size": 64,
        "encoder_width": 8,
        "code_size": 8,
        "decoder_widths": [8, 4, 4, 4, 2],
        "critic_widths": [2, 4, 4, 4, 8],
    },
    "finetune": {"alpha": 30},
}
"""The paper's networks, with fewer channels."""
DEMO = make_config({"preset": "demo"}).network


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(device, "has_bfloat16", lambda _: False)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("preset", PRESETS)
@torch.no_grad()
def test_every_preset_goes_from_an_image_to_128_cubed_to_a_score(preset):
    config = make_config({"preset": preset}).network
    size, stride = config.image_size, config.stride
    sketch = SketchNet(config).eval().sketch(torch.rand(1, 3, size, size))
    logits = make_shape_net(config).eval().predict(sketch, ShapeContext()).logits
    assert (sketch.shape, logits.shape) == ((1, 5, size, size), (1, 128, 128, 128))
    assert Critic(config)(logits[:, ::stride, ::stride, ::stride]).shape == (1,)


def test_the_paper_preset_has_the_published_sizes():
    def weights(network):
        return sum(parameter.numel() for parameter in network.parameters())

    config = make_config({"preset": "paper"}).network
    assert weights(ResNet(3, config)) == 11_689_512 - 513_000  # ResNet-18 less its classifier
    assert weights(VoxelDecoder(config)) == pytest.approx(17.7e6, abs=0.05e6)


def test_the_layers_to_and_from_cells_are_plain_convolutions():
    features, cells = (
        torch.randn(2, 3, 5, 5, 5, requires_grad=True),
        torch.randn(2, 10, 10, 10, requires_grad=True),
    )
    kernel, bias = torch.randn(3, 1, 4, 4, 4, requires_grad=True), torch.randn(3)
    for ours, theirs, inputs in (
        (
            conv_to_grid(features, kernel),
            functional.conv_transpose3d(features, kernel, None, 2, 1)[:, 0],
            (features, kernel),
        ),
        (
            conv_from_grid(cells, kernel, bias),
            functional.conv3d(cells[:, None], kernel, bias, 2, 1),
            (cells, kernel),
        ),
    ):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
        push = torch.randn_like(ours)
        gradients = (torch.autograd.grad(output, inputs, push) for output in (ours, theirs))
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", PAPER_STAGES)
def test_a_step_has_the_loss_and_gradients_of_plain_torch(name, monkeypatch):
    # With channels last, torch's norm sums a million numbers in turn, and is off by a hundredth.
    norm = functional.batch_norm
    monkeypatch.setattr(functional, "batch_norm", lambda x, *rest: norm(x.contiguous(), *rest))
    # With so small a step, the generator faces the same critic on both sides.
    config = make_config(NARROW | {"prior": {"learning_rate": 1e-9, "batch": 2}})
    stage, plain_step, twins = learning.both_stages(name, config)
    batch = learning.random_batch(name, config)
    torch.manual_seed(1)
    loss = stage.step(batch)["loss"]
    torch.manual_seed(1)
    assert loss.item() == pytest.approx(plain_step(*batch[:3]).item(), rel=1e-4)
    for title, learner in stage.learners.items():
        ours = learner.network
        for network in (ours, twins[title]):
            for weights in network.parameters():
                weights.data = weights.grad
        expected = twins[title].state_dict()
        for key, gradient in zip(expected, plain.in_plain_order(ours), strict=True):
            error = (gradient - expected[key]).float().norm()
            assert error <= 0.005 * expected[key].float().norm() + 1e-12, (title, key)


@pytest.mark.parametrize(("bfloat16", "tolerance"), [(False, 1e-4), (True, 0.03)])
def test_fused_networks_predict_what_plain_ones_do(monkeypatch, bfloat16, tolerance):
    config = make_config(NARROW).network
    ours = {"sketch_net": SketchNet(config), "shape_net": ShapeNet(config)}
    for _ in range(30):  # This gives the norms statistics of their own to fold.
        with torch.no_grad():
            ours["shape_net"](ours["sketch_net"].sketch(torch.randn(2, 3, 64, 64)), ShapeContext())
    image = torch.randn(1, 3, 64, 64)
    expected = plain.occupancy(*(plain.twin(*pair, config).eval() for pair in ours.items()), image)
    monkeypatch.setattr(device, "has_bfloat16", lambda _: bfloat16)
    on = device.select_device()
    sketch_net, shape_net = (fused_for_inference(network, on) for network in ours.values())
    found = shape_net(sketch_net.sketch(image.to(on)), ShapeContext()).logits.sigmoid().cpu()
    assert (found - expected).norm() < tolerance * (expected - expected.mean()).norm()


def test_marrnets_decoder_has_5x5_convolutions_and_then_1x1():
    config = make_config({"network": {"sketch_decoder": "marrnet"}}).network
    network = SketchNet(config)
    kernels = [w.shape[-1] for w in network.decoder.parameters() if w.ndim == 4]
    assert kernels == [5] * 5 + [1] * 4
    assert network(torch.rand(1, 3, 64, 64)).shape == (1, 5, 64, 64)


@pytest.fixture
def imagenet(tmp_path):
    """A folder with a ResNet-18 under torchvision's names, and that network."""
    tensors = {}
    original = plain.resnet(3, 64).eval()
    for key, value in original.state_dict().items():
        first, *middle, last = key.split(".")
        name = {"body.0": "conv1", "body.1": "bn1", "body.3": "conv2", "body.4": "bn2"}.get(
            ".".join(middle), ".".join(["downsample", *middle[1:]])
        )
        block = f"layer{int(first) // 2 - 1}.{int(first) % 2}.{name}"
        tensors[f"{block if middle else ('conv1', 'bn1')[int(first)]}.{last}"] = value
    save_file(tensors, tmp_path / "model.safetensors")
    return tmp_path, original


def test_imagenet_weights_see_what_they_saw_in_imagenets_own_normalisation(imagenet, tmp_path):
    config, (_, original) = make_config({}).network, imagenet
    load_imagenet(encoder := ResNet(3, config).eval(), str(tmp_path))
    photo = torch.rand(1, 3, 64, 64)
    mean, spread = torch.tensor([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)])[..., None, None]
    ours, theirs = encoder(2 * photo - 1)[0], original[:3]((photo - mean) / spread)
    torch.testing.assert_close(ours[..., 2:-2, 2:-2], theirs[..., 2:-2, 2:-2], atol=1e-4, rtol=0)
    torch.testing.assert_close(torch.nn.Sequential(*encoder.layers)(ours), original[4:](ours))

    load_imagenet(ResNet(4, config), str(tmp_path / "model.safetensors"))
    with pytest.raises(ShapeHDError, match="holds no ResNet-18"):
        load_imagenet(encoder, __file__)


def test_a_backbone_takes_imagenets_weights_and_never_changes(imagenet, data, tmp_path):
    small = {"sketch": {"steps": 2, "batch": 2}, "network": {"image_size": 64}}
    config = make_config({"preset": "cpu", "imagenet": str(imagenet[0]), **small})
    (trainer := Trainer(Workspace(tmp_path / "w"), config, data)).train("sketch")
    (backbone,) = resnet18s(network := trainer.network("sketch").cpu())
    assert backbone is network.encoder.backbone.resnet and not resnet18s(ShapeNet(config.network))
    load_imagenet(expected := ResNet(3, make_config({}).network), config.imagenet)
    torch.testing.assert_close(backbone.state_dict(), expected.state_dict(), rtol=0, atol=0)
    assert torch.equal(backbone.layers[3][1].conv2[0].weight, imagenet[1][-1].body[3].weight)
    assert network.encoder.backbone.adapters[0][1].num_batches_tracked == 2
    assert not make_config({"preset": "cpu", "imagenet": ""}).network.backbone


def test_the_critic_passes_its_gradient_and_its_second_derivative_to_autograd():
    prior = WassersteinPrior(DEMO)
    twin, cells = plain.twin("critic", prior.critic, DEMO), torch.rand(2, 32, 32, 32)

    def gradients(critic):
        occupancy = cells.clone().requires_grad_()
        (gradient,) = torch.autograd.grad(-critic(occupancy).mean(), occupancy, create_graph=True)
        return gradient, torch.autograd.grad(gradient.square().sum(), next(critic.parameters()))[0]

    (ours, second), expected = gradients(prior.critic), gradients(twin)
    for found, true in zip((ours, second), expected, strict=True):
        assert (found - true).norm() < 1e-4 * true.norm()
    for _, gradient in (prior.naturalness_loss(cells), Prior.naturalness_loss(prior, cells)):
        assert (gradient - ours).norm() < 1e-4 * ours.norm()


def test_training_sees_the_very_logits_that_inference_gives():
    decoder, code = VoxelDecoder(DEMO), torch.randn(2, DEMO.code_size)
    torch.testing.assert_close(
        decoder(code, Subgrid((1, 3, 0), 4)), decoder(code)[:, 1::4, 3::4, 0::4]
    )


def test_a_linear_critics_penalty_is_the_square_of_its_gradients_norm_minus_one():
    gradient = torch.zeros(4, 4, 4)
    gradient[0, 0, 0], gradient[1, 2, 3] = 3, 4
    gradient.requires_grad_()
    penalty = gradient_penalty(gradient.expand(5, -1, -1, -1))
    assert penalty.item() == pytest.approx((5 - 1) ** 2)
    penalty.backward()
    assert gradient.grad[1, 2, 3].item() == pytest.approx(2 * (5 - 1) * 4 / 5)


def test_alpha_sets_the_size_of_the_critics_gradient():
    gradients = torch.tensor([3.0, 0]), torch.tensor([0, -600.0])
    for settings, alpha in (({"naturalness_share": 0.5}, 1.5 / 600), ({"alpha": 7}, 7)):
        config = make_config({"finetune": settings}).finetune
        assert naturalness_weight(*gradients, config).item() == pytest.approx(alpha)


def test_depth_and_normals_count_on_the_object_alone():
    truth = torch.zeros(1, 5, 2, 2)
    truth[0, :, 0, 0] = torch.tensor([1, 0, 0, -1, 1])
    maps = torch.tensor([3.0, 3, 3, 3, 0]).view(1, 5, 1, 1).expand_as(truth)
    expected = {"loss": 38 + 4 * 0.693147, "depth": 4, "normal": 9 + 9 + 16, "silhouette": 0.693147}
    found = losses.masked_losses(maps, truth)
    assert {name: loss.item() for name, loss in found.items()} == pytest.approx(expected)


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
