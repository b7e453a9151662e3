"""RUN/updates.json: every step that `lpt update` has tried. It alone says which steps are accepted.

Attempts form a tree, since each names the accepted one that it went on from. The head is the last accepted
step, and `lpt undo` moves it. An attempt's jobs are in a plan under RUN/plans/, which is written first.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lpt_fairseq import migration
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json, remove, write_json
from lpt_fairseq.runs.plan import HISTORY_FILE, PLAN_FILE, Plan, check_is_run
from lpt_fairseq.runs.verdict import Verdict

FORMAT = 2
PLANS = "plans"


@dataclass(frozen=True)
class Attempt:
    step: str
    files: list[str]
    settings: dict[str, Any]  # all that the user has set by then, by dotted key
    parent: int | None = None  # its place among the attempts; None for the starting model
    plan: str | None = None  # the file. It may have later steps too, and a rejected attempt's is dropped
    job: str = ""  # that trains it
    verdict: Verdict | None = None  # None while it is unfinished
    keep: list[str] | None = None  # what its --forget spares

    @property
    def passed(self) -> bool:
        return self.verdict is not None and self.verdict.passed


@dataclass
class History:
    run: Path
    attempts: list[Attempt] = field(default_factory=list)
    head: int | None = None
    exported: int | None = None  # the attempt whose model --export wrote last
    unconcluded: bool = False  # the head still awaits its export, or the deletion of its text
    consuming_in: list[str] = field(default_factory=list)  # the folders in which files are being deleted

    @classmethod
    def load(cls, run: Path) -> "History":
        """An empty one where there is none."""
        if not is_updated(run):
            return cls(run)
        record = read_json(run / HISTORY_FILE, FORMAT)
        try:
            if record["format"] < FORMAT:
                has_plan = (run / PLAN_FILE).exists()
                record = migration.history(record, read_json(run / PLAN_FILE) if has_plan else None)
            return _STORED.validate_python(record | {"run": run})
        except (ValidationError, KeyError):
            raise LptError(f"{run / HISTORY_FILE} is damaged. Restore it from a backup.") from None

    def save(self) -> None:
        write_json(self.run / HISTORY_FILE, {"format": FORMAT, **_STORED.dump_python(self, exclude={"run"})})
        in_use = {self.run / attempt.plan for attempt in self.attempts if attempt.plan}
        for file in {self.run / PLAN_FILE, *self.run.glob(f"{PLANS}/*")} - in_use:
            remove(file)

    # Reading it

    def path_to(self, place: int | None) -> list[int]:
        """The places of an attempt and of all that it went on from, oldest first."""
        path: list[int] = []
        while place is not None:
            path.insert(0, place)
            place = self.attempts[place].parent
        return path

    @property
    def accepted(self) -> list[Attempt]:
        """The steps that the run's model has been through."""
        return [self.attempts[place] for place in self.path_to(self.head)]

    @property
    def last_accepted(self) -> Attempt | None:
        return None if self.head is None else self.attempts[self.head]

    @property
    def on_trial(self) -> Attempt | None:
        """The last attempt, if it is rejected or unfinished, and nothing has been undone since."""
        last = self.attempts[-1] if self.attempts else None
        if last and last.plan and last.parent == self.head and not last.passed:
            return last
        return None

    @property
    def just_undone(self) -> list[Attempt]:
        """The steps that have been undone since the last one was accepted."""
        passed = [place for place, attempt in enumerate(self.attempts) if attempt.passed]
        latest_path = self.path_to(passed[-1] if passed else None)
        return [self.attempts[place] for place in latest_path if place not in self.path_to(self.head)]

    def accepted_as(self, step: str) -> Attempt | None:
        return next((attempt for attempt in self.accepted if attempt.step == step), None)

    def plan_of(self, attempt: Attempt) -> Plan:
        assert attempt.plan is not None
        return Plan.read(self.run / attempt.plan).up_to(attempt.step)

    def accepted_plan(self) -> Plan | None:
        return self.plan_of(self.last_accepted) if self.last_accepted else None

    def current_plan(self) -> Plan:
        if self.on_trial:
            return replace(self.plan_of(self.on_trial), on_trial=self.on_trial.step)
        if self.last_accepted:
            return self.plan_of(self.last_accepted)
        for attempt in reversed(self.attempts):  # every step has been undone
            if attempt.plan:
                return Plan.read(self.run / attempt.plan).up_to(None)
        raise LptError(f"{self.run} has no step yet. Give it text with `lpt update`.")

    # Adding to it

    def begin(self, attempt: Attempt, plan: Plan) -> None:
        """An unfinished attempt gives way to this one."""
        number = len(self.attempts)
        while (self.run / PLANS / f"{number}.json").exists():
            number += 1
        file = f"{PLANS}/{number}.json"
        plan.write(self.run / file)
        if self.attempts and self.attempts[-1].verdict is None:
            self.attempts.pop()
        self.attempts = [old if old.passed else replace(old, plan=None) for old in self.attempts]
        job = plan.chains[0].stages[-1].model
        self.attempts.append(replace(attempt, parent=self.head, plan=file, job=job))
        self.save()

    def withdraw(self) -> None:
        """Take back the attempt that has just begun."""
        self.attempts.pop()
        self.save()

    def decide(self, verdict: Verdict, keep: list[str] | None) -> None:
        attempt = replace(self.attempts.pop(), verdict=verdict, keep=keep)
        if not verdict.passed and self.attempts and self.attempts[-1] == replace(attempt, plan=None):
            self.attempts.pop()  # the same command has been run again
        self.attempts.append(attempt)
        if verdict.passed:
            self.head, self.unconcluded = len(self.attempts) - 1, True
            for place in self.path_to(self.head):  # one plan serves them all
                self.attempts[place] = replace(self.attempts[place], plan=attempt.plan)
        self.save()


_STORED = TypeAdapter(History)


def is_updated(run: Path) -> bool:
    """Whether `lpt update` made it, and not an experiment file."""
    return (run / HISTORY_FILE).is_file()


def load_plan(run: Path) -> Plan:
    """Of either kind of run."""
    check_is_run(run)
    return History.load(run).current_plan() if is_updated(run) else Plan.read(run / PLAN_FILE)
