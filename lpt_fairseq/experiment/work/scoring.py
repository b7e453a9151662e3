"""The job that scores one model on one validation set."""

from lpt_fairseq.data.stream import open_step
from lpt_fairseq.experiment.commands import input_folder
from lpt_fairseq.experiment.jobs import Job, JobFolder, Outcome
from lpt_fairseq.report.records import MLM_LOSS
from lpt_fairseq.tasks.scoring import mlm_loss


def score(job: Job, folder: JobFolder) -> Outcome:
    weights, step = input_folder(job, "model").weights, open_step(input_folder(job, "data").stream)
    return {"scores": {MLM_LOSS: mlm_loss(weights, step, job.settings["length"])}}
