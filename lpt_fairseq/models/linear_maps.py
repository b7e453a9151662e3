"""Finding a model's linear maps: the modules of two classes, and the weights of a mixture of experts."""

import re
from typing import Any, NamedTuple

from torch import nn


def linear_maps(module: nn.Module) -> dict[str, Any]:
    """By name."""
    return {
        name: part
        for name, part in module.named_modules()
        if isinstance(part, nn.Linear) or is_transposed(part)
    }


def is_transposed(part: nn.Module) -> bool:
    """GPT-2's `Conv1D` is a linear map whose weight is [inputs, outputs]."""
    return type(part).__name__ == "Conv1D"


def inputs_and_outputs(linear: Any) -> tuple[int, int]:
    """How many of each, without the bias."""
    rows, columns = linear.weight.shape
    return (rows, columns) if is_transposed(linear) else (columns, rows)


class BareWeight(NamedTuple):
    """One that is in no module of its own."""

    module: nn.Module
    name: str

    @property
    def weight(self) -> nn.Parameter:
        return self.module.get_parameter(self.name)


def expert_weights(model: nn.Module) -> dict[str, BareWeight]:
    """By name: each stack of experts, [experts, rows, columns], and the matrix that routes to them."""
    found = {}
    for prefix, module in model.named_modules():
        kind = type(module).__name__
        for name, weight in module.named_parameters(recurse=False):
            is_stack = "Expert" in kind and weight.dim() == 3
            is_router = re.search("Router|Gate|Gating", kind) and weight.dim() == 2 and name == "weight"
            if is_stack or (is_router and not isinstance(module, nn.Linear)):
                found[f"{prefix}.{name}"] = BareWeight(module, name)
    return found
