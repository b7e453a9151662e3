"""Text to fairseq's indices and back, for Hugging Face, sentencepiece and fastBPE tokenizers.

A tokenizer is a folder with dict.txt and one of: tokenizer.json with special_tokens.json,
sentencepiece.bpe.model, or bpecodes. With every kind, a `<mask>` or `<s>` in a text stays text.
"""

import json
import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import tokenizers

from lpt_fairseq.data.vocabulary import MASK, SPECIALS, Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json, replacing, write_json

FORMAT = 1
ROLES = ("bos", "pad", "eos", "unk")  # in fairseq's order
SENTENCEPIECE = "sentencepiece.bpe.model"
CACHED_WORDS = 500_000  # about 80 MB
TRAINING_CHARACTERS = 50_000_000  # sentencepiece holds all of its training text in memory

_SURROGATE = re.compile("[\ud800-\udfff]")
_SPACE_AFTER_WORD = re.compile(r" (?<=\S )")
# Tokenizers take hundreds of bytes a character, so a book goes in by stretches, cut between words.
_STRETCH = re.compile(r".{1,250000}(?:\Z|(?<=\S)(?= ))|.{1,250000}", re.DOTALL)


def without_surrogates(text: str) -> str:
    """Half of a surrogate pair, which no tokenizer takes, becomes U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


class Tokenizer(ABC):
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    def encode(self, texts: Iterable[str]) -> list[np.ndarray]:
        """Each text's indices, without `<s>` and `</s>`."""
        encoded = []
        for text in texts:
            ids = array("i")
            for stretch in _STRETCH.findall(without_surrogates(text)):
                ids.extend(self._encode(stretch))
            encoded.append(np.array(ids, np.int64))
        return encoded

    def encode_words(self, words: Iterable[str]) -> list[np.ndarray]:
        """Each word's indices as in the middle of a sentence. There is at least one a word."""
        return [
            ids if len(ids) else np.array([Vocabulary.unk])
            for ids in self.encode(f" {word}" for word in words)
        ]

    def decode(self, ids: Iterable[int]) -> str:
        return self._decode(
            [int(index) for index in ids if index not in (Vocabulary.bos, Vocabulary.pad, Vocabulary.eos)]
        )

    @abstractmethod
    def _encode(self, text: str) -> Sequence[int]: ...

    @abstractmethod
    def _decode(self, ids: list[int]) -> str: ...


class _WordCache(dict[str, bytes]):
    """Indices by word. A few words make up most of any text, and a look-up is far cheaper than BPE."""

    def __init__(self, encode: Callable[[str], Sequence[int]]) -> None:
        self._encode = encode

    def __missing__(self, word: str) -> bytes:
        ids = array("i", self._encode(word)).tobytes()
        if len(self) >= CACHED_WORDS:
            self.clear()
        if len(word) <= 40:  # longer ones seldom come again
            self[word] = ids
        return ids

    def joined(self, words: Iterable[str]) -> bytes:
        return b"".join(map(self.__getitem__, words))


class _HuggingFace(Tokenizer):
    def __init__(self, vocabulary: Vocabulary, folder: Path) -> None:
        super().__init__(vocabulary)
        special_ids = read_json(folder / "special_tokens.json", FORMAT)
        specials = {special_ids[role] for role in (*ROLES, "mask")}
        spec = _with_specials_as_text(read_json(folder / "tokenizer.json"), specials)
        self._tokenizer = tokenizers.Tokenizer.from_str(json.dumps(spec))
        self._tokenizer.encode_special_tokens = True
        self._order = fairseq_order(special_ids, len(vocabulary))
        self._index = np.argsort(self._order).tolist()
        for special in specials:  # should a tokenizer still produce one from text
            self._index[special] = Vocabulary.unk
        self._by_word = _ignores_neighbours(spec)
        self._first_words = _WordCache(self._encode_whole)
        self._later_words = _WordCache(lambda word: self._encode_whole(f" {word}"))

    def _encode(self, text: str) -> Sequence[int]:
        if not self._by_word:
            return self._encode_whole(text)
        first, *later = _SPACE_AFTER_WORD.split(text)
        return array("i", self._first_words[first] + self._later_words.joined(later))

    def _encode_whole(self, text: str) -> list[int]:
        return [self._index[token] for token in self._tokenizer.encode(text, add_special_tokens=False).ids]

    def _decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode([self._order[index] for index in ids], skip_special_tokens=False)


