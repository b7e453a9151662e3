"""Starting fairseq's ranks under torchrun or srun, on CPUs too."""

import os
import subprocess
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from fairseq import tasks

from lpt_fairseq.compat.guarded import Guarded
from lpt_fairseq.errors import LptError


class _Launch(NamedTuple):
    rank: int
    local_rank: int
    ranks: int
    meeting_point: str


def _launched_rank() -> _Launch | None:
    """This process's place, when torchrun or srun started it."""
    env = os.environ
    if {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= env.keys():
        return _Launch(int(env["RANK"]), int(env.get("LOCAL_RANK", 0)), int(env["WORLD_SIZE"]), "env://")
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        listing = ["scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"]]
        host = env.get("MASTER_ADDR") or subprocess.check_output(listing, text=True).split()[0]
        # Below the range from which Linux hands out ports to outgoing connections.
        port = env.get("MASTER_PORT") or 20000 + int(env["SLURM_JOB_ID"]) % 10000
        ranks = int(env["SLURM_STEP_NUM_TASKS"])
        return _Launch(int(env["SLURM_PROCID"]), int(env["SLURM_LOCALID"]), ranks, f"tcp://{host}:{port}")
    return None


def call_main(original: Callable, cfg: Any, main: Callable, **options: Any) -> Any:
    """Left to itself on CPUs, fairseq runs each rank as rank 0, or spawns none and exits with 0."""
    task = tasks.TASK_REGISTRY.get(getattr(cfg.task, "_name", None))
    if task is None or not issubclass(task, Guarded):
        return original(cfg, main, **options)
    if cfg.common.bf16:
        raise LptError("fairseq's --bf16 is for TPUs. Use --precision bf16.")
    if cfg.task.precision == "fp16" and not cfg.common.fp16:
        cfg.common.amp = True  # fairseq's loss scaling
    ranks = cfg.distributed_training
    on_gpu = torch.cuda.is_available() and not cfg.common.cpu
    launched = None if ranks.distributed_init_method else _launched_rank()
    if launched and launched.ranks > 1:
        ranks.distributed_rank = launched.rank
        ranks.distributed_world_size = launched.ranks
        ranks.distributed_init_method = launched.meeting_point
        if on_gpu and 1 < torch.cuda.device_count() <= launched.local_rank:  # one may be this rank's own
            raise LptError(
                f"There are more ranks than the {torch.cuda.device_count()} GPUs here. Start fewer."
            )
        ranks.device_id = launched.local_rank % torch.cuda.device_count() if on_gpu else 0
        ranks.distributed_no_spawn = True
    elif launched or ranks.distributed_world_size == 1:
        ranks.distributed_world_size = 1
        return main(cfg, **options)  # fairseq would take a SLURM job for a reason to wait for other ranks
    if not on_gpu:
        if not ranks.distributed_init_method:
            raise LptError("fairseq can't spawn ranks on CPUs. Start them with torchrun or srun.")
        ranks.distributed_backend, ranks.distributed_no_spawn = "gloo", True
    return original(cfg, main, **options)
