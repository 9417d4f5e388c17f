"""Updates in a few fixed shapes, which a GPU replays from CUDA graphs.

A small model spends most of an update waiting for the host to launch its kernels one by one.
A graph launches them all at once.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mgnmt_fairseq.networks.tokens import PAD
from mgnmt_fairseq.training.elbo import Example, Term
from mgnmt_fairseq.training.muon import Muon

# From an example and its dropout scale to the summed loss, what to divide it by, and what to log.
Objective = Callable[[Example, float], tuple[Tensor, Tensor, Mapping[str, Tensor]]]

_LENGTHS_AN_OCTAVE = 4


def in_fixed_shape(
    example: Example, longest: int, max_tokens: int | None, max_sentences: int | None
) -> Example:
    """Pad a batch that keeps these limits, so that its `longest` real sentence decides its shape.

    The rows that are added hold only padding, and count for nothing in a loss.
    """
    step = max((1 << (longest - 1).bit_length()) // (2 * _LENGTHS_AN_OCTAVE), 1)
    length = -(-longest // step) * step
    limits = [max_sentences, max_tokens and max_tokens // (length - step + 1)]
    rows = min(limit for limit in limits if limit is not None)

    def padded(tokens: Tensor) -> Tensor:
        # A pseudo translation can be twice as long as its source: three lengths cover that.
        half = -(-length // 2)
        columns = length + half * max(-(-(tokens.size(1) - length) // half), 0)
        return F.pad(
            tokens, (0, columns - tokens.size(1), 0, max(rows - len(tokens), 0)), value=PAD
        )

    sentences = {language: padded(tokens) for language, tokens in example.sentences.items()}
    return Example(sentences, example.terms)


class CudaGraphs:
    """Runs a function plainly at its first call, captures it at the second, and then replays it.

    The function must not wait for the device, and may change nothing but tensors, in place.
    On any other device than a GPU, every call is a plain one.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._inputs: dict[Hashable, list[Tensor]] = {}
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self._stream: torch.cuda.Stream | None = None  # the default one cannot be captured
        if device.type == "cuda":
            self._stream = torch.cuda.Stream(device)
            self._memory = torch.cuda.graph_pool_handle()  # shared, as one graph runs at a time

    def run(self, name: Hashable, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Calls of one `name` must do the same work on inputs of the same shapes."""
        if self._stream is None:
            return function(*(each.to(self.device) for each in inputs))
        key = name, *(each.shape for each in inputs)
        is_new = key not in self._inputs
        if is_new:
            self._inputs[key] = [torch.empty_like(each, device=self.device) for each in inputs]
        for fixed, given in zip(self._inputs[key], inputs, strict=True):
            fixed.copy_(given, non_blocking=True)
        work = partial(function, *self._inputs[key])
        if is_new:  # libraries and the optimizer set themselves up, which a graph must not repeat
            with _on_stream(self._stream):
                output = work()
        else:
            if key not in self._graphs:
                with _on_stream(self._stream):
                    self._graphs[key] = self._captured(work)
            graph, output = self._graphs[key]
            graph.replay()
        return output.clone()  # the next graph reuses its memory

    def _captured(self, work: Callable[[], Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        """`torch.cuda.graph` would wait for the device and empty the allocator at each capture."""
        graph = torch.cuda.CUDAGraph()
        # This mode lets a data loader's thread go on pinning memory meanwhile.
        graph.capture_begin(self._memory, capture_error_mode="thread_local")
        try:
            return graph, work()
        finally:
            graph.capture_end()


@contextmanager
def _on_stream(stream: torch.cuda.Stream) -> Iterator[None]:
    """Run on `stream`, in order with the work before and after."""
    usual = torch.cuda.current_stream(stream.device)
    stream.wait_stream(usual)
    with torch.cuda.stream(stream):
        yield
    usual.wait_stream(stream)


class _BatchKind(NamedTuple):
    """All that the work on a batch depends on, besides its tokens."""

    languages: tuple[str, ...]
    terms: tuple[Term, ...]
    dropout_scale: float


class FixedShapeUpdates:
    """Gathers gradients and applies them, with every decision made on the device.

    `masters` are the optimizer's float32 copies of `weights`, or the weights themselves.
    """

    def __init__(
        self,
        objective: Objective,
        weights: Sequence[nn.Parameter],
        masters: Sequence[nn.Parameter],
        optimizer: Muon,
        clip_norm: float,
    ) -> None:
        self.objective = objective
        self.weights, self.masters = weights, masters
        self.optimizer = optimizer
        self.clip_norm = clip_norm
        self._graphs = CudaGraphs(weights[0].device)
        # Flat, so that a check or a scaling of all the gradients is one kernel.
        self._of_batch = weights[0].new_zeros(sum(weight.numel() for weight in weights))
        self._summed = torch.zeros_like(self._of_batch, dtype=torch.float32)
        self._sample_size = self._summed.new_zeros(())
        self._rate = self._summed.new_zeros(())

        self._reached_by: dict[_BatchKind, frozenset[int]] = {}  # places among the weights
        self._used: frozenset[int] = frozenset()  # those that were reached since the last step
        self._log_shapes: dict[str, torch.Size] = {}

    def accumulate(self, example: Example, dropout_scale: float) -> Tensor:
        """Add an example's gradient unless it is not finite. `unpack` reads the result."""
        kind = _BatchKind(tuple(example.sentences), tuple(example.terms), dropout_scale)
        log = self._graphs.run(kind, partial(self._accumulate, kind), *example.sentences.values())
        self._used |= self._reached_by[kind]
        return log

    def step(self, rate: float) -> Tensor:
        """Apply the gradients accumulated, and return their norm. Unused weights stand still."""
        used, self._used = self._used, frozenset()
        self._rate.fill_(rate)
        return self._graphs.run(used, partial(self._step, used))

    def _accumulate(self, kind: _BatchKind, *tokens: Tensor) -> Tensor:
        example = Example(dict(zip(kind.languages, tokens, strict=True)), kind.terms)
        loss, sample_size, log = self.objective(example, kind.dropout_scale)
        gradients = torch.autograd.grad(loss, self.weights, allow_unused=True)
        used = [place for place, gradient in enumerate(gradients) if gradient is not None]
        self._reached_by[kind] = frozenset(used)

        views = self._views(self._of_batch.zero_())
        torch._foreach_copy_([views[i] for i in used], [gradients[i].contiguous() for i in used])
        is_good = (loss.detach() + self._of_batch.norm(dtype=torch.float32)).isfinite()
        self._summed += self._of_batch.where(is_good, 0)
        self._sample_size += sample_size * is_good

        self._log_shapes = {name: log[name].shape for name in log} | {"bad_batches": is_good.shape}
        packed = torch.cat([value.float().flatten() for value in log.values()]).where(is_good, 0)
        return torch.cat([packed, (~is_good).float().view(1)])

    @torch.no_grad()
    def _step(self, used: frozenset[int]) -> Tensor:
        scale = 1 / self._sample_size.clamp(min=1)
        norm = self._summed.norm() * scale
        if self.clip_norm:
            scale *= (self.clip_norm / (norm + 1e-6)).clamp(max=1)
        self._summed *= scale
        for place, gradient in enumerate(self._views(self._summed)):
            self.masters[place].grad = gradient if place in used else None
        self.optimizer.step(rate=self._rate)
        if self.masters[0] is not self.weights[0]:
            torch._foreach_copy_([*self.weights], [*self.masters])
        self._summed.zero_()
        self._sample_size.zero_()
        return norm

    def unpack(self, log: Tensor) -> dict[str, Tensor]:
        parts = log.split([shape.numel() for shape in self._log_shapes.values()])
        return {
            name: part.view(shape)
            for (name, shape), part in zip(self._log_shapes.items(), parts, strict=True)
        }

    def _views(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([weight.numel() for weight in self.weights])
        return [part.view_as(weight) for part, weight in zip(parts, self.weights, strict=True)]
