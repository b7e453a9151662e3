"""The last step of an updated run, for a reviewer: its verdict, and what it learned, kept and drifted from.

Every change and limit is the verdict's own. The run's scores add the figures around them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from lpt_fairseq.evaluation.intervals import Interval, Values
from lpt_fairseq.evaluation.metrics import ACCURACY, DRIFTS, LOSS, Metric
from lpt_fairseq.jobs.evaluate import shown_items
from lpt_fairseq.report.chart import Chart, Point
from lpt_fairseq.runs.evidence import Evidence
from lpt_fairseq.runs.gate import Bound, Gate
from lpt_fairseq.runs.history import History
from lpt_fairseq.runs.verdict import Check, Verdict

LISTED_ITEMS = 50  # of one set, in each direction
ITEM_CHARACTERS = 600
LEARNING = ("gain", "memorising")  # kinds of check


@dataclass(frozen=True)
class Measure:
    """One check, with the two figures that it compares."""

    check: Check
    before: float | None = None
    after: float | None = None
    chart: Chart | None = None

    @property
    def metric(self) -> Metric:
        return self.check.measured

    @property
    def _rises_with_the_check(self) -> bool:
        """A check counts what was gained or what was lost. The page shows how the metric itself moved."""
        return self.metric.higher_is_better == (self.check.kind in LEARNING)

    @property
    def change(self) -> Interval | None:
        check = self.check
        if check.mean is None:
            return None
        change = Interval(check.mean, check.low, check.high)
        return change if self._rises_with_the_check else -change

    @property
    def allowed_change(self) -> float:
        return self.check.limit if self._rises_with_the_check else -self.check.limit

    @property
    def is_limited_from_above(self) -> bool:
        return self._rises_with_the_check != (self.check.kind == "gain")

    @property
    def is_clear(self) -> bool:
        """Whether its interval leaves out 0."""
        return (
            self.check.low is not None
            and self.check.high is not None
            and self.check.low * self.check.high > 0
        )


@dataclass(frozen=True)
class Finding:
    """The checks on one set. A failed one comes first."""

    title: str
    against: str
    measures: list[Measure]

    @property
    def passed(self) -> bool:
        return self.measures[0].check.passed


@dataclass(frozen=True)
class TurnedItem:
    prompt: str
    answer: str
    before: str  # what each model gave, if the evaluator says
    after: str


@dataclass(frozen=True)
class Turned:
    """The items of one set that went from right to wrong, or the other way."""

    name: str
    against: str
    is_for_the_better: bool
    count: int
    total: int
    items: list[TurnedItem]  # the first few


@dataclass(frozen=True)
class Review:
    step: str
    state: str  # "accepted", "rejected" or "unfinished"
    sentences: list[str]
    learned: list[Finding]
    kept: list[Finding]
    drifted: list[Finding]
    turned: list[Turned]
    earlier: list[tuple[str, str, str]]  # the other attempts, each with its step, state and main finding

    @property
    def headline(self) -> str:
        return f"The step {self.step} is {self.state}."


def review_of(run: Path) -> Review:
    history = History.load(run)
    plan = history.current_plan()
    attempt = history.on_trial or history.last_accepted
    assert attempt is not None
    earlier = [
        (other.step, _state(history, place), other.verdict.headline)
        for place, other in enumerate(history.attempts)
        if other is not attempt and other.verdict
    ]
    last_good = (
        f"the model after {history.last_accepted.step}" if history.last_accepted else "its starting model"
    )
    if attempt.verdict is None:
        sentences = [f"It has no verdict yet. Until it has one, the run keeps {last_good}."]
        return Review(attempt.step, "unfinished", sentences, [], [], [], [], earlier)

    chain = plan.chains[0]
    reviewer = _Reviewer(Gate(Evidence(run, plan, chain.variant, may_compute=False), chain), attempt.verdict)
    learned = reviewer.findings(LEARNING)
    kept, drifted = reviewer.findings(("forgetting", "drop")), reviewer.findings(("drift",))
    sentences = [*_on_failures([*learned, *kept, *drifted]), *_on_learning(learned)]
    if attempt.passed:
        sentences += _on_keeping([*kept, *drifted])
    if attempt.verdict.moved_back:
        share = f"{attempt.verdict.moved_back:.0%}"
        sentences.append(
            f"As trained it missed a limit, so it was moved {share} of the way back, and judged again."
        )
    if not attempt.passed:
        sentences.append(f"The run keeps {last_good}.")
    state = "accepted" if attempt.passed else "rejected"
    turned = sorted(reviewer.turned(), key=lambda listed: listed.is_for_the_better)
    return Review(attempt.step, state, sentences, learned, kept, drifted, turned, earlier)


def _state(history: History, place: int) -> str:
    if not history.attempts[place].passed:
        return "rejected"
    return "accepted" if place in history.path_to(history.head) else "undone"


class _Reviewer:
    def __init__(self, gate: Gate, verdict: Verdict) -> None:
        self.evidence, self.verdict, chain = gate.evidence, verdict, gate.chain
        self.stage = stage = chain.stages[-1]
        self.models = {chain.start.model: "start"} | {step.model: step.step for step in chain.stages}
        self.steps = {*chain.start.steps, *(step.step for step in chain.stages)}
        previous = gate.model_before(stage)
        own_text = Bound("gain", stage.step, stage.data, LOSS, self.evidence.loss, 0, previous, "")
        self.bounds = {(bound.name, bound.metric.name): bound for bound in (own_text, *gate.bounds(stage))}

    def findings(self, kinds: tuple[str, ...]) -> list[Finding]:
        """Failures come first, and then answers before losses."""
        by_set: dict[str, list[Measure]] = defaultdict(list)
        for check in self.verdict.checks:
            if check.kind in kinds:
                by_set[check.name].append(self._measure(check))
        findings = []
        for measures in by_set.values():
            measures.sort(key=lambda measure: measure.check.passed)
            check = measures[0].check
            findings.append(Finding(self._title(check), check.against or "the model before", measures))
        return sorted(findings, key=lambda finding: (finding.passed, finding.measures[0].metric == LOSS))

    def _title(self, check: Check) -> str:
        if check.name in DRIFTS.values():
            return check.name
        if check.name in self.steps:
            return f"the held-out text of {check.name}"
        return check.name

    def _measure(self, check: Check) -> Measure:
        """A downstream set has no bound, and no picture."""
        bound = self.bounds.get((check.name, check.measured.name))
        if bound is None:
            return Measure(check)
        after = self.evidence.mean(self.stage.model, bound.data, bound.stored_as)
        if bound.reference is None:  # a drift
            measure = Measure(check, None, after)
            return replace(measure, chart=Chart.of(list(self._drifts(bound)), check.limit, bound.metric))
        before = self.evidence.mean(bound.reference, bound.data, bound.stored_as)
        measure = Measure(check, before, after)
        if before is None:
            return measure
        limit = None if check.kind == "gain" and check.passed else before + measure.allowed_change
        return replace(measure, chart=Chart.of(list(self._paired(bound, before)), limit, bound.metric))

    def _values(self, model: str | None, bound: Bound) -> Values | None:
        return self.evidence.values(model, bound.data, bound.stored_as) if model else None

    def _drifts(self, bound: Bound) -> Iterator[Point]:
        for place, (model, name) in enumerate(self.models.items()):
            if values := self._values(model, bound):
                yield Point(name, values.interval())
            elif place == 0:
                yield Point(name, Interval(0))

    def _paired(self, bound: Bound, before: float) -> Iterator[Point]:
        """Each model's mean, with the interval of its change from the one that the check counts from."""
        reference = self._values(bound.reference, bound)
        for model, name in self.models.items():
            mean = self.evidence.mean(model, bound.data, bound.stored_as)
            if mean is None:
                continue
            values = self._values(model, bound)
            change = values.rise_from(reference) if values and reference else None
            if change is None or change.low is None or change.high is None:
                yield Point(name, Interval(mean))
            else:
                yield Point(name, Interval(mean, before + change.low, before + change.high))

    def turned(self) -> Iterator[Turned]:
        """By each set's first metric, if that is in points. An item is right if it gets any."""
        for evaluated in self.evidence.variant.sets:
            metric = evaluated.metrics[0]
            bound = self.bounds.get((evaluated.name, metric.name))
            if bound is None or metric.unit != ACCURACY.unit:
                continue
            old, new = self._values(bound.reference, bound), self._values(self.stage.model, bound)
            shown = shown_items(self.evidence.jobs.folder(bound.data))
            if not (old and new and len(shown) == len(old.totals) == len(new.totals)):
                continue
            was_right, is_right = old.totals > 0, new.totals > 0
            for is_for_the_better in (False, True):
                (numbers,) = ((was_right != is_right) & (is_right == is_for_the_better)).nonzero()
                items = [_item(shown[number], old, new, number) for number in numbers[:LISTED_ITEMS]]
                if items:
                    yield Turned(
                        bound.name, bound.against, is_for_the_better, len(numbers), len(shown), items
                    )


