"""The frozen model that distillation imitates."""

from pathlib import Path

import torch
from torch import nn

from lpt_fairseq.models.backbone import Backbone
from lpt_fairseq.models.linear_maps import linear_maps
from lpt_fairseq.models.opening import load_frozen, place_beside
from lpt_fairseq.models.sharding import has_shards


class Teacher:
    """Not an nn.Module, so that fairseq never trains it, switches its dropout on, or saves it."""

    def __init__(self, path: Path) -> None:
        self.model = load_frozen(path)
        self.is_sharded = False
        self._placed = False

    def beside(self, student: Backbone) -> Backbone:
        """The model on the student's device, in half precision if the student computes in that."""
        if not self._placed:
            like = next(student.parameters())
            self.is_sharded = has_shards(student)
            self.model.to(like.dtype)
            if torch.is_autocast_enabled(like.device.type) and not self.is_sharded:
                self._convert_linear_maps(torch.get_autocast_dtype(like.device.type))
            place_beside(self.model, student)
            self._placed = True
        return self.model

    def _convert_linear_maps(self, dtype: torch.dtype) -> None:
        """Autocast would convert them at every call. A weight that is tied to an embedding stays."""
        embedded = {id(part.weight) for part in self.model.modules() if isinstance(part, nn.Embedding)}
        for linear in linear_maps(self.model).values():
            if id(linear.weight) not in embedded:
                linear.to(dtype)
