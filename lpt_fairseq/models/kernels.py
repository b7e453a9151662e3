"""Faster forms of torch's operations: three for CPUs, and attention without padding for GPUs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lpt_fairseq.models.frozen import FrozenWeight

# torch sends fp32 products to MKL, which is not tuned for AMD processors. oneDNN is tuned for all x86 ones.
_VECTORS = torch.backends.cpu.get_cpu_capability()
_ONEDNN = _VECTORS in ("AVX2", "AVX512") and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_SMALL_PRODUCT = 200_000_000  # multiplications; below this, oneDNN's set-up for each new shape isn't repaid
END_TO_END_WIDTHS = range(8, 129, 8)  # of a head


def _eager_on_cpu(x: Tensor) -> bool:
    return x.device.type == "cpu" and not torch.compiler.is_compiling()


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        _ONEDNN
        and not isinstance(weight, FrozenWeight)
        and (weight.is_contiguous() or _VECTORS == "AVX512")  # its AVX2 kernel is slow on a transposed weight
        and _eager_on_cpu(x)
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and x.numel() * len(weight) >= _SMALL_PRODUCT
    )


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for use outside autograd."""
    if _suits_onednn(x, weight):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        return (
            product(grad, weight.T) if for_x else None,
            grad.T @ x if for_weight else None,  # oneDNN would first copy the transpose
            grad.sum(0) if for_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.dim() == 2 and _suits_onednn(x, weight):
        return _Linear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


def dropout(x: Tensor, rate: float, residual: Tensor | None = None) -> Tensor:
    """`residual + F.dropout(x, rate)`. On a CPU the rate is met to the nearest 1/65536."""
    if not (rate and _eager_on_cpu(x)):
        return F.dropout(x, rate) if residual is None else residual + F.dropout(x, rate)
    # torch draws one random number for each element. Here each 64-bit number serves four.
    draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    dropped = min(round(rate * 2**16), 2**16 - 1)
    keep = torch.from_numpy((draws.numpy().view("uint16")[: x.numel()] >= dropped).view("uint8"))
    start = x.new_zeros(()) if residual is None else residual
    return torch.addcmul(start, x, keep.view(x.shape), value=2**16 / (2**16 - dropped))


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, rate: float) -> Tensor:
    """Scaled dot-product attention with dropout, on [batch, heads, length, head width]."""
    if not (rate and _eager_on_cpu(query)):
        bias = None if bias is None else bias.to(query.dtype)
        return F.scaled_dot_product_attention(query, key, value, bias, rate)
    scores = (query * query.shape[-1] ** -0.5) @ key.mT  # torch's fused CPU kernel has no dropout
    if bias is not None:
        scores = scores + bias
    return dropout(scores.softmax(-1), rate) @ value


@contextmanager
def fast_products() -> Iterator[None]:
    """TF32 on a GPU: ten bits are enough for the curvature, and its products are several times as fast."""
    was_allowed = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = was_allowed


def avoid_cudnn_attention() -> None:
    """torch prefers it on an H100, but it builds a plan for each new shape, and our batches differ."""
    torch.backends.cuda.enable_cudnn_sdp(False)


def attention_end_to_end(
    query: Tensor, key: Tensor, value: Tensor, boundaries: Tensor, longest: int, rate: float
) -> Tensor:
    """The same on [tokens, heads, head width], within each example. torch's public form has no dropout."""
    is_causal = returns_mask = False
    return torch.ops.aten._flash_attention_forward(
        query, key, value, boundaries, boundaries, longest, longest, rate, is_causal, returns_mask
    )[0]
