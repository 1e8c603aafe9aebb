"""Feldman-Cousins intervals for a Poisson count with a known background.

Feldman and Cousins, Phys. Rev. D 57 (1998) 3873. At the mean m = mu + b, counts are ranked by

    ln R(k) = k ln m - m - g(k),    g(k) = k ln max(k, b) - max(k, b),

and n is accepted if the counts that outrank it have a total probability below `cl`. As g is convex,
those counts form one consecutive run adjacent to n. The run changes only at the ties ln m = (g(k) -
g(n))/(k - n), so the endpoints of an interval are ties, or roots between two ties. No grid in mu is
needed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special.cython_special import gammaincc  # For scalars, faster than the ufunc.

from hepmodels.errors import ModelError
from hepmodels.numerics.broadcasting import (
    Array,
    Interval,
    apply_elementwise,
    broadcast_arguments,
    validate_counts,
    validate_nonnegative,
    validate_range,
)
from hepmodels.numerics.root_finding import find_bracketed_root
from hepmodels.numerics.special import compute_half_deviance, compute_log_poisson
from hepmodels.utils.validation import check_cl

_MAX_TABULATED_MEAN = 1e6


def feldman_cousins(
    n: ArrayLike, b: ArrayLike = 0, *, cl: float = 0.6827, monotone: bool = True
) -> Interval:
    """Compute the unified interval for the signal mu >= 0, given `n` events and a known background.

    Parameters
    ----------
    n
        Observed count. A non-integer count is ranked among the integers by its likelihood ratio.
    b
        Expected background, in events. Default: 0.
    cl
        Confidence level, between 0 and 1. Default: 0.6827.
    monotone
        If True (default), the upper endpoint is the maximum over all backgrounds of at least `b`,
        as in the tables of Phys. Rev. D 57 (1998) 3873. If False, it is that of the construction at
        `b`.

    Returns
    -------
    Interval
        The endpoints, in events. If the confidence set is disconnected, the interval encloses it.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.onebin.feldman_cousins(0, 3, cl=0.9))
    [0, 1.078]
    """
    check_cl(cl)
    n, b = validate_counts("n", n), validate_nonnegative("b", b)
    return Interval(
        apply_elementwise(lambda n, b: _find_lower_mean(n, b, cl) - b, n, b),
        apply_elementwise(lambda n, b: _find_upper_endpoint(n, b, cl, monotone), n, b),
    )


def _compute_tie_mean(n: float, k: int, b: float) -> float:
    """Return the mean at which k and n tie: the geometric mean of max(t, b) between them."""
    low, high = min(n, k), max(n, k)
    if high <= b:
        return b
    start = max(low, b)
    if start == 0:
        return high / math.e
    return start * math.exp(
        (high * math.log1p((high - start) / start) - (high - start)) / (high - low)
    )


def _compute_run_probability(first: int, last: int, mean: float) -> float:
    """Compute P(first <= N <= last), which is unimodal in `mean`."""
    lower_tail = gammaincc(first, mean) if first > 0 else 0.0
    return float(gammaincc(last + 1, mean) - lower_tail) if last >= first else 0.0


def _find_longest_run(is_accepted: Callable[[int], bool]) -> int:
    """Find the largest run length that satisfies `is_accepted`, by bisection. Length 0 does."""
    accepted, rejected = 0, 1
    while is_accepted(rejected):
        accepted, rejected = rejected, 2 * rejected
    while rejected - accepted > 1:
        middle = (accepted + rejected) // 2
        accepted, rejected = (middle, rejected) if is_accepted(middle) else (accepted, middle)
    return accepted


def _find_lower_mean(n: float, b: float, cl: float) -> float:
    last = math.ceil(n) - 1
    if n <= b or _compute_run_probability(0, last, b) < cl:
        return b

    def compute_residual(length: int, mean: float) -> float:
        return _compute_run_probability(last - length + 1, last, mean) - cl

    def compute_tie(length: int) -> float:
        """Return the mean below which a run of more than `length` counts outranks n."""
        return _compute_tie_mean(n, last - length, b) if length <= last else b

    def is_accepted(length: int) -> bool:
        ties = (compute_tie(length - 1), compute_tie(length))
        return length <= last + 1 and min(compute_residual(length, tie) for tie in ties) < 0

    length = _find_longest_run(is_accepted)
    if compute_residual(length, compute_tie(length)) < 0:
        return compute_tie(length)
    return find_bracketed_root(
        lambda mean: compute_residual(length, mean), compute_tie(length), compute_tie(length - 1)
    )


def _find_upper_endpoint(n: float, b: float, cl: float, monotone: bool) -> float:
    first = math.floor(n) + 1

    def compute_residual(length: int, mean: float) -> float:
        return _compute_run_probability(first, first + length - 1, mean) - cl

    def compute_tie(length: int, background: float = b) -> float:
        """Return the mean above which a run of more than `length` counts outranks n."""
        return _compute_tie_mean(n, first + length, background)

    length = _find_longest_run(
        lambda k: (
            min(compute_residual(k, compute_tie(k - 1)), compute_residual(k, compute_tie(k))) < 0
        )
    )
    if compute_residual(length, compute_tie(length)) < 0:
        upper, length = compute_tie(length) - b, length + 1
    else:
        upper = (
            find_bracketed_root(
                lambda mean: compute_residual(length, mean),
                compute_tie(length - 1),
                compute_tie(length),
            )
            - b
        )

    # The upper endpoint decreases with b, but jumps up whenever a longer run starts to accept n.
    # These local maxima decrease, so only the next one can exceed `upper`.
    max_background = float(first + length)
    if not monotone or max_background <= b or compute_residual(length, max_background) >= 0:
        return upper
    jump_background = find_bracketed_root(
        lambda background_value: compute_residual(length, compute_tie(length, background_value)),
        max(n, b),
        max_background,
    )
    return max(upper, compute_tie(length, jump_background) - jump_background)


@dataclass(frozen=True)
class Ranking:
    """The likelihood-ratio ordering of the counts at one signal mu. It prints as a table.

    Every field is an array indexed by the count.

    Attributes
    ----------
    n
        The counts 0, 1, 2, ...
    probability
        Pois(n | mu + b).
    best_signal
        The best-fit signal, max(0, n - b).
    best_probability
        Pois(n | best_signal + b).
    ratio
        `probability` / `best_probability`.
    rank
        The position in decreasing order of `ratio`, starting at 1.
    cumulative
        The total probability of this count and of all counts ranked before it.
    accepted
        Whether the count is in the acceptance region.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.onebin.feldman_cousins_ranking(0.5, 3, cl=0.9).rank[:7])
    [6 5 3 2 1 4 7]
    """

    n: Array
    probability: Array
    best_signal: Array
    best_probability: Array
    ratio: Array
    rank: Array
    cumulative: Array
    accepted: Array

    def __str__(self) -> str:
        accepted_counts = self.n[self.accepted]
        rows = [
            f"{k:>5} {self.probability[k]:>9.3f} {self.best_signal[k]:>8.1f} "
            f"{self.best_probability[k]:>10.3f} {self.ratio[k]:>7.3f}"
            + (f" {self.rank[k]:>5} {self.cumulative[k]:>11.3f}" if self.accepted[k] else "")
            for k in self.n[max(accepted_counts[0] - 3, 0) : accepted_counts[-1] + 4]
        ]
        return "\n".join(["    n   P(n|mu)  mu_best  P(n|best)   ratio  rank  cumulative", *rows])


def feldman_cousins_ranking(mu: float, b: float = 0, *, cl: float = 0.6827) -> Ranking:
    """Rank the counts by likelihood ratio at the signal `mu`, and mark those that it accepts.

    This is Table I of Feldman and Cousins, Phys. Rev. D 57 (1998) 3873.

    Parameters
    ----------
    mu
        Signal, in events: a scalar of at most 1e6.
    b
        Expected background, in events: a scalar of at most 1e6. Default: 0.
    cl
        Confidence level, between 0 and 1. Default: 0.6827.

    Returns
    -------
    Ranking
        The probability, ratio, rank and acceptance of each count.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or `mu` or `b` is an array.

    Examples
    --------
    >>> import hepmodels as hm
    >>> ranking = hm.onebin.feldman_cousins_ranking(0.5, 3, cl=0.9)
    >>> print(ranking.n[ranking.accepted])
    [0 1 2 3 4 5 6]
    """
    check_cl(cl)
    signal, background = (
        validate_range(name, value, 0, _MAX_TABULATED_MEAN)
        for name, value in (("mu", mu), ("b", b))
    )
    if signal.ndim or background.ndim:
        raise ModelError("mu and b must be scalars; for arrays use feldman_cousins_belt")
    mean = signal + background
    n = np.arange(int(mean + 10 * np.sqrt(mean) + 30))
    best_mean = np.maximum(n, background)
    neg_log_ratio = compute_half_deviance(n, mean) - compute_half_deviance(n, best_mean)
    probability = np.exp(compute_log_poisson(n, mean))
    order = np.argsort(neg_log_ratio, kind="stable")
    position = np.argsort(order)
    cumulative = np.concatenate([[0.0], np.cumsum(probability[order])])
    return Ranking(
        n=n,
        probability=probability,
        best_signal=best_mean - background,
        best_probability=np.exp(compute_log_poisson(n, best_mean)),
        ratio=np.exp(-neg_log_ratio),
        rank=position + 1,
        cumulative=cumulative[position + 1],
        accepted=cumulative[np.searchsorted(neg_log_ratio[order], neg_log_ratio)] < cl,
    )


def feldman_cousins_belt(mu: ArrayLike, b: ArrayLike = 0, *, cl: float = 0.6827) -> Interval:
    """Compute the confidence belt: the lowest and the highest count that each signal `mu` accepts.

    Parameters
    ----------
    mu
        Signal, in events; at most 1e6.
    b
        Expected background, in events; at most 1e6. Default: 0.
    cl
        Confidence level, between 0 and 1. Default: 0.6827.

    Returns
    -------
    Interval
        The integer endpoints of each acceptance region, both inclusive.

    Raises
    ------
    ModelError
        If an argument is out of range or NaN, or the shapes do not broadcast.

    Examples
    --------
    >>> import hepmodels as hm
    >>> belt = hm.onebin.feldman_cousins_belt([0.5, 5], 3, cl=0.9)
    >>> print(belt.lower, belt.upper)
    [0 4] [ 6 13]
    """
    mu, b = broadcast_arguments(validate_nonnegative("mu", mu), validate_nonnegative("b", b))
    lower, upper = np.empty(mu.shape, dtype=int), np.empty(mu.shape, dtype=int)
    for index in np.ndindex(mu.shape):
        ranking = feldman_cousins_ranking(mu.item(index), b.item(index), cl=cl)
        lower[index], upper[index] = ranking.n[ranking.accepted][[0, -1]]
    return Interval(lower[()], upper[()])
