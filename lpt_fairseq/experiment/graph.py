"""The graph of jobs, in which equal jobs are one."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import slug
from lpt_fairseq.jobs.base import Job, JobSet
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.kinds import stored_job


class Graph:
    """Jobs by name, each after its inputs. A job that the run has begun keeps its folder."""

    def __init__(self, run: Path, last_planned: Collection[str] = ()) -> None:
        self.run = run
        self.jobs: dict[str, Job] = {}
        self.job_set = JobSet(run, self.jobs)
        self.finished: dict[str, Job] = {}  # all that the run has done, under any settings
        begun = []
        for path in sorted(run.glob("jobs/*/job.json")):
            folder = JobFolder.at(path.parent)
            with suppress(LptError):  # it may be a job that the experiment no longer has
                begun.append(stored_job(folder))
                if folder.done:
                    self.finished[begun[-1].name] = begun[-1]
        # Where two folders hold equal jobs, the later one in this order stands.
        begun.sort(key=lambda job: (job.name in self.finished, job.name in last_planned))
        self._name_by_key = {job.normalised().key(): job.name for job in begun}

    def add(self, job: Job, *label: str) -> str:
        """Return the name of the job, or of an earlier one that equals it."""
        job = job.normalised()
        key = job.key()
        name = self._name_by_key.setdefault(key, "-".join([job.kind, *map(slug, label), key]))
        if name not in self.jobs:
            self.jobs[name] = replace(job, name=name, label=" ".join([job.kind, *label]))
        return name

    def folder_if_finished(self, job: Job) -> JobFolder | None:
        name = self._name_by_key.get(job.normalised().key(), "")
        return JobFolder(self.run, name) if name in self.finished else None

    def has_lost_weights(self, model: str) -> bool:
        """As after `lpt prune`."""
        return model in self.finished and not JobFolder(self.run, model).weights.exists()