def _with_specials_as_text(spec: dict[str, Any], specials: set[int]) -> dict[str, Any]:
    """A tokenizer.json that matches every added token but the five specials, and never cuts or pads."""
    spec.update(truncation=None, padding=None)
    for token in spec["added_tokens"]:
        token["special"] = token["id"] in specials
    model = spec["model"]
    if model.get("dropout"):
        model["dropout"] = None
    if isinstance(model["vocab"], list):
        # A Unigram model, such as XLM-R's, has the specials among its own pieces. No word holds a space.
        own = {special for special in specials if special < len(model["vocab"])}
        for special in own:
            model["vocab"][special][0] += " "
        spec["added_tokens"] = [token for token in spec["added_tokens"] if token["id"] not in own]
    return spec


def _ignores_neighbours(spec: dict[str, Any]) -> bool:
    """Whether a word's tokens are sure to be the same alone as in a text, as with RoBERTa and BERT."""
    splitter, normalizer = spec["pre_tokenizer"] or {}, spec["normalizer"] or {}
    kinds = splitter.get("type"), normalizer.get("type")
    roberta = kinds == ("ByteLevel", None) and splitter.get("use_regex", True)
    bert = kinds == ("BertPreTokenizer", "BertNormalizer")
    spans_words = any(
        token["rstrip"] or re.search(r"\s", token["content"])
        for token in spec["added_tokens"]
        if not token["special"]
    )
    return (roberta or bert) and not spans_words


class _Pieces(Tokenizer):
    """A tokenizer whose pieces are looked up in dict.txt, as fairseq-preprocess does."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__(vocabulary)
        self._index = {symbol: index for index, symbol in enumerate(vocabulary.symbols)}

    def _look_up(self, pieces: Iterable[str], joiner: str = "") -> list[int]:
        """`joiner` ends a piece in the middle of a word. A piece that reads as a special is spelled out."""
        ids = []
        for piece in pieces:
            if piece in SPECIALS or piece == MASK:
                ids += self._look_up([*(letter + joiner for letter in piece[:-1]), piece[-1]])
            else:
                ids.append(self._index.get(piece, Vocabulary.unk))
        return ids


class _SentencePiece(_Pieces):
    def __init__(self, vocabulary: Vocabulary, model_file: Path) -> None:
        super().__init__(vocabulary)
        self._model = _read_sentencepiece(model_file)

    def _encode(self, text: str) -> list[int]:
        return self._look_up(self._model.encode_as_pieces(text))

    def _decode(self, ids: list[int]) -> str:
        return self._model.decode_pieces([self.vocabulary.symbols[index] for index in ids])


class _FastBpe(_Pieces):
    def __init__(self, vocabulary: Vocabulary, codes: Path) -> None:
        super().__init__(vocabulary)
        _check_bpe_codes(codes)
        try:
            import fastBPE
        except ImportError:
            raise LptError(
                f"{codes} needs fastBPE: pip install Cython wheel && pip install --no-build-isolation fastBPE"
            ) from None
        bpe = fastBPE.fastBPE(str(codes))
        self._words = _WordCache(lambda word: self._look_up(bpe.apply([word])[0].split(" "), "@@"))

    def _encode(self, text: str) -> Sequence[int]:
        return array("i", self._words.joined(text.split()))

    def _decode(self, ids: list[int]) -> str:
        return "".join(f"{self.vocabulary.symbols[index]} " for index in ids).replace("@@ ", "").rstrip(" ")


def _check_bpe_codes(codes: Path) -> None:
    """fastBPE crashes on some malformed lines and takes others in silence."""
    seen = set()
    for number, line in enumerate(codes.read_bytes().removesuffix(b"\n").split(b"\n"), 1):
        merge = re.fullmatch(rb"(?!\xef\xbb\xbf)([^ ]+) ([^ ]+) \d+\r?", line)
        if not merge:
            raise LptError(
                f"{codes}, line {number}: expected '<piece> <piece> <count>', as `fast learnbpe` writes, "
                f"found {line[:60].decode(errors='replace')!r}."
            )
        if (merged := merge[1] + merge[2]) in seen:
            raise LptError(f"{codes}, line {number}: an earlier line makes the same piece. Remove this one.")
        seen.add(merged)


def _read_sentencepiece(model_file: Path) -> sentencepiece.SentencePieceProcessor:
    model = sentencepiece.SentencePieceProcessor()
    try:
        model.load_from_serialized_proto(model_file.read_bytes())
    except (OSError, RuntimeError, ValueError):
        raise LptError(f"{model_file} is no sentencepiece model. Name spm_train's .model file.") from None
    return model


def has_tokenizer(folder: Path) -> bool:
    kinds = ("special_tokens.json", SENTENCEPIECE, "bpecodes")
    return (folder / "dict.txt").is_file() and any((folder / name).is_file() for name in kinds)


def load_tokenizer(folder: Path) -> Tokenizer:
    vocabulary = Vocabulary.read(folder / "dict.txt")
    if (folder / "special_tokens.json").is_file():
        return _HuggingFace(vocabulary, folder)
    if (folder / SENTENCEPIECE).is_file():
        return _SentencePiece(vocabulary, folder / SENTENCEPIECE)
    if (folder / "bpecodes").is_file():
        return _FastBpe(vocabulary, folder / "bpecodes")
    raise LptError(
        f"{folder} has no tokenizer (tokenizer.json, {SENTENCEPIECE} or bpecodes), so it can't read text. "
        "Import the model again with its tokenizer beside it."
    )


def fairseq_order(special_ids: Mapping[str, int], size: int) -> list[int]:
    """The Hugging Face id at each fairseq index: the four specials, then all others in their order."""
    first = [special_ids[role] for role in ROLES]
    return first + [token for token in range(size) if token not in first]


def write_huggingface_tokenizer(
    folder: Path, tokenizer: tokenizers.Tokenizer, special_ids: Mapping[str, int], size: int
) -> None:
    """`size` is the number of rows of the model's embedding, which may be more than there are tokens."""
    special_ids = {role: special_ids[role] for role in (*ROLES, "mask")}
    if len(set(special_ids.values())) != len(special_ids):
        raise LptError(f"The model's five special tokens must differ, and their ids are {special_ids}.")
    tokens = {token: symbol for symbol, token in tokenizer.get_vocab().items()}
    if max(tokens) >= size:
        raise LptError(
            f"The tokenizer has {max(tokens) + 1} tokens and the model only {size} embeddings. "
            "Call resize_token_embeddings on the model, and save it again."
        )
    symbols, taken = list(SPECIALS), {*SPECIALS, MASK}
    for token in fairseq_order(special_ids, size)[len(SPECIALS) :]:
        symbol = re.sub(r"\s", "\u2423", tokens.get(token, ""))  # dict.txt is split at white space
        while not symbol or symbol in taken:
            symbol += f"<{token}>"
        taken.add(symbol)
        symbols.append(MASK if token == special_ids["mask"] else symbol)
    Vocabulary(symbols).write(folder / "dict.txt")
    write_json(folder / "special_tokens.json", {"format": FORMAT, **special_ids})
    with replacing(folder / "tokenizer.json") as partial:
        partial.write_bytes(tokenizer.to_str().encode())


