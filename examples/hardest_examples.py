"""A memory policy: keep the examples on which the trained model's loss is highest.

plugins: [hardest_examples.py]
methods: [er_hardest]
train: {scored_per_kept: 10}

fairseq-train ... --plugins hardest_examples.py --memory-policy hardest --write-memory DIR
"""

import numpy as np

from lpt_fairseq.extend import MemoryPolicy, Method, Option, register_memory_policy, register_method


@register_memory_policy("hardest")
class Hardest(MemoryPolicy):
    """Keeps the examples with the highest loss, out of a random pool."""

    needs_model = True

    scored_per_kept = Option(10, "the pool has this many examples for each one that is kept", at_least=1)

    def choose(self, candidates, count):
        pool = candidates.sample(count * self.scored_per_kept)
        losses = candidates.losses(pool)
        hardest_first = np.argsort(-losses, kind="stable")
        return pool[hardest_first[:count]]


register_method("er_hardest", Method(replay=True, memory_policy="hardest"))
