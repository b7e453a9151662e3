"""Planning the validation losses: one job for each model, over the sets that it has no score on yet."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from lpt_fairseq.errors import LptError
from lpt_fairseq.jobs.base import JobSet
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.kinds import stored_job
from lpt_fairseq.jobs.score import Score
from lpt_fairseq.planning.graph import Graph

Subject = tuple[str, int, str | None]  # what is scored: a model, at a length, against an original


def _subject(job: Score) -> Subject:
    return job.model, job.length, job.original


class ScorePlanner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._jobs: dict[Subject, dict[str, Score]] = {}  # finished or planned, by validation set
        finished = {}
        for marker in sorted(graph.run.glob("jobs/score-*/done.json")):
            with suppress(LptError):  # it may be a job that the experiment no longer has
                finished[marker.parent.name] = stored_job(JobFolder.at(marker.parent))
        for job in JobSet(graph.run, finished).of_kind(Score):
            self._remember(job)

    def _remember(self, job: Score) -> None:
        self._jobs.setdefault(_subject(job), {}).update(dict.fromkeys(job.scored_on, job))

    def add(self, pattern: Score, wanted: Collection[str], label: list[str]) -> None:
        """Plan a job like `pattern` for those of the `wanted` sets that no job has."""
        missing = [data for data in wanted if data not in self._jobs.get(_subject(pattern), {})]
        if missing:
            job = replace(pattern, data=missing[0], more_data=missing[1:])
            self._remember(replace(job, name=self.graph.add(job, *label)))

    def job_for(self, pattern: Score, data: str, label: list[str]) -> str | None:
        """The job that has this score or will have it, which is then part of the plan."""
        job = self._jobs.get(_subject(pattern), {}).get(data)
        if job is None:
            return None
        return job.name if job.name in self.graph.jobs else self.graph.add(job, *label)
