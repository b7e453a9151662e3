"""The job that fine-tunes one model on one labelled set, with one seed."""

from lpt_fairseq.experiment import commands, logs
from lpt_fairseq.experiment.jobs import Job, JobFolder, Outcome
from lpt_fairseq.tasks.downstream import finetune as downstream


def finetune(job: Job, folder: JobFolder) -> Outcome:
    commands.write_command(folder, commands.finetune_command(job))
    paths, arguments = commands.finetune_arguments(job)
    chosen = downstream.finetune(*paths, **arguments, keep_weights=job.settings.get("keep_weights", False))
    tokens = logs.tokens_trained(folder.log)
    return {"scores": chosen["test"], "dev": chosen["dev"], "epoch": chosen["epoch"], "tokens": tokens}
