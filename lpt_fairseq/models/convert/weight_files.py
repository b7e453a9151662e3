"""The tensors in a Hugging Face folder's files, by their stored names."""

from pathlib import Path

import safetensors.torch
import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.convert.source import read_settings


def read_weights(folder: Path) -> dict[str, torch.Tensor]:
    weights: dict[str, torch.Tensor] = {}
    for path in _weight_files(folder):
        weights |= _load(path)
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


def _load(path: Path) -> dict[str, torch.Tensor]:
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
