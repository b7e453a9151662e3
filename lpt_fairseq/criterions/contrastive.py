"""Contrastive distillation (section 4.4): SimCSE, and keeping the teacher's similarities in a micro-batch."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from fairseq.dataclass import FairseqDataclass
from torch import Tensor

from lpt_fairseq.criterions.passes import Passes
from lpt_fairseq.criterions.term import Term
from lpt_fairseq.flags import flag


@dataclass
class ContrastiveOptions(FairseqDataclass):
    contrastive_temperature: float = flag(0.05, "simcse and contrastive_kd: the paper's tau")
    contrastive_drop_diagonal: bool = flag(
        False, "contrastive_kd: leave out each example's likeness to itself"
    )


def similarities(left: Tensor, right: Tensor, temperature: float) -> Tensor:
    """Cosines over the temperature, [left, right]. Always fp32: a small temperature magnifies rounding."""
    with torch.autocast(left.device.type, enabled=False):
        return F.normalize(left.float(), dim=-1) @ F.normalize(right.float(), dim=-1).T / temperature


class SimCSE(Term):
    """Equation 1. The positive is the example's own second view."""

    needs_teacher = False

    def __call__(self, passes: Passes) -> Tensor:
        scores = similarities(passes.student.sentences, passes.second_view, self.cfg.contrastive_temperature)
        return -scores.log_softmax(1).diagonal().mean() * passes.masked_tokens


class ContrastiveKD(Term):
    """Equation 2."""

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self.notes["off_diagonal"] = 0.0

    def __call__(self, passes: Passes) -> Tensor:
        teacher = self._scores(passes.teacher.sentences).softmax(1)  # B^(t-1)
        log_student = self._scores(passes.student.sentences).log_softmax(1)  # log B^t
        # An example is so like itself that the diagonal can take all the mass, leaving nothing to learn.
        self.notes["off_diagonal"] = (1 - teacher.diagonal().mean()) * passes.masked_tokens
        return -(teacher * log_student).sum(1).mean() * passes.masked_tokens

    def _scores(self, sentences: Tensor) -> Tensor:
        scores = similarities(sentences, sentences, self.cfg.contrastive_temperature)
        if self.cfg.contrastive_drop_diagonal:
            diagonal = torch.eye(len(scores), dtype=torch.bool, device=scores.device)
            scores = scores.masked_fill(diagonal, -1e9)  # finite, so that 0 * log 0 is 0
        return scores
