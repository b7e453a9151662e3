"""Texts to model inputs of bounded length, each with the positions that the head reads."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from lpt_fairseq.corpora.labelled.kinds import MARKERS, Text
from lpt_fairseq.data.tokenizers import Tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary

MAX_MARKERS = 16  # a text with more is not a relation between two arguments

_MARKER = re.compile("|".join(re.escape(marker) for pair in MARKERS for marker in pair))
_FIRST_TOKEN = np.array([0])


class Window(NamedTuple):
    example: int
    tokens: np.ndarray  # from <s> to </s>
    read: np.ndarray  # positions in `tokens`: that of <s>, or for tagging each word's first subword
    first_word: int = 0  # the word at read[0]


def cut_windows(texts: Sequence[Text], tokenizer: Tokenizer, length: int) -> list[Window]:
    """One window for a text, which may be truncated. For words, as many as it takes to read each once."""
    windows: list[Window] = []
    for example, text in enumerate(texts):
        if isinstance(text, str):
            tokens = _truncated(text, tokenizer, length - 2)
            windows.append(Window(example, _framed(tokens), _FIRST_TOKEN))
        else:
            windows += _sliding(example, tokenizer.encode_words(text), length - 2)
    return windows


def _framed(tokens: np.ndarray) -> np.ndarray:
    return np.concatenate([[Vocabulary.bos], tokens, [Vocabulary.eos]])


def _truncated(text: str, tokenizer: Tokenizer, room: int) -> np.ndarray:
    """The first tokens or, where arguments are marked, those nearest to a marker, in their order."""
    [tokens] = tokenizer.encode([text])
    if len(tokens) <= room:
        return tokens
    markers = list(islice(_MARKER.finditer(text), MAX_MARKERS + 1))
    if len(markers) > MAX_MARKERS or len({marker[0] for marker in markers}) < 2 * len(MARKERS):
        return tokens[:room]
    positions = np.arange(len(tokens))
    distance = np.full(len(tokens), len(tokens))
    for marker in markers:
        before, through = tokenizer.encode(text[:offset].rstrip() for offset in marker.span())
        # A tokenizer may join a marker with the character beside it, so compare with the whole text.
        first, last = _shared_prefix(before, tokens), len(through) - 1
        distance = np.minimum(distance, np.maximum(first - positions, positions - last).clip(0))
    return tokens[np.sort(np.argsort(distance, kind="stable")[:room])]


def _shared_prefix(a: np.ndarray, b: np.ndarray) -> int:
    size = min(len(a), len(b))
    return int(np.cumprod(a[:size] == b[:size]).sum())


def _sliding(example: int, words: list[np.ndarray], room: int) -> Iterator[Window]:
    """A long sentence is read half a window at a time, with the other half as context on both sides."""
    tokens = np.concatenate(words)
    starts = np.cumsum([0, *map(len, words[:-1])])
    stride = room if len(tokens) <= room else max(1, room // 2)
    for begin in range(0, len(tokens), stride):
        first, stop = np.searchsorted(starts, [begin, begin + stride])
        if first < stop:
            left = max(0, min(begin - (room - stride) // 2, len(tokens) - room))
            yield Window(
                example, _framed(tokens[left : left + room]), starts[first:stop] - left + 1, int(first)
            )
