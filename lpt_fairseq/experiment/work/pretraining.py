"""The job that trains one method on one time step."""

import os
from dataclasses import replace
from pathlib import Path

from lpt_fairseq.data.examples import count_examples
from lpt_fairseq.data.memory import Memory
from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment import commands, logs
from lpt_fairseq.experiment.jobs import Job, JobFolder, Outcome, size_of
from lpt_fairseq.experiment.methods import TERMS
from lpt_fairseq.experiment.work.preparation import training_step
from lpt_fairseq.files import remove
from lpt_fairseq.models.checkpoint import read_checkpoint, write_model_folder
from lpt_fairseq.plugins import load_plugins
from lpt_fairseq.tasks import training


def train(job: Job, folder: JobFolder) -> Outcome:
    """Runs on every rank. The first then keeps the weights and drops the rest."""
    is_first, ranks = os.environ.get("RANK", "0") == "0", int(os.environ.get("WORLD_SIZE", "1"))
    _check_plugins(job)
    job = _without_empty_memory(job)
    step, length = training_step(job), commands.train_options(job)["tokens_per_sample"]
    updates = job.settings.get("updates") or commands.stream_updates(job, count_examples(step, length))
    if not folder.model.exists():  # or else the last attempt was stopped while clearing up
        argv = commands.train_argv(job, updates, ranks, step.examples if "data_bin" in job.extras else None)
        if is_first:
            commands.write_command(folder, argv)
        training.train(argv)
        if is_first:
            write_model_folder(folder.model, *read_checkpoint(folder.checkpoints / "checkpoint_last.pt"))
    if not is_first:
        return {}
    if not job.extras["bookkeeping"].get("keep_checkpoints"):
        remove(folder.checkpoints)
    return {
        "updates": updates,
        "tokens": logs.tokens_trained(folder.log),
        "curve": logs.loss_curve(folder.log),
        "unchanged": _unchanged(commands.input_folder(job, "model").weights, folder.weights),
        "needed_bytes": size_of(folder.model),
    }


def _check_plugins(job: Job) -> None:
    load_plugins(job.extras.get("plugins", []))
    for name, source in job.settings.get("term_sources", {}).items():
        if name not in TERMS or TERMS[name].source != source:
            raise LptError(f"The plug-in with the term {name} changed after this was planned. Run it again.")


def _without_empty_memory(job: Job) -> Job:
    """`lpt forget` may have left nothing to replay, and the stream must not get the replay's updates."""
    if "memory" not in job.inputs or Memory.read(commands.input_folder(job, "memory").memory):
        return job
    settings = {key: value for key, value in job.settings.items() if not key.startswith("replay_")}
    inputs = {role: name for role, name in job.inputs.items() if role != "memory"}
    return replace(job, settings=settings, inputs=inputs)


def _unchanged(start: Path, end: Path) -> bool:
    """Whether training left the model as it was. A new adapter does nothing until its `up` leaves zero."""
    before, after = read_checkpoint(start)[1], read_checkpoint(end)[1]
    kept = all(
        weight.equal(before[name].to(weight.dtype)) for name, weight in after.items() if name in before
    )
    return kept and not any(after[name].any() for name in after.keys() - before.keys() if ".up." in name)
