"""What the gate says of a step."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from lpt_fairseq.evaluation.intervals import Interval
from lpt_fairseq.evaluation.metrics import LOSS, OUTPUT_DRIFT, TEST_SCORE, Metric

Kind = Literal["gain", "memorising", "forgetting", "drift", "drop"]
_METRICS = {"drop": TEST_SCORE, "drift": OUTPUT_DRIFT}  # by kind; the others are of the loss


@dataclass(frozen=True)
class Check:
    """A change from an earlier model, with its 95% interval. `mean` is None if it could not be measured."""

    kind: Kind
    name: str  # of the corpus or the set
    limit: float  # the least gain, or the most of the others
    passed: bool = True
    mean: float | None = None
    low: float | None = None
    high: float | None = None
    note: str = ""
    model: str = ""  # which of the run's, if several are judged
    against: str = ""  # the earlier model, in words; for a gain, it is the previous one
    metric: Metric | None = None  # for a drift, and for a set that has a `kind`

    @property
    def measured(self) -> Metric:
        return self.metric or _METRICS.get(self.kind, LOSS)

    @property
    def finding(self) -> str:
        subject = f"{self.kind} on {self.name}"
        if self.metric and self.kind != "drift":
            subject += f" ({self.metric.name})"
        if self.mean is None:
            return f"{subject}: {self.note}"
        metric = self.measured
        unit = metric.unit
        if self.against:
            unit += f" from {self.against}"
        change = format(Interval(self.mean, self.low, self.high), f"+.{metric.digits}f")
        bound = "at least" if self.kind == "gain" else "at most"
        note = f"; {self.note}" if self.note else ""
        return f"{subject}: {change} {unit}, {bound} {self.limit:g}{note}"

    def as_json(self) -> dict[str, Any]:
        record = asdict(self) | {"metric": self.metric and self.metric.name}
        if self.metric is None:
            del record["metric"]
        return record

    def __str__(self) -> str:
        outcome = "pass" if self.passed else "FAIL"
        if self.passed and self.mean is None:
            outcome = "skip"
        model = f"{self.model}: " if self.model else ""
        return f"{outcome}  {model}{self.finding}"


@dataclass(frozen=True, repr=False)
class Verdict:
    step: str
    checks: list[Check]
    notes: tuple[str, ...] = ()
    moved_back: float = 0  # the share of the way to the previous model, if the step was mended

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def headline(self) -> str:
        """The first check that failed, or else the gain."""
        return [*self.failures, *self.checks][0].finding

    def as_json(self) -> dict[str, Any]:
        checks = [check.as_json() for check in self.checks]
        return {
            "step": self.step,
            "passed": self.passed,
            "moved_back": self.moved_back,
            "checks": checks,
            "notes": list(self.notes),
        }

    def __repr__(self) -> str:
        if not self.checks:  # an update that found nothing new
            return "\n".join(self.notes)
        outcome = f"The step {self.step} {'passed' if self.passed else 'failed'} the gate."
        if self.moved_back:
            outcome += (
                f" As trained it missed a limit, so it was moved {self.moved_back:.0%} of the way back."
            )
        return "\n".join([*map(str, self.checks), outcome, *self.notes])
