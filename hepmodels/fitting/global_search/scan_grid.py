"""Finds the parameters in which formulas can make the likelihood multimodal.

A parameter is *multimodal* if its formulas are non-monotonic in it, as for the position of a peak
or the frequency of an oscillation, or if it makes samples of one channel interfere. Its `ScanGrid`
has a point each time the gradient of the yields has rotated by ANGLE_STEP. The grid depends only on
the model's declarations, so it is valid for all data sets.
"""

import math
from collections.abc import Callable, Mapping
from functools import wraps
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from hepmodels.expressions.calculus import Derivative
from hepmodels.expressions.tree import (
    ONE,
    Node,
    evaluate_tree,
    make_constant,
    make_symbol,
    sort_topologically,
    sum_nodes,
)
from hepmodels.likelihood.families import compute_constraint_width
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.model.channels import Sample
from hepmodels.model.formulas import Density, Expression
from hepmodels.model.model import Model
from hepmodels.model.modifiers import LinearFactor
from hepmodels.model.parameter_index import Structure
from hepmodels.model.parameters import Parameter
from hepmodels.utils.typing import Floats

ANGLE_STEP = 0.7
"""The gradient angle between grid points. For a Gaussian peak it is a step of 0.6 sigma."""
MIN_GRID_POINTS = 12
TURNING_POINT_REFINEMENTS = 5
MAX_GRID_POINTS = 3_000
MAX_UNBOUNDED_GRID_POINTS = 300
UNBOUNDED_RANGE_FACTOR = 100
"""An unbounded range is searched up to this multiple of the initial value."""


class ScanGrid(NamedTuple):
    """Parameter values that cover every basin; only those in their range unless `is_complete`.

    If `has_many_basins`, the gradient makes a full turn, as for a position but not for a width.
    """

    points: Floats
    is_complete: bool
    has_many_basins: bool


def cache_per_likelihood[Value](
    compute: Callable[[Likelihood], Value],
) -> Callable[[Likelihood], Value]:
    """Cache the result of `compute` for as long as its likelihood exists."""
    cache: WeakKeyDictionary[Likelihood, Value] = WeakKeyDictionary()

    @wraps(compute)
    def get_cached(likelihood: Likelihood) -> Value:
        if (value := cache.get(likelihood)) is None:
            value = cache[likelihood] = compute(likelihood)
        return value

    return get_cached


@cache_per_likelihood
def get_scan_grids(likelihood: Likelihood) -> dict[int, ScanGrid]:
    """Return the scan grid of each free multimodal parameter, by index."""
    return {
        likelihood.get_index(name): grid
        for name in likelihood.model.structure.compute_cached(_build_gradients)
        if (grid := build_scan_grid(likelihood.model, name))
    }


