"""Significances from exact tail sums (Linnemann, PhyStat2003, physics/0312059)."""

import numpy as np
from numpy.typing import ArrayLike

from hepmodels.numerics.broadcasting import (
    Array,
    broadcast_arguments,
    validate_counts,
    validate_nonnegative,
    validate_positive,
)
from hepmodels.numerics.special import (
    compute_log_beta_tail,
    compute_log_lower_tail,
    compute_log_upper_tail,
    compute_z_from_log_tails,
)


def z_poisson(n: ArrayLike, b: ArrayLike, *, mid_p: bool = False) -> Array:
    """Compute the significance Z_P of `n` events over a known background, from P(N >= n | b).

    Parameters
    ----------
    n
        Observed count. A non-integer count acts as a threshold of the tail sum.
    b
        Expected background, in events.
    mid_p
        If True, use p = P(N > n) + P(N = n)/2. Default: False.

    Returns
    -------
    float or ndarray
        Z_P, in standard deviations: -inf where p is 1, and +inf where p is 0.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.onebin.z_poisson([10, 500], [3, 10]).round(2))
    [ 3.06 54.13]
    """
    n, b = broadcast_arguments(validate_counts("n", n), validate_nonnegative("b", b))
    thresholds = [np.ceil(n), np.floor(n) + 1] if mid_p else [np.ceil(n)]
    return compute_z_from_log_tails(
        _compute_log_mean([compute_log_upper_tail(k, b) for k in thresholds]),
        _compute_log_mean([compute_log_lower_tail(k, b) for k in thresholds]),
    )


def z_binomial(n_on: ArrayLike, n_off: ArrayLike, *, tau: ArrayLike, mid_p: bool = False) -> Array:
    """Compute the significance Z_Bi of on/off counts, conditional on their sum.

    Without signal each event is "on" with probability rho = 1/(1 + tau), which gives
    p = I_rho(n_on, n_off + 1).

    Parameters
    ----------
    n_on, n_off
        Observed counts in the signal (on) and control (off) regions, not necessarily integers.
    tau
        Ratio of the off exposure to the on exposure; positive.
    mid_p
        If True, the observed outcome has weight 1/2 in the tail sum. Default: False.

    Returns
    -------
    float or ndarray
        Z_Bi, in standard deviations: -inf where p is 1.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.z_binomial(4, 5, tau=5):.2f}")
    1.66
    """
    x, y, tau = broadcast_arguments(
        validate_counts("n_on", n_on),
        validate_counts("n_off", n_off),
        validate_positive("tau", tau),
    )
    splits = [(x, y + 1), (x + 1, y)] if mid_p else [(x, y + 1)]
    return compute_z_from_log_tails(
        _compute_log_mean([compute_log_beta_tail(on, off, 1 / tau) for on, off in splits]),
        _compute_log_mean([compute_log_beta_tail(off, on, tau) for on, off in splits]),
    )


def _compute_log_mean(logarithms: list[Array]) -> Array:
    return np.asarray(np.logaddexp.reduce(logarithms) - np.log(len(logarithms)))
