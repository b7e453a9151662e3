"""`lpt forget`: deleting one step's text from a run, and saying what is left of it."""

from collections.abc import Collection, Iterator
from pathlib import Path

from lpt_fairseq.corpora.step_writer import HOLDOUT_FILE
from lpt_fairseq.data.memory import Memory, forget_step
from lpt_fairseq.data.stream import step_folder
from lpt_fairseq.errors import LptError, nearest
from lpt_fairseq.experiment.jobs import TRAINING, VALIDATION, Job, JobFolder, stored_jobs
from lpt_fairseq.experiment.plan import Plan
from lpt_fairseq.experiment.run import only_one, take_over_from_slurm
from lpt_fairseq.files import remove, settle

MEMORY = "memory"
_MAX_LISTED = 10


def forget(run: Path, step: str, keep: Collection[str] = ()) -> None:
    """`keep` may hold "memory" and "validation". Jobs that the experiment no longer has are covered too."""
    plan = Plan.load(run)
    known = [name for each in plan.variants for name in (*each.earlier_steps, *each.steps, *each.evaluate)]
    with only_one(run):
        take_over_from_slurm(run)
        jobs = stored_jobs(run)
        corpora = [
            job
            for job in jobs
            if (job.kind == "prepare" and job.settings["name"] == step)
            or step_folder(JobFolder(run, job.name).stream, step).exists()
        ]
        if not corpora:
            cure = "It is not prepared yet." if step in known else f"Its steps: {', '.join(known)}."
            raise LptError(
                f"{run} has no text of a step {step!r}.{nearest(step, set(known) - {step})} {cure}"
            )
        names = {job.name for job in corpora}
        sets = {job.name for job in jobs if job.kind == "hashtags" and names.intersection(job.texts)}
        _check_unneeded(run, plan, step, names, scored_on=sets if VALIDATION in keep else sets | names)
        parts = [TRAINING] if VALIDATION in keep else [TRAINING, VALIDATION]
        for job in corpora:
            _forget_corpus(JobFolder(run, job.name), step, parts)
        deleted = ["its training shards and held-out text"]
        if VALIDATION not in keep:
            deleted.append("its validation set, so later steps are not scored on it")
        if sets:
            _forget_hashtag_sets(run, jobs, sets)
            deleted.append(f"{len(sets)} hashtag sets made from it, and their predictions")
        if MEMORY not in keep:
            deleted.append(f"its examples in {_forget_in_memories(run, jobs, step)} memories")
    print(f"Deleted of {step}:", *deleted, sep="\n  ")
    print("What remains:", *_remains(jobs, corpora, keep), sep="\n  ")


def _check_unneeded(run: Path, plan: Plan, step: str, corpora: set[str], scored_on: set[str]) -> None:
    """Only the scores of models that don't exist yet are given up."""
    for job in plan.missing(run):
        is_due = job.kind in ("score", "finetune") and JobFolder(run, job.inputs["model"]).done
        if (
            job.name in corpora
            or corpora.intersection(job.texts)
            or (is_due and job.inputs["data"] in scored_on)
        ):
            raise LptError(
                f"The job `{job.label}` still needs the text of {step}, so nothing was deleted. Finish the "
                "run, or take that step out of the experiment and run it again."
            )


def _forget_corpus(folder: JobFolder, step: str, parts: list[str]) -> None:
    if not folder.done:
        return remove(folder.path)
    folder.mark_forgotten(parts)  # first, so that a kill can't lead to the text being prepared again
    for pattern in ("train*", HOLDOUT_FILE, *(["valid.*"] if VALIDATION in parts else [])):
        for path in step_folder(folder.stream, step).glob(pattern):
            remove(path)


def _forget_hashtag_sets(run: Path, jobs: list[Job], sets: set[str]) -> None:
    for job in jobs:
        folder = JobFolder(run, job.name)
        if job.name in sets or job.inputs.get("data") in sets:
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
        shard = Memory.read(memory).shards.get(step) if memory.exists() else None
        if shard is not None and shard.documents:
            changed[job.name] = memory
    for job in jobs:
        folder = JobFolder(run, job.name)
        if job.kind == "train" and job.inputs.get("memory") in changed and not folder.done:
            remove(folder.path)  # it can't resume with another memory
    for memory in changed.values():
        forget_step(memory, step)
    return len(changed)


def _remains(jobs: list[Job], corpora: list[Job], keep: Collection[str]) -> Iterator[str]:
    yield "its scores, and the models, which may have learnt some of the text by heart"
    yield "a 64-bit hash of each document, which keeps validation text out of later steps"
    if MEMORY in keep:
        yield "its examples in the memories"
    if VALIDATION in keep:
        yield "its validation set"
    if any("vocab_size" in job.settings for job in jobs):
        yield "the tokenizer that was trained on the first step"
    if any(job.kind == "labelled" for job in jobs):
        yield "the labelled sets that you gave, and their predictions"
    if any(job.kind == "hashtags" for job in jobs):
        yield "the hashtags that were the sets' labels"
    yield "copies in other runs that continue from this one: use `lpt forget` there too"
    files = {file for job in corpora for file in job.extras.get("files", []) if Path(file).exists()}
    for file in sorted(files)[:_MAX_LISTED]:
        yield f"outside the run, and yours to delete: {file}"
    if len(files) > _MAX_LISTED:
        yield f"and {len(files) - _MAX_LISTED} more such files"
