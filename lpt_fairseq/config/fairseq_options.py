"""The `train` and `finetune` sections: fairseq's options under their own names, and a few of ours.

Importing this imports no torch, so that `lpt status` can read a run's jobs.
"""

import difflib
import re
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field

from lpt_fairseq.config.schema import (
    HERE,
    Amount,
    Count,
    CountOrZero,
    Whole,
    refuse,
    validated,
    whole_if_possible,
)
from lpt_fairseq.errors import LptError, Problems
from lpt_fairseq.flags import as_flags

Options = dict[str, Any]
SectionName = Literal["train", "finetune"]

# A value that equals its default is left out of a job's key, so these must never change.
TRAIN_DEFAULTS: Options = {
    "tokens_per_sample": 128,
    "batch_size": 32,
    "lr": 5e-4,
    "lr_scheduler": "polynomial_decay",
    "optimizer": "lifelong_adamw",
    "clip_norm": 1,
    "seed": 1,
}

# These change no result, so they are in no key.
BOOKKEEPING = {
    "gradient_checkpointing",
    "keep_checkpoints",
    "keep_interval_updates",
    "log_interval",
    "num_workers",
    "save_interval_updates",
    "tensorboard_logdir",
    "wandb_project",
}

# An experiment that sets no others is checked without importing fairseq.
COMMON: dict[str, Any] = {
    "batch_size": Count,
    "clip_norm": Amount,
    "global_batch_size": Count,
    "log_interval": Count,
    "lr": Amount,
    "max_epoch": Count,
    "num_workers": CountOrZero,
    "patience": Annotated[Whole, Field(ge=-1)],
    "save_interval_updates": Count,
    "seed": CountOrZero,
    "tokens_per_sample": Annotated[Whole, Field(ge=4)],
    "warmup_updates": CountOrZero,
}

_SET_BY_THE_RUN = {
    "user_dir|task|arch|criterion|save_dir|restore_file|reset_.*|log_format|no_save.*|no_last_checkpoints"
    "|checkpoint_suffix|stop_time_hours|plugin_options": "`lpt run` sets it",
    "finetune_from_model": "set `model` or `continue_from`",
    "distributed_(world_size|rank|port|init_method|no_spawn)": "set local.ranks, or the resources in `slurm`",
}
RESERVED = {
    "train": {
        **_SET_BY_THE_RUN,
        "max_update|max_epoch|total_num_update": "set `updates` on each step of the stream",
        "update_freq": "set train.global_batch_size, which holds whatever the number of devices",
        "max_tokens|max_sentences": "set train.batch_size",
        "time_step|examples": "set it on a step of the stream",
        "plugins": "set `plugins` at the top of the file",
        "original_model": "`lpt run` sets it",
        "loss_terms|teacher|adapter|adaptations|mix_with": "choose it by an entry of `methods`",
        "replay_(memory|every|share)|write_memory|memory_(size|policy)": "set it under `replay`",
    },
    "finetune": {**_SET_BY_THE_RUN, "seed": "set finetune.seeds"},
}
_UNKNOWN_TO_FAIRSEQ = {
    "train": {"global_batch_size", "keep_checkpoints"},
    "finetune": {"seeds", "keep_weights"},
}


def read_options(values: Options, section: SectionName) -> Options:
    """A validator: it checks what can be checked without fairseq."""
    options, problems = {}, Problems()
    for written, value in values.items():
        key, where = written.lstrip("-").replace("-", "_"), f"{HERE}.{written}"
        with problems.noting():
            _check_key(key, value, section, where)
            if value is not None:
                options[key] = _checked_value(key, value, section, where)
    refuse(*problems.messages)
    return options


def _check_key(key: str, value: Any, section: SectionName, where: str) -> None:
    for pattern, cure in RESERVED[section].items():
        if re.fullmatch(pattern, key):
            raise LptError(f"{where} can't be set: {cure}.")
    if isinstance(value, dict) or not re.fullmatch(r"\w+", key):
        raise LptError(f"{where} is not one of fairseq's options with a value.")
    close = difflib.get_close_matches(key, _UNKNOWN_TO_FAIRSEQ[section] - {key}, n=1, cutoff=0.85)
    if close:
        raise LptError(f"Unknown key {where}. Did you mean {close[0]!r}?")


def _checked_value(key: str, value: Any, section: SectionName, where: str) -> Any:
    if key in COMMON:
        return validated(COMMON[key], value, where)
    option = component_options().get(key)
    if option is None or section != "train" or value is False:  # false leaves any flag out
        return value
    if isinstance(value, str) and type(option.default) in (int, float):  # as from an environment variable
        with suppress(ValueError):
            option.checked(type(option.default)(value), where)
            return value
    option.checked(value, where)
    return value


def component_options(built_in_only: bool = False) -> dict[str, Any]:
    from lpt_fairseq.methods.registry import all_components, options_of  # imports torch

    return options_of(each for each in all_components() if each.is_built_in() or not built_in_only)


def needing_parser(options: Options, section: SectionName) -> Options:
    """The options that only fairseq's own parser can vouch for."""
    known = (
        (COMMON.keys() - _UNKNOWN_TO_FAIRSEQ["train"]) | _UNKNOWN_TO_FAIRSEQ[section] | {"tensorboard_logdir"}
    )
    if section == "train":
        known |= component_options().keys()
    return {key: value for key, value in options.items() if key not in known}


def split_for_key(options: Options, defaults: Options) -> tuple[Options, Options]:
    """The options that make a job what it is, and those that only say how it keeps its books."""
    keyed, bookkeeping = {}, {}
    for key, value in options.items():
        if key in BOOKKEEPING:
            bookkeeping[key] = value
        elif not _same(value, defaults.get(key, False)):
            keyed[key] = whole_if_possible(value)
    return keyed, bookkeeping


def without_defaults(options: Options, section: SectionName, run_defaults: Options, **chosen: str) -> Options:
    """The options that make a difference. `chosen` names the task, the criterion and the architecture."""
    defaults: Options = {"warmup_updates": 0}  # of both sections' own schedules
    if section == "train":
        defaults |= {key: option.default for key, option in component_options(built_in_only=True).items()}
    if needing_parser(options, section) or (section == "finetune" and "tokens_per_sample" in options):
        effective = run_defaults | options
        chosen |= {key: str(effective[key]) for key in ("optimizer", "lr_scheduler") if key in effective}
        defaults = _parsers_defaults(tuple(as_flags(chosen)))
    defaults = defaults | run_defaults
    return {
        key: value for key, value in options.items() if not (key in defaults and _same(value, defaults[key]))
    }


@cache
def _parsers_defaults(flags: tuple[str, ...]) -> Options:
    from lpt_fairseq.tasks.command_line import option_defaults  # imports fairseq, in seconds

    try:
        return option_defaults(["data", *flags])
    except LptError:  # the job's own check will explain it
        return {}


def _same(value: Any, default: Any) -> bool:
    return value == default and isinstance(value, bool) == isinstance(default, bool)  # 0 is not "off"
