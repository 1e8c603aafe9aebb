"""The kernels that Python calls to evaluate and to minimise the likelihood."""

import math
from typing import NamedTuple

import numpy as np

from hepmodels.kernels.arrays import ModelArrays
from hepmodels.kernels.arrowhead import solve_cholesky
from hepmodels.kernels.buffers import DevianceTerms, ScratchBuffers
from hepmodels.kernels.concave_kinks import cross_concave_kinks
from hepmodels.kernels.hessian import VALUE, compute_derivatives
from hepmodels.kernels.jit import entry_point, inlined, kernel
from hepmodels.kernels.kinks import project_onto_kinks
from hepmodels.kernels.newton import NEGATIVE_YIELD, evaluate_objective, report_failure, run_newton
from hepmodels.kernels.newton_step import ACTIVE_SET_PENALTY, ParameterBounds
from hepmodels.kernels.vectors import compute_dot, copy_scaled, fill_zeros
from hepmodels.utils.typing import Floats, Matrix

INITIAL_PENALTY_PARAMETER = 20.0
"""For the constraint yield >= 0. A larger value makes the first steps oscillate if it is curved."""
EVALUATION_PENALTY_PARAMETER = 1e7
YIELD_CONSTRAINT_TOLERANCE = 1e-9
MAX_ROUNDS = 50
MAX_MULTIPLIER = 1e9
"""The constraint yield >= 0 is infeasible if its Lagrange multiplier exceeds this."""


class Minimum(NamedTuple):
    """A converged fit. `deviance` is infinite if no values within the bounds are feasible.

    `derivative` and `tangent` are the derivatives of `deviance` and `theta` with respect to the
    fixed parameter `profile_index`.
    """

    theta: Floats
    deviance: float
    derivative: float
    tangent: Floats


class Minima(NamedTuple):
    """A batch of fits, as `Minimum` with a leading axis. A failed fit has a deviance of NaN."""

    theta: Matrix
    deviance: Floats
    derivative: Floats
    tangent: Matrix

    def get_row(self, index: int) -> Minimum:
        deviance, derivative = self.deviance.item(index), self.derivative.item(index)
        return Minimum(self.theta[index], deviance, derivative, self.tangent[index])


@entry_point
def evaluate_nll(
    arrays: ModelArrays,
    data: Floats,
    theta: Floats,
    order: int,
    extrapolation_threshold: float,
    buffers: ScratchBuffers,
) -> float:
    """Return -ln(L / L_saturated), with a quadratic penalty on negative yields in empty bins.

    Derivatives up to `order` are stored in `buffers`.
    """
    _reset_multipliers(buffers.terms, EVALUATION_PENALTY_PARAMETER)
    value = evaluate_objective(
        arrays, data, theta, buffers.stages, buffers.terms, extrapolation_threshold
    )
    if order > VALUE:
        compute_derivatives(arrays, theta, buffers, order)
    return value


@entry_point
def minimize_batch(
    arrays: ModelArrays,
    bounds: ParameterBounds,
    data: Matrix,
    starts: Matrix,
    guesses: Matrix,
    profile_index: int,
    tolerance: float,
    out: Minima,
    buffers: ScratchBuffers,
) -> int:
    """Fit each row of `out` from the better of its start and its guess. Return the failure count.

    A single row of `data`, `starts` or `guesses` is broadcast to all fits, and `guesses` may be
    empty. The tangent is 0 if `profile_index` is negative.
    """
    stages, terms, failure_count = buffers.stages, buffers.terms, 0
    for fit in range(len(out.theta)):
        counts, theta, tangent = data[fit % len(data)], out.theta[fit], out.tangent[fit]
        copy_scaled(theta, 1.0, starts[fit % len(starts)])
        _reset_multipliers(terms, INITIAL_PENALTY_PARAMETER)
        if len(guesses):
            guess = buffers.newton.trial
            _project_onto_bounds(guesses[fit % len(guesses)], bounds, theta, guess)
            guess_value = evaluate_objective(arrays, counts, guess, stages, terms, 0.0)
            if guess_value < evaluate_objective(arrays, counts, theta, stages, terms, 0.0):
                copy_scaled(theta, 1.0, guess)
        value = _minimize_with_yield_constraints(arrays, counts, bounds, theta, tolerance, buffers)
        fill_zeros(tangent)
        if profile_index >= 0 and value < math.inf:
            fill_zeros(buffers.newton.rhs)
            buffers.newton.rhs[profile_index] = ACTIVE_SET_PENALTY
            solve_cholesky(
                arrays.blocks, buffers.cholesky, buffers.newton.rhs, tangent, buffers.blas.vector
            )
            if buffers.kinks.active_count[0]:
                fill_zeros(buffers.kinks.residuals)
                project_onto_kinks(arrays.morphs, buffers.kinks, tangent)
        out.deviance[fit] = 2 * value
        out.derivative[fit] = (
            2 * compute_dot(buffers.gradient, tangent) if value < math.inf else 0.0
        )
        failure_count += math.isnan(value)
    return failure_count


