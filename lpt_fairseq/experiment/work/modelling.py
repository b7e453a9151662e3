"""The jobs that make or use a model."""

import os
from pathlib import Path

import torch

from lpt_fairseq.data.examples import count_examples
from lpt_fairseq.data.stream import open_step
from lpt_fairseq.experiment import commands, logs
from lpt_fairseq.experiment.commands import input_folder
from lpt_fairseq.experiment.jobs import Job, JobFolder, size_of
from lpt_fairseq.experiment.work.preparation import Result, training_step
from lpt_fairseq.files import remove, replacing
from lpt_fairseq.models.checkpoint import read_checkpoint, write_model_folder
from lpt_fairseq.models.convert import importing, scratch
from lpt_fairseq.models.description import Sizes
from lpt_fairseq.report.records import MLM_LOSS
from lpt_fairseq.tasks import scoring, training
from lpt_fairseq.tasks.downstream import finetune as downstream


def import_model(job: Job, folder: JobFolder) -> Result:
    importing.import_model(job.extras.get("path") or job.settings["hub"], folder.model)
    return {}


def new_model(job: Job, folder: JobFolder) -> Result:
    sizes = Sizes(**job.settings.get("sizes", {}))
    scratch.new_model(folder.model, sizes, input_folder(job, "tokenizer").model, job.settings["seed"])
    return {}


def train(job: Job, folder: JobFolder) -> Result:
    """Runs on every rank. The first then keeps the weights and drops the rest."""
    is_first, ranks = os.environ.get("RANK", "0") == "0", int(os.environ.get("WORLD_SIZE", "1"))
    step = training_step(job)
    updates = commands.stream_updates(
        job, count_examples(step, commands.train_options(job)["tokens_per_sample"])
    )
    if not folder.model.exists():  # or else the last attempt was stopped while clearing up
        argv = commands.train_argv(job, updates, ranks, step.examples if "data_bin" in job.extras else None)
        if is_first:
            _write_command(folder, argv)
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
        "unchanged": _unchanged(input_folder(job, "model").weights, folder.weights),
        "needed_bytes": size_of(folder.model),
    }


def _unchanged(start: Path, end: Path) -> bool:
    """Whether training left the model as it was. A new adapter does nothing until its output layer moves."""
    before, after = read_checkpoint(start)[1], read_checkpoint(end)[1]
    return all(
        torch.equal(weight, before[name].to(weight.dtype))
        if name in before
        else ".up." not in name or not weight.any()
        for name, weight in after.items()
    )


def score(job: Job, folder: JobFolder) -> Result:
    step = open_step(input_folder(job, "data").stream)
    return {
        "scores": {
            MLM_LOSS: scoring.mlm_loss(input_folder(job, "model").weights, step, job.settings["length"])
        }
    }


def finetune(job: Job, folder: JobFolder) -> Result:
    _write_command(folder, commands.finetune_command(job))
    paths, arguments = commands.finetune_arguments(job)
    scores = downstream.finetune(*paths, **arguments, keep_weights=job.settings.get("keep_weights", False))
    return {
        "scores": scores["test"],
        "dev": scores["dev"],
        "epoch": scores["epoch"],
        "tokens": logs.tokens_trained(folder.log),
    }


def _write_command(folder: JobFolder, argv: list[str]) -> None:
    with replacing(folder.command) as partial:
        partial.write_text(
            f'#!/bin/sh\ncd "$(dirname "$0")/../.." &&\n{commands.as_shell(argv)}\n', encoding="utf-8"
        )
