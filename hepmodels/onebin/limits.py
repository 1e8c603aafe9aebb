"""Classical and flat-prior Bayesian limits for a count with a known background."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hepmodels.errors import ConvergenceError
from hepmodels.numerics.broadcasting import (
    Array,
    Interval,
    broadcast_arguments,
    unwrap_scalar,
    validate_counts,
    validate_nonnegative,
)
from hepmodels.numerics.rounding import check_best_deviance
from hepmodels.numerics.special import (
    compute_half_deviance,
    compute_log_lower_tail,
    compute_log_poisson,
)
from hepmodels.utils.validation import check_cl


def classical_upper_limit(n: ArrayLike, b: ArrayLike = 0, *, cl: float = 0.95) -> Array:
    """Compute the signal mu at which P(N <= n | mu + b) = 1 - cl.

    Parameters
    ----------
    n
        Observed count. A non-integer count acts as a threshold of the tail sum.
    b
        Expected background, in events. Default: 0.
    cl
        Confidence level, between 0 and 1. Default: 0.95.

    Returns
    -------
    float or ndarray
        The upper limit, in events. After a large deficit it is negative: every signal is excluded.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.onebin.classical_upper_limit([0, 1, 2]).round(2))
    [3.   4.74 6.3 ]
    """
    check_cl(cl)
    n, b = broadcast_arguments(validate_counts("n", n), validate_nonnegative("b", b))
    return unwrap_scalar(special.gammainccinv(np.floor(n) + 1, 1 - cl) - b)


def classical_lower_limit(n: ArrayLike, b: ArrayLike = 0, *, cl: float = 0.95) -> Array:
    """Compute the signal mu at which P(N >= n | mu + b) = 1 - cl.

    Parameters
    ----------
    n
        Observed count. A non-integer count acts as a threshold of the tail sum.
    b
        Expected background, in events. Default: 0.
    cl
        Confidence level, between 0 and 1. Default: 0.95.

    Returns
    -------
    float or ndarray
        The lower limit, in events. If it is negative, no signal is excluded.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.classical_lower_limit(10, 3):.2f}")
    2.43
    """
    check_cl(cl)
    n, b = broadcast_arguments(validate_counts("n", n), validate_nonnegative("b", b))
    return unwrap_scalar(np.where(n > 0, special.gammaincinv(np.ceil(n), 1 - cl), 0.0) - b)


def classical_interval(n: ArrayLike, b: ArrayLike = 0, *, cl: float = 0.6827) -> Interval:
    """Compute the central (Garwood) interval for the signal mu >= 0.

    Parameters
    ----------
    n
        Observed count. A non-integer count acts as a threshold of the tail sum.
    b
        Expected background, in events. Default: 0.
    cl
        Confidence level, between 0 and 1. Default: 0.6827.

    Returns
    -------
    Interval
        The endpoints, in events. The interval is `empty` where its upper endpoint is negative.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.onebin.classical_interval(4, cl=0.9))
    [1.366, 9.154]
    """
    check_cl(cl)
    one_sided_cl = (1 + cl) / 2
    lower = np.maximum(classical_lower_limit(n, b, cl=one_sided_cl), 0.0)
    return Interval(lower, classical_upper_limit(n, b, cl=one_sided_cl))


def bayesian_upper_limit(n: ArrayLike, b: ArrayLike = 0, *, cl: float = 0.95) -> Array:
    """Compute the `cl` quantile of the posterior of the signal mu >= 0, for a flat prior.

    It solves P(N <= n | mu + b) / P(N <= n | b) = 1 - cl (Helene, NIM 212 (1983) 319), and for an
    integer `n` equals the exact CLs limit.

    Parameters
    ----------
    n
        Observed count. A non-integer count enters the likelihood unrounded.
    b
        Expected background, in events. Default: 0.
    cl
        Credibility level, between 0 and 1. Default: 0.95.

    Returns
    -------
    float or ndarray
        The upper limit, in events.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.
    MethodError
        If the deviance of the best fit exceeds 1e12, beyond the resolution of double precision.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.bayesian_upper_limit(1, 5, cl=0.9):.2f}")
    2.67
    """
    check_cl(cl)
    n, b = broadcast_arguments(validate_counts("n", n), validate_nonnegative("b", b))
    check_best_deviance(2 * float(np.max(compute_half_deviance(n, np.maximum(n, b)), initial=0.0)))
    target = np.log1p(-cl) + compute_log_lower_tail(n + 1, b)
    mean = np.where(target > -600, special.gammainccinv(n + 1, np.exp(target)), b)
    for _ in range(50):  # Newton's method converges because the log tail is concave.
        log_tail = compute_log_lower_tail(n + 1, mean)
        step = (log_tail - target) * np.exp(log_tail - compute_log_poisson(n, mean))
        mean = mean + step
        if np.all(np.abs(step) <= 1e-9 * (mean - b) + 1e-14 * mean):
            return unwrap_scalar(mean - b)
    raise ConvergenceError("the Bayesian upper limit did not converge in 50 iterations")
