"""The search for a lower value beyond the concave kinks of clipped templates.

If -ln L decreases with a clipped cell (w < 0 in the notation of `kernels.kinks`), its kink is a
ridge that may separate two minima. With v the variance of the template without the term of its own
bin, the quadratic model has a second minimum at a distance |w| v, if that exceeds |t|.
"""

import math

from hepmodels.kernels.arrays import ModelArrays
from hepmodels.kernels.buffers import ScratchBuffers
from hepmodels.kernels.jit import inlined
from hepmodels.kernels.kinks import (
    compute_response,
    compute_template_change,
    compute_template_width,
    project_onto_kinks,
)
from hepmodels.kernels.newton import evaluate_objective
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.kernels.vectors import copy_scaled, fill_zeros
from hepmodels.utils.typing import Floats

MIN_GAIN = 1e-7
"""A point is lower if it decreases -ln L by this, and by the tolerance of the fit."""
MAX_OVERSHOOT_SIGMAS = 2.0
TRIAL_COUNT = 3


@inlined
def cross_concave_kinks(
    arrays: ModelArrays,
    data: Floats,
    bounds: ParameterBounds,
    theta: Floats,
    value: float,
    extrapolation_threshold: float,
    tolerance: float,
    buffers: ScratchBuffers,
) -> float:
    """Move the local minimum `theta` to any lower point beyond a kink, and return its value.

    `buffers` must hold the last Newton step. The other parameters follow each template linearly,
    first freely and then along the active kinks.
    """
    morphs, kinks, newton = arrays.morphs, buffers.kinks, buffers.newton
    variables, direction = kinks.morph_variables, newton.correction
    min_gain, has_evaluated = max(MIN_GAIN, tolerance) + 1e-12 * abs(value), False
    for cell in arrays.cells.clipped:
        weight, distance = -kinks.weight[cell], abs(kinks.distance[cell])
        if not weight > 0:
            continue
        width = compute_template_width(morphs, variables, cell, newton.width)
        if not (weight * width * width > distance and weight * width > min_gain):
            continue
        compute_response(
            morphs, variables, cell, arrays.blocks, buffers.cholesky, newton.active,
            buffers.blas.vector, direction,
        )  # fmt: skip
        factor = buffers.chain_rule.template_factor[cell] * kinks.slope[cell]
        own_curvature = buffers.chain_rule.weights[arrays.cells.row[cell], 1] * factor * factor
        for is_projected in range(2 if kinks.active_count[0] else 1):
            if is_projected:
                fill_zeros(kinks.residuals)
                project_onto_kinks(morphs, kinks, direction)
            response = compute_template_change(morphs, variables, cell, direction)
            if not response > 0:
                break
            variance = response / max(1 - own_curvature * response, 0.01)
            overshoot = min(
                weight * variance - distance, MAX_OVERSHOOT_SIGMAS * math.sqrt(variance)
            )
            for _ in range(TRIAL_COUNT):
                if not weight * overshoot > min_gain:
                    break
                length = (1 - 2 * kinks.slope[cell]) * (distance + overshoot) / response
                for parameter in range(len(theta)):
                    moved = theta[parameter] + length * direction[parameter]
                    newton.trial[parameter] = (
                        min(max(moved, bounds.lower[parameter]), bounds.upper[parameter])
                        if direction[parameter]
                        else theta[parameter]
                    )
                has_evaluated, overshoot = True, overshoot / 4
                trial_value = evaluate_objective(
                    arrays, data, newton.trial, buffers.stages, buffers.terms,
                    extrapolation_threshold,
                )  # fmt: skip
                if trial_value < value - min_gain:
                    value = trial_value
                    copy_scaled(theta, 1.0, newton.trial)
                    break
    if has_evaluated:  # The caller reads the yields at `theta`.
        evaluate_objective(
            arrays, data, theta, buffers.stages, buffers.terms, extrapolation_threshold
        )
    return value
