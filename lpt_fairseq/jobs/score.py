"""The job that scores one model on its validation sets."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lpt_fairseq.data.stream import open_step
from lpt_fairseq.evaluation.intervals import Values
from lpt_fairseq.evaluation.metrics import CLM, MLM, PERPLEXITY, loss_metric
from lpt_fairseq.jobs.base import id_of, input_job, setting
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here
from lpt_fairseq.jobs.measures_model import MeasuresModel

if TYPE_CHECKING:
    from lpt_fairseq.evaluation.model import ScoredModel


@dataclass(frozen=True, kw_only=True)
class Score(MeasuresModel):
    kind = "score"
    modules = ("lpt_fairseq.evaluation.loss", "lpt_fairseq.evaluation.output_drift")

    length: int = setting()
    corpora: list[str] = input_job([])
    original: str | None = input_job(None)  # the embedder or classifier whose output it is compared with

    @property
    def scored_on(self) -> list[str]:
        return self.corpora

    def scores(self, result: Outcome, data: str | None) -> dict[str, float]:
        return result["by_corpus"][data]

    @property
    def _loss_name(self) -> str:
        return loss_metric(CLM if self.is_decoder else MLM)

    def values_file(self, folder: JobFolder, data: str, metric: str) -> Path:
        name = "losses" if metric == self._loss_name else metric
        return folder.path / f"{name}-{id_of(data)}.npy"

    def opened(self, checkpoint: Path | None = None) -> "ScoredModel":
        model = super().opened(checkpoint)
        model.length = self.length
        return model

    def measure(self, model: "ScoredModel", data: str) -> dict[str, Values]:
        from lpt_fairseq.evaluation.loss import document_losses
        from lpt_fairseq.evaluation.output_drift import OutputDrift, first_batches

        step = open_step(folder_here(data).stream)
        measured = {self._loss_name: document_losses(model, step)}
        if self.original:
            drift = OutputDrift(self.opened(folder_here(self.original).weights))
            measured |= drift.measure(model, first_batches(model, step))
        return measured

    def work(self, folder: JobFolder) -> Outcome:
        model = self.opened()
        by_corpus = {}
        for data in self.corpora:
            scores = by_corpus[data] = self.measure_and_keep(model, data, folder)
            if self.is_decoder:
                scores[PERPLEXITY.name] = math.exp(min(scores[self._loss_name], 700))  # or it would overflow
        return {"by_corpus": by_corpus}
