"""Random choices as pure functions of a key.

Shuffles, masks and the memory have no generator state to save, so a resumed run, another number of
ranks and another NumPy release all see the same data.
"""

import numpy as np

from lpt_fairseq.files import digest


def key(*parts: int | str) -> int:
    """A 64-bit key that is unrelated to the key of any other parts."""
    return int(digest(parts)[:16], 16)


def bits(keys: int | np.ndarray, counters: np.ndarray) -> np.ndarray:
    """64 random bits for each key and counter, broadcast against each other (SplitMix64)."""
    x = np.asarray(keys, np.uint64) + (counters.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> 31)


def uniform(keys: int | np.ndarray, counters: np.ndarray) -> np.ndarray:
    """Like `bits`, in [0, 1)."""
    return (bits(keys, counters) >> 11) * 2.0**-53


def permutation(key: int, size: int) -> np.ndarray:
    return np.argsort(bits(key, np.arange(size)))


def sample(key: int, population: int, size: int) -> np.ndarray:
    """Up to `size` distinct numbers below `population`. Every prefix is a uniform sample as well."""
    if population <= 4 * size:
        return permutation(key, population)[:size]
    draws = size
    while True:
        draws *= 2
        drawn = (bits(key, np.arange(draws)) % np.uint64(population)).astype(np.int64)
        _, first_seen = np.unique(drawn, return_index=True)
        if len(first_seen) >= size:
            return drawn[np.sort(first_seen)[:size]]
