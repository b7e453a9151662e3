"""Running the jobs on this machine, through submitit's local executor."""

import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import submitit
from filelock import FileLock, Timeout

from lpt_fairseq.execution import children
from lpt_fairseq.experiment.resources import Local
from lpt_fairseq.files import remove, working_in
from lpt_fairseq.jobs.base import Job
from lpt_fairseq.jobs.folder import JobFolder

_A_YEAR = 365 * 24 * 60  # in minutes; submitit insists on a time limit


def workers_folder(run: Path) -> Path:
    return run / "workers"


@contextmanager
def working(run: Path, jobs: list[Job], local: Local, device: str) -> Iterator[Callable[[], bool]]:
    """Start the workers, and yield a function that says whether any still runs. Leaving ends them all."""
    run = run.absolute()
    remove(workers_folder(run))
    executor = submitit.LocalExecutor(workers_folder(run))
    executor.update_parameters(timeout_min=_A_YEAR, stderr_to_stdout=True)
    # The system releases this lock even if we are killed, and the workers end when they can take it.
    lifeline = FileLock(workers_folder(run) / f"{os.getpid()}-{time.time_ns()}.lock")
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    started = []
    try:
        with lifeline:
            # Ctrl-C is for this process, which ends the rest.
            # A worker is started by `python -m`, which would import any script in the user's folder.
            with children.holding_back(signal.SIGINT), working_in(workers_folder(run)):
                for number in range(min(local.workers, len(jobs))):
                    worker = Worker(run, jobs, local, number, lifeline.lock_file, gpus, device)
                    started.append(executor.submit(worker))
            yield lambda: not all(worker.done() for worker in started)
    finally:
        while not all(worker.done() for worker in started):
            time.sleep(0.05)


class Turn(Enum):
    DONE = auto()
    FAILED = auto()
    NOT_YET = auto()  # its inputs aren't done, or another worker has it


@dataclass
class Worker:
    """Takes the first job that is ready and that no other worker has, until there is none."""

    run: Path
    jobs: list[Job]
    local: Local
    number: int
    lifeline: str
    gpus: str | None  # submitit hides them all unless it is told their number
    device: str

    def __call__(self) -> None:
        os.setpgid(0, 0)
        children.end_group_after(self._wait_for_launcher)
        os.environ.pop("CUDA_VISIBLE_DEVICES")
        if self.gpus is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpus
        processes = self.local.workers * self.local.ranks
        children.warm_up(self.jobs, self.local.threads or children.share_of_cores(processes))
        self.work()

    def work(self) -> None:
        """No training starts until all the data is there and sound."""
        if self._work_through([job for job in self.jobs if job.prepares]):
            self._work_through([job for job in self.jobs if not job.prepares])

    def _wait_for_launcher(self) -> None:
        with FileLock(self.lifeline):
            pass

    def _work_through(self, jobs: list[Job]) -> bool:
        """Return whether all are done."""
        left = {job.name: job for job in jobs}
        failed: set[str] = set()
        while left:
            for job in left.values():
                turn = self._take_turn(job, left, failed)
                if turn is Turn.FAILED:
                    failed.add(job.name)
                if turn is not Turn.NOT_YET:
                    del left[job.name]
                    break
            else:
                time.sleep(0.1)
        return not failed

    def _take_turn(self, job: Job, left: dict[str, Job], failed: set[str]) -> Turn:
        """Do a job if it is ready and no worker has tried it."""
        inputs = job.inputs
        if failed.intersection(inputs):
            return Turn.FAILED
        if any(name in left for name in inputs):
            return Turn.NOT_YET
        folder = JobFolder(self.run, job.name)
        try:
            with folder.lock().acquire(timeout=0):
                if not folder.done and folder.failure() is None:
                    try:
                        children.attempt(self.run, job, self._environments(job), self.device)
                    except children.JobFailed as failure:
                        folder.fail(str(failure))
                return Turn.DONE if folder.done else Turn.FAILED
        except Timeout:
            return Turn.NOT_YET

    def _environments(self, job: Job) -> list[children.Environment]:
        ranks = self.local.ranks if job.uses_ranks else 1
        environments = children.rank_environments(ranks, "127.0.0.1", _free_port() if ranks > 1 else 0)
        if self.local.workers > 1 and self.gpus:
            gpus = self.gpus.split(",")
            first = self.number * self.local.ranks
            own = ",".join(dict.fromkeys(gpus[(first + rank) % len(gpus)] for rank in range(ranks)))
            environments = [{**environment, "CUDA_VISIBLE_DEVICES": own} for environment in environments]
        return environments


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
