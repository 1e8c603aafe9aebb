"""Exact closed forms for a single bin. The public functions return None for other models."""

import math

import numpy as np
from scipy.special import ndtr

from hepmodels import onebin
from hepmodels.frequentist.calculators.base import Calculator, Endpoints, InversionRequest, PValue
from hepmodels.frequentist.calculators.pvalue_curves import to_pvalue
from hepmodels.frequentist.calculators.single_bin.count_tails import (
    CountCurve,
    compute_median_count,
)
from hepmodels.frequentist.statistics import CLS, LOWER_TAIL, UNIFIED, UPPER_TAIL, TestStatistic
from hepmodels.inference.context import InferenceContext
from hepmodels.model.single_bin import SingleBinForm
from hepmodels.numerics.special import compute_log_lower_tail
from hepmodels.onebin import bayesian_upper_limit
from hepmodels.onebin.expected_limits import compute_poisson_quantile
from hepmodels.results.inference import SCAN_POINT_COUNT, SIGMAS, Scan
from hepmodels.results.notes import Note

BINOMIAL_LABEL = "exact-binomial"


class _PoissonCurve(CountCurve):
    def __init__(self, one_bin: SingleBinForm) -> None:
        n, b = compute_median_count(one_bin), one_bin.known_background
        super().__init__(
            one_bin,
            lambda mu: onebin.z_poisson(n, mu + b),
            lambda mu: onebin.z_poisson(n + 1, mu + b),
            min_events=-b,
        )
        self._n, self._b = n, b

    def find_lower_endpoint(self, tail: float) -> float:
        return self._to_endpoint(float(onebin.classical_lower_limit(self._n, self._b, cl=1 - tail)))

    def find_upper_endpoint(self, tail: float) -> float:
        return self._to_endpoint(float(onebin.classical_upper_limit(self._n, self._b, cl=1 - tail)))

    def _to_endpoint(self, events: float) -> float:
        value = events / self._signal
        return -math.inf if value < self.lower else math.inf if value > self.upper else value


def compute_pvalue(
    context: InferenceContext, statistic: TestStatistic, value: float
) -> PValue | None:
    """Compute a Poisson tail for a known background, or Z_Bi for on/off counts and `value` = 0."""
    one_bin = context.closed_form_bin
    if one_bin and one_bin.is_known_background and statistic in (LOWER_TAIL, UPPER_TAIL):
        return _PoissonCurve(one_bin).compute_pvalue("exact", statistic, value)
    if one_bin and statistic == UPPER_TAIL and value == 0 and (off := one_bin.as_on_off()):
        z = float(onebin.z_binomial(compute_median_count(one_bin), off[0], tau=off[1]))
        note = Note("conditional_test", "Z_Bi: the binomial tail, conditional on the total count")
        return to_pvalue(BINOMIAL_LABEL, z, (note,))
    return None


def find_endpoints(
    calculator: Calculator, context: InferenceContext, request: InversionRequest
) -> Endpoints | None:
    """Find the endpoints for a single count with a known background."""
    one_bin, statistic = context.closed_form_bin, request.statistic
    if not (one_bin and one_bin.is_known_background):
        return None
    if statistic in (LOWER_TAIL, UPPER_TAIL):
        return _PoissonCurve(one_bin).find_endpoints(calculator, request)
    if statistic == CLS and one_bin.poi.lower <= 0:
        return _find_cls_limit(calculator, one_bin, request.cl, request.with_band)
    # An upper bound on the POI changes the ordering of the outcomes.
    if statistic == UNIFIED and one_bin.poi.upper == math.inf:
        return _find_unified_interval(calculator, one_bin, request.cl)
    return None


def _find_unified_interval(calculator: Calculator, one_bin: SingleBinForm, cl: float) -> Endpoints:
    """Find the interval in the convention of the 1998 tables."""
    lower_bound = max(one_bin.poi.lower, -one_bin.known_background / one_bin.signal)
    n = compute_median_count(one_bin)
    b = max(one_bin.known_background + lower_bound * one_bin.signal, 0.0)
    events = onebin.feldman_cousins(n, b, cl=cl)
    raw = onebin.feldman_cousins(n, b, cl=cl, monotone=False).upper
    lower, upper, raw_upper, estimate = (
        lower_bound + float(x) / one_bin.signal
        for x in (events.lower, events.upper, raw, max(n - b, 0))
    )
    note = Note(
        "endpoint_raised",
        "as in the 1998 tables, the upper endpoint is raised so that it never increases with the "
        f"background; the raw construction gives {raw_upper:.4g}",
    )
    notes = (note,) * (upper > raw_upper)
    return Endpoints(calculator, {-1: lower, +1: upper}, estimate, notes=notes)


def _find_cls_limit(
    calculator: Calculator, one_bin: SingleBinForm, cl: float, expected: bool
) -> Endpoints:
    """Solve P(N <= n | s + b) / P(N <= n | b) = 1 - `cl`: q-tilde orders outcomes by count."""
    quantiles = [
        compute_poisson_quantile(one_bin.known_background, level)
        for level in ndtr(SIGMAS)
        if expected
    ]
    counts = np.array([compute_median_count(one_bin), *quantiles])
    # CLs equals the posterior tail probability under a flat prior.
    limits = bayesian_upper_limit(counts, one_bin.known_background, cl=cl) / one_bin.signal
    observed, *band = np.where(limits > one_bin.poi.upper, np.inf, limits).tolist()
    if observed == math.inf:
        return Endpoints(calculator, {+1: observed})
    values = np.linspace(0, min(1.1 * limits.max(), one_bin.poi.upper), SCAN_POINT_COUNT)
    log_tails = compute_log_lower_tail(
        *np.broadcast_arrays(
            counts[:, None] + 1, one_bin.known_background + one_bin.signal * values
        )
    )
    observed_cls, *expected_cls = np.exp(log_tails - log_tails[:, :1])
    curves = dict(zip(SIGMAS, expected_cls, strict=True)) if expected else None
    return Endpoints(
        calculator,
        {+1: observed},
        band=dict(zip(SIGMAS, band, strict=True)) if expected else None,
        build_scan=lambda: Scan("cls", values, observed_cls, curves),
    )
