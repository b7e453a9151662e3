"""Reading a Hugging Face folder into our own encoder: a RoBERTa, XLM-R or BERT masked LM."""

import shutil
from pathlib import Path
from typing import Any

from lpt_fairseq.data.tokenizers.id_order import fairseq_order
from lpt_fairseq.data.vocabulary import MASK, Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import write_json
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.convert import tokenizer_in
from lpt_fairseq.models.convert.config import family_of, model_type, read_sizes
from lpt_fairseq.models.convert.describe import describe, original_files
from lpt_fairseq.models.convert.source import read_settings, side_files
from lpt_fairseq.models.convert.weight_files import read_weights
from lpt_fairseq.models.convert.weights import FAMILIES, Family, check_complete, has_tied_head, to_fairseq
from lpt_fairseq.models.description import Description

OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


def fits_our_encoder(folder: Path) -> bool:
    config = read_settings(folder / "config.json")
    family = family_of(config)
    return family is not None and has_tied_head(_read_weights(folder, family), family, config)


def read_huggingface(folder: Path, scratch: Path) -> tuple[Description, Weights]:
    """The model in fairseq's form. Its dictionary and tokenizer are written into `scratch`."""
    config = read_settings(folder / "config.json")
    kind = model_type(config)
    family = FAMILIES[kind]
    sizes = read_sizes(config, family, folder)
    hf_weights = {name: tensor.float() for name, tensor in _read_weights(folder, family).items()}
    check_complete(hf_weights, family, config, folder)

    embedding_rows = len(hf_weights[family.embedding("word")])
    hf_ids = _write_tokenizer(folder, kind, scratch, embedding_rows)
    pad_id = config.get("pad_token_id", Vocabulary.pad)
    fairseq_weights, spare = to_fairseq(hf_weights, family, sizes.layers, hf_ids, pad_id)
    # What `lpt export` needs to restore the model's original form.
    origin: dict[str, Any] = {
        "config": config | {"model_type": kind},
        "spare": spare,
        "tokenizer": original_files(folder),
    }
    return describe(sizes, scratch, origin), fairseq_weights


def _write_tokenizer(folder: Path, kind: str, out: Path, embedding_rows: int) -> list[int]:
    """Returns the Hugging Face id at each fairseq index."""
    # BERTweet and its kin keep fairseq's own files, under other names. Those serve until tokens are added.
    has_fast_bpe = (folder / "bpe.codes").exists() and (folder / "vocab.txt").exists()
    if has_fast_bpe:
        vocabulary = Vocabulary.read(folder / "vocab.txt")
        if len(vocabulary) == embedding_rows:
            shutil.copyfile(folder / "vocab.txt", out / "dict.txt")
            shutil.copyfile(folder / "bpe.codes", out / "bpecodes")
            return list(range(embedding_rows))
        folder = _with_mask_listed(folder, vocabulary.mask, out / "listed")
    tokenizer = tokenizer_in.read_tokenizer(folder, kind)
    special_ids = tokenizer_in.special_ids_of(tokenizer, "mlm", folder)
    if len(set(special_ids.values())) < len(special_ids):
        raise LptError(f"{folder}: the five special tokens must differ, and their ids are {special_ids}.")
    tokenizer_in.write_tokenizer(tokenizer, special_ids, embedding_rows, folder, out)
    return fairseq_order(special_ids, embedding_rows)


def _with_mask_listed(folder: Path, mask_id: int, copy: Path) -> Path:
    """If added_tokens.json lacks BERTweet's mask, `transformers` gives it the id of an added token."""
    copy.mkdir()
    for name in ("config.json", *side_files(folder)):
        shutil.copyfile(folder / name, copy / Path(name).name)
    write_json(copy / "added_tokens.json", {MASK: mask_id} | read_settings(folder / "added_tokens.json"))
    return copy


def _read_weights(folder: Path, family: Family) -> Weights:
    weights = {}
    for name, tensor in read_weights(folder).items():
        for old, new in OLD_NAMES.items():
            name = name.replace(old, new)
        weights[name] = tensor
    # Of two tied tensors, a file may hold either.
    tied = {
        f"{family.lm_head}.bias": f"{family.lm_head}.decoder.bias",
        family.embedding("word"): f"{family.lm_head}.decoder.weight",
    }
    for name, twin in tied.items():
        if twin in weights:
            weights.setdefault(name, weights[twin])
    return weights
