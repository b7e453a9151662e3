"""Cutting shards into examples of at most `length` tokens, `<s>` and `</s>` included.

With length 6, the documents `a </s>` and `b c d e f </s>` give

    packed:    <s> a </s> b c </s>    <s> d e f </s>
    document:  <s> a </s>             <s> b c d e </s>    <s> f </s>
"""

from collections.abc import Sequence

import numpy as np

from lpt_fairseq.data import rng
from lpt_fairseq.data.shards import Shard
from lpt_fairseq.data.stream import Step
from lpt_fairseq.data.vocabulary import Vocabulary

FRAME = 2  # `<s>` and `</s>`


def _spans(shard: Shard, examples: str) -> np.ndarray:
    """The sizes of the stretches that are cut into examples: the whole shard, or each document."""
    if examples == "packed":
        return np.array([shard.tokens])
    _, document_sizes = shard.open()
    return document_sizes


def _examples_per_span(sizes: np.ndarray, length: int) -> np.ndarray:
    room = length - FRAME
    bodies = np.maximum(sizes, 1).astype(np.int64) - 1  # the last `</s>` needs no room: the frame has one
    return (bodies + room - 1) // room


def count_in_shard(shard: Shard, examples: str, length: int) -> int:
    return int(_examples_per_span(_spans(shard, examples), length).sum())


def count_examples(step: Step, length: int) -> int:
    """The training examples in one pass over a step."""
    return sum(count_in_shard(shard, step.examples, length) for shard in step.train)


class ShardExamples:
    """The examples of one shard, by number."""

    def __init__(self, shard: Shard, examples: str, length: int) -> None:
        self.tokens, _ = shard.open()
        room = length - FRAME
        sizes = _spans(shard, examples)  # [spans]
        counts = _examples_per_span(sizes, length)
        span_ends = np.cumsum(sizes, dtype=np.int64)

        first_of_span = np.repeat(np.cumsum(counts) - counts, counts)  # [examples], as are the rest
        place_in_span = np.arange(counts.sum()) - first_of_span
        self.starts = np.repeat(span_ends - sizes, counts) + place_in_span * room
        self.ends = np.minimum(self.starts + room, np.repeat(span_ends - 1, counts))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, number: int) -> np.ndarray:
        body = self.tokens[self.starts[number] : self.ends[number]]
        if body[-1] == Vocabulary.eos:  # a packed document ends just here
            body = body[:-1]
        example = np.empty(len(body) + FRAME, np.int64)
        example[0] = Vocabulary.bos
        example[1:-1] = body
        example[-1] = Vocabulary.eos
        return example


class ShuffledExamples:
    """Endless passes over shards, each in a new order of shards and of the examples in a shard.

    `examples[position]` depends on the position and the key alone. One shard is open at a time.
    """

    def __init__(self, shards: Sequence[Shard], examples: str, length: int, key: int) -> None:
        self.shards, self.examples, self.length, self.key = shards, examples, length, key
        self.counts = np.array([count_in_shard(shard, examples, length) for shard in shards], np.int64)
        self.per_pass = int(self.counts.sum())
        self._positions = range(0)  # those that the open shard serves

    def __getitem__(self, position: int) -> np.ndarray:
        if position not in self._positions:
            self._open(position)
        return self._shard[self._order[position - self._positions.start]]

    def _open(self, position: int) -> None:
        nth_pass = position // self.per_pass
        shard_order = rng.permutation(rng.key(self.key, nth_pass), len(self.shards))
        ends = nth_pass * self.per_pass + np.cumsum(self.counts[shard_order])
        visit = int(np.searchsorted(ends, position, side="right"))
        self._shard = ShardExamples(self.shards[shard_order[visit]], self.examples, self.length)
        self._order = rng.permutation(rng.key(self.key, nth_pass, visit), len(self._shard))
        self._positions = range(ends[visit] - len(self._shard), ends[visit])
