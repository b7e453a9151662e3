"""The fairseq-train commands of a run. They are run from the run's folder, and name its files from there."""

import json
import math
import shlex
from pathlib import Path
from typing import Any

from lpt_fairseq.data.replay import total_updates
from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.jobs import Job, JobFolder
from lpt_fairseq.experiment.methods import TERMS
from lpt_fairseq.experiment.options import TRAIN_DEFAULTS, Options
from lpt_fairseq.files import USER_DIR, replacing
from lpt_fairseq.flags import as_flags
from lpt_fairseq.tasks.downstream.command import finetune_argv

HERE = Path()


def input_folder(job: Job, role: str) -> JobFolder:
    return JobFolder(HERE, job.inputs[role])


def train_options(job: Job) -> Options:
    options = {**TRAIN_DEFAULTS, **job.settings.get("options", {})}
    return {"global_batch_size": options["batch_size"], **options}


def stream_updates(job: Job, examples: int) -> int:
    """The updates asked for, or those of one pass over so many examples."""
    return job.settings.get("updates") or max(
        1, math.ceil(examples / train_options(job)["global_batch_size"])
    )


def all_updates(job: Job, updates: int) -> int:
    """With those on the memory, and in joint training on the earlier corpora."""
    updates += sum(job.settings.get("mixed_updates", []))
    return total_updates(updates, job.settings.get("replay_every", 0), job.settings.get("replay_share", 0))


def save_interval(updates: int) -> int:
    return min(500, max(100, updates // 10))


def split_batch(job: Job, ranks: int) -> tuple[int, int]:
    """The micro-batch and update_freq with which so many ranks make up the whole batch."""
    options = train_options(job)
    whole, largest = options["global_batch_size"], options["batch_size"]
    if whole % ranks:
        raise LptError(
            f"A batch of {whole} can't be split over {ranks} ranks. Change train.global_batch_size."
        )
    each = whole // ranks
    micro = max(size for size in range(1, min(largest, each) + 1) if each % size == 0)
    terms = TERMS.keys() & job.settings.get("loss_terms", {})  # a worker hasn't loaded the user's own
    if micro != largest and any(TERMS[name].compares_examples for name in terms):
        raise LptError(
            f"{job.label} compares the examples of a micro-batch, so train.global_batch_size ({whole}) must "
            f"be a multiple of train.batch_size ({largest}) times the ranks ({ranks})."
        )
    return micro, each // micro


def train_argv(job: Job, updates: int, ranks: int, examples: str | None = None) -> list[str]:
    """`updates` are the stream's. `examples` says how a data-bin is cut."""
    settings, total = job.settings, all_updates(job, updates)
    options = train_options(job)
    options["batch_size"], options["update_freq"] = split_batch(job, ranks)
    terms = ",".join(f"{name}={weight}" for name, weight in settings.get("loss_terms", {}).items())
    flags = {
        "user_dir": USER_DIR,
        "task": "lifelong_mlm",
        "time_step": settings["step"],
        "examples": examples,
        "arch": "lifelong_roberta",
        "finetune_from_model": input_folder(job, "model").weights,
        "adapter": settings["step"] if settings.get("adapter") else None,
        "criterion": "lifelong_mlm",
        "loss_terms": terms or None,
        "plugins": ":".join(job.extras.get("plugins", [])) or None,
        "teacher": input_folder(job, "teacher").weights if "teacher" in job.inputs else None,
        "replay_memory": input_folder(job, "memory").memory if "memory" in job.inputs else None,
        "replay_every": settings.get("replay_every"),
        "replay_share": settings.get("replay_share"),
        "mix_with": _mixture(job, updates),
        **options,
        "total_num_update": total if options["lr_scheduler"] == "polynomial_decay" else None,
        "max_update": total,
        "distributed_world_size": 1 if ranks == 1 else None,
        "save_dir": JobFolder(HERE, job.name).checkpoints,
        "save_interval_updates": save_interval(total),
        "keep_interval_updates": None if job.extras["bookkeeping"].get("keep_checkpoints") else 2,
        "save_interval": 1_000_000,  # an epoch's end is no reason to save
        "no_epoch_checkpoints": True,
        "disable_validation": True,
        "log_format": "json",
        "log_interval": min(20, max(1, total // 50)),
        **_bookkeeping(job),
    }
    del flags["global_batch_size"]
    return [job.extras.get("data_bin") or str(input_folder(job, "data").stream), *as_flags(flags)]


def _mixture(job: Job, updates: int) -> str | None:
    """Each earlier corpus gets as many examples as its own step had."""
    counts, entries = job.settings.get("mixed_updates", []), []
    for name, count, data_bin in zip(job.mixed, counts, job.extras.get("mixed_bins", []), strict=True):
        where = data_bin or {"data": str(JobFolder(HERE, name).stream)}
        entries.append({**where, "share": count / (updates + sum(counts))})
    return json.dumps(entries) if entries else None


def finetune_arguments(job: Job) -> tuple[tuple[Path, Path, Path], dict[str, Any]]:
    paths = input_folder(job, "data").data, input_folder(job, "model").weights, JobFolder(HERE, job.name).path
    options = {**job.settings.get("options", {}), **_bookkeeping(job)}
    return paths, {**{key: job.settings[key] for key in ("kind", "metric", "seed")}, "options": options}


def finetune_command(job: Job) -> list[str]:
    paths, arguments = finetune_arguments(job)
    return finetune_argv(*paths, **arguments)


def as_shell(argv: list[str]) -> str:
    return shlex.join(["fairseq-train", *argv])


def write_command(folder: JobFolder, argv: list[str]) -> None:
    with replacing(folder.command) as partial:
        partial.write_text(f'#!/bin/sh\ncd "$(dirname "$0")/../.." &&\n{as_shell(argv)}\n', encoding="utf-8")


def _bookkeeping(job: Job) -> Options:
    options = {key: value for key, value in job.extras["bookkeeping"].items() if key != "keep_checkpoints"}
    if options.get("tensorboard_logdir"):
        options["tensorboard_logdir"] = str(Path(str(options["tensorboard_logdir"])).expanduser() / job.name)
    return options
