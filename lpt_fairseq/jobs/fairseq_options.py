"""Which of fairseq's options make a job what it is.

Importing this imports no torch, so that `lpt status` can read a run's jobs.
"""

import math
from functools import cache
from typing import Any, Literal

from lpt_fairseq.errors import LptError
from lpt_fairseq.flags import as_flags

Options = dict[str, Any]
SectionName = Literal["train", "finetune"]

# These change no result, so they are in no key.
BOOKKEEPING = {
    "ddp_backend",
    "gradient_checkpointing",
    "keep_checkpoints",
    "keep_interval_updates",
    "log_interval",
    "num_workers",
    "save_interval_updates",
    "shard",
    "tensorboard_logdir",
    "wandb_project",
}
UNKNOWN_TO_FAIRSEQ = {
    "train": {"global_batch_size", "keep_checkpoints"},
    "finetune": {"seeds", "keep_weights"},
}
# An experiment that sets no others is checked without importing fairseq, which takes seconds.
_CHECKED_WITHOUT_FAIRSEQ = {
    *(
        "batch_size",
        "clip_norm",
        "lr",
        "max_epoch",
        "patience",
        "seed",
        "tokens_per_sample",
        "warmup_updates",
    ),
    *("log_interval", "num_workers", "save_interval_updates", "tensorboard_logdir"),
    *("gradient_checkpointing", "shard"),
}
_KNOWN_GOOD = {"lr_scheduler": "polynomial_decay", "optimizer": "lifelong_adamw", "batch_size_valid": 64}
# A job states these whatever their values, since `lpt` doesn't leave them to fairseq.
_ALWAYS_STATED = {
    "train": {"tokens_per_sample", "batch_size", "lr", "lr_scheduler", "optimizer", "clip_norm", "seed"},
    "finetune": {"optimizer", "lr", "clip_norm", "batch_size", "batch_size_valid", "max_epoch", "patience"},
}


def whole_if_possible(value: Any) -> Any:
    """1.0 is 1, and 1e5 is 100000."""
    if isinstance(value, float) and math.isfinite(value) and value.is_integer():
        return int(value)
    return value


def component_options() -> dict[str, Any]:
    from lpt_fairseq.methods.registry import all_components, options_of  # imports torch

    return options_of(all_components())


def needing_parser(options: Options, section: SectionName) -> Options:
    """The options that only fairseq's own parser can vouch for."""
    known = _CHECKED_WITHOUT_FAIRSEQ | UNKNOWN_TO_FAIRSEQ[section]
    if section == "train":
        known |= component_options().keys()
    unknown = {key: value for key, value in options.items() if key not in known}
    return {key: value for key, value in unknown.items() if value != _KNOWN_GOOD.get(key)}


def split_off_bookkeeping(options: Options) -> tuple[Options, Options]:
    """The options that make a job what it is, and those that only say how it keeps its books."""
    keyed, bookkeeping = {}, {}
    for key, value in options.items():
        if key in BOOKKEEPING:
            bookkeeping[key] = value
        elif value is not False:  # which leaves a flag out
            keyed[key] = whole_if_possible(value)
    return keyed, bookkeeping


def without_no_ops(options: Options, section: SectionName, **chosen: str) -> Options:
    """Less those that spell out what fairseq does anyway, such as `dropout: 0.1`.

    `chosen` names the task, the criterion and the architecture.
    """
    defaults: Options = {"warmup_updates": 0}  # of both sections' own schedules
    if needing_parser(options, section) or (section == "finetune" and "tokens_per_sample" in options):
        chosen |= {key: str(options[key]) for key in ("optimizer", "lr_scheduler") if key in options}
        defaults = _parsers_defaults(tuple(as_flags(chosen)))
    stated = _ALWAYS_STATED[section] | component_options().keys()
    kept = {}
    for key, value in options.items():
        if key in stated or key not in defaults or not _same(value, defaults[key]):
            kept[key] = value
    return kept


@cache
def _parsers_defaults(flags: tuple[str, ...]) -> Options:
    from lpt_fairseq.tasks.command_line import option_defaults  # imports fairseq, in seconds

    try:
        return option_defaults(["data", *flags])
    except LptError:  # the job's own check will explain it
        return {}


def _same(value: Any, default: Any) -> bool:
    return value == default and isinstance(value, bool) == isinstance(default, bool)  # 0 is not "off"
