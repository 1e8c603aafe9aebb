"""The hybrid method of Cousins and Highland, NIM A 320 (1992) 331.

A Poisson tail is averaged over the mean mu S + B, where S and B are independent Gaussians, each
truncated at zero. The density of that sum has a closed form, which leaves one integral.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hepmodels.numerics.broadcasting import (
    Array,
    apply_in_batches,
    unwrap_scalar,
    validate_counts,
    validate_nonnegative,
    validate_positive,
)
from hepmodels.numerics.integration import compute_log_integral
from hepmodels.numerics.root_finding import find_roots
from hepmodels.numerics.special import (
    compute_log_lower_tail,
    compute_log_upper_tail,
    compute_z_from_log_tails,
)
from hepmodels.utils.validation import check_cl

MIN_SMOOTH_WIDTH = 0.1
"""A factor that varies within this fraction of the density's width needs a breakpoint."""


def z_hybrid(
    n: ArrayLike,
    b: ArrayLike,
    *,
    background_error: ArrayLike = 0,
    signal: ArrayLike = 0,
    signal_error: ArrayLike = 0,
) -> Array:
    """Compute the significance of `n` events over `signal` + `b` by the hybrid method.

    P(N >= n) is averaged over Gaussian errors of the signal and the background, each truncated at
    zero (Cousins and Highland, NIM A 320 (1992) 331).

    Parameters
    ----------
    n
        Observed count. A non-integer count acts as a threshold of the tail sum.
    b
        Expected background, in events.
    background_error
        Standard deviation of the background, in events. Default: 0.
    signal
        Expected signal under the tested hypothesis, in events. Default: 0.
    signal_error
        Standard deviation of `signal`, in events. Default: 0.

    Returns
    -------
    float or ndarray
        The significance, in standard deviations.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.z_hybrid(10, 3, background_error=1):.2f}")
    2.61
    """
    n = np.ceil(validate_counts("n", n))
    moments = (
        validate_nonnegative("signal", signal),
        validate_nonnegative("signal_error", signal_error),
        validate_nonnegative("b", b),
        validate_nonnegative("background_error", background_error),
    )
    return compute_averaged_z(n, *moments)


def compute_averaged_z(n: ArrayLike, *moments: ArrayLike, known_background: float = 0.0) -> Array:
    """Compute `z_hybrid` for an integer `n` and `moments` (s, s_error, b, b_error), unvalidated.

    `known_background` is added to the Poisson mean.
    """
    return apply_in_batches(
        _compute_z, *(np.asarray(column, dtype=float) for column in (n, *moments, known_background))
    )


def hybrid_pvalue(
    n: ArrayLike,
    b: ArrayLike,
    *,
    background_error: ArrayLike = 0,
    signal: ArrayLike = 0,
    signal_error: ArrayLike = 0,
) -> Array:
    """Compute P(N >= n), averaged over Gaussian errors of the background and of the signal.

    This is the p-value of `z_hybrid`. Each Gaussian is truncated at zero.

    Parameters
    ----------
    n
        Observed count. A non-integer count acts as a threshold of the tail sum.
    b
        Expected background, in events.
    background_error
        Standard deviation of the background, in events. Default: 0.
    signal
        Expected signal under the tested hypothesis, in events. Default: 0.
    signal_error
        Standard deviation of `signal`, in events. Default: 0.

    Returns
    -------
    float or ndarray
        The one-sided p-value.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> p = hm.onebin.hybrid_pvalue(6, 0.94, background_error=0.09, signal=2.24, signal_error=0.29)
    >>> print(f"{p:.3f}")
    0.106
    """
    z = z_hybrid(n, b, background_error=background_error, signal=signal, signal_error=signal_error)
    return unwrap_scalar(special.ndtr(-z))


def hybrid_upper_limit(
    n: ArrayLike,
    b: ArrayLike = 0,
    *,
    background_error: ArrayLike = 0,
    signal: ArrayLike = 1,
    signal_error: ArrayLike = 0,
    cl: float = 0.95,
) -> Array:
    """Compute the multiple mu of `signal` at which the averaged P(N <= n) is 1 - cl.

    The average is over Gaussian errors of the signal and the background, each truncated at zero.

    Parameters
    ----------
    n
        Observed count. A non-integer count acts as a threshold of the tail sum.
    b
        Expected background, in events. Default: 0.
    background_error
        Standard deviation of the background, in events. Default: 0.
    signal
        Expected signal at mu = 1, in events; positive. Default: 1, which gives a limit in events.
    signal_error
        Standard deviation of `signal`, in events. Default: 0.
    cl
        Confidence level, between 0 and 1. Default: 0.95.

    Returns
    -------
    float or ndarray
        The upper limit on mu. It is 0 if every mu is rejected, as after a large deficit.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.hybrid_upper_limit(3, 1.2, background_error=0.5):.2f}")
    6.61
    """
    check_cl(cl)
    return apply_in_batches(
        lambda *columns: _solve_limits(cl, *columns),
        np.floor(validate_counts("n", n)) + 1,
        validate_positive("signal", signal),
        validate_nonnegative("signal_error", signal_error),
        validate_nonnegative("b", b),
        validate_nonnegative("background_error", background_error),
    )


