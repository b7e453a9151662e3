"""The state of each job of a run, from its folder and from SLURM's queue."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from lpt_fairseq.experiment import squeue
from lpt_fairseq.experiment.jobs import Job, JobFolder
from lpt_fairseq.experiment.plan import Plan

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
    unprepared: list[str] = []
    current: dict[str, Job] = {}  # a SLURM job does ours one by one: the one that it is at, or died at
    for name, job in plan.jobs.items():
        slurm_id = ledger.get(name)
        state = _own_state(run, job, slurm_id, (queue or {}).get(slurm_id or ""))
        broken = [other for other in job.inputs.values() if states[other].state in (FAILED, CANCELLED)]
        broken += [] if job.prepares else unprepared
        is_open = state.state != DONE and JobFolder(run, name).failure() is None
        if is_open and broken:
            state = JobState(CANCELLED, f"needs {plan.jobs[broken[0]].label}")
        elif is_open and slurm_id in current and state.state == RUNNING:
            state = JobState(QUEUED, state.detail)
        elif is_open and slurm_id in current and state.state == FAILED:
            state = JobState(CANCELLED, f"was to follow {current[slurm_id].label}")
        if slurm_id and state.state in (RUNNING, FAILED) and (is_open or job.kind != "score"):
            current.setdefault(slurm_id, job)
        if job.prepares and state.state == FAILED:
            unprepared.append(name)
        states[name] = state
    return states


def _own_state(run: Path, job: Job, slurm_id: str | None, entry: squeue.Entry | None) -> JobState:
    folder = JobFolder(run, job.name)
    running = slurm_id is None and folder.running  # before `done`, which may come true meanwhile
    if folder.done:
        return JobState(DONE)
    log = folder.log if folder.log.exists() else (slurm_id and squeue.log_of(run, slurm_id)) or None
    if entry and entry.live and entry.state not in ("RUNNING", "COMPLETING"):
        return JobState(QUEUED, f"SLURM job {slurm_id}: {entry.reason}")
    if cause := folder.failure():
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
    ended = {
        key: entry for key, entry in squeue.read_accounts(open_ids - queue.keys()).items() if not entry.live
    }
    return job_states(run, plan, ended | queue)


def counts(states: dict[str, JobState]) -> str:
    counted = Counter(state.state for state in states.values())
    return ", ".join(f"{counted[state]} {state}" for state in STATES if counted[state])


def problem(job: Job, state: JobState) -> str:
    return f"{job.label}: {state.detail}" + (f"\n  log: {state.log}" if state.log else "")


def plain_console() -> Console:
    """Names stay text, and paths stay on one line."""
    return Console(highlight=False, markup=False, emoji=False, soft_wrap=True)


def print_status(run: Path) -> None:
    plan = Plan.load(run)
    states = current_states(run, plan)
    console = plain_console()
    table = Table("jobs", box=None, pad_edge=False)
    present = [state for state in STATES if any(each.state == state for each in states.values())]
    for state in present:
        table.add_column(Text(state, _STYLES.get(state, "")), justify="right")
    for kind in dict.fromkeys(job.kind for job in plan.jobs.values()):
        counted = Counter(states[name].state for name, job in plan.jobs.items() if job.kind == kind)
        table.add_row(kind, *(str(counted[state] or "") for state in present))
    console.print(table)
    for state in (RUNNING, STOPPED, CANCELLED, FAILED):
        names = [name for name in plan.jobs if states[name].state == state]
        listed = names if state == FAILED else names[:_MAX_LISTED]
        if names:
            console.print(Text(f"\n{state}", _STYLES[state]))
        for name in listed:
            console.print(problem(plan.jobs[name], states[name]).replace(": \n", "\n"))
        if len(names) > len(listed):
            console.print(f"and {len(names) - len(listed)} more")
    for warning in unchanged_steps(run, plan):
        console.print(f"Warning: {warning}")
    console.print(f"\n{counts(states)}. Each job's folder is under {run / 'jobs'}.")


def unchanged_steps(run: Path, plan: Plan) -> list[str]:
    folders = {job.label: JobFolder(run, name) for name, job in plan.jobs.items() if job.kind == "train"}
    return [
        f"{label} changed no weight. Check train.lr and the step's updates."
        for label, folder in folders.items()
        if folder.done and folder.result()["unchanged"]
    ]
