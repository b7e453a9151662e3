"""The job that scores one model on its validation sets."""

import math
from dataclasses import dataclass
from pathlib import Path

from lpt_fairseq.data.stream import open_step
from lpt_fairseq.evaluation.metrics import CLM, MLM, OUTPUT_DRIFT, PERPLEXITY, loss_metric
from lpt_fairseq.jobs.base import Phase, id_of, input_job, setting
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here
from lpt_fairseq.jobs.runs_model import RunsModel


@dataclass(frozen=True, kw_only=True)
class Score(RunsModel):
    kind = "score"
    phase = Phase.PRETRAINING
    slurm_group = "score"
    modules = ("lpt_fairseq.evaluation.loss", "lpt_fairseq.evaluation.drift")
    failure_is_tolerated = True

    length: int = setting()
    model: str = input_job()
    corpora: list[str] = input_job([])
    original: str | None = input_job(None)  # the embedder or classifier whose output it is compared with

    @property
    def starting_model(self) -> str:
        return self.model

    @property
    def scored_on(self) -> list[str]:
        return self.corpora

    def scores(self, result: Outcome, data: str | None) -> dict[str, float]:
        return result["by_corpus"][data]

    @property
    def _loss_name(self) -> str:
        return loss_metric(CLM if self.is_decoder else MLM)

    def values_file(self, folder: JobFolder, data: str, metric: str) -> Path:
        """Only the loss has one."""
        name = "losses" if metric == self._loss_name else metric
        return folder.path / f"{name}-{id_of(data)}.npy"

    def work(self, folder: JobFolder) -> Outcome:
        from lpt_fairseq.evaluation.drift import OutputDrift
        from lpt_fairseq.evaluation.loss import document_losses
        from lpt_fairseq.evaluation.model import ScoredModel

        model = ScoredModel(folder_here(self.model).weights, self.length)
        drift = OutputDrift(ScoredModel(folder_here(self.original).weights)) if self.original else None
        by_corpus = {}
        for data in self.scored_on:
            step = open_step(folder_here(data).stream)
            losses = document_losses(model, step)
            losses.save(self.values_file(folder, data, self._loss_name))
            scores = by_corpus[data] = {self._loss_name: losses.mean}
            if self.is_decoder:
                scores[PERPLEXITY.name] = math.exp(min(losses.mean, 700))  # beyond that it overflows
            if drift:
                scores[OUTPUT_DRIFT.name] = drift.measure(model, step)[OUTPUT_DRIFT.name].mean
        return {"by_corpus": by_corpus}
