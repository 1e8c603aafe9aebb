"""Reverse-mode differentiation of the yield pipeline."""

import math

from hepmodels.kernels.arrays import ModelArrays
from hepmodels.kernels.buffers import YieldStages
from hepmodels.kernels.hessian import regularize_zero
from hepmodels.kernels.interpreter import run_tape
from hepmodels.kernels.jit import kernel
from hepmodels.kernels.vectors import fill_zeros
from hepmodels.kernels.yields import add_template_gradient
from hepmodels.utils.typing import Floats


@kernel
def backpropagate_gradient(
    arrays: ModelArrays, theta: Floats, stages: YieldStages, row_gradient: Floats, out: Floats
) -> None:
    """Set `out` to J' row_gradient, where J is the Jacobian of the yields with respect to `theta`.

    `stages` must hold the forward pass at `theta`. The entries of `row_gradient` after the bins are
    overwritten.
    """
    fill_zeros(out)
    for term in range(len(arrays.additive_terms.bin)):
        row, parameter = arrays.bin_count + term, arrays.additive_terms.parameter[term]
        error, weight = math.sqrt(stages.rows[row]), row_gradient[arrays.additive_terms.bin[term]]
        out[parameter] += weight * error
        row_gradient[row] = weight * theta[parameter] / (2 * error) if error > 0 else 0.0
    run_tape(arrays.tape, theta, stages.registers, True)
    factors, cells = arrays.factors, arrays.cells
    for sample in range(len(factors.sample_start) - 1):
        first, stop = factors.sample_start[sample], factors.sample_start[sample + 1]
        scale = stages.renormalizations[sample]
        for factor in range(first, stop):
            scale *= regularize_zero(stages.factors[factor, 0])
        log_scale_derivative = _backpropagate_cells(
            arrays, sample, scale, theta, stages, row_gradient, out
        )
        for factor in range(first, stop):
            log_derivative = stages.factors[factor, 1] / regularize_zero(stages.factors[factor, 0])
            out[factors.parameter[factor]] += log_scale_derivative * log_derivative
        if cells.rate[sample] > 0:
            weight = log_scale_derivative * stages.renormalizations[sample] / cells.rate[sample]
            for cell in range(cells.sample_start[sample], cells.sample_start[sample + 1]):
                if stages.slopes[cell] == 0:
                    add_template_gradient(out, weight, arrays.morphs, stages.morph_variables, cell)


@kernel
def _backpropagate_cells(
    arrays: ModelArrays,
    sample: int,
    scale: float,
    theta: Floats,
    stages: YieldStages,
    row_gradient: Floats,
    out: Floats,
) -> float:
    """Add the gradient from the gammas, morphs and formula of `sample` to `out`.

    Returns the derivative with respect to ln(`scale`).
    """
    cells, morphs, tape = arrays.cells, arrays.morphs, arrays.tape
    first, log_scale_derivative = cells.sample_start[sample], 0.0
    for cell in range(first, cells.sample_start[sample + 1]):
        gammas = cells.gamma_parameter[cells.gamma_start[cell] : cells.gamma_start[cell + 1]]
        weight = row_gradient[cells.row[cell]] * scale
        for gamma in gammas:
            weight *= regularize_zero(theta[gamma])
        template = max(stages.templates[cell], cells.floor[cell])
        for term in range(tape.first_start[sample], tape.first_start[sample + 1]):
            derivative = stages.registers[tape.first_offset[term] + cell - first]
            out[tape.first_parameter[term]] += weight * template * derivative
        if tape.sample_value[sample] >= 0:
            weight *= stages.registers[tape.sample_value[sample] + cell - first]
        log_scale_derivative += weight * template
        for gamma in gammas:
            out[gamma] += weight * template / regularize_zero(theta[gamma])
        if template == stages.templates[cell]:
            for entry in range(morphs.cell_start[cell], morphs.cell_start[cell + 1]):
                variable = morphs.variable[entry]
                derivative = (
                    morphs.odd_coefficient[entry]
                    + morphs.even_coefficient[entry] * stages.morph_variables[variable, 2]
                )
                out[morphs.variable_parameter[variable]] += weight * derivative
    return log_scale_derivative
