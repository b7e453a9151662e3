"""A job, and its folder in a run.

RUN/jobs/KIND-LABEL-KEY/
  job.json      its settings, inputs and the versions that ran it
  command.sh    the fairseq-train command, for jobs that train
  log.txt
  attempt.json  the seconds spent so far, until it is done
  failed.json   why the last attempt failed
  done.json     its results and costs. Written last: only this makes the job done
  forgotten.json  which of its text `lpt forget` has deleted
"""

import platform
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lpt_fairseq import __version__
from lpt_fairseq.files import digest, read_json, remove, slug, write_json

FORMAT = 1
KEY_LENGTH = 12
PREPARATION = ("labelled", "import", "tokenizer", "new_model", "inherit", "prepare", "hashtags", "memory")
TRAINING, VALIDATION = "training", "validation"  # the parts of a corpus that can be forgotten

Outcome = dict[str, Any]  # what a job's marker holds


@dataclass(frozen=True)
class Job:
    kind: str
    name: str  # of its folder; ends in its key
    label: str  # for people
    settings: dict[str, Any] = field(default_factory=dict)  # in the key
    inputs: dict[str, str] = field(default_factory=dict)  # the jobs that it reads, by role; in the key
    extras: dict[str, Any] = field(default_factory=dict)  # paths and bookkeeping; not in the key

    @property
    def prepares(self) -> bool:
        return self.kind in PREPARATION

    @property
    def mixed(self) -> list[str]:
        """The earlier corpora that joint training reads."""
        return [self.inputs[f"mixed{place}"] for place in range(len(self.settings.get("mixed_updates", [])))]

    @property
    def texts(self) -> list[str]:
        """The corpora whose training or held-out text it reads."""
        if self.kind == "hashtags":
            return [self.inputs["train"], self.inputs["test"]]
        return [self.inputs["data"], *self.mixed] if self.kind in ("train", "memory") else []


def key_of(name: str) -> str:
    return name[-KEY_LENGTH:]


class Graph:
    """Jobs, each after its inputs. Adding one that equals an earlier one gives the earlier one."""

    def __init__(self, run: Path) -> None:
        self.jobs: dict[str, Job] = {}
        # A label is not in the key, so an equal job may already have a folder under another one.
        self._names = {key_of(folder.name): folder.name for folder in (run / "jobs").glob("*")}

    def add(
        self,
        kind: str,
        label: Iterable[str],
        settings: Mapping[str, Any],
        inputs: Mapping[str, str | None] | None = None,
        **extras: Any,
    ) -> str:
        """Return the job's name. Settings and inputs that are unset or empty leave no trace in its key."""
        settings = {key: value for key, value in settings.items() if value not in (None, {}, [], ())}
        given = {role: name for role, name in (inputs or {}).items() if name}
        key = digest([kind, settings, {role: key_of(name) for role, name in given.items()}])[:KEY_LENGTH]
        label = list(label)
        name = self._names.setdefault(key, "-".join([kind, *map(slug, label), key]))
        self.jobs.setdefault(name, Job(kind, name, " ".join([kind, *label]), settings, given, extras))
        return name


class JobFolder:
    def __init__(self, run: Path, name: str) -> None:
        self.path = run / "jobs" / name
        self.log = self.path / "log.txt"
        self.command = self.path / "command.sh"
        # Outputs. A job has those of its kind.
        self.model = self.path / "model"
        self.weights = self.model / "model.pt"
        self.checkpoints = self.path / "checkpoints"
        self.stream = self.path / "stream"
        self.memory = self.path / "memory"
        self.data = self.path / "data"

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

    def mark_forgotten(self, parts: list[str]) -> None:
        parts = sorted({*self.forgotten, *parts})
        write_json(self.path / "forgotten.json", {"format": FORMAT, "parts": parts})

    def lock(self) -> FileLock:
        self.path.mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / ".lock")

    def job(self) -> Job:
        """The job as it was when it last started."""
        record = read_json(self.path / "job.json", FORMAT)
        return Job(**{each.name: record[each.name] for each in fields(Job)})

    def result(self) -> Outcome:
        return read_json(self.path / "done.json", FORMAT)

    def failure(self) -> str | None:
        marker = self.path / "failed.json"
        return read_json(marker, FORMAT)["cause"] if marker.exists() else None

    def start(self, job: Job) -> float:
        """Begin an attempt. Return the seconds that earlier ones took."""
        self.forget_failure()
        write_json(self.path / "job.json", {"format": FORMAT, **asdict(job), "versions": _versions()})
        seconds = read_json(self.path / "attempt.json", FORMAT)["seconds"] if self.started else 0.0
        self.note_time(seconds)
        return seconds

    def note_time(self, seconds: float) -> None:
        write_json(self.path / "attempt.json", {"format": FORMAT, "seconds": seconds})

    def finish(self, result: Outcome, seconds: float) -> None:
        costs = {"seconds": round(seconds, 2), "stored_bytes": size_of(self.path)}
        write_json(self.path / "done.json", {"format": FORMAT, **costs, **result})
        remove(self.path / "attempt.json")

    def do_here(self, job: Job, work: "Callable[[Job, JobFolder], Outcome]") -> None:
        """Do a short job in this process."""
        began = time.monotonic() - self.start(job)
        self.finish(work(job, self), time.monotonic() - began)

    def fail(self, cause: str) -> None:
        with suppress(OSError):  # on a full disk there is no room even for this
            write_json(self.path / "failed.json", {"format": FORMAT, "cause": cause})

    def forget_failure(self) -> None:
        remove(self.path / "failed.json")

    def reopen(self) -> None:
        """Have the job done again, because an output that is needed has been deleted."""
        remove(self.path / "done.json")


def stored_jobs(run: Path) -> list[Job]:
    """Every job that a run has started, under today's settings or earlier ones."""
    return [JobFolder.at(path.parent).job() for path in sorted(run.glob("jobs/*/job.json"))]


def forgotten_jobs(run: Path) -> list[Job]:
    """Those of them whose text `lpt forget` has deleted."""
    return [JobFolder.at(path.parent).job() for path in sorted(run.glob("jobs/*/forgotten.json"))]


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


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "lpt_fairseq": __version__}
    for package in ("torch", "fairseq", "fairseq-fixed", "numpy", "tokenizers", "sentencepiece"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
