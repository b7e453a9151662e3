"""How long a step trains, and in what batches, where the user has not said."""

import math
from dataclasses import dataclass

ENOUGH_UPDATES = 50  # a step with fewer takes smaller batches, if its rule has any


@dataclass(frozen=True)
class LengthRule:
    few_updates: int
    most_passes: int
    smallest_batch: int | None = None

    def updates(self, examples: int, whole_batch: int) -> int:
        """One pass. Where that is under `few_updates`, up to `most_passes` to make so many."""
        one_pass = max(1, math.ceil(examples / whole_batch))
        return max(one_pass, min(self.few_updates, self.most_passes * one_pass))

    def batch(self, examples: int, whole_batch: int) -> int:
        smallest = self.smallest_batch or whole_batch
        while whole_batch // 2 >= smallest and self.updates(examples, whole_batch) < ENOUGH_UPDATES:
            whole_batch //= 2
        return whole_batch


def rate_share(tokens: float, small_batch: int) -> float:
    """An update of under `small_batch` tokens has a noisier gradient, and takes this share of the rate."""
    return math.sqrt(min(1, tokens / small_batch))
