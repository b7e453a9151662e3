"""The online Kronecker-factored Laplace approximation (Ritter, Botev and Barber 2018)."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, distributed

from lpt_fairseq.files import check_format
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.curvature import PROJECTION, Factors, Map, maps_of, measure_factors
from lpt_fairseq.methods.factors import as_of_gradients, as_of_inputs, pack, unpack
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.registry import register_adaptation
from lpt_fairseq.methods.stiff_pull import StiffPull

FORMAT = 2
FIRST_UPDATES = 16  # are all pulled: Adam takes its largest steps there, and a short step has no others
State = dict[str, Tensor]


@register_adaptation("laplace")
class Laplace(Adaptation):
    """Pulls the weights back along the directions that the earlier steps' text cares about. It keeps no text.

    penalty = weight * earlier steps ** growth * sum over the linear maps of trace(Dᵀ G D A) / 2

    D is how far a map has moved in this step, and A and G are its factors: see `curvature`.
    The maps to and from the vocabulary get the penalty's gradient, and the others an implicit step on it.
    """

    inherits_state = True
    anchors_weights = True
    takes_protect = True

    laplace_weight = Option(72.0, "the strength of the pull, after one earlier step", at_least=0)
    laplace_growth = Option(0.75, "it grows as this power of the number of earlier steps", at_least=0)
    laplace_examples = Option(128, "the examples from which a step's curvature is measured", above=0)
    laplace_every = Option(
        2, "later in a step, pull in one of so many updates, and as many times as hard", above=0
    )

    def before_training(self, step: StepContext) -> None:
        if self.state:
            check_format(step.start or Path("The checkpoint"), int(self.state["format"]), FORMAT)
        if self.state and not step.updates:
            self.state["has_past"] = torch.tensor(True, device=step.model.device)
        self._let_go()
        if "has_past" not in self.state:  # a first step that is resumed after its last update has factors too
            return

        self.strength = self.laplace_weight * int(self.state["steps"]) ** self.laplace_growth
        for name, linear_map in maps_of(step.model).items():
            factors = stored_factors(self.state, name, linear_map)
            if factors is None:
                continue
            self.maps[name] = linear_map
            self.anchors[name] = linear_map.matrix().clone()
            if linear_map.is_embedding or name == PROJECTION:
                self.factors[name] = factors
            else:
                self.stiff_pulls[name] = StiffPull(*linear_map.sides(factors))
        self._freeze_the_rest(step)

    def _let_go(self) -> None:
        self.maps: dict[str, Map] = {}
        self.anchors: dict[str, Tensor] = {}
        self.factors: dict[str, Factors] = {}  # of the maps to or from the vocabulary
        self.stiff_pulls: dict[str, StiffPull] = {}  # of the others
        self.gradient_norms: dict[str, Tensor] = {}  # of this update, if it pulls

    def _freeze_the_rest(self, step: StepContext) -> None:
        """Nothing would hold the weights that are in no map, such as the norms'."""
        held = {id(weight) for linear_map in self.maps.values() for weight in linear_map.parameters}
        start = step.starting_weights()
        for name, weight in step.model.named_parameters():
            if name in start and id(weight) not in held:
                weight.requires_grad_(False)

    def penalty_gradients(self, step: StepContext) -> Iterator[tuple[Tensor, Tensor]]:
        self.updates_pulled = 1 if step.updates < FIRST_UPDATES else self.laplace_every  # at once
        if (step.updates + 1) % self.updates_pulled:
            return
        for name, linear_map in self.maps.items():
            if name in self.stiff_pulls and linear_map.weight.grad is not None:
                self.gradient_norms[name] = linear_map.gradient_norm() / step.gradient_scale
            elif name in self.factors and linear_map.weight.requires_grad:
                inputs, outputs = self.factors[name]
                factors = Factors(inputs * (self.strength * self.updates_pulled), outputs)
                pull = linear_map.pull(linear_map.change_from(self.anchors[name]), factors)
                yield from zip(linear_map.parameters, linear_map.split(pull), strict=True)

    def after_update(self, step: StepContext, last: bool) -> None:
        while self.gradient_norms:
            self._pull_stiffly(*self.gradient_norms.popitem(), step.rate)
        if last:
            self._let_go()  # the new factors take the place of these
            self.protect(step)

    @torch.no_grad()
    def _pull_stiffly(self, name: str, gradient_norm: Tensor, rate: float) -> None:
        linear_map = self.maps[name]
        change = linear_map.change_from(self.anchors[name])
        step_size = rate * self.strength * self.updates_pulled
        correction = self.stiff_pulls[name].correction(change, gradient_norm, step_size)
        for weight, part in zip(linear_map.parameters, linear_map.split(correction), strict=True):
            weight.add_(part)

    def protect(self, step: StepContext) -> None:
        measured = measure_factors(step.model, step.batches(self.laplace_examples))
        add_step(self.state, measured, maps_of(step.model))
        if distributed.is_initialized():  # a GPU's sums can differ from run to run
            for tensor in self.state.values():
                distributed.broadcast(tensor, src=0)


def stored_factors(state: State, name: str, linear_map: Map) -> Factors | None:
    if f"{name}/A" not in state:
        return None
    inputs, outputs = unpack(state[f"{name}/A"]), unpack(state[f"{name}/G"])
    return Factors(inputs if linear_map.is_embedding else as_of_inputs(inputs), as_of_gradients(outputs))


def add_step(state: State, measured: dict[str, Factors], maps: dict[str, Map]) -> None:
    """Each factor is the mean over the steps so far. It empties `measured` as it goes, to save memory."""
    steps = int(state.get("steps", 0)) + 1
    for name in list(measured):
        factors, earlier = measured.pop(name), stored_factors(state, name, maps[name])
        if earlier:
            factors = Factors(*(old.lerp(new, 1 / steps) for old, new in zip(earlier, factors, strict=True)))
        state[f"{name}/A"], state[f"{name}/G"] = map(pack, factors)
    device = next(iter(state.values())).device
    state["format"] = torch.tensor(FORMAT, device=device)
    state["steps"] = torch.tensor(steps, device=device)
