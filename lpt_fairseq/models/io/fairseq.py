"""Reading a fairseq RoBERTa: a hub folder, a save directory, or one checkpoint."""

import shutil
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from lpt_fairseq.data.stream import tokenizer_files
from lpt_fairseq.data.tokenizers import load_tokenizer
from lpt_fairseq.data.tokenizers.huggingface import write_huggingface_tokenizer
from lpt_fairseq.data.tokenizers.sentence_piece import write_sentencepiece_tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.io.config import read_settings
from lpt_fairseq.models.io.source import gpt2_files, holds_gpt2_ids
from lpt_fairseq.models.store import read_checkpoint

CHECKPOINTS = ("model.pt", "checkpoint_best.pt", "checkpoint_last.pt")
SENTENCEPIECE_NAMES = ("*.model",)
FASTBPE_NAMES = ("bpe.codes", "codes", "code")


def read_fairseq(path: Path, scratch: Path) -> tuple[Description, Weights]:
    """The model, with its tokenizer inside its description. `scratch` is an empty folder to work in."""
    checkpoint = checkpoint_in(path)
    description, weights = read_checkpoint(checkpoint)
    folder = checkpoint.parent
    if "dict.txt" not in description.files:
        raise LptError(f"{checkpoint} has no dict.txt beside it. Copy it there from the model's data-bin.")
    description.write_files(scratch)
    vocabulary = Vocabulary.read(scratch / "dict.txt")
    if len(vocabulary) != description.vocabulary_size:
        raise LptError(
            f"{folder / 'dict.txt'} gives {len(vocabulary)} tokens, but {checkpoint.name} embeds "
            f"{description.vocabulary_size}. Use the dictionary that the model was trained with."
        )
    if len(description.files) == 1:  # dict.txt alone
        _find_tokenizer(folder, scratch, vocabulary)
    load_tokenizer(scratch)  # a damaged tokenizer should fail now, not when a corpus is prepared
    return replace(description, files=tokenizer_files(scratch)), weights


def checkpoint_in(path: Path) -> Path:
    checkpoint = path if path.is_file() else _first_match(path, CHECKPOINTS)
    if checkpoint is None:
        raise LptError(
            f"{path} holds no model: neither Hugging Face's config.json, nor one of {', '.join(CHECKPOINTS)}."
        )
    return checkpoint


def _find_tokenizer(folder: Path, out: Path, vocabulary: Vocabulary) -> None:
    """A fairseq checkpoint doesn't name its tokenizer, whose files go by many names."""
    sentencepiece_model = _first_match(folder, SENTENCEPIECE_NAMES)
    bpe_codes = _first_match(folder, FASTBPE_NAMES)
    if sentencepiece_model is not None:
        write_sentencepiece_tokenizer(out, sentencepiece_model, out / "dict.txt")
    elif bpe_codes is not None:
        shutil.copyfile(bpe_codes, out / "bpecodes")
    elif holds_gpt2_ids(vocabulary):
        _write_gpt2_tokenizer(folder, out, vocabulary)
    else:
        raise LptError(
            f"{folder} holds no tokenizer. Put it beside dict.txt: sentencepiece.bpe.model for "
            "sentencepiece, bpecodes for fastBPE, or encoder.json and vocab.bpe for GPT-2 BPE."
        )


def _write_gpt2_tokenizer(folder: Path, out: Path, vocabulary: Vocabulary) -> None:
    """Write a tokenizer that goes from text straight to fairseq's indices.

    fairseq takes two steps: GPT-2's BPE turns text into ids, and dict.txt lists those ids as its symbols.
    """
    encoder, merges = gpt2_files(folder)
    token_of_symbol = {str(gpt2_id): token for token, gpt2_id in read_settings(encoder).items()}
    absent = token_of_symbol.keys() - set(vocabulary.symbols)
    if absent:
        raise LptError(
            f"{folder / 'dict.txt'} lacks {len(absent)} of the {len(token_of_symbol)} ids of its GPT-2 BPE. "
            "If the model has a BPE of its own, put that encoder.json and vocab.bpe beside it. "
            "A dictionary that covers only part of its BPE is not supported."
        )
    indices = {token_of_symbol.get(symbol, symbol): index for index, symbol in enumerate(vocabulary.symbols)}
    try:
        _, merge_pairs = models.BPE.read_file(str(encoder), str(merges))
        tokenizer = Tokenizer(models.BPE(indices, merge_pairs))
    except Exception as error:  # `tokenizers` raises nothing narrower
        raise LptError(f"{merges} doesn't fit {encoder}: {error}") from error
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    special_ids = {
        "bos": Vocabulary.bos,
        "pad": Vocabulary.pad,
        "eos": Vocabulary.eos,
        "unk": Vocabulary.unk,
        "mask": vocabulary.mask,
    }
    tokenizer.add_special_tokens([vocabulary.symbols[index] for index in special_ids.values()])
    write_huggingface_tokenizer(out, tokenizer, special_ids, len(vocabulary))
    vocabulary.write(out / "dict.txt")  # as it was spelled, so that the user's data-bins still match


def _first_match(folder: Path, patterns: tuple[str, ...]) -> Path | None:
    for pattern in patterns:
        for path in sorted(folder.glob(pattern)):
            if path.is_file():
                return path
    return None