def _compute_z(*columns: Array) -> Array:
    log_p = _average_log_tail(compute_log_upper_tail, *columns)
    log_complement = np.zeros(len(columns[0]))
    if (is_above_half := log_p > -math.log(2)).any():
        log_complement[is_above_half] = _average_log_tail(
            compute_log_lower_tail, *(column[is_above_half] for column in columns)
        )
    return compute_z_from_log_tails(log_p, log_complement)


def _solve_limits(
    cl: float, threshold: Array, s: Array, s_error: Array, b: Array, b_error: Array
) -> Array:
    """Solve for the limits in terms of Z, which is nearly linear in mu."""
    columns, target = np.array([threshold, s, s_error, b, b_error, 0 * b]), special.ndtri(cl)

    def compute_residual(mu: Array, rows: Array) -> Array:
        scaled = columns[:, rows]
        scaled[1:3] *= mu
        return np.asarray(
            -special.ndtri_exp(_average_log_tail(compute_log_lower_tail, *scaled)) - target
        )

    guesses = (np.maximum(threshold - b, 0) + 2 * np.sqrt(threshold + b_error**2)) / s
    return find_roots(compute_residual, guesses)


def _average_log_tail(log_tail: Callable[[Array, Array], Array], *columns: Array) -> Array:
    """Compute ln E[tail(n, S + B + known_background)] for each entry of `columns`.

    `columns` are (n, s, s_error, b, b_error, known_background).
    """
    n, s, s_error, b, b_error, known_background = columns
    is_uncertain = (n > 0) & (np.hypot(s_error, b_error) > 1e-12 * abs(s + b))
    if is_uncertain.all():
        return _integrate_log_tail(log_tail, np.array(columns))
    log_tails = log_tail(n, s + b + known_background)
    if is_uncertain.any():
        log_tails[is_uncertain] = _integrate_log_tail(log_tail, np.array(columns)[:, is_uncertain])
    return log_tails


def _integrate_log_tail(log_tail: Callable[[Array, Array], Array], columns: Array) -> Array:
    """Integrate over the total mean, in panels that end where a factor has a sharp step."""

    def compute_log_integrand(rows: Array, total: Array) -> Array:
        n, *moments, known_background = columns[:, rows]
        return np.asarray(
            log_tail(n, total + known_background) + _compute_log_density(total, *moments)
        )

    n, s, s_error, b, b_error, known_background = columns
    error, count_error = np.hypot(s_error, b_error), np.sqrt(n)
    lower = s * (s_error == 0) + b * (b_error == 0)
    upper = np.maximum(np.maximum(n, s + b), lower) + 12 * (error + count_error)
    is_sharp = np.array([count_error, s_error, b_error]) < MIN_SMOOTH_WIDTH * error
    breakpoints = np.where(is_sharp, [n - known_background, s, b], lower).clip(lower, upper)
    log_integrals = compute_log_integral(
        compute_log_integrand,
        np.arange(len(n)),
        lower,
        upper,
        breakpoints=np.sort(breakpoints, axis=0),
        is_bounded=True,
        step=1 / 32,
    )
    return np.minimum(log_integrals, 0.0)


def _compute_log_density(total: Array, s: Array, s_error: Array, b: Array, b_error: Array) -> Array:
    """Compute the log density of S + B: a Gaussian, times P(0 < S < total | total)."""
    variance, offset = s_error**2 + b_error**2, total - s - b
    log_density = -(offset**2 / variance + np.log(2 * math.pi * variance)) / 2
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # Where an error is 0.
        log_density -= sum(
            np.where(error > 0, special.log_ndtr(centre / error), 0.0)
            for centre, error in ((s, s_error), (b, b_error))
        )
        if not (width := s_error * b_error / np.sqrt(variance)).any():
            return np.asarray(log_density)
        s_pull, b_pull = (
            (centre + error**2 / variance * offset) / width
            for centre, error in ((s, s_error), (b, b_error))
        )
        # P(S > 0 and B > 0) = Phi(s_pull) - Phi(-b_pull), which is symmetric in the two.
        log_cdf = special.log_ndtr(np.minimum(s_pull, b_pull))
        log_tail = special.log_ndtr(-np.maximum(s_pull, b_pull))
        log_probability = log_cdf + np.log(-np.expm1(np.minimum(log_tail - log_cdf, 0.0)))
    return np.asarray(log_density + np.where(width > 0, log_probability, 0.0))
