"""Fitting a step to its machine, before any work: the best way to train that the memory allows.

In order: as asked, a smaller micro-batch, gradient checkpointing, sharding. `plan_step` then tries `lora`.
"""

from collections.abc import Iterator
from dataclasses import replace

from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.machine import GB, Machine
from lpt_fairseq.experiment.memory_use import Load, Way
from lpt_fairseq.jobs.base import Job, JobSet
from lpt_fairseq.jobs.train import Train

USABLE = 0.9  # of a device's memory


def fitted(job: Train, jobs: JobSet, machine: Machine) -> Train | None:
    """The job as it fits, or None. One whose model can't be seen yet stays as it is."""
    load = _load_of(job, jobs, machine)
    if load is None:
        return job
    for way in _ways(load):
        if load.needed_bytes(way) <= USABLE * machine.memory_bytes:
            return _done_this_way(load, way, machine)
    return None


def refusal(candidates: list[Train], jobs: JobSet, machine: Machine) -> LptError:
    """For jobs of which none fits. It says what would."""
    needs = []
    for job in candidates:
        load = _load_of(job, jobs, machine)
        assert load is not None
        least = min(load.needed_bytes(way) for way in _ways(load))
        need = _gigabytes(least / USABLE + GB / 20)  # rounded up
        need += " with lora" if job.is_low_rank else " for all weights"
        ranks = _ranks_needed(load, machine)
        needs.append(f"{need}, or {ranks} ranks of this size" if ranks else need)
    return LptError(
        f"Training this model doesn't fit the {_gigabytes(machine.memory_bytes)} {machine.origin}. It takes "
        f"{'; or '.join(needs)}. Use such a machine, or a smaller model. If there is more memory than that, "
        "set train.memory_gb."
    )


def _load_of(job: Train, jobs: JobSet, machine: Machine) -> Load | None:
    shape = jobs.shape(job)
    if shape is None or job.whole_batch % machine.ranks:  # the job's own check explains that
        return None
    return Load(job, shape, _has_trained_weights(jobs.jobs[job.model], jobs), machine.ranks, machine.on_gpu)


def _has_trained_weights(job: Job, jobs: JobSet) -> bool:
    while job.starting_model:
        if job.rewrites_weights:
            return True
        job = jobs.jobs[job.starting_model]
    return False


def _ways(load: Load) -> Iterator[Way]:
    """The best first. What the user has set stands."""
    job = load.job
    largest, _ = job.split_batch(load.ranks)
    sizes = [size for size in range(largest, 0, -1) if job.whole_batch // load.ranks % size == 0]
    can_shard = load.ranks > 1 and _can_be_sharded(job)
    for is_sharded in _options(job, "shard", can_shard):
        for recomputes in _options(job, "gradient_checkpointing", load.shape.can_recompute):
            for size in sizes[:1] if job.compares_examples else sizes:
                yield Way(size, recomputes, is_sharded and load.ranks > 1)


def _options(job: Train, switch: str, is_possible: bool) -> list[bool]:
    if switch in job.bookkeeping:
        return [job.bookkeeping[switch]]
    return [False, True] if is_possible else [False]


def _can_be_sharded(job: Train) -> bool:
    is_usual = job.options["optimizer"] == "lifelong_adamw" and not job.options.keys() & {"fp16", "amp"}
    return is_usual and not job.adapter and all(component.can_be_sharded for component in job.components)


def _ranks_needed(load: Load, machine: Machine) -> int | None:
    if not _can_be_sharded(load.job):
        return None
    for ranks in (2, 4, 8, 16, 32):
        needed = replace(load, ranks=ranks).needed_bytes(Way(1, load.shape.can_recompute, is_sharded=True))
        if needed <= USABLE * machine.memory_bytes:
            return ranks
    return None


def _done_this_way(load: Load, way: Way, machine: Machine) -> Train:
    job, needed = load.job, load.memory_bytes(way)
    words = ["lora" if job.is_low_rank else "all weights"]
    switches = {}
    if way.micro_batch < job.split_batch(load.ranks)[0]:
        words.append(f"micro-batches of {way.micro_batch}")
    if way.recomputes:
        words.append("gradient checkpointing")
        switches["gradient_checkpointing"] = True
    if way.is_sharded:
        words.append(f"sharded over {load.ranks} ranks")
        switches["shard"] = True

    reason = (
        f"that takes about {_gigabytes(needed)} of the {_gigabytes(machine.memory_bytes)} {machine.origin}"
    )
    as_asked = next(_ways(load))
    if job.is_low_rank_for_memory:
        reason += ", where all weights don't fit"
    elif way != as_asked:
        reason += f", and without it {_gigabytes(load.memory_bytes(as_asked))}"
    fit = {"way": ", ".join(words), "reason": reason, "memory_bytes": needed}
    if way != as_asked or job.is_low_rank_for_memory:
        fit["micro_batch"] = way.micro_batch
    return replace(job, fit=fit, bookkeeping=job.bookkeeping | switches)


def _gigabytes(size: float) -> str:
    return f"{size / GB:,.1f} GB"
