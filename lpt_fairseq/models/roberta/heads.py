"""What turns hidden states into predictions."""

import torch
from torch import Tensor, nn

from lpt_fairseq.models import kernels
from lpt_fairseq.models.description import Head, Sizes
from lpt_fairseq.models.roberta.encoder import ACTIVATIONS, Linear


class LMHead(nn.Module):
    """Logits over the vocabulary. Its last product uses the token embeddings."""

    def __init__(self, sizes: Sizes, embedding: Tensor) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[sizes.activation]
        self.dense = Linear(sizes.width, sizes.width)
        self.layer_norm = nn.LayerNorm(sizes.width, sizes.norm_eps)
        self.weight = embedding
        self.bias = nn.Parameter(torch.zeros(len(embedding)))

    def transform(self, features: Tensor) -> Tensor:
        """Everything before the last product."""
        return self.layer_norm(self.activation(self.dense(features)))

    def forward(self, features: Tensor) -> Tensor:
        return kernels.linear(self.transform(features), self.weight, self.bias)


class LabelHead(nn.Module):
    """Logits over a downstream task's labels: RoBERTa's sentence head, or one product for tagging."""

    def __init__(self, head: Head, width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.dense = None if head.kind == "tagging" else Linear(width, width)
        self.out_proj = Linear(width, len(head.labels))

    def forward(self, features: Tensor) -> Tensor:
        if self.dense is not None:
            features = self.dense(self.dropout(features)).tanh()
        return self.out_proj(self.dropout(features))
