"""fastBPE, the tokenizer of BERTweet and of many fairseq models."""

import re
from array import array
from collections.abc import Sequence
from pathlib import Path

from lpt_fairseq.data.tokenizers.base import PieceTokenizer, WordCache
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError

CONTINUATION = "@@"  # ends a piece that doesn't end its word

_MERGE_LINE = re.compile(rb"(?!\xef\xbb\xbf)([^ ]+) ([^ ]+) \d+\r?")  # without a byte-order mark


class FastBpeTokenizer(PieceTokenizer):
    def __init__(self, vocabulary: Vocabulary, codes: Path) -> None:
        super().__init__(vocabulary)
        _check_bpe_codes(codes)
        try:
            import fastBPE
        except ImportError:
            raise LptError(
                f"{codes} needs fastBPE: pip install Cython wheel && pip install --no-build-isolation fastBPE"
            ) from None
        self._bpe = fastBPE.fastBPE(str(codes))
        self._words = WordCache(self._encode_word)

    def _encode(self, text: str) -> Sequence[int]:
        return array("i", self._words.joined(text.split()))

    def _encode_word(self, word: str) -> list[int]:
        pieces = self._bpe.apply([word])[0].split(" ")
        return self._look_up(pieces, CONTINUATION)

    def _decode(self, ids: list[int]) -> str:
        spaced = "".join(f"{self.vocabulary.symbols[index]} " for index in ids)
        return spaced.replace(f"{CONTINUATION} ", "").rstrip(" ")


def _check_bpe_codes(codes: Path) -> None:
    """fastBPE crashes on some malformed lines and takes others in silence."""
    lines = codes.read_bytes().removesuffix(b"\n").split(b"\n")
    seen = set()
    for number, line in enumerate(lines, 1):
        merge = _MERGE_LINE.fullmatch(line)
        if not merge:
            raise LptError(
                f"{codes}, line {number}: expected '<piece> <piece> <count>', as `fast learnbpe` writes, "
                f"found {line[:60].decode(errors='replace')!r}."
            )
        merged_piece = merge[1] + merge[2]
        if merged_piece in seen:
            raise LptError(f"{codes}, line {number}: an earlier line makes the same piece. Remove this one.")
        seen.add(merged_piece)
