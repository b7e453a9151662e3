"""Our own backbone: the encoder, and the adapters and head that a description names."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.errors import LptError
from lpt_fairseq.models import kernels
from lpt_fairseq.models.backbone import Backbone, Projection
from lpt_fairseq.models.checkpoint import Weights, current_names
from lpt_fairseq.models.description import Description
from lpt_fairseq.models.roberta.adapters import Adapter, Fusion
from lpt_fairseq.models.roberta.encoder import ACTIVATIONS, Dropouts, Grid, SentenceEncoder, initialise
from lpt_fairseq.models.roberta.heads import LabelHead, LMHead


class LifelongRoberta(Backbone):
    can_be_captured = True

    def __init__(
        self, description: Description, dropouts: Dropouts | None = None, *, blank: bool = False
    ) -> None:
        """With `blank`, the encoder's weights are left undefined, for a checkpoint to fill."""
        super().__init__()
        self.description = description
        sizes = description.sizes
        dropouts = dropouts or Dropouts()
        if sizes.width % sizes.heads:
            raise LptError(f"The width, {sizes.width}, must be a multiple of the heads, {sizes.heads}.")
        if sizes.activation not in ACTIVATIONS:
            raise LptError(f"The activation {sizes.activation!r} is not one of {', '.join(ACTIVATIONS)}.")
        body = SentenceEncoder(sizes, description.vocabulary_size, dropouts)
        self.encoder: Any = nn.ModuleDict(
            {"sentence_encoder": body, "lm_head": LMHead(sizes, body.embed_tokens.weight)}
        )
        if not blank:
            initialise(self.encoder)

        depths = range(sizes.layers)
        self.adapters: Any = nn.ModuleList(  # [step][depth]
            nn.ModuleList(Adapter(sizes.width, description.adapter_reduction) for _ in depths)
            for _ in description.adapters
        )
        self.fusion = nn.ModuleList()
        if description.fused:
            self.fusion.extend(Fusion(sizes.width) for _ in depths)
        self.active_adapter = -1
        self.end_to_end = False
        self.head = LabelHead(description.head, sizes.width, dropouts.head) if description.head else None
        if self.head is not None:
            initialise(self.head)
            self.lm_head.requires_grad_(False)
            body.requires_grad_(True)  # it shares the embeddings with the LM head
        if description.fused:
            self.adapters.requires_grad_(False)

    @property
    def lm_head(self) -> LMHead:
        return self.encoder.lm_head

    @property
    def layers(self) -> nn.ModuleList:
        return self.encoder.sentence_encoder.layers

    @property
    def embeddings(self) -> nn.ModuleList:
        body = self.encoder.sentence_encoder
        return nn.ModuleList([body.embed_tokens, body.embed_positions, body.layernorm_embedding])

    @property
    def projection(self) -> Projection:
        return Projection(self.lm_head.weight, self.lm_head.bias)

    @property
    def label_projection(self) -> nn.Linear:
        assert self.head is not None
        return self.head.out_proj

    def attend_end_to_end(self) -> None:
        sizes = self.description.sizes
        self.end_to_end = sizes.width // sizes.heads in kernels.END_TO_END_WIDTHS

    def recompute_layers(self) -> None:
        self.can_be_captured = False  # it reads the random generator's state
        for layer in self.layers:
            layer.forward = partial(_recomputed_in_training, layer, layer.forward)

    def use_adapter(self, step: str) -> None:
        steps = self.description.adapters
        self.active_adapter = steps.index(step) if step in steps else -1

    def train_only_adapter(self, step: str) -> None:
        self.use_adapter(step)
        self.requires_grad_(False)
        self.adapters[self.active_adapter].requires_grad_(True)

    def features(
        self, src_tokens: Tensor, real: Tensor, read: Tensor, places: Tensor | None = None
    ) -> Tensor:
        grid = self._grid(src_tokens, real)
        x = self.encoder.sentence_encoder.embed(src_tokens, grid)
        for depth, layer in enumerate(self.layers):
            # Nothing attends to the last layer's output, so it is computed only where it is read.
            rows = torch.searchsorted(real, read) if layer is self.layers[-1] else None
            x = self._adapt(depth, layer(x, grid, rows))
        return x

    def layer_outputs(self, src_tokens: Tensor, real: Tensor, places: Tensor | None = None) -> list[Tensor]:
        grid = self._grid(src_tokens, real)
        outputs = [self.encoder.sentence_encoder.embed(src_tokens, grid)]
        for depth, layer in enumerate(self.layers):
            outputs.append(self._adapt(depth, layer(outputs[-1], grid)))
        return outputs

    def head_transform(self, features: Tensor) -> Tensor:
        return self.lm_head.transform(features)

    def label_logits(self, src_tokens: Tensor, real: Tensor, read: Tensor) -> Tensor:
        assert self.head is not None
        return self.head(self.features(src_tokens, real, read))

    def _grid(self, src_tokens: Tensor, real: Tensor) -> Grid:
        in_half = torch.is_autocast_enabled(src_tokens.device.type)
        return Grid(src_tokens, real, end_to_end=self.end_to_end and in_half)

    def _adapt(self, depth: int, x: Tensor) -> Tensor:
        if self.fusion:
            return self.fusion[depth](x, [step[depth] for step in self.adapters])
        return self.adapters[self.active_adapter][depth](x) if self.adapters else x

    def stock_forward(
        self, src_tokens: Tensor, features_only: bool = False, masked_tokens: Tensor | None = None, **_: Any
    ) -> tuple[Tensor, dict[str, Any]]:
        """Stock RoBERTa's call. Features at padding are zero."""
        real = (src_tokens != Vocabulary.pad).flatten().nonzero()[:, 0]
        x = self.features(src_tokens, real, real)
        x = x.new_zeros(src_tokens.numel(), x.shape[1]).index_copy(0, real, x).unflatten(0, src_tokens.shape)
        if features_only:
            return x, {}
        return self.lm_head(x if masked_tokens is None else x[masked_tokens]), {}

    def upgrade_state_dict(self, weights: Weights) -> None:
        """fairseq calls this before a strict load. New adapters, fusion and heads stay as they are."""
        renamed = current_names(weights)
        weights.clear()
        weights.update({name: w for name, w in self.state_dict().items() if not name.startswith("encoder.")})
        weights.update(renamed)


def _recomputed_in_training(layer: nn.Module, forward: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """A pass without dropout is kept, since dropout is on again by the time of the backward pass."""
    return checkpoint(forward, *arguments, use_reentrant=False) if layer.training else forward(*arguments)
