"""LoRA's factors as a checkpoint stores them, beside weights that they are merged into already.

A linear map NAME has the tensors NAME/down and NAME/up for the step's own factors, with `peft`'s scale still
to be applied, and NAME/earlier_down and NAME/earlier_up for those of all the steps before it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

STATE_NAME = "adaptation lora"
SCALE = "scale"


class Factors(NamedTuple):
    """The change to a weight is up @ down."""

    down: Tensor  # [rank, inputs]
    up: Tensor  # [outputs, rank]


def all_steps_together(state: dict[str, Tensor]) -> dict[str, Factors]:
    """By map. A sum of products is one product of the factors side by side, so the ranks add up."""
    together = {}
    for name in [key.removesuffix("/down") for key in state if key.endswith("/down")]:
        down, up = state[f"{name}/down"], state[f"{name}/up"] * state[SCALE]
        if f"{name}/earlier_down" in state:
            down = torch.cat([state[f"{name}/earlier_down"], down], dim=0)
            up = torch.cat([state[f"{name}/earlier_up"], up], dim=1)
        together[name] = Factors(down, up)
    return together
