"""The job that scores one model on its validation sets."""

import math
from dataclasses import dataclass
from pathlib import Path

from lpt_fairseq.data.stream import open_step
from lpt_fairseq.jobs.base import Phase, input_job, input_jobs, key_of, setting
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here
from lpt_fairseq.jobs.runs_model import RunsModel
from lpt_fairseq.report.records import CLM_LOSS, MLM_LOSS, OUTPUT_DRIFT, PERPLEXITY


@dataclass(frozen=True, kw_only=True)
class Score(RunsModel):
    """The first set is stored apart from the others, because the first release's jobs had only one."""

    kind = "score"
    phase = Phase.PRETRAINING
    slurm_group = "score"
    modules = ("lpt_fairseq.tasks.scoring",)
    failure_is_tolerated = True

    length: int = setting()
    model: str = input_job()
    data: str = input_job()
    more_data: list[str] = input_jobs("more")
    original: str | None = input_job(None)  # the embedder or classifier whose output it is compared with

    @property
    def starting_model(self) -> str:
        return self.model

    @property
    def scored_on(self) -> list[str]:
        return [self.data, *self.more_data]

    def scores(self, result: Outcome, data: str | None) -> dict[str, float]:
        return result["scores"] if data in (None, self.data) else result["more_scores"][data]

    def work(self, folder: JobFolder) -> Outcome:
        from lpt_fairseq.tasks.scoring import Scorer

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
        return {"scores": by_set.pop(self.data), "more_scores": by_set}

    def _metrics(self, loss: float) -> dict[str, float]:
        if self.is_decoder:
            return {CLM_LOSS: loss, PERPLEXITY: math.exp(min(loss, 700))}  # beyond that it overflows
        return {MLM_LOSS: loss}


def losses_file(folder: JobFolder, data: str) -> Path:
    """Each document's loss on one set. The first release didn't write these."""
    return folder.path / f"losses-{key_of(data)}.npy"
