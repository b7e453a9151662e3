"""The output projection, the cross-entropy and the logit terms, a few rows at a time.

The logits of a batch are its largest tensor by far, and autograd would keep several copies. Here each
chunk's gradient is taken as soon as its loss is, and the chunk is dropped. The result equals

    logits = passes.student.logits
    F.cross_entropy(logits, passes.targets, reduction="sum") + sum(weight * term(passes) for each term)
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lpt_fairseq.methods.passes import HiddenStates, Passes
from lpt_fairseq.methods.term import LogitTerm, Prediction
from lpt_fairseq.models.backbone import Projection
from lpt_fairseq.models.kernels import product

CHUNK = {"cpu": 1 << 23, "cuda": 1 << 26}  # logits at a time
LM = "mlm"  # the name of the cross-entropy among the parts, whatever the objective


@dataclass(frozen=True)
class WeightedTerm:
    name: str
    weight: float
    term: LogitTerm
    passes: Passes  # what it applies to: the whole batch, or its last examples


def vocabulary_loss(
    passes: Passes, terms: Sequence[WeightedTerm] = (), compiled: bool = False
) -> tuple[Tensor, dict[str, Tensor]]:
    """The cross-entropy plus the weighted terms, and each of them unweighted, by name.

    `compiled` applies where there is no term, to a batch of fixed shape.
    """
    names = [LM, *(term.name for term in terms)]
    parts = {name: torch.zeros((), device=passes.model.device) for name in names}
    projection = passes.model.projection
    if projection is None:
        return _through_whole_head(parts, passes, terms), parts
    features = passes.student.before_logits  # [targets, width]
    gradients = _ProjectionGradients(projection)
    is_trained = any(tensor is not None and tensor.requires_grad for tensor in (features, *projection))
    needs_gradients = is_trained and torch.is_grad_enabled()

    with torch.no_grad():
        weight = _in_compute_type(projection.weight)
        for rows in _chunks(len(features), len(weight), features.device):
            logits = product(features[rows], weight, projection.bias)
            if compiled and not terms:
                by_logits = _add_compiled_cross_entropy(parts, logits, rows, passes)
            else:
                by_logits = _add_losses(parts, Prediction(logits), rows, passes, terms)
            del logits  # they are as large as their gradient
            if needs_gradients:
                gradients.add(by_logits, features[rows], weight)

    loss = _total(parts, terms)
    if needs_gradients:
        loss = _KnownGradients.apply(loss, gradients.totals(), features, *projection)
    return loss, parts


def target_losses(passes: Passes) -> Tensor:
    """The cross-entropy at each target, for scoring. [targets]"""
    model, states = passes.model, passes.student.masked
    losses = []
    for rows in _chunks(len(states), model.description.vocabulary_size, states.device):
        losses.append(
            F.cross_entropy(_logits_at(passes.student, rows), passes.targets[rows], reduction="none")
        )
    return torch.cat(losses)


def _logits_at(states: HiddenStates, rows: slice) -> Tensor:
    projection = states.model.projection
    if projection is None:
        return states.model.head_transform(states.masked[rows]).float()
    return product(states.before_logits[rows], *projection)


def _through_whole_head(parts: dict[str, Tensor], passes: Passes, terms: Sequence[WeightedTerm]) -> Tensor:
    """For a head that is more than a product. Autograd takes each chunk's gradient back through it."""
    model, states = passes.model, passes.student.masked
    in_layers = set(model.layers.parameters())
    head = [weight for weight in model.parameters() if weight.requires_grad and weight not in in_layers]
    by_states: list[Tensor] = []
    by_head: list[Tensor | None] = [None] * len(head)
    for rows in _chunks(len(states), model.description.vocabulary_size, states.device):
        chunk = states[rows].detach().requires_grad_(torch.is_grad_enabled())
        logits = model.head_transform(chunk)
        with torch.no_grad():
            by_logits = _add_losses(parts, Prediction(logits), rows, passes, terms)
        if logits.requires_grad:
            by_chunk, *by_weights = torch.autograd.grad(logits, [chunk, *head], by_logits, allow_unused=True)
            by_states.append(by_chunk)
            for place, gradient in enumerate(by_weights):
                if gradient is not None:
                    by_head[place] = _add(by_head[place], gradient)
    loss = _total(parts, terms)
    return _KnownGradients.apply(loss, [torch.cat(by_states), *by_head], states, *head) if by_states else loss


def _total(parts: dict[str, Tensor], terms: Sequence[WeightedTerm]) -> Tensor:
    return parts[LM] + sum(each.weight * parts[each.name] for each in terms)


