"""A dictionary of tensors as a safetensors file, with its order and its tied tensors."""

import ast
from pathlib import Path

import safetensors.torch
from torch import Tensor

from lpt_fairseq.errors import LptError


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    """A tensor with several names, such as a tied head's, is stored under the first."""
    first_names: dict[tuple, str] = {}  # by the place in memory
    stored_as, distinct = {}, {}
    for name, tensor in tensors.items():
        place = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        stored_as[name] = first_names.setdefault(place, str(name))
        distinct[stored_as[name]] = tensor

    path.parent.mkdir(exist_ok=True)
    path.touch()
    usual_mode = path.stat().st_mode
    try:
        # Not as JSON, since a plug-in's state may have numbers or tuples as its keys.
        safetensors.torch.save_file(separated(distinct), path, metadata={"stored_as": repr(stored_as)})
    except safetensors.SafetensorError as error:
        raise LptError(f"Can't write {path} ({error}). If the disk is full, free some space.") from None
    path.chmod(usual_mode)  # safetensors ignores the umask


def read_tensors(path: Path) -> dict[str, Tensor]:
    """They are mapped, so each is read only when it is used. Changing one leaves the file as it is."""
    with safetensors.safe_open(path, framework="pt") as file:
        stored_as = ast.literal_eval(file.metadata()["stored_as"])
        distinct = {name: file.get_tensor(name) for name in set(stored_as.values())}
    return {name: distinct[first_name] for name, first_name in stored_as.items()}


def separated(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """As safetensors wants them: each is contiguous, and has its storage to itself."""
    separate, storages = {}, set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage()
        if storage.data_ptr() in storages or storage.nbytes() != tensor.nbytes:
            tensor = tensor.clone()
        separate[name] = tensor.contiguous()
        storages.add(storage.data_ptr())
    return separate
