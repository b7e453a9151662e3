"""Text to fairseq's indices and back, for Hugging Face, sentencepiece and fastBPE tokenizers.

A tokenizer is a folder with dict.txt and one of: special_tokens.json with tokenizer.json or
transformers_tokenizer.zip, sentencepiece.bpe.model, or bpecodes.
With every kind, a `<mask>` or `<s>` in a text stays text.
"""

from pathlib import Path

from lpt_fairseq.data.tokenizers.base import Tokenizer, without_surrogates
from lpt_fairseq.data.tokenizers.fast_bpe import FastBpeTokenizer
from lpt_fairseq.data.tokenizers.huggingface import HuggingFaceTokenizer, write_huggingface_tokenizer
from lpt_fairseq.data.tokenizers.id_order import fairseq_order
from lpt_fairseq.data.tokenizers.own_class import ARCHIVE, OwnClassTokenizer
from lpt_fairseq.data.tokenizers.sentence_piece import (
    SENTENCEPIECE,
    SentencePieceTokenizer,
    train_sentencepiece,
    write_sentencepiece_tokenizer,
)
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError

__all__ = [
    "SENTENCEPIECE",
    "Tokenizer",
    "fairseq_order",
    "has_tokenizer",
    "load_tokenizer",
    "train_sentencepiece",
    "without_surrogates",
    "write_huggingface_tokenizer",
    "write_sentencepiece_tokenizer",
]


def has_tokenizer(folder: Path) -> bool:
    kinds = ("special_tokens.json", SENTENCEPIECE, "bpecodes")
    return (folder / "dict.txt").is_file() and any((folder / name).is_file() for name in kinds)


def load_tokenizer(folder: Path) -> Tokenizer:
    vocabulary = Vocabulary.read(folder / "dict.txt")
    if (folder / ARCHIVE).is_file():
        return OwnClassTokenizer(vocabulary, folder)
    if (folder / "special_tokens.json").is_file():
        return HuggingFaceTokenizer(vocabulary, folder)
    if (folder / SENTENCEPIECE).is_file():
        return SentencePieceTokenizer(vocabulary, folder / SENTENCEPIECE)
    if (folder / "bpecodes").is_file():
        return FastBpeTokenizer(vocabulary, folder / "bpecodes")
    raise LptError(
        f"{folder} has no tokenizer (tokenizer.json, {SENTENCEPIECE} or bpecodes), so it can't read text. "
        "Import the model again with its tokenizer beside it."
    )
