"""The job that scores one model on its validation sets."""

import math
from dataclasses import dataclass
from pathlib import Path

from lpt_fairseq.data.stream import open_step
from lpt_fairseq.evaluation.metrics import CLM_LOSS, MLM_LOSS, OUTPUT_DRIFT, PERPLEXITY
from lpt_fairseq.jobs.base import Phase, id_of, input_job, setting
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here
from lpt_fairseq.jobs.runs_model import RunsModel


@dataclass(frozen=True, kw_only=True)
class Score(RunsModel):
    kind = "score"
    phase = Phase.PRETRAINING
    slurm_group = "score"
    modules = ("lpt_fairseq.evaluation.scorer",)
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

    def work(self, folder: JobFolder) -> Outcome:
        from lpt_fairseq.evaluation.scorer import Scorer

        scorer = Scorer(folder_here(self.model).weights, self.length)
        original = Scorer(folder_here(self.original).weights, self.length) if self.original else None
        by_set = {}
        for data in self.scored_on:
            step = open_step(folder_here(data).stream)
            losses = scorer.losses(step)
            losses.save(losses_file(folder, data))
            by_set[data] = self._metrics(losses.mean)
            if original:
                by_set[data][OUTPUT_DRIFT] = scorer.output_drift(original, step)
        return {"by_corpus": by_set}

    def _metrics(self, loss: float) -> dict[str, float]:
        if self.is_decoder:
            return {CLM_LOSS: loss, PERPLEXITY: math.exp(min(loss, 700))}  # beyond that it overflows
        return {MLM_LOSS: loss}


def losses_file(folder: JobFolder, data: str) -> Path:
    """Each document's loss on one set."""
    return folder.path / f"losses-{id_of(data)}.npy"
