"""The yield pipeline of `ModelArrays`: from parameters to the mean of every datum."""

import math

import numpy as np
from numpy import uintp as unsigned

from hepmodels.kernels.arrays import (
    LINEAR,
    LOG_LINEAR,
    POLYNOMIAL,
    Cells,
    Factors,
    ModelArrays,
    Morphs,
)
from hepmodels.kernels.buffers import YieldStages
from hepmodels.kernels.interpreter import run_tape
from hepmodels.kernels.jit import inlined, kernel
from hepmodels.kernels.vectors import fill_zeros
from hepmodels.utils.typing import Floats


@kernel
def compute_means(arrays: ModelArrays, theta: Floats, stages: YieldStages, mean: Floats) -> None:
    """Fill `mean` with the yields, and then with the mean of each constraint."""
    cells, tape, factor_start = arrays.cells, arrays.tape, arrays.factors.sample_start
    _morph_templates(arrays.morphs, cells.nominal, theta, stages.morph_variables, stages.templates)
    if len(cells.clipped):
        _clip_templates(cells, stages)
    _evaluate_factors(arrays.factors, theta, stages.factors)
    run_tape(tape, theta, stages.registers, np.bool_(False))  # type: ignore[arg-type]
    fill_zeros(stages.rows)
    for sample in range(len(cells.sample_start) - 1):
        scale = stages.renormalizations[sample]
        for factor in range(factor_start[sample], factor_start[sample + 1]):
            scale *= stages.factors[factor, 0]
        first, formula_offset = cells.sample_start[sample], tape.sample_value[sample]
        for cell in range(first, cells.sample_start[sample + 1]):
            value = scale * max(stages.templates[cell], cells.floor[cell])
            if formula_offset >= 0:
                value *= stages.registers[formula_offset + cell - first]
            for gamma in range(cells.gamma_start[cell], cells.gamma_start[cell + 1]):
                value *= theta[cells.gamma_parameter[gamma]]
            stages.cells[cell] = value
            stages.rows[cells.row[cell]] += value

    for bin_ in range(arrays.bin_count):
        mean[bin_] = stages.rows[bin_]
    for term in range(len(arrays.additive_terms.bin)):
        error = math.sqrt(stages.rows[arrays.bin_count + term])
        mean[arrays.additive_terms.bin[term]] += (
            theta[arrays.additive_terms.parameter[term]] * error
        )
    constraints = arrays.constraints
    for row in range(len(constraints.parameter)):
        mean[arrays.bin_count + row] = constraints.scale[row] * theta[constraints.parameter[row]]


@kernel
def _morph_templates(
    morphs: Morphs, nominal: Floats, theta: Floats, variables: Floats, out: Floats
) -> None:
    """Set `out` to `nominal` plus the shifts that `Morphs` defines."""
    for variable in range(len(variables)):
        alpha = theta[morphs.variable_parameter[variable]]
        variables[variable, 0] = alpha
        variables[variable, 1], variables[variable, 2], variables[variable, 3] = compute_smooth_abs(
            alpha, morphs.variable_width[variable]
        )
    for cell in range(len(nominal)):
        odd, even = 0.0, 0.0
        # Unsigned indices avoid Numba's wraparound check for negative indices.
        for entry in range(
            unsigned(morphs.cell_start[cell]), unsigned(morphs.cell_start[cell + 1])
        ):
            variable_index = unsigned(morphs.variable[entry])
            odd += morphs.odd_coefficient[entry] * variables[variable_index, 0]
            even += morphs.even_coefficient[entry] * variables[variable_index, 1]
        out[cell] = nominal[cell] + (odd + even)


@kernel
def _clip_templates(cells: Cells, stages: YieldStages) -> None:
    """Set the slope of each clipped cell, and the renormalisation that `Cells` defines."""
    for cell in cells.clipped:
        stages.slopes[cell] = 1.0 if stages.templates[cell] >= cells.floor[cell] else 0.0
    for sample in range(len(cells.rate)):
        if cells.rate[sample] > 0:
            deficit = 0.0
            for cell in range(cells.sample_start[sample], cells.sample_start[sample + 1]):
                deficit += max(cells.floor[cell] - stages.templates[cell], 0.0)
            stages.renormalizations[sample] = cells.rate[sample] / (cells.rate[sample] + deficit)


@kernel
def add_template_gradient(
    target: Floats, scale: float, morphs: Morphs, variables: Floats, cell: int
) -> None:
    """Add `scale` times the gradient of the template of `cell`, before clipping, to `target`."""
    for entry in range(unsigned(morphs.cell_start[cell]), unsigned(morphs.cell_start[cell + 1])):
        variable = unsigned(morphs.variable[entry])
        target[unsigned(morphs.variable_parameter[variable])] += scale * (
            morphs.odd_coefficient[entry] + morphs.even_coefficient[entry] * variables[variable, 2]
        )


@kernel
def _evaluate_factors(factors: Factors, theta: Floats, out: Floats) -> None:
    """Set each row of `out` to the value that `Factors` defines and its first two derivatives."""
    for factor in range(len(out)):
        out[factor, 0], out[factor, 1], out[factor, 2] = compute_factor(
            factors, factor, theta[factors.parameter[factor]]
        )


@inlined
def compute_factor(factors: Factors, factor: int, alpha: float) -> tuple[float, float, float]:
    """Return the value of `factor` at `alpha`, and its first two derivatives."""
    kind = factors.kind[factor]
    if kind == LINEAR:
        value, first, second = alpha, 1.0, 0.0
    elif kind == POLYNOMIAL and abs(alpha) < 1:
        value, first, second = factors.polynomial[factor, 5], 0.0, 0.0
        for power in range(5, -1, -1):  # Horner's scheme, with both derivatives.
            second = second * alpha + 2 * first
            first = first * alpha + value
            value = value * alpha + (factors.polynomial[factor, power - 1] if power else 1.0)
    elif kind == LOG_LINEAR:
        log_derivative, origin = factors.odd_coefficient[factor], factors.polynomial[factor, 1]
        value = factors.polynomial[factor, 0] * math.exp(log_derivative * (alpha - origin))
        first, second = value * log_derivative, value * log_derivative * log_derivative
    else:
        smooth_abs, abs_first, abs_second = compute_smooth_abs(alpha, 0.5)
        odd_coefficient = factors.odd_coefficient[factor]
        even_coefficient = factors.even_coefficient[factor]
        value = math.exp(odd_coefficient * alpha + even_coefficient * smooth_abs)
        log_derivative = odd_coefficient + even_coefficient * abs_first
        first = value * log_derivative
        second = value * (log_derivative * log_derivative + even_coefficient * abs_second)
    return value, first, second


@kernel
def compute_smooth_abs(alpha: float, width: float) -> tuple[float, float, float]:
    """Return smooth_abs(alpha, width) and its first two derivatives.

    With x = alpha / width, it is width * x^2 (15 - 10 x^2 + 3 x^4) / 8 if |x| < 1, else |alpha|.
    """
    if abs(alpha) >= width:
        return abs(alpha), math.copysign(1.0, alpha), 0.0
    x = alpha / width
    square = x * x
    return (
        width * square * (15 + square * (3 * square - 10)) / 8,
        x * (15 + square * (9 * square - 20)) / 4,
        (15 + square * (45 * square - 60)) / (4 * width),
    )
