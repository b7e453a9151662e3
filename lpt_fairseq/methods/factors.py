"""A Kronecker factor: the second moment of a map's inputs or gradients, kept only near its diagonal.

A factor is [blocks, width, width], the blocks along its diagonal, or a vector, the diagonal alone. The last
block is filled up with zeros. With blocks, memory and time grow as the weights do, and not as their square.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lpt_fairseq.errors import LptError
from lpt_fairseq.models.shape import WIDEST_BLOCK, WIDEST_MATRIX

RIDGES = (1e-4, 1e-3, 1e-2)  # as shares of a factor's diagonal


def is_diagonal(factor: Tensor) -> bool:
    return factor.dim() == 1


def of_inputs(rows: Tensor) -> Tensor:
    """The sum of x xᵀ over the rows x."""
    blocks = in_blocks(rows.float(), math.ceil(rows.shape[1] / WIDEST_BLOCK))
    return blocks.mT @ blocks


def of_gradients(rows: Tensor) -> Tensor:
    return of_inputs(rows) if rows.shape[1] <= WIDEST_MATRIX else rows.float().square().sum(0)


def in_blocks(rows: Tensor, blocks: int) -> Tensor:
    """[rows, size] to [blocks, rows, width]."""
    missing = -rows.shape[1] % blocks
    if missing:
        rows = F.pad(rows, (0, missing))
    return rows.unflatten(1, (blocks, -1)).transpose(0, 1)


def times(matrix: Tensor, factor: Tensor) -> Tensor:
    """matrix @ factor"""
    if is_diagonal(factor):
        return matrix * factor
    products = in_blocks(matrix, len(factor)) @ factor
    return products.transpose(0, 1).flatten(1)[:, : matrix.shape[1]]


def diagonal_of(factor: Tensor) -> Tensor:
    return factor if is_diagonal(factor) else factor.diagonal(dim1=1, dim2=2).flatten()


def without_bias(factor: Tensor, inputs: int) -> Tensor:
    """A's blocks, with zeros beyond the map's own inputs."""
    is_input = (torch.arange(len(factor) * factor.shape[1], device=factor.device) < inputs).view(
        len(factor), -1
    )
    return factor * (is_input[:, :, None] & is_input[:, None, :])


# Storing


def pack(factor: Tensor) -> Tensor:
    """A block takes a quarter of the bytes, as the triangle of its Cholesky root in bf16.

    Rounding the block itself could give it negative eigenvalues, along which the pull would push.
    """
    if is_diagonal(factor):
        return factor.float()
    triangles = _roots(factor).masked_select(_triangle(factor.shape[1], factor.device)).view(len(factor), -1)
    return triangles.bfloat16().view(torch.uint8)  # as bytes, or fairseq would save it in fp32


def _roots(factor: Tensor) -> Tensor:
    """It may be singular, and its sums were rounded, most of all on a GPU. So its diagonal is raised."""
    for ridge in RIDGES:
        blocks = factor.to(torch.float64, copy=True)
        blocks.diagonal(dim1=1, dim2=2).mul_(1 + ridge).add_(1e-30)
        roots, failures = torch.linalg.cholesky_ex(blocks)
        if not failures.any():
            return roots
    raise LptError("The model's curvature is NaN or infinite. Lower the learning rate, or use another model.")


def unpack(stored: Tensor) -> Tensor:
    if stored.is_floating_point():
        return stored
    triangles = torch.atleast_2d(stored).view(torch.bfloat16)  # format 1 has one block, and no axis for it
    width = math.isqrt(2 * triangles.shape[1])
    roots = triangles.new_zeros(len(triangles), width, width, dtype=torch.float32)
    roots.masked_scatter_(_triangle(width, stored.device), triangles.float())
    return roots @ roots.mT


def _triangle(width: int, device: torch.device) -> Tensor:
    return torch.ones(width, width, dtype=torch.bool, device=device).tril()


# Format 1 stored whole matrices, and a diagonal in place of one that was wider than 16,384.


def as_of_inputs(factor: Tensor) -> Tensor:
    if is_diagonal(factor):
        return in_blocks(factor[None], math.ceil(len(factor) / WIDEST_BLOCK))[:, 0].diag_embed()
    if len(factor) > 1:
        return factor
    (matrix,) = factor
    count = math.ceil(len(matrix) / WIDEST_BLOCK)
    columns = in_blocks(matrix, count)
    return torch.stack([in_blocks(columns[block].T, count)[block] for block in range(count)])


def as_of_gradients(factor: Tensor) -> Tensor:
    return factor if factor.shape[-1] <= WIDEST_MATRIX else diagonal_of(factor)
