"""What a metric is, and those of our own evaluators."""

import re
from dataclasses import dataclass, replace

from lpt_fairseq.errors import LptError
from lpt_fairseq.evaluation.intervals import Interval, Values


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    higher_is_better: bool
    limit: float | None = None  # by how much the gate lets it get worse. None: it is only reported
    digits: int = 3  # that are shown after the point
    # The standard deviation of one item's change in a sound step. The gate allows a small set that much luck.
    noise: float = 0
    is_share: bool = False  # from 0 to 100

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w+", self.name):
            raise LptError(f"A metric can't be named {self.name!r}. Use letters, digits and _.")

    def interval(self, values: Values) -> Interval:
        return values.interval_of_share() if self.is_share else values.interval()

    def worsening(self, old: Values, new: Values) -> Interval:
        return old.rise_from(new) if self.higher_is_better else new.rise_from(old)

    @property
    def direction(self) -> str:
        return "higher is better" if self.higher_is_better else "lower is better"


# docs/gate.md has the evidence for the limits.
LOSS = Metric("loss", "nats", higher_is_better=False, limit=0.3)
PERPLEXITY = Metric("perplexity", "", higher_is_better=False, digits=1)
DRIFT = Metric("drift", "nats", higher_is_better=False, limit=0.15)
ANSWER_DRIFT = Metric("answer_drift", "nats", higher_is_better=False, limit=0.15)
END_OF_TURN = Metric("end_of_turn", "nats", higher_is_better=False, limit=0.3)
OUTPUT_DRIFT = Metric("output_drift", "of the output's size", higher_is_better=False, limit=0.2)
TEST_SCORE = Metric("test_score", "points", higher_is_better=True, limit=5.0, digits=1)  # such as F1

# docs/evaluators.md has the evidence for these.
ACCURACY = Metric("accuracy", "points", higher_is_better=True, limit=3.0, digits=1, noise=22, is_share=True)
ACCURACY_BY_LENGTH = replace(ACCURACY, name="accuracy_by_length", limit=None)
EXACT_MATCH = replace(ACCURACY, name="exact_match")
ANSWER_LOSS = Metric("answer_loss", "nats", higher_is_better=False, limit=0.5, noise=0.7)
NDCG = Metric("ndcg_at_10", "points", higher_is_better=True, limit=2.0, digits=1, noise=8, is_share=True)

# What is measured on the starting model's own writing, and how a verdict names each.
OWN_WRITING = "its own writing"
DRIFTS = {
    DRIFT: OWN_WRITING,
    ANSWER_DRIFT: "its own answers",
    END_OF_TURN: "the end of its turn",
    OUTPUT_DRIFT: OWN_WRITING,
}

MLM, CLM = OBJECTIVES = "mlm", "clm"  # the `kind` of a validation set's scores


def loss_metric(objective: str) -> str:
    """The name under which a run stores `LOSS`."""
    return f"{objective}_loss"
