"""Cutting shards into examples of at most `length` tokens, `<s>` and `</s>` included.

With length 6, the documents `a </s>` and `b c d e f </s>` give

    packed:    <s> a </s> b c </s>    <s> d e f </s>
    document:  <s> a </s>             <s> b c d e </s>    <s> f </s>

A chat's examples overlap by half, so that every answer is read after some of what led to it. Each target
is in one of them. With the tokens that are no targets in brackets, `[a b] c d e [f g h </s>]` gives

    [<s> a b] c d [</s>]    <s> [c d] e [f </s>]

The causal objective leaves out the ends of a frame that are no targets.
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


def _examples_per_span(sizes: np.ndarray, length: int | np.ndarray) -> np.ndarray:
    room = length - FRAME
    bodies = np.maximum(sizes, 1).astype(np.int64) - 1  # the last `</s>` needs no room: the frame has one
    return (bodies + room - 1) // room


def _may_have_chats(shard: Shard) -> bool:
    return shard.open()[0].dtype.kind == "i"


def count_in_shard(shard: Shard, examples: str, length: int) -> int:
    if examples != "packed" and _may_have_chats(shard):
        return len(ShardExamples(shard, examples, length))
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
        span_ends = np.cumsum(sizes, dtype=np.int64)
        is_chat = np.zeros(len(sizes), bool)
        if examples != "packed" and _may_have_chats(shard):
            is_chat = self.tokens[span_ends - 1] < 0
        overlap = is_chat * (room // 2)
        counts = _examples_per_span(np.maximum(sizes - overlap, 2 * is_chat), length - overlap)

        spans = np.repeat(np.arange(len(sizes)), counts)  # [examples], as are the rest
        place_in_span = np.arange(len(spans)) - (np.cumsum(counts) - counts)[spans]
        self.starts = (span_ends - sizes)[spans] + place_in_span * (room - overlap[spans])
        self.ends = np.minimum(self.starts + room, span_ends[spans] - 1)
        self._is_chat = is_chat[spans]
        if is_chat.any():
            self._overlaps = np.where(place_in_span > 0, overlap[spans], 0)
            self._keep_those_with_targets()

    def _keep_those_with_targets(self) -> None:
        targets_before = np.concatenate([[0], np.cumsum(self.tokens >= 0, dtype=np.int64)])
        kept = targets_before[self.ends] > targets_before[self.starts + self._overlaps]
        self.starts, self.ends = self.starts[kept], self.ends[kept]
        self._is_chat, self._overlaps = self._is_chat[kept], self._overlaps[kept]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, number: int) -> np.ndarray:
        body = self.tokens[self.starts[number] : self.ends[number]]
        if self._is_chat[number]:
            return _part_of_chat(body, self._overlaps[number])
        if body[-1] == Vocabulary.eos:  # a packed document ends just here
            body = body[:-1]
        example = np.empty(len(body) + FRAME, np.int64)
        example[0] = Vocabulary.bos
        example[1:-1] = body
        example[-1] = Vocabulary.eos
        return example


def _part_of_chat(body: np.ndarray, overlap: int) -> np.ndarray:
    """A chat's start needs no `<s>`: its template has put there what the model expects."""
    opening = Vocabulary.bos if overlap else ~Vocabulary.bos
    read_before = np.minimum(body[:overlap], ~body[:overlap])
    return np.concatenate([[opening], read_before, body[overlap:], [~Vocabulary.eos]], dtype=np.int64)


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
