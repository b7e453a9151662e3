"""The options of the `lifelong_mlm` task."""

import json
from dataclasses import dataclass, replace
from typing import Any, List, Optional  # noqa: UP035 - fairseq's parser needs the old spellings

from omegaconf import II, MISSING

from lpt_fairseq.data.masking import RATE
from lpt_fairseq.data.stream import Step, open_step
from lpt_fairseq.errors import LptError
from lpt_fairseq.flags import flag
from lpt_fairseq.tasks.base import LifelongConfig


@dataclass
class LifelongMLMConfig(LifelongConfig):
    data: str = flag(MISSING, "a stream, or fairseq-preprocess's output as dir1:dir2:...")
    time_step: str = flag("", "the stream's step to train on; for a data-bin, its name in the memory")
    tokens_per_sample: int = flag(128, "the longest example, <s> and </s> included")
    examples: str = flag("", "packed or document; by default, as the step was prepared")
    mask_prob: float = flag(RATE, "the share of tokens to predict in training")
    replay_memory: str = flag("", "the memory to replay")
    replay_every: int = flag(10, "stream updates between two updates from memory")
    replay_share: float = flag(0.0, "the memory's share of every batch, in place of --replay-every")
    write_memory: str = flag("", "where to write the memory with this step added")
    memory_size: int = flag(100_000, "the examples in the memory that is written")
    adapter: str = flag("", "train only an adapter of this name, adding it if it is new")
    adapter_reduction: int = flag(16, "how many times narrower than the model an adapter is")
    average_share: float = flag(
        0.0, "after the last update, move this share of the way back to the starting model"
    )
    average_every: int = flag(0, "do so after every so many updates as well")
    mix_with: str = flag("", 'train on other corpora too: [{"data": ..., "step": ..., "share": ...}, ...]')
    max_update: int = II("optimization.max_update")
    batch_size: Optional[int] = II("dataset.batch_size")  # noqa: UP045
    update_freq: List[int] = II("optimization.update_freq")  # noqa: UP006


def check_config(cfg: Any) -> None:
    rules = [
        (cfg.tokens_per_sample >= 3, "--tokens-per-sample must be at least 3"),
        (cfg.examples in ("", "packed", "document"), "--examples must be packed or document"),
        (0 < cfg.mask_prob < 1, "--mask-prob must be between 0 and 1"),
        (cfg.replay_every >= 1, "--replay-every must be at least 1"),
        (0 <= cfg.replay_share < 1, "--replay-share must be at least 0 and below 1"),
        (0 <= cfg.average_share < 1, "--average-share must be at least 0 and below 1"),
        (cfg.average_every >= 0, "--average-every can't be negative"),
        (
            not cfg.average_share or (cfg.finetune_from_model and cfg.max_update and not cfg.fp16),
            "--average-share needs --finetune-from-model and --max-update, and no --fp16 (see --precision)",
        ),
        (cfg.memory_size >= 0, "--memory-size can't be negative"),
        (cfg.adapter_reduction >= 1, "--adapter-reduction must be at least 1"),
        (
            len(cfg.update_freq) == 1 and cfg.update_freq[0] >= 1,
            "--update-freq must be one number, 1 or more",
        ),
    ]
    if broken := [message for holds, message in rules if not holds]:
        raise LptError("; ".join(broken) + ".")


def mixed_steps(mix_with: str) -> list[tuple[Step, float]]:
    """The corpora in --mix-with, and their shares."""
    mixed = []
    try:
        for entry in json.loads(mix_with or "[]"):
            step = open_step(entry["data"], entry.get("step"))
            mixed.append(
                (replace(step, examples=entry.get("examples") or step.examples), float(entry["share"]))
            )
    except (ValueError, TypeError, KeyError, RecursionError):
        raise LptError(
            '--mix-with must be JSON such as [{"data": "stream", "step": "a", "share": 0.5}].'
        ) from None
    if not (all(share > 0 for _, share in mixed) and sum(share for _, share in mixed) < 1):
        raise LptError("The shares in --mix-with must be above 0, and leave some for the step's own corpus.")
    return mixed
