"""The curvature of the loss around a model's weights, as two Kronecker factors for each linear map.

With x a map's input (and a 1 for its bias) and g the gradient of the summed loss at its output:

    A = the mean of x xᵀ over its rows        G = the sum of g gᵀ over its rows / the number of targets

Moving the weight by D then raises the loss per target by about trace(Dᵀ G D A) / 2. Of each factor only a
part is kept: see `factors`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lpt_fairseq.data.batch import Batch
from lpt_fairseq.methods.factors import of_gradients, of_inputs
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.models.linear_maps import expert_weights, is_transposed, linear_maps
from lpt_fairseq.models.low_rank import LowRank, low_rank_of
from lpt_fairseq.models.sharding import Keeper, is_sharded, whole

if TYPE_CHECKING:
    from lpt_fairseq.models.backbone import Backbone

PROJECTION = "projection"  # the name of the map that gives the logits


class Factors(NamedTuple):
    inputs: Tensor  # A
    outputs: Tensor  # G


@dataclass(frozen=True)
class Map:
    weight: Tensor
    bias: Tensor | None
    is_transposed: bool  # the weight is [inputs, outputs], as an embedding's is
    module: nn.Module | None = None
    low_rank: LowRank | None = None  # that is trained in its place
    is_bare: bool = (
        False  # its inputs can't be seen, so both factors are diagonal. Experts are one below another
    )

    @property
    def parameters(self) -> list[Tensor]:
        return [self.weight] if self.bias is None else [self.weight, self.bias]

    @property
    def is_embedding(self) -> bool:
        return isinstance(self.module, nn.Embedding)

    @property
    def input_count(self) -> int:
        return self.weight.shape[0 if self.is_transposed else -1]

    def matrix(self) -> Tensor:
        """The whole weight, with the bias as that of one more input."""
        weight = whole(self.weight.detach()).flatten(0, -2)
        if self.bias is None:
            return weight
        axis = 0 if self.is_transposed else 1
        return torch.cat([weight, whole(self.bias.detach()).unsqueeze(axis)], axis)

    def split(self, matrix: Tensor) -> list[Tensor]:
        """Undoes `matrix`."""
        if self.bias is None:
            return [matrix.reshape(self.weight.shape)]
        return [matrix[:-1], matrix[-1]] if self.is_transposed else [matrix[:, :-1], matrix[:, -1]]

    def sides(self, factors: Factors) -> tuple[Tensor, Tensor]:
        """The factors that multiply `matrix` from the left and from the right."""
        return (factors.inputs, factors.outputs) if self.is_transposed else (factors.outputs, factors.inputs)


def maps_of(model: Backbone) -> dict[str, Map]:
    """An embedding is the map of one-hot inputs. A tied one is there again as the projection."""
    maps = {}
    for name, module in model.named_modules():
        if isinstance(module, nn.Embedding):
            maps[name] = Map(module.weight, None, True, module)
    projection = model.projection
    for name, linear in linear_maps(model).items():
        if projection is None or linear.weight is not projection.weight:
            maps[name] = Map(linear.weight, linear.bias, is_transposed(linear), linear, low_rank_of(linear))
    for name, bare in expert_weights(model).items():
        maps[name] = Map(bare.weight, None, False, low_rank=low_rank_of(*bare), is_bare=True)
    if projection is not None:
        maps[PROJECTION] = Map(projection.weight, projection.bias, False)
    return maps


def keepers_of(maps: dict[str, Map]) -> dict[str, Keeper]:
    """The ranks of a sharded model share the factors out, a whole map at a time."""
    return {name: Keeper.in_turn(place, maps[name].weight) for place, name in enumerate(maps)}


# Measuring


class _Sums:
    def __init__(self, linear_map: Map) -> None:
        self.map = linear_map
        self.inputs: Any = 0
        self.outputs: Any = 0
        self.rows: Any = 0

    def add(self, inputs: Tensor, of_outputs: Tensor) -> None:
        """`inputs` are [rows, width], or an embedding's ids."""
        self.rows += len(inputs)
        self.outputs += of_outputs
        if not inputs.is_floating_point():
            self.inputs += torch.bincount(inputs, minlength=len(self.map.weight))
        elif self.map.bias is None:
            self.inputs += of_inputs(inputs)
        else:
            self.inputs += of_inputs(F.pad(inputs, (0, 1), value=1))

    def add_call(self, inputs: Tensor, gradient: Tensor) -> None:
        """`gradient` is the loss's, at the map's output."""
        gradient = gradient.flatten(0, -2)  # [rows, outputs]
        matters = gradient.any(1)  # not at padding, nor where the last layer's output isn't read
        inputs = inputs.flatten(0, -2) if inputs.is_floating_point() else inputs.flatten()
        self.add(inputs[matters], of_gradients(gradient[matters]))

    def add_weights_gradient(self, gradient: Tensor) -> None:
        """For a bare weight: the squared gradient, as its rows' sums times its columns' shares."""
        squares = gradient.flatten(0, -2).float().square()
        self.rows += squares.sum()
        self.inputs += squares.sum(0)
        self.outputs += squares.sum(1)

    def factors(self, targets: int) -> Factors:
        """Divided in place, since there is no room for a second copy."""
        return Factors(self.inputs.float().div_(self.rows), self.outputs.div_(targets))