def write_sentencepiece_tokenizer(folder: Path, model_file: Path, dict_txt: Path | None = None) -> None:
    """Without `dict_txt`, the dictionary is the model's pieces, less its own special tokens."""
    model = _read_sentencepiece(model_file)
    if dict_txt:
        vocabulary = Vocabulary.read(dict_txt)
    else:
        plain = [i for i in range(len(model)) if not (model.is_control(i) or model.is_unknown(i))]
        pieces = [piece for piece in model.id_to_piece(plain) if piece not in (*SPECIALS, MASK)]
        vocabulary = Vocabulary([*SPECIALS, *(piece for piece in pieces if not re.search("[\r\n]", piece))])
    vocabulary.write(folder / "dict.txt")
    with replacing(folder / SENTENCEPIECE) as partial:
        partial.write_bytes(model_file.read_bytes())


def train_sentencepiece(folder: Path, texts: Iterable[str], vocab_size: int) -> None:
    """Learn BPE from the start of `texts`. `vocab_size` counts the specials; little text gives fewer."""
    sentences, characters = [], 0
    for text in texts:
        sentences += re.findall(r"\S.{0,999}(?!\S)|\S{1,1000}", text)  # sentencepiece skips long lines
        if (characters := characters + len(text)) > TRAINING_CHARACTERS:
            break
    with replacing(folder / SENTENCEPIECE) as partial, partial.open("wb") as file:
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(sentences),
                model_writer=file,
                model_type="bpe",
                vocab_size=vocab_size - 2,  # it has no <pad> and no <mask>
                hard_vocab_limit=False,
                character_coverage=0.9999,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            raise LptError(
                f"sentencepiece can't learn {vocab_size} pieces from this text. Give it more text, or a "
                f"vocabulary larger than the text's alphabet. It said: {str(error).rpartition('] ')[2]}"
            ) from None
    write_sentencepiece_tokenizer(folder, folder / SENTENCEPIECE)
