"""A map over all cores that keeps the order of its results and leaves no process behind."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar, cast

from lpt_fairseq.errors import LptError

Task = TypeVar("Task")
Result = TypeVar("Result")
Advance = Callable[[int], None]


def cores() -> int:
    """Those that this process may use, which under SLURM are not all of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def parallel_map(
    work: Callable[[Task, Advance], Result], tasks: Sequence[Task], workers: int, advance: Advance
) -> Iterator[Iterator[Result]]:
    """Yield the results of `work(task, advance)`. Workers are forked, so only results are pickled.

    The standard pools won't do: one hangs when a worker is killed, the other can't stop a running task.
    """
    if min(workers, len(tasks)) <= 1:
        yield (work(task, advance) for task in tasks)
        return
    context = multiprocessing.get_context("fork")
    processes, pipes = [], []
    try:
        for _ in range(min(workers, len(tasks))):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(work, tasks, theirs, os.getpid()), daemon=True)
            process.start()
            theirs.close()
            processes.append(process)
            pipes.append(ours)
        yield _results(pipes, len(tasks), advance)
    finally:
        for process in processes:
            process.kill()
            process.join()


def _results(pipes: list[Connection], count: int, advance: Advance) -> Iterator[Any]:
    waiting = iter(range(count))
    outcomes: dict[int, Any] = {}

    def assign(pipe: Connection) -> None:
        if (number := next(waiting, None)) is not None:
            pipe.send(number)

    for pipe in pipes:
        assign(pipe)
    for due in range(count):
        while due not in outcomes:
            for pipe in cast(list[Connection], wait(pipes)):
                try:
                    number, value = pipe.recv()
                except (EOFError, ConnectionError):
                    raise LptError("A worker was killed. If memory ran out, use fewer cores.") from None
                if number is None:
                    advance(value)
                else:
                    outcomes[number] = value
                    assign(pipe)
        # An error waits for its turn too, so that the same one is reported on any number of cores.
        if isinstance(outcome := outcomes.pop(due), Exception):
            raise outcome
        yield outcome


def _serve(work: Callable[[Any, Advance], Any], tasks: Sequence[Any], pipe: Connection, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    while True:
        number = pipe.recv()
        try:
            outcome = work(tasks[number], lambda amount: pipe.send((None, amount)))
        except (LptError, OSError) as error:
            outcome = error
        except Exception:
            outcome = RuntimeError(f"A worker failed:\n{traceback.format_exc()}")
        pipe.send((number, outcome))


def _exit_with(parent: int) -> None:
    """A parent that gets SIGKILL can't stop its workers."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)
