"""Replaying a function as a CUDA graph, which launches all of its kernels in one call."""

import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from shapehd.progress import say

WARM_UP_CALLS = 3
"""cuDNN chooses its kernels, and optimizers make their state, before anything is captured."""

_lock = threading.RLock()
"""A process can capture only one graph at a time, and a graph has only one set of inputs."""


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


def graphed(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """Return `function`, or on a GPU a stand-in that replays it. Its results have no gradients.

    Its Python code runs only in the first few calls with each size of arguments. So it must not
    read a tensor's value, make a tensor from host memory, or depend on anything else that changes.
    """
    return _Graphed(function, device) if _is_wanted(device) else function


def graph_forward(network: nn.Module, device: torch.device) -> None:
    """Replace a frozen network's `forward` likewise."""
    if _is_wanted(device):
        network.forward = _Graphed(network.forward, device)


def _is_wanted(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get("SHAPEHD_CUDA_GRAPHS") != "0"


class _Graphed:
    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)
        self._calls = Counter[Hashable]()
        self._captures: dict[Hashable, _Capture] = {}

    def __call__(self, *arguments: Any) -> Any:
        leaves = tree_leaves(arguments)
        key = tuple((x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves)
        with _lock, torch.cuda.device(self._device):
            self._calls[key] += 1
            if self._calls[key] == WARM_UP_CALLS + 1:
                self._capture(key, arguments)
            if not (capture := self._captures.get(key)):
                return self._eagerly(arguments)
            for fixed, given in zip(capture.inputs, _tensors(leaves), strict=True):
                fixed.copy_(given)
            capture.graph.replay()
            return tree_map_only(Tensor, Tensor.clone, capture.outputs)

    def _eagerly(self, arguments: tuple[Any, ...]) -> Any:
        """Warm up on the stream that will capture, since libraries keep state for each stream."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
            outputs = self._detached(arguments)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs

    def _capture(self, key: Hashable, arguments: tuple[Any, ...]) -> None:
        """Record the kernels, without running them. The loader's threads may go on meanwhile."""
        graph, fixed = torch.cuda.CUDAGraph(), tree_map_only(Tensor, Tensor.clone, arguments)
        capturing = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
        try:
            with torch.cuda.stream(self._stream), capturing:
                outputs = self._detached(fixed)
        except RuntimeError as error:
            reason = str(error).partition("\n")[0]
            say(f"No CUDA graph could be captured, so each kernel is launched by itself: {reason}")
        else:
            self._captures[key] = _Capture(graph, _tensors(tree_leaves(fixed)), outputs)

    def _detached(self, arguments: tuple[Any, ...]) -> Any:
        return tree_map_only(Tensor, Tensor.detach, self._function(*arguments))


def _tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]
