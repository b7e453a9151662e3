"""Calling a task's hooks between the building of fairseq's trainer and its first update."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from fairseq import checkpoint_utils

from lpt_fairseq.compat.checkpoints import replace_if_damaged
from lpt_fairseq.compat.guarded import Guarded, Resumed
from lpt_fairseq.compat.trainer import announce_clipping, explain_failures
from lpt_fairseq.errors import LptError

logger = logging.getLogger(__name__)


def load_checkpoint(original: Callable, cfg: Any, trainer: Any, **options: Any) -> Any:
    """The one call in fairseq-train that has the trainer, before training starts."""
    if not isinstance(trainer.task, Guarded):
        return original(cfg, trainer, **options)
    # The state broadcast unpickles unsafely, so torch refuses it.
    trainer.cfg.checkpoint.load_checkpoint_on_all_dp_ranks = True
    # This wrapper lets a rank leave weights unused, and a CUDA graph replay the backward pass.
    trainer.cfg.distributed_training.ddp_backend = "legacy_ddp"
    trainer.get_model().to(trainer.device)  # with several ranks, fairseq would do it after our hooks
    explain_failures(trainer)
    announce_clipping(trainer)

    task = trainer.task
    last = Path(cfg.save_dir) / f"checkpoint_last{cfg.checkpoint_suffix}.pt"
    _mend_last_checkpoint(last, cfg, trainer)
    start, resumed = task.begin(cfg, last)
    task.before_loading(trainer.get_criterion(), resumed)

    # The hook must come before fairseq's own loading, which also builds the optimizer.
    has_starting_weights = task.needs_starting_weights and _load_starting_weights(trainer, start, resumed)
    task.before_training(resumed)

    with ExitStack() as patches:
        # The trainer ignores the options in a checkpoint, but would spend half a second converting them.
        patches.enter_context(
            patch.object(checkpoint_utils, "convert_namespace_to_omegaconf", lambda _: None)
        )
        if has_starting_weights and resumed is None:  # keep what the hook did
            patches.enter_context(patch.object(trainer.get_model(), "load_state_dict"))
        loaded = original(cfg, trainer, **options)

    if resumed and 0 < trainer.cfg.optimization.max_update <= resumed.updates:
        # fairseq tests for the end only after an update, so it would train one more.
        logger.info(f"{resumed.path} already has its {resumed.updates} updates; nothing is left to do")
        trainer.cfg.optimization.max_epoch = -1
    return loaded


def _load_starting_weights(trainer: Any, start: Path | None, resumed: Resumed | None) -> bool:
    """Return whether there are any: a run from random weights has them already."""
    if start is None:
        return False
    if resumed and not start.exists():
        raise LptError(
            f"{start} is gone, and this step's terms and adaptations need the weights that it began with. "
            f"Restore it, or start a new step with --finetune-from-model {resumed.path}."
        )
    trainer.get_model().load_state_dict(trainer.task.starting_weights(), model_cfg=trainer.cfg.model)
    return True


def _mend_last_checkpoint(last: Path, cfg: Any, trainer: Any) -> None:
    if cfg.restore_file == "checkpoint_last.pt" and last.exists() and trainer.is_data_parallel_master:
        replace_if_damaged(last)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
