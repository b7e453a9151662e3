"""Adapters and AdapterFusion (section 4.2 of the paper; Pfeiffer et al. 2021)."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from lpt_fairseq.models.roberta.encoder import Linear, initialise


class Adapter(nn.Module):
    """A small residual MLP after one layer. A new one changes nothing."""

    def __init__(self, width: int, reduction: int) -> None:
        super().__init__()
        narrow = max(1, width // reduction)
        self.down, self.up = Linear(width, narrow), Linear(narrow, width)
        initialise(self)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.up(self.down(x).relu())


class Fusion(nn.Module):
    """Each token attends over the outputs of one layer's adapters. A new one passes on their mixture."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.key, self.value = (Linear(width, width) for _ in range(3))
        initialise(self)
        nn.init.eye_(self.value.weight)

    def forward(self, x: Tensor, adapters: Iterable[nn.Module]) -> Tensor:
        outputs = torch.stack([adapter(x) for adapter in adapters], dim=1)  # [tokens, adapters, width]
        scores = (self.query(x)[:, None] * self.key(outputs)).sum(-1) * x.shape[-1] ** -0.5
        return self.value((scores.softmax(-1)[..., None] * outputs).sum(1))
