"""The memory that each rank of a pretraining job has."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lpt_fairseq.experiment.settings import Experiment

GB = 10**9
UNSEEN_GPU = 80 * GB
UNSEEN_NODE = 256 * GB
CGROUP_LIMITS = ("memory.max", "memory/memory.limit_in_bytes")  # in versions 2 and 1


@dataclass(frozen=True)
class Machine:
    ranks: int
    on_gpu: bool
    memory_bytes: int  # of each rank
    origin: str  # of that figure, as the end of "the 24 GB ..."


def machine_of(experiment: Experiment, on_slurm: bool) -> Machine:
    machine = _cluster(experiment) if on_slurm else _this_machine(experiment)
    if experiment.memory_gb:
        return Machine(machine.ranks, machine.on_gpu, int(experiment.memory_gb * GB), "in train.memory_gb")
    return machine


def _cluster(experiment: Experiment) -> Machine:
    """A login node can't see the others' memory."""
    resources = experiment.slurm["train"]
    ranks = resources.nodes * resources.ranks
    if resources.gpus and experiment.device != "cpu":
        return Machine(ranks, True, UNSEEN_GPU, "assumed of a GPU (see train.memory_gb)")
    if resources.mem_gb:
        return Machine(ranks, False, int(resources.mem_gb * 2**30 / resources.ranks), "in slurm.mem_gb")
    return Machine(ranks, False, UNSEEN_NODE // resources.ranks, "assumed of a node (see train.memory_gb)")


def _this_machine(experiment: Experiment) -> Machine:
    import torch

    local = experiment.local
    if experiment.device != "cpu" and torch.cuda.is_available():
        return Machine(local.ranks, True, torch.cuda.get_device_properties(0).total_memory, "of the GPU")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for name in CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # there is none
            memory = min(memory, int(Path("/sys/fs/cgroup", name).read_text()))
    processes = local.ranks * local.workers
    return Machine(local.ranks, False, memory // processes, "here" if processes == 1 else "of each process")
