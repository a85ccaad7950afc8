"""A stand-in for a GPU: tensors that compute on the CPU, claim to be on CUDA, and keep its rules.

It finds what is left on the wrong device, and what a CUDA graph could not hold. It says nothing of
speed, of bf16, or of the kernels themselves.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from shapehd import machine
from shapehd.models import device
from shapehd.models.lifting import manhattan
from shapehd.models.networks import subgrid
from shapehd.models.training import batches

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}
NEEDS_THE_HOST = {"_local_scalar_dense", "nonzero", "_unique2", "masked_select", "lift_fresh"}
CACHES = (
    machine.cuda_error, device.select_device, device.has_bfloat16, manhattan.upright_rotations,
    manhattan._tables, subgrid._interpolation, batches._bits_of_bytes,
)  # fmt: skip


def tensors_in(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


class FakeTensors(TorchFunctionMode):
    """A storage is marked as the GPU's, so that its views and parameters are too."""

    def __torch_function__(self, function, _, arguments=(), keywords=None):
        name, keywords = function.__name__, dict(keywords or {})
        inputs = tensors_in(arguments, keywords)
        is_gpu = any(map(on_gpu, inputs))
        if name == "__get__" and is_gpu:
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            if function.__self__.__name__ in answers:
                return answers[function.__self__.__name__]
        if name in ("numpy", "__array__") and is_gpu:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("to", "cpu", "cuda") and not inputs[0].is_meta:
            return self._moved(name, *arguments, **keywords)
        if name in ("__getitem__", "__setitem__") and on_gpu(inputs[0]):
            inputs = [inputs[0], *tensors_in(arguments[2:])]  # Indices may be on the host.
        if is_gpu and name not in MAY_MIX and any(x.ndim and not on_gpu(x) for x in inputs):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        if (wanted := keywords.get("device")) is not None and name != "_parse_to":
            is_gpu = torch.device(wanted).type == "cuda"
            keywords["device"] = CPU if is_gpu else wanted
        if is_gpu and keywords.get("generator"):
            raise RuntimeError(f"{name}: expected a cuda generator")
        result = function(*arguments, **keywords)
        if is_gpu and name not in MAY_MIX:
            for output in tensors_in(result):
                output.untyped_storage().on_gpu = True
        return result

    def _moved(self, name, tensor, *arguments, copy=False, **keywords):
        if name != "to":
            arguments = (name,)
        wanted, dtype, _, layout = torch._C._nn._parse_to(*arguments, **keywords)
        to_gpu = on_gpu(tensor) if wanted is None else wanted.type == "cuda"
        if arguments and isinstance(arguments[0], Tensor):
            to_gpu = on_gpu(arguments[0])
        copy, layout = copy or to_gpu != on_gpu(tensor), layout or torch.preserve_format
        moved = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout)
        moved.untyped_storage().on_gpu = to_gpu
        return moved


class FakeGraph(TorchDispatchMode):
    """It records operators with their very tensors and numbers, and replays them with no Python."""

    replays = 0

    def __init__(self):
        super().__init__()
        self.operators, self.before = [], {}

    def __torch_dispatch__(self, operator, _, arguments=(), keywords=None):
        name, inputs = operator.overloadpacket.__name__, tensors_in(arguments, keywords)
        is_masked = name.startswith("index") and any(x.dtype == torch.bool for x in inputs)
        if name in NEEDS_THE_HOST or is_masked:
            raise RuntimeError(f"{name} is not permitted when stream is capturing")
        for storage in (tensor.untyped_storage() for tensor in inputs):
            if storage.data_ptr() not in self.before:
                self.before[storage.data_ptr()] = storage, storage.clone()
        given = tree_map_only(Tensor, Tensor.detach, (arguments, keywords or {}))
        result = operator(*arguments, **keywords or {})
        if not operator.is_view and name != "_unsafe_view" and not name.startswith("_record_"):
            self.operators.append((operator, *given, [x.detach() for x in tensors_in(result)]))
        return result

    @contextmanager
    def capturing(self, **_):
        """A capture computes nothing, so all that this one did is undone."""
        try:
            with torch.random.fork_rng([]), self:
                yield
        finally:
            for storage, content in self.before.values():
                storage.copy_(content)

    def replay(self):
        FakeGraph.replays += 1
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for operator, arguments, keywords, outputs in self.operators:
                results = tensors_in(operator(*arguments, **keywords))
                for output, result in zip(outputs, results, strict=True):
                    output.copy_(result)


@contextmanager
def fake_cuda(monkeypatch):
    stream = SimpleNamespace(wait_stream=lambda _: None)
    answers = {"is_available": True, "is_bf16_supported": False, "current_device": 0}
    answers |= {"device_count": 1, "get_rng_state": None, "set_rng_state": None}
    answers |= {"Stream": stream, "current_stream": stream}
    answers |= {"stream": nullcontext(), "device": nullcontext()}
    try:
        with monkeypatch.context() as patch, FakeTensors():
            for name, answer in answers.items():
                patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
            patch.setattr(torch.cuda, "CUDAGraph", FakeGraph)
            patch.setattr(torch.cuda, "graph", FakeGraph.capturing)
            for cached in CACHES:
                cached.cache_clear()
            yield
    finally:
        for cached in CACHES:
            cached.cache_clear()
