"""Contrastive distillation (section 4.4 of the paper): equations 1 and 2."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.methods.registry import register_term
from lpt_fairseq.methods.term import Term
from lpt_fairseq.models.description import Traits


class ContrastiveTerm(Term):
    can_be_sharded = True
    compares_examples = True

    contrastive_temperature = Option(0.05, "the paper's tau", above=0)

    def similarities(self, left: Tensor, right: Tensor) -> Tensor:
        """cos(left_i, right_j) / tau, as [left, right]. In fp32, since a small tau magnifies rounding."""
        with torch.autocast(left.device.type, enabled=False):
            cosines = F.normalize(left.float(), dim=-1) @ F.normalize(right.float(), dim=-1).T
            return cosines / self.contrastive_temperature


@register_term("simcse")
class SimCSE(ContrastiveTerm):
    """Equation 1: each example must pick its own second view out of those of the micro-batch."""

    needs_teacher = False

    @classmethod
    def check_model(cls, traits: Traits, options: Mapping[str, Any]) -> None:
        if not (traits.has_dropout or options.get("dropout") or options.get("attention_dropout")):
            raise LptError(
                "simcse tells two views of an example apart by their dropout, and this model has none. "
                "Set dropout and attention_dropout, such as to 0.1, or give simcse the weight 0."
            )

    def __call__(self, passes: Passes) -> Tensor:
        log_probs = self.similarities(passes.student.sentences, passes.second_view).log_softmax(1)
        loss = -log_probs.diagonal().mean()
        return loss * passes.masked_tokens


@register_term("contrastive_kd")
class ContrastiveKD(ContrastiveTerm):
    """Equation 2: the student keeps the teacher's similarities between the examples of a micro-batch.

    loss = -1/N sum_i sum_j B^(t-1)_ij log B^t_ij,  where B_ij = softmax_j(cos(h_i, h_j) / tau)
    """

    contrastive_drop_diagonal = Option(False, "leave out each example's similarity to itself")

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self.notes["off_diagonal"] = 0.0

    def __call__(self, passes: Passes) -> Tensor:
        b_teacher = self._self_similarities(passes.teacher.sentences).softmax(1)  # [N, N]
        log_b_student = self._self_similarities(passes.student.sentences).log_softmax(1)
        loss = -(b_teacher * log_b_student).sum(1).mean()

        # An example is so like itself that the diagonal can take all the mass, leaving nothing to learn.
        self.notes["off_diagonal"] = (1 - b_teacher.diagonal().mean()) * passes.masked_tokens
        return loss * passes.masked_tokens

    def _self_similarities(self, sentences: Tensor) -> Tensor:
        scores = self.similarities(sentences, sentences)
        if self.contrastive_drop_diagonal:
            diagonal = torch.eye(len(scores), dtype=torch.bool, device=scores.device)
            scores = scores.masked_fill(diagonal, -1e9)  # finite, so that 0 * log 0 is 0
        return scores
