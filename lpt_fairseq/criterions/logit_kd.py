"""Logit distillation (section 4.4): KL(teacher, student) over the vocabulary at masked positions."""

from dataclasses import dataclass

import torch
from fairseq.dataclass import FairseqDataclass
from torch import Tensor

from lpt_fairseq.criterions.passes import Passes
from lpt_fairseq.criterions.term import LogitTerm, Prediction
from lpt_fairseq.flags import flag
from lpt_fairseq.models.kernels import product


@dataclass
class LogitKDOptions(FairseqDataclass):
    kd_temperature: float = flag(
        1.0, "logit_kd: softens both distributions; the term is scaled by its square"
    )


class LogitKD(LogitTerm):
    def on_rows(self, passes: Passes, rows: slice, student: Prediction) -> tuple[Tensor, Tensor]:
        temperature, head = self.cfg.kd_temperature, passes.teacher.model.lm_head
        logits = product(passes.teacher.before_logits[rows], head.weight, head.bias)
        if temperature != 1:
            logits, student = logits.float() / temperature, Prediction(student.logits / temperature)
        teacher = Prediction(logits)
        # The sum of p (log p - log q), in place because each of these is as large as the logits.
        divergence = teacher.logits.sub_(student.logits).mul_(teacher.probs).sum(-1)
        divergence += student.log_normaliser - teacher.log_normaliser
        gradient = torch.sub(student.probs, teacher.probs, out=teacher.probs)
        if temperature != 1:
            gradient *= temperature
        return temperature**2 * divergence.sum(), gradient
