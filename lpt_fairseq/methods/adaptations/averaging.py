"""Averaging the weights with those that a time step started from."""

from typing import Any

import torch

from lpt_fairseq.errors import LptError
from lpt_fairseq.methods.adaptation import Adaptation
from lpt_fairseq.methods.component import StepContext
from lpt_fairseq.methods.option import Option
from lpt_fairseq.methods.registry import register_adaptation
from lpt_fairseq.models.sharding import own_part


@register_adaptation("averaging")
class Averaging(Adaptation):
    """Moves the weights a share of the way back to the step's starting model."""

    switch = "average_share"
    needs_earlier_step = True
    can_be_sharded = True

    average_share = Option(0.0, "the share of the way to move, after the last update", at_least=0, below=1)
    average_every = Option(0, "move after every so many updates as well", at_least=0)

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        if cfg.fp16 or not cfg.max_update:
            raise LptError("--average-share needs --max-update, and no --fp16 (see --precision).")

    def before_training(self, step: StepContext) -> None:
        if step.start is None:
            raise LptError("--average-share needs --finetune-from-model: the weights to average with.")
        self.start = step.starting_weights()

    @torch.no_grad()
    def after_update(self, step: StepContext, last: bool) -> None:
        is_due = self.average_every and step.updates % self.average_every == 0
        if not (last or is_due):
            return
        for name, weight in step.model.named_parameters():
            if name.endswith("_change.up"):  # lora's. It starts at 0, and the change is linear in it
                weight.mul_(1 - self.average_share)
            elif weight.requires_grad and name in self.start:  # a new adapter has no earlier weights
                weight.lerp_(own_part(self.start[name], like=weight), self.average_share)