def build_scan_grid(model: Model, name: str) -> ScanGrid | None:
    """Build the scan grid of parameter `name`; None if it is fixed or not multimodal."""
    gradients, parameter = (
        model.structure.compute_cached(_build_gradients).get(name),
        model.parameters[name],
    )
    if not gradients or parameter.fixed:
        return None
    interference = [] if parameter.constraint else _build_interference_gradients(model, name)
    gradients = gradients + interference
    values, grid = _get_typical_values(model, gradients), _build_initial_grid(parameter)
    angles, non_monotonic_count = _compute_gradient_angles(gradients, name, values, grid)
    if parameter.constraint and np.nansum(angles) < math.pi:
        return None
    geometric_grid = _build_geometric_grid(model, name)
    # Even a power law is non-monotonic in one bin: that in which its logarithm changes sign.
    allowed_count = any(
        isinstance(formula, Density) and name in formula.global_names
        for formula in model.structure.formulas
    )
    if not (non_monotonic_count > allowed_count or geometric_grid or interference):
        return None
    coarse_grid = grid[:: len(grid) // MIN_GRID_POINTS]
    max_points = MAX_UNBOUNDED_GRID_POINTS if None in parameter.bounds else MAX_GRID_POINTS
    edge_angles = np.nansum(angles.reshape(10, -1), axis=1)[[0, -1]]
    is_complete = not any(
        bound is None and angle > math.pi
        for bound, angle in zip(parameter.bounds, edge_angles, strict=True)
    )
    for _ in range(6):
        arc_length = _compute_arc_length(angles)
        in_range = abs(arc_length - np.interp(parameter.init, grid, arc_length)) <= max_points
        is_complete &= bool(in_range.all())
        subdivisions = np.ceil(np.nan_to_num(angles) / (ANGLE_STEP / 3)).clip(1)[
            in_range[1:] & in_range[:-1]
        ]
        if subdivisions.max() == 1:
            break
        positions = np.append(0, subdivisions.cumsum())
        grid = np.interp(np.arange(positions[-1] + 1), positions, grid[in_range])
        angles, _ = _compute_gradient_angles(gradients, name, values, grid)
    arc_length = _compute_arc_length(angles)
    points = grid[arc_length.searchsorted(np.arange(0.5, arc_length[-1]))]
    ends = [end for end in parameter.bounds if end is not None and not geometric_grid]
    gap_points = coarse_grid[1:-1][np.diff(points.searchsorted(coarse_grid))[1:] < 2]
    points = np.unique(
        [
            *points,
            *gap_points,
            *geometric_grid,
            *ends,
            *_refine_turning_points(parameter, grid, angles),
        ]
    )
    points = points[(grid[0] <= points) & (points <= grid[-1])]
    return ScanGrid(points, is_complete, arc_length.item(-1) * ANGLE_STEP > 2 * math.pi)


def find_singular_parameters(model: Model, theta: Floats) -> list[str]:
    """Find the free parameters with an infinite derivative at `theta`, like x in sqrt(x) at 0."""
    names = [
        name
        for name in model.structure.compute_cached(_build_gradients)
        if not model.parameters[name].fixed
    ]
    values = dict(zip(model.parameters, theta.tolist(), strict=True)) if names else {}
    return [name for name in names if _is_singular(model, name, values)]


def _is_singular(model: Model, name: str, values: dict[str, float]) -> bool:
    for gradient in model.structure.compute_cached(_build_gradients).get(name, ()):
        for node in sort_topologically([gradient]):
            may_diverge = node.operation == "sqrt" or (
                node.operation == "power" and np.any(evaluate_tree(node.operands[1], values) < 0)
            )
            base = node.operands[0] if may_diverge else None
            is_regularized = base and base.operation == "regularize_zero" and name in base.symbols
            if (
                base
                and is_regularized
                and np.any(abs(evaluate_tree(base.operands[0], values)) < 1e-100)
            ):
                return True
    return False


def _build_gradients(structure: Structure) -> dict[str, list[Node]]:
    """Build, for each parameter, the derivatives of the samples that are nonlinear in it."""
    trees = {formula: formula.unnormalized_tree for formula in structure.formulas}
    products: dict[tuple[str, Node], None] = {}
    for sample in (sample for channel in structure.channels if trees for sample in channel.samples):
        factors = _get_factors(sample, trees)
        for name in sorted({name for factor in factors for name in factor.symbols}):
            products[
                name, math.prod([factor for factor in factors if name in factor.symbols], start=ONE)
            ] = None
    gradients: dict[str, list[Node]] = {}
    for name, product in products:
        if name in (gradient := Derivative(name)(product)).symbols:
            gradients.setdefault(name, []).append(gradient)
    return gradients


def _get_factors(sample: Sample, trees: Mapping[Expression, Node]) -> list[Node]:
    return [
        trees[modifier] if isinstance(modifier, Expression) else make_symbol(modifier.name)
        for modifier in sample.modifiers
        if isinstance(modifier, Expression | LinearFactor)
    ]


def _build_interference_gradients(model: Model, name: str) -> list[Node]:
    """Build the derivative of each channel's total where `name` affects several samples."""
    trees, gradients = {formula: formula.tree for formula in model.structure.formulas}, []
    for channel in model.channels:
        samples = [
            sample
            for sample in channel.samples
            if any(name in modifier.global_names for modifier in sample.modifiers)
        ]
        if len(samples) > 1:
            terms = [
                math.prod(_get_factors(sample, trees), start=make_constant(sample.yields))
                for sample in samples
            ]
            gradients.append(Derivative(name)(sum_nodes(terms)))
    return gradients


def _get_typical_values(model: Model, gradients: list[Node]) -> dict[str, float]:
    """Return the initial values, but replace a free 0, which could make all gradients vanish."""
    parameters = [model.parameters[name] for gradient in gradients for name in gradient.symbols]
    return {
        parameter.name: parameter.init
        if parameter.init or parameter.fixed
        else min(parameter.upper, 1) / 10
        for parameter in parameters
    }


def _build_initial_grid(parameter: Parameter) -> Floats:
    """Build a grid that is linear near the initial value and logarithmic far from it."""
    centre, scale = parameter.init, abs(parameter.init) or 1.0
    half_width = UNBOUNDED_RANGE_FACTOR * scale
    lower = centre - half_width if parameter.bounds[0] is None else parameter.lower
    upper = centre + half_width if parameter.bounds[1] is None else parameter.upper
    if constraint := parameter.constraint:
        error = compute_constraint_width(constraint)
        ends = (constraint.observed + np.array([-5, 5]) * error) / constraint.scale
        lower, upper = ends.clip(parameter.lower, parameter.upper)
    first, last = (math.asinh((end - centre) / scale) for end in (lower, upper))
    abscissae = np.linspace(first, last, 241)
    grid: Floats = centre + scale * np.sinh(abscissae)
    grid[[0, -1]] = lower, upper
    return grid


def _compute_gradient_angles(
    gradients: list[Node], name: str, values: dict[str, float], grid: Floats
) -> tuple[Floats, int]:
    """Compute the angles between the gradients at successive `grid` values of parameter `name`.

    An angle is NaN where the parameter has no effect or a formula is undefined. Also returns the
    number of bins in which the first or second derivative changes sign.
    """
    angles, non_monotonic_count = np.full(len(grid) - 1, np.nan), 0
    for gradient in gradients:
        batch_size = max(1, 200_000 // max(node.size for node in sort_topologically([gradient])))
        signs = np.zeros((4, gradient.size), dtype=bool)
        for first in range(0, len(angles), batch_size):
            column = grid[first : first + batch_size + 1, None]
            tangent = evaluate_tree(gradient, {**values, name: column})
            with np.errstate(all="ignore"):
                relative_change = np.diff(tangent, axis=0) / abs(tangent[1:])
                valid = (
                    np.isfinite(relative_change)
                    & (abs(tangent[1:]) > 1e-200)
                    & (abs(tangent[:-1]) > 1e-200)
                )
                sign_masks = [
                    tangent[1:] > 0,
                    tangent[1:] < 0,
                    relative_change > 1e-6,
                    relative_change < -1e-6,
                ]
                signs |= (valid & sign_masks).any(axis=1)
                tangent = tangent / abs(tangent).max(axis=1, keepdims=True)
                tangent /= np.linalg.norm(tangent, axis=1, keepdims=True)
            batch_angles = angles[first : first + batch_size]
            np.fmax(
                batch_angles, np.linalg.norm(np.diff(tangent, axis=0), axis=1), out=batch_angles
            )
        sign_change_count = int(np.sum(signs[0] & signs[1] | signs[2] & signs[3]))
        non_monotonic_count = max(
            non_monotonic_count, sign_change_count * (2 if gradient.size == 1 else 1)
        )  # A scalar applies to all bins.
    return angles, non_monotonic_count


def _compute_arc_length(angles: Floats) -> Floats:
    """Compute the cumulative angle at each grid value, in units of ANGLE_STEP."""
    return np.append(0, np.minimum(np.nan_to_num(angles) / ANGLE_STEP, 1).cumsum())


def _refine_turning_points(parameter: Parameter, grid: Floats, angles: Floats) -> Floats:
    """Build points that converge on each turning point of the yields, such as c**2 has at 0.

    There may be a local minimum on either side, at any distance.
    """
    undefined = np.isnan(np.pad(angles, 1))  # At a turning point on the grid, the gradient is 0.
    on_grid = ~undefined[:-3] & undefined[1:-2] & undefined[2:-1] & ~undefined[3:]
    turning_points = np.union1d(grid[:-1][angles > 1.9], grid[1:-1][on_grid])
    if not len(turning_points):
        return turning_points
    outer = max(abs(parameter.init), *abs(turning_points[[0, -1]]), 0 if parameter.init else 1)
    widths, fractions = (
        np.r_[outer, np.diff(turning_points) / 2, outer],
        3.0 ** -np.arange(TURNING_POINT_REFINEMENTS)[:, None],
    )
    points: Floats = np.vstack(
        [
            turning_points - widths[:-1] * fractions,
            turning_points,
            turning_points + widths[1:] * fractions,
        ]
    )
    return points.ravel()


def _build_geometric_grid(model: Model, name: str) -> list[float]:
    """Build points that converge on a bound with an infinite derivative, where a fit can stall."""
    parameter, nominal = model.parameters[name], model.point({})
    steps = min(abs(parameter.init) or 1.0, parameter.upper - parameter.lower) / 3.0 ** np.arange(
        14
    )
    return [
        point
        for bound, inwards in zip(parameter.bounds, (1, -1), strict=True)
        if bound is not None and _is_singular(model, name, nominal | {name: bound})
        for point in [bound, *(bound + inwards * steps)]
    ]
