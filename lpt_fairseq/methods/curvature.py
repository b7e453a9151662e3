"""The curvature of the loss around a model's weights, as two Kronecker factors for each linear map.

With x a map's input (and a 1 for its bias) and g the gradient of the summed loss at its output:

    A = the mean of x xᵀ over its rows        G = the sum of g gᵀ over its rows / the number of targets

Moving the weight by D then raises the loss per target by about trace(Dᵀ G D A) / 2. Of each factor only a
part is kept: see `factors`.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lpt_fairseq.methods.factors import of_gradients, of_inputs, times
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.models.linear_maps import is_transposed, linear_maps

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

    @property
    def parameters(self) -> list[Tensor]:
        return [self.weight] if self.bias is None else [self.weight, self.bias]

    @property
    def is_embedding(self) -> bool:
        return isinstance(self.module, nn.Embedding)

    def matrix(self) -> Tensor:
        """The weight, with the bias as that of one more input."""
        if self.bias is None:
            return self.weight.detach()
        axis = 0 if self.is_transposed else 1
        return torch.cat([self.weight, self.bias.unsqueeze(axis)], axis).detach()

    def change_from(self, anchor: Tensor) -> Tensor:
        """D. With a bias, `matrix` is a copy already, and may be as large as the embeddings."""
        return self.matrix() - anchor if self.bias is None else self.matrix().sub_(anchor)

    def split(self, matrix: Tensor) -> list[Tensor]:
        """Undoes `matrix`."""
        if self.bias is None:
            return [matrix]
        return [matrix[:-1], matrix[-1]] if self.is_transposed else [matrix[:, :-1], matrix[:, -1]]

    def gradient_norm(self) -> Tensor:
        return torch.stack([each.grad.norm() for each in self.parameters if each.grad is not None]).norm()

    def sides(self, factors: Factors) -> tuple[Tensor, Tensor]:
        """The factors that multiply `matrix` from the left and from the right."""
        return (factors.inputs, factors.outputs) if self.is_transposed else (factors.outputs, factors.inputs)

    def pull(self, change: Tensor, factors: Factors) -> Tensor:
        """G D A, the gradient of trace(Dᵀ G D A) / 2, in the layout of `matrix`."""
        left, right = self.sides(factors)
        return times(times(change, right).T, left).T


def maps_of(model: Backbone) -> dict[str, Map]:
    """An embedding is the map of one-hot inputs. A tied one is there again as the projection."""
    maps = {}
    for name, module in model.named_modules():
        if isinstance(module, nn.Embedding):
            maps[name] = Map(module.weight, None, True, module)
    projection = model.projection
    for name, linear in linear_maps(model).items():
        if projection is None or linear.weight is not projection.weight:
            maps[name] = Map(linear.weight, linear.bias, is_transposed(linear), linear)
    if projection is not None:
        maps[PROJECTION] = Map(projection.weight, projection.bias, False)
    return maps


# Measuring


class _Sums:
    def __init__(self) -> None:
        self.inputs: Any = 0
        self.outputs: Any = 0
        self.rows = 0

    def add(self, each: Map, inputs: Tensor, of_outputs: Tensor) -> None:
        """`inputs` are [rows, width], or an embedding's ids."""
        self.rows += len(inputs)
        self.outputs += of_outputs
        if not inputs.is_floating_point():
            self.inputs += torch.bincount(inputs, minlength=len(each.weight))
        elif each.bias is None:
            self.inputs += of_inputs(inputs)
        else:
            self.inputs += of_inputs(F.pad(inputs, (0, 1), value=1))


def _uncompiled() -> AbstractContextManager:
    if "torch._dynamo" not in sys.modules:  # nothing is compiled, and importing the compiler takes seconds
        return nullcontext()
    return torch.compiler.set_stance("force_eager")


def measure_factors(model: Backbone, samples: Iterable[Any]) -> dict[str, Factors]:
    """Of the maps that are trained, without dropout and with the real targets."""
    model.eval()
    maps = {name: each for name, each in maps_of(model).items() if each.weight.requires_grad}
    sums = {name: _Sums() for name in maps}
    targets = 0
    for sample in samples:
        passes = Passes(sample, model)
        with _uncompiled(), _recording(maps) as calls:
            logits = passes.student.logits
        loss = F.cross_entropy(logits, passes.targets, reduction="sum")
        gradients = torch.autograd.grad(loss, [call.output for call in calls], materialize_grads=True)
        targets += passes.masked_tokens

        for call, gradient in zip(calls, gradients, strict=True):
            gradient = gradient.flatten(0, -2)  # [rows, outputs]
            matters = gradient.any(1)  # not at padding, nor where the last layer's output isn't read
            inputs = call.input.flatten(0, -2) if call.input.is_floating_point() else call.input.flatten()
            sums[call.name].add(maps[call.name], inputs[matters], of_gradients(gradient[matters]))
        if PROJECTION in maps:
            probs = logits.detach().softmax(-1)
            variances = probs.sum(0) - probs.square_().sum(0)  # each word's p (1 - p)
            sums[PROJECTION].add(maps[PROJECTION], passes.student.before_logits.detach(), variances)
    measured = {}
    for name, total in sums.items():
        if total.rows:  # divided in place, since there is no room for a second copy
            measured[name] = Factors(total.inputs.float().div_(total.rows), total.outputs.div_(targets))
    return measured


class _Call(NamedTuple):
    name: str
    input: Tensor
    output: Tensor


@contextmanager
def _recording(maps: dict[str, Map]) -> Iterator[list[_Call]]:
    calls: list[_Call] = []

    def record(name: str, arguments: tuple, output: Tensor) -> Tensor:
        # A subclass may take other arguments. It gets no factors, like any weight that is in no map.
        if arguments and _is_row_by_row(arguments[0], output):
            calls.append(_Call(name, arguments[0].detach(), output))
        return output.clone()  # what follows may work in place

    hooks = [
        each.module.register_forward_hook(
            lambda _, arguments, output, name=name: record(name, arguments, output)
        )
        for name, each in maps.items()
        if each.module is not None
    ]
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()


def _is_row_by_row(inputs: Tensor, output: Tensor) -> bool:
    rows = inputs.shape[:-1] if inputs.is_floating_point() else inputs.shape
    return rows == output.shape[:-1]
