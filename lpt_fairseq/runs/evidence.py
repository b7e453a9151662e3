"""The scores of a run's models, looked up by job. Imports torch only to compute one that the run lacks."""

from collections import defaultdict
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from lpt_fairseq.data.stream import open_step
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.metrics import loss_metric
from lpt_fairseq.jobs.base import JobSet
from lpt_fairseq.jobs.folder import VALIDATION, Outcome
from lpt_fairseq.jobs.score import Score
from lpt_fairseq.runs.history import History
from lpt_fairseq.runs.plan import Plan, PlannedResult
from lpt_fairseq.runs.verdict import Verdict

if TYPE_CHECKING:
    from lpt_fairseq.evaluation.model import ScoredModel


class Evidence:
    """At one point of the sweep. Models, corpora and other sets are given by the names of their jobs."""

    def __init__(self, run: Path, plan: Plan, variant: str, may_compute: bool) -> None:
        self.plan, self.jobs = plan, JobSet(run, plan.jobs)
        self.variant = next(each for each in plan.variants if each.name == variant)
        self.loss = loss_metric(self.variant.objective)  # the metric's name
        self.may_compute = may_compute
        self._accepted = {attempt.job: attempt.verdict for attempt in History.load(run).accepted}
        self._scored: dict[tuple[str | None, str], PlannedResult] = {}  # by model and set
        self._finetuned: dict[tuple[str | None, str], list[PlannedResult]] = defaultdict(list)
        for planned in plan.scores:
            if planned.variant != variant:
                continue
            job = plan.jobs[planned.job]
            if planned.data is not None:
                self._scored[job.starting_model, planned.data] = planned
            else:
                self._finetuned[job.starting_model, planned.dataset].append(planned)
        self._result = cache(self._read_result)
        self._opened = lru_cache(maxsize=2)(self._open)

    def means(self, model: str, data: str) -> dict[str, float] | None:
        """By metric."""
        planned = self._scored.get((model, data))
        result = self._result(planned.job) if planned else None
        if planned is None or result is None:
            return None
        return self.plan.scores_of(planned, result)

    def mean(self, model: str, data: str, metric: str) -> float | None:
        return (self.means(model, data) or {}).get(metric)

    def scorer(self, model: str, data: str) -> str:
        return self._scored[model, data].job

    def values(self, model: str, data: str, metric: str) -> Values | None:
        """For each item, as the run has stored them."""
        planned = self._scored.get((model, data))
        if planned is None or self._result(planned.job) is None:
            return None
        stored = self.plan.jobs[planned.job].values_file(self.jobs.folder(planned.job), data, metric)
        return Values.load(stored) if stored and stored.exists() else None

    def mean_loss(self, model: str, data: str) -> float | None:
        return self.mean(model, data, self.loss)

    def losses(self, model: str, data: str) -> Values | None:
        """Stored, or else computed if that is allowed."""
        stored = self.values(model, data, self.loss)
        if stored or not self.may_compute or self.is_deleted(data):
            return stored
        if not self.jobs.folder(model).weights.exists():
            return None
        from lpt_fairseq.evaluation.loss import document_losses

        return document_losses(self._opened(model), open_step(self.jobs.folder(data).stream))

    def is_unchanged(self, model: str) -> bool:
        return (self._result(model) or {}).get("unchanged", False)

    def share_moved_back(self, model: str) -> float:
        return (self._result(model) or {}).get("share", 0)

    def validation_documents(self, data: str) -> int | None:
        folder = self.jobs.folder(data)
        valid = open_step(folder.stream).valid if folder.done else None
        return valid.documents if valid else None

    def item_count(self, data: str) -> int:
        """0 until the set is read."""
        return (self._result(data) or {}).get("items", 0)

    def acceptance_of(self, model: str) -> Verdict | None:
        return self._accepted.get(model)

    def is_deleted(self, data: str) -> bool:
        return VALIDATION in self.jobs.folder(data).forgotten

    def downstream(self, model: str, dataset: str, metric: str) -> dict[int | None, float]:
        """By fine-tuning seed."""
        results = {each.finetune_seed: self._result(each.job) for each in self._finetuned[model, dataset]}
        return {seed: result["scores"][metric] for seed, result in results.items() if result}

    def test_size(self, dataset: str) -> int:
        prepared = self.jobs.folder(self.plan.labelled[self.variant.name][dataset]).result()
        return prepared["summary"]["sizes"]["test"]

    def _read_result(self, job: str) -> Outcome | None:
        folder = self.jobs.folder(job)
        return folder.result() if folder.done else None

    def _open(self, model: str) -> "ScoredModel":
        from lpt_fairseq.evaluation.model import ScoredModel

        any_loss = next(
            planned for planned in self._scored.values() if planned.kind == self.variant.objective
        )
        return ScoredModel(self.jobs.folder(model).weights, self.jobs.get(any_loss.job, Score).length)
