"""The direction and the maximum length of one step of the bounded, damped Newton method."""

import math
from typing import NamedTuple

from hepmodels.kernels.arrays import Blocks, Constraints, Morphs
from hepmodels.kernels.arrowhead import compute_cholesky, solve_cholesky
from hepmodels.kernels.buffers import (
    ArrowheadMatrix,
    BlasBuffers,
    DevianceTerms,
    Jacobian,
    KinkState,
    NewtonState,
)
from hepmodels.kernels.deviance import estimate_width
from hepmodels.kernels.jit import inlined, kernel
from hepmodels.kernels.kinks import resolve_kinks
from hepmodels.kernels.vectors import compute_dot, copy_scaled, fill_zeros
from hepmodels.utils.typing import Floats, Ints, Mask

ACTIVE_SET_PENALTY = 1e100
"""A big-M diagonal entry M: a right-hand side of M * d then fixes the parameter's step at d."""
MIN_INFORMATION = 1e-100
"""A parameter with less information has no effect: it multiplies a factor of 0, which derivatives
replace by MIN_ABS_FACTOR. Any error from 1e-40 to 1e40 is far from this and from the penalty."""
MIN_DAMPING = 1e-10
ROUNDING_DAMPING = 1e-5
"""Damping up to this value only absorbs rounding errors. More indicates negative curvature."""


class ParameterBounds(NamedTuple):
    """The bounds of each parameter, and the mask of the fixed ones."""

    lower: Floats
    upper: Floats
    fixed: Mask


@kernel
def set_widths(
    constraints: Constraints,
    blocks: Blocks,
    data: Floats,
    theta: Floats,
    mean: Floats,
    jacobian: Jacobian,
    width: Floats,
) -> None:
    """Set `width` to each parameter's scale: the width of its constraint, if it has one.

    Otherwise it is the larger of |theta| and the conditional error 1 / sqrt(sum of J^2 / mean).
    """
    fill_zeros(width)
    bin_count = len(blocks.block_of_bin)
    for bin_ in range(bin_count):
        weight, block = 1 / max(mean[bin_], 1.0), blocks.block_of_bin[bin_]
        for parameter in range(jacobian.global_part.shape[1]):
            derivative = jacobian.global_part[bin_, parameter]
            width[parameter] += weight * derivative * derivative
        if block >= 0:
            for packed in range(blocks.start[block], blocks.start[block + 1]):
                derivative = jacobian.per_bin_part[bin_, blocks.column[packed]]
                width[blocks.parameter[packed]] += weight * derivative * derivative
    for parameter in range(len(width)):
        has_effect = width[parameter] > MIN_INFORMATION
        conditional_error = 1 / math.sqrt(width[parameter]) if has_effect else 1.0
        width[parameter] = max(abs(theta[parameter]), conditional_error)
    for row in range(len(constraints.parameter)):
        error = estimate_width(
            constraints.family[row], data[bin_count + row], constraints.shape[row]
        )
        width[constraints.parameter[row]] = error / constraints.scale[row]


@kernel
def compute_newton_step(
    blocks: Blocks,
    bounds: ParameterBounds,
    theta: Floats,
    gradient: Floats,
    hessian: ArrowheadMatrix,
    last_damping: float,
    cholesky: ArrowheadMatrix,
    blas: BlasBuffers,
    newton: NewtonState,
) -> float:
    """Solve for `newton.step` with the least damping that works. Return the damping, or NaN.

    The system is (H + damping / width^2) step = -gradient, and its matrix must be positive
    definite. A parameter is in the active set if it is fixed, or is at a bound with -gradient
    pointing outwards.
    """
    for parameter in range(len(theta)):
        value = theta[parameter]
        derivative = gradient[parameter]
        margin = 1e-13 * newton.width[parameter]
        newton.active[parameter] = (
            bounds.fixed[parameter]
            or (value <= bounds.lower[parameter] + margin and derivative >= 0)
            or (value >= bounds.upper[parameter] - margin and derivative <= 0)
        )
        newton.rhs[parameter] = 0.0 if newton.active[parameter] else -derivative
    damping = MIN_DAMPING
    while damping < 1e30:
        for parameter in range(len(theta)):
            packed, width = blocks.packed_index[parameter], newton.width[parameter]
            if packed < 0:
                diagonal = hessian.global_block[parameter, parameter]
            else:
                diagonal = hessian.per_bin_blocks[packed, blocks.column[packed]]
            ridge = damping / (width * width) + 1e-14 * abs(diagonal)
            newton.ridge[parameter] = ACTIVE_SET_PENALTY if newton.active[parameter] else ridge
        if compute_cholesky(blocks, hessian, newton.ridge, cholesky, blas):
            solve_with_active_set(
                blocks, cholesky, newton.active, newton.rhs, newton.step, blas.vector
            )
            return damping
        if damping < ROUNDING_DAMPING and last_damping <= ROUNDING_DAMPING:
            damping = ROUNDING_DAMPING
        else:
            damping = max(4 * damping, last_damping / 4, 0.01 if last_damping < 1e-4 else 1e-4)
    return math.nan


