"""The `fairseq-train` command of one fine-tuning job. Imports no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lpt_fairseq.corpora.labelled.kinds import check_metric
from lpt_fairseq.errors import LptError
from lpt_fairseq.files import USER_DIR
from lpt_fairseq.flags import as_flags

CHECKPOINTS = "checkpoints"  # in a job's folder, while it runs
SHORTEST_INPUT = 16  # <s>, </s> and four markers, with room to spare
DEFAULTS = {
    "optimizer": "lifelong_adamw",
    "lr": 2e-5,
    "clip_norm": 1,
    "batch_size": 16,
    "batch_size_valid": 64,
    "max_epoch": 10,
    "patience": 3,
}
LOGGING = {"log_format": "json", "log_interval": 50}


def finetune_argv(
    data: Path,
    checkpoint: Path,
    out: Path,
    *,
    kind: str,
    metric: str | None = None,
    seed: int = 1,
    options: Mapping[str, Any] | None = None,
    arch: str = "lifelong_roberta",
) -> list[str]:
    """Keeps only the weights of the epoch that is best on dev. `options` are fairseq's, by their names."""
    fixed = {
        "user_dir": USER_DIR,
        "task": f"lifelong_{kind}",
        "arch": arch,
        "criterion": "lifelong_downstream",
        "finetune_from_model": checkpoint / "model.pt" if checkpoint.is_dir() else checkpoint,
        "seed": seed,
        "valid_subset": "valid",
        "best_checkpoint_metric": check_metric(kind, metric),
        "maximize_best_checkpoint_metric": True,
        "save_dir": out / CHECKPOINTS,
        "no_epoch_checkpoints": True,
        "no_last_checkpoints": True,
        "no_save_optimizer_state": True,
        "distributed_world_size": 1,
        **dict.fromkeys(("no_save", "disable_validation", "max_valid_steps", "restore_file", "train_subset")),
    }
    for name in options or ():
        if name in fixed:
            raise LptError(f"A fine-tuning job sets {name} itself. Remove it from the options.")
    return [str(data), *as_flags({**DEFAULTS, **LOGGING, **(options or {}), **fixed})]
