"""Every workaround for fairseq, each with its reason.

`install` wraps a few of fairseq's functions. The wrappers leave other people's tasks alone: they act
only for a task that is a `Guarded`.
"""

import argparse
import logging
import os
import shutil
import subprocess
import sys
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from fairseq import checkpoint_utils, tasks
from fairseq.distributed import utils as distributed_utils
from hydra.core.hydra_config import HydraConfig

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import replacing

logger = logging.getLogger(__name__)


class Guarded:
    """A task that gets the workarounds, and a hook that fairseq lacks."""

    def before_training(self, criterion: Any, resumed: dict[str, Any] | None) -> None:
        """Called before the weights are loaded, with the saved task state when the run is resumed.

        fairseq saves a task's state, but doesn't give it back on resuming.
        """


# Reading checkpoints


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


# Saving and resuming


def _copy_whole(source: str | Path, target: str | Path, overwrite: bool = True) -> bool:
    """fairseq makes checkpoint_last.pt by a plain copy, which a kill can cut short."""
    with replacing(Path(target)) as partial:
        shutil.copyfile(source, partial)
    return True


def _updates(state: dict[str, Any]) -> int:
    return state["optimizer_history"][-1]["num_updates"]


def _fall_back(last: Path) -> None:
    """Replace a damaged checkpoint_last.pt with the newest good checkpoint beside it."""
    good = {}
    for path in [last, *last.parent.glob("checkpoint*.pt")]:
        try:
            good[_updates(load_state(path))] = path
        except LptError:
            continue
        if path == last:
            return
    if not good:
        raise LptError(f"{last} is damaged, and no good checkpoint is beside it. Delete it to start again.")
    logger.warning(f"{last} is damaged; going on from {good[max(good)]}")
    _copy_whole(good[max(good)], last)


def _load_checkpoint(original: Callable, cfg: Any, trainer: Any, **options: Any) -> Any:
    """The one call in fairseq-train that has the trainer, before training starts."""
    if not isinstance(trainer.task, Guarded):
        return original(cfg, trainer, **options)
    # The state broadcast unpickles unsafely, so torch refuses it.
    trainer.cfg.checkpoint.load_checkpoint_on_all_dp_ranks = True
    # torch's own wrapper must see one call of `forward`, and our criterions make several passes.
    trainer.cfg.distributed_training.ddp_backend = "legacy_ddp"
    _explain_failures(trainer)

    last = Path(cfg.save_dir) / f"checkpoint_last{cfg.checkpoint_suffix}.pt"
    resuming = cfg.restore_file == "checkpoint_last.pt" and last.exists() and not cfg.reset_dataloader
    if resuming and trainer.is_data_parallel_master:
        _fall_back(last)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    resumed = load_state(last).get("task_state", {}) if resuming else None
    trainer.task.before_training(trainer.get_criterion(), resumed)

    # The trainer ignores the options in a checkpoint, but would first spend half a second converting them.
    with patch.object(checkpoint_utils, "convert_namespace_to_omegaconf", lambda _: None):
        loaded = original(cfg, trainer, **options)
    if resuming and 0 < trainer.cfg.optimization.max_update <= trainer.get_num_updates():
        # fairseq tests for the end only after an update, so it would train one more.
        logger.info(f"{last} already has its {trainer.get_num_updates()} updates; nothing is left to do")
        trainer.cfg.optimization.max_epoch = -1
    return loaded


def _explain_failures(trainer: Any) -> None:
    """fairseq answers a NaN or a full disk with a traceback, and skips batches that don't fit in memory."""
    train_step, save_checkpoint = trainer.train_step, trainer.save_checkpoint

    def step(samples: list[Any], raise_oom: bool = True) -> Any:
        try:
            return train_step(samples, raise_oom=True)
        except FloatingPointError:
            raise LptError(
                f"The loss or its gradient is NaN or infinite at update {trainer.get_num_updates() + 1}. "
                "Lower the learning rate or the loss terms' weights, or use --precision fp32."
            ) from None
        except torch.OutOfMemoryError:
            raise LptError(
                "The device ran out of memory. Lower batch_size and keep global_batch_size "
                "(with fairseq-train: halve --batch-size and double --update-freq)."
            ) from None

    def save(filename: str, extra_state: dict[str, Any]) -> Any:
        if Path(filename).name == "crash.pt":  # it can't be resumed from, and is as large as any other
            return None
        try:
            return save_checkpoint(filename, extra_state)
        except (OSError, RuntimeError) as error:
            Path(f"{filename}.tmp").unlink(missing_ok=True)
            raise LptError(
                f"Can't write {filename} ({error}). If the disk is full, free some space and run again: "
                "training goes on from the last checkpoint."
            ) from None

    trainer.train_step, trainer.save_checkpoint = step, save


