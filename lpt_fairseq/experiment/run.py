"""`lpt run` and `lpt cancel`."""

import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout
from rich.console import Console

from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment import checks, local, overview, slurm, squeue, status
from lpt_fairseq.experiment.jobs import Job, JobFolder, is_held
from lpt_fairseq.experiment.plan import Plan
from lpt_fairseq.experiment.planner import plan_experiment
from lpt_fairseq.experiment.progress import Follower
from lpt_fairseq.experiment.resources import Local
from lpt_fairseq.experiment.results import collect, is_run
from lpt_fairseq.experiment.schema import one_of
from lpt_fairseq.files import remove
from lpt_fairseq.report.terminal import print_report

LOCK, CANCEL = ".lpt-run.lock", ".cancel"
_WRITTEN = "jobs workers slurm plots sources.json summary.json results.csv costs.csv curves.csv report.*"


def run_experiment(
    file: str | Path,
    out: str | Path,
    overrides: Sequence[str] = (),
    cluster: str = "local",
    dry_run: bool = False,
    wait: bool = False,
) -> None:
    """Check the whole experiment, then do whatever of it `out` doesn't hold yet."""
    file, run, console = Path(file), Path(out), status.plain_console()
    on_slurm = one_of(cluster, ("local", "slurm"), "--cluster") == "slurm"
    _check_folder(run)
    plan, sources, here, resources = plan_experiment(file, run, overrides)
    ranks = resources["train"].nodes * resources["train"].ranks if on_slurm else here.ranks
    jobs = checks.jobs_to_run(run, plan)
    checks.check_jobs(jobs, ranks)
    if dry_run:
        with TemporaryDirectory() as scratch:
            checks.read_labelled_sets(console, Path(scratch), jobs)
        if jobs:
            overview.print_commands(run, plan, jobs, ranks)
            overview.print_plan(console, run, plan, jobs)
        console.print("This was a dry run: nothing was written." if jobs else "Every job is done.")
        return
    if on_slurm and not shutil.which("sbatch"):
        raise LptError(
            "There is no sbatch here. Run this on a SLURM login node, or leave out --cluster slurm."
        )

    with only_one(run):
        if not on_slurm and jobs:
            take_over_from_slurm(run)
        # Again, since another `lpt run` may have worked here until a moment ago.
        jobs = checks.jobs_to_run(run, plan)
        checks.read_labelled_sets(console, run, jobs)
        checks.fetch_models(jobs)
        plan.save(run)
        sources.save()
        for job in jobs:
            if job.kind == "prepare":  # it may be done, and have lost its shards
                JobFolder(run, job.name).reopen()
        if jobs := plan.missing(run):
            overview.print_plan(console, run, plan, jobs)
            if on_slurm:
                submitted = slurm.submit(run, plan, resources)
                console.print(
                    f"Submitted {submitted} jobs; {len(jobs) - submitted} were in the queue already."
                )
            else:
                _work_here(console, run, plan, jobs, here)
    if on_slurm and jobs:
        if not wait:
            collect(run)
            console.print(f"Follow them with `lpt status {shlex.quote(str(run))}`.")
            return
        _wait_for_slurm(console, run, plan, jobs)
    _conclude(console, run, plan)


def cancel_run(run: Path) -> None:
    """Stop all that works on a run. What is done stays, and training resumes from its last checkpoint."""
    Plan.load(run)
    was_local = is_held(run / LOCK)
    if was_local:
        (run / CANCEL).touch()  # unlike a signal, a file reaches another machine
        try:
            with FileLock(run / LOCK, timeout=120):
                remove(run / CANCEL)
        except Timeout:
            raise LptError(f"The `lpt run` on {run} has been asked to stop, but has not yet.") from None
    ids = squeue.live_ids(run)
    squeue.cancel(run, ids)
    if ids or was_local:
        print(f"Cancelled {len(ids)} SLURM jobs." if ids else "Stopped.", "`lpt run` goes on from here.")
    else:
        print("Nothing is running.")


def _check_folder(run: Path) -> None:
    if run.exists() and not run.is_dir():
        raise LptError(f"{run} is a file. Name a folder with --out.")
    if is_run(run):
        Plan.load(run)  # refuses a later release's
    if is_run(run) or (run / LOCK).exists():
        return
    for name in _WRITTEN.split():
        for path in run.glob(name):
            raise LptError(
                f"{run} is not a run, and its {path.name} would be overwritten. Name a new folder."
            )


@contextmanager
def only_one(run: Path) -> Iterator[None]:
    run.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(run / LOCK).acquire(timeout=1)
    except Timeout:
        raise LptError(f"Another `lpt run` is working on {run}. Wait for it, or use `lpt cancel`.") from None
    with held:
        remove(run / CANCEL)
        yield


def take_over_from_slurm(run: Path) -> None:
    if squeue.slurm_folder(run).exists():
        if squeue.live_ids(run):
            raise LptError(f"SLURM still has jobs of {run}. Wait for them, or use `lpt cancel`.")
        squeue.write_ledger(run, {})


def _work_here(console: Console, run: Path, plan: Plan, jobs: list[Job], resources: Local) -> None:
    for job in jobs:
        JobFolder(run, job.name).forget_failure()
    with local.working(run, jobs, resources) as is_working:
        Follower(console, run, plan, jobs).follow(
            lambda: status.job_states(run, plan),
            lambda: is_working() and not (run / CANCEL).exists(),
            every=0.25,
        )
    if (run / CANCEL).exists():
        raise LptError("The run was cancelled. The same command goes on from here.")


def _wait_for_slurm(console: Console, run: Path, plan: Plan, jobs: list[Job]) -> None:
    console.print("Waiting. Ctrl-C ends the wait and leaves the jobs running; `lpt cancel` ends them.")
    queue: dict[str, squeue.Entry] = {}
    began = time.monotonic()

    def is_active() -> bool:
        nonlocal queue
        time.sleep(min(30, (time.monotonic() - began) / 100))  # the longer the run, the rarer the questions
        try:
            queue = squeue.read_queue(run)
        except LptError as error:  # a controller that restarts is no reason to stop waiting
            console.print(f"Warning: {error}")
            return True
        return any(entry.live for entry in queue.values())

    Follower(console, run, plan, jobs).follow(lambda: status.job_states(run, plan, queue), is_active, every=1)


def _conclude(console: Console, run: Path, plan: Plan) -> None:
    states = status.current_states(run, plan)
    collect(run)
    if any(states[score.job].state == status.DONE for score in plan.scores):
        from lpt_fairseq.report.write import write_report  # matplotlib would delay every start

        console.print()
        print_report(run)
        console.print(f"\nEvery score: {run / 'results.csv'}\nThe report, with plots: {write_report(run)}")
    for warning in status.unchanged_steps(run, plan):
        console.print(f"Warning: {warning}")
    if any(state.state != status.DONE for state in states.values()):
        failures = [
            status.problem(plan.jobs[name], state)
            for name, state in states.items()
            if state.state == status.FAILED
        ]
        logs = squeue.slurm_folder(run) if squeue.read_ledger(run) else local.workers_folder(run)
        causes = "\n".join(failures[:5]) or f"Its workers stopped early: is the disk full? See {logs}."
        raise LptError(
            f"The run is not complete: {status.counts(states)}.\n{causes}\n"
            "The same command does what is missing."
        )
