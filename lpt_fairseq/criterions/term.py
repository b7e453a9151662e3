"""What a loss term is."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from lpt_fairseq.criterions.passes import Passes
from lpt_fairseq.models.roberta.model import LifelongRoberta


@dataclass(frozen=True)
class Lesson:
    """The time step that is being trained."""

    model: LifelongRoberta
    start: Path | None  # the checkpoint that it began from
    examples: Callable[[int], Iterator[dict[str, Any]]]  # so many of the stream's, one in each sample


class Term:
    """One term of the loss. fairseq divides by the masked tokens, so a term returns a sum on that scale."""

    needs_teacher = True
    needs_equal_width = False  # of teacher and student
    reads_every_token = False  # else only masked positions and `<s>` are computed in the last layer
    inherits_state = False  # whether a step starts with the state that the previous one ended with

    def __init__(self, cfg: Any) -> None:
        self.cfg = cfg
        self.state: dict[str, Tensor] = {}  # checkpointed apart from the weights; keep it equal on all ranks
        self.notes: dict[str, Tensor | float] = {}  # logged beside the loss; sums on the same scale

    def __call__(self, passes: Passes) -> Tensor:
        raise NotImplementedError

    def before_training(self, lesson: Lesson) -> None:
        """Called once `state` is restored."""

    def after_update(self, lesson: Lesson, last: bool) -> None:
        """Called on every rank, before any checkpoint of that update is saved."""


class Prediction:
    """Distributions over the vocabulary, [rows, vocabulary], in fp32."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits.float()
        self.probs = self.logits.softmax(-1)
        # log p = logits - log_normaliser. It is read off the largest p, which can't have underflowed;
        # log_softmax or logsumexp would exponentiate everything a second time.
        self.log_normaliser = self.logits.amax(-1) - self.probs.amax(-1).log()  # [rows]

    def from_row(self, first: int) -> "Prediction":
        rest = copy(self)
        rest.logits, rest.probs = self.logits[first:], self.probs[first:]
        rest.log_normaliser = self.log_normaliser[first:]
        return rest


class LogitTerm(Term):
    """A term on the student's predictions. They are too many to hold, so it sees some rows at a time."""

    def on_rows(self, passes: Passes, rows: slice, student: Prediction) -> tuple[Tensor, Tensor]:
        """The term at these masked positions, and its gradient by the logits, [rows, vocabulary]."""
        raise NotImplementedError
