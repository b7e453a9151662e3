"""Logit distillation (section 4.4): KL(teacher, student) over the vocabulary at masked positions."""

from dataclasses import dataclass

from fairseq.dataclass import FairseqDataclass
from torch import Tensor

from lpt_fairseq.criterions.passes import Passes
from lpt_fairseq.criterions.term import LogitTerm
from lpt_fairseq.models.kernels import product
from lpt_fairseq.options import option


@dataclass
class LogitKDOptions(FairseqDataclass):
    kd_temperature: float = option(
        1.0, "logit_kd: softens both distributions; the term is scaled by its square"
    )


class LogitKD(LogitTerm):
    def on_rows(self, passes: Passes, rows: slice, log_probs: Tensor, probs: Tensor) -> tuple[Tensor, Tensor]:
        temperature, head = self.cfg.kd_temperature, passes.teacher.model.lm_head
        teacher_logits = product(passes.teacher.before_logits[rows], head.weight, head.bias).float()
        if temperature != 1:
            teacher_logits /= temperature
            log_probs = (log_probs / temperature).log_softmax(-1)
            probs = log_probs.exp()
        teacher_log_probs = teacher_logits.log_softmax(-1)
        teacher_probs = teacher_log_probs.exp()
        # In place, because each of these is as large as the logits.
        divergence = teacher_log_probs.sub_(log_probs).mul_(teacher_probs).sum()
        return temperature**2 * divergence, teacher_probs.sub_(probs).mul_(-temperature)
