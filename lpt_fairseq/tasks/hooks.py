"""Calling the hooks of a step's adaptations and terms, and keeping their states."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.component import StepContext, TrainingComponent
from lpt_fairseq.methods.term import Term
from lpt_fairseq.models.checkpoint import read_checkpoint

States = dict[str, dict[str, Tensor]]  # by component


class Hooks:
    def __init__(self, step: StepContext, adaptations: Sequence[Adaptation], terms: Sequence[Term]) -> None:
        self.step = step
        self.adaptations = adaptations
        # Adaptations come first, so that a term's `after_update` sees the weights as they will be saved.
        self.components: list[TrainingComponent] = [*adaptations, *terms]

    def inheriting(self) -> list[str]:
        return [each.registered_as for each in self.components if each.inherits_state]

    def inherited_states(self) -> States:
        """Of the states that the previous step left, those that are wanted here."""
        if not (self.inheriting() and self.step.start):
            return {}
        description, _ = read_checkpoint(self.step.start)
        return {name: state for name, state in description.term_states.items() if name in self.inheriting()}

    def states(self) -> States:
        return {each.registered_as: each.state for each in self.components if each.state}

    def before_training(self, states: States, device: str) -> None:
        for component in self.components:
            state = states.get(component.registered_as, {})
            component.state = {name: tensor.to(device, copy=True) for name, tensor in state.items()}
            component.before_training(self.step)

    @torch.no_grad()
    def add_penalties(self, gradient_scale: float | None) -> None:
        """The gradients are `gradient_scale` times too large. With --fp16 that factor is not known."""
        self.step.gradient_scale = gradient_scale or 1
        for adaptation in self.adaptations:
            for weight, gradient in adaptation.penalty_gradients(self.step):
                if gradient_scale is None:
                    raise LptError(f"The {adaptation.registered_as} can't use --fp16. See --precision.")
                if weight.grad is None:
                    weight.grad = torch.zeros_like(weight)
                weight.grad.add_(gradient, alpha=gradient_scale)

    def after_update(self, updates: int, last: bool) -> None:
        self.step.updates = updates
        for component in self.components:
            component.after_update(self.step, last)
