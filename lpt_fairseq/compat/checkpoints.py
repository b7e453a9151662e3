"""Reading fairseq's checkpoints without running code, and keeping the last one whole. Imports no fairseq."""

import argparse
import logging
import os
import shutil
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from lpt_fairseq.compat.guarded import Guarded
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import replacing

logger = logging.getLogger(__name__)


class _Unused:
    """Stands in for the meters that old checkpoints, such as roberta.base's, hold as objects."""


# torch 2.6+ unpickles only listed types, and fairseq lists none. These run no code when loaded.
torch.serialization.add_safe_globals([argparse.Namespace, OrderedDict, defaultdict, dict])
torch.serialization.add_safe_globals(
    [
        (type(name, (_Unused,), {}), f"{module}.{name}")
        for module in ("fairseq.meters", "fairseq.logging.meters")
        for name in ("AverageMeter", "StopwatchMeter", "TimeMeter")
    ]
)


def load_state(path: Path) -> dict[str, Any]:
    """A checkpoint's content, unpickled safely. Tensors are mapped, and so read only when used."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
    except OSError as error:
        raise LptError(f"Can't read the checkpoint {path}: {error.strerror}. Check the path.") from None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except Exception as error:  # torch raises many types, and none of them names the file
        if "Unsupported global" in str(error):
            culprit = str(error).split("Unsupported global: GLOBAL ")[-1].split()[0]
            raise LptError(
                f"{path} holds a Python object ({culprit}), and loading it could run code. If you trust "
                "the file, load it yourself and save it again without that object."
            ) from None
        raise LptError(f"{path} is cut short, damaged or not a checkpoint. Use another copy.") from None
    if not (isinstance(state, dict) and isinstance(state.get("model"), dict)):
        raise LptError(f"{path} is not a fairseq checkpoint. For a Hugging Face model, use `lpt import`.")
    return state


def checkpoint_frame(options: dict[str, Any]) -> dict[str, Any]:
    """The entries that fairseq's loaders expect around the weights, for a checkpoint it didn't write."""
    history = {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}
    return {
        # fairseq reads an absent switch that refers to another, such as "${common.amp}", as true.
        "args": argparse.Namespace(**options, amp=False, fp16=False, cpu=False, tpu=False),
        "optimizer_history": [history],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }


def updates_in(state: dict[str, Any]) -> int:
    return state.get("optimizer_history", [{}])[-1].get("num_updates", 0)


def copy_whole(source: str | Path, target: str | Path, overwrite: bool = True) -> bool:
    """fairseq makes checkpoint_last.pt by a plain copy, which a kill can cut short."""
    with replacing(Path(target)) as partial:
        shutil.copyfile(source, partial)
    return True


def save_checkpoint(original: Callable, cfg: Any, trainer: Any, *more: Any) -> Any:
    """Every rank calls this, where only the first calls the task's `state_dict`."""
    task, updates = trainer.task, trainer.get_num_updates()
    if not isinstance(task, Guarded) or cfg.no_save:
        return original(cfg, trainer, *more)
    entries, fairseqs_entries = task.before_saving(trainer.optimizer, updates), trainer.state_dict
    with ExitStack() as patches:
        patches.enter_context(patch.object(trainer, "state_dict", lambda: fairseqs_entries() | entries))
        if getattr(trainer.cfg.task, "only_last_checkpoint", False):
            # At an interval fairseq would write a numbered checkpoint, and copy it.
            cfg = deepcopy(cfg)
            cfg.save_interval_updates = 0
            patches.enter_context(patch("fairseq.checkpoint_utils.PathManager.rename", _rename_once_on_disk))
        saved = original(cfg, trainer, *more)
    if trainer.is_data_parallel_master:
        task.after_saving(updates)
    return saved


def _rename_once_on_disk(written: str, target: str) -> None:
    """So that a power cut leaves one of the two whole."""
    with open(written, "rb+") as file:
        os.fsync(file.fileno())
    os.replace(written, target)


def replace_if_damaged(last: Path) -> None:
    """Replace a damaged checkpoint_last.pt with the newest good checkpoint beside it."""
    good = {}
    for path in [last, *last.parent.glob("checkpoint*.pt")]:
        try:
            good[updates_in(load_state(path))] = path
        except LptError:
            continue
        if path == last:
            return
    if not good:
        raise LptError(f"{last} is damaged, and no good checkpoint is beside it. Delete it to start again.")
    logger.warning(f"{last} is damaged; going on from {good[max(good)]}")
    copy_whole(good[max(good)], last)
