"""A loss, or a difference of two, with its 95% interval.

Tokens of one document are alike, so the document is the unit that is sampled.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lpt_fairseq.errors import LptError

LEVEL = 0.95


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
        if self.low is None or self.high is None:
            return Interval(-self.mean)
        return Interval(-self.mean, -self.high, -self.low)

    def __format__(self, spec: str) -> str:
        if self.low is None:
            return f"{self.mean:{spec}}"
        return f"{self.mean:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclass(frozen=True)
class DocumentLosses:
    """One model on one validation set. Both arrays are [documents]."""

    nats: np.ndarray  # summed over a document's targets
    targets: np.ndarray

    @property
    def mean(self) -> float:
        """Nats per target."""
        return float(self.nats.sum() / self.targets.sum())

    def interval(self) -> Interval:
        """By the jackknife, which holds its level where a few long documents have most of the targets."""
        nats, targets = self.nats[self.targets > 0], self.targets[self.targets > 0]
        count = len(targets)
        if count < 2:
            return Interval(self.mean)
        leaving_one_out = (nats.sum() - nats) / (targets.sum() - targets)
        standard_error = math.sqrt((count - 1) * leaving_one_out.var())
        return Interval.around(self.mean, standard_error, count)

    def __sub__(self, other: "DocumentLosses") -> "DocumentLosses":
        """Document by document. Both models must have had the same targets."""
        assert np.array_equal(self.targets, other.targets)
        return DocumentLosses(self.nats - other.nats, self.targets)

    def save(self, path: Path) -> None:
        np.save(path, np.stack([self.nats, self.targets]))

    @classmethod
    def load(cls, path: Path) -> "DocumentLosses":
        try:
            return cls(*np.load(path))
        except (OSError, ValueError, EOFError):
            raise LptError(f"{path} is damaged. Delete it, and it is computed again when needed.") from None
