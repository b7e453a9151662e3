"""The graph of jobs, in which equal jobs are one."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path

from lpt_fairseq.files import slug
from lpt_fairseq.jobs.base import Job, Part, job_key, key_of
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.kinds import stored_jobs


class Graph:
    """Jobs by name, each after its inputs.

    A job's key, which ends its name, comes from its settings as they were written. Its *meaning* is the same
    recipe without the settings that spell out a default. Jobs with one meaning share a folder, so writing
    `dropout: 0.1` does nothing again.
    """

    def __init__(self, run: Path) -> None:
        self.run = run
        self.jobs: dict[str, Job] = {}
        # A label is not in the key, so an equal job may already have a folder under another one.
        self._name_by_key = {key_of(folder.name): folder.name for folder in (run / "jobs").glob("*")}
        self._meaning_by_name: dict[str, str] = {}

    def add(self, job: Job, *label: str) -> str:
        """Return the name of the job, or of an earlier one that equals it."""
        key = job.key()
        name = self._name_by_key.get(key) or "-".join([job.kind, *map(slug, label), key])
        if not JobFolder(self.run, name).done:
            name_by_meaning = self._name_by_meaning  # first, since it finds the meanings of stored inputs
            meaning = self._meaning(job)
            name = name_by_meaning.setdefault(meaning, name)
            self._meaning_by_name[name] = meaning
        self._name_by_key[key] = name
        self.jobs.setdefault(name, replace(job, name=name, label=" ".join([job.kind, *label])))
        return name

    def _meaning(self, job: Job) -> str:
        inputs = {role: self._meaning_by_name.get(name, key_of(name)) for role, name in job.inputs.items()}
        return job_key(job.kind, job.without_defaults().section(Part.SETTING), inputs)

    @cached_property
    def _name_by_meaning(self) -> dict[str, str]:
        """It starts with the jobs that the run has begun. Of two with one meaning, a finished one stands."""
        names: dict[str, str] = {}
        for job in _inputs_first(stored_jobs(self.run)):
            meaning = self._meaning_by_name[job.name] = self._meaning(job)
            if meaning not in names or not JobFolder(self.run, names[meaning]).done:
                names[meaning] = job.name
        return names


def _inputs_first(jobs: Iterable[Job]) -> list[Job]:
    by_name = {job.name: job for job in jobs}
    order = TopologicalSorter({name: job.inputs.values() for name, job in by_name.items()}).static_order()
    return [by_name[name] for name in order if name in by_name]
