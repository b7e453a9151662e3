"""Starting and stopping the work on a run."""

import shlex
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from rich.console import Console

from lpt_fairseq.errors import LptError, Problems
from lpt_fairseq.execution import checks, children, local, overview, slurm
from lpt_fairseq.execution.progress import Follower
from lpt_fairseq.experiment.schema import choice_problem
from lpt_fairseq.files import folder_for_text, remove, working_in
from lpt_fairseq.jobs.base import Job, JobSet
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here, is_held
from lpt_fairseq.report.records import collect
from lpt_fairseq.report.terminal import print_report
from lpt_fairseq.runs import squeue, status
from lpt_fairseq.runs.checking import gate_warnings
from lpt_fairseq.runs.history import load_plan
from lpt_fairseq.runs.layout import WRITTEN, has_been_run
from lpt_fairseq.runs.locking import CANCEL, LOCK, locked, take_over_from_slurm
from lpt_fairseq.runs.plan import PLAN_FILE, Plan

if TYPE_CHECKING:
    from lpt_fairseq.experiment.planner import Planned

_MAX_CAUSES = 5


def run_experiment(
    experiment: Path | Mapping[str, Any],
    run: Path,
    overrides: Sequence[str] = (),
    cluster: str = "local",
    dry_run: bool = False,
    wait: bool = False,
    todays_defaults: bool = False,
) -> None:
    """Check the whole experiment, then do whatever of it the run doesn't hold yet."""
    from lpt_fairseq.experiment import planner  # it imports torch, which cancelling doesn't need

    launcher = Launcher(run, cluster, dry_run)
    planned = planner.plan_experiment(experiment, run, overrides, todays_defaults, launcher.on_slurm)
    jobs = launcher.check(planned)
    if dry_run:
        launcher.show(planned, jobs)
    elif launcher.work(planned, wait, save=lambda plan: plan.write(run / PLAN_FILE)):
        _conclude(launcher.console, run, planned.plan)


class Launcher:
    def __init__(self, run: Path, cluster: str, dry_run: bool = False) -> None:
        self.run, self.dry_run, self.console = run, dry_run, status.plain_console()
        self.on_slurm = _is_slurm(cluster, dry_run)
        _check_folder(run)

    def _ranks(self, planned: "Planned") -> int:
        training = planned.slurm["train"]
        return training.nodes * training.ranks if self.on_slurm else planned.local.ranks

    def check(self, planned: "Planned") -> list[Job]:
        """Return the jobs that are to run. It writes nothing."""
        for note in planned.notes:
            self.console.print(f"Note: {note}")
        jobs = checks.jobs_to_run(self.run, planned.plan)
        job_set = JobSet(self.run, planned.plan.jobs)
        checks.check_jobs(jobs, job_set, self._ranks(planned))
        if not self.dry_run:
            checks.check_disk(jobs, job_set)
        if jobs and not (self.on_slurm or self.dry_run):
            children.check_temporary_folder()
            if planned.device == "cuda":
                from lpt_fairseq.tasks.device import require_gpu

                require_gpu()
        if planned.device != "cpu" and any(job.uses_ranks for job in jobs):
            self._check_each_rank_has_a_gpu(planned)
        return jobs

    def _check_each_rank_has_a_gpu(self, planned: "Planned") -> None:
        """NCCL refuses two ranks on one."""
        if self.on_slurm:
            training = planned.slurm["train"]
            key, ranks, gpus = "slurm's ranks_per_node", training.ranks, training.gpus
        elif planned.local.ranks > 1:
            import torch

            key, ranks = "local.ranks", planned.local.ranks
            gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        else:
            return
        if 0 < gpus < ranks:
            raise LptError(
                f"{key} is {ranks}, and ranks can't share a GPU. Lower it to {gpus}, the number of GPUs, "
                "or set train.device: cpu."
            )

    def show(self, planned: "Planned", jobs: list[Job]) -> None:
        """For a dry run."""
        if not jobs:
            self.console.print("Every job is done.")
            return
        with folder_for_text() as scratch:
            _do_quick_jobs(self.console, scratch, jobs)
        job_set = JobSet(self.run, planned.plan.jobs)
        overview.print_commands(self.console, job_set, jobs, self._ranks(planned))
        overview.print_choices(self.console, planned.plan, jobs)
        overview.print_plan(self.console, job_set, planned.plan, jobs)
        self.console.print("This was a dry run: nothing was written.")

    def work(self, planned: "Planned", wait: bool, save: Callable[[Plan], None]) -> bool:
        """Return whether the work has ended, or else SLURM goes on with it."""
        with locked(self.run):
            jobs = checks.jobs_to_run(self.run, planned.plan)  # again: another `lpt run` may have worked here
            plan = self.begin(planned, jobs, save)
            jobs = plan.missing(self.run)
            if not jobs:
                return True
            overview.print_plan(self.console, JobSet(self.run, plan.jobs), plan, jobs)
            if not self.on_slurm:
                self.work_here(planned, plan)
                return True
            submitted = slurm.submit(self.run, plan, planned.slurm, planned.device)
        self.console.print(f"Submitted {submitted} jobs; {len(jobs) - submitted} were in the queue already.")
        if wait:
            _wait_for_slurm(self.console, self.run, plan, jobs)
        else:
            collect(self.run)
            self.console.print(f"Follow them with `lpt status {shlex.quote(str(self.run))}`.")
        return wait

    def begin(self, planned: "Planned", jobs: list[Job], save: Callable[[Plan], None]) -> Plan:
        """Store the plan, with all that its jobs need from the network. The caller holds the lock."""
        if jobs and not self.on_slurm:
            take_over_from_slurm(self.run)
        _do_quick_jobs(self.console, self.run, jobs)
        plan = replace(planned.plan, jobs=planned.plan.jobs | {job.name: job.fetched() for job in jobs})
        save(plan)
        planned.sources.save()
        _reopen_damaged(self.console, self.run, jobs)
        return plan

    def work_here(self, planned: "Planned", plan: Plan) -> None:
        jobs = plan.missing(self.run)
        if jobs:
            _work_here(self.console, self.run, plan, jobs, planned)


