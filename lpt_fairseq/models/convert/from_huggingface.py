"""Reading a Hugging Face folder that holds a RoBERTa, XLM-R or BERT masked LM."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from lpt_fairseq.data.tokenizers.huggingface import fairseq_order, write_huggingface_tokenizer
from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.convert.config import model_type, read_sizes
from lpt_fairseq.models.convert.describe import describe
from lpt_fairseq.models.convert.source import TOKENIZER_FILES, read_settings
from lpt_fairseq.models.convert.tokenizer_in import read_tokenizer
from lpt_fairseq.models.convert.weights import FAMILIES, Family, check_complete, to_fairseq
from lpt_fairseq.models.description import Description

OLD_NAMES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


def read_huggingface(folder: Path, scratch: Path) -> tuple[Description, Weights]:
    """The model in fairseq's form. Its dictionary and tokenizer are written into `scratch`."""
    config = read_settings(folder / "config.json")
    kind = model_type(config, folder)
    family = FAMILIES[kind]
    sizes = read_sizes(config, family, folder)
    hf_weights = _read_weights(folder, family)
    check_complete(hf_weights, family, config, folder)

    embedding_rows = len(hf_weights[family.embedding("word")])
    hf_ids = _write_tokenizer(folder, scratch, embedding_rows)
    pad_id = config.get("pad_token_id", Vocabulary.pad)
    fairseq_weights, spare = to_fairseq(hf_weights, family, sizes.layers, hf_ids, pad_id)
    # What `lpt export` needs to restore the model's original form.
    origin: dict[str, Any] = {
        "config": config | {"model_type": kind},
        "spare": spare,
        "tokenizer": _tokenizer_files_as_tensors(folder),
    }
    return describe(sizes, scratch, origin), fairseq_weights


def _tokenizer_files_as_tensors(folder: Path) -> dict[str, torch.Tensor]:
    files = {}
    for name in TOKENIZER_FILES:
        if (folder / name).exists():
            files[name] = torch.from_numpy(np.fromfile(folder / name, dtype=np.uint8))
    return files


def _write_tokenizer(folder: Path, out: Path, embedding_rows: int) -> list[int]:
    """Returns the Hugging Face id at each fairseq index."""
    if (folder / "bpe.codes").exists() and (folder / "vocab.txt").exists():
        # BERTweet and its kin keep fairseq's own files, under other names.
        size = len(Vocabulary.read(folder / "vocab.txt"))
        if size != embedding_rows:
            raise LptError(f"{folder}: vocab.txt gives {size} tokens, but the model has {embedding_rows}.")
        shutil.copyfile(folder / "vocab.txt", out / "dict.txt")
        shutil.copyfile(folder / "bpe.codes", out / "bpecodes")
        return list(range(embedding_rows))
    tokenizer, special_ids = read_tokenizer(folder)
    size = max(tokenizer.get_vocab().values()) + 1
    if size > embedding_rows:
        raise LptError(
            f"{folder}: the tokenizer has {size} tokens, but the model embeds only {embedding_rows}. "
            "After adding tokens, call resize_token_embeddings and save the model again."
        )
    write_huggingface_tokenizer(out, tokenizer, special_ids, embedding_rows)
    return list(fairseq_order(special_ids, embedding_rows))


def _read_weights(folder: Path, family: Family) -> Weights:
    weights = {}
    for path in _weight_files(folder):
        for name, tensor in _load(path).items():
            for old, new in OLD_NAMES.items():
                name = name.replace(old, new)
            weights[name] = tensor.float()
    # Of two tied tensors, a file may hold either.
    tied = {
        f"{family.lm_head}.bias": f"{family.lm_head}.decoder.bias",
        family.embedding("word"): f"{family.lm_head}.decoder.weight",
    }
    for name, twin in tied.items():
        if twin in weights:
            weights.setdefault(name, weights[twin])
    return weights


def _weight_files(folder: Path) -> list[Path]:
    for name in ("model.safetensors", "pytorch_model.bin"):
        if (folder / name).exists():
            return [folder / name]
        weight_map = read_settings(folder / f"{name}.index.json").get("weight_map")
        if weight_map:  # the model is saved in several files
            return sorted({folder / Path(file).name for file in weight_map.values()})
    raise LptError(
        f"{folder} holds neither model.safetensors nor pytorch_model.bin. Save the model from PyTorch."
    )


def _load(path: Path) -> Weights:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        weights = torch.load(path, map_location="cpu", weights_only=True)
        return {name: value for name, value in weights.items() if isinstance(value, torch.Tensor)}
    except Exception as error:  # a damaged pickle can raise anything
        raise LptError(
            f"Can't read {path} ({type(error).__name__}): it is missing, cut off, a Git LFS pointer, or "
            "holds code besides tensors, which is never run. Download or save it again."
        ) from error
