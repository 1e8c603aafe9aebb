"""Symbolic differentiation of expression trees, and their integration over bins."""

import math
from collections.abc import Callable

import numpy as np

from hepmodels.errors import ModelError
from hepmodels.expressions.tree import (
    ONE,
    ZERO,
    Node,
    apply_operation,
    make_constant,
    make_symbol,
    sort_topologically,
    substitute_symbol,
    sum_nodes,
)
from hepmodels.utils.typing import Floats

INTEGRATION_VARIABLE = ""
"""The symbol name of a density's variable x. It is not a valid parameter name."""


def _build_inverse_sqrt(x: Node) -> Node:
    return ONE / apply_operation("sqrt", apply_operation("regularize_zero", x))


def _differentiate_erf(x: Node) -> Node:
    return apply_operation("normal", x * math.sqrt(2)) * math.sqrt(8)


# The derivative dy/dx of each unary operation y(x).
_DERIVATIVES: dict[str, Callable[[Node, Node], Node]] = {
    "reciprocal": lambda x, y: -(y * y),
    "exp": lambda x, y: y,
    "log": lambda x, y: ONE / x,
    "sqrt": lambda x, y: _build_inverse_sqrt(x) * 0.5,
    "sin": lambda x, y: apply_operation("cos", x),
    "cos": lambda x, y: -apply_operation("sin", x),
    "arcsin": lambda x, y: _build_inverse_sqrt(ONE - x * x),
    "arctan": lambda x, y: ONE / (x * x + 1),
    "sinh": lambda x, y: apply_operation("sqrt", y * y + 1),
    "tanh": lambda x, y: ONE - y * y,
    "erf": lambda x, y: _differentiate_erf(x),
    "erfc": lambda x, y: -_differentiate_erf(x),
    "normal": lambda x, y: -x * y,
    "step": lambda x, y: ZERO,
    "regularize_zero": lambda x, y: ONE,
}


