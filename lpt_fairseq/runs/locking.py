"""Only one command at a time changes a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import remove
from lpt_fairseq.runs import squeue

LOCK = ".lpt-run.lock"
UPDATE_LOCK = ".lpt-update.lock"  # held through all the stages of an update, each of which takes LOCK
CANCEL = ".cancel"  # asks the holder of the lock to stop. Unlike a signal, a file reaches another machine


@contextmanager
def locked(run: Path, lock: str = LOCK) -> Iterator[None]:
    run.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(run / lock).acquire(timeout=1)
    except Timeout:
        command = "lpt update" if lock == UPDATE_LOCK else "lpt run"
        raise LptError(
            f"Another `{command}` is working on {run}. Wait for it, or use `lpt cancel`."
        ) from None
    with held:
        if lock == LOCK:
            remove(run / CANCEL)
        yield


def take_over_from_slurm(run: Path) -> None:
    if squeue.slurm_folder(run).exists():
        if squeue.live_ids(run):
            raise LptError(f"SLURM still has jobs of {run}. Wait for them, or use `lpt cancel`.")
        squeue.write_ledger(run, {})
