"""The inverse of a Hessian, in time and memory that are linear in the number of bins."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from hepmodels.kernels.arrays import Blocks
from hepmodels.kernels.buffers import ArrowheadMatrix
from hepmodels.kernels.newton_step import MIN_INFORMATION
from hepmodels.utils.typing import Floats, Ints, Mask

MIN_CURVATURE = 1e-11
"""A smaller eigenvalue of the Hessian, scaled to a unit diagonal, marks a flat direction."""


class Covariance(NamedTuple):
    """L L' plus a block-diagonal matrix, where L is `low_rank_factor`.

    `blocks` are padded to one size. `block_parameters` holds their parameter indices, with the
    parameter count as the index of padding. `unconstrained` marks the parameters with a component
    in a flat direction: their variance is infinite, which the other arrays omit.
    """

    low_rank_factor: Floats
    blocks: Floats
    block_parameters: Ints
    unconstrained: Mask

    def compute_errors(self) -> Floats:
        variance = np.append(np.einsum("ij,ij->i", self.low_rank_factor, self.low_rank_factor), 0.0)
        variance[self.block_parameters] += np.einsum("bii->bi", self.blocks)
        return np.where(self.unconstrained, np.inf, np.sqrt(variance[:-1]))

    def multiply_rows(self, rows: Floats) -> Floats:
        """Return `rows` @ covariance."""
        padded, block_part = np.zeros((2, len(rows), len(self.low_rank_factor) + 1))
        padded[:, :-1] = rows
        block_part[:, self.block_parameters] = np.einsum(
            "bij,rbj->rbi", self.blocks, padded[:, self.block_parameters]
        )
        return np.asarray(rows @ self.low_rank_factor @ self.low_rank_factor.T + block_part[:, :-1])

    def to_dense(self) -> Floats:
        padded = np.vstack([self.low_rank_factor, np.zeros(self.low_rank_factor.shape[1])])
        matrix: Floats = padded @ padded.T
        matrix[self.block_parameters[:, :, None], self.block_parameters[:, None, :]] += self.blocks
        unconstrained = np.flatnonzero(self.unconstrained)
        matrix[unconstrained, unconstrained] = np.inf
        return matrix[:-1, :-1]


def invert_hessian(blocks: Blocks, hessian: ArrowheadMatrix, fixed: Mask) -> Covariance | None:
    """Return the covariance of the parameters not `fixed`, or None if a curvature is negative."""
    parameter_count = len(fixed)
    global_count = len(hessian.global_block)
    block_size = hessian.per_bin_blocks.shape[1]
    packed = blocks.start[:-1, None] + np.arange(block_size)
    is_unpadded = packed < blocks.start[1:, None]
    packed = np.where(is_unpadded, packed, 0)
    block_parameters = np.where(is_unpadded, blocks.parameter[packed], parameter_count)
    is_free = np.append(~fixed, False)
    is_free_member, free = is_free[block_parameters], np.flatnonzero(is_free[:global_count])

    per_bin = hessian.per_bin_blocks[packed] * (
        is_free_member[:, :, None] & is_free_member[:, None, :]
    )
    per_bin += ~is_free_member[:, :, None] * np.eye(block_size)
    per_bin_result = _compute_inverse_sqrt(per_bin, np.einsum("bii->bi", per_bin))
    if per_bin_result is None:
        return None
    inverse_sqrt, per_bin_flat = per_bin_result[0] * is_free_member[:, :, None], per_bin_result[1]
    whitened = inverse_sqrt.transpose(0, 2, 1) @ hessian.cross_block[:, free][packed]
    rows = whitened.reshape(packed.size, len(free))
    global_block = hessian.global_block[np.ix_(free, free)]
    global_result = _compute_inverse_sqrt(global_block - rows.T @ rows, global_block.diagonal())
    if global_result is None:
        return None

    def extend_directions(columns: Floats) -> Floats:
        """Extend directions in the global parameters by the response of the per-bin ones."""
        full = np.zeros((parameter_count + 1, columns.shape[1]))
        full[block_parameters] = -inverse_sqrt @ (whitened @ columns)
        full[free] = columns
        return full[:-1]

    diagonal = np.zeros(parameter_count + 1)
    diagonal[block_parameters], diagonal[free] = (
        np.einsum("bii->bi", per_bin),
        global_block.diagonal(),
    )
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    flat_component = np.zeros(parameter_count + 1)
    flat_component[block_parameters] = abs(per_bin_flat).sum(axis=2)
    flat_component[:-1] += abs(extend_directions(global_result[1])).sum(axis=1)
    block_part = inverse_sqrt @ inverse_sqrt.transpose(0, 2, 1)
    return Covariance(
        extend_directions(global_result[0]),
        block_part,
        block_parameters,
        (flat_component * scale > 1e-4)[:-1],
    )


def _compute_inverse_sqrt(matrix: Floats, diagonal: Floats) -> tuple[Floats, Floats] | None:
    """Return R, with R R' the pseudo-inverse of `matrix`, and the flat directions as columns.

    `matrix` may be a stack. Returns None if it is not finite or has a negative eigenvalue.
    """
    if not matrix.size:
        return matrix, matrix
    scale = np.sqrt(np.where(diagonal > MIN_INFORMATION, diagonal, 1.0))[..., None]
    normalized = matrix / scale / np.swapaxes(scale, -1, -2)
    if normalized.ndim == 2:
        factor, failed = lapack.dpotrf(normalized)
        if not failed and factor.diagonal().min() ** 2 > 100 * MIN_CURVATURE:
            return lapack.dtrtri(factor)[0] / scale, normalized[:, :0]
    if not np.isfinite(normalized).all():
        return None
    eigenvalues, eigenvectors = np.linalg.eigh(normalized)
    if eigenvalues.min() < -1e-7:
        return None
    is_flat = (eigenvalues < MIN_CURVATURE)[..., None, :]
    return ~is_flat * eigenvectors / np.sqrt(np.maximum(eigenvalues, MIN_CURVATURE))[
        ..., None, :
    ] / scale, is_flat * eigenvectors / scale
