"""A dictionary of tensors as a safetensors file, with its order and its tied tensors."""

import ast
import json
import struct
from pathlib import Path

import safetensors
import torch
from torch import Tensor

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.frozen import computed, identity

_TYPE_NAMES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.complex64: "C64",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}
ALIGNMENT = 8  # bytes, of the first tensor


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    """A tensor with several names, such as a tied head's, is stored under the first."""
    first_names: dict[tuple, str] = {}
    stored_as, distinct = {}, {}
    for name, tensor in tensors.items():
        stored_as[name] = first_names.setdefault(identity(tensor), str(name))
        distinct[stored_as[name]] = tensor
    path.parent.mkdir(exist_ok=True)
    # Not as JSON, since a plug-in's state may have numbers or tuples as its keys.
    write_safetensors(path, distinct, {"stored_as": repr(stored_as)})


def read_tensors(path: Path) -> dict[str, Tensor]:
    """They are mapped, so each is read only when it is used. Changing one leaves the file as it is."""
    with safetensors.safe_open(path, framework="pt") as file:
        stored_as = ast.literal_eval(file.metadata()["stored_as"])
        distinct = {name: file.get_tensor(name) for name in set(stored_as.values())}
    return {name: distinct[first_name] for name, first_name in stored_as.items()}


def write_safetensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    """One tensor at a time. The library's writer needs them all in memory."""
    names = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))  # so that each is aligned
    entries: dict[str, dict] = {"__metadata__": metadata}
    start = 0
    for name in names:
        tensor = tensors[name]
        end = start + tensor.numel() * tensor.element_size()
        entries[name] = {
            "dtype": _TYPE_NAMES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": [start, end],
        }
        start = end
    header = json.dumps(entries, separators=(",", ":")).encode()
    header += b" " * (-len(header) % ALIGNMENT)
    try:
        with path.open("wb") as file:
            file.write(struct.pack("<Q", len(header)) + header)
            for name in names:
                values = computed(tensors[name]).detach().cpu().contiguous()
                file.write(values.view(-1).view(torch.uint8).numpy().data if values.numel() else b"")
    except OSError as error:
        raise LptError(
            f"Can't write {path} ({error.strerror}). If the disk is full, free some space."
        ) from None
