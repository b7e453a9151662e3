"""The interface of a tokenizer, and the parts that the kinds share."""

import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from lpt_fairseq.data.vocabulary import MASK, SPECIALS, Vocabulary

CACHED_WORDS = 500_000  # about 80 MB
MAX_CACHED_WORD_LENGTH = 40  # longer words seldom come again

_SURROGATE = re.compile("[\ud800-\udfff]")
# Tokenizers take hundreds of bytes a character, so a long text is encoded in chunks.
# A chunk ends with the text or with a word, or failing that after 250,000 characters.
_CHUNK = re.compile(r".{1,250000}(?:\Z|(?<=\S)(?= ))|.{1,250000}", re.DOTALL)


def without_surrogates(text: str) -> str:
    """Half of a surrogate pair, which no tokenizer takes, becomes U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


class Tokenizer(ABC):
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    def encode(self, texts: Iterable[str]) -> list[np.ndarray]:
        """Each text's indices, without `<s>` and `</s>`."""
        return [np.array(self._encode_text(without_surrogates(text)), np.int64) for text in texts]

    def _encode_text(self, text: str) -> Sequence[int]:
        ids = array("i")
        for chunk in _CHUNK.findall(text):
            ids.extend(self._encode(chunk))
        return ids

    def encode_words(self, words: Iterable[str]) -> list[np.ndarray]:
        """Each word's indices as in the middle of a sentence. A word that has none gets `<unk>`."""
        encoded = self.encode(f" {word}" for word in words)
        return [ids if len(ids) else np.array([Vocabulary.unk]) for ids in encoded]

    def indices_of(self, hf_ids: Iterable[int]) -> list[int]:
        """Of Hugging Face's ids, special ones too. Only a tokenizer that came from there has any."""
        raise NotImplementedError

    def decode(self, ids: Iterable[int]) -> str:
        """A chat, as a shard has it, shows its special tokens."""
        ids = list(ids)
        if ids and ids[-1] == ~Vocabulary.eos:
            return self._decode([int(max(index, ~index)) for index in ids[:-1]])
        skipped = (Vocabulary.bos, Vocabulary.pad, Vocabulary.eos)
        return self._decode([int(index) for index in ids if index not in skipped])

    @abstractmethod
    def _encode(self, text: str) -> Sequence[int]: ...

    @abstractmethod
    def _decode(self, ids: list[int]) -> str: ...


class PieceTokenizer(Tokenizer):
    """A tokenizer whose pieces are looked up in dict.txt, as fairseq-preprocess does."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self._index_of_piece = {symbol: index for index, symbol in enumerate(vocabulary.symbols)}

    def _look_up(self, pieces: Iterable[str], continuation: str = "") -> list[int]:
        """The pieces' indices. `continuation` is the suffix of a piece that doesn't end its word.

        A piece that looks like a special token is split into characters: with fastBPE, `<s>`
        becomes `<@@`, `s@@` and `>`.
        """
        ids = []
        for piece in pieces:
            if piece in SPECIALS or piece == MASK:
                characters = [character + continuation for character in piece[:-1]]
                characters.append(piece[-1])
                ids += self._look_up(characters)
            else:
                ids.append(self._index_of_piece.get(piece, Vocabulary.unk))
        return ids


class WordCache(dict[str, bytes]):
    """Indices by word. A few words make up most of any text, and a look-up is far cheaper than BPE.

    The indices are kept as the bytes of an `array("i")`, which are small and quick to join.
    """

    def __init__(self, encode: Callable[[str], Sequence[int]]) -> None:
        self._encode = encode

    def __missing__(self, word: str) -> bytes:
        ids = array("i", self._encode(word)).tobytes()
        if len(self) >= CACHED_WORDS:
            self.clear()
        if len(word) <= MAX_CACHED_WORD_LENGTH:
            self[word] = ids
        return ids

    def joined(self, words: Iterable[str]) -> bytes:
        """The indices of all these words, end to end."""
        return b"".join(map(self.__getitem__, words))
