"""Finding a model's linear maps, which come in two classes."""

from typing import Any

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
