"""The scores of a run's models, looked up by job. Imports torch only to compute one that the run lacks."""

from collections import defaultdict
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from lpt_fairseq.data.stream import open_step
from lpt_fairseq.evaluation.intervals import DocumentLosses
from lpt_fairseq.evaluation.metrics import OBJECTIVES, OUTPUT_DRIFT, loss_metric
from lpt_fairseq.jobs.base import JobSet
from lpt_fairseq.jobs.folder import VALIDATION, Outcome
from lpt_fairseq.jobs.score import Score, losses_file
from lpt_fairseq.runs.history import History
from lpt_fairseq.runs.plan import Plan, PlannedResult
from lpt_fairseq.runs.verdict import Verdict

if TYPE_CHECKING:
    from lpt_fairseq.evaluation.scorer import Scorer


class Evidence:
    """At one point of the sweep. Models and corpora are given by the names of their jobs."""

    def __init__(self, run: Path, plan: Plan, variant: str, may_compute: bool) -> None:
        self.plan, self.jobs = plan, JobSet(run, plan.jobs)
        self.variant = next(each for each in plan.variants if each.name == variant)
        self.may_compute = may_compute
        self._accepted = {attempt.job: attempt.verdict for attempt in History.load(run).accepted}
        self._validated: dict[tuple[str | None, str], PlannedResult] = {}  # by model and corpus
        self._finetuned: dict[tuple[str | None, str], list[PlannedResult]] = defaultdict(list)
        for planned in plan.scores:
            if planned.variant != variant:
                continue
            job = plan.jobs[planned.job]
            if planned.kind in OBJECTIVES:
                self._validated[job.starting_model, str(planned.data)] = planned
            else:
                self._finetuned[job.starting_model, planned.dataset].append(planned)
        self._result = cache(self._read_result)
        self._scorer = lru_cache(maxsize=2)(self._open_scorer)

    def mean_loss(self, model: str, data: str) -> float | None:
        scores = self._scores(model, data)
        return scores[loss_metric(self._validated[model, data].kind)] if scores else None

    def output_drift(self, model: str, data: str) -> float | None:
        return self._scores(model, data).get(OUTPUT_DRIFT)

    def _scores(self, model: str, data: str) -> dict[str, float]:
        planned = self._validated.get((model, data))
        result = self._result(planned.job) if planned else None
        if planned is None or result is None:
            return {}
        return self.plan.scores_of(planned, result)

    def is_unchanged(self, model: str) -> bool:
        return (self._result(model) or {}).get("unchanged", False)

    def validation_documents(self, data: str) -> int | None:
        folder = self.jobs.folder(data)
        valid = open_step(folder.stream).valid if folder.done else None
        return valid.documents if valid else None

    def acceptance_of(self, model: str) -> Verdict | None:
        return self._accepted.get(model)

    def losses(self, model: str, data: str) -> DocumentLosses | None:
        planned = self._validated.get((model, data))
        if planned and self._result(planned.job):
            stored = losses_file(self.jobs.folder(planned.job), data)
            if stored.exists():
                return DocumentLosses.load(stored)
        if self.may_compute and self.jobs.folder(model).weights.exists() and not self.is_deleted(data):
            return self._scorer(model).losses(open_step(self.jobs.folder(data).stream))
        return None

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

    def _open_scorer(self, model: str) -> "Scorer":
        from lpt_fairseq.evaluation.scorer import Scorer

        any_score = next(iter(self._validated.values()))
        return Scorer(self.jobs.folder(model).weights, self.jobs.get(any_score.job, Score).length)
