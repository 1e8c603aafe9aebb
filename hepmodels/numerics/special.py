"""Normal, Poisson and binomial tail probabilities, as logarithms to avoid underflow."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hepmodels.errors import ConvergenceError
from hepmodels.numerics.broadcasting import Array, unwrap_scalar, validate_range

# Below _FAR_TAIL, SciPy's incomplete gamma function loses precision at large counts; near
# _UNDERFLOW it underflows. There, continued fractions converge in a few dozen terms at any count.
_FAR_TAIL, _UNDERFLOW = 1e-4, 1e-250
_LARGE_COUNT = 1e4
_ABOVE_MINUS_ONE = np.nextafter(-1.0, 0.0)


def z_from_p(p: ArrayLike) -> Array:
    """Convert a one-sided p-value to the significance Z = Phi^-1(1 - p).

    Parameters
    ----------
    p
        One-sided p-value, in [0, 1].

    Returns
    -------
    float or ndarray
        Z, in standard deviations: +inf at p = 0 and -inf at p = 1.

    Raises
    ------
    ModelError
        If `p` is outside [0, 1] or NaN.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.z_from_p(0.05):.3f}")
    1.645
    """
    return unwrap_scalar(0.0 - special.ndtri(validate_range("p", p, 0, 1)))


def p_from_z(z: ArrayLike) -> Array:
    """Convert a significance to the one-sided p-value 1 - Phi(Z).

    Parameters
    ----------
    z
        Significance, in standard deviations.

    Returns
    -------
    float or ndarray
        The p-value. It underflows to 0 above Z = 38, where `log_p_from_z` is still accurate.

    Raises
    ------
    ModelError
        If `z` is NaN.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.p_from_z(5):.3g}")
    2.87e-07
    """
    return unwrap_scalar(special.ndtr(-validate_range("z", z, -np.inf, np.inf)))


def z_from_log_p(log_p: ArrayLike) -> Array:
    """Convert the natural logarithm of a one-sided p-value to a significance.

    Parameters
    ----------
    log_p
        ln p, at most 0.

    Returns
    -------
    float or ndarray
        Z = Phi^-1(1 - p), in standard deviations.

    Raises
    ------
    ModelError
        If `log_p` is positive or NaN.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.z_from_log_p(-1000):.2f}")
    44.62
    """
    return unwrap_scalar(0.0 - special.ndtri_exp(validate_range("log_p", log_p, -np.inf, 0)))


def log_p_from_z(z: ArrayLike) -> Array:
    """Convert a significance to the natural logarithm of its one-sided p-value.

    Parameters
    ----------
    z
        Significance, in standard deviations.

    Returns
    -------
    float or ndarray
        ln(1 - Phi(Z)).

    Raises
    ------
    ModelError
        If `z` is NaN.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.log_p_from_z(40):.1f}")
    -804.6
    """
    return unwrap_scalar(special.log_ndtr(-validate_range("z", z, -np.inf, np.inf)))


def compute_z_from_log_tails(log_p: Array, log_complement: Array) -> Array:
    """Compute Z from the smaller of p and 1 - p, which is the more precise."""
    magnitude = -special.ndtri_exp(np.minimum(log_p, log_complement))
    return unwrap_scalar(np.where(log_p <= log_complement, magnitude, -magnitude) + 0.0)


def compute_half_deviance(n: Array, mean: Array) -> Array:
    """Compute n ln(n/mean) - (n - mean), without cancellation at large counts."""
    excess = n - mean
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        relative_excess = np.fmax(
            excess / mean, _ABOVE_MINUS_ONE
        )  # fmax also drops the NaN of 0/0.
    return unwrap_scalar(np.maximum(n * np.log1p(relative_excess) - excess, 0.0))


def compute_log_poisson(n: Array, mean: Array) -> Array:
    """Compute ln Pois(n | mean), for any real n >= 0."""
    large_n = np.maximum(n, 1e3)
    stirling = -0.5 * np.log(2 * np.pi * large_n) - 1 / (12 * large_n) + 1 / (360 * large_n**3)
    log_saturated = np.where(n < 1e3, special.xlogy(n, n) - n - special.gammaln(n + 1), stirling)
    return unwrap_scalar(log_saturated - compute_half_deviance(n, mean))


def compute_log_upper_tail(n: Array, mean: Array) -> Array:
    """Compute ln P(N >= n | mean) = ln P(n, mean), the lower incomplete gamma function."""
    direct = np.where(n > 0, special.gammainc(n, mean), 1.0)
    return _compute_log_tail(direct, _get_gamma_threshold(n), _expand_upper_tail, n, mean)


def compute_log_lower_tail(n: Array, mean: Array) -> Array:
    """Compute ln P(N < n | mean) = ln Q(n, mean), the upper incomplete gamma function."""
    direct = np.where(n > 0, special.gammaincc(n, mean), 0.0)
    return _compute_log_tail(direct, _get_gamma_threshold(n), _expand_lower_tail, n, mean)


def compute_log_beta_tail(a: Array, b: Array, odds: Array) -> Array:
    """Compute ln I_x(a, b) at x = odds/(1 + odds): ln P(at least a successes before b failures)."""
    direct = np.where(a == 0, 1.0, np.where(b == 0, 0.0, special.betainc(a, b, odds / (1 + odds))))
    return _compute_log_tail(direct, _FAR_TAIL, _expand_beta_tail, a, b, odds)


def _get_gamma_threshold(n: Array) -> Array:
    return np.where(n > _LARGE_COUNT, _FAR_TAIL, _UNDERFLOW)


def _compute_log_tail(
    direct: Array, threshold: ArrayLike, expand_tail: Callable[..., Array], *arguments: Array
) -> Array:
    """Compute ln(direct), using `expand_tail` below `threshold` unless an argument is 0."""
    with np.errstate(divide="ignore"):
        logarithm = np.array(np.log(direct))
    if (is_far_tail := np.less(direct, threshold)).any():
        arguments = np.broadcast_arrays(*arguments)
        is_far_tail = is_far_tail & np.all([argument > 0 for argument in arguments], axis=0)
        logarithm[is_far_tail] = expand_tail(*(argument[is_far_tail] for argument in arguments))
    return logarithm


def _expand_upper_tail(n: Array, mean: Array) -> Array:
    """Compute ln P(n, mean) by the continued fraction DLMF 8.9.1."""

    def compute_term(k: int) -> tuple[Array, Array]:
        return (-(n + k // 2) if k % 2 else k // 2) * mean, n + k

    return unwrap_scalar(
        compute_log_poisson(n, mean) + np.log(n / _evaluate_continued_fraction(n, compute_term, n))
    )


def _expand_lower_tail(n: Array, mean: Array) -> Array:
    """Compute ln Q(n, mean) by Legendre's continued fraction, the even part of DLMF 8.9.2."""

    def compute_term(k: int) -> tuple[Array, Array]:
        return k * (n - k), mean - n + 2 * k + 1

    return unwrap_scalar(
        compute_log_poisson(n, mean)
        + np.log(n / _evaluate_continued_fraction(mean - n + 1, compute_term, n))
    )


