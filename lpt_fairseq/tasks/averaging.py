"""Averaging the weights with those that a time step started from."""

from pathlib import Path

import torch
from torch import nn

from lpt_fairseq.models.checkpoint import read_checkpoint


class Averaging:
    """Moves the weights a share of the way back after the last update, and after every `every`th unless 0."""

    def __init__(self, start: Path, share: float, every: int) -> None:
        self.start, self.share, self.every = read_checkpoint(start)[1], share, every

    @torch.no_grad()
    def after_update(self, model: nn.Module, updates: int, last: bool) -> None:
        if last or (self.every and updates % self.every == 0):
            for name, weight in model.named_parameters():
                if weight.requires_grad and name in self.start:  # a new adapter has no earlier weights
                    weight.lerp_(self.start[name].to(weight), self.share)
