"""The forward passes over one micro-batch. Each is made at most once, and shared by all loss terms."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lpt_fairseq.models.roberta import LifelongRoberta


class Hidden:
    """One model's last hidden states, each [positions, width]."""

    def __init__(self, model: LifelongRoberta, sample: dict[str, Any], every_token: bool) -> None:
        self.model = model
        inputs, masked = sample["net_input"], sample["masked"]
        read = torch.cat([masked, first_positions(inputs["src_tokens"])])
        if every_token:
            self.tokens = model.features(**inputs, read=inputs["real"])
            states = self.tokens.index_select(0, torch.searchsorted(inputs["real"], read))
        else:
            states = model.features(**inputs, read=read)
        self.masked, self.sentences = states[: len(masked)], states[len(masked) :]

    @cached_property
    def before_logits(self) -> Tensor:
        return self.model.lm_head.transform(self.masked)


def first_positions(src_tokens: Tensor) -> Tensor:
    """Where each example's `<s>` is. Its hidden state is the sentence's vector."""
    return torch.arange(len(src_tokens), device=src_tokens.device) * src_tokens.shape[1]


class Passes:
    def __init__(
        self,
        sample: dict[str, Any],
        model: LifelongRoberta,
        teacher: LifelongRoberta | None,
        every_token: bool,
    ) -> None:
        self.sample, self.model, self._teacher, self._every_token = sample, model, teacher, every_token
        self.masked_tokens = len(sample["masked"])  # what fairseq will divide the loss by

    @cached_property
    def student(self) -> Hidden:
        return Hidden(self.model, self.sample, self._every_token)

    @cached_property
    def teacher(self) -> Hidden:
        """The frozen teacher on the same masked input."""
        assert self._teacher is not None, "only a term with needs_teacher may ask"
        return Hidden(self._teacher, self.sample, self._every_token)

    @cached_property
    def second_view(self) -> Tensor:
        """The student's sentence vectors again, under other dropout masks."""
        inputs = self.sample["net_input"]
        return self.model.features(**inputs, read=first_positions(inputs["src_tokens"]))
