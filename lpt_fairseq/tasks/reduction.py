"""Averaging the ranks' gradients while the backward pass still runs.

fairseq's legacy wrapper lets a rank leave any weight unused, but averages only after the pass.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from fairseq.distributed import LegacyDistributedDataParallel
from torch import Tensor, distributed

BUCKET = 1 << 23  # numbers in one message


@contextmanager
def averaging_gradients(model: Any) -> Iterator[None]:
    """Put this around a backward pass. It acts on an update's last one, when there are several ranks."""
    wrapper = getattr(model, "module", None)
    if not isinstance(wrapper, LegacyDistributedDataParallel) or wrapper.accumulate_grads:
        yield
        return

    wrapper.all_reduce_grads = lambda: None  # fairseq's own, after the pass
    weights = [weight for weight in wrapper.parameters() if weight.requires_grad]
    messages = _Messages(weights[::-1], wrapper.process_group)  # about the order that gradients come in
    with ExitStack() as hooks:
        for weight in weights:
            hooks.callback(weight.register_post_accumulate_grad_hook(messages.note_gradient).remove)
        yield
    messages.finish()


class _Messages:
    """Every rank sends the same buckets in the same order, whichever weights its own loss has used."""

    def __init__(self, weights: list[Tensor], group: Any) -> None:
        self.group = group
        self.unsent = _buckets(weights)
        self.awaited = set(weights)
        self.sent: list[tuple[list[Tensor], Tensor, Any]] = []

    def note_gradient(self, weight: Tensor) -> None:
        self.awaited.discard(weight)
        while self.unsent and self.awaited.isdisjoint(self.unsent[0]):
            self._send_next()

    def finish(self) -> None:
        while self.unsent:
            self._send_next()
        for gradients, message, transfer in self.sent:
            transfer.wait()
            means = message.split([gradient.numel() for gradient in gradients])
            for gradient, mean in zip(gradients, means, strict=True):
                gradient.copy_(mean.view_as(gradient))

    def _send_next(self) -> None:
        gradients = []
        for weight in self.unsent.pop(0):
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            gradients.append(weight.grad)
        message = torch.cat([gradient.flatten() for gradient in gradients])
        message /= distributed.get_world_size(self.group)
        transfer = distributed.all_reduce(message, group=self.group, async_op=True)
        self.sent.append((gradients, message, transfer))


def _buckets(weights: list[Tensor]) -> list[list[Tensor]]:
    buckets: list[list[Tensor]] = []
    room = 0
    for weight in weights:
        if weight.numel() > room:
            buckets.append([])
            room = BUCKET
        buckets[-1].append(weight)
        room -= weight.numel()
    return buckets
