"""The table of methods. Nothing else in the project knows a method by its name."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from lpt_fairseq.methods.registry import check_new_name

PREVIOUS, FIRST = "previous", "first"


@dataclass(frozen=True)
class Method:
    # "base" is never trained, "task_specific" starts afresh at each step, "continual" goes on.
    role: Literal["base", "task_specific", "continual"] = "continual"
    loss_terms: dict[str, float] = field(default_factory=dict)  # beside the MLM loss, with their weights
    replay: bool = False
    replay_share: float = 0  # of every batch; 0 replays whole updates
    teacher: str = PREVIOUS  # the previous step's model, the first step's, or any other model
    adapters: bool = False  # train one new adapter at each step, and nothing else
    joint: bool = False  # start afresh at each step, on all the corpora so far
    later_steps: dict[str, Any] = field(default_factory=dict)  # `train` keys for steps that have a past
    adaptations: Sequence[str] = ()
    memory_policy: str | None = None  # in place of the experiment's `replay.policy`
    replay_on_request: bool = False  # it has a memory only if its own entry sets `replay.size`
    later_rate: float = 1  # times the default rate, in steps that have a past


BUILT_IN_METHODS = {
    "base": Method(role="base"),
    "task_specific": Method(role="task_specific"),
    "naive": Method(),
    "er": Method(replay=True),
    "adapter": Method(adapters=True),
    "logit_kd": Method(replay=True, loss_terms={"logit_kd": 1}),
    "logit_kd_first": Method(replay=True, loss_terms={"logit_kd": 1}, teacher=FIRST),
    "rep_kd": Method(replay=True, loss_terms={"rep_kd": 1}),
    "contrastive_kd": Method(replay=True, loss_terms={"simcse": 1, "contrastive_kd": 1}),
    "seed_kd": Method(replay=True, loss_terms={"simcse": 1, "seed_kd": 1}),
    "seed_logit_kd": Method(replay=True, loss_terms={"simcse": 1, "seed_kd": 1, "logit_kd": 1}),
    "ewc": Method(loss_terms={"ewc": 1}),
    "joint": Method(joint=True),
    "memory_kd": Method(
        replay=True,
        replay_share=0.0625,
        loss_terms={"logit_kd": 2},
        later_steps={"distill_share": 0, "average_share": 0.25},
    ),
    "lora": Method(adaptations=["lora"]),
    "laplace": Method(adaptations=["laplace"], later_rate=4, replay_on_request=True, replay_share=0.0625),
}
BUILT_IN_METHODS["recommended"] = BUILT_IN_METHODS["laplace"]  # whichever leads docs/study.md
METHODS = dict(BUILT_IN_METHODS)  # and those of plug-ins


def register_method(name: str, method: Method) -> None:
    """Add a row to the table."""
    check_new_name(name, taken=BUILT_IN_METHODS)
    METHODS[name] = method
