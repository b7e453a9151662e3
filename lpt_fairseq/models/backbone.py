"""All that the criterion, terms and adaptations know of a model.

`src_tokens` is [examples, length], padded on the right. `real` (the tokens that aren't padding, ascending)
and `read` are positions in its flattened form.
"""

from typing import NamedTuple

import torch
from fairseq.models import BaseFairseqModel
from torch import Tensor, nn

from lpt_fairseq.models import kernels
from lpt_fairseq.models.description import Description


class Projection(NamedTuple):
    """The product that gives the logits."""

    weight: Tensor  # [vocabulary, width]
    bias: Tensor  # [vocabulary]


class Backbone(BaseFairseqModel):
    """logits = project(head_transform(features(...)))"""

    description: Description
    head: nn.Module | None  # of a downstream task

    def features(self, src_tokens: Tensor, real: Tensor, read: Tensor) -> Tensor:
        """The last hidden states at `read`, as [len(read), width]."""
        raise NotImplementedError

    def layer_outputs(self, src_tokens: Tensor, real: Tensor) -> list[Tensor]:
        """The embeddings' output and then each layer's, as [len(real), width]."""
        raise NotImplementedError

    def head_transform(self, features: Tensor) -> Tensor:
        """All that the LM head does before its projection."""
        raise NotImplementedError

    @property
    def projection(self) -> Projection:
        raise NotImplementedError

    @property
    def embeddings(self) -> nn.ModuleList:
        """The modules before the first layer."""
        raise NotImplementedError

    @property
    def layers(self) -> nn.ModuleList:
        raise NotImplementedError

    def project(self, transformed: Tensor) -> Tensor:
        return kernels.linear(transformed, *self.projection)

    def use_adapter(self, step: str) -> None:
        """In a model with adapters, use a step's own, or the newest for a step that has none."""

    def max_positions(self) -> int:
        return self.description.sizes.positions

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
