"""The paper's networks and training steps, written plainly: eager, fp32, default memory layout.

They do no needless work: the critic is frozen where it does not learn, one generator pass serves
both of the prior's updates, and alpha is fixed. Their tensors are in the order of the product's,
and the tests show that both compute the same.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from shapehd.config import Config, NetworkConfig, StageName

Step = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes images, sketches and grids, makes one update, and returns the loss."""


class Block(nn.Module):
    def __init__(self, a: int, b: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *normed(nn.Conv2d(a, b, 3, b // a, 1, bias=False)),
            nn.Conv2d(b, b, 3, 1, 1, bias=False),
            nn.BatchNorm2d(b),
        )
        self.skip = nn.Sequential()
        if a != b:
            self.skip.extend([nn.Conv2d(a, b, 1, 2, bias=False), nn.BatchNorm2d(b)])

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.skip(x)).relu_()


class Cells(nn.ConvTranspose3d):
    def forward(self, x: Tensor) -> Tensor:
        return functional.conv_transpose3d(x, self.weight, self.bias, 2, 1)[:, 0]


def normed(conv: nn.Module) -> list[nn.Module]:
    norm = nn.BatchNorm3d if isinstance(conv, nn.ConvTranspose3d) else nn.BatchNorm2d
    return [conv, norm(conv.out_channels), nn.ReLU(inplace=True)]


def resnet(inputs: int, width: int) -> nn.Sequential:
    stem = normed(nn.Conv2d(inputs, width, 7, 2, 3, bias=False))
    widths = [width * times for times in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    return nn.Sequential(*stem, nn.MaxPool2d(3, 2, 1), *(Block(a, b) for a, b in pairwise(widths)))


def sketch_net(config: NetworkConfig) -> nn.Sequential:
    widths = [8 * config.encoder_width >> level for level in range(5)]
    network = nn.Sequential(resnet(3, config.encoder_width))
    for a, b in pairwise(widths):
        network.extend(normed(nn.ConvTranspose2d(a, b, 5, 2, 2, 1, bias=False)))
    return network.append(nn.ConvTranspose2d(widths[-1], 5, 5, 2, 2, 1))


def generator(config: NetworkConfig) -> nn.Sequential:
    widths = config.decoder_widths
    network = nn.Sequential(nn.Unflatten(1, (-1, 1, 1, 1)))
    network.extend(normed(nn.ConvTranspose3d(config.code_size, widths[0], 4, bias=False)))
    for a, b in pairwise(widths):
        network.extend(normed(nn.ConvTranspose3d(a, b, 4, 2, 1, bias=False)))
    return network.append(Cells(widths[-1], 1, 4))


def shape_net(config: NetworkConfig) -> nn.Sequential:
    code = nn.Linear(8 * config.encoder_width, config.code_size)
    pool = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(resnet(4, config.encoder_width), *pool, code, generator(config))


def critic(config: NetworkConfig) -> nn.Sequential:
    network = nn.Sequential(nn.Unflatten(1, (1, -1)))
    for a, b in pairwise((1, *config.critic_widths)):
        network.extend([nn.Conv3d(a, b, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)])
    return network.extend([nn.Conv3d(config.critic_widths[-1], 1, 4), nn.Flatten(0)])


def twin(name: str, ours: nn.Module, config: NetworkConfig) -> nn.Module:
    """Return the plain network of that name, with the weights of ours."""
    plain = globals()[name](config).to(next(ours.parameters()).device)
    plain.load_state_dict(dict(zip(plain.state_dict(), in_plain_order(ours), strict=True)))
    return plain


def in_plain_order(ours: nn.Module) -> Iterable[Tensor]:
    last = []
    for name, tensor in ours.state_dict().items():
        if name.endswith("project.weight"):  # A matrix in ours, and a convolution of one cell here.
            yield tensor.view(4, 4, 4, -1, tensor.shape[1]).permute(4, 3, 0, 1, 2)
        elif name.removeprefix("decoder.") in ("kernel", "bias"):
            last.append(tensor if tensor.ndim else tensor[None])
        else:
            yield tensor
    yield from last


def make_step(stage: StageName, networks: dict[str, nn.Module], config: Config) -> Step:
    settings = getattr(config, stage)

    def learner(name: str) -> Callable[[Tensor], Tensor]:
        weights, rate = networks[name].parameters(), settings.learning_rate
        optimizer = (
            torch.optim.SGD(weights, rate, 0.9)
            if settings.optimizer == "sgd"
            else torch.optim.Adam(weights, rate, (0.5, 0.9))
        )

        def descend(loss: Tensor) -> Tensor:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss

        return descend

    descend = {name: learner(name) for name in networks}
    score = networks.get("critic")

    def sketch(image: Tensor, sketch: Tensor, _: Tensor) -> Tensor:
        maps = networks["sketch_net"](image)
        maps = torch.cat([maps[:, :4], maps[:, 4:].sigmoid()], dim=1)
        return descend["sketch_net"](5 * functional.mse_loss(maps, sketch))

    def shape(_: Tensor, sketch: Tensor, grid: Tensor) -> Tensor:
        logits = networks["shape_net"](sketch[:, :4])
        loss = functional.binary_cross_entropy_with_logits(logits, grid)
        if score:
            loss = (
                loss
                - (settings.alpha or 1e-5) * score.requires_grad_(False)(logits.sigmoid()).mean()
            )
        return descend["shape_net"](loss)

    def prior(_: Tensor, __: Tensor, real: Tensor) -> Tensor:
        codes = torch.randn(len(real), config.network.code_size, device=real.device)
        fake = networks["generator"](codes).sigmoid()
        share = torch.rand(len(real), 1, 1, 1, device=real.device)
        between = real.lerp(fake.detach(), share).requires_grad_()
        score.requires_grad_(True)
        (gradient,) = torch.autograd.grad(score(between).sum(), between, create_graph=True)
        penalty = (gradient.flatten(1).norm(dim=1) - 1).square().mean()
        loss = score(fake.detach()).mean() - score(real).mean() + settings.penalty_weight * penalty
        descend["critic"](loss)
        descend["generator"](-score.requires_grad_(False)(fake).mean())
        return loss

    return {"sketch": sketch, "prior": prior}.get(stage, shape)


@torch.inference_mode()
def occupancy(sketch_net: nn.Module, shape_net: nn.Module, image: Tensor) -> Tensor:
    maps = sketch_net(image)
    return shape_net(maps[:, :4] * maps[:, 4:].sigmoid()).sigmoid()
