"""Running an LM head alone, whatever its modules are called.

The whole model is called, with a stand-in for its body that hands over the hidden states we already have.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


class BodyOutput:
    """Hidden states, and None for whatever else a body returns."""

    def __init__(self, states: Tensor, router_logits: Any = None) -> None:
        self.last_hidden_state = states
        self.router_logits = router_logits

    def __getitem__(self, place: int) -> Tensor:
        return (self.last_hidden_state,)[place]

    def __getattr__(self, name: str) -> None:
        return None


@contextmanager
def replaced(module: nn.Module, forward: Callable) -> Iterator[None]:
    own, module.forward = module.forward, forward
    try:
        yield
    finally:
        module.forward = own


def head_logits(model: Any, body: nn.Module, features: Tensor) -> Tensor:
    """[positions, width] to [positions, vocabulary]"""
    unread_ids = torch.zeros(1, len(features), dtype=torch.long, device=features.device)
    with replaced(body, lambda *_, **__: BodyOutput(features[None])):
        return model(input_ids=unread_ids, return_dict=True).logits[0]


def projection_input(model: Any, body: nn.Module, features: Tensor) -> Tensor:
    """What the head gives its last product. It is right only if `ends_in_product`."""
    with replaced(model.get_output_embeddings(), lambda transformed: transformed):
        return head_logits(model, body, features)


@torch.no_grad()
def ends_in_product(model: Any, body: nn.Module, features: Tensor) -> bool:
    """Whether the logits are those of one linear map, with no cap, scale or bias after it.

    Comparing logits would not do: a soft cap barely changes small ones, and training may make them large.
    """
    projection = model.get_output_embeddings()
    if type(projection) is not nn.Linear:
        return False
    marker = torch.linspace(-1e4, 1e4, projection.out_features).expand(1, len(features), -1)
    with replaced(projection, lambda _: marker.clone()):
        return head_logits(model, body, features).equal(marker[0])
