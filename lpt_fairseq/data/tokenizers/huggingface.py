"""A Hugging Face tokenizer.json, with its ids put in fairseq's order."""

import json
import re
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from lpt_fairseq.data.tokenizers.base import Tokenizer, WordCache
from lpt_fairseq.data.vocabulary import MASK, SPECIALS, Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json, replacing, write_json

FORMAT = 1
ROLES = ("bos", "pad", "eos", "unk")  # in fairseq's order

_SPACE_AFTER_WORD = re.compile(r" (?<=\S )")


class HuggingFaceTokenizer(Tokenizer):
    def __init__(self, vocabulary: Vocabulary, folder: Path) -> None:
        super().__init__(vocabulary)
        id_of_role = read_json(folder / "special_tokens.json", FORMAT)
        special_ids = {id_of_role[role] for role in (*ROLES, "mask")}
        spec = _with_specials_as_text(read_json(folder / "tokenizer.json"), special_ids)
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec))
        self._tokenizer.encode_special_tokens = True

        self._hf_id_of_index = fairseq_order(id_of_role, len(vocabulary))
        self._index_of_hf_id = np.argsort(self._hf_id_of_index).tolist()
        for hf_id in special_ids:  # in case the tokenizer still produces one from text
            self._index_of_hf_id[hf_id] = Vocabulary.unk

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
        hf_ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        return [self._index_of_hf_id[hf_id] for hf_id in hf_ids]

    def _decode(self, ids: list[int]) -> str:
        hf_ids = [self._hf_id_of_index[index] for index in ids]
        return self._tokenizer.decode(hf_ids, skip_special_tokens=False)


def _with_specials_as_text(spec: dict[str, Any], special_ids: set[int]) -> dict[str, Any]:
    """Change a tokenizer.json so that it reads the five special tokens as ordinary text.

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


def fairseq_order(special_ids: Mapping[str, int], size: int) -> list[int]:
    """The Hugging Face id at each fairseq index: the four specials, then all others in their order.

    For BERT that is [101, 0, 102, 100, 1, 2, 3, ...].
    """
    first = [special_ids[role] for role in ROLES]
    return first + [hf_id for hf_id in range(size) if hf_id not in first]


def write_huggingface_tokenizer(
    folder: Path, tokenizer: tokenizers.Tokenizer, special_ids: Mapping[str, int], size: int
) -> None:
    """`size` is the number of rows of the model's embedding, which may be more than there are tokens."""
    special_ids = {role: special_ids[role] for role in (*ROLES, "mask")}
    if len(set(special_ids.values())) != len(special_ids):
        raise LptError(f"The model's five special tokens must differ, and their ids are {special_ids}.")
    token_of_id = {hf_id: token for token, hf_id in tokenizer.get_vocab().items()}
    if max(token_of_id) >= size:
        raise LptError(
            f"The tokenizer has {max(token_of_id) + 1} tokens and the model only {size} embeddings. "
            "Call resize_token_embeddings on the model, and save it again."
        )
    _fairseq_vocabulary(token_of_id, special_ids, size).write(folder / "dict.txt")
    write_json(folder / "special_tokens.json", {"format": FORMAT, **special_ids})
    with replacing(folder / "tokenizer.json") as partial:
        partial.write_bytes(tokenizer.to_str().encode())


def _fairseq_vocabulary(token_of_id: dict[int, str], special_ids: Mapping[str, int], size: int) -> Vocabulary:
    """A distinct symbol for each row of the embedding. A missing or repeated token gets `<id>` appended."""
    symbols = list(SPECIALS)
    taken = {*SPECIALS, MASK}
    for hf_id in fairseq_order(special_ids, size)[len(SPECIALS) :]:
        symbol = re.sub(r"\s", "\u2423", token_of_id.get(hf_id, ""))  # dict.txt is split at white space
        while not symbol or symbol in taken:
            symbol += f"<{hf_id}>"
        taken.add(symbol)
        symbols.append(MASK if hf_id == special_ids["mask"] else symbol)
    return Vocabulary(symbols)
