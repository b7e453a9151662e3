"""Calling a task's hooks between the building of fairseq's trainer and its first update."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from fairseq import checkpoint_utils

from lpt_fairseq.compat.checkpoints import load_state, replace_if_damaged
from lpt_fairseq.compat.guarded import Guarded, Resumed
from lpt_fairseq.compat.trainer import announce_clipping, explain_failures, wrap_for_ranks
from lpt_fairseq.errors import LptError

logger = logging.getLogger(__name__)


def load_checkpoint(original: Callable, cfg: Any, trainer: Any, **options: Any) -> Any:
    """The one call in fairseq-train that has the trainer, before training starts."""
    if not isinstance(trainer.task, Guarded):
        return original(cfg, trainer, **options)
    # The state broadcast unpickles unsafely, so torch refuses it.
    trainer.cfg.checkpoint.load_checkpoint_on_all_dp_ranks = True
    explain_failures(trainer)
    announce_clipping(trainer)

    task = trainer.task
    last = Path(cfg.save_dir) / f"checkpoint_last{cfg.checkpoint_suffix}.pt"
    _mend_last_checkpoint(last, cfg, trainer)
    start, resumed = task.begin(cfg, last)
    task.place_model(trainer.get_model(), trainer.device)
    task.before_loading(trainer.get_criterion(), resumed)
    _check_start_is_there(task, start, resumed)

    # The hook must come before fairseq's own loading, which also builds the optimizer.
    has_starting_weights = task.needs_starting_weights and start is not None
    if has_starting_weights:
        task.load_starting_weights(trainer.get_model())
    task.before_training(resumed)
    wrap_for_ranks(trainer)

    with ExitStack() as patches:
        # The trainer ignores the options in a checkpoint, but would spend half a second converting them.
        patches.enter_context(
            patch.object(checkpoint_utils, "convert_namespace_to_omegaconf", lambda _: None)
        )
        if resumed and task.is_sharded:  # fairseq would read all of the weights on every rank
            patches.enter_context(
                patch.object(
                    checkpoint_utils, "load_checkpoint_to_cpu", lambda *_, **__: load_state(resumed.path)
                )
            )
        if task.loads_weights_itself or (has_starting_weights and resumed is None):  # keep what the hook did
            patches.enter_context(patch.object(trainer.get_model(), "load_state_dict"))
        loaded = original(cfg, trainer, **options)
    task.after_loading(trainer.optimizer, resumed)

    if resumed and 0 < trainer.cfg.optimization.max_update <= resumed.updates:
        # fairseq tests for the end only after an update, so it would train one more.
        logger.info(f"{resumed.path} already has its {resumed.updates} updates; nothing is left to do")
        trainer.cfg.optimization.max_epoch = -1
    return loaded


def _check_start_is_there(task: Guarded, start: Path | None, resumed: Resumed | None) -> None:
    if resumed and start and not start.exists() and task.needs_starting_weights:
        raise LptError(
            f"{start} is gone, and this step's terms and adaptations need the weights that it began with. "
            f"Restore it, or start a new step with --finetune-from-model {resumed.path}."
        )


def _mend_last_checkpoint(last: Path, cfg: Any, trainer: Any) -> None:
    if cfg.restore_file == "checkpoint_last.pt" and last.exists() and trainer.is_data_parallel_master:
        replace_if_damaged(last)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
