"""The asymptotic formulae of Cowan, Cranmer, Gross and Vitells, Eur. Phys. J. C 71 (2011) 1554."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from scipy.special import ndtr

from hepmodels.fitting.profile import Profile, find_profile_interval
from hepmodels.frequentist.calculators import asymptotic_cls
from hepmodels.frequentist.calculators.base import (
    Calculator,
    Endpoints,
    InversionRequest,
    PValue,
    truncate_open_range,
)
from hepmodels.frequentist.statistics import CLS, LOWER_TAIL, UNIFIED, UPPER_TAIL, TestStatistic
from hepmodels.inference.context import InferenceContext
from hepmodels.results.inference import SCAN_POINT_COUNT, SIGMAS, Scan
from hepmodels.results.notes import Note

NO_EXCESS_NOTE = Note(
    "no_excess", "there is no excess, and the asymptotic formulae give every deficit Z = 0"
)
DISCONNECTED_NOTE = Note(
    "disconnected_set",
    "the confidence set is disconnected; the interval encloses all its components",
)


@dataclass(frozen=True)
class Asymptotic(Calculator):
    """First-order p-values from the profile likelihood ratio: q0, q_mu, q-tilde and t_mu.

    Cowan, Cranmer, Gross and Vitells, Eur. Phys. J. C 71 (2011) 1554. The formulae require large
    counts and a nearly linear model; `Auto` checks both. This calculator has no parameters, and
    supports significances, `CLs` and `Neyman`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> round(hm.significance(hm.Counting(120, 100), hm.Asymptotic()).z, 2)
    1.94
    """

    label = "asymptotic"
    supported_statistics = CLS, LOWER_TAIL, UPPER_TAIL
    unsupported_reasons: ClassVar = {
        UNIFIED: "at first order and far from a bound it is the 'profile' interval"
    }

    def compute_pvalue(
        self, context: InferenceContext, statistic: TestStatistic, value: float
    ) -> PValue:
        if statistic.is_cls:
            return asymptotic_cls.compute_pvalue(self, context, value)
        context.check_identified(value)
        # q0 is 0 for all deficits, so it requires no fit below the POI's bound.
        is_discovery = statistic == UPPER_TAIL
        profile = context.bounded_profile if is_discovery else statistic.get_profile(context)
        z = statistic.compute_root(profile, value)
        notes = context.build_notes(profile.best, profile.fit_at(value))
        notes += (NO_EXCESS_NOTE,) * (is_discovery and z == 0)
        return PValue(label=self.label, pvalue=float(ndtr(-z)), z=z, notes=notes)

    def find_endpoints(self, context: InferenceContext, request: InversionRequest) -> Endpoints:
        if request.statistic.is_cls:
            return asymptotic_cls.find_limit(self, context, request.cl, request.with_band)
        sigmas = request.statistic.compute_critical_root(request.level)
        if len(request.statistics) == 2:
            return self._find_interval(context, sigmas)
        return self._find_limit(context, request, sigmas)

    def _find_limit(
        self, context: InferenceContext, request: InversionRequest, sigmas: float
    ) -> Endpoints:
        (side,), lower, upper = request.statistics, context.parameter.lower, context.parameter.upper
        profile = request.statistic.get_profile(context)
        limit = profile.find_signed_endpoint(side * sigmas)
        if side * limit >= side * (bound := upper if side > 0 else lower):
            return Endpoints(self, {side: bound})
        band = None
        if request.with_band:
            band = context.bounded_asimov_profile.compute_band([sigmas + n for n in SIGMAS])
        if not lower <= limit <= upper:
            return Endpoints(self, None, band=band, notes=context.build_notes(profile.best))
        notes = context.build_notes(profile.best, profile.fit_at(profile.get_nearest_value(limit)))
        ends = (max(lower, profile.estimate), limit)[::side]
        build_scan = partial(interpolate_scan, profile, ends[0], ends[1], lower)
        return Endpoints(self, {side: limit}, band=band, build_scan=build_scan, notes=notes)

    def _find_interval(self, context: InferenceContext, sigmas: float) -> Endpoints:
        profile = context.bounded_profile
        lower, upper = find_profile_interval(profile, sigmas)
        endpoints = list(filter(math.isfinite, (lower, upper)))
        notes = context.build_notes(
            profile.best, *(profile.fit_at(profile.get_nearest_value(end)) for end in endpoints)
        )
        if profile.lower in endpoints or profile.upper in endpoints:
            message = f"the interval ends on a bound of {context.poi}, where only 'fc' covers"
            notes += (Note("poi_at_bound", message),)
        scan_points = profile.get_scan_points_within(lower, upper)
        if any(UNIFIED.compute_root(profile, point) > sigmas + 1e-3 for point in scan_points):
            notes += (DISCONNECTED_NOTE,)
        build_scan = partial(
            interpolate_scan, profile, *truncate_open_range(lower, upper, profile.estimate)
        )
        return Endpoints(
            self, {-1: lower, +1: upper}, profile.estimate, build_scan=build_scan, notes=notes
        )


def interpolate_scan(
    profile: Profile, lower: float, upper: float, lower_bound: float = -math.inf
) -> Scan:
    """Interpolate t_mu from `lower` to `upper` plus a margin, but not below `lower_bound`."""
    margin = 0.4 * (upper - lower)
    endpoints = max(lower - margin, profile.lower, lower_bound), min(upper + margin, profile.upper)
    scan_points = profile.get_scan_points_within(*endpoints)
    values = np.linspace(*endpoints, max(SCAN_POINT_COUNT, 5 * len(scan_points)))
    for value in sorted(scan_points, key=lambda point: abs(point - profile.estimate)):
        profile.fit_at(value)
    statistic = profile.refine_spline(*endpoints).interpolate(values)
    return Scan("twice_nll", values[statistic < np.inf], statistic[statistic < np.inf])


def fit_scan(context: InferenceContext, values: Sequence[float] | None) -> Scan:
    """Compute t_mu by a fit at each of `values`; the default grid spans 3 sigma on each side."""
    profile = context.bounded_profile
    if values is None:
        lower, upper = find_profile_interval(profile, 3.0)
        context.check_any_excluded(lower, upper)
        endpoints = truncate_open_range(lower, upper, profile.estimate)
        scan_points = profile.get_scan_points_within(*endpoints)
        values = sorted(
            [
                *np.linspace(*endpoints, max(SCAN_POINT_COUNT, 2 * len(scan_points))).tolist(),
                *scan_points,
            ]
        )
    for value in sorted(values, key=lambda value: abs(value - profile.estimate)):
        profile.fit_globally_at(value)
    return Scan(
        "twice_nll",
        np.array(values),
        np.array([profile.compute_signed_root(x) ** 2 for x in values]),
    )
