"""The convex kinks of clipped templates in a Newton step.

A clipped cell is floor + max(t, 0), where t is its `distance` and has the gradient a. Let w be the
derivative of -ln L with respect to the cell. If w > 0 the kink at t = 0 is convex, and a minimum
may lie on it. So the step d minimises the piecewise quadratic model

    g'd + d'Hd / 2 + sum over the convex kinks of w max(t + a'd, 0),

where g omits those cells (Fletcher, Practical Methods of Optimization, 2nd ed., section 14.4). The
dual problem is a quadratic programme in the subgradients of max, which lie in [0, 1]. An active-set
method solves it with the Cholesky factor of H. The dual value bounds the decrease of the model, so
it is a convergence criterion that is valid on a kink.
"""

import math

from numpy import uintp as unsigned

from hepmodels.kernels.arrays import Blocks, Cells, Morphs
from hepmodels.kernels.arrowhead import solve_cholesky
from hepmodels.kernels.buffers import (
    ArrowheadMatrix,
    ChainRuleBuffers,
    KinkState,
    NewtonState,
    YieldStages,
)
from hepmodels.kernels.jit import kernel
from hepmodels.kernels.vectors import add_scaled, compute_dot, copy_scaled, fill_zeros
from hepmodels.kernels.yields import add_template_gradient
from hepmodels.utils.typing import Floats, Ints, Mask, Matrix

GAP_TOLERANCE = 1e-12
"""A subgradient is optimal if its term of the duality gap is below this."""
MAX_SWEEPS = 30
MIN_RELATIVE_PIVOT = 1e-12
"""Regularises linearly dependent kinks, such as those of cells that vanish at the same alpha."""
MAX_ACTIVE_DISTANCE = 1e-2
"""A cell has left its kink if it is further away than this, in widths of the parameters."""
KINK_CURVATURE = 1e3


@kernel
def compute_template_change(morphs: Morphs, variables: Matrix, cell: int, step: Floats) -> float:
    """Return a'step, the linearised change of the template of `cell`."""
    change = 0.0
    for entry in range(unsigned(morphs.cell_start[cell]), unsigned(morphs.cell_start[cell + 1])):
        variable = unsigned(morphs.variable[entry])
        change += step[unsigned(morphs.variable_parameter[variable])] * (
            morphs.odd_coefficient[entry] + morphs.even_coefficient[entry] * variables[variable, 2]
        )
    return change


@kernel
def compute_template_width(morphs: Morphs, variables: Matrix, cell: int, width: Floats) -> float:
    """Return the linearised error of the template of `cell`, for parameter errors of `width`."""
    variance = 0.0
    for entry in range(morphs.cell_start[cell], morphs.cell_start[cell + 1]):
        variable = morphs.variable[entry]
        shift = width[morphs.variable_parameter[variable]] * (
            morphs.odd_coefficient[entry] + morphs.even_coefficient[entry] * variables[variable, 2]
        )
        variance += shift * shift
    return math.sqrt(variance)


@kernel
def restore_subgradients(
    cells: Cells, morphs: Morphs, stages: YieldStages, width: Floats, kinks: KinkState
) -> None:
    """Give the cells that are still on their kinks the slopes of the last step.

    The derivatives are then those of the Lagrangian. The other cells leave the active set.
    """
    count = 0
    for cell in cells.clipped:
        slope = kinks.slope[cell]
        if slope != stages.slopes[cell] and kinks.weight[cell] > 0:
            distance = abs(stages.templates[cell] - cells.floor[cell])
            template_width = compute_template_width(morphs, stages.morph_variables, cell, width)
            if distance < MAX_ACTIVE_DISTANCE * template_width:
                stages.slopes[cell] = slope
                if 0 < slope < 1 and count < len(kinks.active):
                    kinks.active[count] = cell
                    count += 1
    kinks.active_count[0] = count


