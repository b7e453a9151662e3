"""The replay mix: which examples each update trains on, from the stream and from the memory.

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
from typing import NamedTuple

import numpy as np

from lpt_fairseq.data import rng
from lpt_fairseq.data.examples import ShuffledExamples
from lpt_fairseq.data.memory import Memory
from lpt_fairseq.data.stream import Step


def as_fraction(share: float) -> Fraction:
    """0.1 as exactly one tenth, so that a share falls on the same positions on every machine."""
    return Fraction(share).limit_denominator(10**6)


class Turn(NamedTuple):
    is_picked: bool
    nth: int  # among the picked positions, or among the others


def spread_evenly(position: int, share: Fraction) -> Turn:
    """Pick a share of the positions 0, 1, 2, ..., evenly spread. With 1/4, they are 3, 7, 11 and so on."""
    picked_before = position * share.numerator // share.denominator
    picked_so_far = (position + 1) * share.numerator // share.denominator
    if picked_so_far > picked_before:
        return Turn(True, picked_before)
    return Turn(False, position - picked_before)


def total_updates(updates: int, every: int, share: float = 0) -> int:
    """The updates in which the stream gives so many batches. `share` replaces `every`; 0 is no replay."""
    if share:
        return math.ceil(updates / (1 - as_fraction(share)))
    if every:
        return updates + updates // every
    return updates


class ShuffledMemory:
    """Endless passes over the memory, each in a new order."""

    def __init__(self, memory: Memory, length: int, key: int) -> None:
        self.examples = memory.examples(length)
        self.key = key
        self._pass = -1  # the one whose order is at hand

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
    nth_update: int  # among the updates on the stream, or among those on the memory alone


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

        self.memory: ShuffledMemory | None = None
        self.every, self.share = 0, 0.0
        if memory:  # an empty one is none
            self.memory = ShuffledMemory(memory, length, rng.key("replay", seed))
            self.every, self.share = every, share
        self._share_of_examples = as_fraction(self.share)
        self._share_of_updates = Fraction(1, self.every + 1) if self.every else Fraction(0)

        self.others: list[tuple[ShuffledExamples, Fraction]] = []  # shares of what the earlier ones leave
        left = Fraction(1)
        for other, other_share in others:
            examples = ShuffledExamples(other.train, other.examples, length, rng.key("stream", seed))
            self.others.append((examples, as_fraction(other_share) / left))
            left -= as_fraction(other_share)

    def updates_in(self, epoch: int, whole_batch: int) -> range:
        """An epoch is one pass over the stream, rounded up to whole updates. The first epoch is 1."""
        per_pass = math.ceil(self.stream.per_pass / whole_batch)
        first = total_updates((epoch - 1) * per_pass, self.every, self.share)
        end = total_updates(epoch * per_pass, self.every, self.share)
        return range(first, end)

    def draw(self, update: int, rows: range, whole_batch: int) -> Drawn:
        """Some of the `whole_batch` examples of an update."""
        if self.share:
            nth_update = update
            turns = [spread_evenly(update * whole_batch + row, self._share_of_examples) for row in rows]
        else:
            is_replay, nth_update = spread_evenly(update, self._share_of_updates)
            turns = [Turn(is_replay, nth_update * whole_batch + row) for row in rows]
        in_stream = [turn.nth for turn in turns if not turn.is_picked]
        in_memory = [turn.nth for turn in turns if turn.is_picked]

        examples = [self._from_stream(position) for position in in_stream]
        if self.memory is not None:
            examples += [self.memory[position] for position in in_memory]
        keys = [self._mask_keys("stream", in_stream), self._mask_keys("replay", in_memory)]
        return Drawn(examples, np.concatenate(keys), len(in_memory), nth_update)

    def _mask_keys(self, source: str, positions: list[int]) -> np.ndarray:
        return rng.bits(rng.key("mask", source, self.seed), np.array(positions))

    def _from_stream(self, position: int) -> np.ndarray:
        for examples, share in self.others:
            is_picked, position = spread_evenly(position, share)
            if is_picked:
                return examples[position]
        return self.stream[position]
