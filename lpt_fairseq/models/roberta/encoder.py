"""RoBERTa's encoder, with fairseq's parameter names, computed on real tokens only.

Hidden states are [tokens, width]: the batch's rows end to end, without their padding. Only attention
needs the rectangle, and a `Grid` takes it there and back.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lpt_fairseq.data.vocabulary import Vocabulary
from lpt_fairseq.models import kernels
from lpt_fairseq.models.description import Sizes

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_accurate": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
}


@dataclass(frozen=True)
class Dropouts:
    hidden: float = 0.1
    attention: float = 0.1
    head: float = 0.1


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Left to `initialise`: most weights are about to be loaded, and drawing them takes seconds."""

    def forward(self, input: Tensor) -> Tensor:
        return kernels.linear(input, self.weight, self.bias)


def initialise(module: nn.Module) -> None:
    """BERT's initial weights."""
    for part in module.modules():
        if isinstance(part, nn.Linear | nn.Embedding):
            nn.init.normal_(part.weight, std=0.02)
        if isinstance(part, nn.Linear):
            nn.init.zeros_(part.bias)
        if isinstance(part, nn.Embedding):
            nn.init.zeros_(part.weight[Vocabulary.pad])


class Grid:
    """Where a batch's real tokens stand in its padded rectangle."""

    def __init__(self, src_tokens: Tensor, real: Tensor, end_to_end: bool = False) -> None:
        self.shape = src_tokens.shape  # [batch, length]
        self.real = real if len(real) < src_tokens.numel() else None
        self.bias = None  # added to attention scores
        self.boundaries = None  # of the examples among the real tokens, for attention that needs no rectangle
        if end_to_end:
            lengths = (src_tokens != Vocabulary.pad).sum(1)
            self.boundaries = F.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
        elif self.real is not None:
            self.bias = torch.where(src_tokens == Vocabulary.pad, -torch.inf, 0.0)[:, None, None, :]

    def pad(self, x: Tensor) -> Tensor:
        """[tokens, ...] to [batch, length, ...]"""
        if self.real is not None:
            x = x.new_zeros(self.shape[0] * self.shape[1], *x.shape[1:]).index_copy_(0, self.real, x)
        return x.view(*self.shape, *x.shape[1:])

    def unpad(self, x: Tensor) -> Tensor:
        """[batch, length, ...] to [tokens, ...]"""
        x = x.flatten(0, 1)
        return x if self.real is None else x.index_select(0, self.real)


class SelfAttention(nn.Module):
    def __init__(self, sizes: Sizes, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = sizes.heads, dropout
        self.k_proj = Linear(sizes.width, sizes.width)
        self.v_proj = Linear(sizes.width, sizes.width)
        self.q_proj = Linear(sizes.width, sizes.width)
        self.out_proj = Linear(sizes.width, sizes.width)

    def forward(self, x: Tensor, grid: Grid, rows: Tensor | None) -> Tensor:
        projected = [self.q_proj(x), self.k_proj(x), self.v_proj(x)]
        query, key, value = (each.view(len(x), self.heads, -1) for each in projected)
        mixed = self._attend(query, key, value, grid).flatten(1)  # [tokens, width]
        if rows is not None:
            mixed = mixed.index_select(0, rows)
        return self.out_proj(mixed)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, grid: Grid) -> Tensor:
        """On [tokens, heads, head width]."""
        rate = self.dropout * self.training
        if grid.boundaries is not None:
            return kernels.attention_end_to_end(query, key, value, grid.boundaries, grid.shape[1], rate)
        query, key, value = (grid.pad(each).transpose(1, 2) for each in (query, key, value))
        return grid.unpad(kernels.attention(query, key, value, grid.bias, rate).transpose(1, 2))


class Layer(nn.Module):
    def __init__(self, sizes: Sizes, dropouts: Dropouts) -> None:
        super().__init__()
        self.activation, self.dropout = ACTIVATIONS[sizes.activation], dropouts.hidden
        self.self_attn = SelfAttention(sizes, dropouts.attention)
        self.self_attn_layer_norm = nn.LayerNorm(sizes.width, sizes.norm_eps)
        self.fc1 = Linear(sizes.width, sizes.ffn_width)
        self.fc2 = Linear(sizes.ffn_width, sizes.width)
        self.final_layer_norm = nn.LayerNorm(sizes.width, sizes.norm_eps)

    def forward(self, x: Tensor, grid: Grid, rows: Tensor | None = None) -> Tensor:
        """The layer's output, at `rows` of `x` alone when they are given."""
        rate = self.dropout * self.training
        residual = x if rows is None else x.index_select(0, rows)
        attended = self.self_attn(x, grid, rows)
        x = self.self_attn_layer_norm(kernels.dropout(attended, rate, residual=residual))
        transformed = self.fc2(self.activation(self.fc1(x)))
        return self.final_layer_norm(kernels.dropout(transformed, rate, residual=x))


def _empty_embedding(rows: int, width: int) -> nn.Embedding:
    return nn.Embedding(rows, width, Vocabulary.pad, _weight=torch.empty(rows, width))


class SentenceEncoder(nn.Module):
    def __init__(self, sizes: Sizes, vocabulary_size: int, dropouts: Dropouts) -> None:
        super().__init__()
        self.dropout = dropouts.hidden
        self.embed_tokens = _empty_embedding(vocabulary_size, sizes.width)
        self.embed_positions = _empty_embedding(Vocabulary.pad + 1 + sizes.positions, sizes.width)
        self.layernorm_embedding = nn.LayerNorm(sizes.width, sizes.norm_eps)
        self.layers = nn.ModuleList(Layer(sizes, dropouts) for _ in range(sizes.layers))
        self.register_buffer("version", torch.tensor([3.0]))  # fairseq's layout of these weights

    def embed(self, src_tokens: Tensor, grid: Grid) -> Tensor:
        """The first layer's input, [tokens, width]."""
        positions = Vocabulary.pad + (src_tokens != Vocabulary.pad).cumsum(1)  # fairseq's numbering
        x = self.embed_tokens(grid.unpad(src_tokens)) + self.embed_positions(grid.unpad(positions))
        return kernels.dropout(self.layernorm_embedding(x), self.dropout * self.training)
