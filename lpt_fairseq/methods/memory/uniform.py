"""The paper's memory (section 4.3): a uniform sample of each step."""

import numpy as np

from lpt_fairseq.methods.memory_policy import Candidates, MemoryPolicy
from lpt_fairseq.methods.registry import register_memory_policy


@register_memory_policy("uniform")
class Uniform(MemoryPolicy):
    """Keeps a random sample."""

    def choose(self, candidates: Candidates, count: int) -> np.ndarray:
        return candidates.sample(count)
