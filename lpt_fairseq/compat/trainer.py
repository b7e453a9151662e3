"""What fairseq's trainer keeps to itself: when it clips, whether it updated, and why it failed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from fairseq import checkpoint_utils
from fairseq.distributed import ModuleProxyWrapper
from fairseq.trainer import Trainer
from torch.nn.parallel import DistributedDataParallel

from lpt_fairseq.compat.guarded import Guarded
from lpt_fairseq.errors import LptError


def build_trainer(original: Callable, trainer: Any, cfg: Any, task: Any, model: Any, *more: Any) -> None:
    """Leave the model where it is, for the task's `place_model`."""
    if not isinstance(task, Guarded):
        return original(trainer, cfg, task, model, *more)
    with patch.object(model, "to", lambda **_: model):
        return original(trainer, cfg, task, model, *more)


def wrap_for_ranks(trainer: Any) -> None:
    """fairseq's way to torch's `DistributedDataParallel` needs a GPU, and it doesn't know `fully_shard`."""
    model = trainer.get_model()
    if trainer.task.is_sharded:
        trainer._wrapped_model = model
    elif trainer.task.replays_backward_pass:  # this wrapper averages the gradients afterwards
        trainer.cfg.distributed_training.ddp_backend = "legacy_ddp"
    elif trainer.use_distributed_wrapper:
        averaging = DistributedDataParallel(
            model,
            process_group=trainer.data_parallel_process_group,
            find_unused_parameters=True,  # a rank's loss may leave any weight out
            broadcast_buffers=False,
            init_sync=False,  # every rank loads the same weights, and has the same seed
        )
        trainer._wrapped_model = ModuleProxyWrapper(averaging)


def announce_clipping(trainer: Any) -> None:
    """fairseq has no hook between summing an update's gradients and clipping them."""
    clip = trainer.clip_grad_norm

    def announce_and_clip(max_norm: float) -> Any:
        if trainer.cfg.common.fp16:
            scale = None  # its optimizer applies the loss scale and the batch's size lazily
        elif trainer.cfg.common.amp:
            scale = trainer.optimizer.scaler.get_scale()
        else:
            scale = 1.0
        trainer.task.before_clipping(scale)
        return clip(max_norm)

    trainer.clip_grad_norm = announce_and_clip


def step_unless_overflowed(optimizer: Any) -> bool:
    """Return whether there was an update. After an overflow, fairseq asks for a step and then tries again."""
    scaler = getattr(optimizer, "_grad_scaler", None)  # under --amp
    scale = scaler and scaler.get_scale()
    optimizer.step()
    return not scaler or scaler.get_scale() >= scale


def explain_failures(trainer: Any) -> None:
    """fairseq answers a NaN or a full disk with a traceback, and skips batches that don't fit in memory."""
    train_step, save_checkpoint = trainer.train_step, trainer.save_checkpoint

    def step(samples: list[Any], raise_oom: bool = True) -> Any:
        try:
            return train_step(samples, raise_oom=True)
        except FloatingPointError as error:
            if "inconsistent between workers" in str(error):
                raise LptError(
                    "The ranks' gradients differ. Check that a plug-in's state is equal on all."
                ) from None
            raise LptError(
                f"The loss or its gradient is NaN or infinite at update {trainer.get_num_updates() + 1}. "
                "Lower the learning rate or the loss terms' weights, or use --precision fp32."
            ) from None
        except torch.OutOfMemoryError:
            raise LptError(
                "The device ran out of memory outside a micro-batch. Use a larger GPU, or a lighter method."
            ) from None

    def save(filename: str, extra_state: dict[str, Any]) -> Any:
        if Path(filename).name == "crash.pt":  # it can't be resumed from, and is as large as any other
            return None
        try:
            return save_checkpoint(filename, extra_state)
        except torch.OutOfMemoryError:
            raise LptError(
                "The device ran out of memory while saving. Use a larger GPU, or a lighter method."
            ) from None
        except (OSError, RuntimeError) as error:
            Path(f"{filename}.tmp").unlink(missing_ok=True)
            raise LptError(
                f"Can't write {filename} ({error}). If the disk is full, free some space and run again: "
                "training goes on from the last checkpoint."
            ) from None

    trainer.train_step, trainer.save_checkpoint = step, save


@contextmanager
def after_each_update(listener: Callable[[Any], None]) -> Iterator[None]:
    """fairseq tells only its log of an update. `listener` gets the trainer, before any checkpoint."""
    train_step = Trainer.train_step

    def step(trainer: Any, *args: Any, **options: Any) -> Any:
        log = train_step(trainer, *args, **options)
        if log is not None:  # or else it overflowed
            listener(trainer)
        return log

    with patch.object(Trainer, "train_step", step):
        yield


def forget_earlier_runs() -> None:
    """fairseq keeps the best score and the patience on two functions, where a second run would find them."""
    from fairseq_cli.train import should_stop_early  # importing it sends all logging to stdout

    for function in (checkpoint_utils.save_checkpoint, should_stop_early):
        for name in ("best", "num_runs"):
            vars(function).pop(name, None)
