"""Scratch arrays, allocated once per thread so that the kernels allocate nothing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hepmodels.kernels.arrays import ModelArrays
from hepmodels.utils.typing import Floats, Ints, Mask, Matrix


class ArrowheadMatrix(NamedTuple):
    """A symmetric matrix that is dense in the global parameters and block diagonal in per-bin ones.

    Only the lower triangle of `global_block` is stored. `cross_block` and `per_bin_blocks` have a
    row for each packed index (see `Blocks`); the columns of `per_bin_blocks` are the parameters of
    that row's block.
    """

    global_block: Matrix
    cross_block: Matrix
    per_bin_blocks: Matrix


class YieldStages(NamedTuple):
    """Intermediate results of the yield pipeline, which the derivatives reuse.

    A row of `morph_variables` is alpha, then smooth_abs(alpha) and its first two derivatives. A row
    of `factors` is the value and its first two derivatives. `templates` holds the values before
    clipping, and `slopes` the derivative of the clipping: 0 or 1, or a subgradient on a kink.
    """

    morph_variables: Matrix
    factors: Matrix
    templates: Floats
    slopes: Floats
    renormalizations: Floats
    cells: Floats
    rows: Floats
    registers: Floats


class DevianceTerms(NamedTuple):
    """For each datum: its mean, and the first two derivatives of -ln L with respect to that mean.

    `penalty_parameter` and `multiplier` define the augmented Lagrangian of the constraint yield >=
    0 in empty bins.
    """

    mean: Floats
    derivative: Floats
    curvature: Floats
    penalty_parameter: Floats
    multiplier: Floats


class Jacobian(NamedTuple):
    """Derivatives of the rows by global parameters, and of the bins by their block's parameters."""

    global_part: Matrix
    per_bin_part: Matrix


class ChainRuleBuffers(NamedTuple):
    """Temporaries of the chain rule.

    `weights` holds the first and second derivative of -ln L with respect to each row.
    `variable_even_gradient` is the derivative of -ln L with respect to the even term of each
    interpolation variable.
    `template_factor` is each cell's yield per unit of its template, and `deficit_gradient` the
    derivative of -ln L with respect to the deficit of the cell's sample (see `Cells`).
    """

    weights: Matrix
    log_scale_gradient: Floats
    shape_gradient: Floats
    cell_gradient: Floats
    scaled_rows: Matrix
    variable_even_gradient: Floats
    log_renormalization_gradient: Floats
    template_factor: Floats
    deficit_gradient: Floats


class BlasBuffers(NamedTuple):
    """Storage for the arguments of BLAS and LAPACK routines, which Fortran takes by address."""

    flags: NDArray[np.uint8]
    sizes: NDArray[np.int32]
    scalars: Floats
    vector: Floats


class NewtonState(NamedTuple):
    """The state of the Newton solver, with an entry for each parameter.

    `active` marks the active set, and `rhs` is the right-hand side of the Newton system. Only
    `linear_yields` has an entry for each bin: the linearised yield after the step. `status` holds
    the cause of the last failure (see `kernels.newton`), its iteration and its predicted decrease.
    """

    active: Mask
    width: Floats
    ridge: Floats
    rhs: Floats
    step: Floats
    trial: Floats
    correction: Floats
    linear_yields: Floats
    status: Floats


class KinkState(NamedTuple):
    """The clipped cells, linearised at the start of a Newton step (see `kernels.kinks`).

    For each cell, `distance` is template - floor, `predicted` is that after the step, `weight` is
    the derivative of -ln L with respect to the clipped template, and `slope` is the subgradient.
    The first `active_count[0]` entries of `active` are the cells that the step keeps on their
    kinks. With A the gradients of their templates, `responses` is A H^-1, `cholesky` is the factor
    of A H^-1 A', and `residuals` is the right-hand side and then the solution of that system.
    """

    morph_variables: Matrix
    distance: Floats
    predicted: Floats
    weight: Floats
    slope: Floats
    active: Ints
    active_count: Ints
    responses: Matrix
    cholesky: Matrix
    residuals: Floats


class ScratchBuffers(NamedTuple):
    """All arrays that the kernels of one thread write to."""

    stages: YieldStages
    terms: DevianceTerms
    jacobian: Jacobian
    chain_rule: ChainRuleBuffers
    gradient: Floats
    hessian: ArrowheadMatrix
    cholesky: ArrowheadMatrix
    blas: BlasBuffers
    newton: NewtonState
    kinks: KinkState


def allocate_buffers(arrays: ModelArrays) -> ScratchBuffers:
    zeros = np.zeros
    global_count, per_bin_count = arrays.global_parameter_count, len(arrays.blocks.parameter)
    parameter_count = global_count + per_bin_count
    row_count = arrays.bin_count + len(arrays.additive_terms.bin)
    datum_count = arrays.bin_count + len(arrays.constraints.parameter)
    max_block_size = int(np.diff(arrays.blocks.start).max()) if per_bin_count else 0
    cell_count, variable_count = len(arrays.cells.row), len(arrays.morphs.variable_parameter)
    # Linearly independent kinks, and a few that are about to replace others.
    kink_capacity = min(len(arrays.cells.clipped), variable_count + 4)
    hessian, cholesky = (
        ArrowheadMatrix(
            zeros((global_count, global_count)),
            zeros((per_bin_count, global_count)),
            zeros((per_bin_count, max_block_size)),
        )
        for _ in range(2)
    )
    return ScratchBuffers(
        YieldStages(
            morph_variables=zeros((variable_count, 4)),
            factors=zeros((len(arrays.factors.kind), 3)),
            templates=zeros(cell_count),
            slopes=np.ones(cell_count),
            renormalizations=np.ones(len(arrays.cells.rate)),
            cells=zeros(cell_count),
            rows=zeros(row_count),
            registers=arrays.tape.registers.copy(),
        ),
        DevianceTerms(
            zeros(datum_count),
            zeros(datum_count),
            zeros(datum_count),
            zeros(datum_count),
            zeros(datum_count),
        ),
        Jacobian(zeros((row_count, global_count)), zeros((arrays.bin_count, max_block_size))),
        ChainRuleBuffers(
            weights=zeros((row_count, 2)),
            log_scale_gradient=zeros(global_count),
            shape_gradient=zeros(global_count),
            cell_gradient=zeros(global_count),
            scaled_rows=zeros((row_count, global_count)),
            variable_even_gradient=zeros(variable_count),
            log_renormalization_gradient=zeros(global_count),
            template_factor=zeros(cell_count),
            deficit_gradient=zeros(cell_count),
        ),
        zeros(parameter_count),
        hessian,
        cholesky,
        BlasBuffers(
            np.frombuffer(bytearray(b"UN"), np.uint8),
            zeros(4, np.int32),
            zeros(2),
            zeros(parameter_count),
        ),
        NewtonState(
            zeros(parameter_count, bool),
            *zeros((6, parameter_count)),
            zeros(arrays.bin_count),
            zeros(3),
        ),  # type: ignore[call-arg]
        KinkState(
            morph_variables=zeros((variable_count, 4)),
            distance=zeros(cell_count),
            predicted=zeros(cell_count),
            weight=zeros(cell_count),
            slope=zeros(cell_count),
            active=zeros(kink_capacity, np.int64),
            active_count=zeros(1, np.int64),
            responses=zeros((kink_capacity, parameter_count)),
            cholesky=zeros((kink_capacity, kink_capacity)),
            residuals=zeros(kink_capacity),
        ),
    )
