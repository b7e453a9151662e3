"""RUN/updates.json: every step that `lpt update` has tried, with its settings and its verdict."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lpt_fairseq.errors import LptError
from lpt_fairseq.files import read_json, write_json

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
    judges_digest: str | None = None  # of the `evaluate` corpora that it was prepared for
    keep: list[str] | None = None  # what its --forget spares


@dataclass
class Ledger:
    accepted: list[Attempt] = field(default_factory=list)
    rejected: list[Attempt] = field(default_factory=list)
    unconcluded: bool = False  # the last accepted step still awaits its export, or the deletion of its text
    consuming_in: list[str] = field(default_factory=list)  # the folders in which files are being deleted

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
            self.unconcluded = True
        else:
            self.rejected = [*(each for each in self.rejected if each != attempt), attempt]
