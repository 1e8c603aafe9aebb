"""The POI ranges to search, and the hypotheses that the outcomes must represent."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from hepmodels.errors import ConvergenceError
from hepmodels.fitting.global_search.scan_grid import get_scan_grids
from hepmodels.fitting.local import find_local_minima, find_yield_constraints, fix_parameters
from hepmodels.fitting.profile import Profile
from hepmodels.frequentist.calculators.asymptotic_cls import find_observed_cls_limit
from hepmodels.frequentist.calculators.base import InversionRequest
from hepmodels.frequentist.calculators.empirical.inversion import (
    EndpointSearch,
    Segment,
    merge_brackets,
)
from hepmodels.frequentist.statistics import TestStatistic
from hepmodels.inference.context import InferenceContext
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.results.inference import SIGMAS
from hepmodels.utils.typing import Floats

WIDE_BRACKET_FACTOR = 2.5
"""If a bracket's `outer` factor exceeds this, its ends require additional proposal components."""
PLATEAU_DISTANCE = 1e3
"""A value at this many conditional errors from the best fit represents an infinite POI."""
MAX_DRIFT, MAX_ADDED_HYPOTHESES = 6.0, 40
"""The band gets additional proposal components if its hypotheses drift by more sigmas than this."""


@dataclass(frozen=True)
class SamplingDesign:
    """Hypotheses to sample. Outcomes are fitted within `bounds`, at nodes spanning `segments`.

    Attributes
    ----------
    mixture
        The means of the proposal components, which are used in turn. A tail is sampled best from
        its point nearest to the hypothesis, which is the best fit. The tested hypotheses are
        included to bound the importance weights.
    stratification_means
        Two means whose likelihood ratio orders outcomes approximately as the statistic does.
    values
        The POI values of the tested hypotheses in `mixture`.
    attempt
        The number of previous designs, which selects an independent random stream.
    """

    context: InferenceContext
    profile: Profile
    bounds: ParameterBounds
    segments: list[Segment]
    mixture: Floats
    stratification_means: Floats
    values: list[float]
    attempt: int = 0

    @classmethod
    def from_tested_value(
        cls,
        context: InferenceContext,
        profile: Profile,
        bounds: ParameterBounds,
        value: float,
        *,
        is_cls: bool,
    ) -> SamplingDesign:
        values = [value, *[0.0, 0.0, value / 2] * is_cls]
        means = (
            _compute_means(context, profile, values)
            + _compute_best_fit_means(context, profile, is_cls) * 2
        )
        stratification_means = _compute_means(
            context, profile, [value, 0.0 if is_cls else profile.estimate]
        )
        return cls(
            context,
            profile,
            bounds,
            [(value, value)],
            np.array(means),
            np.array(stratification_means),
            values,
        )

    @classmethod
    def from_searches(
        cls,
        context: InferenceContext,
        profile: Profile,
        bounds: ParameterBounds,
        searches: Sequence[EndpointSearch],
        attempt: int,
    ) -> SamplingDesign:
        with_band = any(search.sigma is not None for search in searches)
        is_cls = searches[0].statistic.is_cls
        guesses = [search.scale_guess(1) for search in searches if search.sigma is None]
        values = [
            sum(search.bracket) / 2 for search in searches if search.sigma in (None, -2, 0, 2)
        ]
        for wide in (
            search
            for search in searches
            if search.sigma is None and search.outer > WIDE_BRACKET_FACTOR
        ):
            values += [wide.scale_guess(1), wide.scale_guess(0.9 * wide.outer)]
        values += [0.0] * (3 if with_band else is_cls)
        means = _compute_means(context, profile, values) + _compute_best_fit_means(
            context, profile, is_cls
        ) * (1 + is_cls)
        if with_band:
            means += _compute_drifted_means(context, profile, searches)
        if not is_cls:
            ends = guesses + [search.bound for search in searches if search.bound in search.bracket]
            means += _compute_means(context, profile, ends)
            values += ends
        stratification_means = np.array(
            _compute_means(context, profile, [searches[0].origin, *guesses][-2:])
        )
        segments = merge_brackets(searches)
        return cls(
            context,
            profile,
            bounds,
            segments,
            np.array(means),
            stratification_means,
            values,
            attempt,
        )

    def span_hypotheses(self) -> tuple[list[Floats], Floats]:
        """Return fits across the segments, and means that span all tested hypotheses."""
        values = np.unique([np.linspace(low, high, 5) for low, high in self.segments]).tolist()
        points = [self.profile.fit_at(value).theta for value in values]
        means = [*self.mixture, *_compute_means(self.context, self.profile, values)]
        return [self.profile.best.theta, *points], np.unique(means, axis=0)


