"""Which examples each update trains on: the stream, with the memory mixed in.

Replay is either one whole update after every few, here after every 3,

    update   0  1  2  3  4  5  6  7  8 ...
    source   S0 S1 S2 M0 S3 S4 S5 M1 S6

or a share of the examples, evenly spread. With a whole batch of B examples, S2 takes positions 2B to 3B
of the endlessly shuffled stream. Nothing else enters, so shards, micro-batches, ranks and restarts change
no update.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from lpt_fairseq.data import rng
from lpt_fairseq.data.examples import ShuffledExamples
from lpt_fairseq.data.memory import Memory
from lpt_fairseq.data.stream import Step


def exactly(share: float) -> Fraction:
    """0.1 as one tenth, so that a share falls on the same positions everywhere."""
    return Fraction(share).limit_denominator(10**6)


def deal(position: int, share: Fraction) -> tuple[bool, int]:
    """Deal 0, 1, 2, ... to two sides. Is this one for the side that gets `share`, and its side's nth?"""
    before, after = (count * share.numerator // share.denominator for count in (position, position + 1))
    return (True, before) if after > before else (False, position - before)


def total_updates(updates: int, every: int, share: float = 0) -> int:
    """The updates in which the stream gives so many batches. `share` replaces `every`; 0 is no replay."""
    if share:
        return math.ceil(updates / (1 - exactly(share)))
    return updates + (updates // every if every else 0)


class ShuffledMemory:
    """Endless passes over the memory, each in a new order."""

    def __init__(self, memory: Memory, length: int, key: int) -> None:
        self.examples, self.key, self._pass = memory.examples(length), key, -1

    def __getitem__(self, position: int) -> np.ndarray:
        nth_pass, place = divmod(position, len(self.examples))
        if nth_pass != self._pass:
            self._order = rng.permutation(rng.key(self.key, nth_pass), len(self.examples))
            self._pass = nth_pass
        return self.examples[self._order[place]]


@dataclass(frozen=True)
class Drawn:
    examples: list[np.ndarray]
    mask_keys: np.ndarray  # new at every visit, so masks are too
    from_memory: int  # how many of the examples, at the end
    nth: int  # among the updates on the stream, or among those on the memory alone


class ReplayMix:
    def __init__(
        self,
        step: Step,
        memory: Memory | None,
        *,
        length: int,
        every: int,
        seed: int,
        share: float = 0,
        others: Sequence[tuple[Step, float]] = (),
    ) -> None:
        """`others` are further corpora with their shares of the stream, for joint training."""
        self.seed = seed
        self.stream = ShuffledExamples(step.train, step.examples, length, rng.key("stream", seed))
        self.memory = ShuffledMemory(memory, length, rng.key("replay", seed)) if memory else None
        self.every, self.share = (every, share) if memory else (0, 0.0)
        self._share = exactly(self.share)
        self.others: list[tuple[ShuffledExamples, Fraction]] = []  # shares of what the earlier ones leave
        left = Fraction(1)
        for other, part in others:
            examples = ShuffledExamples(other.train, other.examples, length, rng.key("stream", seed))
            self.others.append((examples, exactly(part) / left))
            left -= exactly(part)

    def updates_in(self, epoch: int, whole_batch: int) -> range:
        """An epoch is one pass over the stream, rounded up to whole updates. The first epoch is 1."""
        per_pass = -(-self.stream.per_pass // whole_batch)
        return range(
            *(total_updates(passes * per_pass, self.every, self.share) for passes in (epoch - 1, epoch))
        )

    def draw(self, update: int, slots: range, whole_batch: int) -> Drawn:
        """Some of the `whole_batch` examples of an update."""
        if self.share:
            nth = update
            dealt = [deal(update * whole_batch + slot, self._share) for slot in slots]
        else:
            replays, nth = deal(update, Fraction(1, self.every + 1) if self.every else Fraction(0))
            dealt = [(replays, nth * whole_batch + slot) for slot in slots]
        new, old = ([position for side, position in dealt if side == wanted] for wanted in (False, True))
        examples = [self._from_stream(position) for position in new]
        examples += [self.memory[position] for position in old] if self.memory else []
        keys = [
            rng.bits(rng.key("mask", source, self.seed), np.array(positions))
            for source, positions in (("stream", new), ("replay", old))
        ]
        return Drawn(examples, np.concatenate(keys), len(old), nth)

    def _from_stream(self, position: int) -> np.ndarray:
        for examples, share in self.others:
            its_turn, position = deal(position, share)
            if its_turn:
                return examples[position]
        return self.stream[position]
