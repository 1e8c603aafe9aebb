"""Determinants of block-arrowhead matrices, in time linear in the number of blocks."""

import math

import numpy as np
from scipy.linalg import lapack

from hepmodels.kernels.arrays import Blocks, Constraints, ModelArrays
from hepmodels.kernels.arrowhead import compute_cholesky, solve_cholesky
from hepmodels.kernels.buffers import ArrowheadMatrix, BlasBuffers, Jacobian, ScratchBuffers
from hepmodels.kernels.jit import entry_point
from hepmodels.kernels.newton_step import ACTIVE_SET_PENALTY
from hepmodels.kernels.vectors import add_scaled, copy_scaled, fill_zeros
from hepmodels.utils.typing import Floats, Mask, Matrix

MIN_RELATIVE_PIVOT = 1e-14
"""A pivot below this fraction of its diagonal entry is 0 up to rounding error."""


def get_diagonal(blocks: Blocks, matrix: ArrowheadMatrix) -> Floats:
    entries = np.empty(len(blocks.packed_index))
    entries[: len(matrix.global_block)] = matrix.global_block.diagonal()
    entries[blocks.parameter] = matrix.per_bin_blocks[np.arange(len(blocks.column)), blocks.column]
    return entries


def compute_log_determinant(
    arrays: ModelArrays,
    matrix: ArrowheadMatrix,
    included: Mask,
    index: int,
    buffers: ScratchBuffers,
) -> tuple[float, float]:
    """Return ln det of the `included` submatrix, and the diagonal entry `index` of its inverse.

    Both are NaN unless the submatrix is positive definite.
    """
    blocks, vectors = arrays.blocks, np.zeros((3, len(included)))
    return _compute_log_determinant(
        blocks, matrix, included, index, buffers.cholesky, buffers.blas, vectors
    )


def compute_global_errors(
    arrays: ModelArrays, matrix: ArrowheadMatrix, included: Mask, buffers: ScratchBuffers
) -> Floats:
    """Return the error of each global parameter from the `included` submatrix of a Hessian.

    It is 0 for the other parameters. All are NaN unless the submatrix is positive definite.
    """
    if math.isnan(compute_log_determinant(arrays, matrix, included, 0, buffers)[0]):
        return np.full(arrays.global_parameter_count, math.nan)
    inverse = lapack.dtrtri(buffers.cholesky.global_block.T)[0]  # Zero below the diagonal.
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", inverse, inverse)) * included[: len(inverse)])


def compute_product_determinant(
    arrays: ModelArrays,
    left: Jacobian,
    weights: Floats,
    right: Jacobian,
    included: Mask,
    index: int,
    column: Floats,
) -> tuple[float, float]:
    """Return the sign and ln |det| of the `included` submatrix of A' diag(weights) B.

    The rows of A and B are those of the Jacobians `left` and `right`, followed by the constraints'
    scales. Unless `index` is -1, column `index` of the product is replaced by A' `column`.
    """
    size, per_bin_count = arrays.global_parameter_count + 1, len(arrays.blocks.parameter)
    rows, corner = np.empty((arrays.bin_count, size)), np.zeros((size, size))
    side = np.zeros((per_bin_count, size + left.per_bin_part.shape[1]))
    blocks, constraints = arrays.blocks, arrays.constraints
    sign, log_det = _eliminate_blocks(
        blocks,
        constraints,
        left.per_bin_part,
        weights,
        right,
        included,
        index,
        column,
        rows,
        corner,
        side,
    )
    corner[:-1] += left.global_part.T @ rows
    corner_sign, corner_log_det = np.linalg.slogdet(corner)
    return sign * float(corner_sign), log_det + float(corner_log_det)


