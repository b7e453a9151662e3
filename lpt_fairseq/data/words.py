"""Where words begin in a row of token ids, going by how the dictionary spells its pieces."""

import numpy as np

from lpt_fairseq.data.vocabulary import SPECIALS, Vocabulary
from lpt_fairseq.errors import LptError

_CONTINUES_A_WORD = "##"  # WordPiece
_BEGINS_A_WORD = ("Ġ", "Ċ", "▁")  # a space or a line break in byte-level BPE, and sentencepiece's space
_WORD_GOES_ON = "@@"  # fastBPE


class WordStarts:
    def __init__(self, vocabulary: Vocabulary) -> None:
        symbols = np.array(vocabulary.symbols)
        continuing = np.char.startswith(symbols, _CONTINUES_A_WORD)
        beginning = np.any([np.char.startswith(symbols, mark) for mark in _BEGINS_A_WORD], axis=0)
        unfinished = np.char.endswith(symbols, _WORD_GOES_ON)
        if np.char.isdecimal(symbols).mean() > 0.9:
            raise LptError(
                "This dictionary has numbers for its tokens, so whole words can't be told. Put the "
                "dict.txt of `lpt import FacebookAI/roberta-base` in its place: the ids are the same."
            )

        commonest = max((continuing, beginning, unfinished), key=np.count_nonzero)
        self._begins = np.ones(len(symbols), bool)  # by id
        self._is_unfinished = np.zeros(len(symbols), bool)
        if commonest is continuing:
            self._begins = ~continuing
        elif commonest is beginning:
            self._begins = beginning
        else:
            self._is_unfinished = unfinished

    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        """[examples, length]. A document's first token begins a word, however it is spelled."""
        before = np.roll(tokens, 1, axis=1)
        return (self._begins[tokens] & ~self._is_unfinished[before]) | (before < len(SPECIALS))
