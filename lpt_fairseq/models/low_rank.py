"""Low-rank changes to a model's weights: as a module that is trained, and as `lora` stores them.

In its state, a map NAME has the tensors NAME/down and NAME/up for the step's own factors, with the scale
still to be applied, and NAME/earlier_down and NAME/earlier_up for those of all the steps before it.
"""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lpt_fairseq.models.frozen import Change, changed
from lpt_fairseq.models.linear_maps import inputs_and_outputs, is_transposed

STATE_NAME = "adaptation lora"
SCALE = "scale"


class Factors(NamedTuple):
    """The change to a map is up @ down. A stack of experts has an axis for them in front."""

    down: Tensor  # [rank, inputs]
    up: Tensor  # [outputs, rank]


def all_steps_together(state: dict[str, Tensor]) -> dict[str, Factors]:
    """By map. The ranks add up."""
    together = {}
    for name in [key.removesuffix("/down") for key in state if key.endswith("/down")]:
        change = Change(state[f"{name}/up"] * state[SCALE], state[f"{name}/down"])
        if f"{name}/earlier_down" in state:
            change = Change(state[f"{name}/earlier_up"], state[f"{name}/earlier_down"]).plus(change)
        together[name] = Factors(down=change.right, up=change.left)
    return together


def with_factors(
    model: nn.Module, weights: dict[str, Tensor], factors: dict[str, Factors]
) -> dict[str, Tensor]:
    """`weights` are by name, and `factors` by the name of a linear map or of an expert's weight."""
    weights = dict(weights)
    for name, (down, up) in factors.items():
        change = Change(up, down)
        if name not in weights:
            change = change.transposed() if is_transposed(model.get_submodule(name)) else change
            name += ".weight"
        weights[name] = changed(weights[name], change)
    return weights


class LowRank(nn.Module):
    """The factors of a change to one weight. It starts at zero."""

    def __init__(
        self, outputs: int, inputs: int, rank: int, scale: float, stack: tuple[int, ...] = ()
    ) -> None:
        super().__init__()
        self.scale = scale
        torch.rand(rank * (inputs + outputs))  # `peft` discards so many, so a seed gives the same factors
        bound = 1 / math.sqrt(inputs)
        self.down = nn.Parameter(torch.empty(*stack, rank, inputs).uniform_(-bound, bound))
        self.up = nn.Parameter(torch.zeros(*stack, outputs, rank))

    def _load_from_state_dict(self, *_: Any) -> None:
        """A model's weights don't have the factors, which are in the adaptation's state."""

    def _save_to_state_dict(self, *_: Any) -> None:
        pass


def low_rank_of(module: nn.Module, weight_name: str = "weight") -> LowRank | None:
    return getattr(module, f"{weight_name}_change", None)


def adapt_linear_map(linear: Any, rank: int, scale: float) -> LowRank:
    inputs, outputs = inputs_and_outputs(linear)
    linear.weight_change = change = LowRank(outputs, inputs, rank, scale)

    def add_change(_: nn.Module, arguments: tuple, output: Tensor) -> Tensor:
        return output + F.linear(F.linear(arguments[0], change.down) * scale, change.up)

    linear.register_forward_hook(add_change)
    return change


class _Sum(torch.autograd.Function):
    """weight + up @ down, as a `FrozenWeight`. The backward pass would keep an ordinary sum in float32."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, up: Tensor, down: Tensor) -> Tensor:
        ctx.save_for_backward(up, down)
        return changed(weight.detach(), Change(up.detach(), down.detach()))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        up, down = ctx.saved_tensors
        return gradient, gradient @ down.mT, up.mT @ gradient


def adapt_weight(module: nn.Module, name: str, rank: int, scale: float) -> LowRank:
    """For a weight that its module uses in a way of its own. During each call, the sum stands in for it."""
    *stack, outputs, inputs = module.get_parameter(name).shape
    change = LowRank(outputs, inputs, rank, scale, tuple(stack))
    module.add_module(f"{name}_change", change)

    def put_sum(*_: Any) -> None:
        vars(module)[name] = _Sum.apply(getattr(module, name), change.up * scale, change.down)

    def take_sum_away(*_: Any) -> None:
        del vars(module)[name]

    module.register_forward_pre_hook(put_sum)
    module.register_forward_hook(take_sum_away, always_call=True)
    return change
