"""Online elastic weight consolidation (Schwarz et al. 2018): a spring to the previous step's weights."""

from dataclasses import dataclass

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.utils import apply_to_sample
from torch import Tensor

from lpt_fairseq.criterions.passes import Passes
from lpt_fairseq.criterions.term import Lesson, Term
from lpt_fairseq.criterions.vocabulary_loss import vocabulary_loss
from lpt_fairseq.flags import flag
from lpt_fairseq.models.checkpoint import read_checkpoint


@dataclass
class EWCOptions(FairseqDataclass):
    ewc_decay: float = flag(1.0, "ewc: how much of the earlier steps' Fisher information is kept")
    ewc_examples: int = flag(256, "ewc: the examples from which a step's Fisher information is taken")


class EWC(Term):
    """`state` is the diagonal Fisher information of the earlier steps, per masked token, by parameter."""

    needs_teacher = False
    inherits_state = True

    def before_training(self, lesson: Lesson) -> None:
        start = read_checkpoint(lesson.start)[1] if lesson.start and self.state else {}
        self.anchor = {
            name: start[name].to(self.state[name], copy=True) for name in self.state if name in start
        }

    def __call__(self, passes: Passes) -> Tensor:
        penalty = passes.model.lm_head.bias.new_zeros((), dtype=torch.float32)
        for name, weight in passes.model.named_parameters():
            if name in self.anchor and weight.requires_grad:
                penalty = penalty + (self.state[name] * (weight - self.anchor[name]).square()).sum() / 2
        return penalty * passes.masked_tokens

    def after_update(self, lesson: Lesson, last: bool) -> None:
        if not last:
            return
        model = lesson.model.eval()
        weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        squares = {name: torch.zeros_like(weight, dtype=torch.float32) for name, weight in weights.items()}
        masked_tokens = 0
        for sample in lesson.examples(self.cfg.ewc_examples):
            sample = apply_to_sample(lambda tensor: tensor.to(model.lm_head.bias.device), sample)
            passes = Passes(sample, model, None, every_token=False)
            gradients = torch.autograd.grad(
                vocabulary_loss(passes, {})[0], list(weights.values()), materialize_grads=True
            )
            for square, gradient in zip(squares.values(), gradients, strict=True):
                square.addcmul_(gradient, gradient)
            masked_tokens += passes.masked_tokens
        for name, square in squares.items():
            self.state[name] = self.cfg.ewc_decay * self.state.get(name, 0) + square / max(masked_tokens, 1)
