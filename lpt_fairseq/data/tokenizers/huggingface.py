"""A Hugging Face tokenizer.json, with its ids put in fairseq's order."""

import json
import re
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers

from lpt_fairseq.data.tokenizers.base import Tokenizer, WordCache
from lpt_fairseq.data.tokenizers.id_order import IdOrder, write_dictionary
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.files import read_json, replacing

_SPACE_AFTER_WORD = re.compile(r" (?<=\S )")


class HuggingFaceTokenizer(Tokenizer):
    def __init__(self, vocabulary: Vocabulary, folder: Path) -> None:
        super().__init__(vocabulary)
        self._order = IdOrder(folder, len(vocabulary))
        spec = _with_specials_as_text(read_json(folder / "tokenizer.json"), self._order.special_ids)
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec))
        self._tokenizer.encode_special_tokens = True

        self._can_cache_words = _encodes_words_independently(spec)
        # A text's first word has no space before it, which can change its tokens.
        self._first_words = WordCache(self._encode_uncached)
        self._later_words = WordCache(lambda word: self._encode_uncached(f" {word}"))

    def _encode(self, text: str) -> Sequence[int]:
        if not self._can_cache_words:
            return self._encode_uncached(text)
        first, *later = _SPACE_AFTER_WORD.split(text)
        return array("i", self._first_words[first] + self._later_words.joined(later))

    def _encode_uncached(self, text: str) -> list[int]:
        return self._order.indices_of_text(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _decode(self, ids: list[int]) -> str:
        hf_ids = [self._order.hf_ids[index] for index in ids]
        return self._tokenizer.decode(hf_ids, skip_special_tokens=False)


def _with_specials_as_text(spec: dict[str, Any], special_ids: set[int]) -> dict[str, Any]:
    """Change a tokenizer.json so that it reads the special tokens as ordinary text.

    Other added tokens are still matched. Truncation, padding and BPE dropout are turned off.
    """
    spec.update(truncation=None, padding=None)
    for token in spec["added_tokens"]:
        token["special"] = token["id"] in special_ids
    model = spec["model"]
    if model.get("dropout"):
        model["dropout"] = None
    if isinstance(model["vocab"], list):
        # A Unigram model, such as XLM-R's, has the specials among its own [piece, score] pairs.
        # No word holds a space, so a piece that ends in one is never matched.
        among_pieces = {hf_id for hf_id in special_ids if hf_id < len(model["vocab"])}
        for hf_id in among_pieces:
            model["vocab"][hf_id][0] += " "
        spec["added_tokens"] = [token for token in spec["added_tokens"] if token["id"] not in among_pieces]
    return spec


def _encodes_words_independently(spec: dict[str, Any]) -> bool:
    """Whether a word's tokens are sure to be the same alone as in a text, as with RoBERTa and BERT."""
    pre_tokenizer = spec["pre_tokenizer"] or {}
    normalizer = spec["normalizer"] or {}
    kinds = (pre_tokenizer.get("type"), normalizer.get("type"))
    like_roberta = kinds == ("ByteLevel", None) and pre_tokenizer.get("use_regex", True)
    like_bert = kinds == ("BertPreTokenizer", "BertNormalizer")
    for token in spec["added_tokens"]:
        if token["special"]:
            continue
        if token["rstrip"] or re.search(r"\s", token["content"]):  # it can reach into the next word
            return False
    return like_roberta or like_bert


def write_huggingface_tokenizer(
    folder: Path, tokenizer: tokenizers.Tokenizer, special_ids: Mapping[str, int], size: int
) -> None:
    """`size` is the number of rows of the model's embedding, which may be more than there are tokens."""
    write_dictionary(folder, tokenizer.get_vocab(), special_ids, size)
    with replacing(folder / "tokenizer.json") as partial:
        partial.write_bytes(tokenizer.to_str().encode())
