"""The optimizers that a stage can be given."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from shapehd.config import StageConfig
from shapehd.models.device import compute_dtype
from shapehd.models.training.distributed import data_parallel


class Learner:
    """A network with its optimizer. Under `torchrun`, its gradients are averaged over all ranks."""

    def __init__(
        self, network: nn.Module, config: StageConfig, betas: tuple[float, float] = (0.9, 0.99)
    ) -> None:
        self.network: Any = network
        self.device = next(network.parameters()).device
        self.optimizer = _make_optimizer(network, config, betas)
        self._parallel = data_parallel(network)

    def __call__(self, *arguments: Any) -> Any:
        return self.run(self.network, *arguments)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Make the forward pass of one update, with a function that uses the network."""
        return self._parallel(function, *arguments)

    def make_capturable(self) -> None:
        """Keep the learning rate on the GPU, where a CUDA graph reads it anew at each replay."""
        group = self.optimizer.param_groups[0]
        group.update(lr=torch.tensor(group["lr"], device=self.device), capturable=True)

    def set_learning_rate(self, rate: float) -> None:
        if isinstance((group := self.optimizer.param_groups[0])["lr"], Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate

    def update(self, loss: Tensor, gradient: Tensor | None = None) -> None:
        self.optimizer.zero_grad()
        loss.backward(gradient)
        self.optimizer.step()


def _make_optimizer(
    network: nn.Module, config: StageConfig, betas: tuple[float, float]
) -> torch.optim.Optimizer:
    if config.optimizer == "sgd":
        return torch.optim.SGD(network.parameters(), config.learning_rate, 0.9, fused=True)
    if config.optimizer == "muon":
        return Muon(network, config.learning_rate, betas)
    return torch.optim.Adam(network.parameters(), config.learning_rate, betas, fused=True)


class Muon(torch.optim.Adam):
    """Orthogonalised momentum (Jordan et al., 2024) for kernels and matrices, Adam for the rest.

    In runs of a few thousand steps it learns far more than Adam alone in the same time. Torch's own
    Muon takes no convolutions, and works in bf16 even where that is emulated.
    """

    def __init__(self, network: nn.Module, rate: float, betas: tuple[float, float]) -> None:
        super().__init__(network.parameters(), rate, betas, fused=True)
        # A layer with one input or output has a single direction, so nothing to orthogonalise.
        self.kernels = [
            weight
            for weight in network.parameters()
            if weight.requires_grad and weight.ndim > 1 and min(weight.shape[:2]) > 1
        ]

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        rate, (decay, _) = self.param_groups[0]["lr"], self.param_groups[0]["betas"]
        for kernel in self.kernels:
            if kernel.grad is None:
                continue
            if not (state := self.state[kernel]):
                # Adam wants a step count in every state that it loads.
                state.update(step=torch.tensor(0.0), momentum=torch.zeros_like(kernel))
            direction = kernel.grad.lerp(state["momentum"].lerp_(kernel.grad, 1 - decay), decay)
            rows = direction.movedim(1, -1)  # Channels last, as in memory.
            update = orthogonalise(rows.flatten(1))
            # This scale gives updates the size of Adam's, so that one learning rate serves both.
            scale = 0.2 * max(update.shape) ** 0.5
            update = update.reshape(rows.shape).movedim(-1, 1)
            if isinstance(rate, Tensor):
                kernel.addcmul_(update, rate, value=-scale)
            else:
                kernel.sub_(update, alpha=rate * scale)
            kernel.grad = None  # Adam passes over what has no gradient.
        return super().step(closure)


def orthogonalise(matrix: Float[Tensor, "m n"]) -> Float[Tensor, "m n"]:
    """Bring a matrix's singular values near 1 with Newton-Schulz steps, keeping its directions."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = (matrix / matrix.norm().clamp(min=1e-20)).to(compute_dtype(matrix.device))
    for _ in range(4):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix.float()
