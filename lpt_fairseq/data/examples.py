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


def _pieces(sizes: np.ndarray, length: int) -> np.ndarray:
    """How many examples each run of tokens gives. Its last `</s>` needs no room: the example has one."""
    return -(-(np.maximum(sizes, 1).astype(np.int64) - 1) // (length - 2))


def count_in_shard(shard: Shard, examples: str, length: int) -> int:
    sizes = np.array([shard.tokens]) if examples == "packed" else shard.open()[1]
    return int(_pieces(sizes, length).sum())


def count_examples(step: Step, length: int) -> int:
    """The training examples in one pass over a step."""
    return sum(count_in_shard(shard, step.examples, length) for shard in step.train)


class ShardExamples:
    """The examples of one shard, by number."""

    def __init__(self, shard: Shard, examples: str, length: int) -> None:
        self.tokens, sizes = shard.open()
        if examples == "packed":
            sizes = np.array([shard.tokens])
        pieces, ends = _pieces(sizes, length), np.cumsum(sizes, dtype=np.int64)
        nth_piece = np.arange(pieces.sum()) - np.repeat(np.cumsum(pieces) - pieces, pieces)
        self.starts = np.repeat(ends - sizes, pieces) + nth_piece * (length - 2)
        self.ends = np.minimum(self.starts + length - 2, np.repeat(ends - 1, pieces))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, number: int) -> np.ndarray:
        body = self.tokens[self.starts[number] : self.ends[number]]
        example = np.empty(len(body) + 1 + (body[-1] != Vocabulary.eos), np.int64)
        example[0], example[-1], example[1 : len(body) + 1] = Vocabulary.bos, Vocabulary.eos, body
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
        visits = rng.permutation(rng.key(self.key, nth_pass), len(self.shards))
        ends = nth_pass * self.per_pass + np.cumsum(self.counts[visits])
        visit = int(np.searchsorted(ends, position, side="right"))
        self._shard = ShardExamples(self.shards[visits[visit]], self.examples, self.length)
        self._order = rng.permutation(rng.key(self.key, nth_pass, visit), len(self._shard))
        self._positions = range(ends[visit] - len(self._shard), ends[visit])
