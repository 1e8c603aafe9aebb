"""The bounded, damped Newton solver. The objective is -ln(L / L_saturated)."""

import math

import numpy as np

from hepmodels.kernels.arrays import Blocks, ModelArrays
from hepmodels.kernels.buffers import (
    DevianceTerms,
    Jacobian,
    NewtonState,
    ScratchBuffers,
    YieldStages,
)
from hepmodels.kernels.deviance import sum_terms
from hepmodels.kernels.hessian import EXACT, apply_jacobian_transpose, compute_derivatives
from hepmodels.kernels.jit import inlined, kernel
from hepmodels.kernels.kinks import (
    add_clipping_shifts,
    add_kink_curvature,
    linearize_kinks,
    project_onto_kinks,
    resolve_kinks,
    restore_subgradients,
    set_kink_residuals,
)
from hepmodels.kernels.newton_step import (
    ROUNDING_DAMPING,
    ParameterBounds,
    activate_blocking_bounds,
    compute_max_step_length,
    compute_newton_step,
    set_widths,
    solve_with_active_set,
)
from hepmodels.kernels.vectors import compute_dot, copy_scaled, fill_zeros
from hepmodels.kernels.yields import compute_means
from hepmodels.utils.typing import Floats

MAX_ITERATIONS = 200
SADDLE_TOLERANCE = 1e-9
# The causes of a failure, in `NewtonState.status`.
ITERATION_LIMIT, NON_FINITE_STEP, SADDLE_POINT, NO_DESCENT, NEGATIVE_YIELD = range(5)


@kernel
def evaluate_objective(
    arrays: ModelArrays,
    data: Floats,
    theta: Floats,
    stages: YieldStages,
    terms: DevianceTerms,
    extrapolation_threshold: float,
) -> float:
    compute_means(arrays, theta, stages, terms.mean)
    return sum_terms(arrays.constraints, data, terms, extrapolation_threshold)


@inlined
def run_newton(
    arrays: ModelArrays,
    data: Floats,
    bounds: ParameterBounds,
    theta: Floats,
    value: float,
    extrapolation_threshold: float,
    tolerance: float,
    buffers: ScratchBuffers,
) -> float:
    """Move `theta` to a local minimum. `value` and `buffers` must hold the objective at `theta`.

    The convergence criterion is scale-free: the predicted decrease of a full step is below
    `tolerance`, and no curvature is negative. The prediction includes the kinks of clipped
    templates. Returns the minimum value, or NaN on failure.
    """
    blocks, newton, gradient = arrays.blocks, buffers.newton, buffers.gradient
    hessian, cholesky, blas = buffers.hessian, buffers.cholesky, buffers.blas
    cells, morphs, kinks = arrays.cells, arrays.morphs, buffers.kinks
    damping, perturbation_count, has_kinks = 0.0, 0, len(cells.clipped) > 0
    for iteration in range(MAX_ITERATIONS):
        if kinks.active_count[0]:
            restore_subgradients(cells, morphs, buffers.stages, newton.width, kinks)
        compute_derivatives(arrays, theta, buffers, np.int64(EXACT))  # type: ignore[arg-type]
        set_widths(
            arrays.constraints,
            blocks,
            data,
            theta,
            buffers.terms.mean,
            buffers.jacobian,
            newton.width,
        )
        if has_kinks:
            linearize_kinks(cells, morphs, buffers.stages, buffers.chain_rule, kinks, gradient)
        last_damping, gap = damping, 0.0
        for attempt in range(2):
            damping = compute_newton_step(
                blocks, bounds, theta, gradient, hessian, last_damping, cholesky, blas, newton
            )
            if attempt or damping <= ROUNDING_DAMPING or not kinks.active_count[0]:
                break
            add_kink_curvature(morphs, newton.width, kinks, blas.vector, hessian.global_block)
        if has_kinks:
            gap = resolve_kinks(
                cells.clipped, morphs, blocks, cholesky, blas.vector, newton, kinks, gradient,
                newton.step,
            )  # fmt: skip
        predicted_decrease = gap - compute_dot(gradient, newton.step) / 2
        newton.status[1], newton.status[2] = iteration + 1, predicted_decrease
        if not (damping < math.inf and predicted_decrease < math.inf):
            return report_failure(newton.status, np.int64(NON_FINITE_STEP))
        # Damping shrinks the predicted decrease, so a saddle point needs a stricter tolerance.
        is_stationary = predicted_decrease < (
            tolerance if damping <= ROUNDING_DAMPING else SADDLE_TOLERANCE
        )
        slack = 1e-12 * abs(value) + 1e-12
        if not is_stationary:
            activate_blocking_bounds(
                blocks, bounds, theta, gradient, hessian, cholesky, blas, newton, cells.clipped,
                morphs, kinks,
            )  # fmt: skip
        elif damping <= ROUNDING_DAMPING:
            slack += tolerance
        elif perturbation_count < 3:
            perturbation_count, slack = perturbation_count + 1, 1.0
            _perturb_step(newton, perturbation_count)
        else:
            return report_failure(newton.status, np.int64(SADDLE_POINT))
        fill_zeros(newton.linear_yields)
        if has_kinks:
            add_clipping_shifts(
                cells, buffers.stages.slopes, buffers.chain_rule, kinks, newton.linear_yields
            )
        step_length = compute_max_step_length(
            blocks, data, buffers.terms, buffers.jacobian, newton, extrapolation_threshold
        )
        new_value = _run_line_search(
            arrays,
            data,
            bounds,
            theta,
            value + slack,
            step_length,
            extrapolation_threshold,
            buffers,
        )
        if is_stationary and damping <= ROUNDING_DAMPING:
            return new_value if new_value < math.inf else value
        if not new_value < math.inf:
            # The line search failed. At a small predicted decrease, the cause is rounding error.
            if predicted_decrease < 1e-6:
                return value
            return report_failure(newton.status, np.int64(NO_DESCENT))
        value = new_value
    return report_failure(newton.status, np.int64(ITERATION_LIMIT))


