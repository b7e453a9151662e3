"""RUN/updates.json: every step that `lpt update` has tried, with its settings and its verdict."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json, write_json
from lpt_fairseq.review.verdict import Verdict
from lpt_fairseq.runs.plan import Plan

FORMAT = 1
FILE = "updates.json"


@dataclass(frozen=True)
class Attempt:
    step: str
    files: list[str]
    settings: dict[str, Any]  # all that the user has set by then, by dotted key
    defaults: dict[str, Any]  # what was chosen for this step in place of the rest
    job: str = ""  # that trained it
    verdict: dict[str, Any] = field(default_factory=dict)


@dataclass
class Ledger:
    accepted: list[Attempt] = field(default_factory=list)
    rejected: list[Attempt] = field(default_factory=list)

    @classmethod
    def load(cls, run: Path) -> "Ledger":
        """An empty one where there is none."""
        if not (run / FILE).exists():
            return cls()
        try:
            return TypeAdapter(cls).validate_python(read_json(run / FILE, FORMAT))
        except ValidationError:
            raise LptError(f"{run / FILE} is damaged. Restore it from a backup.") from None

    def save(self, run: Path) -> None:
        write_json(run / FILE, {"format": FORMAT, **asdict(self)})

    @property
    def settings(self) -> dict[str, Any]:
        """Those that the next step starts with."""
        return self.accepted[-1].settings if self.accepted else {}

    def accepted_as(self, step: str) -> Attempt | None:
        return next((each for each in self.accepted if each.step == step), None)

    def last_rejected_as(self, step: str) -> Attempt | None:
        return next((each for each in reversed(self.rejected) if each.step == step), None)

    def record(self, attempt: Attempt) -> None:
        if attempt.verdict["passed"]:
            self.accepted.append(attempt)
        else:
            self.rejected = [*(each for each in self.rejected if each != attempt), attempt]


def recorded_rejection(run: Path, step: str | None) -> Verdict | None:
    """The verdict on a step that was rejected, once the run has gone on without it."""
    ledger = Ledger.load(run)
    attempt = ledger.last_rejected_as(step or "")
    if attempt is None or any(chain.stage(attempt.step) for chain in Plan.load(run).chains):
        return None
    return Verdict.from_json(attempt.verdict)
