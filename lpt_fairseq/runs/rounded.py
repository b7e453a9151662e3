"""The scores of a model whose weights an export rounds to half precision.

A small step moves many weights by less than that rounding does, so the model is measured again.
"""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.files import replacing, working_in
from lpt_fairseq.jobs.base import id_of
from lpt_fairseq.jobs.folder import JobFolder
from lpt_fairseq.jobs.measures_model import MeasuresModel
from lpt_fairseq.runs.evidence import Evidence
from lpt_fairseq.runs.plan import Plan
from lpt_fairseq.runs.verdict import Verdict

if TYPE_CHECKING:
    from lpt_fairseq.evaluation.model import ScoredModel


class RoundedEvidence(Evidence):
    """A run's evidence, with `model` rounded to `dtype`. The new scores are stored beside the exact ones."""

    def __init__(self, run: Path, plan: Plan, variant: str, model: str, dtype: str) -> None:
        super().__init__(run.absolute(), plan, variant, may_compute=False)
        self.model, self.dtype = model, dtype
        self._by_set: dict[str, dict[str, Values] | None] = {}

    def means(self, model: str, data: str) -> dict[str, float] | None:
        if model != self.model:
            return super().means(model, data)
        measured = self._measured(data)
        if measured is None:
            return None
        return {metric: values.mean for metric, values in measured.items()}

    def values(self, model: str, data: str, metric: str) -> Values | None:
        if model != self.model:
            return super().values(model, data, metric)
        return (self._measured(data) or {}).get(metric)

    def acceptance_of(self, model: str) -> Verdict | None:
        return None if model == self.model else super().acceptance_of(model)

    def _measured(self, data: str) -> dict[str, Values] | None:
        """By metric. None for a set that the exact model was not scored on, or that is gone."""
        if data not in self._by_set:
            was_scored = super().means(self.model, data) is not None
            self._by_set[data] = self._load_or_measure(data) if was_scored else None
        return self._by_set[data]

    def _load_or_measure(self, data: str) -> dict[str, Values] | None:
        scorer = self.jobs.get(self.scorer(self.model, data), MeasuresModel)
        stored = self.jobs.folder(scorer.name).path / f"{self.dtype}-{id_of(data)}"
        if stored.exists():
            return {path.stem: Values.load(path) for path in stored.glob("*.npy")}
        if self.is_deleted(data):
            return None

        model = scorer.opened(self._rounded.checkpoint)
        model.backbone = self._rounded.backbone
        with working_in(self.jobs.run):
            measured = scorer.measure(model, data)
        with suppress(OSError), replacing(stored) as partial:  # a run may be read-only
            partial.mkdir()
            for metric, values in measured.items():
                values.save(partial / f"{metric}.npy")
        return measured

    @cached_property
    def _rounded(self) -> "ScoredModel":
        from lpt_fairseq.evaluation.model import ScoredModel
        from lpt_fairseq.models.io.rounding import round_as_exported

        model = ScoredModel(JobFolder(self.jobs.run, self.model).weights)
        round_as_exported(model.backbone, self.dtype)
        return model
