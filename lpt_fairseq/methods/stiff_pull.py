"""The pull on a map of the layers, taken as an implicit step beside the optimizer's.

Along its top directions such a pull is a thousand times stiffer than along the rest. Added to the gradient,
it would make Adam swing there, and drown the loss's own gradient. So after Adam's step, D becomes the D' with

    D' = D - rate * strength * (G D' A) / S

which is stable at any strength. S stands for Adam's divisor, the root mean square of each weight's gradient.
It has the gradient's size, and the shape that the factors give it: S[i, j] ∝ sqrt(G[i, i] A[j, j]).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lpt_fairseq.methods.factors import diagonal_of, is_diagonal, times


class Side:
    """A factor as U diag(values) Uᵀ, once its rows and columns are divided by `scale`."""

    def __init__(self, factor: Tensor) -> None:
        diagonal = diagonal_of(factor)
        self.trace = diagonal.sum()
        self.scale = diagonal.clamp(min=1e-30).pow(0.25)
        self.vectors: Tensor | None = None  # U, in blocks. A diagonal factor needs none
        if is_diagonal(factor):
            self.values = diagonal.sqrt()
        else:
            scale = self.scale.view(len(factor), -1)
            values, self.vectors = torch.linalg.eigh(factor / (scale[:, :, None] * scale[:, None, :]))
            self.values = values.clamp(min=0).flatten()

    def to_directions(self, matrix: Tensor) -> Tensor:
        """matrix @ U"""
        return matrix if self.vectors is None else times(matrix, self.vectors)

    def from_directions(self, matrix: Tensor) -> Tensor:
        """matrix @ Uᵀ"""
        return matrix if self.vectors is None else times(matrix, self.vectors.mT)

    def through(self, thin: Tensor) -> "Side":
        """That of thin @ factor @ thinᵀ."""
        padded = F.pad(thin, (0, len(self.scale) - thin.shape[1]))
        root = self.to_directions(padded * self.scale) * self.values.sqrt()
        return Side((root @ root.T)[None])


def correction(left: Side, right: Side, change: Tensor, gradient_norm: Tensor, step_size: float) -> Tensor:
    """D' - D. `left` and `right` multiply D. `step_size` is the rate times the strength."""
    rows, columns = change.shape
    scales = left.scale.outer(right.scale)  # of the factors' size, which whole blocks may make larger
    size = gradient_norm / (left.trace * right.trace).sqrt().clamp(min=1e-30)  # S = size * scales²
    stiffness = (left.values * step_size).outer(right.values)
    shrinking = stiffness.div_((stiffness + size).clamp_(min=1e-30))  # in [0, 1], along each direction

    scaled = torch.zeros_like(scales)
    torch.mul(change, scales[:rows, :columns], out=scaled[:rows, :columns])
    along_directions = right.to_directions(left.to_directions(scaled.T).T)
    shrunk = right.from_directions(left.from_directions(along_directions.mul_(shrinking).T).T)
    return shrunk.div_(scales).neg_()[:rows, :columns]
