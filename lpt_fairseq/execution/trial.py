"""The jobs of one attempt of `lpt update`, up to its verdict."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from lpt_fairseq.corpora.prepare import NothingNew, ReadFile
from lpt_fairseq.corpora.split import FEWEST_DOCUMENTS, FEWEST_TO_SPLIT
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.errors import LptError
from lpt_fairseq.execution import overview
from lpt_fairseq.execution.launch import Launcher, check_complete, do_in_this_process
from lpt_fairseq.experiment.next_step import plan_next_step
from lpt_fairseq.experiment.planner import Planned
from lpt_fairseq.files import remove
from lpt_fairseq.jobs.base import JobSet
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.kinds import forgotten_jobs
from lpt_fairseq.jobs.prepare import Prepare, files_read
from lpt_fairseq.jobs.train import Train
from lpt_fairseq.report.records import collect
from lpt_fairseq.runs.checking import check_step
from lpt_fairseq.runs.history import Attempt, History
from lpt_fairseq.runs.inbox import Inbox
from lpt_fairseq.runs.locking import locked
from lpt_fairseq.runs.mending import mending_targets
from lpt_fairseq.runs.plan import Choice, Plan
from lpt_fairseq.runs.verdict import Verdict

READINGS = 3  # of an inbox that changes under the reader, at most


@dataclass(frozen=True)
class NothingToLearn:
    """Earlier steps have every document of these files."""

    read: list[ReadFile]


@dataclass(frozen=True)
class Preview:
    """What a dry run has found."""

    step: str
    settings: dict[str, Choice] = field(default_factory=dict)
    jobs: list[str] = field(default_factory=list)
    disk_bytes: int = 0  # that will stay, and those that the step needs while it runs
    memory_bytes: int = 0  # of each rank, at its peak

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def preview_step(launcher: Launcher, history: History, attempt: Attempt) -> Preview:
    planned = plan_next_step(history, attempt, launcher.on_slurm)
    jobs = launcher.check(planned)
    launcher.show(planned, jobs)
    launcher.console.print(
        "Sizes with ~ count all of the files' bytes. The step will leave out what is not new."
    )
    kept, temporary = overview.disk_bytes(JobSet(launcher.run, planned.plan.jobs), jobs)
    choices = planned.plan.chains[0].stages[-1].choices
    memory = max((job.memory_bytes for job in jobs), default=0)
    return Preview(attempt.step, choices, [job.label for job in jobs], kept + temporary, memory)


def try_step(
    launcher: Launcher, history: History, attempt: Attempt, will_export: bool
) -> Verdict | NothingToLearn:
    run = launcher.run
    if any(job.corpus_name == attempt.step for job in forgotten_jobs(run).values()):
        raise LptError(f"`lpt forget` has deleted the text of {attempt.step}. Give this step another name.")
    prepared = _prepare(launcher, history, attempt, will_export)
    if isinstance(prepared, NothingToLearn):
        return prepared

    planned = plan_next_step(history, prepared, launcher.on_slurm, is_read=True)
    _check_can_be_judged(JobSet(run, planned.plan.jobs), planned.plan)
    verdict = _judge(launcher, history, prepared, planned)
    targets = mending_targets(run, planned.plan, verdict)
    if not targets:
        return verdict
    for check in verdict.failures:
        launcher.console.print(f"As trained, it misses a limit: {check.finding}.")
    mended = plan_next_step(history, prepared, launcher.on_slurm, is_read=True, targets=targets)
    return _judge(launcher, history, prepared, mended)


def _judge(launcher: Launcher, history: History, attempt: Attempt, planned: Planned) -> Verdict:
    """Do the plan's jobs, and put its last step to the gate."""
    run = launcher.run
    model = JobFolder(run, planned.plan.chains[0].stages[-1].model)
    if model.done and not model.weights.exists():  # the same attempt was made before, and pruned
        model.reopen()
    launcher.check(planned._replace(notes=[]))
    launcher.work(planned, wait=True, save=lambda plan: history.begin(attempt, plan))
    collect(run)
    check_complete(run, planned.plan)
    return check_step(run, attempt.step)


def _prepare(
    launcher: Launcher, history: History, attempt: Attempt, will_export: bool
) -> Attempt | NothingToLearn:
    """A file that is moved or half written while it is read is no reason to fail."""
    readings_left = READINGS
    while True:
        inbox = Inbox.look_at(attempt.files, may_be_gone=True)
        now = replace(attempt, files=inbox.patterns or attempt.files)
        try:
            planned = plan_next_step(history, now, launcher.on_slurm)
            training = JobSet(launcher.run, planned.plan.jobs).of_kind(Train)
            if will_export and any(job.adapter for job in training):
                raise LptError("A model with adapters can't be exported. Leave out --export.")
            return _read_text(launcher, history, now, planned) or now
        except (LptError, FileNotFoundError):
            readings_left -= 1
            if not readings_left or Inbox.look_at(attempt.files, may_be_gone=True) == inbox:
                raise


def _read_text(
    launcher: Launcher, history: History, attempt: Attempt, planned: Planned
) -> NothingToLearn | None:
    """The corpora are read in this process, since a worker takes seconds to start."""
    run = launcher.run
    jobs = launcher.check(planned)
    corpora = JobSet(run, {job.name: job for job in jobs}).of_kind(Prepare)
    needed = planned.plan.jobs_behind(name for job in corpora for name in job.inputs)
    with locked(run):
        plan = launcher.begin(planned, jobs, save=lambda plan: history.begin(attempt, plan))
        beforehand = {name: plan.jobs[name] for name in needed if plan.jobs[name].corpus_name is None}
        starting = replace(plan, jobs=beforehand)
        launcher.work_here(planned, starting)
        check_complete(run, starting)
        for job in corpora:
            folder = JobFolder(run, job.name)
            if not job.stamp:  # its files may change, so a killed attempt may have read other bytes
                remove(folder.stream)
            try:
                do_in_this_process(run, job)
            except NothingNew:
                if job.step != attempt.step:
                    raise
                read = files_read(folder)
                planned.sources.forget(f"stream.{attempt.step}", attempt.files)
                planned.sources.save()
                history.withdraw()
                remove(folder.path)
                return NothingToLearn(read)
    if corpora:
        overview.print_prepared(launcher.console, JobSet(run, plan.jobs), plan, with_steps=False)
    return None


def _check_can_be_judged(jobs: JobSet, plan: Plan) -> None:
    chain = plan.chains[0]
    step = chain.stages[-1]
    for name, data in {step.step: step.data, **chain.evaluate}.items():
        folder = jobs.folder(data)
        valid = None if folder.forgotten or not folder.done else open_step(folder.stream).valid
        if valid is None or valid.documents >= FEWEST_DOCUMENTS:
            continue
        needed = FEWEST_TO_SPLIT if data == step.data else FEWEST_DOCUMENTS
        raise LptError(
            f"{name} has too few new documents to judge a model by: it would be judged on {valid.documents}. "
            f"It takes at least {needed} documents, or as many new paragraphs of pages. Nothing was trained "
            "or deleted. Add text, and run this again."
        )
