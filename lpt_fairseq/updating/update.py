"""Prepare, train, score and check one step; then accept or reject it.

Writing the ledger decides the step. All before that is jobs, which a second call finds done or resumes. All
after it can be repeated, and the next call does so until the ledger says that it has ended. So a kill at any
moment loses nothing.
"""

import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lpt_fairseq.corpora.prepare import ReadFile
from lpt_fairseq.corpora.summary import counted
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.errors import LptError
from lpt_fairseq.execution.launch import Launcher
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.kinds import stored_jobs
from lpt_fairseq.jobs.prepare import files_read
from lpt_fairseq.models.convert.destination import check_replaceable
from lpt_fairseq.planning.sources import Sources
from lpt_fairseq.review.shipping import export
from lpt_fairseq.review.verdict import Verdict
from lpt_fairseq.runs.copies import copies_in
from lpt_fairseq.runs.forget import forget
from lpt_fairseq.runs.ledger import FILE, Attempt, Ledger
from lpt_fairseq.runs.locking import UPDATE_LOCK, locked
from lpt_fairseq.runs.plan import Plan, is_run
from lpt_fairseq.updating import defaults
from lpt_fairseq.updating.inbox import Inbox, in_words, put_back
from lpt_fairseq.updating.planning import plan_update
from lpt_fairseq.updating.settings import START_KEYS, Settings, merged, read_settings, section, whole_paths
from lpt_fairseq.updating.trial import NothingNew, try_step

NOTHING_NEW = "There is nothing new, so nothing was trained."


@dataclass(frozen=True)
class OnAcceptance:
    """What the user wants done with a step that passes, in this order."""

    export: Path | None = None
    keep: Collection[str] | None = None  # what to spare when the run's copy is deleted; None leaves it
    consume: bool = False


def update(
    run: Path,
    files: Sequence[str],
    step: str,
    model: str | None,
    overrides: Sequence[str],
    on_acceptance: OnAcceptance,
    cluster: str,
) -> Verdict:
    launcher = Launcher(run, cluster)
    if is_run(run) and not (run / FILE).exists():
        raise LptError(
            f"{run} was made from an experiment file. Add the step there, or go on from it in a new folder: "
            f"lpt update NEW_RUN FILE... --step {shlex.quote(step)} --model {shlex.quote(str(run))}"
        )
    asked = read_settings(overrides, model, step)
    files = whole_paths(files)
    if on_acceptance.export:
        _check_export_folder(on_acceptance.export, run, files)
    if not run.exists():  # a mistake should leave no folder
        inbox = Inbox.look_at(files)
        if not inbox.files:
            return _nothing_trained(step, in_words("Passed over:", inbox.left))
        launcher.checked_jobs(plan_update(run, [], _attempt(Ledger(), step, inbox.patterns, asked)))
    with locked(run, UPDATE_LOCK):
        return _Update(launcher, Ledger.load(run), files, on_acceptance).carry_out(step, asked)


