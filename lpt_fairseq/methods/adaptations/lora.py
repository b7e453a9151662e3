"""Low-rank adaptation (Hu et al. 2021), through `peft`.

A checkpoint holds the merged weights under their plain names, so it is a model like any other, and the next
step starts from it with new factors. The factors are kept beside it, to resume and to export an adapter.
"""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.registry import register_adaptation
from lpt_fairseq.models.linear_maps import linear_maps
from lpt_fairseq.models.low_rank import SCALE, all_steps_together

if TYPE_CHECKING:
    from lpt_fairseq.models.backbone import Backbone

ADAPTER = "default"  # `peft`'s name for the only one


@register_adaptation("lora")
class LoRA(Adaptation):
    """Trains a low-rank change to each linear map of the layers, and freezes all else."""

    inherits_state = True
    reparametrises = True

    lora_rank = Option(8, "the rank of a step's change to each map", at_least=1)
    lora_alpha = Option(16.0, "the change is scaled by this over the rank", above=0)

    def prepare_model(self, model: Backbone) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        targets = list(linear_maps(model.layers))
        if not targets:
            raise LptError("This model's layers have no linear map for lora to adapt. Choose another method.")
        model.requires_grad_(False)
        config = LoraConfig(r=self.lora_rank, lora_alpha=self.lora_alpha, target_modules=targets)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")  # `peft` finds transposed maps by itself
            inject_adapter_in_model(config, model.layers)

        self.maps: dict[str, Any] = {
            name: module for name, module in model.named_modules() if hasattr(module, "lora_A")
        }
        for module in self.maps.values():
            module.register_state_dict_post_hook(_save_merged)
            module.register_load_state_dict_pre_hook(_load_merged)

    @torch.no_grad()
    def before_training(self, step: StepContext) -> None:
        is_resumed = step.updates > 0
        if not is_resumed:
            earlier, self.state = all_steps_together(self.state), {}
            for name, factors in earlier.items():
                self.state[f"{name}/earlier_down"], self.state[f"{name}/earlier_up"] = factors
        self.state[SCALE] = torch.tensor(self.lora_alpha / self.lora_rank)
        for name, module in self.maps.items():
            factors_by_key = {f"{name}/down": module.lora_A[ADAPTER], f"{name}/up": module.lora_B[ADAPTER]}
            for key, factor in factors_by_key.items():
                if is_resumed:
                    factor.weight.copy_(self.state[key])
                self.state[key] = factor.weight.detach()  # the same memory, so it follows the training

    @classmethod
    def move_back(cls, share: float, state: dict[str, Tensor], new_weights: dict[str, Tensor]) -> None:
        state[SCALE] = state[SCALE] * (1 - share)


def _save_merged(module: Any, weights: dict[str, Tensor], prefix: str, _: Any) -> None:
    for name in [name for name in weights if name.startswith(prefix)]:
        del weights[name]
    weights |= module.base_layer.state_dict(prefix=prefix)
    weights[prefix + "weight"] = _merged(module).cpu()  # or the device would hold the model twice


def _load_merged(module: Any, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """The factors stay, and the base becomes whatever then gives the loaded weight."""
    loaded = {name: weights.pop(prefix + name) for name in module.base_layer.state_dict()}
    merged = loaded["weight"].to(module.base_layer.weight)
    if merged.equal(_merged(module)):  # on resuming. Subtracting would round, and the run would differ
        loaded["weight"] = module.base_layer.weight
    else:
        loaded["weight"] = merged - module.get_delta_weight(ADAPTER).detach()
    weights |= {f"{prefix}base_layer.{name}": weight for name, weight in loaded.items()}
    weights |= {prefix + name: weight for name, weight in module.named_parameters() if "lora_" in name}


@torch.no_grad()
def _merged(module: Any) -> Tensor:
    return module.base_layer.weight + module.get_delta_weight(ADAPTER)
