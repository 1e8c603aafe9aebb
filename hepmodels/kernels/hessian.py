"""The chain rule through the yield pipeline: the Jacobian, the gradient and the exact Hessian.

With l the terms of -ln L and nu their means, the Hessian is J' diag(l'') J + sum of l' * nu''. Its
global block is accumulated as a matrix A (`half_hessian`), and then set to A + A'.
"""

import math

import numpy as np
from numpy import uintp as unsigned

from hepmodels.kernels.arrays import (
    AdditiveMcStatTerms,
    Blocks,
    Cells,
    Constraints,
    Factors,
    ModelArrays,
    Morphs,
)
from hepmodels.kernels.arrowhead import add_gram_matrix
from hepmodels.kernels.buffers import (
    ArrowheadMatrix,
    BlasBuffers,
    ChainRuleBuffers,
    DevianceTerms,
    Jacobian,
    ScratchBuffers,
    YieldStages,
)
from hepmodels.kernels.interpreter import run_tape
from hepmodels.kernels.jit import inlined, kernel
from hepmodels.kernels.vectors import add_scaled, copy_scaled, fill_zeros, fill_zeros_2d
from hepmodels.kernels.yields import add_template_gradient
from hepmodels.utils.typing import Floats

# Derivative orders. GAUSS_NEWTON omits the second derivatives of the yields.
VALUE, GRADIENT, GAUSS_NEWTON, EXACT = 0, 1, 2, 3

MIN_ABS_FACTOR = 1e-100
"""Replaces a factor of 0, so that dividing a product by it gives the product of the others."""


@inlined
def compute_derivatives(
    arrays: ModelArrays, theta: Floats, buffers: ScratchBuffers, order: int
) -> None:
    """Store the Jacobian, gradient and Hessian in `buffers`, which holds the terms at `theta`."""
    jacobian, hessian, chain_rule = buffers.jacobian, buffers.hessian, buffers.chain_rule
    fill_zeros_2d(jacobian.global_part)
    fill_zeros_2d(jacobian.per_bin_part)
    fill_zeros_2d(hessian.global_block)
    fill_zeros_2d(hessian.cross_block)
    fill_zeros_2d(hessian.per_bin_blocks)
    run_tape(arrays.tape, theta, buffers.stages.registers, np.bool_(True))  # type: ignore[arg-type]
    _compute_row_weights(
        arrays.additive_terms, theta, buffers.stages.rows, buffers.terms, chain_rule.weights, order
    )
    _differentiate_samples(arrays, theta, buffers.stages, chain_rule, jacobian, hessian, order)
    _differentiate_additive_terms(
        arrays.additive_terms,
        arrays.blocks,
        theta,
        buffers.stages.rows,
        chain_rule,
        jacobian,
        hessian,
    )
    apply_jacobian_transpose(arrays.blocks, buffers.terms.derivative, jacobian, buffers.gradient)
    if order > GRADIENT:
        _add_outer_products(arrays.blocks, chain_rule, jacobian, hessian, buffers.blas)
    _add_constraints(arrays.constraints, arrays.blocks, buffers.terms, buffers.gradient, hessian)


@kernel
def _compute_row_weights(
    additive_terms: AdditiveMcStatTerms,
    theta: Floats,
    rows: Floats,
    terms: DevianceTerms,
    weights: Floats,
    order: int,
) -> None:
    """Set the weights of each row's Hessian, and of the outer product of its gradient."""
    bin_count = len(rows) - len(additive_terms.bin)
    for bin_ in range(bin_count):
        weights[bin_, 0] = terms.derivative[bin_] if order == EXACT else 0.0
        weights[bin_, 1] = terms.curvature[bin_]
    for term in range(len(additive_terms.bin)):
        variance = rows[bin_count + term]
        outer = weights[additive_terms.bin[term], 0] * theta[additive_terms.parameter[term]]
        derivative = outer / (2 * math.sqrt(variance)) if variance > 0 else 0.0
        weights[bin_count + term, 0] = derivative
        weights[bin_count + term, 1] = -derivative / (2 * variance) if variance > 0 else 0.0