@dataclass(frozen=True)
class _Update:
    launcher: Launcher
    ledger: Ledger
    files: list[str]
    on_acceptance: OnAcceptance

    @property
    def run(self) -> Path:
        return self.launcher.run

    def carry_out(self, step: str, asked: Settings) -> Verdict:
        for folder in self.ledger.consuming_in:
            put_back(Path(folder))
        done = self.ledger.accepted_as(step)
        if done:
            self._check_is_the_same(done, asked)
            notes = [f"The step {step} was done before, so nothing was trained.", *self._conclude(done)]
            return replace(Verdict.from_json(done.verdict), notes=tuple(notes))

        notes = self._catch_up()
        inbox = Inbox.look_at(self.files, may_be_gone=bool(notes) or self._has_copy_of(step))
        if not inbox.files and (self.on_acceptance.consume or not self._has_copy_of(step)):
            return _nothing_trained(step, [*notes, *in_words("Passed over:", inbox.left)])

        self.ledger.save(self.run)  # so that the folder is known for an update's
        attempt = _attempt(self.ledger, step, self.files, asked)
        tried = try_step(self.launcher, self.ledger.accepted, attempt, bool(self.on_acceptance.export))
        if isinstance(tried, NothingNew):
            return _nothing_trained(step, [*notes, *self._clear_inbox(tried.read)])
        keep = self.on_acceptance.keep
        attempt = replace(tried, keep=None if keep is None else sorted(keep))
        self.ledger.record(attempt)
        self.ledger.save(self.run)

        verdict = Verdict.from_json(attempt.verdict)
        notes += self._left_out(step)
        notes += self._conclude(attempt) if verdict.passed else self._rejection()
        return replace(verdict, notes=tuple(notes))

    def _has_copy_of(self, step: str) -> bool:
        """From an earlier attempt, which stands when its files are gone."""
        return bool(Sources(self.run).knows(f"stream.{step}", self.files))

    def _catch_up(self) -> list[str]:
        """Do what a killed or failed call still owes to the last accepted step."""
        if self.ledger.unconcluded:
            last = self.ledger.accepted[-1]
            return [
                f"Finishing the step {last.step}, which was interrupted.",
                *self._conclude(last, late=True),
            ]
        folder = self.on_acceptance.export
        if self.ledger.accepted and folder and not (folder.exists() and any(folder.iterdir())):
            return [self._export(folder)]
        return []

    def _conclude(self, attempt: Attempt, late: bool = False) -> list[str]:
        """A `late` call is another step's, whose --forget is not meant for this one."""
        self._end_trial(attempt.step)
        notes = []
        if self.on_acceptance.export:
            notes.append(self._export(self.on_acceptance.export))
        notes += self._clear_inbox(files_read(self._corpus_of(attempt.step)))
        keep = attempt.keep if late or self.on_acceptance.keep is None else self.on_acceptance.keep
        if keep is not None:
            notes += [*forget(self.run, attempt.step, keep).splitlines(), *self._unaccepted_text()]
        if attempt is self.ledger.accepted[-1]:
            self.ledger.unconcluded = False
            self.ledger.save(self.run)
        return notes

    def _corpus_of(self, step: str) -> JobFolder:
        stage = Plan.load(self.run).chains[0].stage(step)
        assert stage is not None
        return JobFolder(self.run, stage.data)

    def _left_out(self, step: str) -> list[str]:
        skipped = counted(open_step(self._corpus_of(step).stream).info["skipped"])
        return [f"Left out of {step}: {skipped}."] if skipped else []

    def _end_trial(self, step: str) -> None:
        with locked(self.run):
            plan = Plan.load(self.run)
            if plan.on_trial == step:
                replace(plan, on_trial=None).save(self.run)

    def _export(self, folder: Path) -> str:
        export(self.run, folder, dtype="float32", adapter=False, force=False, choice={})
        return f"Exported the model after {self.ledger.accepted[-1].step} to {folder}."

    def _clear_inbox(self, read: list[ReadFile]) -> list[str]:
        if not self.on_acceptance.consume:
            return []
        inbox = Inbox.look_at(self.files, may_be_gone=True)
        self.ledger.consuming_in = sorted({str(file.parent) for file in inbox.files})
        self.ledger.save(self.run)
        notes = inbox.consume(read, self._files_of_other_settings())
        self.ledger.consuming_in = []
        self.ledger.save(self.run)
        return notes

    def _files_of_other_settings(self) -> set[Path]:
        """Such as an `evaluate` corpus that is kept in the inbox."""
        files = set()
        for job in stored_jobs(self.run):
            if not job.is_a_steps_text:
                files.update(Path(file).resolve() for file in job.users_files)
        return files

    def _rejection(self) -> list[str]:
        accepted = self.ledger.accepted
        last_good = f"the model after {accepted[-1].step}" if accepted else "its starting model"
        return [
            f"It is rejected: the run keeps {last_good}, and not this step's settings.",
            "The step's text stays. Try it again with other settings, or delete it with `lpt forget`.",
        ]

    def _check_is_the_same(self, done: Attempt, asked: Settings) -> None:
        """A second call must not pass new text or settings off as done. --consume lists what has to wait."""
        inbox = Inbox.look_at(self.files, may_be_gone=True)
        if self.on_acceptance.consume:
            has_other_text = False
        elif inbox.files:
            has_other_text = not Sources(self.run).holds(f"stream.{done.step}", done.files, inbox.files)
        else:
            has_other_text = not set(done.files) <= set(self.files)
        if has_other_text or merged(done.settings, asked) != done.settings:
            other = "text" if has_other_text else "settings"
            raise LptError(
                f"The step {done.step} has been accepted with other {other}, and can't be changed. "
                "Give the new step another name."
            )

    def _unaccepted_text(self) -> Iterator[str]:
        jobs = [job for job in stored_jobs(self.run) if job.is_a_steps_text]
        held = {copy.step.name for copy in copies_in(self.run, jobs) if copy.parts}
        for step in sorted(held - {attempt.step for attempt in self.ledger.accepted}):
            command = shlex.join(["lpt", "forget", str(self.run), "--step", step])
            yield f"  the text of the rejected step {step}: `{command}`"


def _nothing_trained(step: str, notes: list[str]) -> Verdict:
    return Verdict(step, [], (NOTHING_NEW, *notes))


def _check_export_folder(folder: Path, run: Path, patterns: list[str]) -> None:
    folder = folder.resolve()
    for source in [Path(pattern).resolve() for pattern in patterns if os.path.isdir(pattern)]:
        if folder.is_relative_to(source):
            raise LptError(f"--export: {folder} is among the files to read. Name a folder outside {source}.")
    if run.resolve().is_relative_to(folder):
        raise LptError(f"--export: {folder} holds the run. Name another folder.")
    check_replaceable(folder)


def _attempt(ledger: Ledger, step: str, files: list[str], asked: Settings) -> Attempt:
    settings = merged(ledger.settings, asked)
    if ledger.rejected and not section(settings, *START_KEYS):
        # All that a rejected first step leaves is its model.
        settings = section(ledger.rejected[-1].settings, *START_KEYS) | settings
    start, earlier_start = (section(each, *START_KEYS) for each in (settings, ledger.settings))
    if not start:
        raise LptError("The first update needs a model to start from. Name it with --model.")
    if ledger.accepted and start != earlier_start:
        name = earlier_start.get("model") or earlier_start.get("continue_from.run") or "random weights"
        raise LptError(
            f"This run started from {name}, and goes on from its own last model. Leave out --model."
        )
    return Attempt(step, files, settings, defaults.FIXED)