@kernel
def linearize_kinks(
    cells: Cells,
    morphs: Morphs,
    stages: YieldStages,
    chain_rule: ChainRuleBuffers,
    kinks: KinkState,
    gradient: Floats,
) -> None:
    """Copy the linearisation to `kinks`. A concave kink gets the slope of its current side."""
    for variable in range(len(stages.morph_variables)):
        kinks.morph_variables[variable, 2] = stages.morph_variables[variable, 2]
    for cell in cells.clipped:
        distance, slope = stages.templates[cell] - cells.floor[cell], stages.slopes[cell]
        weight = (
            chain_rule.weights[cells.row[cell], 0] * chain_rule.template_factor[cell]
            + chain_rule.deficit_gradient[cell]
        )
        if weight <= 0 and slope != (distance >= 0):
            change = (distance >= 0) - slope
            add_template_gradient(gradient, weight * change, morphs, stages.morph_variables, cell)
            slope = 1.0 if distance >= 0 else 0.0
        kinks.distance[cell], kinks.weight[cell], kinks.slope[cell] = distance, weight, slope


@kernel
def add_kink_curvature(
    morphs: Morphs, width: Floats, kinks: KinkState, scratch: Floats, hessian: Matrix
) -> None:
    """Add a multiple of a a' to `hessian` for each active kink.

    At a minimum the Hessian is positive only along the kinks, and this leaves that part unchanged.
    """
    for row in range(kinks.active_count[0]):
        cell = kinks.active[row]
        template_width = compute_template_width(morphs, kinks.morph_variables, cell, width)
        if kinks.weight[cell] > 0 and template_width > 0:
            curvature = KINK_CURVATURE * (1 + kinks.weight[cell] * template_width)
            fill_zeros(scratch)
            add_template_gradient(scratch, 1 / template_width, morphs, kinks.morph_variables, cell)
            for parameter in range(len(hessian)):
                add_scaled(hessian[parameter], curvature * scratch[parameter], scratch)


@kernel
def resolve_kinks(
    clipped: Ints,
    morphs: Morphs,
    blocks: Blocks,
    cholesky: ArrowheadMatrix,
    scratch: Floats,
    newton: NewtonState,
    kinks: KinkState,
    gradient: Floats,
    step: Floats,
) -> float:
    """Turn the Newton `step` for the slopes in `kinks` into the minimum of the piecewise model.

    The slopes, `gradient` and `newton.rhs` are updated to the optimal subgradients. Returns the
    complementarity gap; the predicted decrease is that minus gradient'step / 2.
    """
    kinks.active_count[0], gap = 0, 0.0
    for sweep in range(MAX_SWEEPS):
        is_optimal = True
        for cell in clipped:
            weight, slope, count = kinks.weight[cell], kinks.slope[cell], kinks.active_count[0]
            predicted = kinks.predicted[cell] = kinks.distance[cell] + compute_template_change(
                morphs, kinks.morph_variables, cell, step
            )
            is_violated = weight * (max(predicted, 0.0) - slope * predicted) > GAP_TOLERANCE
            was_active = sweep == 0 and 0 < slope < 1
            if (is_violated or was_active) and _can_activate(kinks.active, count, cell):
                compute_response(
                    morphs, kinks.morph_variables, cell, blocks, cholesky, newton.active, scratch,
                    kinks.responses[count],
                )  # fmt: skip
                kinks.active[count], kinks.active_count[0] = cell, count + 1
                _factorize_active_kinks(morphs, kinks, count)
                _optimize_active_slopes(morphs, kinks, gradient, step)
                is_optimal = False
        if is_optimal:
            break
    for cell in clipped:
        distance = kinks.distance[cell]
        gap += kinks.weight[cell] * (max(distance, 0.0) - kinks.slope[cell] * distance)
    for parameter in range(len(gradient)):
        if not newton.active[parameter]:
            newton.rhs[parameter] = -gradient[parameter]
    return gap


@kernel
def _can_activate(active: Ints, count: int, cell: int) -> bool:
    """Return whether `active` has more than `count` slots, and none of those holds `cell`."""
    for row in range(count):
        if active[row] == cell:
            return False
    return count < len(active)


@kernel
def compute_response(
    morphs: Morphs,
    variables: Matrix,
    cell: int,
    blocks: Blocks,
    cholesky: ArrowheadMatrix,
    is_pinned: Mask,
    scratch: Floats,
    out: Floats,
) -> None:
    """Set `out` to H^-1 a for `cell`, with 0 for the parameters in the mask `is_pinned`."""
    fill_zeros(out)
    add_template_gradient(out, 1.0, morphs, variables, cell)
    solve_cholesky(blocks, cholesky, out, out, scratch)
    for parameter in range(len(out)):
        if is_pinned[parameter]:
            out[parameter] = 0.0


