"""Saying what is left of a step's text after `lpt forget`, in the run and outside it."""

import os
import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import file_digest
from lpt_fairseq.jobs.base import Job
from lpt_fairseq.jobs.folder import VALIDATION, JobFolder
from lpt_fairseq.jobs.kinds import stored_job
from lpt_fairseq.jobs.prepare import files_read
from lpt_fairseq.runs.copies import Copy, KnownDocuments, copies_in
from lpt_fairseq.runs.layout import WrittenByRuns
from lpt_fairseq.runs.plan import Plan, is_run

MEMORY = "memory"
_MAX_LISTED = 10


def remains(
    run: Path, plan: Plan, jobs: list[Job], step: str, keep: Collection[str], doomed: list[Copy]
) -> Iterator[str]:
    yield "its scores, and the models, which may have learnt some of the text by heart"
    yield "in models that were trained with laplace, its curvature and how often each of its tokens occurred"
    yield "a 64-bit hash of each document, passage and sentence, so that no later step trains on them"
    if MEMORY in keep and any(JobFolder(run, job.name).memory.exists() for job in jobs):
        yield "its examples in the memories"
    if VALIDATION in keep:
        yield "its validation set, by which the gate judges later steps"
    yield from dict.fromkeys(job.text_that_stays for job in jobs if job.text_that_stays)

    text, own = KnownDocuments(doomed), {copy.job.name for copy in doomed}
    others = copies_in(run, [job for job in jobs if job.name not in own])
    yield from dict.fromkeys(_overlaps(run, text, others, ""))
    for relative in _relatives(run, jobs):
        inherited = copies_in(relative, _readable_jobs(relative))
        yield from dict.fromkeys(_overlaps(relative, text, inherited, f" of the run {relative}"))
    yield "copies in any other run that continues from this one: use `lpt forget` there too"

    corpora = [job for job in [*jobs, *plan.jobs.values()] if job.name in own or job.corpus_name == step]
    yield from _users_files(run, plan, corpora, [job for job in plan.jobs.values() if job.name not in own])


def _overlaps(run: Path, text: KnownDocuments, copies: list[Copy], where: str) -> Iterator[str]:
    for copy in copies:
        count, _ = text.share_of(copy)
        if count:
            command = shlex.join(["lpt", "forget", str(run), "--step", copy.step.name])
            cost = ", after which no step is judged on that corpus" if VALIDATION in copy.parts else ""
            yield f"{count:,} of its documents in {copy.step.name}{where}: `{command}`{cost}"


def _relatives(run: Path, jobs: list[Job]) -> list[Path]:
    """The run that this one continues from, and the runs beside it, which may continue from this one."""
    parents = [job.parent_run for job in jobs if job.parent_run]
    beside = [path.parent for path in run.absolute().parent.glob("*/sources.json")]
    found = {path.resolve() for path in [*parents, *beside] if is_run(path)}
    return sorted(found - {run.resolve()})


def _readable_jobs(run: Path) -> list[Job]:
    jobs = []
    for stream in sorted(run.glob("jobs/*/stream")):
        with suppress(LptError):  # another run's faults are not this one's
            jobs.append(stored_job(JobFolder.at(stream.parent)))
    return jobs


def _users_files(run: Path, plan: Plan, corpora: list[Job], other_jobs: list[Job]) -> Iterator[str]:
    """A source can only be deleted whole, so none of its files is offered if something needs one."""
    written = {file for job in corpora for file in job.users_files}
    files = sorted({place for file in written if (place := _place_now(Path(file), run, plan)).is_file()})
    users = [job for job in other_jobs if job.corpus_name and written.intersection(job.users_files)]
    digests = {file.digest for job in corpora for file in files_read(JobFolder(run, job.name))}
    written_by_runs = WrittenByRuns()
    for file in files[:_MAX_LISTED]:
        if users:
            advice = f"outside the run, and read for {users[0].corpus_name} too"
        elif file in written_by_runs:
            advice = "in another run, which may need it"
        elif _is_a_copy(run, plan) and str(file) in written:
            advice = f"outside the run, and perhaps read by {plan.folder} too"
        elif plan.folder and file_digest(file) in digests:
            advice = "outside the run, and yours to delete"
        else:
            advice = "outside the run, though it may hold other text by now"
        yield f"{advice}: {file}"
    if len(files) > _MAX_LISTED:
        yield f"and {len(files) - _MAX_LISTED} more such files"


def _place_now(file: Path, run: Path, plan: Plan) -> Path:
    """Of a file that may have been moved or copied together with the run."""
    if not plan.folder:
        return file
    beside = Path(os.path.abspath(run / os.path.relpath(file, plan.folder)))
    return beside if beside.is_file() else file


def _is_a_copy(run: Path, plan: Plan) -> bool:
    return bool(plan.folder) and is_run(Path(plan.folder)) and not run.samefile(plan.folder)
