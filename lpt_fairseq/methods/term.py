"""What a loss term is."""

from copy import copy
from typing import Any, ClassVar

import torch
from torch import Tensor

from lpt_fairseq.methods.component import TrainingComponent
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.passes import Passes

ORIGINAL_MODEL = Option("", "the checkpoint whose output is kept; by default, the step's starting model")


class Term(TrainingComponent):
    """One term of the loss.

    fairseq divides the loss by the number of targets. So a term returns a sum over the targets, or a mean
    times `passes.masked_tokens`.
    """

    needs_teacher: ClassVar[bool] = True  # so it is off in a step that has none
    needs_original: ClassVar[bool] = False  # an experiment names the run's starting model in --original-model
    needs_own_sample: ClassVar[bool] = False  # and what that model has written, in --own-sample
    needs_equal_width: ClassVar[bool] = False  # of teacher and student
    reads_every_token: ClassVar[bool] = False  # or else the last layer is computed only where it is needed
    reads_layers: ClassVar[bool] = False  # keep every layer's output, at every token
    has_own_passes: ClassVar[bool] = False  # and reads none of those over the micro-batch
    compares_examples: ClassVar[bool] = False  # within a micro-batch, whose size then changes the result
    idle_in_first_step: ClassVar[bool] = False  # there it only gathers state, so its weight has no effect
    # Into a CUDA graph: it reads the targets alone, never waits for a value, and keeps no Python state.
    can_be_captured: ClassVar[bool] = False

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self.notes: dict[str, Tensor | float] = {}  # logged beside the loss; sums on the same scale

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

    def from_row(self, first: int) -> "Prediction":
        rest = copy(self)
        rest.logits = self.logits[first:]
        rest.probs = self.probs[first:]
        rest.log_normaliser = self.log_normaliser[first:]
        return rest


class LogitTerm(Term):
    """A term on the logits at the targets. They take much memory, so it is given a few rows at a time."""

    def on_logits(self, student: Tensor, teacher: Any, targets: Tensor) -> Tensor:
        """The term in each row, [rows]. Logits are [rows, vocabulary]; the teacher's are None if unneeded."""
        raise NotImplementedError

    def values_and_gradient(
        self, student: Prediction, teacher: Any, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`on_logits`, and its gradient by the student's logits. A faster form may overwrite `teacher`."""
        logits = student.logits.detach().requires_grad_()
        with torch.enable_grad():
            values = self.on_logits(logits, None if teacher is None else teacher.float(), targets)
            (gradient,) = torch.autograd.grad(values.sum(), logits)
        return values.detach(), gradient

    def __call__(self, passes: Passes) -> Tensor:
        """The term on all rows at once."""
        teacher = passes.teacher.logits if self.needs_teacher else None
        values = self.on_logits(passes.student.logits, teacher, passes.targets)
        return passes.batch.weighted(values).sum()
