"""`lpt update`: prepare, train, score and check one step; then accept or reject it.

Writing the history decides the step. All before that is jobs, which a second call finds done or resumes. All
after it can be repeated, and the next call does so until the history says that it has ended. So a kill at any
moment loses nothing.
"""

import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lpt_fairseq.corpora.prepare import ReadFile
from lpt_fairseq.corpora.remote import delete_copies
from lpt_fairseq.corpora.summary import counted
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.errors import LptError
from lpt_fairseq.execution.launch import Launcher
from lpt_fairseq.execution.trial import NothingToLearn, Preview, preview_step, try_step
from lpt_fairseq.experiment.next_step import plan_next_step
from lpt_fairseq.experiment.sources import Sources
from lpt_fairseq.experiment.update_settings import Settings, merged, read_settings, settings_for, whole_paths
from lpt_fairseq.exporting import AUTO, export, score_for_export
from lpt_fairseq.jobs.folder import VALIDATION, JobFolder
from lpt_fairseq.jobs.kinds import stored_jobs
from lpt_fairseq.jobs.prepare import files_read
from lpt_fairseq.models.io.destination import check_replaceable
from lpt_fairseq.runs.copies import copies_in
from lpt_fairseq.runs.forget import forget
from lpt_fairseq.runs.history import Attempt, History, is_updated, load_plan
from lpt_fairseq.runs.inbox import Inbox, in_words, put_back
from lpt_fairseq.runs.locking import UPDATE_LOCK, locked
from lpt_fairseq.runs.plan import is_run
from lpt_fairseq.runs.verdict import Verdict

NOTHING_NEW = "There is nothing new, so nothing was trained."


@dataclass(frozen=True)
class Request:
    """One call of `lpt update`."""

    run: Path
    files: list[str]
    step: str
    settings: Settings  # those that this call sets
    cluster: str = "local"
    # What is done with a step that passes, in this order.
    keep: Collection[str] | None = None  # what to spare when the run's copy is deleted; None leaves it
    export: Path | None = None
    consume: bool = False


def read_request(
    run: Path, files: Sequence[str], step: str, model: str | None, overrides: Sequence[str]
) -> Request:
    if is_run(run) and not is_updated(run):
        raise LptError(
            f"{run} was made from an experiment file. Add the step there, or go on from it in a new folder: "
            f"lpt update NEW_RUN FILE... --step {shlex.quote(step)} --model {shlex.quote(str(run))}"
        )
    return Request(run, whole_paths(files), step, read_settings(overrides, model, step))


def preview(request: Request) -> Preview:
    """Show what the update would do, and write nothing."""
    history, inbox = History.load(request.run), Inbox.look_at(request.files)
    launcher = Launcher(request.run, request.cluster, dry_run=True)
    if history.accepted_as(request.step):
        launcher.console.print(f"The step {request.step} is accepted already. New text needs another name.")
        return Preview(request.step)
    if inbox.is_empty:
        launcher.console.print(NOTHING_NEW)
        return Preview(request.step)
    return preview_step(launcher, history, _attempt(history, replace(request, files=inbox.patterns)))


def update(request: Request) -> Verdict:
    run = request.run
    launcher = Launcher(run, request.cluster)
    if request.export:
        _check_export_folder(request.export, request)
    if not run.exists():  # a mistake should leave no folder
        inbox = Inbox.look_at(request.files)
        if inbox.is_empty:
            return _nothing_trained(request.step, in_words("Passed over:", inbox.left))
        attempt = _attempt(History(run), replace(request, files=inbox.patterns))
        launcher.check(plan_next_step(History(run), attempt, launcher.on_slurm)._replace(notes=[]))
    with locked(run, UPDATE_LOCK):
        return _Update(request, launcher, History.load(run)).carry_out()


def _attempt(history: History, request: Request) -> Attempt:
    return Attempt(request.step, request.files, settings_for(history, request.settings))


