"""The part of a model that reads text. A text-and-image model has a vision tower beside it."""

from typing import Any

import torch
from torch import nn


def is_multimodal(config: Any) -> bool:
    return getattr(config, "text_config", None) is not None and "text_config" in config.sub_configs


def text_body(model: Any) -> Any:
    """The module that holds the token embeddings and the text's layers."""
    from transformers import PreTrainedModel

    if not is_multimodal(model.config):
        return model.base_model
    embeddings = model.get_input_embeddings()
    innermost = model
    for part in model.modules():
        if isinstance(part, PreTrainedModel) and embeddings in part.modules():
            innermost = part
    return innermost


def text_layers(model: Any) -> nn.ModuleList:
    """The list of modules in the text's body that holds the most weights."""
    lists = [part for part in text_body(model).modules() if isinstance(part, nn.ModuleList)]
    return max(lists, key=lambda part: sum(map(torch.numel, part.parameters())), default=nn.ModuleList())


def freeze_all_but_text(model: Any) -> None:
    """Text gives a vision tower no gradient, but weight decay would still shrink it."""
    for_text = {*text_body(model).parameters(), *model.get_output_embeddings().parameters()}
    for weight in model.parameters():
        if weight not in for_text:
            weight.requires_grad_(False)
