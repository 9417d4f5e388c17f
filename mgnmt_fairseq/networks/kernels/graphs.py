"""CUDA graphs. A small model waits for its kernels to be launched; a graph launches all at once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor


class Graphed:
    """Calls `function` once as it is, captures the second call, and replays that from then on.

    So the inputs must keep their shapes, and `function` must neither wait for the device nor
    change any state but tensors, in place. Off a GPU every call is a plain one.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self._function = function
        self._device = device
        self._inputs: Sequence[Tensor] | None = None
        self._captured: tuple[torch.cuda.CUDAGraph, Tensor] | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        """`inputs` may be on the host."""
        if self._device.type != "cuda":
            return self._function(*(each.to(self._device) for each in inputs))
        if self._inputs is None:
            self._inputs = [each.to(self._device, copy=True, non_blocking=True) for each in inputs]
            with _on_capture_stream(self._device):  # libraries set themselves up on a first call
                output = self._function(*self._inputs)
            return output.clone()

        for fixed, given in zip(self._inputs, inputs, strict=True):
            fixed.copy_(given, non_blocking=True)
        if self._captured is None:
            graph = torch.cuda.CUDAGraph()
            with _capturing(graph, self._device, _pool_owner(self._device).pool()):
                self._captured = graph, self._function(*self._inputs)
        graph, output = self._captured
        graph.replay()
        return output.clone()  # the next graph to run reuses its memory


@contextmanager
def _capturing(
    graph: torch.cuda.CUDAGraph, device: torch.device, pool: object = None
) -> Iterator[None]:
    """Unlike `torch.cuda.graph`, it neither waits for the device nor empties the allocator."""
    with _on_capture_stream(device):
        # "thread_local" lets a data loader's thread go on pinning memory meanwhile.
        graph.capture_begin(pool=pool, capture_error_mode="thread_local")  # type: ignore[arg-type]
        try:
            yield
        finally:
            graph.capture_end()


@contextmanager
def _on_capture_stream(device: torch.device) -> Iterator[None]:
    """The default stream cannot be captured."""
    usual, stream = torch.cuda.current_stream(device), _capture_stream(device)
    stream.wait_stream(usual)
    with torch.cuda.stream(stream):
        yield
    usual.wait_stream(stream)


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@cache
def _pool_owner(device: torch.device) -> torch.cuda.CUDAGraph:
    """Graphs run one at a time, so all share one memory pool. It lasts as long as this one does."""
    graph = torch.cuda.CUDAGraph()
    with _capturing(graph, device):
        torch.zeros(1, device=device)
    return graph
