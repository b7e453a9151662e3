"""The online Kronecker-factored Laplace approximation (Ritter, Botev and Barber 2018)."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, distributed

from lpt_fairseq.files import check_format
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.curvature import Factors, maps_of, measure_factors, pack, unpack
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.registry import register_adaptation
from lpt_fairseq.methods.stiff_pull import StiffPull

FORMAT = 1
State = dict[str, Tensor]


@register_adaptation("laplace")
class Laplace(Adaptation):
    """Pulls the weights back along the directions that the earlier steps' text cares about. It keeps no text.

    penalty = weight * earlier steps * sum over the linear maps of trace(Dᵀ G D A) / 2

    D is how far a map has moved in this step, and A and G are its factors: see `curvature`.
    The maps to and from the vocabulary get the penalty's gradient, and the others an implicit step on it.
    """

    inherits_state = True
    anchors_weights = True
    takes_protect = True

    laplace_weight = Option(36.0, "the strength of the pull, for each earlier step", at_least=0)
    laplace_examples = Option(256, "the examples from which a step's curvature is measured", above=0)
    laplace_every = Option(1, "pull in one of so many updates, and as many times as hard", above=0)

    def before_training(self, step: StepContext) -> None:
        if self.state:
            check_format(step.start or Path("The checkpoint"), int(self.state["format"]), FORMAT)
        if self.state and not step.updates:
            self.state["has_past"] = torch.tensor(True, device=step.model.device)
        # A first step that is resumed after its last update has factors too, but they are its own.
        factors = stored_factors(self.state) if "has_past" in self.state else {}
        self.maps = {name: each for name, each in maps_of(step.model).items() if name in factors}
        self.anchors = {name: each.matrix().clone() for name, each in self.maps.items()}
        self.strength = self.laplace_weight * self.laplace_every * int(self.state.get("steps", 0))
        self.factors: dict[str, Factors] = {}  # times the strength, of the maps to or from the vocabulary
        self.stiff_pulls: dict[str, StiffPull] = {}  # of the others
        for name, each in self.maps.items():
            if all(factor.dim() == 2 for factor in factors[name]):
                self.stiff_pulls[name] = StiffPull(*each.sides(factors.pop(name)))
            else:
                self.factors[name] = factors[name]._replace(inputs=factors[name].inputs * self.strength)
        self.gradient_norms: dict[str, Tensor] = {}  # of this update, if it pulls
        if self.maps:
            self._freeze_the_rest(step)

    def _freeze_the_rest(self, step: StepContext) -> None:
        """Nothing would hold the weights that are in no map, such as the norms'."""
        held = {id(weight) for each in self.maps.values() for weight in each.parameters}
        start = step.starting_weights()
        for name, weight in step.model.named_parameters():
            if name in start and id(weight) not in held:
                weight.requires_grad_(False)

    def penalty_gradients(self, step: StepContext) -> Iterator[tuple[Tensor, Tensor]]:
        if (step.updates + 1) % self.laplace_every:
            return
        for name, each in self.maps.items():
            if name in self.stiff_pulls and each.weight.grad is not None:
                self.gradient_norms[name] = each.gradient_norm() / step.gradient_scale
            elif name in self.factors and each.weight.requires_grad:
                pull = each.pull(each.change_from(self.anchors[name]), self.factors[name])
                yield from zip(each.parameters, each.split(pull), strict=True)

    def after_update(self, step: StepContext, last: bool) -> None:
        while self.gradient_norms:
            self._pull_stiffly(*self.gradient_norms.popitem(), step.rate)
        if last:
            self.protect(step)

    @torch.no_grad()
    def _pull_stiffly(self, name: str, gradient_norm: Tensor, rate: float) -> None:
        each = self.maps[name]
        change = each.change_from(self.anchors[name])
        correction = self.stiff_pulls[name].correction(change, gradient_norm, rate * self.strength)
        for weight, part in zip(each.parameters, each.split(correction), strict=True):
            weight.add_(part)

    def protect(self, step: StepContext) -> None:
        self.state = with_step(self.state, measure_factors(step.model, step.batches(self.laplace_examples)))
        if distributed.is_initialized():  # a GPU's sums can differ from run to run
            for tensor in self.state.values():
                distributed.broadcast(tensor, src=0)


def stored_factors(state: State) -> dict[str, Factors]:
    names = [key.removesuffix("/A") for key in state if key.endswith("/A")]
    return {name: Factors(unpack(state[f"{name}/A"]), unpack(state[f"{name}/G"])) for name in names}


def with_step(state: State, new: dict[str, Factors]) -> State:
    """Each factor is the mean over the steps so far."""
    steps = int(state.get("steps", 0)) + 1
    state = dict(state)
    for name, factors in new.items():
        for key, factor in zip((f"{name}/A", f"{name}/G"), factors, strict=True):
            if key in state:
                factor = torch.lerp(unpack(state[key]), factor, 1 / steps)
            state[key] = pack(factor)
    device = next(iter(state.values())).device
    return state | {
        "format": torch.tensor(FORMAT, device=device),
        "steps": torch.tensor(steps, device=device),
    }
