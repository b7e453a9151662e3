"""The tensors in a Hugging Face folder's files, by their stored names."""

from pathlib import Path

import safetensors.torch
import torch
from huggingface_hub import split_torch_state_dict_into_shards

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import write_json
from lpt_fairseq.models.checksums import check_archive
from lpt_fairseq.models.convert.source import WEIGHT_FILES, shards_in

SHARD_SIZE = "50GB"  # as in `transformers`


def read_weights(folder: Path) -> dict[str, torch.Tensor]:
    weights: dict[str, torch.Tensor] = {}
    for path in _weight_files(folder):
        check_archive(path)
        weights |= _load(path)
    return weights


def write_weights(weights: dict[str, torch.Tensor], folder: Path) -> None:
    """Under every name, where safetensors would refuse two names for one tensor."""
    separate, places = {}, set()
    for name, tensor in weights.items():
        place = tensor.untyped_storage().data_ptr()
        separate[name] = tensor.clone().contiguous() if place in places else tensor.contiguous()
        places.add(place)
    split = split_torch_state_dict_into_shards(separate, max_shard_size=SHARD_SIZE)
    for file, names in split.filename_to_tensors.items():
        shard = {name: separate[name] for name in names}
        try:
            safetensors.torch.save_file(shard, folder / file, metadata={"format": "pt"})
        except safetensors.SafetensorError as error:
            raise LptError(
                f"Can't write {folder / file} ({error}). If the disk is full, free some space."
            ) from None
    if split.is_sharded:
        index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        write_json(folder / "model.safetensors.index.json", index)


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
