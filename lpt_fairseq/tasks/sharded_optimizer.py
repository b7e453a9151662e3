"""Adam's moments in a sharded step. Each rank saves its own part, and any number of ranks can read them.

They are in a folder beside the checkpoint, which has all else, the whole weights too.
"""

from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import remove
from lpt_fairseq.models.sharding import own_part

MOMENTS = ("exp_avg", "exp_avg_sq")
NUMBERS_IN_FILE = 1 << 25  # over all ranks. The writer holds a file in memory, twice
FOLDER = "moments_in"  # in a checkpoint's `task_state`


def folder_name(updates: int | str) -> str:
    return f"moments-{updates}"


def save_moments(model: nn.Module, optimizer: torch.optim.Optimizer, folder: Path) -> dict[str, Any]:
    """Returns the rest of the optimizer's state."""
    from torch.distributed import checkpoint

    if distributed.get_rank() == 0:
        remove(folder)  # a killed attempt may have had more ranks
        folder.mkdir(parents=True)
    distributed.barrier()
    # As safetensors, since torch's own format is a pickle.
    moments = _moments(model, optimizer)
    ends = accumulate(moment.numel() for moment in moments.values())
    files = {name: 1 + end // NUMBERS_IN_FILE for name, end in zip(moments, ends, strict=True)}
    writer = checkpoint.HuggingFaceStorageWriter(str(folder), files, save_distributed=True)
    checkpoint.save(moments, storage_writer=writer)
    saved = optimizer.state_dict()
    return saved | {"state": {number: {"step": state["step"]} for number, state in saved["state"].items()}}


def load_moments(model: nn.Module, optimizer: torch.optim.Optimizer, folder: Path) -> None:
    """After the rest of its state."""
    from torch.distributed import checkpoint

    for weight, state in optimizer.state.items():
        state.update({name: torch.zeros_like(weight) for name in MOMENTS})
    try:
        reader = checkpoint.HuggingFaceStorageReader(str(folder))
        checkpoint.load(_moments(model, optimizer), storage_reader=reader)
    except (checkpoint.CheckpointException, OSError):
        raise LptError(
            f"The optimizer's state in {folder} is gone or damaged. Restore it, or delete the checkpoints "
            "beside it to start the step again."
        ) from None


def split_moments(optimizer: torch.optim.Optimizer) -> None:
    """Those of a checkpoint that was not sharded."""
    for weight, state in optimizer.state.items():
        state.update({name: own_part(state[name], like=weight) for name in MOMENTS})


def remove_unneeded_moments(save_dir: Path, updates: int) -> None:
    """Those of the last checkpoint stay, and those of any numbered one."""
    for folder in save_dir.glob(folder_name("*")):
        number = folder.name.rpartition("-")[2]
        if number != str(updates) and not any(save_dir.glob(f"checkpoint_*_{number}.pt")):
            remove(folder)


def _moments(model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    moments: dict[str, Tensor] = {}
    for name, weight in model.named_parameters():
        if weight in optimizer.state:
            moments |= {f"{name}/{moment}": optimizer.state[weight][moment] for moment in MOMENTS}
    return moments