@kernel
def _differentiate_samples(
    arrays: ModelArrays,
    theta: Floats,
    stages: YieldStages,
    chain_rule: ChainRuleBuffers,
    jacobian: Jacobian,
    hessian: ArrowheadMatrix,
    order: int,
) -> None:
    """Differentiate every cell = scale * template * formula * gamma_product.

    This is the innermost loop of every fit. It is one function because the overhead of a call for
    each cell would exceed the cost of the cell.
    """
    cells, morphs, tape, blocks = arrays.cells, arrays.morphs, arrays.tape, arrays.blocks
    variables = stages.morph_variables
    registers = stages.registers
    half_hessian = hessian.global_block
    cell_gradient, shape_gradient = chain_rule.cell_gradient, chain_rule.shape_gradient
    fill_zeros(chain_rule.variable_even_gradient)
    for sample in range(len(cells.sample_start) - 1):
        scale = _differentiate_log_scale(
            arrays.factors, sample, stages.factors, chain_rule.log_scale_gradient
        )
        if cells.rate[sample] > 0:
            scale *= stages.renormalizations[sample]
            _differentiate_log_renormalization(cells, morphs, sample, stages, chain_rule)
        fill_zeros(shape_gradient)
        weighted_sum = 0.0
        first = cells.sample_start[sample]
        for cell in range(first, cells.sample_start[sample + 1]):
            row, offset = cells.row[cell], cell - first
            cell_gammas = cells.gamma_parameter[
                cells.gamma_start[cell] : cells.gamma_start[cell + 1]
            ]
            gamma_product = 1.0
            for gamma in cell_gammas:
                gamma_product *= regularize_zero(theta[gamma])
            has_formula = tape.sample_value[sample] >= 0
            formula = registers[tape.sample_value[sample] + offset] if has_formula else 1.0
            template = max(stages.templates[cell], cells.floor[cell])
            weight = chain_rule.weights[row, 0] * gamma_product * scale
            weighted_sum += weight * template * formula
            chain_rule.template_factor[cell] = gamma_product * scale * formula

            # The gradient of the cell without its gammas: from the factors, morphs and formula.
            copy_scaled(cell_gradient, scale * template * formula, chain_rule.log_scale_gradient)
            morph_start, morph_stop = morphs.cell_start[cell], morphs.cell_start[cell + 1]
            slope = stages.slopes[cell]
            if slope == 0:  # Clipped, so the morphs have no effect.
                morph_stop = morph_start
            cell_weight, shape_weight = slope * scale * formula, slope * weight * formula
            for entry in range(unsigned(morph_start), unsigned(morph_stop)):
                variable_index = unsigned(morphs.variable[entry])
                even_coefficient = morphs.even_coefficient[entry]
                alpha = unsigned(morphs.variable_parameter[variable_index])
                derivative = (
                    morphs.odd_coefficient[entry] + even_coefficient * variables[variable_index, 2]
                )
                cell_gradient[alpha] += cell_weight * derivative
                shape_gradient[alpha] += shape_weight * derivative
                chain_rule.variable_even_gradient[variable_index] += shape_weight * even_coefficient
            for term in range(tape.first_start[sample], tape.first_start[sample + 1]):
                parameter = tape.first_parameter[term]
                formula_derivative = registers[tape.first_offset[term] + offset]
                cell_gradient[parameter] += scale * template * formula_derivative
                shape_gradient[parameter] += weight * template * formula_derivative
                for entry in range(morph_start, morph_stop):
                    variable = morphs.variable[entry]
                    derivative = (
                        morphs.odd_coefficient[entry]
                        + morphs.even_coefficient[entry] * variables[variable, 2]
                    )
                    half_hessian[parameter, morphs.variable_parameter[variable]] += (
                        slope * weight * formula_derivative * derivative
                    )
            for term in range(tape.second_start[sample], tape.second_start[sample + 1]):
                left, right = tape.second_left[term], tape.second_right[term]
                second_derivative = weight * template * registers[tape.second_offset[term] + offset]
                half_hessian[left, right] += (
                    second_derivative / 2 if left == right else second_derivative
                )
            add_scaled(jacobian.global_part[row], gamma_product, cell_gradient)

            for gamma in cell_gammas:
                packed = blocks.packed_index[gamma]
                block_start = blocks.start[blocks.block_of_bin[row]]
                other_gammas = gamma_product / regularize_zero(theta[gamma])
                derivative = other_gammas * scale * template * formula
                jacobian.per_bin_part[row, packed - block_start] += derivative
                add_scaled(
                    hessian.cross_block[packed],
                    chain_rule.weights[row, 0] * other_gammas,
                    cell_gradient,
                )
                for other_gamma in cell_gammas:
                    if other_gamma != gamma:
                        second_derivative = (
                            chain_rule.weights[row, 0]
                            * derivative
                            / regularize_zero(theta[other_gamma])
                        )
                        hessian.per_bin_blocks[
                            packed, blocks.packed_index[other_gamma] - block_start
                        ] += second_derivative
        if order == EXACT:
            _add_scale_curvature(
                arrays.factors, sample, stages.factors, weighted_sum, chain_rule, half_hessian
            )
            if cells.rate[sample] > 0:
                _add_renormalization_curvature(
                    cells, morphs, sample, stages, weighted_sum, chain_rule, half_hessian
                )
    for variable in range(len(variables)):
        parameter = morphs.variable_parameter[variable]
        half_hessian[parameter, parameter] += (
            chain_rule.variable_even_gradient[variable] * variables[variable, 3] / 2
        )


