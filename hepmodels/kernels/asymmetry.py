"""The tangent of each systematic's interpolation, and the deviation from that tangent.

The tangent of a morph is linear in alpha, and that of a factor is log-linear.
"""

import math

from numpy import uintp as unsigned

from hepmodels.kernels.arrays import LINEAR, LOG_LINEAR, Factors, ModelArrays, Morphs
from hepmodels.kernels.buffers import ScratchBuffers
from hepmodels.kernels.hessian import regularize_zero
from hepmodels.kernels.jit import entry_point
from hepmodels.kernels.vectors import fill_zeros
from hepmodels.kernels.yields import compute_factor, compute_means, compute_smooth_abs
from hepmodels.utils.typing import Floats, Matrix


@entry_point
def replace_by_tangents(
    arrays: ModelArrays,
    theta: Floats,
    nominal: Floats,
    morphs: Morphs,
    factors: Factors,
    buffers: ScratchBuffers,
) -> None:
    """Write the tangents at `theta` to `nominal`, `morphs` and `factors`: copies from `arrays`."""
    compute_means(arrays, theta, buffers.stages, buffers.terms.mean)
    variables, values = buffers.stages.morph_variables, buffers.stages.factors
    for cell in range(len(nominal)):
        for entry in range(
            unsigned(morphs.cell_start[cell]), unsigned(morphs.cell_start[cell + 1])
        ):
            variable, even = unsigned(morphs.variable[entry]), morphs.even_coefficient[entry]
            slope = variables[variable, 2]
            nominal[cell] += even * (variables[variable, 1] - slope * variables[variable, 0])
            morphs.odd_coefficient[entry] += even * slope
            morphs.even_coefficient[entry] = 0.0
    for factor in range(len(values)):
        if factors.kind[factor] != LINEAR:
            factors.kind[factor] = LOG_LINEAR
            factors.odd_coefficient[factor] = values[factor, 1] / regularize_zero(values[factor, 0])
            factors.even_coefficient[factor] = 0.0
            factors.polynomial[factor, 0] = values[factor, 0]
            factors.polynomial[factor, 1] = theta[factors.parameter[factor]]


@entry_point
def add_tangent_deviations(
    arrays: ModelArrays,
    theta: Floats,
    data: Floats,
    steps: Matrix,
    out: Matrix,
    buffers: ScratchBuffers,
) -> None:
    """Add to `out` the first-order change of -ln L from the yields' deviation from their tangents.

    `steps` and `out` have a row for each global parameter. Entry (k, i) of `out` is for moving
    parameter k alone, by steps[k, i] from `theta`.
    """
    cells, morphs, factors = arrays.cells, arrays.morphs, arrays.factors
    stages, mean = buffers.stages, buffers.terms.mean
    even_gradient = buffers.chain_rule.variable_even_gradient
    compute_means(arrays, theta, stages, mean)
    fill_zeros(even_gradient)
    for sample in range(len(cells.sample_start) - 1):
        weighted_sum = 0.0
        for cell in range(cells.sample_start[sample], cells.sample_start[sample + 1]):
            row = cells.row[cell]
            if row >= arrays.bin_count or stages.cells[cell] == 0 or mean[row] <= 0:
                continue
            weighted_yield = (1 - data[row] / mean[row]) * stages.cells[cell]
            weighted_sum += weighted_yield
            if stages.templates[cell] > cells.floor[cell]:
                weight = weighted_yield / stages.templates[cell]
                for entry in range(
                    unsigned(morphs.cell_start[cell]), unsigned(morphs.cell_start[cell + 1])
                ):
                    variable = unsigned(morphs.variable[entry])
                    even_gradient[variable] += weight * morphs.even_coefficient[entry]
        for factor in range(factors.sample_start[sample], factors.sample_start[sample + 1]):
            if factors.kind[factor] == LINEAR or weighted_sum == 0:
                continue
            parameter, inverse = factors.parameter[factor], 1 / stages.factors[factor, 0]
            log_slope = stages.factors[factor, 1] * inverse
            for node in range(steps.shape[1]):
                step = steps[parameter, node]
                value = compute_factor(factors, factor, theta[parameter] + step)[0]
                ratio_to_tangent = value * inverse * math.exp(-log_slope * step)
                out[parameter, node] += weighted_sum * (ratio_to_tangent - 1)
    for index in range(len(even_gradient)):
        parameter, origin = morphs.variable_parameter[index], stages.morph_variables[index]
        for node in range(steps.shape[1]):
            step = steps[parameter, node]
            value = compute_smooth_abs(origin[0] + step, morphs.variable_width[index])[0]
            out[parameter, node] += even_gradient[index] * (value - origin[1] - origin[2] * step)
