"""Cholesky factorisation and linear solves for an `ArrowheadMatrix`.

The per-bin blocks are eliminated first, which leaves the Schur complement of the global block.
"""

import math
from typing import Any

import llvmlite.binding
from numba import types
from numba.extending import get_cython_function_address

from hepmodels.kernels.arrays import Blocks
from hepmodels.kernels.buffers import ArrowheadMatrix, BlasBuffers
from hepmodels.kernels.jit import kernel
from hepmodels.kernels.vectors import add_scaled, compute_dot, copy_scaled
from hepmodels.utils.typing import Floats


def _link_fortran_routine(library: str, name: str, argument_count: int) -> Any:
    """Link SciPy's routine `name` as a symbol: a kernel that embeds an address cannot be cached."""
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    llvmlite.binding.add_symbol(f"hepmodels_{name}", address)
    return types.ExternalFunction(
        f"hepmodels_{name}", types.void(*[types.voidptr] * argument_count)
    )


# Fortran's upper triangle is the lower triangle of a row-major array.
_dsyrk = _link_fortran_routine("blas", "dsyrk", 10)
_dpotrf = _link_fortran_routine("lapack", "dpotrf", 5)


@kernel
def add_gram_matrix(
    target: Floats, sign: float, rows: Floats, row_count: int, blas: BlasBuffers
) -> None:
    """Add sign * rows[:row_count]' rows[:row_count] to the lower triangle of `target`."""
    if row_count == 0 or len(target) == 0:
        return
    blas.sizes[0], blas.sizes[1] = len(target), row_count
    blas.scalars[0], blas.scalars[1] = sign, 1.0
    upper, no_transpose = blas.flags.ctypes, blas.flags[1:].ctypes
    size, depth = blas.sizes.ctypes, blas.sizes[1:].ctypes
    scale, one = blas.scalars.ctypes, blas.scalars[1:].ctypes
    _dsyrk(upper, no_transpose, size, depth, scale, rows.ctypes, size, one, target.ctypes, size)


@kernel
def compute_cholesky(
    blocks: Blocks, matrix: ArrowheadMatrix, ridge: Floats, out: ArrowheadMatrix, blas: BlasBuffers
) -> bool:
    """Set `out` to L with L L' = matrix + diag(ridge). Return False if not positive definite."""
    for block in range(len(blocks.start) - 1):
        first = blocks.start[block]
        for packed in range(first, blocks.start[block + 1]):
            row = packed - first
            for column in range(row + 1):
                entry = matrix.per_bin_blocks[packed, column]
                for inner in range(column):
                    entry -= (
                        out.per_bin_blocks[packed, inner]
                        * out.per_bin_blocks[first + column, inner]
                    )
                if column < row:
                    out.per_bin_blocks[packed, column] = (
                        entry / out.per_bin_blocks[first + column, column]
                    )
                else:
                    entry += ridge[blocks.parameter[packed]]
                    if not entry > 0:
                        return False
                    out.per_bin_blocks[packed, row] = math.sqrt(entry)
            inverse = 1 / out.per_bin_blocks[packed, row]
            copy_scaled(out.cross_block[packed], inverse, matrix.cross_block[packed])
            for column in range(row):
                weight = -inverse * out.per_bin_blocks[packed, column]
                add_scaled(out.cross_block[packed], weight, out.cross_block[first + column])

    global_count = len(matrix.global_block)
    if global_count == 0:
        return True
    for row in range(global_count):
        copy_scaled(out.global_block[row, : row + 1], 1.0, matrix.global_block[row])
        out.global_block[row, row] += ridge[row]
    add_gram_matrix(out.global_block, -1.0, out.cross_block, len(out.cross_block), blas)
    blas.sizes[0] = global_count
    size = blas.sizes.ctypes
    _dpotrf(blas.flags.ctypes, size, out.global_block.ctypes, size, blas.sizes[2:].ctypes)
    return bool(
        blas.sizes[2] == 0 and out.global_block[global_count - 1, global_count - 1] > 0
    )  # A NaN propagates to the last pivot.


@kernel
def solve_cholesky(
    blocks: Blocks, cholesky: ArrowheadMatrix, rhs: Floats, out: Floats, scratch: Floats
) -> None:
    """Set `out` to (L L')^-1 rhs, where L is `cholesky`."""
    global_count = len(cholesky.global_block)
    global_part = out[:global_count]
    copy_scaled(global_part, 1.0, rhs)
    for block in range(len(blocks.start) - 1):
        first = blocks.start[block]
        for packed in range(first, blocks.start[block + 1]):
            partial_sum = compute_dot(scratch[first:packed], cholesky.per_bin_blocks[packed])
            pivot = cholesky.per_bin_blocks[packed, packed - first]
            scratch[packed] = (rhs[blocks.parameter[packed]] - partial_sum) / pivot
            add_scaled(global_part, -scratch[packed], cholesky.cross_block[packed])
    for row in range(global_count):
        out[row] = (
            out[row] - compute_dot(out[:row], cholesky.global_block[row])
        ) / cholesky.global_block[row, row]
    for row in range(global_count - 1, -1, -1):
        out[row] /= cholesky.global_block[row, row]
        add_scaled(out[:row], -out[row], cholesky.global_block[row])
    for block in range(len(blocks.start) - 1):
        first = blocks.start[block]
        for packed in range(blocks.start[block + 1] - 1, first - 1, -1):
            pivot = cholesky.per_bin_blocks[packed, packed - first]
            value = (
                scratch[packed] - compute_dot(global_part, cholesky.cross_block[packed])
            ) / pivot
            out[blocks.parameter[packed]] = value
            add_scaled(scratch[first:packed], -value, cholesky.per_bin_blocks[packed])
