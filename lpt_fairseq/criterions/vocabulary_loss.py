"""The LM head's last product, the cross-entropy and the logit terms, a few rows at a time.

The logits of a batch are its largest tensor by far, and autograd would keep several copies. Here each
chunk's gradient is taken as soon as its loss is, and the chunk is dropped.
"""

from typing import Any

import torch
from torch import Tensor

from lpt_fairseq.criterions.passes import Passes
from lpt_fairseq.criterions.term import LogitTerm, Prediction
from lpt_fairseq.models.kernels import product

CHUNK = {"cpu": 1 << 23, "cuda": 1 << 26}  # logits at a time


class _KnownGradients(torch.autograd.Function):
    """Joins a loss to the graph, given its inputs' gradients."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor | None], *inputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.gradients
        del ctx.gradients  # with no other owner, autograd takes them over instead of copying
        return None, None, *(None if gradient is None else gradient.mul_(scale) for gradient in gradients)


def vocabulary_loss(
    passes: Passes, terms: dict[str, tuple[float, LogitTerm, Passes]]
) -> tuple[Tensor, dict[str, Tensor]]:
    """The cross-entropy plus the weighted terms, and each of them unweighted, by name.

    A term comes with its weight and with what it applies to: `passes`, or those of its last examples.
    """
    features, head = passes.student.before_logits, passes.model.lm_head  # [masked, width]
    targets = passes.sample["target"].flatten()[passes.sample["masked"], None]
    for_features, for_head = features.requires_grad, features.requires_grad and head.weight.requires_grad
    parts = {name: features.new_zeros((), dtype=torch.float32) for name in ("mlm", *terms)}
    by_features, by_weight, by_bias = [], None, None

    with torch.no_grad():
        weight = head.weight
        if torch.is_autocast_enabled(features.device.type):
            weight = weight.to(torch.get_autocast_dtype(features.device.type))  # once, not for each chunk
        for rows in _chunks(len(features), len(weight), features.device):
            student = Prediction(product(features[rows], weight, head.bias))
            parts["mlm"] += (student.log_normaliser - student.logits.gather(1, targets[rows])[:, 0]).sum()
            if not (for_features or terms):
                continue
            by_terms = []
            for name, (scale, term, own) in terms.items():
                skipped = passes.masked_tokens - own.masked_tokens
                if (first := max(rows.start, skipped)) < rows.stop:
                    own_rows = slice(first - skipped, rows.stop - skipped)
                    value, gradient = term.on_rows(own, own_rows, student.from_row(first - rows.start))
                    parts[name] += value
                    by_terms.append((scale, gradient))
            minus_one = student.probs.new_full(targets[rows].shape, -1)
            by_logits = student.probs.scatter_add_(1, targets[rows], minus_one)
            for scale, gradient in by_terms:
                by_logits[-len(gradient) :].add_(gradient, alpha=scale)
            del student, by_terms
            if for_head:
                by_bias = _add(by_bias, by_logits.sum(0))
            by_logits = by_logits.to(weight.dtype)
            by_features.append(product(by_logits, weight.T))
            if for_head:
                by_weight = _add_product(by_weight, by_logits.T, features[rows].to(weight.dtype))

    loss = parts["mlm"] + sum(scale * parts[name] for name, (scale, *_) in terms.items())
    if for_features:
        gradients = [torch.cat(by_features).float(), by_weight, by_bias]
        loss = _KnownGradients.apply(loss, gradients, features, head.weight, head.bias)
    return loss, parts


def _chunks(rows: int, vocabulary_size: int, device: torch.device) -> list[slice]:
    """Chunks of near-equal size; a single empty one when there are no rows."""
    count = max(1, min(rows, -(-rows * vocabulary_size // CHUNK.get(device.type, CHUNK["cpu"]))))
    return [slice(rows * chunk // count, rows * (chunk + 1) // count) for chunk in range(count)]


def _add_product(total: Tensor | None, left: Tensor, right: Tensor) -> Tensor:
    if total is not None and total.dtype == left.dtype:
        return total.addmm_(left, right)  # without a second tensor as large as the embeddings
    return _add(total, left @ right)


def _add(total: Tensor | None, part: Tensor) -> Tensor:
    return part.float() if total is None else total.add_(part)
