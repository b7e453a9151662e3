"""One sweep point's results, looked up by method, step and data set."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from statistics import fmean

from lpt_fairseq.evaluation.metrics import CLM, DRIFT, DRIFTS, OWN_WRITING, Metric, loss_metric
from lpt_fairseq.report.estimate import Estimate, Seeds
from lpt_fairseq.report.measures import Measure, forgetting
from lpt_fairseq.runs.records import BASE, Downstream, EvaluatedSet, MethodRole, Result, Variant

ScoreKey = tuple[str, str, str]  # kind, data set, metric


class Scores:
    """Every lookup gives an estimate over the seeds that have finished, or None if none has."""

    def __init__(self, variant: Variant, results: Iterable[Result]) -> None:
        self.variant = variant
        self.continual = [method for method in variant.methods if method.role == "continual"]
        # By method, the step that the model was last trained on, and score.
        self._values: dict[tuple[str, str, ScoreKey], dict[Seeds, float]] = defaultdict(dict)
        # Each method's seeds, in order of appearance.
        self._seeds: dict[str, list[Seeds]] = defaultdict(list)
        for row in results:
            if row.variant != variant.name:
                continue
            method = BASE if row.after == BASE else row.method  # all methods share the starting model
            key = (row.kind, row.dataset, row.metric)
            seeds = (row.pretrain_seed, row.finetune_seed)
            self._values[method, row.after, key][seeds] = row.value
            if seeds not in self._seeds[method]:
                self._seeds[method].append(seeds)

        self.steps = [*variant.earlier_steps, *variant.steps]
        # Forgetting and the final loss leave out deleted steps, which the last model can't be scored on.
        kept_steps = [step for step in self.steps[:-1] if step not in variant.forgotten]
        self.measured_steps = kept_steps + self.steps[-1:]
        scored_models = {after for _, after, _ in self._values}
        # For these steps of an earlier run, the starting model's scores stand in.
        self._unscored_earlier_steps = {step for step in variant.earlier_steps if step not in scored_models}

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
        return BASE if step in self._unscored_earlier_steps else step

    def models_scored_on(self, corpus: str, steps: Sequence[str]) -> list[str]:
        """The models after these steps, less those that came after the corpus was deleted."""
        models = [self.model_after(step) for step in steps]
        if corpus not in self.variant.forgotten:
            return models
        scored = {after for _, after, key in self._values if key == self._key(corpus)}
        return [model for model in models if model in scored]

    @property
    def loss_name(self) -> str:
        return "Causal-LM loss" if self.variant.objective == CLM else "Masked-LM loss"

    def _key(self, corpus: str, metric: str | None = None) -> ScoreKey:
        objective = self.variant.objective
        return objective, corpus, metric or loss_metric(objective)

    def loss(self, method: MethodRole, after: str, corpus: str, metric: str | None = None) -> Estimate | None:
        """On a validation set: the language-model loss, or another `metric`."""
        return Estimate.over(self._values_by_seeds(method, after, self._key(corpus, metric)))

    def evaluated(
        self, method: MethodRole, after: str, evaluated: EvaluatedSet, metric: str
    ) -> Estimate | None:
        return Estimate.over(self._values_by_seeds(method, after, (evaluated.kind, evaluated.name, metric)))

    @property
    def drift_metrics(self) -> list[Metric]:
        """Those that have been measured on the starting model's own writing."""
        keys = {key for _, _, key in self._values}
        return [metric for metric in DRIFTS if (DRIFT.name, OWN_WRITING, metric.name) in keys]

    def drift(self, method: MethodRole, after: str, metric: Metric) -> Estimate | None:
        return Estimate.over(self._values_by_seeds(method, after, (DRIFT.name, OWN_WRITING, metric.name)))

    def downstream(self, method: MethodRole, after: str, task: Downstream) -> Estimate | None:
        return Estimate.over(self._values_by_seeds(method, after, (task.kind, task.name, task.metric)))

    def loss_measure(self, method: MethodRole, measure: Measure, steps: Sequence[str]) -> Estimate | None:
        """One of `measures`, such as forgetting, of the method's language-model losses."""

        def loss(seeds: Seeds, after: str, step: str) -> float:
            return self._value(method, after, self._key(step), seeds)

        return self._measure_over_seeds(method, measure, loss, steps)

    def downstream_forgetting(self, method: MethodRole, tasks: list[Downstream]) -> Estimate | None:
        """In points of the tasks' metrics. Tasks that share a step are averaged first."""
        task_steps = {task.step for task in tasks}
        steps = [step for step in self.steps[:-1] if step in task_steps]
        steps.append(self.steps[-1])

        def negated_score(seeds: Seeds, after: str, step: str) -> float:
            keys = [(task.kind, task.name, task.metric) for task in tasks if task.step == step]
            return -fmean(self._value(method, after, key, seeds) for key in keys)

        return self._measure_over_seeds(method, forgetting, negated_score, steps)

    def _values_by_seeds(self, method: MethodRole, after: str, key: ScoreKey) -> dict[Seeds, float]:
        if method.role == "base" or self.model_after(after) == BASE:
            return self._values.get((BASE, BASE, key), {})
        return self._values.get((method.name, after, key), {})

    def _value(self, method: MethodRole, after: str, key: ScoreKey, seeds: Seeds) -> float:
        """Raises KeyError if these seeds have no such score yet."""
        values = self._values_by_seeds(method, after, key)
        if seeds in values:
            return values[seeds]
        # A model from before this run serves every pretraining seed.
        _, finetune_seed = seeds
        shared = [value for (_, seed), value in values.items() if seed == finetune_seed]
        if after not in self.variant.steps and len(shared) == 1:
            return shared[0]
        raise KeyError(seeds)

    def _measure_over_seeds(
        self,
        method: MethodRole,
        measure: Measure,
        loss: Callable[[Seeds, str, str], float],
        steps: Sequence[str],
    ) -> Estimate | None:
        """Measure within each seed, so that differences are paired. Unfinished seeds drop out."""
        name = BASE if method.role == "base" else method.name
        values = {}
        for seeds in self._seeds.get(name, []):
            with suppress(KeyError):
                values[seeds] = measure(partial(loss, seeds), steps)
        return Estimate.over(values)