@entry_point
def _compute_log_determinant(
    blocks: Blocks,
    matrix: ArrowheadMatrix,
    included: Mask,
    index: int,
    cholesky: ArrowheadMatrix,
    blas: BlasBuffers,
    vectors: Matrix,
) -> tuple[float, float]:
    ridge, unit_vector, solution = vectors[0], vectors[1], vectors[2]
    for parameter in range(len(included)):
        ridge[parameter] = 0.0 if included[parameter] else ACTIVE_SET_PENALTY
    if not compute_cholesky(blocks, matrix, ridge, cholesky, blas):
        return math.nan, math.nan
    log_det = 0.0
    for parameter in range(len(included)):
        if included[parameter]:
            packed = blocks.packed_index[parameter]
            if packed < 0:
                cholesky_entry = cholesky.global_block[parameter, parameter]
                entry = matrix.global_block[parameter, parameter]
            else:
                cholesky_entry = cholesky.per_bin_blocks[packed, blocks.column[packed]]
                entry = matrix.per_bin_blocks[packed, blocks.column[packed]]
            if cholesky_entry * cholesky_entry < MIN_RELATIVE_PIVOT * entry:
                return math.nan, math.nan
            log_det += 2 * math.log(cholesky_entry)
    unit_vector[index] = 1.0
    solve_cholesky(blocks, cholesky, unit_vector, solution, blas.vector)
    return log_det, solution[index]


@entry_point
def _eliminate_blocks(
    blocks: Blocks,
    constraints: Constraints,
    left_per_bin: Matrix,
    weights: Floats,
    right: Jacobian,
    included: Mask,
    index: int,
    column: Floats,
    rows: Matrix,
    corner: Matrix,
    side: Matrix,
) -> tuple[float, float]:
    """Reduce the product S to corner + A' rows. Return the sign and ln |det| of its per-bin blocks.

    With d = A' column and e the unit vector of `index`, the required determinant is that of [[S,
    d], [-e', 0]], so d and e are appended to the global parameters as the last column and row.
    `side` has a row for each packed index: the global columns, then the columns of its block. Rows
    and columns that are not `included` are replaced by those of the identity.
    """
    bin_count, last = len(blocks.block_of_bin), len(corner) - 1
    block_offset = last + 1
    for bin_ in range(bin_count):
        copy_scaled(rows[bin_, :last], weights[bin_], right.global_part[bin_])
        rows[bin_, last] = column[bin_]
        block = blocks.block_of_bin[bin_]
        if block >= 0:
            for packed in range(blocks.start[block], blocks.start[block + 1]):
                derivative = left_per_bin[bin_, blocks.column[packed]]
                add_scaled(side[packed, :block_offset], derivative, rows[bin_])
                add_scaled(
                    side[packed, block_offset:],
                    derivative * weights[bin_],
                    right.per_bin_part[bin_],
                )
    for row in range(len(constraints.parameter)):
        parameter, scale = constraints.parameter[row], constraints.scale[row]
        packed = blocks.packed_index[parameter]
        target = corner[parameter] if packed < 0 else side[packed]
        pivot_column = parameter if packed < 0 else block_offset + blocks.column[packed]
        target[pivot_column] += scale * scale * weights[bin_count + row]
        target[last] += scale * column[bin_count + row]

    # Gauss-Jordan elimination. A block is close to an information matrix, so needs no pivoting.
    sign, log_det = 1.0, 0.0
    for block in range(len(blocks.start) - 1):
        for packed in range(blocks.start[block], blocks.start[block + 1]):
            pivot_column = block_offset + blocks.column[packed]
            if not included[blocks.parameter[packed]]:
                fill_zeros(side[packed])
                continue
            pivot = side[packed, pivot_column]
            sign, log_det = sign * math.copysign(1.0, pivot), log_det + math.log(abs(pivot))
            copy_scaled(side[packed], 1 / pivot, side[packed])
            for other in range(blocks.start[block], blocks.start[block + 1]):
                if other != packed:
                    add_scaled(side[other], -side[other, pivot_column], side[packed])
    for bin_ in range(bin_count):
        block = blocks.block_of_bin[bin_]
        if block >= 0:
            for packed in range(blocks.start[block], blocks.start[block + 1]):
                derivative = right.per_bin_part[bin_, blocks.column[packed]]
                add_scaled(rows[bin_], -weights[bin_] * derivative, side[packed])

    if index < 0:
        corner[last, last] = 1.0
    elif index < last:
        corner[last, index] = -1.0
    else:
        copy_scaled(corner[last], 1.0, side[blocks.packed_index[index]])
    for parameter in range(last):
        if not included[parameter]:
            for bin_ in range(bin_count):
                rows[bin_, parameter] = 0.0
            corner[parameter, parameter], corner[last, parameter] = 1.0, 0.0
    return sign, log_det
