"""The `train` and `finetune` sections: fairseq's options under their own names, and a few of ours."""

import difflib
import re
from typing import Any

from lpt_fairseq.errors import LptError
from lpt_fairseq.experiment.schema import at_least, convert

Options = dict[str, Any]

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
    "keep_checkpoints",
    "keep_interval_updates",
    "log_interval",
    "num_workers",
    "save_interval_updates",
    "tensorboard_logdir",
    "wandb_project",
}

# Each with its type and least value. An experiment that sets no others is checked without importing fairseq.
COMMON: dict[str, tuple[type, int]] = {
    "batch_size": (int, 1),
    "clip_norm": (float, 0),
    "global_batch_size": (int, 1),
    "log_interval": (int, 1),
    "lr": (float, 0),
    "max_epoch": (int, 1),
    "num_workers": (int, 0),
    "patience": (int, -1),
    "save_interval_updates": (int, 1),
    "seed": (int, 0),
    "tokens_per_sample": (int, 4),
    "warmup_updates": (int, 0),
}

_SET_BY_THE_RUN = {
    "user_dir|task|arch|criterion|save_dir|restore_file|reset_.*|log_format|no_save.*|no_last_checkpoints"
    "|checkpoint_suffix|stop_time_hours": "`lpt run` sets it",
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
        "loss_terms|teacher|adapter|mix_with": "choose it by an entry of `methods`",
        "replay_(memory|every|share)|write_memory|memory_size": "set it under `replay`",
    },
    "finetune": {**_SET_BY_THE_RUN, "seed": "set finetune.seeds"},
}
_OURS = {"train": {"global_batch_size", "keep_checkpoints"}, "finetune": {"seeds", "keep_weights"}}


def read_options(values: Any, section: str, where: str) -> Options:
    """Check what can be checked without fairseq. `section` is "train" or "finetune"."""
    options = {}
    for given, value in convert({} if values is None else values, dict[str, Any], where).items():
        key = given.lstrip("-").replace("-", "_")
        for pattern, cure in RESERVED[section].items():
            if re.fullmatch(pattern, key):
                raise LptError(f"{where}.{given} can't be set: {cure}.")
        if isinstance(value, dict) or not re.fullmatch(r"\w+", key):
            raise LptError(f"{where}.{given} is not one of fairseq's options with a value.")
        for ours in difflib.get_close_matches(key, _OURS[section] - {key}, n=1, cutoff=0.85):
            raise LptError(f"Unknown key {where}.{given}. Did you mean {ours!r}?")  # fairseq can't offer it
        if value is None:
            continue
        if key in COMMON:
            value = convert(value, COMMON[key][0], f"{where}.{given}")
            at_least(COMMON[key][1], value, f"{where}.{given}")
        options[key] = value
    return options


def uncommon(options: Options, section: str) -> Options:
    """The options that only fairseq's own parser can vouch for."""
    known = (COMMON.keys() - _OURS["train"]) | _OURS[section] | {"tensorboard_logdir"}
    return {key: value for key, value in options.items() if key not in known}


def split_for_key(options: Options, defaults: Options) -> tuple[Options, Options]:
    """The options that make a job what it is, and those that only say how it keeps its books."""
    keyed = {
        key: whole(value)
        for key, value in options.items()
        if key not in BOOKKEEPING and not _same(value, defaults.get(key, False))
    }
    return keyed, {key: value for key, value in options.items() if key in BOOKKEEPING}


def whole(value: Any) -> Any:
    """1.0 is 1, in a key and on a command line."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _same(value: Any, default: Any) -> bool:
    return value == default and isinstance(value, bool) == isinstance(default, bool)  # 0 is not "off"
