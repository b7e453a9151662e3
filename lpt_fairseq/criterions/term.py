"""What a loss term is."""

from typing import Any

from torch import Tensor

from lpt_fairseq.criterions.passes import Passes


class Term:
    """One term of the loss. fairseq divides by the masked tokens, so a term returns a sum on that scale."""

    needs_teacher = True
    needs_equal_width = False  # of teacher and student
    reads_every_token = False  # else only masked positions and `<s>` are computed in the last layer

    def __init__(self, cfg: Any) -> None:
        self.cfg = cfg
        self.notes: dict[str, Tensor] = {}  # logged beside the loss; sums on the same scale

    def __call__(self, passes: Passes) -> Tensor:
        raise NotImplementedError


class Prediction:
    """Distributions over the vocabulary, [rows, vocabulary], in fp32."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits.float()
        self.probs = self.logits.softmax(-1)
        # log p = logits - log_normaliser. It is read off the largest p, which can't have underflowed;
        # log_softmax or logsumexp would exponentiate everything a second time.
        self.log_normaliser = self.logits.amax(-1) - self.probs.amax(-1).log()  # [rows]


class LogitTerm(Term):
    """A term on the student's predictions. They are too many to hold, so it sees some rows at a time."""

    def on_rows(self, passes: Passes, rows: slice, student: Prediction) -> tuple[Tensor, Tensor]:
        """The term at these masked positions, and its gradient by the logits, [rows, vocabulary]."""
        raise NotImplementedError
