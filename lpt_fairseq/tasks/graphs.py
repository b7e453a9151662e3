"""A micro-batch's forward and backward pass, captured as a CUDA graph and then replayed.

It has about a thousand kernels, and launching them one by one takes the host longer than the GPU needs to
run them. A graph reads and writes fixed addresses, so inputs are copied in and gradients are never freed.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lpt_fairseq.criterions.lifelong_mlm import LifelongCriterion, counts_of
from lpt_fairseq.data.batch import Batch, Sample
from lpt_fairseq.models.backbone import Backbone

RUNS_BEFORE_CAPTURE = 3  # of a shape: they warm the libraries up, and rare shapes are never captured
MAX_GRAPHS = 64
MICRO_BATCHES_TO_COMPILE = 10_000  # a shorter job wouldn't win back the half minute
COMPILED_VARIANTS = 32  # of a layer: the last or not, for the student, the teacher and validation

Outcome = tuple[Tensor, int, dict[str, Any]]  # fairseq's loss, sample size and log


def why_no_graphs(model: Any, criterion: Any, on_gpu: bool, scales_loss: bool) -> str | None:
    if not on_gpu:
        return "there is no GPU"
    if scales_loss:
        return "fp16 scales the loss"
    if not isinstance(criterion, LifelongCriterion):
        return "the criterion is not ours"
    if not all(each.can_be_captured for each in _with_teacher(model, criterion)):
        return "this model can't be captured"
    for name, term in criterion.terms.items():
        if not term.can_be_captured:
            return f"the loss term {name} can't be captured"
    return None


def tune(model: Backbone, criterion: LifelongCriterion, micro_batches: int) -> None:
    """Switch on what pays only once the host is out of the way."""
    repays_compiling = micro_batches >= MICRO_BATCHES_TO_COMPILE
    criterion.compiles_loss = repays_compiling
    for each in _with_teacher(model, criterion):
        each.attend_end_to_end()
        if repays_compiling:
            torch._dynamo.config.cache_size_limit = COMPILED_VARIANTS
            each.compile_layers(fullgraph=True)  # or else torch might skip a layer in silence


def _with_teacher(model: Backbone, criterion: LifelongCriterion) -> list[Backbone]:
    return [model, criterion.teacher.model] if criterion.teacher else [model]


class Recorder:
    """The one part that needs CUDA."""

    def __init__(self) -> None:
        self.pool = torch.cuda.graph_pool_handle()  # shared, since one graph runs at a time

    def capture(self, run: Callable[[], Outcome]) -> tuple[Callable[[], None], Outcome]:
        """Nothing is computed yet. Return what replays `run`, and the tensors that a replay fills."""
        graph = torch.cuda.CUDAGraph()
        # The loader's thread may pin memory meanwhile.
        with torch.cuda.graph(graph, pool=self.pool, capture_error_mode="thread_local"):
            outcome = run()
        return graph.replay, outcome


@dataclass(frozen=True)
class _Graph:
    batch: Batch
    replay: Callable[[], None]
    outcome: Outcome

    def __call__(self, batch: Batch) -> Outcome:
        for own, new in zip(self.batch.tensors(), batch.tensors(), strict=True):
            own.copy_(new)
        self.replay()
        loss, _, log = self.outcome
        sums = {name: value.clone() for name, value in log.items() if isinstance(value, Tensor)}
        return loss.clone(), batch.target_count, counts_of(batch) | sums


class GraphedSteps:
    def __init__(self, model: Backbone, criterion: LifelongCriterion) -> None:
        self.model = model
        self.criterion = criterion
        self.recorder = Recorder()
        self.graphs: dict[Hashable, _Graph] = {}
        self._runs: Counter[Hashable] = Counter()
        self._gradients: dict[Tensor, Tensor] = {}
        self._addresses: list[tuple[int, bool]] = []
        self._update: int | None = None

    def __call__(self, sample: Sample, update: int, run: Callable[[Sample], Outcome]) -> Outcome:
        """Do what `run(sample)` does: add the micro-batch's gradients to the weights'."""
        if update != self._update:
            self._update = update
            self._begin_update()
        if self.model._forward_hooks:  # fairseq is looking for the cause of a NaN
            return run(sample)

        batch = Batch.from_sample(sample)
        key = self._key(batch)
        self._runs[key] += 1
        if key not in self.graphs and self._runs[key] > RUNS_BEFORE_CAPTURE and len(self.graphs) < MAX_GRAPHS:
            self.graphs[key] = _Graph(batch, *self.recorder.capture(lambda: _detached(run(sample))))
        if key in self.graphs:
            return self.graphs[key](batch)

        outcome = _detached(run(sample))
        self._gradients = {each: each.grad for each in self.model.parameters() if each.grad is not None}
        return outcome

    def drop_graphs(self) -> None:
        """Their pool holds a micro-batch's activations, and nothing else can use that memory."""
        self.recorder = Recorder()
        self.graphs.clear()
        self._runs.clear()
        self._gradients.clear()

    def _key(self, batch: Batch) -> Hashable:
        """All that decides which kernels run."""
        shapes = tuple(tensor.shape for tensor in batch.tensors())
        return shapes, bool(batch.from_memory), self.criterion.distils_all_of(batch)

    def _begin_update(self) -> None:
        """fairseq has dropped the gradients. Put the same tensors back, zeroed."""
        addresses = [(weight.data_ptr(), weight.requires_grad) for weight in self.model.parameters()]
        if addresses != self._addresses:  # an adaptation has replaced or frozen a weight
            self._addresses = addresses
            self.drop_graphs()
        for weight, gradient in self._gradients.items():
            weight.grad = gradient
        if self._gradients:
            torch._foreach_zero_(list(self._gradients.values()))


def _detached(outcome: Outcome) -> Outcome:
    """A loss that is kept would keep autograd's nodes, which belong to the stream that made them."""
    loss, sample_size, log = outcome
    return loss.detach(), sample_size, log