@kernel
def regularize_zero(factor: float) -> float:
    return factor if abs(factor) > MIN_ABS_FACTOR else MIN_ABS_FACTOR


@kernel
def _differentiate_log_scale(
    factors: Factors, sample: int, values: Floats, log_scale_gradient: Floats
) -> float:
    """Return the product of the factors of `sample`, and store the gradient of its logarithm."""
    fill_zeros(log_scale_gradient)
    scale = 1.0
    for factor in range(factors.sample_start[sample], factors.sample_start[sample + 1]):
        value = regularize_zero(values[factor, 0])
        scale *= value
        log_scale_gradient[factors.parameter[factor]] += values[factor, 1] * (1 / value)
    return scale


@kernel
def _add_scale_curvature(
    factors: Factors,
    sample: int,
    values: Floats,
    weighted_sum: float,
    chain_rule: ChainRuleBuffers,
    half_hessian: Floats,
) -> None:
    """Add the second derivatives that involve the scale of `sample` to `half_hessian`.

    Off the diagonal they are g (weighted_sum * g / 2 + m)', where g is `log_scale_gradient`, m is
    `shape_gradient` and `weighted_sum` is the weighted sum of the sample's cells.
    """
    log_scale_gradient, outer_factor = chain_rule.log_scale_gradient, chain_rule.cell_gradient
    copy_scaled(outer_factor, weighted_sum / 2, log_scale_gradient)
    add_scaled(outer_factor, 1.0, chain_rule.shape_gradient)
    for factor in range(factors.sample_start[sample], factors.sample_start[sample + 1]):
        parameter = unsigned(factors.parameter[factor])
        inverse = 1 / regularize_zero(values[factor, 0])
        log_derivative = values[factor, 1] * inverse
        # The diagonal is set separately: subtracting log_derivative^2 cancels near a zero factor.
        second_derivative = values[factor, 2] * inverse + log_derivative * (
            log_scale_gradient[parameter] - log_derivative
        )
        diagonal = half_hessian[parameter, parameter] + weighted_sum * second_derivative / 2
        add_scaled(half_hessian[parameter], log_derivative, outer_factor)
        half_hessian[parameter, parameter] = (
            diagonal + log_derivative * chain_rule.shape_gradient[parameter]
        )


@kernel
def _differentiate_log_renormalization(
    cells: Cells, morphs: Morphs, sample: int, stages: YieldStages, chain_rule: ChainRuleBuffers
) -> None:
    """Store the gradient of -ln(rate + deficit), and add it to `log_scale_gradient`."""
    gradient = chain_rule.log_renormalization_gradient
    inverse_sum = stages.renormalizations[sample] / cells.rate[sample]
    fill_zeros(gradient)
    for cell in range(cells.sample_start[sample], cells.sample_start[sample + 1]):
        if stages.slopes[cell] < 1:
            weight = (1 - stages.slopes[cell]) * inverse_sum
            add_template_gradient(gradient, weight, morphs, stages.morph_variables, cell)
    add_scaled(chain_rule.log_scale_gradient, 1.0, gradient)


@kernel
def _add_renormalization_curvature(
    cells: Cells,
    morphs: Morphs,
    sample: int,
    stages: YieldStages,
    weighted_sum: float,
    chain_rule: ChainRuleBuffers,
    half_hessian: Floats,
) -> None:
    """Add the terms that `_add_scale_curvature` omits: those of the renormalisation of `sample`.

    With q the gradient of its logarithm, they are q (weighted_sum * (g + q) / 2 + m)' and the
    second derivatives of the deficit.
    """
    gradient, outer_factor = chain_rule.log_renormalization_gradient, chain_rule.cell_gradient
    copy_scaled(outer_factor, weighted_sum / 2, chain_rule.log_scale_gradient)
    add_scaled(outer_factor, weighted_sum / 2, gradient)
    add_scaled(outer_factor, 1.0, chain_rule.shape_gradient)
    for parameter in range(len(gradient)):
        if gradient[parameter] != 0:
            add_scaled(half_hessian[parameter], gradient[parameter], outer_factor)
    deficit_gradient = -weighted_sum * stages.renormalizations[sample] / cells.rate[sample]
    for cell in range(cells.sample_start[sample], cells.sample_start[sample + 1]):
        chain_rule.deficit_gradient[cell] = deficit_gradient
        if stages.slopes[cell] < 1:
            for entry in range(morphs.cell_start[cell], morphs.cell_start[cell + 1]):
                chain_rule.variable_even_gradient[morphs.variable[entry]] += (
                    deficit_gradient * (stages.slopes[cell] - 1) * morphs.even_coefficient[entry]
                )


