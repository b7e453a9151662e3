"""The state of each job of a run, from its folder and from SLURM's queue."""

import io
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console, RenderResult
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from lpt_fairseq.jobs.base import Job
from lpt_fairseq.jobs.folder import JobFolder, size_of
from lpt_fairseq.runs import squeue
from lpt_fairseq.runs.history import History, load_plan
from lpt_fairseq.runs.plan import Plan
from lpt_fairseq.runs.verdict import Verdict

DONE, RUNNING, QUEUED, WAITING, STOPPED, FAILED, CANCELLED = STATES = (
    "done",
    "running",
    "queued",  # in SLURM
    "waiting",  # for a worker, or for the next `lpt run`
    "stopped",  # in mid-attempt, by Ctrl-C, a kill or `lpt cancel`
    "failed",
    "cancelled",  # because something that it needs has failed
)
_STYLES = {DONE: "green", RUNNING: "cyan", FAILED: "bold red", CANCELLED: "yellow", STOPPED: "yellow"}
_MAX_LISTED = 20  # of each state; failures are all listed


@dataclass(frozen=True)
class JobState:
    state: str
    detail: str = ""
    log: Path | None = None


def job_states(run: Path, plan: Plan, queue: dict[str, squeue.Entry] | None = None) -> dict[str, JobState]:
    """Read the queue first: a job that ends meanwhile then has its marker, and doesn't look lost."""
    ledger = squeue.read_ledger(run)
    states: dict[str, JobState] = {}
    failed_preparation: list[str] = []
    at_work: dict[str, Job] = {}  # a SLURM job does ours one by one: the one that it is at, or died at
    for name, job in plan.jobs.items():
        slurm_id = ledger.get(name)
        state = _own_state(run, job, slurm_id, (queue or {}).get(slurm_id or ""))
        has_ended = state.state == DONE or JobFolder(run, name).failure() is not None
        if not has_ended:
            inputs = [other for other in job.inputs if other in states]
            broken = [other for other in inputs if states[other].state in (FAILED, CANCELLED)]
            if not job.prepares:
                broken += failed_preparation
            if broken:
                state = JobState(CANCELLED, f"needs {plan.jobs[broken[0]].label}")
            elif slurm_id in at_work and state.state == RUNNING:
                state = JobState(QUEUED, state.detail)
            elif slurm_id in at_work and state.state == FAILED:
                state = JobState(CANCELLED, f"was to follow {at_work[slurm_id].label}")

        was_passed_over = has_ended and job.failure_is_tolerated  # its worker went on to the next
        if slurm_id and state.state in (RUNNING, FAILED) and not was_passed_over:
            at_work.setdefault(slurm_id, job)
        if job.prepares and state.state == FAILED:
            failed_preparation.append(name)
        states[name] = state
    return states


def _own_state(run: Path, job: Job, slurm_id: str | None, entry: squeue.Entry | None) -> JobState:
    folder = JobFolder(run, job.name)
    running = slurm_id is None and folder.running  # before `done`, which may come true meanwhile
    if folder.done:
        return JobState(DONE)
    log = squeue.log_of(run, slurm_id) if slurm_id else None
    if folder.log.exists():
        log = folder.log
    if entry and entry.live and entry.state not in ("RUNNING", "COMPLETING"):
        return JobState(QUEUED, f"SLURM job {slurm_id}: {entry.reason}")
    cause = folder.failure()
    if cause:
        return JobState(FAILED, cause, log)
    if running or (entry and entry.live):
        return JobState(RUNNING, f"SLURM job {slurm_id}" if slurm_id else "", log)
    if slurm_id and entry and entry.state not in ("CANCELLED", "COMPLETED"):
        return JobState(FAILED, f"SLURM job {slurm_id} ended as {entry.state}.", squeue.log_of(run, slurm_id))
    return JobState(STOPPED, log=log) if folder.started else JobState(WAITING)


def current_states(run: Path, plan: Plan) -> dict[str, JobState]:
    ledger = squeue.read_ledger(run)
    open_ids = {ledger[job.name] for job in plan.missing(run) if job.name in ledger}
    queue = squeue.read_queue(run) if open_ids else {}
    accounts = squeue.read_accounts(open_ids - queue.keys())
    ended = {slurm_id: entry for slurm_id, entry in accounts.items() if not entry.live}
    return job_states(run, plan, ended | queue)


def counts(states: Iterable[JobState]) -> str:
    counted = Counter(state.state for state in states)
    return ", ".join(f"{counted[state]} {state}" for state in STATES if counted[state])


def problem(label: str, state: JobState) -> str:
    detail = f": {state.detail}" if state.detail else ""
    log = f"\n  log: {state.log}" if state.log else ""
    return label + detail + log


