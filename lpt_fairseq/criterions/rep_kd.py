"""Representation distillation (section 4.4): the squared distance between the last hidden states."""

from torch import Tensor

from lpt_fairseq.criterions.passes import Passes
from lpt_fairseq.criterions.term import Term


class RepKD(Term):
    reads_every_token = True
    needs_equal_width = True

    def __call__(self, passes: Passes) -> Tensor:
        difference = passes.student.tokens.float() - passes.teacher.tokens.float()
        # The masking rate brings a sum over all tokens to the scale of a sum over masked ones.
        return difference.square().mean(-1).sum() * self.cfg.mask_prob
