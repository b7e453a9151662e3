"""The gate: did a step gain on its own text, and keep all else?

Each check compares the step's model with an earlier one, on the same targets, and goes by the mean change.
Its interval is shown, and decides nothing: a step that may have done harm is not given the benefit of doubt.
On a small set a few items change by luck, so its default limit is wider. No score has a say in that.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean, stdev

from lpt_fairseq.corpora.split import FEWEST_DOCUMENTS
from lpt_fairseq.evaluation.intervals import JUDGING, Interval, Values
from lpt_fairseq.evaluation.metrics import (
    ANSWER_DRIFT,
    DRIFT,
    DRIFTS,
    END_OF_TURN,
    LOSS,
    OUTPUT_DRIFT,
    OWN_WRITING,
    TEST_SCORE,
    Metric,
)
from lpt_fairseq.runs.evidence import Evidence
from lpt_fairseq.runs.plan import Chain, Stage
from lpt_fairseq.runs.records import Downstream, EvaluatedSet
from lpt_fairseq.runs.verdict import Check, Kind, Verdict

# The limits that `gate` doesn't set, besides each metric's own. docs/gate.md has the evidence.
MIN_GAIN = 0.0001
MAX_GAIN_SHARE = 0.5  # of the loss before the step
MAX_FORGETTING = 0.2  # of an earlier step, from its best
RUINOUS_GAIN = -0.1
FALSE_ALARMS = 0.01  # the chance that luck fails a sound step on any of its sets
KEYS_BY_UNIT = {"points": "max_drop", "nats": "max_forgetting"}  # they replace our evaluators' limits too
REPEATS = "the text may repeat itself. If it is sound, raise gate.max_gain"
DRIFT_KEYS = {
    DRIFT: "max_drift",
    ANSWER_DRIFT: "max_drift",
    END_OF_TURN: "max_end_of_turn",
    OUTPUT_DRIFT: "max_output_drift",
}


@dataclass(frozen=True)
class Bound:
    """By how much one metric on one set may get worse."""

    kind: Kind
    name: str  # of the set
    data: str  # its job
    metric: Metric
    stored_as: str  # the metric's name among the run's scores
    limit: float
    reference: str | None  # the model that it counts from. None for a drift, which is a distance already
    against: str  # that model in words
    is_the_steps_own: bool = False  # so its check is shown as a gain


@dataclass(frozen=True)
class Gate:
    evidence: Evidence
    chain: Chain
    quick: bool = False  # leave out the intervals of the checks that pass

    def verdict(self, stage: Stage) -> Verdict:
        """A step that `lpt update` has accepted keeps the verdict that it got then."""
        accepted = self.evidence.acceptance_of(stage.model)
        if accepted:
            return accepted
        checks = list(self._learning(stage))
        checks += [self.check(bound, stage) for bound in self.bounds(stage)]
        checks += [self._drop(task, stage) for task in self.evidence.variant.downstream]
        return Verdict(stage.step, checks, moved_back=self.evidence.share_moved_back(stage.model))

    def ruin(self, stage: Stage) -> Check | None:
        """A step up to this one that made its own text clearly worse, if no later step has mended that."""
        for step in self.chain.stages_behind(stage):
            before = self.model_before(step)
            then = self._change("gain", step.step, step.data, before, step.model, RUINOUS_GAIN)
            if not then.passed:
                now = self._change("gain", step.step, step.data, before, stage.model, RUINOUS_GAIN)
                if not now.passed:
                    return now
        return None

    def model_before(self, stage: Stage) -> str:
        return list(self._models_before(stage))[-1]

    def _earlier(self, stage: Stage) -> list[Stage]:
        return self.chain.stages_behind(stage)[:-1]

    def _models_before(self, stage: Stage) -> dict[str, str]:
        """Oldest first, each with its name in a verdict."""
        earlier = {step.model: f"the model after {step.step}" for step in self._earlier(stage)}
        return {self.chain.start.model: "the starting model", **earlier}

    # Its own text

    def _learning(self, stage: Stage) -> Iterator[Check]:
        before = self.model_before(stage)
        least = stage.gate.get("min_gain", MIN_GAIN)
        gain = self._change("gain", stage.step, stage.data, before, stage.model, least)
        documents = self.evidence.validation_documents(stage.data)
        if self.evidence.is_unchanged(stage.training):
            gain = replace(gain, passed=False, note="no weight has changed. Check train.lr")
        elif documents is not None and documents < FEWEST_DOCUMENTS:
            note = f"it takes {FEWEST_DOCUMENTS} validation documents to tell, and there are {documents}"
            gain = replace(gain, passed=False, note=note)
        yield gain

        most = stage.gate.get("max_gain", self._largest_likely_gain(before, stage.data))
        if gain.mean is not None and gain.mean > most:
            check = self._change("memorising", stage.step, stage.data, before, stage.model, most)
            yield replace(check, note=REPEATS)

    def _largest_likely_gain(self, before: str, data: str) -> float:
        """A model that has read anything at all gains more only on text that is much the same throughout."""
        loss = self.evidence.mean_loss(before, data)
        if loss is None or self.evidence.plan.jobs[before].is_untrained:
            return math.inf
        return round(MAX_GAIN_SHARE * loss, 2)

    # All else

    def bounds(self, stage: Stage) -> Iterator[Bound]:
        steps = self.chain.start.steps | {step.step: step.data for step in self._earlier(stage)}
        evaluate, start = self.chain.evaluate, self.chain.start.model
        for name, data in steps.items():
            yield self._forgetting(name, data, self._best_on(data, stage), stage, MAX_FORGETTING)
        for name, data in evaluate.items():
            yield self._forgetting(name, data, start, stage, _limit(LOSS))
        yield from self._drifts_on_own_writing(stage)
        for name, data in ({stage.step: stage.data} | steps | evaluate).items():
            if self.evidence.mean(stage.model, data, OUTPUT_DRIFT.name) is not None:
                yield _drift(name, data, OUTPUT_DRIFT, stage)
        yield from self._on_sets(stage)

    def check(self, bound: Bound, stage: Stage) -> Check:
        is_halved = stage.mending is not None and (bound.data, bound.stored_as) in stage.mending.chosen_on
        if bound.kind == "forgetting" and bound.reference and not is_halved:
            check = self._change(
                bound.kind, bound.name, bound.data, bound.reference, stage.model, bound.limit
            )
        elif (change := self._worsening(bound, stage.model, is_halved)) is not None:
            check = _judged(bound.kind, bound.name, change, bound.limit)
            if bound.is_the_steps_own:
                check = _judged("gain", bound.name, -change, -bound.limit)
        else:
            passed = not self.evidence.may_compute
            check = Check(bound.kind, bound.name, bound.limit, passed, note="has not been scored")
        if is_halved:
            check = replace(check, note="on the half that didn't choose how far to move back")
        return replace(check, against=bound.against, metric=None if bound.metric is LOSS else bound.metric)

    def _worsening(self, bound: Bound, model: str, is_halved: bool) -> Interval | None:
        def values_of(model: str) -> Values | None:
            values = self.evidence.values(model, bound.data, bound.stored_as)
            if values:
                return values.half(JUDGING) if is_halved else values
            mean = self.evidence.mean(model, bound.data, bound.stored_as)  # its file is lost
            return None if mean is None else Values.of([mean])

        new = values_of(model)
        if new is None or bound.reference is None:
            return new.interval() if new else None
        old = values_of(bound.reference)
        return bound.metric.worsening(old, new) if old else None

    def _best_on(self, data: str, stage: Stage) -> str:
        """Of the earlier models that were scored on a corpus."""
        losses = {model: self.evidence.mean_loss(model, data) for model in self._models_before(stage)}
        scored = {model: loss for model, loss in losses.items() if loss is not None}
        return min(scored, key=scored.__getitem__, default=self.model_before(stage))

    def _forgetting(self, name: str, data: str, reference: str, stage: Stage, default_limit: float) -> Bound:
        limit = stage.gate.get("max_forgetting", default_limit)
        against = self._models_before(stage)[reference]
        return Bound("forgetting", name, data, LOSS, self.evidence.loss, limit, reference, against)

    def _on_sets(self, stage: Stage) -> Iterator[Bound]:
        steps = {*self.chain.start.steps, *(step.step for step in self.chain.stages_behind(stage))}
        sets = [evaluated for evaluated in self.evidence.variant.sets if evaluated.step in {None, *steps}]
        judged = [(evaluated, metric) for evaluated in sets for metric in evaluated.metrics]
        judged = [(evaluated, metric) for evaluated, metric in judged if metric.limit is not None]
        for evaluated, metric in judged:
            reference, items = self._reference(evaluated, stage), self.evidence.item_count(evaluated.data)
            yield Bound(
                "drop",
                evaluated.name,
                evaluated.data,
                metric,
                metric.name,
                _set_limit(metric, items, len(judged), stage),
                reference,
                self._models_before(stage)[reference],
                is_the_steps_own=evaluated.step == stage.step,
            )

    def _reference(self, evaluated: EvaluatedSet, stage: Stage) -> str:
        """An earlier step's set counts from the model after that step, and not from the luckiest since."""
        if evaluated.step == stage.step:
            return self.model_before(stage)
        earlier = self._earlier(stage)
        names = [step.step for step in earlier]
        if evaluated.step not in names:
            return self.chain.start.model
        since = [step.model for step in earlier[names.index(evaluated.step) :]]
        # A set that was added later has no score of a model that was pruned by then.
        return next((model for model in since if self.evidence.means(model, evaluated.data)), since[-1])

    def _drifts_on_own_writing(self, stage: Stage) -> Iterator[Bound]:
        sample = self.chain.start.sample
        if not (sample and stage.has_drift_limit):
            return
        measured = self.evidence.means(stage.model, sample)
        if measured is None:
            yield _drift(OWN_WRITING, sample, DRIFT, stage)
            return
        unlimited = [earlier for earlier in self._earlier(stage) if not earlier.has_drift_limit]
        for metric, name in DRIFTS.items():
            if metric.name not in measured:
                continue
            bound = _drift(name, sample, metric, stage)
            if unlimited:  # what those steps lost is not held against this one
                lost = self.evidence.mean(unlimited[-1].model, sample, metric.name) or 0
                bound = replace(bound, limit=round(bound.limit + max(lost, 0), 3))
            yield bound

    def _drop(self, task: Downstream, stage: Stage) -> Check:
        """From the best of the earlier models that were fine-tuned on the task."""
        limit = stage.gate.get("max_drop", _limit(TEST_SCORE))
        new = self.evidence.downstream(stage.model, task.name, task.metric)
        if not new:
            note = "can't be judged, since this model isn't fine-tuned on it"
            return Check("drop", task.name, limit, note=note)
        drops = {}
        for model, in_words in self._models_before(stage).items():
            old = self.evidence.downstream(model, task.name, task.metric)
            pairs = [(old[seed], new[seed]) for seed in new if seed in old]
            if pairs:
                drops[in_words] = _drop_over(pairs, self.evidence.test_size(task.name))
        if not drops:
            note = "can't be judged, since no earlier model is fine-tuned on it: add `base` to the methods"
            return Check("drop", task.name, limit, note=note)
        best = max(drops, key=lambda model: drops[model].mean)
        return replace(_judged("drop", task.name, drops[best], limit), against=best)

    def _change(self, kind: Kind, name: str, data: str, before: str, after: str, limit: float) -> Check:
        """Of the loss on one corpus: its fall for a gain, and its rise for forgetting."""
        is_fall = kind in ("gain", "memorising")
        old_mean, new_mean = (self.evidence.mean_loss(model, data) for model in (before, after))
        by_means = None
        if old_mean is not None and new_mean is not None:
            rise = Interval(new_mean - old_mean)
            by_means = _judged(kind, name, -rise if is_fall else rise, limit)
            if self.quick and by_means.passed:
                return by_means

        old, new = (self.evidence.losses(model, data) for model in (before, after))
        if old is not None and new is not None:
            rise = LOSS.worsening(old, new)
            return _judged(kind, name, -rise if is_fall else rise, limit)
        if by_means is not None:
            return replace(by_means, note="only the mean was kept")
        if self.evidence.is_deleted(data):  # at the user's wish
            return Check(kind, name, limit, note="can't be judged, since its validation set is gone")
        if self.evidence.may_compute:
            return Check(
                kind, name, limit, False, note="can't be judged, since a model and its score are gone"
            )
        return Check(kind, name, limit, note="has not been scored")


