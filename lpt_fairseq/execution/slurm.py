"""Submitting the missing jobs to SLURM, through submitit.

All preparation is one SLURM job. Each step of each method is one, with its scores. The fine-tuning of one
model is an array. The report comes last.
"""

import os
import shlex
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from lpt_fairseq.errors import LptError
from lpt_fairseq.execution import children
from lpt_fairseq.execution.partitions import fitted, read_partitions
from lpt_fairseq.experiment.resources import Resources
from lpt_fairseq.jobs.base import Job
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.report.records import collect
from lpt_fairseq.runs import squeue
from lpt_fairseq.runs.plan import Plan
from lpt_fairseq.runs.status import DONE, QUEUED, RUNNING, job_states

MAX_ARRAY = 1000  # under SLURM's default MaxArraySize
_SIGNAL_SPREAD = 2  # seconds within which SLURM's signals reach all of a job's processes


def submit(run: Path, plan: Plan, resources: dict[str, Resources], device: str) -> int:
    """Submit the missing jobs that SLURM doesn't have already, and return their number."""
    run = run.resolve()
    if "%" in str(run) or not str(run).isprintable():
        raise LptError(f"SLURM can't write logs under {str(run)!r}. Choose a folder without % in its path.")
    partitions, site_default = read_partitions(), os.environ.get("SBATCH_PARTITION")
    needed = {squeue.REPORT, *(job.slurm_group for job in plan.missing(run))}
    resources = {
        group: fitted(group, each, partitions, site_default) if group in needed else each
        for group, each in resources.items()
    }
    submitter = _Submitter(run, plan, resources, device)
    new = [job for job in submitter.unfinished.values() if job.name not in submitter.live]
    groups = _groups(new)
    longest_array = _longest_array(groups, resources["finetune"].max_jobs, len(set(submitter.live.values())))
    for job in new:
        JobFolder(run, job.name).forget_failure()
    for group, members in groups:
        length = min(len(members), longest_array) if group == "finetune" else 1
        submitter.submit(group, [members[first::length] for first in range(length)])
    submitter.submit_report(renew=bool(new))
    return len(new)


