"""Weights that are never trained, held as they are stored: in half precision, with a low-rank change apart.

A `FrozenWeight` acts as the float32 tensor

    base + left @ right

which is computed at each use and never kept. So a model takes the memory of its published files, models with
one base share it, and a change far below bfloat16's resolution still counts.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from lpt_fairseq.errors import LptError

aten = torch.ops.aten
HALF_TYPES = (torch.bfloat16, torch.float16)
AT_ONCE = 1 << 18  # numbers of a weight that a CPU computes for a product
LARGE = 1 << 28  # weights. A smaller model is widened once, when it is opened, since that is faster


class Change(NamedTuple):
    """left @ right, in the layout of the weight. A stack of experts has one for each."""

    left: Tensor  # [..., rows, rank]
    right: Tensor  # [..., rank, columns]

    @property
    def rank(self) -> int:
        return self.left.shape[-1]

    def plus(self, other: "Change") -> "Change":
        """A sum of products is one product of the factors side by side."""
        return Change(torch.cat([self.left, other.left], -1), torch.cat([self.right, other.right], -2))

    def transposed(self) -> "Change":
        return Change(self.right.mT, self.left.mT)


class FrozenWeight(Tensor):
    """`rounding` is a half-precision type that the sum has been converted to, on its way to `dtype`."""

    base: Tensor
    change: Change | None
    rounding: torch.dtype | None

    def __new__(
        cls,
        base: Tensor,
        change: Change | None = None,
        rounding: torch.dtype | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> "FrozenWeight":
        weight: Any = Tensor._make_wrapper_subclass(
            cls, base.shape, strides=base.stride(), dtype=dtype, device=base.device
        )
        weight.base, weight.change, weight.rounding = base, change, rounding
        return weight

    def computed(self) -> Tensor:
        value = self.base
        if self.change is not None:
            with torch.autocast("cuda" if self.is_cuda else "cpu", enabled=False):
                value = (self.change.left @ self.change.right).add_(value)
        return self._converted(value)

    def _converted(self, value: Tensor) -> Tensor:
        return value.to(self.rounding or self.dtype).to(self.dtype)

    def _with(self, base: Tensor, change: Change | None) -> "FrozenWeight":
        return FrozenWeight(base, change, self.rounding, self.dtype)

    # What torch asks of a subclass. Autograd keeps a weight's views, so those stay frozen.

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, operation: Any, types: Any, args: Any = (), options: Any = None) -> Any:  # type: ignore[override]
        options = options or {}
        if isinstance(args[0], cls):
            if operation._schema.is_mutable:
                raise LptError("A frozen weight can't be changed in place. Change a clone of it.")
            result = args[0]._without_computing(operation, *args[1:], **options)
            if result is not None:
                return result
        is_product = operation in (aten.mm.default, aten.addmm.default) and not options
        if is_product and isinstance(args[-1], cls) and args[-1]._is_multiplied_in_parts:
            *bias, inputs, weight = args
            product = weight._product_in_parts(computed(inputs))
            return product.add_(*bias) if bias else product
        args, options = tree_map_only(cls, cls.computed, (args, options))
        return operation(*args, **options)

    def _without_computing(self, operation: Any, *args: Any, **options: Any) -> Tensor | None:
        base, change = self.base, self.change
        if operation in (aten.detach.default, aten.alias.default):
            return self._with(base, change)
        if operation is aten._to_copy.default:
            return self._moved(options.get("device") or self.device, options.get("dtype") or self.dtype)
        if operation is aten.t.default or (operation is aten.transpose.int and self._are_last_two(args)):
            return self._with(base.mT, change and change.transposed())
        if operation is aten.select.int and self.dim() == 3 and args[0] == 0:
            expert = args[1]
            return self._with(base[expert], change and Change(change.left[expert], change.right[expert]))
        if operation is aten.embedding.default and change is None:
            return self._converted(operation(base, *args, **options))
        if operation is aten.clone.default:
            return self.computed().clone()
        return None

    @property
    def _is_multiplied_in_parts(self) -> bool:
        needs_computing = (
            self.change is not None or self.base.dtype != self.dtype or self.rounding is not None
        )
        return needs_computing and self.is_cpu and self.dtype == torch.float32 and self.numel() > AT_ONCE

    def _product_in_parts(self, inputs: Tensor) -> Tensor:
        """inputs @ self, a few of the stored rows at a time. New memory costs more than a product."""
        is_transposed = self.base.stride(0) == 1
        stored = self._with(self.base.mT, self.change and self.change.transposed()) if is_transposed else self
        rows, columns = stored.shape
        size = max(1, AT_ONCE // columns)
        scratch = inputs.new_empty(size, columns)
        product = inputs.new_zeros(len(inputs), self.shape[1])
        for start in range(0, rows, size):
            part = slice(start, start + size)
            values = stored._compute_rows(part, scratch)
            if is_transposed:
                product[:, part] = inputs @ values.T
            else:
                product.addmm_(inputs[:, part], values)
        return product

    def _compute_rows(self, rows: slice, scratch: Tensor) -> Tensor:
        base = self.base[rows]
        values = scratch[: len(base)].copy_(base)
        if self.change is not None:
            values.addmm_(self.change.left[rows], self.change.right)
        return values.copy_(values.to(self.rounding)) if self.rounding else values

    def _are_last_two(self, axes: tuple[int, ...]) -> bool:
        return {axis % self.dim() for axis in axes} == {self.dim() - 2, self.dim() - 1}

    def _moved(self, device: torch.device, dtype: torch.dtype) -> "FrozenWeight":
        change = self.change and Change(self.change.left.to(device), self.change.right.to(device))
        rounding = self.rounding or (dtype if dtype in HALF_TYPES else None)
        return FrozenWeight(_shared_on(device, self.base), change, rounding, dtype)

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        """With these two, `Module.to` moves the whole of it."""
        return ["base"], (self.change, self.rounding, self.dtype)

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], rest: Any, *_: Any) -> "FrozenWeight":
        return FrozenWeight(inner["base"], *rest)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It is pickled as an ordinary tensor."""
        return self.computed().__reduce_ex__(protocol)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"FrozenWeight({self.computed()})"


