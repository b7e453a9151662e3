"""Running a job in processes of its own, forked from one that has imported torch and fairseq once.

A job's processes end with the worker that started them, however that ends.
"""

import errno
import gc
import logging
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.jobs.base import Job
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here
from lpt_fairseq.preemption import work_through_warnings

_CONTEXT = multiprocessing.get_context("forkserver")
_NOTE_TIME_EVERY = 5  # seconds
_LONGEST_TEMPORARY_FOLDER = 75  # bytes
_RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")

Environment = dict[str, str]


class JobFailed(Exception):
    """The message is the cause, for `lpt status`."""


@contextmanager
def holding_back(*signals: int) -> Iterator[None]:
    """Delay signals to this thread. Processes that it starts meanwhile never get them at all."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def share_of_cores(processes: int) -> int | None:
    """The threads for each of several processes. None leaves the choice to OMP_NUM_THREADS or to torch."""
    if processes == 1 or "OMP_NUM_THREADS" in os.environ:
        return None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // processes)


def check_temporary_folder() -> None:
    """The jobs are started through a socket in it, whose whole path may have only about 100 bytes."""
    folder = tempfile.gettempdir()
    if len(os.fsencode(folder)) > _LONGEST_TEMPORARY_FOLDER:
        raise LptError(
            f"The path of the temporary folder is too long for a socket: {folder}. Set TMPDIR=/tmp."
        )


def warm_up(jobs: Iterable[Job], threads: int | None) -> None:
    """Start the process that the jobs will be forked from. It runs nothing, so it never starts CUDA."""
    if threads:
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    _CONTEXT.set_forkserver_preload(_modules_to_preload(jobs))
    resource_tracker.ensure_running()  # first, since it lets SIGTERM through again
    with holding_back(signal.SIGUSR2, signal.SIGTERM):  # SLURM's warnings are for the worker alone
        forkserver.ensure_running()


def _modules_to_preload(jobs: Iterable[Job]) -> list[str]:
    # Every child imports the worker's main script, which is submitit's.
    modules = ["lpt_fairseq.execution.fork_server", "submitit.core.submission", __name__]
    for job in jobs:
        modules.append(type(job).__module__)
        if job.slow_imports:
            modules += ["lpt_fairseq.execution.fairseq_without_cuda", *job.slow_imports]
    return list(dict.fromkeys(modules))


def rank_environments(
    ranks: int, address: str, port: int, node: int = 0, nodes: int = 1
) -> list[Environment]:
    """torchrun's variables for each of one node's `ranks` processes."""
    if ranks * nodes == 1:
        return [{}]
    environments = []
    for local_rank in range(ranks):
        values = (node * ranks + local_rank, ranks * nodes, local_rank, ranks, address, port)
        environments.append(dict(zip(_RANK_VARIABLES, map(str, values), strict=True)))
    return environments


def attempt(run: Path, job: Job, environments: Sequence[Environment], device: str = "auto") -> None:
    """Run a job with one process for each environment. The node with the first rank keeps its folder."""
    folder = JobFolder(run, job.name)
    keeps_folder = environments[0].get("RANK", "0") == "0"
    children: dict[BaseProcess, Connection] = {}
    try:
        for name in job.inputs:
            if not JobFolder(run, name).done:  # SLURM forgets old failures, and then starts their dependants
                raise JobFailed(f"Its input {name} is not done.")
        earlier = folder.start(job.to_record()) if keeps_folder else 0.0
        for environment in environments:
            receiver, sender = _CONTEXT.Pipe(duplex=False)
            process = _CONTEXT.Process(target=_child, args=(run, job, environment, device, sender))
            process.start()
            sender.close()
            children[process] = receiver
        began = time.monotonic() - earlier

        def note_time() -> None:
            if keeps_folder:
                folder.note_time(time.monotonic() - began)

        result = _results(children, note_time)[0]
        if keeps_folder:
            folder.finish(result, time.monotonic() - began)
    except (OSError, EOFError) as error:
        raise JobFailed(cause_of(error)) from error
    finally:
        for child, connection in children.items():
            _kill(child)
            connection.close()


def _results(children: dict[BaseProcess, Connection], meanwhile: Callable[[], None]) -> list[Outcome]:
    """Wait for all. The first failure ends the wait, since the other ranks would hang."""
    results: dict[BaseProcess, Outcome] = {}
    while len(results) < len(children):
        waiting = [process for process in children if process not in results]
        signs = [sign for process in waiting for sign in (children[process], process.sentinel)]
        ready = wait(signs, _NOTE_TIME_EVERY)
        if not ready:
            meanwhile()
        for process in waiting:
            if children[process] in ready or process.sentinel in ready:
                results[process] = _receive(process, children[process])
    return [results[process] for process in children]


def _receive(process: BaseProcess, receiver: Connection) -> Outcome:
    with suppress(EOFError):
        if receiver.poll():
            outcome = receiver.recv()
            if isinstance(outcome, str):
                raise JobFailed(outcome)
            return outcome
    process.join(5)
    if process.exitcode == -signal.SIGKILL:
        raise JobFailed("Its process was killed. If memory ran out, lower batch_size or ask for more.")
    if process.exitcode is not None and process.exitcode < 0:
        raise JobFailed(f"Its process ended with the signal: {signal.strsignal(-process.exitcode)}.")
    raise JobFailed(f"Its process ended without a result, with status {process.exitcode}.")


def _kill(process: BaseProcess) -> None:
    """End a child, and the data loaders or pools that it started."""
    assert process.pid is not None
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()


def _child(run: Path, job: Job, environment: Environment, device: str, sender: Connection) -> None:
    gc.freeze()  # the imported modules' objects are never garbage, and looking at them would copy their pages
    gc.enable()
    os.setpgid(0, 0)
    parent = multiprocessing.parent_process()
    assert parent is not None
    end_group_after(parent.join)
    work_through_warnings()
    multiprocessing.set_start_method(None, force=True)  # the job's own pools start as they would elsewhere
    for name in list(os.environ):
        if name.startswith("SLURM_") or name in _RANK_VARIABLES:  # the ranks are ours to set
            del os.environ[name]
    os.environ.update(environment)
    try:
        os.chdir(run)
        folder = folder_here(job.name)
        rank = environment.get("RANK", "0")
        _log_to(folder.log if rank == "0" else folder.log.with_name(f"log.rank{rank}.txt"))
        _take_device(job, device)
        result = job.work(folder)
        sys.stdout.flush()
        sender.send({**result, "peak_memory_bytes": peak_memory()})
    except BaseException as error:
        with suppress(OSError):  # the log is on the disk that may be full
            traceback.print_exc()
        sender.send(cause_of(error))


def _take_device(job: Job, device: str) -> None:
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif device == "cuda" and not job.prepares:
        from lpt_fairseq.tasks.device import require_gpu

        require_gpu()


def end_group_after(wait_for_owner: Callable[[], object]) -> None:
    """Kill this process, and those that it started, once the one that it works for is gone."""

    def watch() -> None:
        wait_for_owner()
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def _log_to(log: Path) -> None:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    form = "%(asctime)s | %(levelname)s | %(name)s | %(message)s"  # fairseq-train's
    logging.basicConfig(format=form, level=logging.INFO, stream=sys.stdout, force=True)
    print(flush=True)  # a killed attempt may have left half a line
    logging.getLogger(__name__).info(f"starting on {os.uname().nodename} as process {os.getpid()}")


def peak_memory() -> int:
    """In bytes: of the GPU if this process used one, or else its resident memory."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        return torch.cuda.max_memory_reserved()  # fairseq resets the peak of what is allocated at each update
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def cause_of(error: BaseException) -> str:
    link: BaseException | None = error
    while link is not None:  # torch.save wraps the system's error in its own
        if isinstance(link, OSError) and link.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return f"The disk is full, or a quota is reached ({link.strerror}). Make room and run again."
        link = link.__cause__ or link.__context__
    return str(error) if isinstance(error, LptError) else f"{type(error).__name__}: {error}"
