"""The forward passes over one micro-batch. Each is made at most once, and shared by all loss terms."""

from __future__ import annotations

from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lpt_fairseq.data.batch import Batch
from lpt_fairseq.errors import LptError

if TYPE_CHECKING:
    from lpt_fairseq.models.backbone import Backbone


class HiddenStates:
    """What one model makes of a batch. States are [positions, width]."""

    def __init__(self, model: Backbone, batch: Batch, every_token: bool, every_layer: bool) -> None:
        self.model = model
        self._layers: list[Tensor] = []
        self._tokens: Tensor | None = None

        wanted = torch.cat([batch.slots, batch.sentences])
        if every_layer:
            self._layers = model.layer_outputs(batch.tokens, batch.real, batch.places)
            self._tokens = self._layers[-1]
        elif every_token:
            self._tokens = model.features(batch.tokens, batch.real, batch.real, batch.places)
        if self._tokens is None:
            states = model.features(batch.tokens, batch.real, wanted, batch.places)
        else:
            states = self._tokens.index_select(0, torch.searchsorted(batch.real, wanted))

        self.masked = states[: len(batch.slots)]  # the last layer's, at the targets
        self.sentences = states[len(batch.slots) :]  # one for each example

    @property
    def tokens(self) -> Tensor:
        """The last layer's states at every real token."""
        if self._tokens is None:
            raise LptError("A term that reads `tokens` must set reads_every_token = True.")
        return self._tokens

    @property
    def layers(self) -> list[Tensor]:
        """The embeddings' output and then each layer's, at every real token."""
        if not self._layers:
            raise LptError("A term that reads `layers` must set reads_layers = True.")
        return self._layers

    @cached_property
    def before_logits(self) -> Tensor:
        """The input of the output projection, at the targets."""
        return self.model.head_transform(self.masked)

    @cached_property
    def logits(self) -> Tensor:
        """[targets, vocabulary], in fp32. A `LogitTerm` sees them with far less memory."""
        return self.model.project(self.before_logits).float()

    def last_examples(self, part: Batch) -> HiddenStates:
        """The states of `part`, a batch of this one's last examples."""
        states = copy(self)
        for cached in ("before_logits", "logits"):
            vars(states).pop(cached, None)
        states.masked = self.masked[len(self.masked) - len(part.slots) :]
        states.sentences = self.sentences[-len(part) :]
        states._layers = [layer[-len(part.real) :] for layer in self._layers]
        if self._tokens is not None:
            states._tokens = self._tokens[-len(part.real) :]
        return states


class Passes:
    def __init__(
        self,
        sample: Batch | dict[str, Any],
        model: Backbone,
        teacher: Backbone | None = None,
        every_token: bool = False,
        every_layer: bool = False,
    ) -> None:
        self.batch = sample if isinstance(sample, Batch) else Batch.from_sample(sample)
        if self.batch.tokens.device != model.device:
            self.batch = self.batch.to(model.device)
        self.model = model  # the student
        self.masked_tokens = self.batch.target_count  # what fairseq will divide the loss by
        self._teacher = teacher
        self._extent = {"every_token": every_token, "every_layer": every_layer}
        self._whole: Passes | None = None  # set when these are the passes over a part of a batch

    @cached_property
    def targets(self) -> Tensor:
        """What is to be predicted, as columns of the logits: [targets]."""
        return self.model.logit_columns(self.batch.target.flatten()[self.batch.slots])

    @cached_property
    def student(self) -> HiddenStates:
        if self._whole is not None:
            return self._whole.student.last_examples(self.batch)
        return HiddenStates(self.model, self.batch, **self._extent)

    @cached_property
    def teacher(self) -> HiddenStates:
        """The frozen teacher on the same input."""
        if self._teacher is None:
            raise LptError("A term that reads `passes.teacher` must set needs_teacher = True.")
        return HiddenStates(self._teacher, self.batch, **self._extent)

    def run_teacher(self) -> HiddenStates:
        """Make the teacher's pass now, and not when a term first asks for it."""
        return self.teacher

    @cached_property
    def second_view(self) -> Tensor:
        """The student's sentence vectors again, under other dropout masks."""
        batch = self.batch
        return self.model.features(batch.tokens, batch.real, batch.sentences, batch.places)

    def over_memory(self) -> Passes | None:
        """These passes for the memory's examples alone, if there are any. The student's is not made again."""
        if not self.batch.from_memory:
            return None
        if self.batch.memory is None:  # all of it is from the memory
            return self
        part = Passes(self.batch.memory, self.model, self._teacher, **self._extent)
        part._whole = self
        return part