def result_warnings(run: Path, plan: Plan) -> list[str]:
    warnings = []
    for name, job in plan.jobs.items():
        folder = JobFolder(run, name)
        if folder.done:
            warnings += job.result_warnings(folder)
    return warnings


def plain_console(file: Any = None) -> Console:
    """Names stay text, and paths stay on one line. A notebook gets plain lines, as a log does."""
    return Console(file=file, highlight=False, markup=False, emoji=False, soft_wrap=True, force_jupyter=False)


@dataclass(frozen=True, kw_only=True)
class JobStatus(JobState):
    label: str
    kind: str


@dataclass(frozen=True)
class StepStatus:
    """One attempt of `lpt update`."""

    step: str
    state: str  # accepted, undone, rejected or unfinished
    verdict: Verdict | None
    has_weights: bool
    disk_bytes: int


def _disk_of_step(folder: JobFolder) -> int:
    """With its text, and if it was moved back, with the model as it was trained."""
    if not (folder.started or folder.done):
        return size_of(folder.path)
    inputs = {
        role: folder.path.with_name(name)
        for role, name in folder.record()["inputs"].items()
        if role in ("model", "data")
    }
    size = size_of(folder.path)
    for file in folder.model.glob("*"):
        parents = JobFolder.at(inputs["model"]).model / file.name
        if parents.exists() and parents.samefile(file):  # a hard link
            size -= file.stat().st_size
    return size + (
        size_of(inputs["data"]) if "data" in inputs else _disk_of_step(JobFolder.at(inputs["model"]))
    )


def step_states(history: History) -> list[StepStatus]:
    run, accepted = history.run, history.path_to(history.head)
    steps = []
    for place, attempt in enumerate(history.attempts):
        if attempt.passed:
            state = "accepted" if place in accepted else "undone"
        else:
            state = "rejected" if attempt.verdict else "unfinished"
        folder = JobFolder(run, attempt.job or "unknown")
        disk = _disk_of_step(folder)
        steps.append(StepStatus(attempt.step, state, attempt.verdict, folder.weights.exists(), disk))
    return steps


@dataclass(frozen=True, repr=False)
class Status:
    """A run at one moment."""

    folder: Path
    jobs: list[JobStatus]
    warnings: list[str]
    steps: list[StepStatus]  # none in a run of an experiment file

    @classmethod
    def of(cls, run: Path) -> "Status":
        plan = load_plan(run)
        jobs = [
            JobStatus(**vars(state), label=plan.jobs[name].label, kind=plan.jobs[name].kind)
            for name, state in current_states(run, plan).items()
        ]
        return cls(run, jobs, result_warnings(run, plan), step_states(History.load(run)))

    @property
    def counts(self) -> dict[str, int]:
        """The number of jobs in each state that has any."""
        return dict(Counter(job.state for job in self.jobs))

    @property
    def complete(self) -> bool:
        return all(job.state == DONE for job in self.jobs)

    def __repr__(self) -> str:
        text = io.StringIO()
        plain_console(text).print(self)
        return text.getvalue().rstrip()

    def __rich_console__(self, *_: Any) -> RenderResult:
        if self.steps:
            yield self._steps_table()
            yield Text()
        yield self._table()
        reasons = Counter(job.detail.partition(": ")[2] for job in self.jobs if job.state == QUEUED)
        yield from (
            Text(f"{count} queued, by SLURM's reason: {reason}")
            for reason, count in reasons.items()
            if reason
        )
        for state in (RUNNING, STOPPED, CANCELLED, FAILED):
            jobs = [job for job in self.jobs if job.state == state]
            listed = jobs if state == FAILED else jobs[:_MAX_LISTED]
            if jobs:
                yield Text(f"\n{state}", _STYLES[state])
            yield from (Text(problem(job.label, job)) for job in listed)
            if len(jobs) > len(listed):
                yield Text(f"and {len(jobs) - len(listed)} more")
        yield from (Text(f"Warning: {warning}") for warning in self.warnings)
        yield Text(f"\n{counts(self.jobs)}. Each job's folder is under {self.folder / 'jobs'}.")

    def _steps_table(self) -> Table:
        table = Table(
            "step", "state", "weights", Column("disk", justify="right"), "verdict", box=None, pad_edge=False
        )
        for step in self.steps:
            finding = step.verdict.headline if step.verdict else ""
            weights = "kept" if step.has_weights else "none"
            table.add_row(Text(step.step), step.state, weights, decimal(step.disk_bytes), Text(finding))
        return table

    def _table(self) -> Table:
        table = Table("jobs", box=None, pad_edge=False)
        states = [state for state in STATES if state in self.counts]
        for state in states:
            table.add_column(Text(state, _STYLES.get(state, "")), justify="right")
        counted = Counter((job.kind, job.state) for job in self.jobs)
        for kind in dict.fromkeys(job.kind for job in self.jobs):
            table.add_row(kind, *(str(counted[kind, state] or "") for state in states))
        return table