@kernel
def report_failure(status: Floats, cause: np.int64) -> float:
    """Store `cause` in `status`, and return NaN."""
    status[0] = cause
    return math.nan


@kernel
def _perturb_step(newton: NewtonState, attempt: int) -> None:
    """Set the step to a small pseudo-random vector, to escape a saddle point."""
    for parameter in range(len(newton.step)):
        direction = math.sin(attempt + 2.4 * parameter)
        size = 0.0 if newton.active[parameter] else 0.05 * newton.width[parameter]
        newton.step[parameter] = size * direction


@inlined
def _run_line_search(
    arrays: ModelArrays,
    data: Floats,
    bounds: ParameterBounds,
    theta: Floats,
    reference_value: float,
    step_length: float,
    extrapolation_threshold: float,
    buffers: ScratchBuffers,
) -> float:
    """Backtrack along the step, projected onto `bounds`, until the Armijo condition holds.

    At large counts the likelihood has narrow, curved ridges, which a straight step leaves. So after
    the first failure a second-order correction keeps the yields, and the templates on kinks, at
    their linearised values. The correction is inaccurate if the yields are strongly nonlinear over
    the step, so corrected and straight trials alternate. Returns the new value, or infinity with
    `theta` unchanged.
    """
    newton, fraction = buffers.newton, 1.0
    directional_derivative = step_length * min(compute_dot(buffers.gradient, newton.step), 0.0)
    fill_zeros(newton.correction)
    for attempt in range(80):
        is_corrected = attempt % 2
        for parameter in range(len(theta)):
            displacement = (
                step_length * newton.step[parameter]
                + is_corrected * fraction * newton.correction[parameter]
            )
            clipped = min(
                max(theta[parameter] + fraction * displacement, bounds.lower[parameter]),
                bounds.upper[parameter],
            )
            newton.trial[parameter] = theta[parameter] if bounds.fixed[parameter] else clipped
        value = evaluate_objective(
            arrays, data, newton.trial, buffers.stages, buffers.terms, extrapolation_threshold
        )
        if value <= reference_value + 1e-4 * fraction * directional_derivative:
            copy_scaled(theta, 1.0, newton.trial)
            return value
        if attempt == 0:
            _set_correction_rhs(
                arrays.blocks,
                buffers.terms.mean,
                buffers.chain_rule.weights,
                buffers.jacobian,
                newton,
            )
            solve_with_active_set(
                arrays.blocks, buffers.cholesky, newton.active, newton.rhs, newton.correction,
                buffers.blas.vector,
            )  # fmt: skip
            if buffers.kinks.active_count[0]:
                set_kink_residuals(
                    arrays.cells.floor, buffers.stages.templates, step_length, buffers.kinks
                )
                project_onto_kinks(arrays.morphs, buffers.kinks, newton.correction)
            if not compute_dot(newton.rhs, newton.correction) < math.inf:
                fill_zeros(newton.correction)
        elif is_corrected:
            fraction *= 0.5 if attempt < 7 else 0.25
    return math.inf


@kernel
def _set_correction_rhs(
    blocks: Blocks, mean: Floats, weights: Floats, jacobian: Jacobian, newton: NewtonState
) -> None:
    """Set `newton.rhs` to J' diag(curvature) (linear_yields - mean), or to 0 in the active set."""
    residuals = newton.linear_yields
    for bin_ in range(len(residuals)):
        residuals[bin_] = weights[bin_, 1] * (residuals[bin_] - mean[bin_])
    apply_jacobian_transpose(blocks, residuals, jacobian, newton.rhs)
    for parameter in range(len(newton.rhs)):
        if newton.active[parameter]:
            newton.rhs[parameter] = 0.0
