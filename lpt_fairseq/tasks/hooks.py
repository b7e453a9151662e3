"""Calling the hooks of a step's adaptations and terms, and keeping their states."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.component import StepContext, TrainingComponent
from lpt_fairseq.methods.registry import ADAPTATIONS, TERMS
from lpt_fairseq.methods.term import Term
from lpt_fairseq.models.sharding import whole
from lpt_fairseq.models.store import read_description

States = dict[str, dict[str, Tensor]]  # by component


def _outlasts_other_steps(name: str) -> bool:
    """A state such as lora's factors describes the weights, and so ends with a step that trains those."""
    for component in (*TERMS.values(), *ADAPTATIONS.values()):
        if component.registered_as == name:
            return component.inherits_state and not component.reparametrises
    return True  # of a plug-in that this step doesn't load


class Hooks:
    def __init__(self, step: StepContext, adaptations: Sequence[Adaptation], terms: Sequence[Term]) -> None:
        self.step = step
        self.adaptations = adaptations
        # Adaptations come first, so that a term's `after_update` sees the weights as they will be saved.
        self.components: list[TrainingComponent] = [*adaptations, *terms]
        self._names = {component.registered_as for component in self.components}
        self._idle_states: States = {}  # of the components that are off in this step; they go on untouched

    def inheriting(self) -> list[str]:
        return [each.registered_as for each in self.components if each.inherits_state]

    def inherited_states(self) -> States:
        """Those that the previous step left, less any that this step starts afresh or makes untrue."""
        if self.step.start is None:
            return {}
        states = read_description(self.step.start).term_states
        inherited = {}
        for name in states:
            if name in self.inheriting() or (name not in self._names and _outlasts_other_steps(name)):
                inherited[name] = states[name]
        return inherited

    def states(self) -> States:
        """Whole, so all ranks must ask together."""
        states = dict(self._idle_states)
        for component in self.components:
            if component.state:
                states[component.registered_as] = {
                    name: whole(part) for name, part in component.state.items()
                }
        return states

    def before_training(self, states: States, device: str) -> None:
        self._idle_states = {name: state for name, state in states.items() if name not in self._names}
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
                del gradient  # before the next is made: they may be as large as the embeddings

    def after_update(self, updates: int, last: bool) -> None:
        self.step.updates = updates
        for component in self.components:
            component.after_update(self.step, last)