def _shared_on(device: torch.device, base: Tensor) -> Tensor:
    """All models with this base get one copy of it on a device."""
    if base.device == device:
        return base
    original = vars(base).get("original", base)
    copies = vars(original).setdefault("copies", weakref.WeakValueDictionary())
    copy = copies.get(device)
    if copy is None:
        copy = copies[device] = base.to(device)
        vars(copy)["original"] = original  # which the store knows only as long as it lives
    return copy


def is_large(weights: dict[str, Tensor]) -> bool:
    return sum(weight.numel() for weight in weights.values()) > LARGE


def computed(weight: Tensor) -> Tensor:
    """An ordinary tensor. It may be the stored one, so it must not be changed."""
    return weight.computed() if isinstance(weight, FrozenWeight) else weight


def parts_of(weight: Tensor) -> tuple[Tensor, Change | None]:
    if isinstance(weight, FrozenWeight) and weight.rounding is None:
        return weight.base, weight.change
    return computed(weight), None


def changed(weight: Tensor, change: Change) -> FrozenWeight:
    base, earlier = parts_of(weight)
    return FrozenWeight(base, earlier.plus(change) if earlier else change)


def narrowed(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """A matrix that `dtype` holds exactly is frozen in that. Any other tensor stays as it is."""
    if isinstance(weight, FrozenWeight) or weight.dim() < 2 or weight.dtype != torch.float32:
        return weight
    base = weight.to(dtype)
    return FrozenWeight(base) if dtype in HALF_TYPES and base.float().equal(weight) else weight


def between(weight: Tensor, previous: Tensor, share: float) -> Tensor:
    """`weight.lerp(previous, share)`. What has only gained a low-rank change keeps its base."""
    (base, change), (previous_base, previous_change) = parts_of(weight), parts_of(previous)
    if not is_same(base, previous_base):
        return computed(weight).lerp(computed(previous).to(weight.dtype), share)
    if change is None:
        return weight
    left = change.left.clone()
    left[..., previous_change.rank if previous_change else 0 :] *= 1 - share
    return FrozenWeight(base, Change(left, change.right))


def is_same(tensor: Tensor, other: Tensor) -> bool:
    return tensor is other or (tensor.dtype == other.dtype and tensor.equal(other))


def map_weights(weights: dict[str, Tensor], function: Callable[[str, Tensor], Tensor]) -> dict[str, Tensor]:
    """Tied weights stay one tensor."""
    by_identity: dict[Any, Tensor] = {}
    mapped = {}
    for name, weight in weights.items():
        if identity(weight) not in by_identity:
            by_identity[identity(weight)] = function(name, weight)
        mapped[name] = by_identity[identity(weight)]
    return mapped


def identity(weight: Tensor) -> tuple:
    """It is the same for the names of a tied weight."""
    if isinstance(weight, FrozenWeight):
        return identity(weight.base), weight.change and identity(weight.change.left), weight.dtype
    return weight.data_ptr(), weight.dtype, weight.shape, weight.stride()


def replace_weight(parameter: Tensor, value: Tensor) -> None:
    """Without a copy. The parameter stays the same object, so its ties hold."""
    torch.utils.swap_tensors(parameter, nn.Parameter(value.detach(), parameter.requires_grad))


@torch.no_grad()
def hold(model: nn.Module, weights: dict[str, Tensor]) -> None:
    """`load_state_dict`, but a weight that is not trained is used where it lies."""
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad and name in weights and weights[name].shape == parameter.shape:
            replace_weight(parameter, weights[name].to(parameter.dtype))
    held = {
        name for name, weight in model.named_parameters(remove_duplicate=False) if not weight.requires_grad
    }
    unfit = {name for name in held & weights.keys() if weights[name].shape != model.get_parameter(name).shape}
    rest = {name: weight for name, weight in weights.items() if name not in held}
    missing, unexpected = nn.Module.load_state_dict(model, rest, strict=False)
    unfit |= {*missing, *unexpected} - (held & weights.keys())
    if unfit:
        raise RuntimeError(f"They differ at {min(unfit)}.")
