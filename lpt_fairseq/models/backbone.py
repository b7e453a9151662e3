"""All that the criterion, terms and adaptations know of a model.

`src_tokens` is [examples, length], padded on the right. `real` (the tokens that aren't padding, ascending)
and `read` are positions in its flattened form. `places` keep a decoder's documents apart: see `Batch`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lpt_fairseq.compat.importing import BaseFairseqModel
from lpt_fairseq.data.batch import Batch
from lpt_fairseq.errors import LptError
from lpt_fairseq.models import kernels
from lpt_fairseq.models.description import Description


class Projection(NamedTuple):
    """The product that gives the logits."""

    weight: Tensor  # [vocabulary, width]
    bias: Tensor | None  # [vocabulary]


class Backbone(BaseFairseqModel):
    """logits = project(head_transform(features(...)))"""

    description: Description
    can_be_captured = False  # into a CUDA graph: no pass waits for a value

    def __init__(self) -> None:
        super().__init__()
        kernels.avoid_cudnn_attention()

    def forward(self, *inputs: Any, loss: Callable[..., Any] | None = None, **options: Any) -> Any:
        """`model(sample, loss=function)` is `function(model, sample)`.

        A loss makes several passes, and reads the head's weight itself. torch's `DistributedDataParallel`
        and `fully_shard` allow that only inside one `forward`, so criterions hand their loss to the model.
        """
        if loss is None:
            return self.stock_forward(*inputs, **options)
        return loss(self, *inputs, **options)

    def stock_forward(self, src_tokens: Tensor) -> tuple[Tensor, dict[str, Any]]:
        """The call that fairseq's own criterions make."""
        raise LptError("fairseq's own criterions can't run this model. Pass --criterion lifelong_mlm.")

    def features(
        self, src_tokens: Tensor, real: Tensor, read: Tensor, places: Tensor | None = None
    ) -> Tensor:
        """The last hidden states at `read`, as [len(read), width]."""
        raise NotImplementedError

    def layer_outputs(self, src_tokens: Tensor, real: Tensor, places: Tensor | None = None) -> list[Tensor]:
        """The embeddings' output and then each layer's, as [len(real), width]."""
        raise NotImplementedError

    def balancing_loss(self, batch: Batch, run_pass: Callable[[], object]) -> Tensor | None:
        """Of a mixture of experts whose config asks for one, with its weight. `run_pass` reads the tokens."""
        return None

    def head_transform(self, features: Tensor) -> Tensor:
        """All that the LM head does before its projection."""
        raise NotImplementedError

    @property
    def projection(self) -> Projection | None:
        """None for a head that does more after its product. Its `head_transform` then gives the logits."""
        raise NotImplementedError

    @property
    def embeddings(self) -> nn.ModuleList:
        """The modules before the first layer."""
        raise NotImplementedError

    @property
    def layers(self) -> nn.ModuleList:
        raise NotImplementedError

    def project(self, transformed: Tensor) -> Tensor:
        projection = self.projection
        return transformed if projection is None else kernels.linear(transformed, *projection)

    def logit_columns(self, indices: Tensor) -> Tensor:
        """Where the logits of these tokens stand. A published model keeps its own order."""
        return indices

    def label_logits(self, src_tokens: Tensor, real: Tensor, read: Tensor) -> Tensor:
        """With a downstream head: its output for the examples or the words at `read`, [len(read), labels]."""
        raise NotImplementedError

    @property
    def label_projection(self) -> nn.Linear:
        """The last product of a downstream head."""
        raise NotImplementedError

    def compile_layers(self, **options: Any) -> None:
        """The layers share their compiled graphs, which take any batch size and length."""
        for layer in self.layers:
            layer.compile(dynamic=True, **options)

    def attend_end_to_end(self) -> None:
        """Use attention that needs no padding, if there is one. It takes half precision on a GPU."""

    def recompute_layers(self) -> None:
        """Gradient checkpointing: keep each layer's input alone, and run it again in the backward pass."""
        raise NotImplementedError

    def use_adapter(self, step: str) -> None:
        """In a model with adapters, use a step's own, or the newest for a step that has none."""

    def max_positions(self) -> int:
        return self.description.sizes.positions

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