def _limit(metric: Metric) -> float:
    return math.inf if metric.limit is None else metric.limit


def _set_limit(metric: Metric, items: int, checks: int, stage: Stage) -> float:
    """The metric's own, or else as much as luck could cost a sound step on one of so many `checks`."""
    if not metric.noise:
        return _limit(metric)
    if KEYS_BY_UNIT.get(metric.unit) in stage.gate:
        return stage.gate[KEYS_BY_UNIT[metric.unit]]
    luck = NormalDist().inv_cdf(1 - FALSE_ALARMS / checks) * metric.noise / math.sqrt(items or math.inf)
    return max(_limit(metric), round(luck, metric.digits))


def _drift(name: str, data: str, metric: Metric, stage: Stage) -> Bound:
    limit = stage.gate.get(DRIFT_KEYS[metric], _limit(metric))
    return Bound("drift", name, data, metric, metric.name, limit, None, "the starting model")


def _drop_over(pairs: list[tuple[float, float]], test_size: int) -> Interval:
    """Over the seeds. With one seed, the scores are taken for shares of the test set."""
    drops = [old - new for old, new in pairs]
    if len(drops) > 1:
        return Interval.around(fmean(drops), stdev(drops) / math.sqrt(len(drops)), len(drops))
    if test_size < 2:
        return Interval(drops[0])
    variance = sum(abs(score) * (100 - abs(score)) for score in pairs[0]) / test_size
    return Interval.around(drops[0], math.sqrt(max(variance, 0)), test_size)


def _judged(kind: Kind, name: str, change: Interval, limit: float) -> Check:
    """A change that is not a number fails."""
    passed = change.mean >= limit if kind == "gain" else change.mean <= limit
    return Check(kind, name, limit, passed, change.mean, change.low, change.high)