def cancel_run(run: Path) -> str:
    """Stop all that works on a run, and say what that was. Training resumes from its last checkpoint."""
    load_plan(run)
    was_local = is_held(run / LOCK)
    if was_local:
        (run / CANCEL).touch()
        try:
            with FileLock(run / LOCK, timeout=120):
                remove(run / CANCEL)
        except Timeout:
            raise LptError(f"The `lpt run` on {run} has been asked to stop, but has not yet.") from None
    ids = squeue.live_ids(run)
    squeue.cancel(run, ids)
    if ids:
        return f"Cancelled {len(ids)} SLURM jobs. `lpt run` goes on from here."
    return "Stopped. `lpt run` goes on from here." if was_local else "Nothing is running."


def _is_slurm(cluster: str, dry_run: bool) -> bool:
    problem = choice_problem(cluster, ("local", "slurm"), "--cluster")
    if problem:
        raise LptError(problem)
    if cluster == "slurm" and not dry_run and not shutil.which("sbatch"):
        raise LptError(
            "There is no sbatch here. Run this on a SLURM login node, or leave out --cluster slurm."
        )
    return cluster == "slurm"


def _check_folder(run: Path) -> None:
    if run.exists() and not run.is_dir():
        raise LptError(f"{run} is a file. Name a folder with --out.")
    if has_been_run(run):
        return
    for name in WRITTEN:
        for path in run.glob(name):
            raise LptError(
                f"{run} is not a run, and its {path.name} would be overwritten. Name a new folder."
            )


def _do_quick_jobs(console: Console, run: Path, jobs: list[Job]) -> None:
    """In this process, so that what is wrong or odd about them is said now and not hours later."""
    problems = Problems()
    for job in jobs:
        for line in job.preview():
            console.print(line)
        if job.runs_in_launcher:
            with problems.noting():
                for line in job.news(do_in_this_process(run, job)):
                    console.print(line)
    problems.raise_any()


def do_in_this_process(run: Path, job: Job) -> Outcome:
    folder = JobFolder(run, job.name)
    began = time.monotonic() - folder.start(job.to_record())
    try:
        with working_in(run):
            result = job.work(folder_here(job.name))
    except LptError as error:
        folder.fail(str(error))
        raise
    folder.finish(result, time.monotonic() - began)
    return result


def _reopen_damaged(console: Console, run: Path, jobs: list[Job]) -> None:
    for job in jobs:
        folder = JobFolder(run, job.name)
        if job.can_be_remade and folder.done:
            console.print(f"The output of `{job.label}` is lost or damaged, so it is made again.")
            folder.reopen()


def _work_here(console: Console, run: Path, plan: Plan, jobs: list[Job], planned: "Planned") -> None:
    for job in jobs:
        JobFolder(run, job.name).forget_failure()
    with local.working(run, jobs, planned.local, planned.device) as is_working:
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
    if any(states[result.job].state == status.DONE for result in plan.scores):
        from lpt_fairseq.report.write import write_report  # matplotlib would delay every start

        console.print()
        print_report(run)
        console.print(f"\nEvery score: {run / 'results.csv'}\nThe report, with plots: {write_report(run)}")
    for warning in [*status.result_warnings(run, plan), *gate_warnings(run, plan)]:
        console.print(f"Warning: {warning}")
    check_complete(run, plan)


def check_complete(run: Path, plan: Plan) -> None:
    states = status.current_states(run, plan)
    if all(state.state == status.DONE for state in states.values()):
        return

    failed = [name for name, state in states.items() if state.state == status.FAILED]
    causes = "\n".join(status.problem(plan.jobs[name].label, states[name]) for name in failed[:_MAX_CAUSES])
    if not causes:
        logs = squeue.slurm_folder(run) if squeue.read_ledger(run) else local.workers_folder(run)
        is_full = shutil.disk_usage(run).free < 1 << 20
        cause = (
            "The disk is full"
            if is_full
            else "They were killed, perhaps for lack of memory, or could not start"
        )
        causes = f"Its workers stopped early. {cause}. See their logs in {logs}, and `lpt doctor`."
    raise LptError(
        f"The run is not complete: {status.counts(states.values())}.\n{causes}\n"
        "The same command does what is missing."
    )
