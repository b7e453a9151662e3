"""How `laplace` pulls on one map, by the penalty trace(Dᵀ G D A) / 2. D is how far the map has moved.

Every rank has a pull for each map, and calls it. Only the map's keeper has its factors, and computes.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from lpt_fairseq.methods.curvature import Factors, Map
from lpt_fairseq.methods.factors import times, without_bias
from lpt_fairseq.methods.stiff_pull import Side, correction
from lpt_fairseq.models.sharding import Keeper, whole

WORDS_AT_ONCE = 2048
SideOf = Callable[[Tensor], Side]
AnchorOf = Callable[[Tensor], Tensor]  # a copy of a map's matrix


class Pull:
    """One kind adds to the gradients. The other takes an implicit step after the optimizer's."""

    def __init__(self, linear_map: Map, keeper: Keeper) -> None:
        self.map, self.keeper = linear_map, keeper

    def before_update(self, strength: float, gradient_scale: float) -> Iterator[tuple[Tensor, Tensor]]:
        """Pairs of a weight and the penalty's gradient. Their own are `gradient_scale` times too large."""
        return iter(())

    def after_update(self, step_size: float) -> None:
        """`step_size` is the rate times the strength."""

    def _dealt(
        self, weights: Sequence[Tensor], values: Sequence[Tensor] | None
    ) -> list[tuple[Tensor, Tensor]]:
        """Each weight with this rank's part of its value, which only the keeper has."""
        return [
            (weight, self.keeper.deal(values[place] if values else None, like=weight))
            for place, weight in enumerate(weights)
        ]


def _gradient_norm(weights: Sequence[Tensor]) -> Tensor | None:
    norms = [whole(weight.grad.norm()) for weight in weights if weight.grad is not None]
    return torch.stack(norms).norm() if norms else None


# On the weights themselves


class _Anchored(Pull):
    def __init__(self, linear_map: Map, keeper: Keeper, anchor_of: AnchorOf) -> None:
        super().__init__(linear_map, keeper)
        matrix = linear_map.matrix()
        self.anchor = anchor_of(matrix) if keeper.is_here else None

    def change(self) -> Tensor | None:
        """D, on the keeper. With a bias, `matrix` is a copy already, and may be the embeddings'."""
        matrix = self.map.matrix()
        if self.anchor is None:
            return None
        return matrix - self.anchor if self.map.bias is None else matrix.sub_(self.anchor)


class GradientPull(_Anchored):
    """For a map to or from the vocabulary, where that side's factor is diagonal."""

    def __init__(self, linear_map: Map, keeper: Keeper, factors: Factors | None, anchor_of: AnchorOf) -> None:
        super().__init__(linear_map, keeper, anchor_of)
        self.sides = linear_map.sides(factors) if factors else None

    def before_update(self, strength: float, gradient_scale: float) -> Iterator[tuple[Tensor, Tensor]]:
        change, gradients = self.change(), None
        if change is not None and self.sides:
            of_words, of_states = self.sides
            for rows in change.split(WORDS_AT_ONCE):  # in place, since it is as large as the embeddings
                rows.copy_(times(rows, of_states))
            gradients = self.map.split(change.mul_(strength * of_words[:, None]))
        yield from self._dealt(self.map.parameters, gradients)


class ImplicitPull(_Anchored):
    """For a map of the layers. See `stiff_pull`."""

    def __init__(self, linear_map: Map, keeper: Keeper, factors: Factors | None, side_of: SideOf) -> None:
        super().__init__(linear_map, keeper, torch.clone)
        self.sides = [side_of(factor) for factor in linear_map.sides(factors)] if factors else []
        self.gradient_norm: Tensor | None = None

    def before_update(self, strength: float, gradient_scale: float) -> Iterator[tuple[Tensor, Tensor]]:
        norm = _gradient_norm(self.map.parameters)
        self.gradient_norm = None if norm is None else norm / gradient_scale
        return iter(())

    def after_update(self, step_size: float) -> None:
        if self.gradient_norm is None:
            return
        change, corrections = self.change(), None
        if change is not None:
            left, right = self.sides
            corrections = self.map.split(correction(left, right, change, self.gradient_norm, step_size))
        for weight, part in self._dealt(self.map.parameters, corrections):
            weight.add_(part)


# On a low-rank change, D = scale * up @ down. The penalty is then
#
#     trace((upᵀ G up) (down A downᵀ)) * scale² / 2
#
# so nothing as large as D is ever made.


class _OnLowRank(Pull):
    def __init__(self, linear_map: Map, keeper: Keeper) -> None:
        super().__init__(linear_map, keeper)
        assert linear_map.low_rank is not None
        self.thin = [linear_map.low_rank.up, linear_map.low_rank.down]
        self.squared_scale = linear_map.low_rank.scale**2


class LowRankPull(_OnLowRank):
    """With either thin factor held, the penalty on the other has the Kronecker form again."""

    def __init__(self, linear_map: Map, keeper: Keeper, factors: Factors | None, side_of: SideOf) -> None:
        super().__init__(linear_map, keeper)
        self.sides = []
        if factors:
            self.sides = [
                side_of(factors.outputs),
                side_of(without_bias(factors.inputs, linear_map.input_count)),
            ]
        self.gradient_norms: list[Tensor] = []

    def before_update(self, strength: float, gradient_scale: float) -> Iterator[tuple[Tensor, Tensor]]:
        norms = [_gradient_norm([factor]) for factor in self.thin]
        self.gradient_norms = [norm / gradient_scale for norm in norms if norm is not None]
        return iter(())

    def after_update(self, step_size: float) -> None:
        if not self.gradient_norms:
            return
        up, down = (whole(factor.detach()) for factor in self.thin)
        corrections = None
        if self.sides:
            (outputs, inputs), (of_up, of_down) = self.sides, self.gradient_norms
            step_size *= self.squared_scale
            to_up = correction(outputs, inputs.through(down), up, of_up, step_size)
            corrections = [to_up, torch.zeros_like(down)]
            if of_down > 0:  # it has no gradient while `up` is still zero
                corrections[1] = correction(outputs.through((up + to_up).T), inputs, down, of_down, step_size)
        for factor, part in self._dealt(self.thin, corrections):
            factor.add_(part)


class LowRankGradientPull(_OnLowRank):
    """For a bare weight, whose factors are diagonal."""

    def __init__(self, linear_map: Map, keeper: Keeper, factors: Factors | None) -> None:
        super().__init__(linear_map, keeper)
        self.factors = factors

    def before_update(self, strength: float, gradient_scale: float) -> Iterator[tuple[Tensor, Tensor]]:
        up, down = (whole(factor.detach()) for factor in self.thin)
        gradients = None
        if self.factors:
            g_up = self.factors.outputs.view(*up.shape[:-1], 1) * up
            down_a = down * self.factors.inputs * (strength * self.squared_scale)
            gradients = [g_up @ (down_a @ down.mT), (up.mT @ g_up) @ down_a]
        yield from self._dealt(self.thin, gradients)
