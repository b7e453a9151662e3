"""SLURM warns of a preemption by sending SIGTERM to every process of a job, and the job works on."""

import os
import signal
from collections.abc import Callable


def work_through_warnings() -> None:
    """For a job's process. The signal still ends its pools, since that is how they are closed."""
    signal.signal(signal.SIGTERM, _work_on)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def loader_setup() -> Callable[[int], None] | None:
    """A `worker_init_fn`. A job's loaders are killed with it, but any other program ends them by SIGTERM."""
    if signal.getsignal(signal.SIGTERM) is _work_on:
        return _ignore_warnings
    return None


def _work_on(*_: object) -> None:
    """A handler, since the programs that a job starts would inherit SIG_IGN."""


def _ignore_warnings(worker: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
