"""The pull on a map whose factors are both matrices, taken as an implicit step beside the optimizer's.

Along its top directions such a pull is a thousand times stiffer than along the rest. Added to the gradient,
it would make Adam swing there, and drown the loss's own gradient. So after Adam's step, D becomes the D' with

    D' = D - rate * strength * (G D' A) / S

which is stable at any strength. S stands for Adam's divisor, the root mean square of each weight's gradient.
It has the gradient's size, and the shape that the factors give it: S[i, j] ∝ sqrt(G[i, i] A[j, j]).
"""

import torch
from torch import Tensor


class _Side:
    """A factor F as U diag(values) Uᵀ, once its rows and columns are divided by `scale`."""

    def __init__(self, factor: Tensor) -> None:
        diagonal = factor.diagonal()
        self.trace = diagonal.sum()
        self.scale = diagonal.clamp(min=1e-30).pow(0.25)
        values, self.vectors = torch.linalg.eigh(factor / self.scale.outer(self.scale))
        self.values = values.clamp(min=0)


class StiffPull:
    def __init__(self, left: Tensor, right: Tensor) -> None:
        """The factors that multiply D from each side."""
        self.left, self.right = _Side(left), _Side(right)

    def correction(self, change: Tensor, gradient_norm: Tensor, step_size: float) -> Tensor:
        """D' - D. `step_size` is the rate times the strength."""
        left, right = self.left, self.right
        scales = left.scale.outer(right.scale)
        size = gradient_norm / (left.trace * right.trace).sqrt()  # S = size * scales²
        stiffness = left.values.outer(right.values).mul_(step_size)
        shrinking = stiffness / (stiffness + size).clamp_(min=1e-30)  # in [0, 1], along each direction

        along_directions = left.vectors.T @ (change * scales) @ right.vectors
        return (left.vectors @ along_directions.mul_(shrinking) @ right.vectors.T).div_(scales).neg_()
