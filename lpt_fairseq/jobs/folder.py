"""A job's folder in a run.

RUN/jobs/KIND-LABEL-KEY/
  job.json      its settings, inputs and the versions that ran it
  command.sh    the fairseq-train command, for jobs that train
  log.txt
  journal.json  its updates, losses and tokens so far, while it trains
  progress.json the examples so far, while a model writes
  fit.json      the largest micro-batch left to try, once one has run out of memory
  attempt.json  the seconds spent so far, until it is done
  failed.json   why the last attempt failed
  done.json     its results and costs. Written last: only this makes the job done
  read.json     the user's files that it read, with their digests
  forgotten.json  which of its text `lpt forget` has deleted
"""

import platform
import shlex
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lpt_fairseq import __version__, migration
from lpt_fairseq.files import read_json, remove, replacing, write_json

FORMAT = 1
JOB_FORMAT = 2  # of job.json and done.json
TRAINING, VALIDATION = "training", "validation"  # the parts of a corpus that can be forgotten

Outcome = dict[str, Any]  # what a job's marker holds


class JobFolder:
    def __init__(self, run: Path, name: str) -> None:
        self.path = run / "jobs" / name
        self.log = self.path / "log.txt"
        self.journal = self.path / "journal.json"
        self.progress = self.path / "progress.json"
        self.command = self.path / "command.sh"
        # Outputs. A job has those of its kind.
        self.model = self.path / "model"
        self.weights = self.model / "model.pt"
        self.checkpoints = self.path / "checkpoints"
        self.stream = self.path / "stream"
        self.memory = self.path / "memory"
        self.data = self.path / "data"
        self.items = self.path / "items.json"
        self.sample = self.path / "sample.json"

    @classmethod
    def at(cls, path: Path) -> "JobFolder":
        return cls(path.parents[1], path.name)

    @property
    def done(self) -> bool:
        return (self.path / "done.json").exists()

    @property
    def started(self) -> bool:
        return (self.path / "attempt.json").exists()

    @property
    def running(self) -> bool:
        """Whether a local worker is at it."""
        return self.started and is_held(self.path / ".lock")

    @property
    def forgotten(self) -> list[str]:
        marker = self.path / "forgotten.json"
        return read_json(marker, FORMAT)["parts"] if marker.exists() else []

    @property
    def was_forgotten_by_name(self) -> bool:
        """And not only as a copy of another step's text."""
        return bool(self.forgotten) and not read_json(self.path / "forgotten.json", FORMAT).get("as_a_copy")

    def mark_forgotten(self, parts: list[str], as_a_copy: bool = False) -> None:
        record = {
            "format": FORMAT,
            "parts": sorted({*self.forgotten, *parts}),
            "as_a_copy": as_a_copy and not self.was_forgotten_by_name,
        }
        write_json(self.path / "forgotten.json", record)

    def lock(self) -> FileLock:
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".lock")

    def record(self) -> dict[str, Any]:
        """The job as it was when it last started."""
        record = read_json(self.path / "job.json", JOB_FORMAT)
        return record if record["format"] == JOB_FORMAT else migration.job(record)

    def result(self) -> Outcome:
        result = read_json(self.path / "done.json", JOB_FORMAT)
        return result if result["format"] == JOB_FORMAT else migration.job_result(result, self.record())

    def failure(self) -> str | None:
        marker = self.path / "failed.json"
        return read_json(marker, FORMAT)["cause"] if marker.exists() else None

    def start(self, record: dict[str, Any]) -> float:
        """Begin an attempt. Return the seconds that earlier ones took."""
        self.forget_failure()
        write_json(self.path / "job.json", {"format": JOB_FORMAT, **record, "versions": _versions()})
        seconds = read_json(self.path / "attempt.json", FORMAT)["seconds"] if self.started else 0.0
        self.note_time(seconds)
        return seconds

    def note_time(self, seconds: float) -> None:
        write_json(self.path / "attempt.json", {"format": FORMAT, "seconds": seconds})

    def finish(self, result: Outcome, seconds: float) -> None:
        costs = {"seconds": round(seconds, 2), "stored_bytes": size_of(self.path)}
        write_json(self.path / "done.json", {"format": JOB_FORMAT, **costs, **result})
        remove(self.path / "attempt.json")
        remove(self.journal)

    def note_largest_micro_batch(self, examples: int) -> None:
        write_json(self.path / "fit.json", {"format": FORMAT, "examples": examples})

    def forget_largest_micro_batch(self) -> None:
        remove(self.path / "fit.json")

    def largest_micro_batch(self) -> int | None:
        marker = self.path / "fit.json"
        return read_json(marker, FORMAT)["examples"] if marker.exists() else None

    def write_command(self, argv: list[str]) -> None:
        script = f'#!/bin/sh\ncd "$(dirname "$0")/../.." &&\n{as_shell(argv)}\n'
        with replacing(self.command) as partial:
            partial.write_text(script, encoding="utf-8")

    def fail(self, cause: str) -> None:
        with suppress(OSError):  # on a full disk there is no room even for this
            write_json(self.path / "failed.json", {"format": FORMAT, "cause": cause})

    def forget_failure(self) -> None:
        remove(self.path / "failed.json")

    def reopen(self) -> None:
        """Have the job done again, because an output that is needed has been deleted."""
        remove(self.path / "done.json")


def folder_here(name: str) -> JobFolder:
    """A job works in the run's folder, and names files from there, so that a run can be moved."""
    return JobFolder(Path(), name)


def as_shell(argv: list[str]) -> str:
    return shlex.join(["fairseq-train", *argv])


def is_held(lock: Path) -> bool:
    try:
        with FileLock(lock, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a run that we may only read
        return False


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def own_size_of(folder: Path) -> int:
    """Less the files that another folder shares, by a hard link."""
    files = [path.stat() for path in folder.rglob("*") if path.is_file()]
    return sum(file.st_size for file in files if file.st_nlink == 1)


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "lpt_fairseq": __version__}
    for package in ("torch", "fairseq", "fairseq-fixed", "numpy", "tokenizers", "sentencepiece"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
