"""Following a run while its jobs work: bars in a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from lpt_fairseq.execution.overview import print_prepared
from lpt_fairseq.jobs.base import Job, JobSet
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.runs.plan import Plan
from lpt_fairseq.runs.status import DONE, FAILED, RUNNING, JobState, problem

LOG_SECONDS = 30
MAX_BARS = 12


class Follower:
    def __init__(self, console: Console, run: Path, plan: Plan, jobs: list[Job]) -> None:
        self.console, self.run, self.plan = console, run, plan
        self.open = {job.name: job for job in jobs}
        self.total = len(jobs)
        self.awaits_corpora = any(job.corpus_name for job in jobs)
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[news]}", markup=False),
            console=console,
            auto_refresh=False,
            transient=True,
            disable=not console.is_terminal,
        )
        self.overall = self.bars.add_task("jobs", total=self.total, news="")
        self.shown: dict[str, TaskID] = {}
        self.logged = time.monotonic()

    def follow(
        self, states: Callable[[], dict[str, JobState]], is_active: Callable[[], bool], every: float
    ) -> None:
        with self.bars:
            while True:
                active = is_active()
                began = time.monotonic()
                self._show(states())
                if not active:
                    return
                time.sleep(max(every, 20 * (time.monotonic() - began)))  # watching takes 5% of a core at most

    def _show(self, states: dict[str, JobState]) -> None:
        self._announce_ended(states)
        if self.awaits_corpora and self._is_all_prepared(states):
            self.awaits_corpora = False
            print_prepared(self.console, JobSet(self.run, self.plan.jobs), self.plan)
        self._show_running([job for name, job in self.open.items() if states[name].state == RUNNING])

    def _is_all_prepared(self, states: dict[str, JobState]) -> bool:
        return all(states[name].state == DONE for name, job in self.plan.jobs.items() if job.prepares)

    def _announce_ended(self, states: dict[str, JobState]) -> None:
        for name, job in list(self.open.items()):
            if states[name].state == FAILED:
                del self.open[name]
                self.console.print(f"failed: {problem(job.label, states[name])}")
            elif states[name].state == DONE:
                del self.open[name]
                for line in job.news(JobFolder(self.run, name).result()):
                    self.console.print(line)

    def _show_running(self, running: list[Job]) -> None:
        running = running[:MAX_BARS]
        for name in self.shown.keys() - {job.name for job in running}:
            self.bars.remove_task(self.shown.pop(name))
        ended = self.total - len(self.open)
        self.bars.update(self.overall, completed=ended, news=f"{ended} of {self.total}")

        is_log_due = not self.console.is_terminal and time.monotonic() - self.logged > LOG_SECONDS
        for job in running:
            updates, total, words = job.progress(JobFolder(self.run, job.name))
            if job.name not in self.shown:
                self.shown[job.name] = self.bars.add_task(job.label, total=total, news=words)
            self.bars.update(self.shown[job.name], completed=updates, total=total, news=words)
            if is_log_due:
                self.console.print(f"running: {job.label}  {words}")
                self.logged = time.monotonic()
        self.bars.refresh()
