"""The curvature of -ln L from the even interpolation terms, which can make it non-convex."""

import math

from numpy import uintp as unsigned

from hepmodels.kernels.arrays import ModelArrays
from hepmodels.kernels.buffers import ScratchBuffers
from hepmodels.kernels.deviance import sum_terms
from hepmodels.kernels.jit import entry_point
from hepmodels.kernels.vectors import fill_zeros, fill_zeros_2d
from hepmodels.kernels.yields import compute_means
from hepmodels.utils.typing import Matrix


@entry_point
def fill_even_term_curvatures(
    arrays: ModelArrays, data: Matrix, thetas: Matrix, out: Matrix, buffers: ScratchBuffers
) -> float:
    """Compute G s'(alpha) / alpha for each global parameter, at each row of `thetas`.

    s is smooth_abs with a width of 1, and G the derivative of -ln L by s. A single row of `data` is
    broadcast. A row of `out` is 0 where the likelihood is 0. Returns the minimum of `out` and 0.
    """
    cells, morphs, factors = arrays.cells, arrays.morphs, arrays.factors
    stages, terms = buffers.stages, buffers.terms
    lowest = 0.0
    fill_zeros_2d(out)
    fill_zeros(terms.multiplier)
    fill_zeros(terms.penalty_parameter)
    for fit in range(len(thetas)):
        compute_means(arrays, thetas[fit], stages, terms.mean)
        if not sum_terms(arrays.constraints, data[fit % len(data)], terms, 0.0) < math.inf:
            continue
        for sample in range(len(cells.sample_start) - 1):
            weighted_sum = 0.0
            for cell in range(cells.sample_start[sample], cells.sample_start[sample + 1]):
                if cells.row[cell] >= arrays.bin_count or stages.cells[cell] == 0:
                    continue
                weighted_yield = terms.derivative[cells.row[cell]] * stages.cells[cell]
                weighted_sum += weighted_yield
                if stages.templates[cell] <= cells.floor[cell]:
                    continue
                weight = weighted_yield / stages.templates[cell]
                for entry in range(
                    unsigned(morphs.cell_start[cell]), unsigned(morphs.cell_start[cell + 1])
                ):
                    parameter = morphs.variable_parameter[unsigned(morphs.variable[entry])]
                    out[fit, unsigned(parameter)] += weight * morphs.even_coefficient[entry]
            for factor in range(factors.sample_start[sample], factors.sample_start[sample + 1]):
                # An exponential has an even term even if up = 1 / down.
                out[fit, factors.parameter[factor]] += weighted_sum * (
                    factors.even_coefficient[factor] + factors.odd_coefficient[factor] ** 2 / 4
                )
        for parameter in range(out.shape[1]):
            size = abs(thetas[fit, parameter])
            square = min(size * size, 1.0)
            out[fit, parameter] *= (15 + square * (9 * square - 20)) / (4 * max(size, 1.0))
            lowest = min(lowest, out[fit, parameter])
    return lowest