def _longest_array(groups: list[tuple[str, list[Job]]], max_jobs: int | None, queued: int) -> int:
    """Sites count an array's elements as jobs. Where there is no room, one fine-tunes several times."""
    if max_jobs is None:
        return MAX_ARRAY
    arrays = sum(group == "finetune" for group, _ in groups)
    fewest = queued + len(groups) + 1  # with the report
    if groups and fewest > max_jobs:
        raise LptError(
            f"This run takes at least {fewest} SLURM jobs, and slurm.max_jobs is {max_jobs}. "
            "Run some of its methods first, and then all."
        )
    return min(MAX_ARRAY, 1 + (max_jobs - fewest) // max(arrays, 1))


def _groups(jobs: list[Job]) -> list[tuple[str, list[Job]]]:
    """The jobs that go to SLURM together, with the name of their resources. Each comes after its inputs."""
    groups: dict[tuple[str, str], list[Job]] = {}
    for job in jobs:
        with_its_training = ("train", job.starting_model or "")
        if job.uses_ranks:
            key = job.slurm_group, job.name
        elif job.slurm_group == "score" and with_its_training in groups:
            key = with_its_training
        else:
            key = job.slurm_group, job.starting_model or ""
        groups.setdefault(key, []).append(job)
    return [(group, members) for (group, _), members in groups.items()]


class _Submitter:
    def __init__(self, run: Path, plan: Plan, resources: dict[str, Resources], device: str) -> None:
        self.run, self.plan, self.resources, self.device = run, plan, resources, device
        queue, ledger = squeue.read_queue(run), squeue.read_ledger(run)
        states = job_states(run, plan, queue)
        self.unfinished = {name: job for name, job in plan.jobs.items() if states[name].state != DONE}
        in_queue = {slurm_id for slurm_id, entry in queue.items() if entry.live}
        lost = in_queue - set(ledger.values())  # a kill came between sbatch and the ledger
        self.live: dict[str, str] = {}  # the SLURM job that will do each of ours
        for name, job in self.unfinished.items():
            can_start = all(other in self.live for other in job.inputs if other in self.unfinished)
            if name in ledger and states[name].state in (RUNNING, QUEUED) and can_start:
                self.live[name] = ledger[name]
            elif ledger.get(name) in in_queue and queue[ledger[name]].state == "PENDING":
                lost.add(ledger[name])  # it waits for a failed job, and SLURM has not removed it yet
        squeue.cancel(run, lost)
        self.live = {name: slurm_id for name, slurm_id in self.live.items() if slurm_id not in lost}
        # Jobs of an earlier plan, with other settings, go on and stay known.
        self.ledger = {name: slurm_id for name, slurm_id in ledger.items() if slurm_id in in_queue - lost}

    def submit(self, group: str, batches: list[list[Job]]) -> None:
        jobs = [job for batch in batches for job in batch]
        needs = {name for job in jobs for name in job.inputs}
        # No training starts until all the data is there and sound.
        if group != "prepare":
            needs |= {name for name in self.live if self.plan.jobs[name].prepares}
        after = _dependency("afterok", [self.live[name] for name in needs if name in self.live])
        label = group if group in ("prepare", "finetune") else jobs[0].name
        ranks = self.resources[group].ranks if group == "train" else 1
        device = "cuda" if self.device == "auto" and self.resources[group].gpus else self.device
        with children.holding_back(signal.SIGINT):
            ids = self._sbatch(
                group, label, after, [Worker(self.run, batch, ranks, device) for batch in batches]
            )
            given = {
                job.name: slurm_id for batch, slurm_id in zip(batches, ids, strict=True) for job in batch
            }
            self.live |= given
            self._record(given)

    def submit_report(self, renew: bool) -> None:
        if squeue.REPORT in self.ledger and not renew:
            return
        squeue.cancel(self.run, filter(None, [self.ledger.get(squeue.REPORT)]))  # it would come too early
        after = _dependency("afterany", [slurm_id.partition("_")[0] for slurm_id in self.live.values()])
        self._record({squeue.REPORT: self._sbatch("report", "report", after, [Report(self.run)])[0]})

    def _record(self, given: dict[str, str]) -> None:
        self.ledger |= given
        squeue.write_ledger(self.run, self.ledger)

    def _sbatch(self, group: str, label: str, after: str | None, work: list[Any]) -> list[str]:
        resources = self.resources[group]
        executor = submitit.SlurmExecutor(
            squeue.slurm_folder(self.run), max_num_timeout=resources.max_requeues
        )
        executor.update_parameters(
            job_name=squeue.name_prefix(self.run) + label,
            dependency=after,
            **_parameters(resources, squeue.slurm_folder(self.run)),
        )
        # Submitted from inside another SLURM job, ours would inherit that one's identity.
        configuration = {name: value for name, value in os.environ.items() if _is_the_sites(name, resources)}
        try:
            with submitit.helpers.clean_env():
                os.environ.update(configuration)
                return [job.job_id for job in executor.submit_array(work)]
        except FailedJobError as error:
            raise LptError(
                f"SLURM refused a {group} job: {str(error).strip()}\nCheck `slurm` and `slurm.{group}`. "
                "What was submitted before goes on, and the same command submits the rest."
            ) from None


def _is_the_sites(variable: str, resources: Resources) -> bool:
    """Whether it says which cluster to use, or is a default that the experiment doesn't override."""
    keys = ("account", "partition", "qos", "constraint")
    defaults = {f"SBATCH_{key.upper()}" for key in keys if getattr(resources, key) is None}
    return variable in {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SBATCH_RESERVATION", *defaults}


def _dependency(condition: str, ids: Iterable[str]) -> str | None:
    ids = sorted(set(ids))
    return ":".join([condition, *ids]) if ids else None


def _parameters(resources: Resources, folder: Path) -> dict[str, Any]:
    """In submitit's words."""
    sbatch = {"kill_on_invalid_dep": "yes", "requeue": True}  # else a failed job's dependants wait for ever
    for key, value in resources.sbatch.items():
        if value not in (None, False):
            sbatch[key.lstrip("-").replace("-", "_")] = value

    srun = ["--kill-on-bad-exit=1"]  # one failed node would leave the others waiting for it
    if resources.cpus_per_task:
        srun.append(f"--cpus-per-task={resources.cpus_per_task}")  # srun 22.05 doesn't inherit it

    as_they_are = {"partition", "account", "qos", "constraint", "gres", "nodes", "cpus_per_task"}
    return {
        **resources.model_dump(include=as_they_are | {"array_parallelism"}),
        # A worker is started by `python -m`, which would import any script in the user's folder.
        "setup": [*resources.setup, f"cd {shlex.quote(str(folder))}"],
        "gpus_per_node": resources.gpus_per_node or None,
        "ntasks_per_node": 1,
        "mem": resources.mem_gb and f"{round(resources.mem_gb * 1024)}M",
        "time": resources.timeout_min,
        "signal_delay_s": min(90, 15 * resources.timeout_min),
        "wckey": None,  # submitit's own is refused at some sites
        "stderr_to_stdout": True,
        "additional_parameters": sbatch,
        "srun_args": [*srun, *resources.srun],
    }


@dataclass
class Worker:
    """One node's part in a SLURM job. All that it has done is on disk, so a requeue only starts it again."""

    run: Path
    jobs: list[Job]
    ranks: int  # on this node, for training
    device: str

    def __call__(self) -> None:
        place = submitit.JobEnvironment()
        signal.signal(signal.SIGTERM, lambda *_: _leave_unless_warned(place.job_id))
        # A requeue can leave these behind, and they would fail this attempt.
        result = place.paths.result_pickle
        for stale in (result, Path(f"{result}.save_tmp"), Path(f"{place.paths.submitted_pickle}.save_tmp")):
            stale.unlink(missing_ok=True)
        jobs = [job for job in self.jobs if not JobFolder(self.run, job.name).done]
        jobs = [job for job in jobs if place.node == 0 or job.uses_ranks]
        children.warm_up(jobs, self._threads())
        for job in jobs:
            try:
                self._attempt(job, place)
            except children.JobFailed as failure:
                time.sleep(_SIGNAL_SPREAD)  # if it died of a preemption, this worker's own signal is near
                JobFolder(self.run, job.name).fail(str(failure))
                print(f"{job.label} failed: {failure}", flush=True)
                if not job.failure_is_tolerated:
                    sys.exit(1)

    def _attempt(self, job: Job, place: submitit.JobEnvironment) -> None:
        folder = JobFolder(self.run, job.name)
        with folder.lock() if place.node == 0 else nullcontext():  # in case it has been submitted twice
            if not folder.done:
                children.attempt(self.run, job, self._environments(job, place), self.device)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """submitit requeues at a time-out only what has this method."""
        return submitit.helpers.DelayedSubmission(self)

    def _threads(self) -> int | None:
        cpus = os.environ.get("SLURM_CPUS_PER_TASK")
        if cpus and "OMP_NUM_THREADS" not in os.environ:
            return max(1, int(cpus) // self.ranks)
        return children.share_of_cores(self.ranks)

    def _environments(self, job: Job, place: submitit.JobEnvironment) -> list[children.Environment]:
        if not job.uses_ranks:
            return [{}]
        port = 20000 + int(place.raw_job_id) % 10000  # below those that Linux gives to outgoing connections
        address = place.hostnames[0] if place.num_nodes > 1 else "127.0.0.1"
        return children.rank_environments(self.ranks, address, port, place.node, place.num_nodes)


def _leave_unless_warned(slurm_id: str) -> None:
    """submitit ignores SIGTERM, so a cancelled job would hold its nodes until SLURM lost patience.

    But it is also the warning of a preemption. A job that ended then would have failed, and not be requeued.
    """
    time.sleep(_SIGNAL_SPREAD)  # the signal to requeue may come next
    if squeue.is_running(slurm_id):
        return
    sys.exit(128 + signal.SIGTERM)


@dataclass
class Report:
    run: Path

    def __call__(self) -> None:
        from lpt_fairseq.report.write import write_report

        collect(self.run)
        write_report(self.run)