@kernel
def _factorize_active_kinks(morphs: Morphs, kinks: KinkState, first_row: int) -> None:
    """Compute the rows of `kinks.cholesky` from `first_row` on."""
    factor = kinks.cholesky
    for row in range(first_row, kinks.active_count[0]):
        for column in range(row + 1):
            entry = compute_template_change(
                morphs, kinks.morph_variables, kinks.active[row], kinks.responses[column]
            )
            remainder = entry - compute_dot(factor[row, :column], factor[column, :column])
            if column < row:
                factor[row, column] = remainder / factor[column, column]
            else:
                factor[row, row] = math.sqrt(max(remainder, MIN_RELATIVE_PIVOT * entry, 1e-100))


@kernel
def _solve_active_kinks(morphs: Morphs, kinks: KinkState, vector: Floats) -> None:
    """Replace `kinks.residuals` by (A H^-1 A')^-1 (residuals + A vector)."""
    factor, solution, count = kinks.cholesky, kinks.residuals, kinks.active_count[0]
    for row in range(count):
        solution[row] += compute_template_change(
            morphs, kinks.morph_variables, kinks.active[row], vector
        )
        solution[row] = (solution[row] - compute_dot(solution[:row], factor[row])) / factor[
            row, row
        ]
    for row in range(count - 1, -1, -1):
        solution[row] /= factor[row, row]
        add_scaled(solution[:row], -solution[row], factor[row])


@kernel
def _optimize_active_slopes(
    morphs: Morphs, kinks: KinkState, gradient: Floats, step: Floats
) -> None:
    """Vary the active slopes until `step` ends on their kinks. One that reaches 0 or 1 leaves."""
    for count in range(kinks.active_count[0], 0, -1):
        for row in range(count):
            kinks.residuals[row] = kinks.distance[kinks.active[row]]
        _solve_active_kinks(morphs, kinks, step)
        fraction, blocking_row, blocking_slope = 1.0, -1, 0.0
        for row in range(count):
            cell, change = kinks.active[row], kinks.residuals[row]
            limit = 1.0 if change > 0 else 0.0
            max_change = abs(limit - kinks.slope[cell]) * kinks.weight[cell]
            if fraction * abs(change) > max_change:
                fraction, blocking_row, blocking_slope = max_change / abs(change), row, limit
        for row in range(count):
            cell, change = kinks.active[row], fraction * kinks.residuals[row]
            add_scaled(step, -change, kinks.responses[row])
            add_template_gradient(gradient, change, morphs, kinks.morph_variables, cell)
            kinks.slope[cell] = min(max(kinks.slope[cell] + change / kinks.weight[cell], 0.0), 1.0)
        if blocking_row < 0:
            return
        kinks.slope[kinks.active[blocking_row]] = blocking_slope
        kinks.active[blocking_row], kinks.active_count[0] = kinks.active[count - 1], count - 1
        copy_scaled(kinks.responses[blocking_row], 1.0, kinks.responses[count - 1])
        _factorize_active_kinks(morphs, kinks, blocking_row)


@kernel
def project_onto_kinks(morphs: Morphs, kinks: KinkState, vector: Floats) -> None:
    """Change `vector` as little as possible, in the metric H, so that A vector = -residuals."""
    _solve_active_kinks(morphs, kinks, vector)
    for row in range(kinks.active_count[0]):
        add_scaled(vector, -kinks.residuals[row], kinks.responses[row])


@kernel
def set_kink_residuals(
    floor: Floats, templates: Floats, step_length: float, kinks: KinkState
) -> None:
    """Set `kinks.residuals` to the active `templates` minus their linearised values."""
    for row in range(kinks.active_count[0]):
        cell = kinks.active[row]
        kinks.residuals[row] = (
            templates[cell] - floor[cell] - (1 - step_length) * kinks.distance[cell]
        )


@kernel
def add_clipping_shifts(
    cells: Cells, slopes: Floats, chain_rule: ChainRuleBuffers, kinks: KinkState, out: Floats
) -> None:
    """Add to `out` the change of each yield in the step that the Jacobian for `slopes` omits."""
    for cell in cells.clipped:
        before, after = kinks.distance[cell], kinks.predicted[cell]
        change = max(after, 0.0) - max(before, 0.0) - slopes[cell] * (after - before)
        out[cells.row[cell]] += chain_rule.template_factor[cell] * change
