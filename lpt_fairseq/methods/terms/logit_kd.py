"""Logit distillation (section 4.4 of the paper)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.registry import register_term
from lpt_fairseq.methods.term import LogitTerm, Prediction


@register_term("logit_kd")
class LogitKD(LogitTerm):
    """KL(teacher, student) over the vocabulary, at each target."""

    can_be_sharded = True

    kd_temperature = Option(1.0, "softens both distributions; the term is scaled by its square", above=0)
    can_be_captured = True

    def on_logits(self, student: Tensor, teacher: Tensor, targets: Tensor) -> Tensor:
        temperature = self.kd_temperature
        log_p = F.log_softmax(teacher / temperature, dim=-1)
        log_q = F.log_softmax(student / temperature, dim=-1)
        return temperature**2 * F.kl_div(log_q, log_p, log_target=True, reduction="none").sum(-1)

    def values_and_gradient(
        self, student: Prediction, teacher: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The same, with the gradient by hand: temperature * (q - p).

        It shares the student's softmax with the MLM loss, and works in place. `on_logits` is its oracle.
        """
        temperature = self.kd_temperature
        if temperature == 1:
            p, q = Prediction(teacher), student
        else:
            p, q = Prediction(teacher.float() / temperature), Prediction(student.logits / temperature)

        logit_gaps = p.logits.sub_(q.logits)
        divergence = logit_gaps.mul_(p.probs).sum(-1) + (q.log_normaliser - p.log_normaliser)

        gradient = torch.sub(q.probs, p.probs, out=p.probs)
        if temperature != 1:
            gradient *= temperature
        return temperature**2 * divergence, gradient
