"""What a memory policy is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F

from lpt_fairseq.data import rng
from lpt_fairseq.data.memory import Memory, StepExamples, write_memory
from lpt_fairseq.data.objectives import Objective
from lpt_fairseq.data.stream import Step
from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.component import Component
from lpt_fairseq.methods.passes import Passes

if TYPE_CHECKING:
    from lpt_fairseq.models.backbone import Backbone

BATCH_SIZE = 16


class Candidates:
    """The examples of the step that joins the memory, numbered from 0."""

    def __init__(self, examples: StepExamples, objective: Objective, model: Backbone | None) -> None:
        self._examples = examples
        self._objective = objective
        self._model = model

    def __len__(self) -> int:
        return len(self._examples)

    def sample(self, count: int) -> np.ndarray:
        """Up to `count` distinct numbers, in an order that the run's seed fixes."""
        return self._examples.sample(count)

    def tokens(self, numbers: Sequence[int]) -> list[np.ndarray]:
        """Each example's token ids."""
        return self._examples.read(np.asarray(numbers))

    def passes(self, numbers: Sequence[int]) -> Iterator[Passes]:
        """The trained model on these examples, a few at a time. An example always has the same targets."""
        if self._model is None:
            raise LptError("A memory policy that runs the model must set needs_model = True.")
        examples = self.tokens(numbers)
        keys = rng.bits(rng.key("mask", "memory policy"), np.asarray(numbers))
        for first in range(0, len(examples), BATCH_SIZE):
            part = slice(first, first + BATCH_SIZE)
            batch = self._objective.batch(examples[part], keys[part])
            yield Passes(batch, self._model)

    def losses(self, numbers: Sequence[int]) -> np.ndarray:
        """The trained model's mean loss on each example, in nats."""
        means: list[float] = []
        for passes in self.passes(numbers):
            by_target = F.cross_entropy(passes.student.logits, passes.targets, reduction="none")
            means += passes.batch.mean_by_example(by_target).tolist()
        return np.array(means)


class MemoryPolicy(Component):
    """A rule for which of a step's examples are kept. Every step gets an equal share of the memory."""

    needs_model: ClassVar[bool] = False  # choose after training, with the trained model

    def choose(self, candidates: Candidates, count: int) -> Sequence[int] | np.ndarray:
        """The numbers of up to `count` examples, best first: when its share shrinks, the last are dropped."""
        raise NotImplementedError


def update_memory(
    policy: MemoryPolicy, out: Path, step: Step, objective: Objective, model: Backbone | None, **settings: Any
) -> Memory:
    """`write_memory` with its `settings`, and with the step's examples chosen by a policy."""

    @torch.no_grad()
    def choose(examples: StepExamples, count: int) -> np.ndarray:
        chosen = np.asarray(policy.choose(Candidates(examples, objective, model), count))
        is_valid = chosen.ndim == 1 and len(np.unique(chosen)) == len(chosen) <= count
        if is_valid and len(chosen):
            is_valid = chosen.dtype.kind in "iu" and chosen.min() >= 0 and chosen.max() < len(examples)
        if not is_valid:
            raise LptError(
                f"{type(policy).__name__}.choose must return at most {count} distinct whole numbers, "
                f"from 0 to {len(examples) - 1}."
            )
        return chosen.astype(np.int64)

    return write_memory(out, step, choose=choose, **settings)
