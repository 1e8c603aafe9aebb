"""A model's `ModelArrays`, converted to the rectangular arrays that `yield_graph` reads.

Parameter indices refer to a vector that ends with the constant 1, whose index pads the rows.
"""

from typing import Any

import numpy as np

from hepmodels.kernels.arrays import LINEAR, POLYNOMIAL, SMOOTH_EXPONENT, ModelArrays
from hepmodels.utils.typing import Floats, Ints

Arrays = dict[str, Any]

MAX_DENSE_ELEMENTS = 200_000
"""Up to this many elements, a dense BLAS product is faster than indexing the non-zeros."""


def build_yield_arrays(model_arrays: ModelArrays, parameter_count: int) -> Arrays:
    """Build the arrays of the stages that the model uses."""
    cells, additive_terms = model_arrays.cells, model_arrays.additive_terms
    sample = _expand_row_indices(cells.sample_start)
    arrays = {"nominal": cells.nominal, "row": cells.row}
    arrays |= (
        _build_morph_arrays(model_arrays)
        | _build_normsys_arrays(model_arrays)
        | _build_linear_arrays(model_arrays, sample, parameter_count)
    )
    if cells.rate.any():
        arrays["inverse_rate"] = 1 / np.where(cells.rate > 0, cells.rate, np.inf)
    if "exponent_parameter" in arrays or "inverse_rate" in arrays:
        arrays["sample"] = sample
    if np.isfinite(cells.floor).any():
        arrays["floor"] = cells.floor
    if len(additive_terms.bin):
        arrays |= {
            "additive_bin": additive_terms.bin,
            "additive_parameter": additive_terms.parameter,
        }
    return arrays


def _build_morph_arrays(model_arrays: ModelArrays) -> Arrays:
    """Build the matrix from (alpha, smooth_abs(alpha)) of all variables to the cells' shifts."""
    morphs = model_arrays.morphs
    if not (variable_count := len(morphs.variable_parameter)):
        return {}
    return {
        "variable_parameter": morphs.variable_parameter,
        "variable_width": morphs.variable_width,
    } | _build_matrix(
        "morph",
        (len(model_arrays.cells.row), 2 * variable_count),
        np.tile(_expand_row_indices(morphs.cell_start), 2),
        np.concatenate([morphs.variable, morphs.variable + variable_count]),
        np.concatenate([morphs.odd_coefficient, morphs.even_coefficient]),
    )


def _build_normsys_arrays(model_arrays: ModelArrays) -> Arrays:
    """Express each sample's NormSys factors as polynomials of clipped alphas times an exponential.

    The exponent is linear in two features of each interpolation variable: alpha and
    smooth_abs(alpha) for SMOOTH_EXPONENT, and the part of alpha beyond +-1 and its absolute value
    for POLYNOMIAL.
    """
    factors = model_arrays.factors
    is_selected = factors.kind != LINEAR
    if not is_selected.any():
        return {}
    sample_count, sample = (
        len(factors.sample_start) - 1,
        _expand_row_indices(factors.sample_start)[is_selected],
    )
    is_smooth = factors.kind[is_selected] == SMOOTH_EXPONENT
    keys, variable = np.unique(2 * factors.parameter[is_selected] + is_smooth, return_inverse=True)
    arrays = {"exponent_parameter": keys // 2} | _build_matrix(
        "exponent",
        (sample_count, 2 * len(keys)),
        np.tile(sample, 2),
        np.concatenate([variable, variable + len(keys)]),
        np.concatenate(
            [factors.odd_coefficient[is_selected], factors.even_coefficient[is_selected]]
        ),
    )
    if is_smooth.any():
        arrays["exponent_is_smooth"] = (keys % 2).astype(float)
    if not is_smooth.all():
        coefficients = factors.polynomial[factors.kind == POLYNOMIAL]
        entry = _pad_groups(
            sample[~is_smooth], np.arange(len(coefficients)), sample_count, -1
        ).ravel()
        arrays["polynomial_variable"] = variable[~is_smooth][entry]
        arrays["polynomial"] = np.vstack([coefficients, np.zeros(6)])[entry].T.copy()
    return arrays


def _build_linear_arrays(
    model_arrays: ModelArrays, sample_of_cell: Ints, padding_index: int
) -> Arrays:
    """Index the parameters that multiply each cell: "linear0" has the first of each, and so on."""
    cells, factors = model_arrays.cells, model_arrays.factors
    is_selected = factors.kind == LINEAR
    sample_count = len(cells.sample_start) - 1
    global_indices = _pad_groups(
        _expand_row_indices(factors.sample_start)[is_selected],
        factors.parameter[is_selected],
        sample_count,
        padding_index,
    )
    per_bin_indices = _pad_groups(
        _expand_row_indices(cells.gamma_start), cells.gamma_parameter, len(cells.row), padding_index
    )
    packed = np.sort(np.vstack([global_indices[:, sample_of_cell], per_bin_indices]), axis=0)
    return {
        f"linear{layer}": row for layer, row in enumerate(packed) if (row != padding_index).any()
    }


def _build_matrix(
    name: str, shape: tuple[int, int], rows: Ints, columns: Ints, values: Floats
) -> Arrays:
    if shape[0] * shape[1] > MAX_DENSE_ELEMENTS:
        return {f"{name}_row": rows, f"{name}_column": columns, f"{name}_value": values} | {
            f"{name}_zeros": np.zeros(shape[0])
        }
    dense = np.zeros(shape)
    np.add.at(dense, (rows, columns), values)
    return {name: dense}


def _expand_row_indices(start: Ints) -> Ints:
    return np.arange(len(start) - 1).repeat(np.diff(start))


def _pad_groups(group: Ints, values: Ints, group_count: int, padding: int) -> Ints:
    """Arrange `values` in one padded column per group. `group` must be sorted."""
    layer = np.arange(len(group)) - np.searchsorted(group, group)
    padded = np.full((layer.max(initial=-1) + 1, group_count), padding)
    padded[layer, group] = values
    return padded
