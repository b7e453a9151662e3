"""The options of the tasks `lifelong_mlm` and `lifelong_clm`."""

import json
from dataclasses import dataclass, fields, replace
from typing import Any, List, Optional  # noqa: UP035 - fairseq's parser needs the old spellings

from omegaconf import II, MISSING

from lpt_fairseq.data.masked_lm import STANDARD, Masking
from lpt_fairseq.data.stream import Step, open_step
from lpt_fairseq.errors import LptError
from lpt_fairseq.flags import flag
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.memory_policy import MemoryPolicy
from lpt_fairseq.methods.registry import ADAPTATIONS, MEMORY_POLICIES
from lpt_fairseq.methods.settings import component_settings, config_with_options
from lpt_fairseq.methods.user_code import load_plugins
from lpt_fairseq.tasks.base import LifelongConfig


@dataclass
class _TaskConfig(LifelongConfig):
    data: str = flag(MISSING, "a stream, or fairseq-preprocess's output as dir1:dir2:...")
    time_step: str = flag("", "the stream's step to train on; for a data-bin, its name in the memory")
    tokens_per_sample: int = flag(128, "the longest example, <s> and </s> included")
    examples: str = flag("", "packed or document; by default, as the step was prepared")
    mask_prob: float = flag(STANDARD.mask_prob, "the share of tokens to predict in training")
    leave_unmasked_prob: float = flag(
        STANDARD.leave_unmasked_prob, "the share of those that stay as they are"
    )
    random_token_prob: float = flag(
        STANDARD.random_token_prob, "the share of those that become random tokens"
    )
    mask_whole_words: bool = flag(False, "mask whole words; --mask-prob is then a share of the words")
    mask_multiple_length: int = flag(1, "mask spans of so many tokens or words")
    mask_stdev: float = flag(0.0, "the standard deviation of that length")
    mix_with: str = flag("", 'train on other corpora too: [{"data": ..., "step": ..., "share": ...}, ...]')

    replay_memory: str = flag("", "the memory to replay")
    replay_every: int = flag(10, "stream updates between two updates from memory")
    replay_share: float = flag(0.0, "the memory's share of every batch, in place of --replay-every")
    write_memory: str = flag("", "where to write the memory with this step added")
    memory_size: int = flag(100_000, "the examples in the memory that is written")
    memory_policy: str = flag("uniform", "the rule that chooses this step's examples for it")

    adaptations: str = flag("", "rules for the weights, as a,b,...")
    plugins: str = flag("", "your own modules or .py files, as a:b:...")
    plugin_options: str = flag("", "their options as JSON; on a command line, each has its own flag")

    only_last_checkpoint: bool = flag(False, "at each interval, write checkpoint_last.pt and no other")
    only_changes: bool = flag(False, "with lora, leave the starting model's weights out of the checkpoints")
    shard: bool = flag(False, "give each rank only a part of the weights, the optimizer and the teacher")
    cuda_graphs: bool = flag(
        False, "on a GPU, give micro-batches fixed shapes and replay them as CUDA graphs"
    )

    max_update: int = II("optimization.max_update")
    batch_size: Optional[int] = II("dataset.batch_size")  # noqa: UP045
    update_freq: List[int] = II("optimization.update_freq")  # noqa: UP006


LifelongMLMConfig = config_with_options(_TaskConfig, [*ADAPTATIONS.built_in(), *MEMORY_POLICIES.built_in()])


@dataclass
class LifelongCLMConfig(LifelongMLMConfig):  # type: ignore[misc, valid-type]
    mask_prob: float = flag(1.0, "a decoder predicts every token")


def masking_of(cfg: Any) -> Masking:
    return Masking(**{field.name: getattr(cfg, field.name) for field in fields(Masking)})


def check_config(cfg: Any, objective: str = "mlm") -> None:
    kept, random = cfg.leave_unmasked_prob, cfg.random_token_prob
    rules = [
        (cfg.tokens_per_sample >= 3, "--tokens-per-sample must be at least 3"),
        (cfg.examples in ("", "packed", "document"), "--examples must be packed or document"),
        (objective != "mlm" or 0 < cfg.mask_prob < 1, "--mask-prob must be between 0 and 1"),
        (
            objective != "clm" or masking_of(cfg) == replace(STANDARD, mask_prob=1),
            "A decoder predicts every token, so leave out mask_prob and the other masking options",
        ),
        (
            min(kept, random) >= 0 and kept + random <= 1,
            "--leave-unmasked-prob and --random-token-prob must be shares that sum to 1 at most",
        ),
        (cfg.mask_multiple_length >= 1, "--mask-multiple-length must be at least 1"),
        (cfg.mask_stdev >= 0, "--mask-stdev can't be negative"),
        (cfg.replay_every >= 1, "--replay-every must be at least 1"),
        (0 <= cfg.replay_share < 1, "--replay-share must be at least 0 and below 1"),
        (
            not (cfg.shard and (cfg.amp or cfg.fp16 or cfg.cuda_graphs)),
            "--shard can't be combined with fp16 or --cuda-graphs",
        ),
        (cfg.memory_size >= 0, "--memory-size can't be negative"),
        (
            len(cfg.update_freq) == 1 and cfg.update_freq[0] >= 1,
            "--update-freq must be one number, 1 or more",
        ),
    ]
    broken = [message for holds, message in rules if not holds]
    if broken:
        raise LptError("; ".join(broken) + ".")


def build_components(cfg: Any) -> tuple[list[Adaptation], MemoryPolicy]:
    """The adaptations that --adaptations names or that an option switches on, and the memory policy."""
    load_plugins(cfg.plugins.split(":"))
    settings = component_settings(cfg, cfg.plugin_options)
    names = [name for name in cfg.adaptations.replace(" ", "").split(",") if name]
    for name, adaptation in ADAPTATIONS.items():
        if getattr(settings, adaptation.switch, None):
            names.append(name)
    adaptations = [ADAPTATIONS[name](settings) for name in dict.fromkeys(names)]
    return adaptations, MEMORY_POLICIES[cfg.memory_policy](settings)


def mixed_steps(mix_with: str) -> list[tuple[Step, float]]:
    """The corpora in --mix-with, and their shares."""
    mixed = []
    try:
        for entry in json.loads(mix_with or "[]"):
            step = open_step(entry["data"], entry.get("step"))
            step = replace(step, examples=entry.get("examples") or step.examples)
            mixed.append((step, float(entry["share"])))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise LptError(
            '--mix-with must be JSON such as [{"data": "stream", "step": "a", "share": 0.5}].'
        ) from None
    shares = [share for _, share in mixed]
    if not (all(share > 0 for share in shares) and sum(shares) < 1):
        raise LptError("The shares in --mix-with must be above 0, and leave some for the step's own corpus.")
    return mixed
