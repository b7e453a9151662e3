"""A sentencepiece model as a tokenizer, and learning one from text."""

import re
from collections.abc import Iterable
from pathlib import Path

import sentencepiece

from lpt_fairseq.data.tokenizers.base import PieceTokenizer
from lpt_fairseq.data.vocabulary import MASK, SPECIALS, Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import replacing

SENTENCEPIECE = "sentencepiece.bpe.model"
TRAINING_CHARACTERS = 50_000_000  # sentencepiece holds all of its training text in memory

# The trainer skips long lines, so it gets up to 1,000 characters at a time, cut between words if possible.
_TRAINING_LINE = re.compile(r"\S.{0,999}(?!\S)|\S{1,1000}")


class SentencePieceTokenizer(PieceTokenizer):
    def __init__(self, vocabulary: Vocabulary, model_file: Path) -> None:
        super().__init__(vocabulary)
        self._model = _read_model(model_file)

    def _encode(self, text: str) -> list[int]:
        return self._look_up(self._model.encode_as_pieces(text))

    def _decode(self, ids: list[int]) -> str:
        return self._model.decode_pieces([self.vocabulary.symbols[index] for index in ids])


def write_sentencepiece_tokenizer(folder: Path, model_file: Path, dict_txt: Path | None = None) -> None:
    """Without `dict_txt`, the dictionary is the model's pieces, less its own special tokens."""
    model = _read_model(model_file)
    vocabulary = Vocabulary.read(dict_txt) if dict_txt else _vocabulary_of(model)
    vocabulary.write(folder / "dict.txt")
    with replacing(folder / SENTENCEPIECE) as partial:
        partial.write_bytes(model_file.read_bytes())


def train_sentencepiece(folder: Path, texts: Iterable[str], vocab_size: int) -> None:
    """Learn BPE from the start of `texts`. `vocab_size` counts the specials; little text gives fewer."""
    lines = []
    characters = 0
    for text in texts:
        lines += _TRAINING_LINE.findall(text)
        characters += len(text)
        if characters > TRAINING_CHARACTERS:
            break
    with replacing(folder / SENTENCEPIECE) as partial, partial.open("wb") as file:
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(lines),
                model_writer=file,
                model_type="bpe",
                vocab_size=vocab_size - 2,  # it has no <pad> and no <mask>
                hard_vocab_limit=False,
                character_coverage=0.9999,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            reason = str(error).rpartition("] ")[2]  # after the place in sentencepiece's source
            raise LptError(
                f"sentencepiece can't learn {vocab_size} pieces from this text. Give it more text, or a "
                f"vocabulary larger than the text's alphabet. It said: {reason}"
            ) from None
    write_sentencepiece_tokenizer(folder, folder / SENTENCEPIECE)


def _read_model(model_file: Path) -> sentencepiece.SentencePieceProcessor:
    model = sentencepiece.SentencePieceProcessor()
    try:
        model.load_from_serialized_proto(model_file.read_bytes())
    except (OSError, RuntimeError, ValueError):
        raise LptError(f"{model_file} is no sentencepiece model. Name spm_train's .model file.") from None
    return model


def _vocabulary_of(model: sentencepiece.SentencePieceProcessor) -> Vocabulary:
    symbols = list(SPECIALS)
    for piece_id in range(len(model)):
        if model.is_control(piece_id) or model.is_unknown(piece_id):
            continue
        piece = model.id_to_piece(piece_id)
        if piece in SPECIALS or piece == MASK:
            continue
        if "\r" in piece or "\n" in piece:  # dict.txt has a line for each symbol
            continue
        symbols.append(piece)
    return Vocabulary(symbols)
