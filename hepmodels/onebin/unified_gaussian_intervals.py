"""Feldman-Cousins intervals for a Gaussian measurement of a non-negative mean.

Phys. Rev. D 57 (1998) 3873, section IV B. In units of sigma, -2 ln R = (x - mu)^2 - min(x, 0)^2.
The acceptance region -2 ln R <= d^2 is [`_compute_acceptance_start(mu, d)`, mu + d], where d is the
critical distance.
"""

import math

from numpy.typing import ArrayLike
from scipy import special

from hepmodels.numerics.broadcasting import (
    Interval,
    apply_elementwise,
    broadcast_arguments,
    validate_nonnegative,
    validate_positive,
    validate_real,
)
from hepmodels.numerics.root_finding import find_bracketed_root
from hepmodels.utils.validation import check_cl


def feldman_cousins_gaussian(x: ArrayLike, sigma: ArrayLike = 1, *, cl: float = 0.6827) -> Interval:
    """Compute the unified interval for mu >= 0, given one measurement x ~ Normal(mu, sigma).

    Parameters
    ----------
    x
        Measured value, which may be negative.
    sigma
        Standard deviation of the measurement; positive. Default: 1.
    cl
        Confidence level, between 0 and 1. Default: 0.6827.

    Returns
    -------
    Interval
        The endpoints, in the units of `x`.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.onebin.feldman_cousins_gaussian(-1.0, cl=0.9))
    [0, 0.8136]
    """
    check_cl(cl)
    x, sigma = broadcast_arguments(validate_real("x", x), validate_positive("sigma", sigma))
    return Interval(
        sigma * apply_elementwise(lambda x: _find_lower_endpoint(x, cl), x / sigma),
        sigma * apply_elementwise(lambda x: _find_upper_endpoint(x, cl), x / sigma),
    )


def feldman_cousins_gaussian_belt(
    mu: ArrayLike, sigma: ArrayLike = 1, *, cl: float = 0.6827
) -> Interval:
    """Compute the confidence belt: the range of measurements that each `mu` accepts.

    Parameters
    ----------
    mu
        True mean; non-negative.
    sigma
        Standard deviation of the measurement; positive. Default: 1.
    cl
        Confidence level, between 0 and 1. Default: 0.6827.

    Returns
    -------
    Interval
        The acceptance region of each `mu`. At mu = 0 its lower endpoint is -inf.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.onebin.feldman_cousins_gaussian_belt(1.0, cl=0.9))
    [-0.7313, 2.569]
    """
    check_cl(cl)
    mu, sigma = broadcast_arguments(
        validate_nonnegative("mu", mu), validate_positive("sigma", sigma)
    )
    distance = apply_elementwise(lambda mu: _find_critical_distance(mu, cl), mu / sigma)
    return Interval(
        sigma * apply_elementwise(_compute_acceptance_start, mu / sigma, distance),
        mu + sigma * distance,
    )


def _compute_acceptance_start(mu: float, d: float) -> float:
    if mu == 0:
        return -math.inf
    return mu - d if mu >= d else (mu * mu - d * d) / (2 * mu)


def _compute_rejection_probability(mu: float, d: float) -> float:
    return float(special.ndtr(-d) + special.ndtr(_compute_acceptance_start(mu, d) - mu))


def _compute_two_sided_z(cl: float) -> float:
    return -float(special.ndtri((1 - cl) / 2))


def _find_critical_distance(mu: float, cl: float) -> float:
    if _compute_rejection_probability(mu, 0) <= 1 - cl:
        return 0.0
    return find_bracketed_root(
        lambda d: _compute_rejection_probability(mu, d) - (1 - cl), 0, _compute_two_sided_z(cl) + 1
    )


def _find_lower_endpoint(x: float, cl: float) -> float:
    if x >= 2 * _compute_two_sided_z(cl):
        return x - _compute_two_sided_z(cl)
    if x <= 0 or _compute_rejection_probability(0, x) >= 1 - cl:
        return 0.0
    return find_bracketed_root(
        lambda mu: _compute_rejection_probability(mu, x - mu) - (1 - cl), 0, x
    )


def _find_upper_endpoint(x: float, cl: float) -> float:
    if x >= 0:
        return x + _compute_two_sided_z(cl)

    def compute_residual(d: float) -> float:
        return float(special.ndtr(-d) + special.ndtr(-math.hypot(x, d))) - (1 - cl)

    d = (
        find_bracketed_root(compute_residual, 0, _compute_two_sided_z(cl) + 1)
        if compute_residual(0) > 0
        else 0.0
    )
    return d * d / (math.hypot(x, d) - x)