def _compute_means(
    context: InferenceContext, profile: Profile, values: list[float]
) -> list[Floats]:
    return [
        context.likelihood.compute_means(context.fit_generating_parameters(profile, value))
        for value in values
    ]


def _compute_drifted_means(
    context: InferenceContext, profile: Profile, searches: Sequence[EndpointSearch]
) -> list[Floats]:
    """Return additional proposal means for the band, if background-only toys miss its tails.

    The tail of a tested hypothesis is sampled best from the nearest background-only point. In a
    linear model that is the background fit. After a large excess the nuisance parameters are pulled
    differently at each tested value, and the nearest point drifts by many standard deviations.
    """
    likelihood, bounds = context.likelihood, fix_parameters(profile.bounds, profile.index)
    ends = [end for search in searches if search.sigma is not None for end in search.bracket]
    if not ends or context.background_fit.deviance == math.inf:
        return []

    def compute_pair(value: float) -> Floats:
        """Compute the means of the hypothesis `value`, and of the nearest background-only point."""
        theta = profile.fit_at(value).theta
        data = likelihood.build_asimov_data(theta)
        nearest = find_local_minima(likelihood, data, context.background_fit.theta, bounds)
        return np.array([data, likelihood.compute_means(nearest.theta[0])])

    background = likelihood.compute_means(context.background_fit.theta)
    pair = likelihood.stabilize_variances(np.array([background, compute_pair(max(ends))[1]]))
    if not MAX_DRIFT < (drift := np.linalg.norm(pair[1] - pair[0])) < math.inf:
        return []
    count = min(math.ceil(4 * drift / MAX_DRIFT), MAX_ADDED_HYPOTHESES)
    values = min(ends) + (max(ends) - min(ends)) * np.linspace(0, 1, count) ** 1.5
    return [*np.concatenate([*map(compute_pair, values.tolist())]), *[background] * (count // 2)]


def _compute_best_fit_means(
    context: InferenceContext, profile: Profile, allow_negative_poi: bool
) -> list[Floats]:
    """Return means close to the data. For CLs, the POI may be below its lower bound."""
    if context.asimov_means is not None:
        return [context.asimov_means]
    likelihood = context.likelihood
    best = context.unbounded_profile.best if allow_negative_poi else profile.best
    mean = likelihood.compute_means(best.theta)
    yields = mean[: likelihood.bin_count]
    if allow_negative_poi and find_yield_constraints(likelihood, best.theta)[0].any():
        # An active yield constraint stopped the fit, but the data of other bins may be lower.
        yields[:] = np.minimum(yields, likelihood.data[: likelihood.bin_count]).clip(0)
    return [mean]


def _to_sigmas(statistic: TestStatistic, level: float) -> float:
    return abs(statistic.compute_critical_root(level))


def _find_value_at_sigmas(profile: Profile, sigmas: float, direction: int) -> float:
    """Find the POI at `sigmas` from the best fit; else the finite bound, or else the estimate."""
    endpoint = profile.find_endpoint(sigmas, direction)
    bound = profile.upper if direction > 0 else profile.lower
    return endpoint if endpoint is not None else bound if math.isfinite(bound) else profile.estimate


def build_observed_search(
    context: InferenceContext,
    profile: Profile,
    request: InversionRequest,
    direction: int,
    is_other_side_open: bool,
) -> EndpointSearch | None:
    """Build the search above (+1) or below (-1) the best fit; None if that is at the bound."""
    statistic, level = request.statistics[direction], request.level
    lower, upper = context.parameter.lower, context.parameter.upper
    origin, bound = min(max(profile.estimate, lower), upper), upper if direction > 0 else lower
    if origin == bound:
        return None
    # At a high level, a one-sided endpoint may be on the other side of the best fit.
    if level > 0.3 and not (statistic.is_cls or statistic.is_two_sided):
        origin = _find_value_at_sigmas(
            context.bounded_profile, 1.5 + float(ndtri(level)), -direction
        )
    elif is_other_side_open:  # The best fit may be arbitrarily far out on the plateau.
        sigmas = _to_sigmas(statistic, level) / 3
        origin = _find_value_at_sigmas(context.bounded_profile, sigmas, direction)
        if origin == bound:
            raise context.build_no_limit_error()
    if statistic.is_cls:
        guess = find_observed_cls_limit(context, 1 - level)
    else:
        guess = context.bounded_profile.find_endpoint(
            max(_to_sigmas(statistic, level), 0.3), direction
        )
    if guess is None and math.isinf(bound) and len(request.statistics) == 2:
        # The plateau is excluded, although the asymptotic formulae accept it.
        guess = context.bounded_profile.find_endpoint(_to_sigmas(statistic, level) / 2, direction)
    if guess is None and math.isinf(bound):
        raise context.build_no_limit_error()
    search = EndpointSearch(statistic, level, origin, bound if guess is None else guess, bound)
    if (farthest := _find_safely_excluded_value(context, search, direction)) is None:
        return search
    return replace(search, outer=max(search.outer, (farthest - origin) / (search.guess - origin)))


def find_plateau_value(
    context: InferenceContext, statistic: TestStatistic, level: float, direction: int
) -> float | None:
    """Return a distant POI value if the profile stays near or below `level` out to infinity."""
    profile = context.bounded_profile
    if math.isfinite(profile.upper if direction > 0 else profile.lower):
        return None
    with suppress(ConvergenceError):  # The search for the endpoint reports a failure that matters.
        if profile.find_endpoint(1.5 * max(_to_sigmas(statistic, level), 0.3), direction) is None:
            scale = max(profile.conditional_error, abs(profile.estimate))
            return profile.estimate + direction * PLATEAU_DISTANCE * scale
    return None


def _find_safely_excluded_value(
    context: InferenceContext, search: EndpointSearch, direction: int
) -> float | None:
    """Find a POI value that the asymptotic formulae exclude by a wide margin, or return None.

    Before that value, a flat range or a local minimum may have a true p-value above the level.
    """
    sigmas = _to_sigmas(search.statistic, search.level)
    if context.poi_index in get_scan_grids(context.likelihood):
        return context.bounded_profile.find_endpoint(sigmas + 1, direction)
    with suppress(ConvergenceError):  # A failed fit this far from the best fit is not fatal.
        if search.statistic.is_cls:
            return find_observed_cls_limit(context, 1 - search.level / 10)
        return context.bounded_profile.find_endpoint(1.5 * sigmas, direction)
    return None


def restrict_to_nonnegative_yields(
    context: InferenceContext, profile: Profile, search: EndpointSearch
) -> EndpointSearch:
    """Return `search` bounded where a yield reaches 0, if that point is in its bracket."""
    inside, outside = search.origin, search.scale_guess(search.outer)
    if not context.has_negative_yield(profile.fit_at(outside)):
        return search
    for _ in range(14):
        middle = (inside + outside) / 2
        is_feasible = profile.fit_at(middle).deviance < math.inf
        inside, outside = (middle, outside) if is_feasible else (inside, middle)
    return replace(search, bound=inside)


def build_band_searches(
    context: InferenceContext, statistic: TestStatistic, level: float
) -> list[EndpointSearch]:
    """Build the searches for the band edges that are asymptotically finite."""
    origin = (
        0.0 if statistic.is_cls else _find_value_at_sigmas(context.bounded_asimov_profile, 3.0, -1)
    )
    searches = []
    for sigma in SIGMAS:
        root = (
            sigma - ndtri(level * ndtr(sigma))
            if statistic.is_cls
            else sigma + _to_sigmas(statistic, level)
        )
        upper = context.parameter.upper
        if (
            guess := context.asimov_profile.find_endpoint(max(float(root), 0.6), +1) or upper
        ) < math.inf:
            searches.append(
                EndpointSearch(statistic, level, origin, guess, upper, sigma, outer=1.35)
            )
    return searches
