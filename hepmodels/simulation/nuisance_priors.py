"""Quantile functions of prior times constraint, from which hybrid toys draw their nuisances."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import betainc, ndtri, xlogy

from hepmodels.errors import MethodError
from hepmodels.likelihood.families import build_family, compute_constraint_width
from hepmodels.model.model import Model
from hepmodels.model.parameters import Parameter
from hepmodels.model.priors import Flat, Prior, PriorCoefficients
from hepmodels.utils.typing import Floats

CELL_COUNT = 4000
MAX_WIDTHS = 1e8
"""The extent of a grid on an unbounded side, in widths of the distribution."""


class QuantileTable:
    """Converts between a nuisance parameter's values and their standard normal scores."""

    def __init__(self, parameter: Parameter, prior: PriorCoefficients) -> None:
        constraint = parameter.constraint
        assert constraint is not None
        bounds = max(parameter.lower, prior.lower), min(parameter.upper, prior.upper)
        if bounds[0] >= bounds[1]:
            raise MethodError(
                f"prior of {parameter.name!r}: it has no probability mass within the parameter's "
                f"bounds {parameter.bounds}"
            )
        tabulate = partial(_tabulate, partial(_compute_log_density, parameter, prior), *bounds)
        center = constraint.observed / constraint.scale
        width = compute_constraint_width(constraint) / constraint.scale
        for _ in range(3):  # The prior may be much narrower than the constraint, or far from it.
            self.scores, self.values = tabulate(center, width)
            low, center, high = self.to_values(np.array([-1.0, 0.0, 1.0]))
            width = (high - low) / 2

    def to_values(self, scores: Floats) -> Floats:
        return np.asarray(np.interp(scores, self.scores, self.values))

    def to_score(self, value: float) -> float:
        return float(np.interp(value, self.values, self.scores))


def build_quantile_table(model: Model, name: str) -> QuantileTable:
    """Build the table of the constrained parameter `name`, with its declared or a flat prior."""
    selectors = [selector for selector in model.priors if name in model.names_of(selector)]
    prior = model.priors.get(name, model.priors[selectors[-1]] if selectors else Flat())
    if not isinstance(prior, Prior):
        raise MethodError(f"prior of {name!r}: hybrid toys support only the built-in priors")
    return QuantileTable(model.parameters[name], prior.coefficients)


def _compute_log_density(parameter: Parameter, prior: PriorCoefficients, x: Floats) -> Floats:
    constraint = parameter.constraint
    assert constraint is not None
    datum = np.full_like(x, constraint.observed)
    log_density = build_family(constraint).compute_log_probability(datum, constraint.scale * x)
    log_density += xlogy(prior.power, x) - prior.rate * x
    log_density -= prior.precision * (x - prior.mean) ** 2 / 2
    if prior.log_precision:
        log_density -= prior.log_precision * (np.log(x) - prior.log_mean) ** 2 / 2
    return log_density


def _tabulate(
    compute_log_density: Callable[[Floats], Floats],
    lower: float,
    upper: float,
    center: float,
    width: float,
) -> tuple[Floats, Floats]:
    """Return the normal scores at the edges of a grid, and the edges, by the midpoint rule.

    The grid is finest near `center` and at the bounds, where a density may be singular.
    """
    center = min(max(center, lower), upper)
    start, stop = np.arcsinh(
        ((np.array([lower, upper]) - center) / width).clip(-MAX_WIDTHS, MAX_WIDTHS)
    )
    fractions = betainc(4, 4, np.linspace(0, 1, CELL_COUNT + 1))
    edges = np.unique(
        (center + width * np.sinh(start + (stop - start) * fractions)).clip(lower, upper)
    )
    log_density = compute_log_density((edges[1:] + edges[:-1]) / 2)
    masses = np.exp(log_density - log_density.max()) * np.diff(edges)
    below, above = np.append(0, masses.cumsum()), np.append(masses[::-1].cumsum()[::-1], 0)
    smaller = np.maximum(np.minimum(below, above) / masses.sum(), 1e-300)
    return np.copysign(ndtri(smaller), below - above), edges
