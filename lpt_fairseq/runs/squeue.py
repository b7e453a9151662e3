"""What a run has submitted to SLURM, and what has become of it. Needs no accounting database."""

import getpass
import os
import shutil
import subprocess
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import digest, read_json, write_json

FORMAT = 1
REPORT = "report"  # in the ledger, beside the names of jobs
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}
_TIMEOUT = 120  # seconds


@dataclass(frozen=True)
class Entry:
    state: str  # SLURM's own word
    reason: str = ""

    @property
    def live(self) -> bool:
        return self.state not in _ENDED


def slurm_folder(run: Path) -> Path:
    return run / "slurm"


def log_of(run: Path, slurm_id: str) -> Path:
    return slurm_folder(run) / f"{slurm_id}_0_log.out"


def name_prefix(run: Path) -> str:
    """All of a run's SLURM jobs are named so. That finds even one whose id a kill kept from the ledger."""
    return f"lpt-{digest(str(run.resolve()))[:6]}-"


def read_ledger(run: Path) -> dict[str, str]:
    """The SLURM job that each of ours was last given to."""
    path = slurm_folder(run) / "submitted.json"
    return read_json(path, FORMAT)["jobs"] if path.exists() else {}


def write_ledger(run: Path, ledger: dict[str, str]) -> None:
    write_json(slurm_folder(run) / "submitted.json", {"format": FORMAT, "jobs": ledger})


def read_queue(run: Path) -> dict[str, Entry]:
    """The run's jobs that SLURM still remembers, by id."""
    if not slurm_folder(run).exists() or not shutil.which("squeue"):
        return {}
    lines = ask(
        "squeue",
        "--noheader",
        "--array",
        "--all",
        "--states=all",
        f"--user={getpass.getuser()}",
        "--format=%i|%T|%r|%j",
    )
    rows = [line.split("|", 3) for line in lines]  # id, state, reason, name
    prefix = name_prefix(run)
    return {row[0]: Entry(row[1], row[2]) for row in rows if row[-1].startswith(prefix)}


def is_running(slurm_id: str) -> bool:
    """And not being cancelled or requeued."""
    try:
        return ask("squeue", "--noheader", f"--jobs={slurm_id}", "--format=%T") == ["RUNNING"]
    except LptError:
        return False


def live_ids(run: Path) -> list[str]:
    return [slurm_id for slurm_id, entry in read_queue(run).items() if entry.live]


def read_accounts(ids: Iterable[str]) -> dict[str, Entry]:
    """How jobs that have left the queue ended, at the sites that keep accounts."""
    wanted = ",".join(sorted(set(ids)))
    if not wanted:
        return {}
    try:
        lines = ask(
            "sacct", "--noheader", "--parsable2", "--allocations", "--format=JobID,State", f"--jobs={wanted}"
        )
    except LptError:
        return {}
    rows = [line.split("|") for line in lines if "|" in line]
    return {row[0]: Entry(row[1].partition(" ")[0]) for row in rows}  # "CANCELLED by 1000"


def cancel(run: Path, ids: Iterable[str]) -> None:
    """Cancel jobs, and wait until they have stopped writing to the run."""
    ids = set(ids)
    if ids:
        ask("scancel", "--quiet", *sorted(ids))
    deadline = time.monotonic() + _TIMEOUT
    while ids and (left := ids.intersection(live_ids(run))):
        if time.monotonic() > deadline:
            raise LptError(f"SLURM is still ending the jobs {', '.join(sorted(left))}. Try again later.")
        time.sleep(0.5)


def ask(*command: str) -> list[str]:
    """Without the user's defaults for these commands, such as SQUEUE_PARTITION, which would hide our jobs."""
    filters = ("SQUEUE_", "SCANCEL_", "SACCT_", "SINFO_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(filters)}
    try:
        answer = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT, env=environment
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LptError(f"{command[0]} gave no answer: {error}. Is the cluster up?") from None
    if answer.returncode:
        raise LptError(f"{command[0]} failed: {answer.stderr.strip()}. Is the cluster up?")
    return answer.stdout.splitlines()