def _expand_beta_tail(a: Array, b: Array, odds: Array) -> Array:
    """Compute ln I_x(a, b) by DLMF 8.17.22, with the binomial term as a ratio of Poisson terms."""
    x, total = odds / (1 + odds), a + b

    def compute_term(k: int) -> tuple[Array, Array]:
        m = k // 2
        numerator = -(a + m) * (total + m) if k % 2 else m * (b - m)
        return numerator * x / ((a + k - 1) * (a + k)), np.ones_like(x)

    log_binomial = (
        compute_log_poisson(a, total * x)
        + compute_log_poisson(b, total / (1 + odds))
        - compute_log_poisson(total, total)
    )
    fraction = _evaluate_continued_fraction(np.ones_like(x), compute_term, total)
    return unwrap_scalar(log_binomial + np.log(b / total / fraction))


def _evaluate_continued_fraction(
    first: Array, compute_term: Callable[[int], tuple[Array, Array]], count: Array
) -> Array:
    """Evaluate first + a1/(b1 + a2/(b2 + ...)), (ak, bk) = compute_term(k), by Lentz's method."""
    value, c, d = first, first, np.zeros_like(first)
    tolerance = 1e-14 * (10 + np.sqrt(count))
    for k in range(1, 5000, 2):
        previous = value
        for numerator, denominator in (
            compute_term(k),
            compute_term(k + 1),
        ):  # Odd and even steps differ in size.
            c, d = denominator + numerator / c, 1 / (denominator + numerator * d)
            value = value * c * d
        if np.all(np.abs(value - previous) <= tolerance * np.abs(value)):
            return value
    raise ConvergenceError("the continued fraction of a tail probability did not converge")
