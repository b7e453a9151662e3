"""The job that scores one model on one validation set."""

from dataclasses import dataclass

from lpt_fairseq.data.stream import open_step
from lpt_fairseq.jobs.base import Job, Phase, input_job, setting
from lpt_fairseq.jobs.folder import JobFolder, Outcome, folder_here
from lpt_fairseq.report.records import MLM_LOSS


@dataclass(frozen=True, kw_only=True)
class Score(Job):
    kind = "score"
    phase = Phase.PRETRAINING
    slurm_group = "score"
    modules = ("lpt_fairseq.tasks.scoring",)
    failure_is_tolerated = True

    length: int = setting()
    model: str = input_job()
    data: str = input_job()

    @property
    def starting_model(self) -> str:
        return self.model

    @property
    def scored_on(self) -> str:
        return self.data

    def work(self, folder: JobFolder) -> Outcome:
        from lpt_fairseq.tasks.scoring import validation_loss

        step = open_step(folder_here(self.data).stream)
        return {"scores": {MLM_LOSS: validation_loss(folder_here(self.model).weights, step, self.length)}}