def forget_earlier_runs() -> None:
    """fairseq keeps the best score and the patience on two functions, where a second run would find them."""
    from fairseq_cli.train import should_stop_early  # importing it sends all logging to stdout

    for function in (checkpoint_utils.save_checkpoint, should_stop_early):
        for name in ("best", "num_runs"):
            vars(function).pop(name, None)


# Starting ranks


def _launched_rank() -> tuple[int, int, int, str] | None:
    """Rank, local rank, number of ranks and meeting point, when torchrun or srun started several of us."""
    env = os.environ
    if {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= env.keys():
        return int(env["RANK"]), int(env.get("LOCAL_RANK", 0)), int(env["WORLD_SIZE"]), "env://"
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        listing = ["scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"]]
        host = env.get("MASTER_ADDR") or subprocess.check_output(listing, text=True).split()[0]
        # Below the range from which Linux hands out ports to outgoing connections.
        port = env.get("MASTER_PORT") or 20000 + int(env["SLURM_JOB_ID"]) % 10000
        ranks = int(env["SLURM_STEP_NUM_TASKS"])
        return int(env["SLURM_PROCID"]), int(env["SLURM_LOCALID"]), ranks, f"tcp://{host}:{port}"
    return None


def _call_main(original: Callable, cfg: Any, main: Callable, **options: Any) -> Any:
    """Left to itself on CPUs, fairseq runs each rank as rank 0, or spawns none and exits with 0."""
    task = tasks.TASK_REGISTRY.get(getattr(cfg.task, "_name", None))
    if task is None or not issubclass(task, Guarded):
        return original(cfg, main, **options)
    if cfg.common.bf16:
        raise LptError("fairseq's --bf16 is for TPUs. Use --precision bf16.")
    if cfg.task.precision == "fp16" and not cfg.common.fp16:
        cfg.common.amp = True  # fairseq's loss scaling
    ranks, on_gpu = cfg.distributed_training, torch.cuda.is_available() and not cfg.common.cpu
    launched = None if ranks.distributed_init_method else _launched_rank()
    if launched and launched[2] > 1:
        ranks.distributed_rank, local_rank, ranks.distributed_world_size, ranks.distributed_init_method = (
            launched
        )
        ranks.device_id = local_rank % torch.cuda.device_count() if on_gpu else 0
        ranks.distributed_no_spawn = True
    elif launched or ranks.distributed_world_size == 1:
        ranks.distributed_world_size = 1
        return main(cfg, **options)  # fairseq would take a SLURM job for a reason to wait for other ranks
    if not on_gpu:
        if not ranks.distributed_init_method:
            raise LptError("fairseq can't spawn ranks on CPUs. Start them with torchrun or srun.")
        ranks.distributed_backend, ranks.distributed_no_spawn = "gloo", True
    return original(cfg, main, **options)


def _wrap(module: Any, name: str, wrapper: Callable) -> None:
    original = getattr(module, name)
    setattr(module, name, wraps(original)(lambda *args, **options: wrapper(original, *args, **options)))


def _show_error(original: Callable, kind: type, error: BaseException, traceback: Any) -> None:
    """fairseq's commands end every error with a traceback."""
    if isinstance(error, LptError):
        print(f"error: {error}", file=sys.stderr)
    else:
        original(kind, error, traceback)


def install() -> None:
    _wrap(checkpoint_utils, "load_checkpoint", _load_checkpoint)
    _wrap(distributed_utils, "call_main", _call_main)
    _wrap(sys, "excepthook", _show_error)
    checkpoint_utils.PathManager.copy = staticmethod(_copy_whole)
    if HydraConfig.initialized():
        os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach the hook above
    # fairseq always pins memory, and uses old forms of torch and hydra. Users can mend none of it.
    warnings.filterwarnings("ignore", message=r"'pin_memory' argument|`torch\.cuda\.amp\.")
    warnings.filterwarnings("ignore", message=r"\s*'config' is validated against ConfigStore")
    warnings.filterwarnings("ignore", category=UserWarning, module=r"hydra\.")