@kernel
def solve_with_active_set(
    blocks: Blocks,
    cholesky: ArrowheadMatrix,
    active: Mask,
    rhs: Floats,
    out: Floats,
    scratch: Floats,
) -> None:
    """Call `solve_cholesky`, and make the steps of the `active` parameters exact.

    A residual of 1e-100 would move a parameter off its bound.
    """
    solve_cholesky(blocks, cholesky, rhs, out, scratch)
    for parameter in range(len(out)):
        if active[parameter]:
            out[parameter] = rhs[parameter] / ACTIVE_SET_PENALTY


@inlined
def activate_blocking_bounds(
    blocks: Blocks,
    bounds: ParameterBounds,
    theta: Floats,
    gradient: Floats,
    hessian: ArrowheadMatrix,
    cholesky: ArrowheadMatrix,
    blas: BlasBuffers,
    newton: NewtonState,
    clipped: Ints,
    morphs: Morphs,
    kinks: KinkState,
) -> None:
    """Add the parameters that reach a bound first to the active set, and recompute the step."""
    step, distance_to_bound = newton.step, newton.trial
    for _ in range(4):
        blocking_fraction = 1.0
        for parameter in range(len(theta)):
            bound = bounds.lower[parameter] if step[parameter] < 0 else bounds.upper[parameter]
            distance_to_bound[parameter] = bound - theta[parameter]
            if not newton.active[parameter] and step[parameter] != 0:
                blocking_fraction = min(
                    blocking_fraction, distance_to_bound[parameter] / step[parameter]
                )
        if blocking_fraction >= 1:
            return
        for parameter in range(len(theta)):
            is_blocking = abs(distance_to_bound[parameter]) <= 1.001 * blocking_fraction * abs(
                step[parameter]
            )
            if is_blocking and not newton.active[parameter]:
                newton.active[parameter], newton.ridge[parameter] = True, ACTIVE_SET_PENALTY
                # Overshoot, so that rounding cannot leave the parameter short of its bound.
                newton.rhs[parameter] = (
                    ACTIVE_SET_PENALTY * distance_to_bound[parameter] * (1 + 1e-12)
                )
        if not compute_cholesky(blocks, hessian, newton.ridge, cholesky, blas):
            return
        # The buffer `distance_to_bound` now receives the new step.
        solve_with_active_set(
            blocks, cholesky, newton.active, newton.rhs, distance_to_bound, blas.vector
        )
        gap = resolve_kinks(
            clipped, morphs, blocks, cholesky, blas.vector, newton, kinks, gradient,
            distance_to_bound,
        )  # fmt: skip
        if not compute_dot(gradient, distance_to_bound) < gap:
            return
        copy_scaled(step, 1.0, distance_to_bound)


@kernel
def compute_max_step_length(
    blocks: Blocks,
    data: Floats,
    terms: DevianceTerms,
    jacobian: Jacobian,
    newton: NewtonState,
    extrapolation_threshold: float,
) -> float:
    """Return the fraction of the step that the constraints yield >= 0 allow, to first order.

    A bin with events keeps at least a tenth of its yield. An empty bin stops just inside the region
    of its penalty, so that the next step includes the penalty's curvature. On entry,
    `newton.linear_yields` holds the changes of the yields that the Jacobian omits.
    """
    step_length, step = 1.0, newton.step
    for bin_ in range(len(blocks.block_of_bin)):
        change, block = compute_dot(jacobian.global_part[bin_], step), blocks.block_of_bin[bin_]
        change += newton.linear_yields[bin_]
        if block >= 0:
            for packed in range(blocks.start[block], blocks.start[block + 1]):
                change += (
                    jacobian.per_bin_part[bin_, blocks.column[packed]]
                    * step[blocks.parameter[packed]]
                )
        if data[bin_] > 0:
            max_decrease = math.inf if extrapolation_threshold else 0.9 * terms.mean[bin_]
        elif terms.curvature[bin_] == 0:
            max_decrease = (
                terms.mean[bin_] + (1e-3 - terms.multiplier[bin_]) / terms.penalty_parameter[bin_]
            )
        else:
            max_decrease = math.inf
        if step_length * change < -max_decrease:
            step_length = -max_decrease / change
        newton.linear_yields[bin_] = change
    for bin_ in range(len(blocks.block_of_bin)):
        newton.linear_yields[bin_] = terms.mean[bin_] + step_length * newton.linear_yields[bin_]
    return step_length
