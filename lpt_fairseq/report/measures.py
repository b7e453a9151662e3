"""Forgetting and transfer, from one run's loss on every step after every step.

Each measure takes the steps in order, and `loss(after, step)`: the loss on `step` of the model that was
last trained on `after`. Lower must be better, so negate a score such as F1 first.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import combinations, pairwise
from statistics import fmean

from lpt_fairseq.runs.records import BASE

Loss = Callable[[str, str], float]
Measure = Callable[[Loss, Sequence[str]], float]


def final_loss(loss: Loss, steps: Sequence[str]) -> float:
    """The last model's loss, averaged over all steps."""
    return fmean(loss(steps[-1], step) for step in steps)


def retention(loss: Loss, steps: Sequence[str]) -> float:
    """The last model's loss, averaged over the earlier steps."""
    return fmean(loss(steps[-1], step) for step in steps[:-1])


def adaptation(loss: Loss, steps: Sequence[str]) -> float:
    """The last model's loss on the newest step."""
    return loss(steps[-1], steps[-1])


def forgetting(loss: Loss, steps: Sequence[str]) -> float:
    """How far an earlier step's loss rose between the end of that step and the end of the run."""
    return fmean(loss(steps[-1], step) - loss(step, step) for step in steps[:-1])


def backward_transfer(loss: Loss, steps: Sequence[str], deleted: Collection[str] = ()) -> float:
    """How far an earlier step's loss fell, over every later model.

    Taken over the last model alone, it would only repeat forgetting with the other sign.
    A step whose validation set is `deleted` still counts as a later model.
    """
    pairs = [(step, later) for step, later in combinations(steps, 2) if step not in deleted]
    return fmean(loss(step, step) - loss(later, step) for step, later in pairs)


def forward_transfer(loss: Loss, steps: Sequence[str]) -> float:
    """How far a step's loss had fallen from the starting model's before it was trained on."""
    return fmean(loss(BASE, step) - loss(before, step) for before, step in pairwise(steps))
