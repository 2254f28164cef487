"""Replaying a computation's kernels as one CUDA graph. At DQN's sizes, launching them one by one takes most of the time."""

import gc
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from typing import Any

import torch as th
from torch import nn

from sb3_mrlsq.common.observations import list_parts, map_parts

# Recording costs as much as dozens of calls, and holds memory.
CALLS_BEFORE_RECORDING = 3
MOST_GRAPHS = 8
LARGEST_RECORDED_BATCH = 1024

Computation = Callable[..., list[th.Tensor]]

# A graph has one place for its inputs and outputs, and a server may predict from several threads.
_lock = threading.Lock()


@cache
def _recording_stream(device: th.device) -> th.cuda.Stream:
    return th.cuda.Stream(device)


def _tensors_in(inputs: Iterable[Any]) -> list[th.Tensor]:
    return [part for value in inputs if value is not None for part in list_parts(value)]


class _Graph:
    def __init__(self, compute: Computation, inputs: tuple[Any, ...], device: th.device) -> None:
        # Autograd cannot save a tensor that was made in inference mode.
        with th.inference_mode(False):
            kept = [None if value is None else map_parts(th.clone, value) for value in inputs]
        self.inputs, self.graph, stream = _tensors_in(kept), th.cuda.CUDAGraph(), _recording_stream(device)
        # The libraries set up their workspaces for a stream on first use, which cannot be recorded.
        stream.wait_stream(th.cuda.current_stream(device))
        with th.cuda.stream(stream):
            compute(*kept)
        # Nor can the freeing of an older graph.
        collecting = gc.isenabled()
        gc.disable()
        try:
            with th.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                self.outputs = compute(*kept)
        finally:
            if collecting:
                gc.enable()

    def replay(self, tensors: list[th.Tensor]) -> list[th.Tensor]:
        for kept, tensor in zip(self.inputs, tensors, strict=True):
            kept.copy_(tensor)
        self.graph.replay()
        # Copies, in one launch: the next replay overwrites the outputs.
        return list(th._foreach_mul(self.outputs, 1))


class CudaGraphs:
    """
    One network's graphs. A copy of the network starts with none.

    :param known_layers: The layers that do nothing but launch the same kernels at each call
    """

    def __init__(self, known_layers: frozenset[type]) -> None:
        self.known_layers = known_layers
        self.graphs: dict[Hashable, _Graph] = {}
        self._calls: Counter[Hashable] = Counter()
        self._recorded_for: list[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaGraphs, (self.known_layers,)

    def _describe(self, network: nn.Module) -> list[Any] | None:
        """What a graph takes to be fixed: the layers and where their tensors lie. None if any Python must run at each call."""
        modules: list[Any] = [network]
        description: list[Any] = []
        for module in modules:
            hooked = module._forward_pre_hooks or module._forward_hooks or module._backward_hooks or "forward" in vars(module)
            if hooked or type(module) not in self.known_layers:
                return None
            modules += module._modules.values()
            description.append(type(module))
            for tensor in (*module._parameters.values(), *module._buffers.values()):
                if tensor is not None:
                    if tensor._backward_hooks:
                        return None
                    description.append(tensor.data_ptr())
        return description

    def run(self, network: nn.Module, name: Hashable, compute: Computation, *inputs: Any) -> list[th.Tensor]:
        """
        ``compute(*inputs)``, which must change nothing and depend only on the inputs, the network's tensors and ``name``.

        :param inputs: Tensors, dicts of tensors, or None. The first is a batch.
        """
        tensors = _tensors_in(inputs)
        first = tensors[0]
        if not first.is_cuda or th.jit.is_tracing() or th.compiler.is_compiling() or len(first) > LARGEST_RECORDED_BATCH:
            return compute(*inputs)
        description = self._describe(network)
        if description is None or th.cuda.current_stream(first.device).cuda_stream or th.is_autocast_enabled("cuda"):
            return compute(*inputs)
        keys = [tuple(value) if isinstance(value, dict) else value is None for value in inputs]
        key = (name, *keys, *[(tensor.shape, tensor.dtype) for tensor in tensors])
        with _lock:
            if description != self._recorded_for:
                self.graphs, self._calls, self._recorded_for = {}, Counter(), description
            if key not in self.graphs:
                self._calls[key] += 1
                if self._calls[key] <= CALLS_BEFORE_RECORDING or len(self.graphs) == MOST_GRAPHS:
                    return compute(*inputs)
                self.graphs[key] = _Graph(compute, inputs, first.device)
            return self.graphs[key].replay(tensors)
