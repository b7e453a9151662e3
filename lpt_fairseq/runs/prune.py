"""`lpt prune`: freeing the weights of old steps. Scores, verdicts, text and memories stay."""

from pathlib import Path

from rich.filesize import decimal

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import remove
from lpt_fairseq.jobs.base import Phase
from lpt_fairseq.jobs.folder import JobFolder, own_size_of
from lpt_fairseq.jobs.kinds import stored_jobs
from lpt_fairseq.runs.history import History, load_plan
from lpt_fairseq.runs.locking import UPDATE_LOCK, locked, take_over_from_slurm
from lpt_fairseq.runs.plan import Plan


def prune(run: Path, keep: int) -> str:
    """Keep the last `keep` steps of each method, and whatever a next or an unfinished step needs."""
    if keep < 1:
        raise LptError("The next step starts from the last one, so at least 1 must be kept.")
    with locked(run, UPDATE_LOCK), locked(run):
        take_over_from_slurm(run)
        needed = _needed(run, load_plan(run), keep)
        freed, labels = 0, []
        for job in stored_jobs(run):
            if job.phase is not Phase.PRETRAINING or job.name in needed:
                continue
            folder = JobFolder(run, job.name)
            if not (folder.model.exists() or folder.checkpoints.exists()):
                continue
            freed += own_size_of(folder.model) + own_size_of(folder.checkpoints)
            remove(folder.weights)  # first, so that a kill leaves no model that is only half there
            remove(folder.model)
            remove(folder.checkpoints)
            labels.append(job.label)
    if not labels:
        return "There is nothing to free."
    return "\n  ".join([f"Freed {decimal(freed)}. Every score is kept. Deleted the weights of:", *labels])


def _needed(run: Path, plan: Plan, keep: int) -> set[str | None]:
    needed: set[str | None] = set()
    for chain in plan.chains:
        start = chain.start
        accepted = [stage for stage in chain.stages if stage.step != plan.on_trial]
        needed |= {start.model, start.original}
        for stage in accepted[-keep:]:
            needed |= {stage.model, stage.older_teacher}
    history = History.load(run)
    needed |= {attempt.job for attempt in history.just_undone}
    trial = history.on_trial
    if trial and trial.verdict is None:
        needed.add(trial.job)
    for job in plan.missing(run):
        needed |= {job.name, *job.inputs}
    return needed
