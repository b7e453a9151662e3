"""The loss that spreads tokens over a mixture of experts (Fedus et al. 2021), as the model computes it."""

from typing import Any

import torch
from torch import Tensor, nn

from lpt_fairseq.models.huggingface.head import BodyOutput, replaced

WEIGHT_KEYS = ("router_aux_loss_coef", "aux_loss_coef")


def balancing_weight(model: Any) -> float:
    """0 unless the config asks for this loss. `transformers` too adds it only then."""
    config = model.config.get_text_config()
    if not getattr(config, "output_router_logits", False):
        return 0
    for holder in (model, config):
        for key in WEIGHT_KEYS:
            if hasattr(holder, key):
                return getattr(holder, key)
    return 0


def balancing_loss(model: Any, body: nn.Module, output: Any, is_real: Tensor) -> Tensor:
    """Of the pass that gave the body's `output`. `is_real` is [examples, length], and false at padding."""
    one_token = BodyOutput(output[0][:1, :1], output.router_logits)  # so that the head has nothing to do
    with replaced(body, lambda *_, **__: one_token):
        unread_ids = torch.zeros_like(is_real, dtype=torch.long)
        return model(input_ids=unread_ids, attention_mask=is_real.long(), return_dict=True).aux_loss
