"""One sweep point's results, looked up by method, step and data set."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from statistics import fmean

from lpt_fairseq.report.estimate import Estimate, Seeds
from lpt_fairseq.report.measures import Measure, forgetting
from lpt_fairseq.report.records import BASE, MLM, MLM_LOSS, Downstream, MethodRole, Result, Variant

Score = tuple[str, str, str]  # kind, data set, metric


class Scores:
    """Every lookup gives an estimate over the seeds that have finished, or None if none has."""

    def __init__(self, variant: Variant, results: Iterable[Result]) -> None:
        self.variant = variant
        self.continual = [method for method in variant.methods if method.role == "continual"]
        self._values: dict[tuple[str, str, Score], dict[Seeds, float]] = defaultdict(dict)
        self._seeds: dict[str, dict[Seeds, None]] = defaultdict(dict)  # in order of appearance
        for row in results:
            if row.variant != variant.name:
                continue
            method, seed = (BASE if row.after == BASE else row.method), row.pretrain_seed
            score = (row.kind, row.dataset, row.metric)
            self._values[method, row.after, score][seed, row.finetune_seed] = row.value
            self._seeds[method][seed, row.finetune_seed] = None

        self.steps = [*variant.earlier_steps, *variant.steps]
        # Measures of the last model leave out the steps that it can't be scored on.
        self.measured = [step for step in self.steps[:-1] if step not in variant.forgotten] + self.steps[-1:]
        scored = {after for _, after, _ in self._values}
        # A step of an earlier run that left no scores here is stood for by the starting model.
        self._inherited = {step for step in variant.earlier_steps if step not in scored}

    @property
    def methods(self) -> list[MethodRole]:
        """In the paper's order. The starting model is shown whenever it was scored."""
        methods = self.variant.methods
        if BASE in self._seeds and not any(method.role == "base" for method in methods):
            methods = [MethodRole(BASE, "base"), *methods]
        order = ["base", "continual", "task_specific"]
        return sorted(methods, key=lambda method: order.index(method.role))

    def model_after(self, step: str) -> str:
        """The name under which the model at the end of `step` was scored."""
        return BASE if step in self._inherited else step

    def models_scored_on(self, corpus: str, steps: Sequence[str]) -> list[str]:
        """The models after these steps, less those that came after the corpus was deleted."""
        models = [self.model_after(step) for step in steps]
        if corpus not in self.variant.forgotten:
            return models
        scored = {after for _, after, score in self._values if score == (MLM, corpus, MLM_LOSS)}
        return [model for model in models if model in scored]

    def mlm_loss(self, method: MethodRole, after: str, corpus: str) -> Estimate | None:
        return Estimate.over(self._find(method, after, (MLM, corpus, MLM_LOSS)))

    def downstream(self, method: MethodRole, after: str, task: Downstream) -> Estimate | None:
        return Estimate.over(self._find(method, after, (task.kind, task.name, task.metric)))

    def mlm_measure(self, method: MethodRole, measure: Measure, steps: Sequence[str]) -> Estimate | None:
        def loss(seeds: Seeds, after: str, step: str) -> float:
            return self._value(method, after, (MLM, step, MLM_LOSS), seeds)

        return self._over_seeds(method, lambda seeds: measure(partial(loss, seeds), steps))

    def downstream_forgetting(self, method: MethodRole, tasks: list[Downstream]) -> Estimate | None:
        """In points of the tasks' metrics. Tasks that share a step are averaged first."""
        steps = [step for step in self.steps[:-1] if any(task.step == step for task in tasks)]

        def loss(seeds: Seeds, after: str, step: str) -> float:
            own = [(task.kind, task.name, task.metric) for task in tasks if task.step == step]
            return -fmean(self._value(method, after, score, seeds) for score in own)

        return self._over_seeds(
            method, lambda seeds: forgetting(partial(loss, seeds), [*steps, self.steps[-1]])
        )

    def _find(self, method: MethodRole, after: str, score: Score) -> dict[Seeds, float]:
        if method.role == "base" or self.model_after(after) == BASE:
            return self._values.get((BASE, BASE, score), {})
        return self._values.get((method.name, after, score), {})

    def _value(self, method: MethodRole, after: str, score: Score, seeds: Seeds) -> float:
        values = self._find(method, after, score)
        if seeds in values:
            return values[seeds]
        # A model from before this run serves every pretraining seed.
        shared = [value for (_, seed), value in values.items() if seed == seeds[1]]
        if after not in self.variant.steps and len(shared) == 1:
            return shared[0]
        raise KeyError(seeds)

    def _over_seeds(self, method: MethodRole, compute: Callable[[Seeds], float]) -> Estimate | None:
        """Compute within each seed, so that differences are paired. Unfinished seeds drop out."""
        values = {}
        for seeds in self._seeds.get(BASE if method.role == "base" else method.name, {}):
            with suppress(KeyError):
                values[seeds] = compute(seeds)
        return Estimate.over(values)