@inlined
def _minimize_with_yield_constraints(
    arrays: ModelArrays,
    data: Floats,
    bounds: ParameterBounds,
    theta: Floats,
    tolerance: float,
    buffers: ScratchBuffers,
) -> float:
    """Minimise -ln L subject to yields >= 0. Return infinity if infeasible, and NaN on failure."""
    stages, terms, next_threshold = buffers.stages, buffers.terms, 0.5
    has_multipliers, buffers.kinks.active_count[0] = False, 0
    for _ in range(MAX_ROUNDS):
        value = evaluate_objective(arrays, data, theta, stages, terms, 0.0)
        # At an infeasible start, extrapolated terms have a gradient towards the feasible region.
        threshold = next_threshold if value == math.inf else 0.0
        if threshold:
            next_threshold /= 30
            value = evaluate_objective(arrays, data, theta, stages, terms, threshold)
            if next_threshold < 1e-9 or value == math.inf:
                return math.inf
        value = run_newton(arrays, data, bounds, theta, value, threshold, tolerance, buffers)
        if not (threshold or value < math.inf):
            return value
        is_feasible = not threshold and _count_violations(arrays.bin_count, data, terms) == 0
        # The penalties of later rounds reject distant points, so the first round also searches.
        if len(arrays.cells.clipped) and (is_feasible or not has_multipliers):
            lower_value = cross_concave_kinks(
                arrays, data, bounds, theta, value, threshold, tolerance, buffers
            )
            if lower_value < value:
                continue
        if is_feasible:
            return value
        if not threshold:
            has_multipliers = True
            _update_multipliers(arrays.bin_count, data, terms)
        if _find_maximum(terms.multiplier) > MAX_MULTIPLIER:
            return math.inf
    return report_failure(buffers.newton.status, np.int64(NEGATIVE_YIELD))


@kernel
def _project_onto_bounds(
    point: Floats, bounds: ParameterBounds, fixed_values: Floats, out: Floats
) -> None:
    """Set `out` to `point` clipped to `bounds`, with the fixed parameters at `fixed_values`."""
    for index in range(len(out)):
        clipped = min(max(point[index], bounds.lower[index]), bounds.upper[index])
        out[index] = fixed_values[index] if bounds.fixed[index] else clipped


@kernel
def _find_maximum(values: Floats) -> float:
    maximum = 0.0
    for value in values:
        maximum = max(maximum, value)
    return maximum


@kernel
def _reset_multipliers(terms: DevianceTerms, penalty_parameter: float) -> None:
    for row in range(len(terms.mean)):
        terms.multiplier[row], terms.penalty_parameter[row] = 0.0, penalty_parameter


@kernel
def _is_violated(count: float, mean: float, multiplier: float) -> bool:
    """Return whether the constraint yield >= 0 of a bin misses feasibility or complementarity."""
    return count == 0 and max(-mean, multiplier * mean) > YIELD_CONSTRAINT_TOLERANCE


@kernel
def _count_violations(bin_count: int, data: Floats, terms: DevianceTerms) -> int:
    count = 0
    for bin_ in range(bin_count):
        count += _is_violated(data[bin_], terms.mean[bin_], terms.multiplier[bin_])
    return count


@kernel
def _update_multipliers(bin_count: int, data: Floats, terms: DevianceTerms) -> None:
    """Update the Lagrange multipliers and penalty parameters of the violated constraints."""
    for bin_ in range(bin_count):
        mean, multiplier = terms.mean[bin_], terms.multiplier[bin_]
        if _is_violated(data[bin_], mean, multiplier):
            terms.multiplier[bin_] = max(multiplier - terms.penalty_parameter[bin_] * mean, 0.0)
            terms.penalty_parameter[bin_] *= 5
