"""`lpt forget`: deleting one step's text from a run, and saying what is left of it."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from lpt_fairseq.corpora.step_writer import HOLDOUT_FILE
from lpt_fairseq.data.memory import forget_step, holds_step
from lpt_fairseq.data.stream import step_folder
from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.files import remove, settle
from lpt_fairseq.jobs.base import Job
from lpt_fairseq.jobs.folder import TRAINING, VALIDATION, JobFolder
from lpt_fairseq.jobs.kinds import stored_jobs
from lpt_fairseq.runs.locking import locked, take_over_from_slurm
from lpt_fairseq.runs.plan import Plan

MEMORY = "memory"
_MAX_LISTED = 10


def forget(run: Path, step: str, keep: Collection[str] = ()) -> str:
    """Return what was deleted and what remains. Jobs that the experiment no longer has are covered too."""
    if not set(keep) <= {MEMORY, VALIDATION}:
        raise LptError(f"Only {MEMORY!r} and {VALIDATION!r} can be kept, not {list(keep)}.")
    plan = Plan.load(run)
    with locked(run):
        take_over_from_slurm(run)
        jobs = stored_jobs(run)
        corpora = _corpus_jobs(run, plan, jobs, step)
        names = {job.name for job in corpora}
        sets = {job.name for job in jobs if job.copies_text and names.intersection(job.text_inputs)}
        _check_unneeded(run, plan, step, names, scored_on=sets if VALIDATION in keep else sets | names)

        parts = [TRAINING]
        deleted = ["its training shards and held-out text"]
        if VALIDATION not in keep:
            parts.append(VALIDATION)
            deleted.append("its validation set, so later steps are not scored on it")
        for job in corpora:
            _forget_corpus(JobFolder(run, job.name), step, parts)
        if sets:
            _forget_hashtag_sets(run, jobs, sets)
            deleted.append(f"{len(sets)} hashtag sets made from it, and their predictions")
        if MEMORY not in keep:
            deleted.append(f"its examples in {_forget_in_memories(run, jobs, step)} memories")
    return "\n".join(
        [_listing(f"Deleted of {step}:", deleted), _listing("What remains:", _remains(jobs, corpora, keep))]
    )


def _listing(heading: str, items: Iterable[str]) -> str:
    return "\n  ".join([heading, *items])


def _corpus_jobs(run: Path, plan: Plan, jobs: list[Job], step: str) -> list[Job]:
    """Those that prepare the step, and those that have inherited it."""
    found = [
        job
        for job in jobs
        if job.corpus_name == step or step_folder(JobFolder(run, job.name).stream, step).exists()
    ]
    if found:
        return found
    known = [name for each in plan.variants for name in (*each.earlier_steps, *each.steps, *each.evaluate)]
    cure = "It is not prepared yet." if step in known else f"Its steps: {', '.join(known)}."
    raise LptError(f"{run} has no text of a step {step!r}.{nearest(step, set(known) - {step})} {cure}")


def _check_unneeded(run: Path, plan: Plan, step: str, corpora: set[str], scored_on: set[str]) -> None:
    """Only the scores of models that don't exist yet are given up."""
    for job in plan.missing(run):
        reads_text = job.name in corpora or corpora.intersection(job.text_inputs)
        has_its_model = job.starting_model and JobFolder(run, job.starting_model).done
        if reads_text or (has_its_model and job.scored_on in scored_on):
            raise LptError(
                f"The job `{job.label}` still needs the text of {step}, so nothing was deleted. Finish the "
                "run, or take that step out of the experiment and run it again."
            )


def _forget_corpus(folder: JobFolder, step: str, parts: list[str]) -> None:
    if not folder.done:
        remove(folder.path)
        return
    folder.mark_forgotten(parts)  # first, so that a kill can't lead to the text being prepared again
    patterns = ["train*", HOLDOUT_FILE]
    if VALIDATION in parts:
        patterns.append("valid.*")
    for pattern in patterns:
        for path in step_folder(folder.stream, step).glob(pattern):
            remove(path)


def _forget_hashtag_sets(run: Path, jobs: list[Job], sets: set[str]) -> None:
    for job in jobs:
        folder = JobFolder(run, job.name)
        if job.name in sets or job.scored_on in sets:
            if not folder.done:
                remove(folder.path)
            elif job.name in sets:
                folder.mark_forgotten([TRAINING, VALIDATION])
            for path in (folder.data, *folder.path.glob("predictions.*")):
                remove(path)


def _forget_in_memories(run: Path, jobs: list[Job], step: str) -> int:
    changed = {}
    for job in jobs:
        memory = JobFolder(run, job.name).memory
        settle(memory)
        if memory.exists() and holds_step(memory, step):
            changed[job.name] = memory
    for job in jobs:
        folder = JobFolder(run, job.name)
        if job.replayed_memory in changed and not folder.done:
            remove(folder.path)  # it can't resume with another memory
    for memory in changed.values():
        forget_step(memory, step)
    return len(changed)


def _remains(jobs: list[Job], corpora: list[Job], keep: Collection[str]) -> Iterator[str]:
    yield "its scores, and the models, which may have learnt some of the text by heart"
    yield "in models that were trained with laplace, its curvature and how often each of its tokens occurred"
    yield "a 64-bit hash of each document, which keeps validation text out of later steps"
    if MEMORY in keep:
        yield "its examples in the memories"
    if VALIDATION in keep:
        yield "its validation set"
    yield from dict.fromkeys(job.text_that_stays for job in jobs if job.text_that_stays)
    yield "copies in other runs that continue from this one: use `lpt forget` there too"
    files = {file for job in corpora for file in job.users_files if Path(file).exists()}
    for file in sorted(files)[:_MAX_LISTED]:
        yield f"outside the run, and yours to delete: {file}"
    if len(files) > _MAX_LISTED:
        yield f"and {len(files) - _MAX_LISTED} more such files"
