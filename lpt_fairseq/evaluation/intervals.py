"""A metric's values, and their mean or a difference of two with its 95% interval.

The item is the unit that is sampled. For a loss that is a document, since the tokens of one are alike.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json, write_json

LEVEL = 0.95
CHOOSING, JUDGING = 0, 1  # the halves of a set, where a choice has to be made on it


@dataclass(frozen=True)
class Interval:
    """One sample has no interval, and then its ends are None."""

    mean: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def around(cls, mean: float, standard_error: float, samples: int) -> "Interval":
        from scipy.special import stdtrit  # Student's quantile; scipy.stats takes a second to import

        half_width = float(stdtrit(samples - 1, (1 + LEVEL) / 2)) * standard_error
        return cls(mean, mean - half_width, mean + half_width)

    def __neg__(self) -> "Interval":
        """By subtracting, which leaves 0 without a minus sign."""
        if self.low is None or self.high is None:
            return Interval(0 - self.mean)
        return Interval(0 - self.mean, 0 - self.high, 0 - self.low)

    def __format__(self, spec: str) -> str:
        if self.low is None:
            return f"{self.mean:{spec}}"
        return f"{self.mean:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclass(frozen=True)
class Values:
    """One metric of one model on one set. Both arrays are [items]."""

    totals: np.ndarray  # such as the nats of a document's targets
    weights: np.ndarray  # such as the number of those
    are_squares: bool = False  # both are, so the metric is the root of their ratio
    given: Sequence[str] = ()  # what the model answered, for the report's page

    @classmethod
    def of(cls, values: ArrayLike, given: Sequence[str] = ()) -> "Values":
        """For items that count alike."""
        totals = np.asarray(values, np.float64)
        return cls(totals, np.ones_like(totals), given=given)

    @property
    def mean(self) -> float:
        return float(self._ratio(self.totals.sum(), self.weights.sum()))

    @property
    def count(self) -> int:
        """Of the items that have any weight."""
        return int(np.count_nonzero(self.weights))

    def _ratio(self, totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.sqrt(totals / weights) if self.are_squares else totals / weights

    def half(self, which: int) -> "Values":
        """Every second one of the items that count."""
        chosen = np.flatnonzero(self.weights > 0)[which::2]
        return replace(self, totals=self.totals[chosen], weights=self.weights[chosen], given=())

    def interval(self) -> Interval:
        """By the jackknife, which holds its level where a few items have most of the weight."""
        totals, weights = self.totals[self.weights > 0], self.weights[self.weights > 0]
        count = len(weights)
        if count < 2:
            return Interval(self.mean)
        leaving_one_out = self._ratio(totals.sum() - totals, weights.sum() - weights)
        standard_error = math.sqrt((count - 1) * leaving_one_out.var())
        return Interval.around(self.mean, standard_error, count)

    def interval_of_share(self) -> Interval:
        """From 0 to 100. For items that are right or wrong it is Wilson's, which has a width even at 0."""
        if not np.isin(self.totals, (0, 100)).all():
            interval = self.interval()
            if interval.low is None or interval.high is None:
                return interval
            return Interval(interval.mean, max(interval.low, 0.0), min(interval.high, 100.0))
        from scipy.stats import binomtest

        low, high = binomtest(np.count_nonzero(self.totals), self.count).proportion_ci(LEVEL, "wilson")
        return Interval(self.mean, 100 * float(low), 100 * float(high))

    def rise_from(self, other: "Values") -> Interval:
        """Item by item. Where their weights differ they can't be paired, and there is no interval."""
        if not np.array_equal(self.weights, other.weights):
            return Interval(self.mean - other.mean)
        return Values(self.totals - other.totals, self.weights).interval()

    def save(self, path: Path) -> None:
        """A third row, of ones, marks squares."""
        mark = [np.ones_like(self.totals)] if self.are_squares else []
        np.save(path, np.stack([self.totals, self.weights, *mark]))
        if self.given:
            write_json(path.with_suffix(".json"), {"given": list(self.given)})

    @classmethod
    def load(cls, path: Path) -> "Values":
        try:
            totals, weights, *mark = np.load(path)
            texts = path.with_suffix(".json")
            return cls(totals, weights, bool(mark), read_json(texts)["given"] if texts.exists() else ())
        except (OSError, ValueError, EOFError):
            raise LptError(f"{path} is damaged. Delete it: the run does without it.") from None
