"""The online Kronecker-factored Laplace approximation (Ritter, Botev and Barber 2018)."""

from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lpt_fairseq.files import check_format
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.curvature import PROJECTION, Factors, Map, keepers_of, maps_of, measure_factors
from lpt_fairseq.methods.factors import as_of_gradients, as_of_inputs, pack, unpack
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.pulls import (
    GradientPull,
    ImplicitPull,
    LowRankGradientPull,
    LowRankPull,
    Pull,
)
from lpt_fairseq.methods.registry import register_adaptation
from lpt_fairseq.methods.stiff_pull import Side
from lpt_fairseq.models.allocator import return_freed_memory
from lpt_fairseq.models.kernels import fast_products
from lpt_fairseq.models.shape import FLOAT, Shape

FORMAT = 2
FIRST_UPDATES = 16  # are all pulled: Adam takes its largest steps there, and a short step has no others
State = dict[str, Tensor]


@register_adaptation("laplace")
class Laplace(Adaptation):
    """Pulls the weights back along the directions that the earlier steps' text cares about. It keeps no text.

    penalty = weight * earlier steps ** growth * sum over the linear maps of trace(Dᵀ G D A) / 2

    D is how far a map has moved in this step, and A and G are its factors: see `curvature`.
    `pulls` has the ways in which a map follows the penalty.
    """

    inherits_state = True
    anchors_weights = True
    anchors_low_rank = True
    can_be_sharded = True
    takes_protect = True

    laplace_weight = Option(72.0, "the strength of the pull, after one earlier step", at_least=0)
    laplace_growth = Option(0.75, "it grows as this power of the number of earlier steps", at_least=0)
    laplace_examples = Option(128, "the examples from which a step's curvature is measured", above=0)
    laplace_every = Option(
        2, "later in a step, pull in one of so many updates, and as many times as hard", above=0
    )

    @classmethod
    def memory_bytes(cls, shape: Shape, is_low_rank: bool) -> int:
        anchors = 0 if is_low_rank else shape.float_bytes
        return anchors + FLOAT * shape.curvature

    @classmethod
    def state_bytes(cls, shape: Shape) -> int:
        return shape.curvature

    def before_training(self, step: StepContext) -> None:
        if self.state:
            check_format(step.start or Path("The checkpoint"), int(self.state["format"]), FORMAT)
        if self.state and not step.updates:
            self.state["has_past"] = torch.tensor(True, device=step.model.device)
        self.pulls: list[Pull] = []
        self.updates_pulled = 0  # at once, in this update
        if "has_past" not in self.state:  # a first step that is resumed after its last update has factors too
            return

        self.strength = self.laplace_weight * int(self.state["steps"]) ** self.laplace_growth
        maps = maps_of(step.model)
        side_of, anchor_of = _Shared(Side), _Shared(torch.clone)
        for name, keeper in keepers_of(maps).items():
            linear_map = maps[name]
            if f"{name}/A" not in self.state or not (linear_map.weight.requires_grad or linear_map.low_rank):
                continue
            factors = stored_factors(self.state, name, linear_map) if keeper.is_here else None
            if linear_map.low_rank and linear_map.is_bare:
                self.pulls.append(LowRankGradientPull(linear_map, keeper, factors))
            elif linear_map.low_rank:
                self.pulls.append(LowRankPull(linear_map, keeper, factors, side_of))
            elif linear_map.is_embedding or name == PROJECTION:
                self.pulls.append(GradientPull(linear_map, keeper, factors, anchor_of))
            else:
                self.pulls.append(ImplicitPull(linear_map, keeper, factors, side_of))
        self._freeze_the_rest(step)

    def _freeze_the_rest(self, step: StepContext) -> None:
        """Nothing would hold the weights that are in no map, such as the norms'."""
        held = {id(weight) for pull in self.pulls for weight in pull.map.parameters}
        start = step.starting_weights()
        for name, weight in step.model.named_parameters():
            if name in start and id(weight) not in held:
                weight.requires_grad_(False)

    def penalty_gradients(self, step: StepContext) -> Iterator[tuple[Tensor, Tensor]]:
        every = 1 if step.updates < FIRST_UPDATES else self.laplace_every
        self.updates_pulled = 0 if (step.updates + 1) % every else every
        if self.updates_pulled:
            for pull in self.pulls:
                yield from pull.before_update(self.strength * self.updates_pulled, step.gradient_scale)

    def after_update(self, step: StepContext, last: bool) -> None:
        if self.updates_pulled:
            with torch.no_grad(), fast_products():
                for pull in self.pulls:
                    pull.after_update(step.rate * self.strength * self.updates_pulled)
        if last:
            self.pulls = []  # the new factors take the place of these
            return_freed_memory()
            self.protect(step)

    def protect(self, step: StepContext) -> None:
        with fast_products():
            measured = measure_factors(step.model, step.batches(self.laplace_examples))
        return_freed_memory()
        add_step(self.state, measured, maps_of(step.model))


class _Shared:
    """A function that gives equal tensors one result, to save memory.

    The query's, the key's and the value's maps have one factor A, and tied embeddings have one anchor.
    """

    def __init__(self, function: Callable[[Tensor], Any]) -> None:
        self.function = function
        self.recent: deque[tuple[Tensor, Any]] = deque(maxlen=4)

    def __call__(self, tensor: Tensor) -> Any:
        for known, result in self.recent:
            if known.equal(tensor):
                return result
        self.recent.append((tensor, self.function(tensor)))
        return self.recent[-1][1]


def stored_factors(state: State, name: str, linear_map: Map) -> Factors | None:
    if f"{name}/A" not in state:
        return None
    inputs, outputs = (unpack(state[f"{name}/{factor}"].to(linear_map.weight.device)) for factor in "AG")
    has_blocks = not (linear_map.is_embedding or linear_map.is_bare)
    return Factors(as_of_inputs(inputs) if has_blocks else inputs, as_of_gradients(outputs))


def add_step(state: State, measured: dict[str, Factors], maps: dict[str, Map]) -> None:
    """Each factor is the mean over the steps so far. It empties `measured` as it goes, to save memory."""
    steps = int(state.get("steps", 0)) + 1
    for name, keeper in keepers_of(maps).items():
        packed = None
        if name in measured:
            factors, earlier = measured.pop(name), stored_factors(state, name, maps[name])
            if earlier:
                factors = Factors(
                    *(old.lerp(new, 1 / steps) for old, new in zip(earlier, factors, strict=True))
                )
            packed = [pack(factor).cpu() for factor in factors]
        packed = keeper.tell(packed)
        if packed:
            state[f"{name}/A"], state[f"{name}/G"] = packed
    state["format"] = torch.tensor(FORMAT)
    state["steps"] = torch.tensor(steps)
