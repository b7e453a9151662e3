"""The `train` and `finetune` sections: fairseq's options under their own names, and a few of ours."""

import difflib
import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field

from lpt_fairseq.errors import LptError, Problems
from lpt_fairseq.experiment.schema import (
    HERE,
    Amount,
    Count,
    CountOrZero,
    Switch,
    Whole,
    refuse,
    validated,
)
from lpt_fairseq.jobs.fairseq_options import UNKNOWN_TO_FAIRSEQ, Options, SectionName, component_options

COMMON: dict[str, Any] = {
    "batch_size": Count,
    "clip_norm": Amount,
    "global_batch_size": Count,
    "log_interval": Count,
    "gradient_checkpointing": Switch,
    "lr": Amount,
    "max_epoch": Count,
    "num_workers": CountOrZero,
    "patience": Annotated[Whole, Field(ge=-1)],
    "save_interval_updates": Count,
    "seed": CountOrZero,
    "shard": Switch,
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
        "original_model|only_changes": "`lpt run` sets it",
        "loss_terms|teacher|adapter|adaptations|mix_with": "choose it by an entry of `methods`",
        "replay_(memory|every|share)|write_memory|memory_(size|policy)": "set it under `replay`",
    },
    "finetune": {**_SET_BY_THE_RUN, "seed": "set finetune.seeds"},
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
    close = difflib.get_close_matches(key, UNKNOWN_TO_FAIRSEQ[section] - {key}, n=1, cutoff=0.85)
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
