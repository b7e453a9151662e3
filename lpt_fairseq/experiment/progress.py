"""Following a run while its jobs work: bars in a terminal, and a line now and then in a log."""

import re
import time
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

from lpt_fairseq.experiment import logs
from lpt_fairseq.experiment.jobs import Job, JobFolder
from lpt_fairseq.experiment.overview import print_prepared
from lpt_fairseq.experiment.plan import Plan
from lpt_fairseq.experiment.status import DONE, FAILED, RUNNING, JobState, problem

LOG_SECONDS = 30
MAX_BARS = 12


class Follower:
    def __init__(self, console: Console, run: Path, plan: Plan, jobs: list[Job]) -> None:
        self.console, self.run, self.plan = console, run, plan
        self.open = {job.name: job for job in jobs}
        self.total, self.unprepared = len(jobs), any(job.kind == "prepare" for job in jobs)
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
                active, began = is_active(), time.monotonic()
                self._show(states())
                if not active:
                    return
                time.sleep(max(every, 20 * (time.monotonic() - began)))  # watching takes 5% of a core at most

    def _show(self, states: dict[str, JobState]) -> None:
        for job in list(self.open.values()):
            if states[job.name].state == FAILED:
                self.console.print(f"failed: {problem(self.open.pop(job.name), states[job.name])}")
            elif states[job.name].state == DONE:
                self._announce(self.open.pop(job.name))
        if self.unprepared and all(
            states[name].state == DONE for name, job in self.plan.jobs.items() if job.prepares
        ):
            self.unprepared = False
            print_prepared(self.console, self.run, self.plan)

        running = [job for name, job in self.open.items() if states[name].state == RUNNING][:MAX_BARS]
        for name in self.shown.keys() - {job.name for job in running}:
            self.bars.remove_task(self.shown.pop(name))
        finished = self.total - len(self.open)
        self.bars.update(self.overall, completed=finished, news=f"{finished} of {self.total}")
        is_due = not self.console.is_terminal and time.monotonic() - self.logged > LOG_SECONDS
        for job in running:
            update, total, news = _news(job, JobFolder(self.run, job.name))
            if job.name not in self.shown:
                self.shown[job.name] = self.bars.add_task(job.label, total=total, news=news)
            self.bars.update(self.shown[job.name], completed=update, total=total, news=news)
            if is_due:
                self.console.print(f"running: {job.label}  {news}")
                self.logged = time.monotonic()
        self.bars.refresh()

    def _announce(self, job: Job) -> None:
        if job.kind in ("train", "finetune"):
            result = JobFolder(self.run, job.name).result()
            scores = "".join(f", {metric} {value:.1f}" for metric, value in result.get("scores", {}).items())
            self.console.print(f"done: {job.label} in {_clock(result['seconds'])}{scores}")
        elif job.kind == "hashtags":
            for note in JobFolder(self.run, job.name).result()["summary"]["notes"]:
                self.console.print(f"{job.label}: {note}")


def _news(job: Job, folder: JobFolder) -> tuple[int, int | None, str]:
    """The updates done, their total if it is known, and a few words."""
    line = logs.latest(folder.log) if job.kind in ("train", "finetune") else None
    if line is None:
        return 0, None, ""
    update, rate = int(float(line["num_updates"])), float(line.get("ups") or 0)
    news = f"loss {logs.nats(line):.2f}, {float(line.get('wps') or 0):,.0f} tokens/s"
    if job.kind == "finetune":
        return update, None, f"epoch {line['epoch']}, {news}"
    total = int(re.findall(r" --max-update (\d+)", folder.command.read_text(encoding="utf-8"))[-1])
    left = f", {_clock((total - update) / rate)} left" if rate else ""
    return update, total, f"{update}/{total}, {news}{left}"


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
