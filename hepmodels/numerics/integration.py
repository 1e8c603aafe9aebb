"""Vectorised integration of unimodal functions, in log space.

`scipy.integrate.tanhsinh` does not locate a narrow peak, and is several times slower.
"""

import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from hepmodels.errors import ConvergenceError
from hepmodels.utils.typing import Floats, Ints

MAX_LOG_DROP = 36.0
"""The integration range ends where the log integrand is this far below its maximum."""

Integrand = Callable[[Any, Floats], Floats]
"""Maps a column of arguments, and a row of points for each, to the log of the integrand."""


def compute_log_integral(
    integrand: Integrand,
    arguments: Floats | Ints,
    lower: Floats | float,
    upper: Floats | float,
    *,
    breakpoints: Iterable[Floats] = (),
    is_bounded: bool = False,
    step: float = 1 / 16,
) -> Floats:
    """Compute ln of the integral of exp(integrand(a, x)) over x, for each a in `arguments`.

    Each range is split into panels at the ascending `breakpoints`, and the `step` of the tanh-sinh
    rule is halved until it converges. Unless `is_bounded`, there may be a singularity at `lower`.
    """
    *edge_list, _ = np.broadcast_arrays(lower, *breakpoints, upper, arguments)
    edges = np.array(edge_list).reshape(len(edge_list), -1)
    panels, rows = (edges[:-1] < edges[1:]).nonzero()
    shape, arguments = arguments.shape, arguments.ravel()[rows, None]
    low, high = edges[panels, rows, None], edges[panels + 1, rows, None]
    low, high, peak = _narrow_ranges(integrand, arguments, low, high, 8 * step)
    span, active = high - low, np.flatnonzero((peak > -np.inf) & (low < high))

    log_integrals = np.full(edges[1:].shape, -np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_integrals[panels, rows] = log_scales = (peak + np.log(span))[:, 0]
        importance = np.exp(log_scales - log_integrals.max(axis=0)[rows])

    def compute_terms(first: float, spacing: float) -> Floats:
        fractions, log_weights = _build_rule(first, spacing)
        log_values = integrand(arguments[active], low[active] + span[active] * fractions)
        return np.exp(np.minimum(log_values - peak[active] + log_weights, 600))

    # Only a singularity at the lower endpoint needs nodes below -3.25.
    is_singular = (
        not is_bounded
        and (integrand(arguments[active], (low + span * 1e-25)[active]) > peak[active] + 5).any()
    )
    first_node, sums = -6.0 if is_singular else -3.25, np.zeros(len(rows))
    terms = compute_terms(first_node, step)
    sums[active], midpoint_terms = 2 * step * terms[:, ::2].sum(axis=1), terms[:, 1::2]
    while True:
        midpoint_sums = 2 * step * midpoint_terms.sum(axis=1)
        rounding = 1e-7 * np.abs(peak[active, 0])  # The relative precision in far tails.
        errors = np.abs(midpoint_sums - sums[active]) * importance[active]
        converged = errors <= (1e-5 + rounding) * midpoint_sums
        sums[active] = (sums[active] + midpoint_sums) / 2
        if not len(active := active[~converged & (rounding < 0.1)]):
            break
        if (step := step / 2) < 1 / 4096:
            raise ConvergenceError("tanh-sinh quadrature did not converge at a step of 1/4096")
        midpoint_terms = compute_terms(first_node + step, 2 * step)
    with np.errstate(divide="ignore"):
        log_integrals[panels, rows] += np.log(sums)
    return np.asarray(np.logaddexp.reduce(log_integrals).reshape(shape))


@cache
def _build_rule(first: float, spacing: float) -> tuple[Floats, Floats]:
    """Build the tanh-sinh nodes in (0, 1) and their log weights, for abscissae from `first`."""
    t = np.arange(first, 3.25, spacing)
    fractions = 1 / (1 + np.exp(-math.pi * np.sinh(t)))
    return fractions, np.log(math.pi * np.cosh(t) * fractions / (1 + np.exp(math.pi * np.sinh(t))))


def _narrow_ranges(
    integrand: Integrand, arguments: Floats | Ints, low: Floats, high: Floats, min_fraction: float
) -> tuple[Floats, Floats, Floats]:
    """Shrink each range until `min_fraction` of it is relevant; also return the rough peak."""
    point_count = 20
    midpoints = (np.arange(point_count) + 0.5) / point_count
    peak, rows = np.empty_like(low), np.arange(len(low))
    for _ in range(100):
        start, span = low[rows], high[rows] - low[rows]
        log_values = integrand(arguments[rows], start + span * midpoints)
        peak[rows] = log_values.max(axis=1, keepdims=True)
        is_relevant = log_values >= peak[rows] - MAX_LOG_DROP
        first = np.maximum(is_relevant.argmax(axis=1) - 0.5, 0)
        last = np.minimum(point_count + 0.5 - is_relevant[:, ::-1].argmax(axis=1), point_count)
        low[rows] = start + span * first[:, None] / point_count
        high[rows] = start + span * last[:, None] / point_count
        if not len(rows := rows[last - first < point_count * min_fraction]):
            break
    return low, high, peak