@kernel
def _differentiate_additive_terms(
    additive_terms: AdditiveMcStatTerms,
    blocks: Blocks,
    theta: Floats,
    rows: Floats,
    chain_rule: ChainRuleBuffers,
    jacobian: Jacobian,
    hessian: ArrowheadMatrix,
) -> None:
    """Differentiate the terms x * sqrt(variance) that are added after the sum.

    Where normalisations of 0 make the variance 0, the derivatives are one-sided: those for an
    increase of each normalisation. They follow from the variance's gradient at MIN_ABS_FACTOR.
    """
    bin_count = len(blocks.block_of_bin)
    for term in range(len(additive_terms.bin)):
        error = math.sqrt(rows[bin_count + term])
        bin_, parameter = additive_terms.bin[term], additive_terms.parameter[term]
        if error > 0 or theta[parameter] != 0:
            packed = blocks.packed_index[parameter]
            gradient, divisor = jacobian.global_part[bin_count + term], 2 * error
            if error == 0:
                divisor = math.sqrt(2 * MIN_ABS_FACTOR)
                for column in range(len(gradient)):
                    gradient[column] = math.sqrt(abs(gradient[column]))
            add_scaled(jacobian.global_part[bin_], theta[parameter] / divisor, gradient)
            jacobian.per_bin_part[bin_, packed - blocks.start[blocks.block_of_bin[bin_]]] += error
            add_scaled(hessian.cross_block[packed], chain_rule.weights[bin_, 0] / divisor, gradient)


@kernel
def apply_jacobian_transpose(
    blocks: Blocks, vector: Floats, jacobian: Jacobian, gradient: Floats
) -> None:
    """Set `gradient` to J' vector, where J has a row for each bin."""
    fill_zeros(gradient)
    for bin_ in range(len(blocks.block_of_bin)):
        add_scaled(
            gradient[: jacobian.global_part.shape[1]], vector[bin_], jacobian.global_part[bin_]
        )
        block = blocks.block_of_bin[bin_]
        if block >= 0:
            first = blocks.start[block]
            for packed in range(first, blocks.start[block + 1]):
                gradient[blocks.parameter[packed]] += (
                    vector[bin_] * jacobian.per_bin_part[bin_, packed - first]
                )


@kernel
def _add_outer_products(
    blocks: Blocks,
    chain_rule: ChainRuleBuffers,
    jacobian: Jacobian,
    hessian: ArrowheadMatrix,
    blas: BlasBuffers,
) -> None:
    """Symmetrise the global block from A to A + A', and add J' diag(curvature) J."""
    for row in range(len(hessian.global_block)):
        for column in range(row + 1):
            hessian.global_block[row, column] += hessian.global_block[column, row]
    for sign in (1.0, -1.0):
        row_count = 0
        for row in range(len(chain_rule.weights)):
            curvature = sign * chain_rule.weights[row, 1]
            if curvature > 0:
                copy_scaled(
                    chain_rule.scaled_rows[row_count],
                    math.sqrt(curvature),
                    jacobian.global_part[row],
                )
                row_count += 1
        add_gram_matrix(hessian.global_block, sign, chain_rule.scaled_rows, row_count, blas)
    for bin_ in range(len(blocks.block_of_bin)):
        block = blocks.block_of_bin[bin_]
        if block >= 0:
            first = blocks.start[block]
            for packed in range(first, blocks.start[block + 1]):
                weight = chain_rule.weights[bin_, 1] * jacobian.per_bin_part[bin_, packed - first]
                add_scaled(hessian.cross_block[packed], weight, jacobian.global_part[bin_])
                add_scaled(hessian.per_bin_blocks[packed], weight, jacobian.per_bin_part[bin_])


@kernel
def _add_constraints(
    constraints: Constraints,
    blocks: Blocks,
    terms: DevianceTerms,
    gradient: Floats,
    hessian: ArrowheadMatrix,
) -> None:
    bin_count = len(blocks.block_of_bin)
    for row in range(len(constraints.parameter)):
        parameter, scale = constraints.parameter[row], constraints.scale[row]
        gradient[parameter] += scale * terms.derivative[bin_count + row]
        curvature = scale * scale * terms.curvature[bin_count + row]
        packed = blocks.packed_index[parameter]
        if packed < 0:
            hessian.global_block[parameter, parameter] += curvature
        else:
            hessian.per_bin_blocks[packed, blocks.column[packed]] += curvature
