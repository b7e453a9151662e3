"""The frozen model that distillation imitates."""

from pathlib import Path

import torch
from torch import nn

from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.linear_maps import linear_maps
from lpt_fairseq.models.opening import load_model


class Teacher:
    """Not an nn.Module, so that fairseq never trains it, switches its dropout on, or saves it."""

    def __init__(self, path: Path) -> None:
        self.model = load_model(path).requires_grad_(False)
        self._placed = False

    def beside(self, student: nn.Module) -> Backbone:
        """The model on the student's device, in half precision if the student computes in that."""
        if not self._placed:
            like = next(student.parameters())
            self.model.to(like.device, like.dtype)
            if torch.is_autocast_enabled(like.device.type):
                self._convert_linear_maps(torch.get_autocast_dtype(like.device.type))
            self._placed = True
        return self.model

    def _convert_linear_maps(self, dtype: torch.dtype) -> None:
        """Autocast would convert them at every call. A weight that is tied to an embedding stays."""
        embedded = {id(part.weight) for part in self.model.modules() if isinstance(part, nn.Embedding)}
        for linear in linear_maps(self.model).values():
            if id(linear.weight) not in embedded:
                linear.to(dtype)
