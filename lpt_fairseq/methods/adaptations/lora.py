"""Low-rank adaptation (Hu et al. 2021).

The weights stay as they are stored, and the step's change is kept beside them, after those of earlier steps.
See `models.frozen`. The state has the factors again, to resume and to export an adapter.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.registry import register_adaptation
from lpt_fairseq.models.linear_maps import expert_weights, linear_maps
from lpt_fairseq.models.low_rank import (
    SCALE,
    Factors,
    LowRank,
    adapt_linear_map,
    adapt_weight,
    all_steps_together,
    with_factors,
)
from lpt_fairseq.models.sharding import own_part, whole

if TYPE_CHECKING:
    from lpt_fairseq.models.backbone import Backbone


@register_adaptation("lora")
class LoRA(Adaptation):
    """Trains a low-rank change to each linear map and each expert of the layers, and freezes all else."""

    inherits_state = True
    reparametrises = True
    trains_low_rank = True
    can_be_sharded = True

    lora_rank = Option(8, "the rank of a step's change to each map", at_least=1)
    lora_alpha = Option(16.0, "the change is scaled by this over the rank", above=0)

    def prepare_model(self, model: Backbone) -> None:
        model.requires_grad_(False)
        rank, scale = self.lora_rank, self.lora_alpha / self.lora_rank
        in_layers = set(model.layers.modules())
        self.changes: dict[str, LowRank] = {}
        for name, linear in linear_maps(model).items():
            if linear in in_layers:
                self.changes[name] = adapt_linear_map(linear, rank, scale)
        for name, bare in expert_weights(model).items():
            if bare.module in in_layers:
                self.changes[name] = adapt_weight(bare.module, bare.name, rank, scale)
        if not self.changes:
            raise LptError("This model's layers have no linear map for lora to adapt. Choose another method.")

    @torch.no_grad()
    def before_training(self, step: StepContext) -> None:
        is_resumed = step.updates > 0
        if not is_resumed:
            earlier, self.state = all_steps_together(self.state), {}
            for name, factors in earlier.items():
                self.state[f"{name}/earlier_down"], self.state[f"{name}/earlier_up"] = factors
        self.state[SCALE] = torch.tensor(self.lora_alpha / self.lora_rank)
        for name, change in self.changes.items():
            for key, factor in {f"{name}/down": change.down, f"{name}/up": change.up}.items():
                if is_resumed and key in self.state:
                    factor.copy_(own_part(self.state[key], like=factor))
                elif is_resumed:  # an expert's, in a step that an earlier release began
                    factor.requires_grad_(False)
                self.state[key] = factor.detach()  # the same memory, so it follows the training

    def weights_to_save(self, model: Backbone, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        factors = {}
        for name, change in self.changes.items():
            down, up = whole(change.down.detach()), whole(change.up.detach())
            factors[name] = Factors(down.cpu().float(), up.cpu().float() * change.scale)
        return with_factors(model, weights, factors)

    @classmethod
    def move_back(cls, share: float, state: dict[str, Tensor], new_weights: dict[str, Tensor]) -> None:
        state[SCALE] = state[SCALE] * (1 - share)