def _item(shown: list[str], old: Values, new: Values, number: int) -> TurnedItem:
    prompt, answer = shown
    if len(prompt) > ITEM_CHARACTERS:
        prompt = "…" + prompt[-ITEM_CHARACTERS:]
    before, after = (values.given[number] if values.given else "" for values in (old, new))
    return TurnedItem(prompt, answer[:ITEM_CHARACTERS], before, after)


# In plain words


def _moved(finding: Finding) -> str:
    measure = finding.measures[0]
    metric, change = measure.metric, measure.change
    if change is None:
        return f"{finding.title} could not be judged"
    name, digits = metric.name.replace("_", " "), metric.digits
    if measure.check.kind == "drift":
        return f"the drift on {finding.title} is {change.mean:.{digits}f} {metric.unit}"
    if measure.before is None or measure.after is None:
        return f"the {name} on {finding.title} changed by {change.mean:+.{digits}f} {metric.unit}"
    if measure.before == measure.after:
        return f"the {name} on {finding.title} stayed at {measure.after:.{digits}f} {metric.unit}"
    figures = f"from {measure.before:.{digits}f} to {measure.after:.{digits}f} {metric.unit}"
    return f"the {name} on {finding.title} went {figures}"


def _on_failures(findings: list[Finding]) -> Iterator[str]:
    for finding in findings:
        if not finding.passed:
            yield f"It failed because {_moved(finding)}: {_fault(finding.measures[0].check)}."


