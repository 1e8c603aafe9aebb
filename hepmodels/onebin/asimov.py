"""Median significances, from the Asimov data set (Cowan et al., EPJ C 71 (2011) 1554)."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from hepmodels.errors import ModelError, build_name_error
from hepmodels.numerics.broadcasting import (
    Array,
    broadcast_arguments,
    unwrap_scalar,
    validate_nonnegative,
)
from hepmodels.numerics.special import compute_half_deviance
from hepmodels.onebin.likelihood_roots import PoissonPoisson

Constraint = Literal["poisson", "gaussian"]


def asimov_discovery(
    s: ArrayLike,
    b: ArrayLike,
    *,
    background_error: ArrayLike = 0,
    constraint: Constraint = "poisson",
) -> Array:
    """Compute the median significance against background alone, if the signal `s` is present.

    For a known background this is sqrt(2 [(s + b) ln(1 + s/b) - s]).

    Parameters
    ----------
    s
        Expected signal, in events.
    b
        Expected background, in events.
    background_error
        Standard deviation of the background, in events. Default: 0.
    constraint
        How `b` is measured: "poisson" (default) for a control count with tau = b /
        background_error^2, or "gaussian" for a Gaussian of standard deviation `background_error`.

    Returns
    -------
    float or ndarray
        The median significance, in standard deviations.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.
        Also if `constraint` is unknown, or is "poisson" with b = 0 and background_error > 0.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.onebin.asimov_discovery(10, 20, background_error=[0, 4]).round(2))
    [2.08 1.5 ]
    """
    s, b, error = _validate_arguments(s, b, background_error)
    return _compute_significance(s + b, np.zeros_like(s), b, error, constraint)


def asimov_exclusion(
    s: ArrayLike,
    b: ArrayLike,
    *,
    background_error: ArrayLike = 0,
    constraint: Constraint = "poisson",
) -> Array:
    """Compute the median significance against the signal `s`, if only background is present.

    For a known background this is sqrt(2 [s - b ln(1 + s/b)]).

    Parameters
    ----------
    s
        Expected signal, in events.
    b
        Expected background, in events.
    background_error
        Standard deviation of the background, in events. Default: 0.
    constraint
        How `b` is measured: "poisson" (default) for a control count with tau = b /
        background_error^2, or "gaussian" for a Gaussian of standard deviation `background_error`.

    Returns
    -------
    float or ndarray
        The median significance, in standard deviations.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.
        Also if `constraint` is unknown, or is "poisson" with b = 0 and background_error > 0.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.onebin.asimov_exclusion(10, 20, background_error=[0, 4]).round(2))
    [1.94 1.62]
    """
    s, b, error = _validate_arguments(s, b, background_error)
    return _compute_significance(b, s, b, error, constraint)


def _validate_arguments(s: ArrayLike, b: ArrayLike, error: ArrayLike) -> tuple[Array, ...]:
    return broadcast_arguments(
        validate_nonnegative("s", s),
        validate_nonnegative("b", b),
        validate_nonnegative("background_error", error),
    )


def _compute_significance(
    n: Array, mu: Array, b: Array, error: Array, constraint: Constraint
) -> Array:
    profilers = {"poisson": _profile_control_count, "gaussian": _profile_gaussian_constraint}
    if constraint not in profilers:
        raise build_name_error("constraint", constraint, profilers)
    half_deviance = np.array(compute_half_deviance(n, mu + b))
    is_uncertain = error**2 > 1e-16 * b  # A smaller variance is below the rounding error.
    with np.errstate(divide="ignore", invalid="ignore"):  # In the branches that are not taken.
        half_deviance[is_uncertain] = profilers[constraint](
            *(array[is_uncertain] for array in (n, mu, b, error**2))
        )
    return unwrap_scalar(np.sqrt(2 * half_deviance))


def _profile_control_count(n: Array, mu: Array, b: Array, variance: Array) -> Array:
    if np.any(b == 0):
        raise ModelError(
            "constraint='poisson' cannot describe b = 0 with background_error > 0; "
            "use constraint='gaussian'"
        )
    r, _ = PoissonPoisson(n, b**2 / variance, b / variance).compute_r_and_q(mu)
    return np.asarray(r**2 / 2)


def _profile_gaussian_constraint(n: Array, mu: Array, b: Array, variance: Array) -> Array:
    a = mu + b - variance
    sqrt_discriminant = np.sqrt(a**2 + 4 * n * variance)
    mean = np.where(a >= 0, (a + sqrt_discriminant) / 2, 2 * n * variance / (sqrt_discriminant - a))
    fitted_b = np.maximum(mean - mu, 0.0)
    return np.asarray(
        compute_half_deviance(n, mu + fitted_b) + (fitted_b - b) ** 2 / (2 * variance)
    )
