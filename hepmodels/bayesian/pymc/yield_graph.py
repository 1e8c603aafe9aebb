"""The PyTensor graph from parameters to yields. Its size grows only with formulas."""

from collections.abc import Mapping
from typing import Any

import pytensor.tensor as pt

from hepmodels.expressions.tree import evaluate_tree
from hepmodels.model.formulas import Expression
from hepmodels.model.model import Model
from hepmodels.model.modifiers import AdditiveStatError

Tensor = Any
TensorsByName = Mapping[str, Tensor]


def build_yields(
    values: Tensor, data: TensorsByName, bin_count: int, formulas: Tensor = 1.0
) -> Tensor:
    """Build the yield of each bin, with the stages of `kernels.arrays`.

    `values` has the model's parameters followed by a 1. `data` has the result of
    `build_yield_arrays`, and `formulas` a factor for each cell.
    """
    cells = data["nominal"]
    if "variable_parameter" in data:
        alpha = values[data["variable_parameter"]]
        cells += _apply_matrix(
            "morph", data, alpha, _build_smooth_abs(alpha, data["variable_width"])
        )
    if "floor" in data:
        templates, cells = cells, pt.maximum(cells, data["floor"])
        if "inverse_rate" in data:
            deficits = pt.zeros_like(data["inverse_rate"])[data["sample"]].inc(cells - templates)
            cells /= (1 + deficits * data["inverse_rate"])[data["sample"]]
    if "exponent_parameter" in data:
        cells *= _build_normsys_factors(values, data)[data["sample"]]
    cells *= formulas
    for name in data:
        if name.startswith("linear"):
            cells *= values[data[name]]
    if "additive_bin" not in data:
        return pt.zeros(bin_count)[data["row"]].inc(cells)
    rows = pt.zeros(bin_count + data["additive_bin"].shape[0])[data["row"]].inc(cells)
    errors = pt.sqrt(pt.maximum(rows[bin_count:], 1e-300))  # At 0 the gradient would be NaN.
    return rows[:bin_count][data["additive_bin"]].inc(values[data["additive_parameter"]] * errors)


def build_formula_factors(model: Model, values: Tensor) -> Tensor:
    """Build the product of the formulas that multiply each cell."""
    if not model.structure.formulas:
        return 1.0
    index_by_name = {name: index for index, name in enumerate(model.parameters)}
    samples, variances = [], []
    for sample in (sample for channel in model.channels for sample in channel.samples):
        factor = pt.ones(len(sample.yields))
        for modifier in sample.modifiers:
            if isinstance(modifier, Expression):
                factor *= evaluate_tree(
                    modifier.tree,
                    {name: values[index_by_name[name]] for name in modifier.global_names},
                    pt,
                )
        samples.append(factor)
        variances += [
            factor**2 for modifier in sample.modifiers if type(modifier) is AdditiveStatError
        ]
    return pt.concatenate(samples + variances)


def _build_normsys_factors(values: Tensor, data: TensorsByName) -> Tensor:
    """Build the product of each sample's NormSys factors."""
    alpha = values[data["exponent_parameter"]]
    clipped = pt.clip(alpha, -1.0, 1.0)
    odd, even = alpha - clipped, abs(alpha - clipped)
    if "exponent_is_smooth" in data:
        odd = pt.switch(data["exponent_is_smooth"], alpha, odd)
        even = pt.switch(data["exponent_is_smooth"], _build_smooth_abs(alpha, 0.5), even)
    product = pt.exp(_apply_matrix("exponent", data, odd, even))
    if "polynomial" not in data:
        return product
    x = clipped[data["polynomial_variable"]]
    polynomial: Tensor = 0.0
    for power in reversed(range(6)):
        polynomial = (polynomial + data["polynomial"][power]) * x
    layers = (1 + polynomial).reshape((-1, product.shape[0]))
    return product * pt.prod(layers, axis=0, no_zeros_in_input=True)


def _build_smooth_abs(alpha: Tensor, width: Tensor) -> Tensor:
    square = (alpha / width) ** 2
    rounded = width * square * (15 + square * (3 * square - 10)) / 8
    return pt.switch(square < 1, rounded, abs(alpha))


def _apply_matrix(name: str, data: TensorsByName, *parts: Tensor) -> Tensor:
    """Multiply the dense or sparse matrix `name` by the concatenation of `parts`."""
    vector = pt.concatenate(parts)
    if name in data:
        return pt.dot(data[name], vector)
    entries = data[f"{name}_value"] * vector[data[f"{name}_column"]]
    return data[f"{name}_zeros"][data[f"{name}_row"]].inc(entries)


def apply_softplus(w: Tensor, bound: Tensor, scale: Tensor, span: Tensor) -> tuple[Tensor, Tensor]:
    """Build `SoftplusTransform.to_bounded`, and its log Jacobian up to a constant."""
    near, far = pt.softplus(w), pt.softplus(w - span)
    return bound + scale * (near - far), w - near - far
