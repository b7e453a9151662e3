"""The forward passes over one micro-batch. Each is made at most once, and shared by all loss terms."""

from copy import copy
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lpt_fairseq.models.roberta.model import LifelongRoberta


class Hidden:
    """One model's last hidden states, each [positions, width]."""

    def __init__(self, model: LifelongRoberta, sample: dict[str, Any], every_token: bool) -> None:
        self.model, self.every_token = model, every_token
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

    def ending(self, part: dict[str, Any]) -> "Hidden":
        """The states of `part`, a sample of this one's last examples."""
        ending = copy(self)
        vars(ending).pop("before_logits", None)
        ending.masked = self.masked[len(self.masked) - len(part["masked"]) :]
        ending.sentences = self.sentences[-part["nsentences"] :]
        if self.every_token:
            ending.tokens = self.tokens[-part["ntokens"] :]
        return ending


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
        self._whole: Passes | None = None

    def over_memory(self) -> "Passes | None":
        """These passes for the memory's examples alone, if there are any. The student's is not made again."""
        if "memory" not in self.sample:
            return self if self.sample["from_memory"] else None
        part = Passes(self.sample["memory"], self.model, self._teacher, self._every_token)
        part._whole = self
        return part

    @cached_property
    def student(self) -> Hidden:
        if self._whole is not None:
            return self._whole.student.ending(self.sample)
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
