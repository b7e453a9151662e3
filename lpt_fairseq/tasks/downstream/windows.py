"""Cutting texts into windows: model inputs of bounded length, with the positions that the head reads."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from lpt_fairseq.corpora.labelled.kinds import MARKERS, ExampleText, Pair
from lpt_fairseq.data.tokenizers.base import Tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary

MAX_MARKERS = 16  # a text with more is not a relation between two arguments

_MARKER = re.compile("|".join(re.escape(marker) for pair in MARKERS for marker in pair))
_FIRST_TOKEN = np.array([0])


class Window(NamedTuple):
    example: int  # the index of the text that it was cut from
    tokens: np.ndarray  # from <s> to </s>
    read: np.ndarray  # positions in `tokens`: that of <s>, or for tagging each word's first subword
    first_word: int = 0  # the word at read[0]


def cut_windows(
    texts: Sequence[ExampleText], tokenizer: Tokenizer, length: int, separators: int = 1
) -> list[Window]:
    """Windows of at most `length` tokens.

    A string gives one window, and is truncated to fit. So does a pair, with `separators` times </s> between.
    A sequence of words, for tagging, gives as many as it takes for the head to read every word once.
    """
    max_tokens = length - 2  # less <s> and </s>
    windows: list[Window] = []
    for example, text in enumerate(texts):
        if isinstance(text, str):
            tokens = _encode_truncated(text, tokenizer, max_tokens)
            windows.append(Window(example, _with_bos_and_eos(tokens), _FIRST_TOKEN))
        elif isinstance(text, Pair):
            tokens = _encode_pair(text, tokenizer, max_tokens, separators)
            windows.append(Window(example, _with_bos_and_eos(tokens), _FIRST_TOKEN))
        else:
            windows += _sliding_windows(example, tokenizer.encode_words(text), max_tokens)
    return windows


def _with_bos_and_eos(tokens: np.ndarray) -> np.ndarray:
    return np.concatenate([[Vocabulary.bos], tokens, [Vocabulary.eos]])


def _encode_pair(pair: Pair, tokenizer: Tokenizer, max_tokens: int, separators: int) -> np.ndarray:
    """The longer text is cut first."""
    first, second = tokenizer.encode([pair.first, pair.second])
    room = max_tokens - separators
    first = first[: max(room // 2, room - len(second))]
    return np.concatenate([first, [Vocabulary.eos] * separators, second[: room - len(first)]])


def _encode_truncated(text: str, tokenizer: Tokenizer, max_tokens: int) -> np.ndarray:
    """A text's first tokens or, if it marks a relation's arguments, the tokens nearest to the markers."""
    [tokens] = tokenizer.encode([text])
    if len(tokens) <= max_tokens:
        return tokens
    markers = list(islice(_MARKER.finditer(text), MAX_MARKERS + 1))
    has_every_marker = len({marker.group() for marker in markers}) == 2 * len(MARKERS)
    if len(markers) > MAX_MARKERS or not has_every_marker:
        return tokens[:max_tokens]

    positions = np.arange(len(tokens))
    distance = np.full(len(tokens), len(tokens))  # [tokens], to the nearest marker
    for marker in markers:
        text_before = text[: marker.start()].rstrip()
        text_through = text[: marker.end()].rstrip()
        tokens_before, tokens_through = tokenizer.encode([text_before, text_through])
        # A tokenizer may join a marker with the character beside it, so compare with the whole text.
        first = _shared_prefix_length(tokens_before, tokens)
        last = len(tokens_through) - 1
        distance_to_marker = np.maximum(first - positions, positions - last).clip(0)
        distance = np.minimum(distance, distance_to_marker)
    nearest = np.argsort(distance, kind="stable")[:max_tokens]
    return tokens[np.sort(nearest)]


def _shared_prefix_length(a: np.ndarray, b: np.ndarray) -> int:
    size = min(len(a), len(b))
    mismatches = np.flatnonzero(a[:size] != b[:size])
    return int(mismatches[0]) if len(mismatches) else size


def _sliding_windows(example: int, words: list[np.ndarray], max_tokens: int) -> Iterator[Window]:
    """A long sentence is read half a window at a time, with the other half as context on both sides.

    With `max_tokens` 8, the words that start in tokens 4 to 7 are read in a window of tokens 2 to 9.
    """
    tokens = np.concatenate(words)
    word_starts = np.cumsum([0, *map(len, words[:-1])])  # [words], positions in `tokens`
    stride = max_tokens if len(tokens) <= max_tokens else max(1, max_tokens // 2)
    left_context = (max_tokens - stride) // 2
    last_window_start = len(tokens) - max_tokens
    for read_start in range(0, len(tokens), stride):
        first_word, end_word = np.searchsorted(word_starts, [read_start, read_start + stride])
        if first_word == end_word:  # these tokens are all inside one long word
            continue
        window_start = max(0, min(read_start - left_context, last_window_start))
        window_tokens = _with_bos_and_eos(tokens[window_start : window_start + max_tokens])
        read = word_starts[first_word:end_word] - window_start + 1  # <s> shifts them by one
        yield Window(example, window_tokens, read, int(first_word))