def measure_factors(model: Backbone, samples: Iterable[Any]) -> dict[str, Factors]:
    """Of the maps that this rank keeps and the text reaches, without dropout and with the real targets."""
    model.eval().zero_grad()
    maps = maps_of(model)
    sums = {name: _Sums(maps[name]) for name, keeper in keepers_of(maps).items() if keeper.is_here}
    bare = {name: linear_map.weight for name, linear_map in maps.items() if linear_map.is_bare}

    def summed_loss(model: Backbone, batch: Batch) -> Tensor:
        passes = Passes(batch, model)
        logits = passes.student.logits
        if PROJECTION in sums:
            probs = logits.detach().softmax(-1)
            variances = probs.sum(0) - probs.square_().sum(0)  # each word's p (1 - p)
            sums[PROJECTION].add(passes.student.before_logits.detach(), variances)
        return F.cross_entropy(logits, passes.targets, reduction="sum")

    def take_gradient(name: str, weight: Tensor) -> None:
        if weight.grad is not None:
            gradient, weight.grad = whole(weight.grad), None
            if name in sums:
                sums[name].add_weights_gradient(gradient)

    targets = 0
    with (
        _uncompiled(),
        _with_gradients_only_for(model, bare.values()),
        _recording(maps, sums),
        ExitStack() as hooks,
    ):
        for name, weight in bare.items():
            if not is_sharded(weight):  # at once, since there may be no room for all layers' gradients
                hooks.enter_context(weight.register_post_accumulate_grad_hook(partial(take_gradient, name)))
        for sample in samples:
            batch = sample if isinstance(sample, Batch) else Batch.from_sample(sample)
            model(batch, loss=summed_loss).backward()
            targets += batch.target_count
            for name, weight in bare.items():
                take_gradient(name, weight)
    return {name: total.factors(targets) for name, total in sums.items() if total.rows}


def _uncompiled() -> AbstractContextManager:
    if "torch._dynamo" not in sys.modules:  # nothing is compiled, and importing the compiler takes seconds
        return nullcontext()
    return torch.compiler.set_stance("force_eager")


@contextmanager
def _with_gradients_only_for(model: nn.Module, weights: Iterable[Tensor]) -> Iterator[None]:
    were_trained = {weight: weight.requires_grad for weight in model.parameters()}
    model.requires_grad_(False)
    for weight in weights:
        weight.requires_grad_(True)
    try:
        yield
    finally:
        for weight, was_trained in were_trained.items():
            weight.requires_grad_(was_trained)


@contextmanager
def _recording(maps: dict[str, Map], sums: dict[str, _Sums]) -> Iterator[None]:
    """Each gradient is added to the sums as the backward pass comes to it, so none is kept."""

    def record(name: str, _: nn.Module, arguments: tuple, output: Tensor) -> Tensor:
        output.requires_grad_(True)
        # A subclass may take other arguments. It gets no factors, like any weight that is in no map.
        if name in sums and arguments and _is_row_by_row(arguments[0], output):
            output.register_hook(partial(sums[name].add_call, arguments[0].detach()))
        return output.clone()  # what follows may work in place

    with ExitStack() as hooks:
        for name, linear_map in maps.items():
            if linear_map.module is not None:
                hooks.enter_context(linear_map.module.register_forward_hook(partial(record, name)))
        yield


def _is_row_by_row(inputs: Tensor, output: Tensor) -> bool:
    rows = inputs.shape[:-1] if inputs.is_floating_point() else inputs.shape
    return rows == output.shape[:-1]