def _fault(check: Check) -> str:
    if check.kind == "drift":
        return f"the limit is {check.limit:g}"
    if check.kind in LEARNING and check.metric is None:  # on the step's own text
        return check.note or f"it must fall by {check.limit:g} at least"
    return f"it may get worse by {abs(check.limit):g} at most"


def _on_learning(learned: list[Finding]) -> Iterator[str]:
    for finding in learned:
        measure = finding.measures[0]
        if not finding.passed or measure.check.mean is None:
            continue
        if measure.check.mean == 0:
            yield f"No change: {_moved(finding)}."
        elif not measure.is_clear:
            yield f"No clear change: {_moved(finding)}, which may be luck."
        elif measure.check.mean > 0:
            yield f"It learned: {_moved(finding)}."
        else:
            yield f"A little worse: {_moved(finding)}."


def _on_keeping(findings: list[Finding]) -> Iterator[str]:
    measures = [measure for finding in findings for measure in finding.measures]
    made = sum(measure.check.mean is not None for measure in measures)
    if made == 1:
        yield "The one check on what it knew before is within its limit."
    elif made:
        yield f"All {made} checks on what it knew before are within their limits."
    else:
        yield "Nothing that it knew before was checked."
    if made < len(measures):
        yield f"{len(measures) - made} of the checks could not be made."
