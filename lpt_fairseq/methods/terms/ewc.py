"""Online elastic weight consolidation (Schwarz et al. 2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.passes import Passes
from lpt_fairseq.methods.registry import register_term
from lpt_fairseq.methods.term import Term
from lpt_fairseq.models.shape import Shape


@register_term("ewc")
class EWC(Term):
    """A spring to the step's starting weights: sum_i F_i (w_i - start_i)^2 / 2.

    `state` is F by parameter: the diagonal Fisher information of the earlier steps, per target.
    """

    needs_teacher = False
    inherits_state = True
    idle_in_first_step = True
    anchors_weights = True

    ewc_decay = Option(
        1.0, "how much of the earlier steps' Fisher information is kept", at_least=0, at_most=1
    )
    ewc_examples = Option(256, "the examples from which a step's Fisher information is taken", above=0)

    @classmethod
    def memory_bytes(cls, shape: Shape, is_low_rank: bool) -> int:
        return 3 * shape.float_bytes  # the anchor, and what the penalty keeps for the backward pass

    @classmethod
    def state_bytes(cls, shape: Shape) -> int:
        return shape.float_bytes

    def before_training(self, step: StepContext) -> None:
        start = step.starting_weights() if self.state else {}
        self.anchor = {}
        for name, fisher in self.state.items():
            if name in start:
                self.anchor[name] = start[name].clone().to(fisher)

    def __call__(self, passes: Passes) -> Tensor:
        penalty = torch.zeros((), device=passes.model.device)
        for name, weight in passes.model.named_parameters():
            if name in self.anchor and weight.requires_grad:
                penalty = penalty + (self.state[name] * (weight - self.anchor[name]).square()).sum() / 2
        return penalty * passes.masked_tokens

    def after_update(self, step: StepContext, last: bool) -> None:
        if last:
            for name, fisher in self._fisher_information(step).items():
                self.state[name] = self.ewc_decay * self.state.get(name, 0) + fisher

    def _fisher_information(self, step: StepContext) -> dict[str, Tensor]:
        """The squared gradient of each example's loss, summed, over the number of targets."""
        model = step.model.eval()
        weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        squares = {name: torch.zeros_like(weight, dtype=torch.float32) for name, weight in weights.items()}
        targets = 0
        for sample in step.examples(self.ewc_examples):
            passes = Passes(sample, model)
            loss = F.cross_entropy(passes.student.logits, passes.targets, reduction="sum")
            gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
            for square, gradient in zip(squares.values(), gradients, strict=True):
                square.addcmul_(gradient, gradient)
            targets += passes.masked_tokens
        return {name: square / max(targets, 1) for name, square in squares.items()}
