"""The gate: did a step gain on its own text, and keep all else?

Each check compares the step's model with the one before, on the same targets. It fails only if the whole
95% interval of the change is beyond its limit.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from lpt_fairseq.intervals import Interval
from lpt_fairseq.report.records import Downstream
from lpt_fairseq.review.evidence import Evidence
from lpt_fairseq.review.verdict import Check, Kind, Verdict
from lpt_fairseq.runs.plan import Chain, Stage

# The limits that `gate` doesn't set. docs/gate.md has the evidence.
MIN_GAIN = 0.0
MAX_GAIN_SHARE = 0.5  # of the loss before the step
MAX_FORGETTING = 0.25  # of an earlier step
MAX_FORGETTING_OF_UNTRAINED = 1.0  # of an `evaluate` corpus, which no memory or curvature holds
MAX_DROP = 5.0
RUINOUS_GAIN = -0.1
BEYOND_DOUBT = 2.0  # nats past a limit
REPEATS = "the text may repeat itself. If it is sound, raise gate.max_gain"


@dataclass(frozen=True)
class Gate:
    evidence: Evidence
    chain: Chain
    quick: bool = False  # leave out the intervals that can't change the verdict

    def verdict(self, stage: Stage) -> Verdict:
        return Verdict(stage.step, list(self._checks(stage)))

    def ruin(self, stage: Stage) -> Check | None:
        """A step up to this one that made its own text clearly worse, if no later step has mended that."""
        for each in [*self._earlier(stage), stage]:
            before = self.model_before(each)
            checks = (self._gain(each, before, model, RUINOUS_GAIN) for model in (each.model, stage.model))
            if not any(check.passed for check in checks):
                return self._gain(each, before, stage.model, RUINOUS_GAIN)
        return None

    def model_before(self, stage: Stage) -> str:
        earlier = self._earlier(stage)
        return earlier[-1].model if earlier else self.chain.start.model

    def _earlier(self, stage: Stage) -> list[Stage]:
        return self.chain.stages_behind(stage)[:-1]

    def _checks(self, stage: Stage) -> Iterator[Check]:
        before = self.model_before(stage)
        gain = self._gain(stage, before, stage.model, stage.gate.get("min_gain", MIN_GAIN))
        yield gain
        most = stage.gate.get("max_gain", self._largest_likely_gain(before, stage.data))
        if gain.mean is not None and gain.mean > most:
            check = self._on_corpus("memorising", stage.step, stage.data, before, stage.model, most)
            yield check if check.passed else replace(check, note=REPEATS)

        steps = self.chain.start.steps | {each.step: each.data for each in self._earlier(stage)}
        evaluate = {name: data for name, data in self.chain.evaluate.items() if stage.is_judged_on(name)}
        for corpora, default in ((steps, MAX_FORGETTING), (evaluate, MAX_FORGETTING_OF_UNTRAINED)):
            limit = stage.gate.get("max_forgetting", default)
            for name, data in corpora.items():
                yield self._on_corpus("forgetting", name, data, before, stage.model, limit)
        for task in self.evidence.variant.downstream:
            if stage.is_judged_on(task.name):
                yield self._drop(task, stage)

    def _largest_likely_gain(self, before: str, data: str) -> float:
        """A model that has read anything at all gains more only on text that is much the same throughout."""
        loss = self.evidence.mean_loss(before, data)
        if loss is None or self.evidence.plan.jobs[before].is_untrained:
            return math.inf
        return round(MAX_GAIN_SHARE * loss, 2)

    def _gain(self, stage: Stage, before: str, after: str, limit: float) -> Check:
        return self._on_corpus("gain", stage.step, stage.data, before, after, limit)

    def _on_corpus(self, kind: Kind, name: str, data: str, before: str, after: str, limit: float) -> Check:
        is_fall = kind in ("gain", "memorising")
        old_mean, new_mean = (self.evidence.mean_loss(model, data) for model in (before, after))
        change = None
        if old_mean is not None and new_mean is not None:
            change = old_mean - new_mean if is_fall else new_mean - old_mean
            if self.quick and not _is_beyond(kind, change, limit):
                return Check(kind, name, limit, mean=change)

        old, new = (self.evidence.losses(model, data) for model in (before, after))
        if old is not None and new is not None:
            rise = (new - old).interval()
            return _judged(kind, name, -rise if is_fall else rise, limit)
        if change is not None:
            return replace(_judged(kind, name, Interval(change), limit), note="only the mean was kept")
        lost = "its validation set" if self.evidence.is_deleted(data) else "a model or its score"
        return Check(kind, name, limit, note=f"can't be judged, since {lost} is gone")

    def _drop(self, task: Downstream, stage: Stage) -> Check:
        """From the latest earlier model that was fine-tuned on the task."""
        limit = stage.gate.get("max_drop", MAX_DROP)
        new = self.evidence.downstream(stage.model, task.name, task.metric)
        if not new:
            return Check(
                "drop", task.name, limit, note="can't be judged, since this model isn't fine-tuned on it"
            )
        for model in reversed([self.chain.start.model, *(each.model for each in self._earlier(stage))]):
            old = self.evidence.downstream(model, task.name, task.metric)
            pairs = [(old[seed], new[seed]) for seed in new if seed in old]
            if pairs:
                return _judged(
                    "drop", task.name, _drop_over(pairs, self.evidence.test_size(task.name)), limit
                )
        note = "can't be judged, since no earlier model is fine-tuned on it: add `base` to the methods"
        return Check("drop", task.name, limit, note=note)


def _drop_over(pairs: list[tuple[float, float]], test_size: int) -> Interval:
    """Over the seeds. With one seed, the scores are taken for shares of the test set."""
    drops = [old - new for old, new in pairs]
    if len(drops) > 1:
        return Interval.around(fmean(drops), stdev(drops) / math.sqrt(len(drops)), len(drops))
    if test_size < 2:
        return Interval(drops[0])
    variance = sum(abs(score) * (100 - abs(score)) for score in pairs[0]) / test_size
    return Interval.around(drops[0], math.sqrt(max(variance, 0)), test_size)


def _is_beyond(kind: Kind, change: float, limit: float) -> bool:
    return change < limit if kind == "gain" else change > limit


def _judged(kind: Kind, name: str, change: Interval, limit: float) -> Check:
    ends_beyond = [_is_beyond(kind, end, limit) for end in (change.low, change.high) if end is not None]
    # An interval widens with the damage, so on a few documents it would never show a wrecked model.
    if kind != "drop" and _is_beyond(kind, change.mean, limit) and abs(change.mean - limit) > BEYOND_DOUBT:
        ends_beyond = [True]
    is_clear = len(set(ends_beyond)) == 1
    note = "" if is_clear else "too little data to tell"
    failed = is_clear and all(ends_beyond)
    return Check(kind, name, limit, not failed, change.mean, change.low, change.high, note)
