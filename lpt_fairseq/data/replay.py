"""Which examples each update trains on: the stream, with one update from memory after every few.

With `every` 3, the updates go

    update   0  1  2  3  4  5  6  7  8 ...
    source   S0 S1 S2 M0 S3 S4 S5 M1 S6

and with a whole batch of B examples, S2 takes positions 2B to 3B of the endlessly shuffled stream.
Nothing else enters, so shards, micro-batches, ranks and restarts change no update.
"""

from dataclasses import dataclass

import numpy as np

from lpt_fairseq.data import chance
from lpt_fairseq.data.examples import ShuffledExamples
from lpt_fairseq.data.memory import Memory
from lpt_fairseq.data.stream import Step


def total_updates(updates: int, every: int) -> int:
    """Stream updates plus the replay updates among them. An `every` of 0 means no replay."""
    return updates + (updates // every if every else 0)


class ShuffledMemory:
    """Endless passes over the memory, each in a new order."""

    def __init__(self, memory: Memory, length: int, key: int) -> None:
        self.examples, self.key, self._pass = memory.examples(length), key, -1

    def __getitem__(self, position: int) -> np.ndarray:
        nth_pass, place = divmod(position, len(self.examples))
        if nth_pass != self._pass:
            self._order = chance.permutation(chance.key(self.key, nth_pass), len(self.examples))
            self._pass = nth_pass
        return self.examples[self._order[place]]


@dataclass(frozen=True)
class Drawn:
    examples: list[np.ndarray]
    mask_keys: np.ndarray  # new at every visit, so masks are too
    from_memory: int  # how many of the examples, at the end


class ReplayMix:
    def __init__(self, step: Step, memory: Memory | None, *, length: int, every: int, seed: int) -> None:
        self.seed = seed
        self.stream = ShuffledExamples(step.train, step.examples, length, chance.key("stream", seed))
        self.memory = ShuffledMemory(memory, length, chance.key("replay", seed)) if memory else None
        self.every = every if memory else 0

    def updates_in(self, epoch: int, whole_batch: int) -> range:
        """An epoch is one pass over the stream, rounded up to whole updates. The first epoch is 1."""
        per_pass = -(-self.stream.per_pass // whole_batch)
        return range(*(total_updates(passes * per_pass, self.every) for passes in (epoch - 1, epoch)))

    def draw(self, update: int, slots: range, whole_batch: int) -> Drawn:
        """Some of the `whole_batch` examples of an update."""
        replays, place = divmod(update, self.every + 1) if self.every else (0, -1)
        if self.memory is not None and place == self.every:
            examples, keys = self._take("replay", self.memory, replays * whole_batch, slots)
            return Drawn(examples, keys, len(examples))
        return Drawn(*self._take("stream", self.stream, (update - replays) * whole_batch, slots), 0)

    def _take(
        self, name: str, source: ShuffledExamples | ShuffledMemory, start: int, slots: range
    ) -> tuple[list[np.ndarray], np.ndarray]:
        positions = range(start + slots.start, start + slots.stop)
        keys = chance.bits(chance.key("mask", name, self.seed), np.array(positions))
        return [source[position] for position in positions], keys
