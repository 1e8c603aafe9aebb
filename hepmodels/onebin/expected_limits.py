"""The expected limit of an experiment with a known background and no signal."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from hepmodels.numerics.broadcasting import Array, apply_elementwise, validate_nonnegative
from hepmodels.numerics.special import compute_log_poisson


@dataclass(frozen=True)
class Sensitivity:
    """The mean and the median of an upper limit over background-only experiments.

    Attributes
    ----------
    mean, median : float or ndarray
        The mean and the median limit, with the shape of the background `b`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> result = hm.onebin.sensitivity(hm.onebin.bayesian_upper_limit, [1, 10])
    >>> print(result.median.round(2))
    [4.11 8.08]
    """

    mean: Array
    median: Array


def sensitivity(limit: Callable[[Array, float], ArrayLike], b: ArrayLike) -> Sensitivity:
    """Compute the mean and the median of `limit(n, b)` over n ~ Pois(b).

    The mean is the sensitivity of Feldman and Cousins, Phys. Rev. D 57 (1998) 3873, Table XII.

    Parameters
    ----------
    limit
        Function of an array of counts and one background that returns upper limits. It must be
        non-decreasing in the count. A negative limit is treated as 0.
    b
        Expected background, in events.

    Returns
    -------
    Sensitivity
        The `mean` and the `median` limit, with the shape of `b`.

    Raises
    ------
    ModelError
        If `b` is out of range or NaN.

    Examples
    --------
    >>> import hepmodels as hm
    >>> result = hm.onebin.sensitivity(hm.onebin.bayesian_upper_limit, 3)
    >>> print(f"{result.mean:.2f} {result.median:.2f}")
    5.57 5.40
    """

    def compute_limits(n: Array, b: float) -> Array:
        return np.asarray(np.maximum(limit(n, b), 0.0))

    def compute_mean(b: float) -> float:
        n, weights = enumerate_poisson_counts(b)
        return float(weights @ compute_limits(n, b))

    def compute_median(b: float) -> float:
        return float(compute_limits(np.array([compute_poisson_quantile(b, 0.5)]), b)[0])

    b = validate_nonnegative("b", b)
    return Sensitivity(apply_elementwise(compute_mean, b), apply_elementwise(compute_median, b))


def enumerate_poisson_counts(mean: float, points_per_sigma: int = 50) -> tuple[Array, Array]:
    """Return the counts that cover all but 1e-9 of Pois(mean), and their normalised weights.

    If the standard deviation is at least 2 * `points_per_sigma`, the counts are evenly subsampled.
    """
    sigma = math.sqrt(mean)
    step = max(1, int(sigma / points_per_sigma))
    n = np.arange(max(0, int(mean - 7 * sigma)), int(mean + 7 * sigma) + 15, step, dtype=float)
    weights = np.exp(compute_log_poisson(n, np.array(mean)))
    is_included = weights > 1e-10 * weights.max()
    return n[is_included], weights[is_included] / weights[is_included].sum()


def compute_poisson_quantile(mean: float, level: float) -> float:
    """Return the smallest count n with P(N <= n | mean) >= level."""
    validate_nonnegative("mean", mean)  # Above 2**53, n + 1 rounds to n.
    n = max(math.floor(mean + special.ndtri(level) * math.sqrt(mean)) - 2, 0)
    while special.gammaincc(n + 1, mean) < level:
        n += 1
    return float(n)
