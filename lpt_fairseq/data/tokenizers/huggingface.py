"""A Hugging Face tokenizer.json, with its ids put in fairseq's order."""

import json
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import tokenizers

from lpt_fairseq.data.tokenizers.base import Tokenizer, WordCache
from lpt_fairseq.data.tokenizers.id_order import IdOrder, write_dictionary
from lpt_fairseq.data.vocabulary import Vocabulary, is_turn_token
from lpt_fairseq.files import read_json, replacing

_SPACE_AFTER_WORD = re.compile(r" (?<=\S )")


class HuggingFaceTokenizer(Tokenizer):
    def __init__(self, vocabulary: Vocabulary, folder: Path) -> None:
        super().__init__(vocabulary)
        self._order = IdOrder(folder, len(vocabulary))
        self._file = folder / "tokenizer.json"
        spec = read_json(self._file)
        specials = {token["id"]: token["content"] for token in spec["added_tokens"] if token["special"]}
        turn_ids = set()
        if self._order.is_for_decoder:
            turn_ids = {hf_id for hf_id, text in specials.items() if is_turn_token(text)}
        self._specials = tuple(specials.values())
        self._turn_tokens = tuple(specials[hf_id] for hf_id in turn_ids)
        spec = _with_specials_as_text(spec, self._order.special_ids | turn_ids)
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec))
        self._tokenizer.encode_special_tokens = True

        self._can_cache_words = _encodes_words_independently(spec)
        # A text's first word has no space before it, which can change its tokens.
        self._first_words = WordCache(self._encode_uncached)
        self._later_words = WordCache(lambda word: self._encode_uncached(f" {word}"))

    def indices_of(self, hf_ids: Iterable[int]) -> list[int]:
        return self._order.indices_of(hf_ids)

    def _encode_text(self, text: str) -> Sequence[int]:
        if self._turn_tokens and text.startswith(self._specials) and self._is_rendered_chat(text):
            return self._encode_rendered_chat(text)
        return super()._encode_text(text)

    def _is_rendered_chat(self, text: str) -> bool:
        """Whether a template has made it: it opens and closes with special tokens, and has turns."""
        return text.rstrip().endswith(self._specials) and any(token in text for token in self._turn_tokens)

    def _encode_rendered_chat(self, text: str) -> list[int]:
        """Less the tokens at its ends that an example's frame brings back."""
        tokenizer = self._as_published
        indices = self.indices_of(tokenizer.encode(text, add_special_tokens=False).ids)
        if indices[:1] == self.indices_of(tokenizer.encode("").ids[:1]):
            del indices[0]
        return indices[:-1] if indices[-1:] == [Vocabulary.eos] else indices

    @cached_property
    def _as_published(self) -> tokenizers.Tokenizer:
        tokenizer = tokenizers.Tokenizer.from_file(str(self._file))
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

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
