"""The tensors in a Hugging Face folder's files, by their stored names."""

from pathlib import Path

import safetensors.torch
import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.checkpoint import Weights
from lpt_fairseq.models.checksums import check_archive
from lpt_fairseq.models.io.source import WEIGHT_FILES, shards_in
from lpt_fairseq.models.tensor_files import write_safetensors


def read_weight_files(folder: Path) -> Weights:
    weights: Weights = {}
    for path in _weight_files(folder):
        check_archive(path)
        weights |= _load(path)
    return weights


def write_weight_files(weights: Weights, folder: Path) -> None:
    """Under every name, also where two names stand for one tensor."""
    write_safetensors(folder / "model.safetensors", weights, {"format": "pt"})


def with_one_token_type(weights: Weights) -> Weights:
    """Both texts of a pair were trained as type 0, where BERT's tokenizer gives the second type 1."""
    types = {name: table for name, table in weights.items() if name.endswith("token_type_embeddings.weight")}
    return weights | {name: table[:1].repeat(len(table), 1) for name, table in types.items()}


def _weight_files(folder: Path) -> list[Path]:
    for name in WEIGHT_FILES:
        if (folder / name).exists():
            return [folder / name]
        shards = shards_in(folder / f"{name}.index.json")
        if shards:
            return [folder / shard for shard in shards]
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
