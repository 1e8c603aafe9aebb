"""The likelihood root r and its third-order form r*, for any counts.

Each is a significance: the p-value of an excess over the signal mu is Phi(-r*), and that of a
deficit, which sets an upper limit, is Phi(r*). The best fit may be negative.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from hepmodels.errors import MethodError
from hepmodels.numerics.broadcasting import (
    INTEGER_TOLERANCE,
    Array,
    broadcast_arguments,
    unwrap_scalar,
    validate_nonnegative,
    validate_positive,
    validate_real,
)
from hepmodels.onebin.likelihood_roots import (
    Experiment,
    KnownBackground,
    PoissonNormal,
    PoissonPoisson,
)

# Within this many standard errors of the best fit r* - r, which is 0/0 there, is interpolated.
INTERPOLATION_RADIUS = 0.03
INTERPOLATION_NODES = (-2, -1, 1, 2)  # In units of that distance.
_BLOCK_SIZE = 16384  # Temporaries of this length stay in the processor's cache.

_ExperimentInputs = tuple[type[Experiment], tuple[Array, ...]]


def r_known(n: ArrayLike, b: ArrayLike, *, mu: ArrayLike = 0) -> Array:
    """Compute the signed likelihood root r for n ~ Pois(mu + b), with `b` known.

    Parameters
    ----------
    n
        Observed count, not necessarily an integer.
    b
        Expected background, in events.
    mu
        Tested signal, in events. Default: 0, which tests the background-only hypothesis.

    Returns
    -------
    float or ndarray
        r, in standard deviations; positive if `n` exceeds mu + b.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.
        Also if mu + b is negative.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.r_known(10, 3):.2f}")
    3.17
    """
    return _evaluate_statistic(_compute_r, _validate_known_background(n, b, mu))


def rstar_known(n: ArrayLike, b: ArrayLike, *, mu: ArrayLike = 0) -> Array:
    """Compute the third-order significance r* for n ~ Pois(mu + b), with `b` known.

    Parameters
    ----------
    n
        Observed count, not necessarily an integer.
    b
        Expected background, in events.
    mu
        Tested signal, in events. Default: 0, which tests the background-only hypothesis.

    Returns
    -------
    float or ndarray
        r*. The p-value of an excess over `mu` is Phi(-r*), and that of a deficit is Phi(r*).

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.
        Also if mu + b is negative.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.rstar_known(10, 3):.2f}")
    3.23
    """
    return _evaluate_statistic(_compute_rstar, _validate_known_background(n, b, mu))


def r_onoff(n_on: ArrayLike, n_off: ArrayLike, *, tau: ArrayLike, mu: ArrayLike = 0) -> Array:
    """Compute the signed likelihood root r for n_on ~ Pois(mu + b) and n_off ~ Pois(tau b).

    Parameters
    ----------
    n_on, n_off
        Observed counts in the signal (on) and control (off) regions, not necessarily integers.
    tau
        Ratio of the off exposure to the on exposure; positive.
    mu
        Tested signal, in events. Default: 0, which tests the background-only hypothesis.

    Returns
    -------
    float or ndarray
        r, in standard deviations; positive if the best-fit signal exceeds `mu`.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.r_onoff(4, 5, tau=5):.2f}")
    1.95
    """
    return _evaluate_statistic(_compute_r, (PoissonPoisson, _validate_onoff(n_on, n_off, tau, mu)))


def rstar_onoff(n_on: ArrayLike, n_off: ArrayLike, *, tau: ArrayLike, mu: ArrayLike = 0) -> Array:
    """Compute r* for n_on ~ Pois(mu + b) and n_off ~ Pois(tau b): the Poisson-Poisson model.

    Parameters
    ----------
    n_on, n_off
        Observed counts in the signal (on) and control (off) regions, not necessarily integers.
    tau
        Ratio of the off exposure to the on exposure; positive.
    mu
        Tested signal, in events. Default: 0, which tests the background-only hypothesis.

    Returns
    -------
    float or ndarray
        r*. The p-value of an excess over `mu` is Phi(-r*), and that of a deficit is Phi(r*).

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.rstar_onoff(4, 5, tau=5):.2f}")
    1.98
    """
    return _evaluate_statistic(
        _compute_rstar, (PoissonPoisson, _validate_onoff(n_on, n_off, tau, mu))
    )


def z_li_ma(n_on: ArrayLike, n_off: ArrayLike, *, tau: ArrayLike) -> Array:
    """Compute the significance Z_L of Li and Ma, ApJ 272 (1983) 317, eq. 17, with alpha = 1/tau.

    Parameters
    ----------
    n_on, n_off
        Observed counts in the signal (on) and control (off) regions, not necessarily integers.
    tau
        Ratio of the off exposure to the on exposure; positive.

    Returns
    -------
    float or ndarray
        Z_L, with the sign of the excess. It equals `r_onoff` at mu = 0.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.onebin.z_li_ma([4, 0], 5, tau=5).round(2))
    [ 1.95 -1.35]
    """
    return r_onoff(n_on, n_off, tau=tau)


def r_poisson_normal(
    n_on: ArrayLike, n_off: ArrayLike, *, tau: ArrayLike, mu: ArrayLike = 0
) -> Array:
    """Compute the signed likelihood root r for the Poisson-normal model.

    The model is n_on ~ Pois(mu + b) and n_off ~ Normal(mean = variance = tau b).

    Parameters
    ----------
    n_on, n_off
        Observed counts in the signal (on) and control (off) regions, not necessarily integers.
    tau
        Ratio of the off exposure to the on exposure; positive.
    mu
        Tested signal, in events. Default: 0, which tests the background-only hypothesis.

    Returns
    -------
    float or ndarray
        r, in standard deviations; positive if the best-fit signal exceeds `mu`.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.
    MethodError
        If `n_off` is 0, where the likelihood is unbounded.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.r_poisson_normal(17, 14.66, tau=2.19):.2f}")
    2.62
    """
    return _evaluate_statistic(_compute_r, _validate_poisson_normal(n_on, n_off, tau, mu))


def rstar_poisson_normal(
    n_on: ArrayLike, n_off: ArrayLike, *, tau: ArrayLike, mu: ArrayLike = 0
) -> Array:
    """Compute the third-order significance r* for the Poisson-normal model.

    The model is n_on ~ Pois(mu + b) and n_off ~ Normal(mean = variance = tau b).

    Parameters
    ----------
    n_on, n_off
        Observed counts in the signal (on) and control (off) regions, not necessarily integers.
    tau
        Ratio of the off exposure to the on exposure; positive.
    mu
        Tested signal, in events. Default: 0, which tests the background-only hypothesis.

    Returns
    -------
    float or ndarray
        r*. The p-value of an excess over `mu` is Phi(-r*), and that of a deficit is Phi(r*).

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.
    MethodError
        If `n_off` is 0, where the likelihood is unbounded.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(f"{hm.onebin.rstar_poisson_normal(17, 14.66, tau=2.19):.2f}")
    2.54
    """
    return _evaluate_statistic(_compute_rstar, _validate_poisson_normal(n_on, n_off, tau, mu))


def interpolate_cubic(values: ArrayLike, position: ArrayLike) -> Array:
    """Evaluate at `position` the cubic through `values` at `INTERPOLATION_NODES`."""
    coefficients = np.linalg.inv(np.vander(INTERPOLATION_NODES)) @ np.asarray(values)
    return np.asarray(np.polyval(coefficients, np.asarray(position)))


def _validate_known_background(n: ArrayLike, b: ArrayLike, mu: ArrayLike) -> _ExperimentInputs:
    n, b, mu = broadcast_arguments(
        validate_nonnegative("n", n), validate_nonnegative("b", b), validate_real("mu", mu)
    )
    validate_nonnegative("(mu + b)", mu + b)
    return KnownBackground, (n, b, mu)


def _validate_onoff(x: ArrayLike, y: ArrayLike, tau: ArrayLike, mu: ArrayLike) -> tuple[Array, ...]:
    return broadcast_arguments(
        validate_nonnegative("n_on", x),
        validate_nonnegative("n_off", y),
        validate_positive("tau", tau),
        validate_real("mu", mu),
    )


def _validate_poisson_normal(
    x: ArrayLike, y: ArrayLike, tau: ArrayLike, mu: ArrayLike
) -> _ExperimentInputs:
    columns = _validate_onoff(x, y, tau, mu)
    if np.any(columns[1] <= INTEGER_TOLERANCE):
        raise MethodError(
            "with n_off = 0 the Poisson-normal likelihood is unbounded; "
            "use the on/off model (r_onoff, rstar_onoff or OnOff)"
        )
    return PoissonNormal, columns


def _evaluate_statistic(
    statistic: Callable[[Experiment, Array], Array], inputs: _ExperimentInputs
) -> Array:
    experiment_type, columns = inputs
    *data, mu = (column.reshape(-1) for column in columns)
    experiments, result = experiment_type(*data), np.empty(len(mu))
    with np.errstate(all="ignore"):  # For boundary cases, whose values are replaced.
        for start in range(0, len(mu), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            result[block] = statistic(experiments.select_rows(block), mu[block])
    return unwrap_scalar(result.reshape(columns[0].shape))


def _compute_r(experiments: Experiment, mu: Array) -> Array:
    return experiments.compute_r_and_q(mu)[0]


def _compute_rstar(experiments: Experiment, mu: Array) -> Array:
    """Compute r(data) + (r* - r)(continuity-corrected data).

    For an empty bin r* itself diverges, with the wrong sign.
    """
    corrected, is_corrected = experiments.apply_continuity_correction()
    r, correction = _compute_r_and_correction(corrected, mu)
    mu_hat, variance = corrected.estimate_signal()
    radius = INTERPOLATION_RADIUS * np.sqrt(variance)
    if (near := np.flatnonzero(np.abs(mu - mu_hat) < radius)).size:
        near_experiments, mu_hat, radius = corrected.select_rows(near), mu_hat[near], radius[near]
        corrections = [
            _compute_r_and_correction(near_experiments, mu_hat + node * radius)[1]
            for node in INTERPOLATION_NODES
        ]
        correction[near] = interpolate_cubic(corrections, (mu[near] - mu_hat) / radius)
    if (empty := np.flatnonzero(is_corrected)).size:
        r[empty] = _compute_r(experiments.select_rows(empty), mu[empty])
    return np.asarray(r + correction)


def _compute_r_and_correction(experiments: Experiment, mu: Array) -> tuple[Array, Array]:
    r, q = experiments.compute_r_and_q(mu)
    return r, np.where(np.isinf(r), 0.0, np.log(q / r) / r)