class Derivative:
    """Differentiates trees with respect to the symbol `name`, and caches each subexpression.

    An infinite derivative, such as that of sqrt(x) at 0, is evaluated 1e-12 from the singularity.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._cache = {make_symbol(name): ONE}

    def __call__(self, tree: Node) -> Node:
        cache = self._cache
        for node in sort_topologically(
            [tree], skip=lambda node: self._name not in node.symbols or node in cache
        ):
            terms = [
                _apply_chain_rule(node, index, derivative)
                for index, operand in enumerate(node.operands)
                if (derivative := cache.get(operand, ZERO)) != ZERO
            ]
            cache[node] = sum_nodes(terms) if terms else ZERO
        return cache.get(tree, ZERO)


def _apply_chain_rule(node: Node, index: int, derivative: Node) -> Node:
    """Return the term of the derivative of `node` from operand `index`, given its `derivative`."""
    operand, other = node.operands[index], node.operands[index - 1]
    match node.operation:
        case "add":
            return derivative
        case "multiply":
            return derivative * other
        case "sum" | "difference":
            return apply_operation(node.operation, derivative, payload=node.payload)
        case "maximum":
            is_first_max = apply_operation("step", node.operands[0] - node.operands[1])
            return derivative * (ONE - is_first_max if index else is_first_max)
        case "power" if index:
            return derivative * (
                node * apply_operation("log", apply_operation("regularize_zero", other))
            )
        case "power":
            is_smooth = not other.symbols and np.all(other.payload >= 1)
            return derivative * (
                other
                * (operand if is_smooth else apply_operation("regularize_zero", operand))
                ** (other - 1)
            )
    return derivative * _DERIVATIVES[node.operation](operand, node)


def compute_quadrature_rule(edges: Floats, point_count: int) -> tuple[Floats, Floats]:
    """Compute the Gauss-Legendre nodes and weights of all bins, concatenated in bin order."""
    from scipy.special import roots_legendre

    nodes, weights = roots_legendre(point_count)
    half_widths = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half_widths * (1 + nodes)).ravel(), (half_widths * weights).ravel()


def integrate_density(density: Node, edges: Floats, point_count: int, *, normalize: bool) -> Node:
    """Integrate `density` over each bin and, with `normalize`, divide by the total.

    Sums of Gaussians, exponentials and power laws have closed forms. Other terms use quadrature
    with `point_count` nodes per bin, which is exact for polynomials of degree < 2 * `point_count`.
    """
    if (
        normalize
        and density.operation == "exp"
        and (slope := _find_linear_slope(density.operands[0]))
    ):
        # The shift cancels in the normalisation, and prevents underflow in the first bin.
        density = apply_operation("exp", slope * (make_symbol(INTEGRATION_VARIABLE) - edges[0]))
    integral = _integrate_bins(density, edges, point_count)
    return (
        integral / apply_operation("sum", integral, payload=len(edges) - 1)
        if normalize
        else integral
    )


def _integrate_bins(density: Node, edges: Floats, point_count: int) -> Node:
    varying = [operand for operand in density.operands if INTEGRATION_VARIABLE in operand.symbols]
    if INTEGRATION_VARIABLE not in density.symbols:
        return density * make_constant(np.diff(edges))
    if density.operation == "add":
        return sum_nodes([_integrate_bins(term, edges, point_count) for term in density.operands])
    if density.operation == "multiply" and len(varying) == 1:
        factor = next(operand for operand in density.operands if operand != varying[0])
        return factor * _integrate_bins(varying[0], edges, point_count)
    if closed_form := _integrate_analytically(density, edges):
        return closed_form
    nodes, weights = compute_quadrature_rule(edges, point_count)
    return apply_operation(
        "sum", _substitute_abscissae(density, nodes) * make_constant(weights), payload=point_count
    )


def _integrate_analytically(density: Node, edges: Floats) -> Node | None:
    if density.operation not in ("normal", "exp", "power"):
        return None
    argument, exponent = density.operands[0], density.operands[-1]
    if not (slope := _find_linear_slope(argument)):
        return None
    if density.operation == "normal":
        return _integrate_normal(_substitute_abscissae(argument, edges)) / slope
    if density.operation == "exp":
        widths = np.diff(edges)
        midpoints = _substitute_abscissae(argument, edges[:-1] + widths / 2)
        return _average_exponential(
            midpoints, slope * _collapse_widths(widths / 2)
        ) * make_constant(widths)
    if INTEGRATION_VARIABLE in exponent.symbols or argument.symbols != {INTEGRATION_VARIABLE}:
        return None
    return _integrate_power(_substitute_abscissae(argument, edges), exponent + 1) / slope


def _integrate_normal(z: Node) -> Node:
    """Integrate the standard normal density between consecutive `z`, using the nearer tail."""
    is_positive = apply_operation("step", z)
    sign = is_positive * 2 - 1
    tail = apply_operation("erfc", z * sign * math.sqrt(0.5)) * sign
    return apply_operation("difference", is_positive) - apply_operation("difference", tail) * 0.5


def _integrate_power(bases: Node, order: Node) -> Node:
    """Integrate u^(order - 1) between consecutive `bases`, in a form that is regular at order 0."""
    if bases.payload.min() < 0 < bases.payload.max() and not order.symbols and order.payload <= 0:
        raise ModelError("the density has a pole between the edges, so its integral is infinite")
    if bases.payload.min() <= 0:
        return apply_operation("difference", bases**order) / order
    log_widths = np.log1p(np.diff(bases.payload) / bases.payload[:-1])
    log_midpoints = make_constant(np.log(bases.payload[:-1]) + log_widths / 2)
    return _average_exponential(
        order * log_midpoints, order * _collapse_widths(log_widths / 2)
    ) * make_constant(log_widths)


def _average_exponential(center: Node, half_width: Node) -> Node:
    """Average exp over center +- h, which gives exp(center) sinh(h) / h for h = `half_width`.

    For |h| <= 0.05 a Taylor series keeps the derivatives accurate. Otherwise the value at the
    upper end is factored out, so that a wide bin cannot overflow.
    """
    square, magnitude = (
        half_width * half_width,
        half_width * (apply_operation("step", half_width) * 2 - 1),
    )
    is_small = apply_operation("step", -magnitude + 0.05)
    series = ((square / 42 + 1) * square / 20 + 1) * square / 6 + 1
    ratio = (ONE - apply_operation("exp", magnitude * -2)) / ((magnitude + is_small) * 2)
    return apply_operation("exp", center + (ONE - is_small) * magnitude) * (
        is_small * series + (ONE - is_small) * ratio
    )


def _find_linear_slope(tree: Node) -> Node | None:
    """Return the slope of `tree` if it is linear in the integration variable, or None."""
    slope = Derivative(INTEGRATION_VARIABLE)(tree)
    return None if INTEGRATION_VARIABLE in slope.symbols or slope == ZERO else slope


def _substitute_abscissae(tree: Node, abscissae: Floats) -> Node:
    return substitute_symbol(tree, INTEGRATION_VARIABLE, make_constant(abscissae))


def _collapse_widths(widths: Floats) -> Node:
    """Convert `widths` to a constant, which is a scalar if they differ only by rounding."""
    return make_constant(widths[0] if np.ptp(widths) < 1e-13 * abs(widths[0]) else widths)
