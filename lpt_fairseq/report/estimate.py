"""A mean over seeds, and whether two such means differ by more than the seeds do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

Seeds = tuple[int | None, int | None]  # pretraining, fine-tuning
SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Estimate:
    mean: float
    deviation: float | None  # the sample standard deviation; None with one seed
    seeds: int

    @classmethod
    def over(cls, values: Mapping[Seeds, float]) -> Estimate | None:
        """The mean and spread of one score over seeds, or None if there are no values."""
        by_pretrain_seed = defaultdict(list)
        for (pretrain_seed, _), value in values.items():
            by_pretrain_seed[pretrain_seed].append(value)
        # Fine-tunings of one model are not independent evidence about a pretraining method:
        # where there are several models, each counts once.
        if len(by_pretrain_seed) > 1:
            sample = [float(np.mean(model_values)) for model_values in by_pretrain_seed.values()]
        else:
            sample = list(values.values())
        if not sample:
            return None
        deviation = float(np.std(sample, ddof=1)) if len(sample) > 1 else None
        return cls(float(np.mean(sample)), deviation, len(sample))

    def within_noise_of(self, other: Estimate) -> bool:
        """Whether Welch's t-test can't tell the two apart. False if either has only one seed."""
        if self.deviation is None or other.deviation is None:
            return False
        if self.deviation == other.deviation == 0:
            return self.mean == other.mean
        from scipy.stats import ttest_ind_from_stats  # slow to import, and needless for one seed

        test = ttest_ind_from_stats(
            mean1=self.mean,
            std1=self.deviation,
            nobs1=self.seeds,
            mean2=other.mean,
            std2=other.deviation,
            nobs2=other.seeds,
            equal_var=False,
        )
        return bool(test.pvalue > SIGNIFICANCE)