def _add_losses(
    parts: dict[str, Tensor], student: Prediction, rows: slice, passes: Passes, terms: Sequence[WeightedTerm]
) -> Tensor:
    """Add one chunk's losses to `parts`. Return their gradient by its logits, in place of `student.probs`."""
    batch = passes.batch
    targets = passes.targets[rows, None]  # [rows, 1]
    cross_entropy = student.log_normaliser - student.logits.gather(1, targets)[:, 0]
    parts[LM] += batch.weighted(cross_entropy, rows).sum()

    term_gradients = []
    for each in terms:
        skipped = len(batch.slots) - len(each.passes.batch.slots)  # the rows before the term's first
        first = max(rows.start, skipped)
        if first >= rows.stop:
            continue
        own_rows = slice(first - skipped, rows.stop - skipped)
        values, gradient = each.term.values_and_gradient(
            student.from_row(first - rows.start),
            _teacher_logits(each, own_rows),
            each.passes.targets[own_rows],
        )
        parts[each.name] += each.passes.batch.weighted(values, own_rows).sum()
        if each.passes is not passes:  # its spare slots lie on other examples' targets
            gradient = each.passes.batch.weighted(gradient, own_rows)
        term_gradients.append((each.weight, gradient))

    # The cross-entropy's gradient is the probabilities, less 1 at the target.
    by_logits = student.probs.scatter_add_(1, targets, student.probs.new_full(targets.shape, -1))
    for weight, gradient in term_gradients:
        by_logits[-len(gradient) :].add_(gradient, alpha=weight)
    return batch.weighted(by_logits, rows)


def _add_compiled_cross_entropy(
    parts: dict[str, Tensor], logits: Tensor, rows: slice, passes: Passes
) -> Tensor:
    assert passes.batch.slot_weights is not None
    loss, by_logits = _compiled_cross_entropy()(logits, passes.targets[rows], passes.batch.slot_weights[rows])
    parts[LM] += loss
    return by_logits


@cache
def _compiled_cross_entropy() -> Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]:
    """The loss and its gradient, fused so that the logits are never stored in fp32."""

    def cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = logits.float().log_softmax(-1)
        is_target = torch.arange(logits.shape[1], device=logits.device) == targets[:, None]
        loss = -(log_probs.gather(1, targets[:, None])[:, 0] * weights).sum()
        gradient = (log_probs.exp() - is_target.float()) * weights[:, None]
        return loss, gradient.to(logits.dtype)

    return torch.compile(cross_entropy, dynamic=True, fullgraph=True)


def _teacher_logits(each: WeightedTerm, rows: slice) -> Tensor | None:
    return _logits_at(each.passes.teacher, rows) if each.term.needs_teacher else None


def _in_compute_type(weight: Tensor) -> Tensor:
    """Converted once, where autocast would convert it for each chunk."""
    if torch.is_autocast_enabled(weight.device.type):
        return weight.to(torch.get_autocast_dtype(weight.device.type))
    return weight


def _chunks(rows: int, vocabulary_size: int, device: torch.device) -> list[slice]:
    """Chunks of near-equal size; a single empty one when there are no rows."""
    needed = math.ceil(rows * vocabulary_size / CHUNK.get(device.type, CHUNK["cpu"]))
    count = max(1, min(rows, needed))
    return [slice(rows * chunk // count, rows * (chunk + 1) // count) for chunk in range(count)]


class _ProjectionGradients:
    """The backward pass of logits = features @ weight.T + bias, gathered chunk by chunk in fp32."""

    def __init__(self, projection: Projection) -> None:
        self.projection = projection
        self.by_features: list[Tensor] = []
        self.by_weight: Tensor | None = None
        self.by_bias: Tensor | None = None

    def add(self, by_logits: Tensor, features: Tensor, weight: Tensor) -> None:
        if self.projection.bias is not None and self.projection.bias.requires_grad:
            self.by_bias = _add(self.by_bias, by_logits.sum(0, dtype=torch.float32))
        by_logits = by_logits.to(weight.dtype)
        self.by_features.append(product(by_logits, weight.T))
        if self.projection.weight.requires_grad:
            self.by_weight = _add_product(self.by_weight, by_logits.T, features.to(weight.dtype))

    def totals(self) -> list[Tensor | None]:
        return [torch.cat(self.by_features).float(), self.by_weight, self.by_bias]


def _add_product(total: Tensor | None, left: Tensor, right: Tensor) -> Tensor:
    if total is not None and total.dtype == left.dtype:
        return total.addmm_(left, right)  # without a second tensor as large as the embeddings
    return _add(total, left @ right)


def _add(total: Tensor | None, part: Tensor) -> Tensor:
    return part.float() if total is None else total.add_(part)


class _KnownGradients(torch.autograd.Function):
    """Joins a loss to the graph, given its inputs' gradients."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor | None], *inputs: Tensor | None) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients = ctx.gradients
        del ctx.gradients  # with no other owner, autograd takes them over instead of copying
        for gradient in gradients:
            if gradient is not None:
                gradient.mul_(scale)
        return None, None, *gradients