class _Update:
    def __init__(self, request: Request, launcher: Launcher, history: History) -> None:
        self.request, self.launcher, self.history, self.run = request, launcher, history, request.run

    def carry_out(self) -> Verdict:
        request, history, step = self.request, self.history, self.request.step
        for folder in history.consuming_in:
            put_back(Path(folder))
        done = history.accepted_as(step)
        if done and done.verdict:
            self._check_is_the_same(done)
            notes = [f"The step {step} was done before, so nothing was trained.", *self._conclude(done)]
            return replace(done.verdict, notes=tuple(notes))

        was_interrupted = history.unconcluded  # and may have deleted the files
        notes = self._catch_up()
        has_copy = bool(Sources(self.run).knows(f"stream.{step}", request.files))  # from an earlier attempt
        inbox = Inbox.look_at(request.files, may_be_gone=was_interrupted or has_copy)
        if inbox.is_empty and (request.consume or not has_copy):
            return _nothing_trained(step, [*notes, *in_words("Passed over:", inbox.left)])

        verdict = try_step(self.launcher, history, _attempt(history, request), bool(request.export))
        if isinstance(verdict, NothingToLearn):
            if request.keep is not None:
                delete_copies(file.path for file in verdict.read)
            return _nothing_trained(step, [*notes, *self._clear_inbox(verdict.read)])
        history.decide(verdict, keep=None if request.keep is None else sorted(request.keep))
        notes += self._left_out()
        notes += self._conclude(history.attempts[-1]) if verdict.passed else self._rejection()
        return replace(verdict, notes=tuple(notes))

    def _check_is_the_same(self, done: Attempt) -> None:
        """A second call must not pass new text or settings off as done. --consume lists what has to wait."""
        inbox = Inbox.look_at(self.request.files, may_be_gone=True)
        if self.request.consume:
            has_other_text = False
        elif inbox.files:
            has_other_text = not Sources(self.run).holds(f"stream.{done.step}", done.files, inbox.files)
        else:
            has_other_text = not set(done.files) <= set(self.request.files)
        if has_other_text or merged(done.settings, self.request.settings) != done.settings:
            other = "text" if has_other_text else "settings"
            raise LptError(
                f"The step {done.step} has been accepted with other {other}, and can't be changed. "
                "Give the new step another name, or go back with `lpt undo`."
            )

    # After the verdict

    def _catch_up(self) -> list[str]:
        """Do what a killed or failed call, or an undo, still owes to the last accepted step."""
        history, folder = self.history, self.request.export
        last = history.last_accepted
        if last and history.unconcluded:
            return [f"Finishing the step {last.step}, which was interrupted.", *self._conclude(last)]
        if last and folder and (history.exported != history.head or not any(folder.glob("*"))):
            return [self._export(folder)]
        return []

    def _conclude(self, attempt: Attempt) -> list[str]:
        request, keep = self.request, attempt.keep
        if attempt.step == request.step and request.keep is not None:
            keep = sorted(request.keep)
        if keep is not None and VALIDATION not in keep and attempt is self.history.last_accepted:
            score_for_export(self.run)
        forgotten = (
            None if keep is None else forget(self.run, attempt.step, keep)
        )  # the card says what is kept
        notes = [self._export(request.export)] if request.export else []
        notes += self._clear_inbox(files_read(self._corpus_of(attempt.step)))
        if forgotten:
            notes += [*forgotten.in_words().splitlines(), *self._unaccepted_text()]
        if attempt is self.history.last_accepted:
            self.history.unconcluded = False
            self.history.save()
        return notes

    def _export(self, folder: Path) -> str:
        exported = export(self.run, folder, dtype=AUTO, adapter=False, force=False, choice={})
        self.history.exported = self.history.head
        self.history.save()
        step = self.history.accepted[-1].step
        return f"Exported the model after {step} to {folder}. {exported.note}".strip()

    def _clear_inbox(self, read: list[ReadFile]) -> list[str]:
        if not self.request.consume:
            return []
        inbox = Inbox.look_at(self.request.files, may_be_gone=True)
        self.history.consuming_in = sorted({str(file.parent) for file in inbox.files})
        self.history.save()
        notes = inbox.consume(read, self._files_of_other_settings())
        self.history.consuming_in = []
        self.history.save()
        return notes

    def _files_of_other_settings(self) -> set[Path]:
        """Such as an `evaluate` corpus that is kept in the inbox."""
        files: set[Path] = set()
        for job in stored_jobs(self.run):
            if not job.is_a_steps_text:
                files.update(Path(file).resolve() for file in job.users_files)
        return files

    def _corpus_of(self, step: str) -> JobFolder:
        stage = load_plan(self.run).chains[0].stage(step)
        assert stage is not None
        return JobFolder(self.run, stage.data)

    # In words

    def _left_out(self) -> list[str]:
        step = self.request.step
        skipped = counted(open_step(self._corpus_of(step).stream).info["skipped"])
        return [f"Left out of {step}: {skipped}."] if skipped else []

    def _rejection(self) -> list[str]:
        last = self.history.last_accepted
        last_good = f"the model after {last.step}" if last else "its starting model"
        return [
            f"It is rejected: the run keeps {last_good}, and not this step's settings.",
            "The step's text stays. Try it again with other settings, or delete it with `lpt forget`.",
        ]

    def _unaccepted_text(self) -> Iterator[str]:
        jobs = [job for job in stored_jobs(self.run) if job.is_a_steps_text]
        held = {copy.step.name for copy in copies_in(self.run, jobs) if copy.parts}
        for step in sorted(held - {attempt.step for attempt in self.history.accepted}):
            command = shlex.join(["lpt", "forget", str(self.run), "--step", step])
            yield f"  text of the step {step}, which is not accepted: `{command}`"


def _nothing_trained(step: str, notes: list[str]) -> Verdict:
    return Verdict(step, [], (NOTHING_NEW, *notes))


def _check_export_folder(folder: Path, request: Request) -> None:
    folder = folder.resolve()
    for source in [Path(pattern).resolve() for pattern in request.files if os.path.isdir(pattern)]:
        if folder.is_relative_to(source):
            raise LptError(f"--export: {folder} is among the files to read. Name a folder outside {source}.")
    if request.run.resolve().is_relative_to(folder):
        raise LptError(f"--export: {folder} holds the run. Name another folder.")
    check_replaceable(folder)
