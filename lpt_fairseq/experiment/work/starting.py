"""The jobs that make the starting model."""

from lpt_fairseq.experiment.commands import input_folder
from lpt_fairseq.experiment.jobs import Job, JobFolder, Outcome
from lpt_fairseq.models.convert import importing, scratch
from lpt_fairseq.models.description import Sizes


def import_model(job: Job, folder: JobFolder) -> Outcome:
    importing.import_model(job.extras["path"], folder.model)
    return {}


def new_model(job: Job, folder: JobFolder) -> Outcome:
    sizes = Sizes(**job.settings.get("sizes", {}))
    scratch.new_model(folder.model, sizes, input_folder(job, "tokenizer").model, job.settings["seed"])
    return {}
