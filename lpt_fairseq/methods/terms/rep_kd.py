"""Representation distillation (section 4.4 of the paper)."""

from torch import Tensor

from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.methods.registry import register_term
from lpt_fairseq.methods.term import Term


@register_term("rep_kd")
class RepKD(Term):
    """The mean squared distance to the teacher's last hidden states, at every token."""

    can_be_sharded = True
    reads_every_token = True
    needs_equal_width = True

    def __call__(self, passes: Passes) -> Tensor:
        difference = passes.student.tokens.float() - passes.teacher.tokens.float()  # [tokens, width]
        over_all_tokens = difference.square().mean(-1).sum()
        return over_all_tokens * self.cfg.mask_prob  # on the scale of a sum over the targets
