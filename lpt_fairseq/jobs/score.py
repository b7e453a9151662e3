"""The job that scores one model on one validation set."""

import math
from dataclasses import dataclass

from lpt_fairseq.data.stream import open_step
from lpt_fairseq.jobs.base import Phase, input_job, setting
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here
from lpt_fairseq.jobs.runs_model import RunsModel
from lpt_fairseq.report.records import CLM_LOSS, MLM_LOSS, OUTPUT_DRIFT, PERPLEXITY


@dataclass(frozen=True, kw_only=True)
class Score(RunsModel):
    kind = "score"
    phase = Phase.PRETRAINING
    slurm_group = "score"
    modules = ("lpt_fairseq.tasks.scoring",)
    failure_is_tolerated = True

    length: int = setting()
    model: str = input_job()
    data: str = input_job()
    original: str | None = input_job(None)  # the embedder or classifier whose output it is compared with

    @property
    def starting_model(self) -> str:
        return self.model

    @property
    def scored_on(self) -> str:
        return self.data

    def work(self, folder: JobFolder) -> Outcome:
        from lpt_fairseq.tasks.scoring import output_drift, validation_loss

        weights, step = folder_here(self.model).weights, open_step(folder_here(self.data).stream)
        loss = validation_loss(weights, step, self.length)
        scores = {MLM_LOSS: loss}
        if self.is_decoder:
            scores = {CLM_LOSS: loss, PERPLEXITY: math.exp(min(loss, 700))}  # beyond that it overflows
        if self.original:
            scores[OUTPUT_DRIFT] = output_drift(
                weights, folder_here(self.original).weights, step, self.length
            )
        return {"scores": scores}
