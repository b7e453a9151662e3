"""Only one command at a time changes a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import remove
from lpt_fairseq.runs import squeue

LOCK = ".lpt-run.lock"
CANCEL = ".cancel"  # asks the holder of the lock to stop. Unlike a signal, a file reaches another machine


@contextmanager
def locked(run: Path) -> Iterator[None]:
    run.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(run / LOCK).acquire(timeout=1)
    except Timeout:
        raise LptError(f"Another `lpt run` is working on {run}. Wait for it, or use `lpt cancel`.") from None
    with held:
        remove(run / CANCEL)
        yield


def take_over_from_slurm(run: Path) -> None:
    if squeue.slurm_folder(run).exists():
        if squeue.live_ids(run):
            raise LptError(f"SLURM still has jobs of {run}. Wait for them, or use `lpt cancel`.")
        squeue.write_ledger(run, {})
