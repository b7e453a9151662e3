"""The graph of jobs, in which equal jobs are one."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from graphlib import TopologicalSorter
from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import slug
from lpt_fairseq.jobs.base import Job, Part, job_key, key_of
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.kinds import stored_job


class Graph:
    """Jobs by name, each after its inputs.

    A job's key comes from its settings as they were written. Its canonical key is the same recipe without
    the settings that only spell out a default, such as `dropout: 0.1`. Jobs with one canonical key are one
    job, in the folder of whichever came first.
    """

    def __init__(self, run: Path) -> None:
        self.run = run
        self.jobs: dict[str, Job] = {}
        # A label is not in the key, so an equal job may already have a folder under another one.
        self._name_by_key = {key_of(folder.name): folder.name for folder in (run / "jobs").glob("*")}
        self._name_by_canonical_key: dict[str, str] = {}
        self._canonical_keys: dict[str, str] = {}  # by name
        self._is_indexed = False

    def add(self, job: Job, *label: str) -> str:
        """Return the name of the job, or of an earlier one that equals it."""
        key = job.key()
        name = self._name_by_key.get(key) or "-".join([job.kind, *map(slug, label), key])
        if not JobFolder(self.run, name).done:
            if not self._is_indexed:
                self._index_stored_jobs()
            canonical_key = self._canonical_key(job)
            name = self._name_by_canonical_key.setdefault(canonical_key, name)
            self._canonical_keys[name] = canonical_key
        self._name_by_key[key] = name
        self.jobs.setdefault(name, replace(job, name=name, label=" ".join([job.kind, *label])))
        return name

    def finished(self, job: Job) -> JobFolder | None:
        name = self._name_by_key.get(job.key())
        return JobFolder(self.run, name) if name and JobFolder(self.run, name).done else None

    def _canonical_key(self, job: Job) -> str:
        keyed = job.section(Part.INPUT)
        inputs = {role: self._canonical_keys.get(name, key_of(name)) for role, name in keyed.items()}
        return job_key(job.kind, job.without_defaults().section(Part.SETTING), inputs)

    def _index_stored_jobs(self) -> None:
        """Learn of the jobs that the run has begun. Of two with one canonical key, a finished one stands."""
        stored = []
        for path in sorted(self.run.glob("jobs/*/job.json")):
            with suppress(LptError):  # it may be a job that the experiment no longer has
                stored.append(stored_job(JobFolder.at(path.parent)))
        for job in _inputs_first(stored):
            canonical_key = self._canonical_keys[job.name] = self._canonical_key(job)
            rival = self._name_by_canonical_key.get(canonical_key)
            if rival is None or not JobFolder(self.run, rival).done:
                self._name_by_canonical_key[canonical_key] = job.name
        self._is_indexed = True


def _inputs_first(jobs: Iterable[Job]) -> list[Job]:
    by_name = {job.name: job for job in jobs}
    order = TopologicalSorter({name: job.inputs.values() for name, job in by_name.items()}).static_order()
    return [by_name[name] for name in order if name in by_name]
