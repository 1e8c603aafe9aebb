"""The base class of `Exact` and `Toys`, which computes results from an ensemble of outcomes."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import logsumexp

from hepmodels.errors import ConvergenceError, MethodError
from hepmodels.fitting.profile import Profile
from hepmodels.frequentist.calculators.base import Calculator, Endpoints, InversionRequest, PValue
from hepmodels.frequentist.calculators.empirical.design import (
    SamplingDesign,
    build_band_searches,
    build_observed_search,
    find_plateau_value,
    restrict_to_nonnegative_yields,
)
from hepmodels.frequentist.calculators.empirical.distribution import (
    Ensemble,
    SamplingDistribution,
    compute_standard_errors,
)
from hepmodels.frequentist.calculators.empirical.inversion import EndpointSearch, Inversion
from hepmodels.frequentist.statistics import UPPER_TAIL, TestStatistic
from hepmodels.inference.context import InferenceContext
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.blas_threads import limit_blas_threads
from hepmodels.onebin import z_from_log_p
from hepmodels.results.notes import Note
from hepmodels.simulation.sample_space import TIE_TOLERANCE
from hepmodels.utils.parallel import TaskRunner, open_task_runner

PRECISION = 0.01
MIN_LOG_PVALUE = -690
"""Smaller p-values underflow, and exist only as logarithms."""
MAX_BAND_TOY_COUNT, ORDINARY_COMPONENT_COUNT = 1500, 11
"""The band adds toys up to this count, and as many again per 3 further proposal components."""

ErrorEstimator = Callable[[Ensemble], float | None]
"""Returns the relative Monte Carlo error of the current result, or None to stop sampling."""


@dataclass(frozen=True)
class EmpiricalCalculator(Calculator):
    """A calculator that sums weights over the outcomes that `build_ensemble` provides."""

    grid_point_count: ClassVar[int]
    refinement_count: ClassVar[int]
    uses_checkpoint: ClassVar[bool] = True

    def build_ensemble(
        self,
        design: SamplingDesign,
        runner: TaskRunner,
        estimate_error: ErrorEstimator,
        precision: float,
    ) -> Ensemble:
        """Build the outcomes for `design`. `precision` is the default target relative error."""
        raise NotImplementedError

    def compute_pvalue(
        self, context: InferenceContext, statistic: TestStatistic, value: float
    ) -> PValue:
        if statistic.is_cls:
            return self._compute_cls(context, statistic, value)
        # The median outcome of an Asimov excess may be a deficit.
        is_observed_tail = statistic == UPPER_TAIL and context.asimov_means is None
        min_root = math.sqrt(2 * TIE_TOLERANCE)  # A smaller excess would tie with every deficit.
        if is_observed_tail and context.bounded_profile.compute_signed_root(value) > min_root:
            # Only the ordering of deficits requires fits below the POI's bound.
            profile, bounds = context.bounded_profile, context.bounded_profile.bounds
        else:
            profile, bounds = statistic.get_profile(context), _get_fit_bounds(context, statistic)
        if profile.fit_at(value).deviance == math.inf:
            note = Note("impossible_data", f"the data are impossible at {context.poi} = {value:g}")
            return PValue(label=self.label, pvalue=0.0, z=math.inf, notes=(note,))
        design = SamplingDesign.from_tested_value(context, profile, bounds, value, is_cls=False)
        with self._open_runner(context, statistic, value) as runner:
            ensemble = self.build_ensemble(
                design,
                runner,
                lambda candidate: _compute_log_pvalue(candidate, statistic, value)[1],
                _choose_tail_precision(profile, value),
            )
            log_p, relative_error = _compute_log_pvalue(ensemble, statistic, value)
            return PValue(
                label=self.label,
                pvalue=math.exp(log_p),
                z=float(z_from_log_p(log_p)),
                error=math.exp(log_p) * relative_error,
                **self._build_common_fields(context, ensemble, value, statistic),
            )

    def _compute_cls(
        self, context: InferenceContext, statistic: TestStatistic, value: float
    ) -> PValue:
        def estimate_error(ensemble: Ensemble) -> float:
            if ensemble.groups is None:
                return 0.0
            samples = SamplingDistribution(ensemble, np.array([value])).resample_pvalues(statistic)
            return float(samples.std() / max(samples.mean(), 1e-300))

        profile = statistic.get_profile(context)
        bounds = _get_fit_bounds(context, statistic)
        design = SamplingDesign.from_tested_value(context, profile, bounds, value, is_cls=True)
        with self._open_runner(context, statistic, value) as runner:
            precision = _choose_tail_precision(profile, value)
            ensemble = self.build_ensemble(design, runner, estimate_error, precision)
            distribution = SamplingDistribution(ensemble, np.array([value]))
            cls = distribution.compute_pvalues(statistic).item()
            return PValue(
                label=self.label,
                pvalue=cls,
                clb=min(distribution.compute_tails(statistic)[1].item(), 1.0),
                band=distribution.compute_expected_cls(statistic),
                band_errors=compute_standard_errors(
                    [
                        replicate.compute_expected_cls(statistic)
                        for replicate in distribution.iterate_replicates()
                    ]
                ),
                error=cls * estimate_error(ensemble),
                **self._build_common_fields(context, ensemble, value, statistic),
            )

    def find_endpoints(self, context: InferenceContext, request: InversionRequest) -> Endpoints:
        if (
            request.statistics.get(-1) == UPPER_TAIL
            and context.bounded_profile.estimate == context.parameter.upper
        ):
            raise MethodError(
                f"the best fit is on the upper bound of {context.poi}, beyond which outcomes "
                "cannot be ranked for a central interval; use 'fc'"
            )
        profile, level = request.statistic.get_profile(context), request.level
        open_sides = [side for side in request.statistics if self._is_open(context, request, side)]
        searches = [
            search
            for side in request.statistics
            if side not in open_sides
            and (search := build_observed_search(context, profile, request, side, bool(open_sides)))
        ]
        if not searches:
            raise context.build_no_limit_error()
        if request.with_band:
            searches += build_band_searches(context, request.statistic, level)
        bounds = _get_fit_bounds(context, request.statistic)
        with self._open_runner(context, request) as runner:
            for attempt in range(12):
                searches = [
                    restrict_to_nonnegative_yields(context, profile, search) for search in searches
                ]
                design = SamplingDesign.from_searches(context, profile, bounds, searches, attempt)
                inversion = self._build_inversion(design, searches, runner)
                widened = [inversion.widen_bracket(search) for search in searches]
                if widened == searches:
                    return self._summarize_inversion(context, request, inversion, open_sides)
                searches = widened
        raise context.build_no_limit_error()

    def _is_open(self, context: InferenceContext, request: InversionRequest, side: int) -> bool:
        """Return whether an interval extends to infinity on `side`, by a test on the plateau."""
        if len(request.statistics) == 1:
            return False
        statistic = request.statistics[side]
        if (value := find_plateau_value(context, statistic, request.level, side)) is None:
            return False
        without_checkpoint = copy(context)
        without_checkpoint.run_options = replace(context.run_options, checkpoint=None)
        return self.compute_pvalue(without_checkpoint, statistic, value).pvalue > request.level

    def _build_inversion(
        self, design: SamplingDesign, searches: list[EndpointSearch], runner: TaskRunner
    ) -> Inversion:
        invert = lru_cache(1)(
            partial(Inversion, searches=searches, point_count=self.grid_point_count)
        )
        ensemble = self.build_ensemble(
            design, runner, lambda candidate: _estimate_relative_error(invert(candidate)), PRECISION
        )
        return invert(ensemble)

    def _summarize_inversion(
        self,
        context: InferenceContext,
        request: InversionRequest,
        inversion: Inversion,
        open_sides: list[int],
    ) -> Endpoints:
        parameter = context.parameter
        estimate = min(max(inversion.ensemble.profile.estimate, parameter.lower), parameter.upper)
        # An endpoint is the estimate if that is at the bound, or if no other value is accepted.
        values, errors = dict.fromkeys(request.statistics, estimate), {}
        values |= {side: side * math.inf for side in open_sides}
        for search in inversion.observed:
            side = 1 if search.is_upward else -1
            endpoint = inversion.find_endpoint(search, self.refinement_count)
            values[side] = estimate if endpoint is None else endpoint
            errors[side] = inversion.estimate_error(search)
        # The last search determines the reported distribution, and whether the set is empty.
        is_empty = endpoint is None and not (search.statistic.is_two_sided or open_sides)
        value = search.bracket[0] if endpoint is None else endpoint
        common_fields = self._build_common_fields(
            context, inversion.ensemble, value, search.statistic
        )
        scan = inversion.build_scan()
        for excluded in filter(len, map(inversion.find_excluded_values, inversion.observed)):
            common_fields["notes"] += (
                Note(
                    "non_monotonic_pvalue",
                    f"the p-value is not monotonic: values near {np.median(excluded):.3g} are "
                    "excluded too, and the result is the outermost endpoint",
                ),
            )
        band = inversion.compute_band(self.refinement_count) if inversion.edges else None
        if edges := [edge for edge in (band or {}).values() if edge < math.inf]:
            _check_total_weights(context, SamplingDistribution(inversion.ensemble, np.array(edges)))
        return Endpoints(
            self,
            None if is_empty else values,
            estimate,
            errors,
            band,
            inversion.band_errors,
            lambda: scan,
            **common_fields,
        )

    def _build_common_fields(
        self, context: InferenceContext, ensemble: Ensemble, value: float, statistic: TestStatistic
    ) -> dict[str, Any]:
        """Check the weights at POI = `value`, and build the fields common to all results."""
        distribution = SamplingDistribution(ensemble, np.array([value]))
        _check_total_weights(context, distribution)
        notes = context.build_notes(ensemble.profile.best, ensemble.profile.fit_at(value))
        toy_count = (
            0 if ensemble.groups is None else len(ensemble.outcomes) + ensemble.failure_count
        )
        return {
            "notes": notes + ensemble.notes,
            "toys": toy_count,
            "failed_toys": ensemble.failure_count,
            "distribution": distribution.build_histogram(statistic),
        }

    @contextmanager
    def _open_runner(
        self, context: InferenceContext, *checkpoint_key: object
    ) -> Iterator[TaskRunner]:
        def get_identity() -> object:
            return context.model.digest, self, context.minimizer, checkpoint_key

        run_options = (
            context.run_options
            if self.uses_checkpoint
            else replace(context.run_options, checkpoint=None)
        )
        with (
            limit_blas_threads(),
            open_task_runner(run_options, self.label, get_identity) as runner,
        ):
            yield runner


def _get_fit_bounds(context: InferenceContext, statistic: TestStatistic) -> ParameterBounds:
    """Return the bounds for the fits of outcomes; the observed fit may not need relaxed ones."""
    if statistic.poi_range == "unbounded":
        return context.relaxed_bounds
    return statistic.get_profile(context).bounds


def _check_total_weights(context: InferenceContext, distribution: SamplingDistribution) -> None:
    """Raise a ConvergenceError unless the weights sum to 1 at each tested value."""
    is_enumerated = distribution.ensemble.groups is None
    for value, weights in zip(distribution.values, distribution.weights, strict=True):
        total = weights.sum()
        if abs(total - 1) > (
            1e-6 if is_enumerated else min(6 * np.linalg.norm(weights) + 0.01, 0.5)
        ):
            raise ConvergenceError(
                f"the outcome weights sum to {total:.4g} instead of 1 at "
                f"{context.poi} = {value:.4g}"
            )


def _choose_tail_precision(profile: Profile, value: float) -> float:
    """Return a p-value's default precision; above 5 sigma, it is a fixed fraction of ln p."""
    return min(0.03 * max(profile.compute_statistic(value)[0] / 25, 1), 0.3)


def _estimate_relative_error(inversion: Inversion) -> float | None:
    """Estimate the endpoints' error, relative to the limit or to the interval's length.

    The tolerance is doubled for the band's median, and quadrupled for its outer edges.
    Return None if a bracket must be widened.
    """
    observed = inversion.observed
    if any(
        inversion.widen_bracket(pending) != pending
        for pending in (*observed, *inversion.edges.values())
    ):
        return None
    endpoints = [
        inversion.find_endpoint(search, refinement_count=0) or search.origin for search in observed
    ]
    scale = abs(endpoints[-1] - endpoints[0]) if len(endpoints) > 1 else abs(endpoints[0])
    scale = max(scale, abs(observed[0].guess - observed[0].origin) / 4)
    errors = [inversion.estimate_error(search) / scale for search in observed]
    # An edge at a discontinuity converges slowly, so the band's contribution is capped.
    extra_count = max(len(inversion.ensemble.space.means) - ORDINARY_COMPONENT_COUNT, 0)
    max_toy_count = MAX_BAND_TOY_COUNT * (1 + extra_count / 3)
    if len(inversion.ensemble.outcomes) < max_toy_count and (band := inversion.band_errors):
        for sigma, edge in inversion.edges.items():
            relative_error = band[sigma] / abs(edge.guess - edge.origin)
            errors.append(min(relative_error / (2 + abs(sigma)), 2 * PRECISION))
    return max(errors)


def _compute_log_pvalue(
    ensemble: Ensemble, statistic: TestStatistic, value: float
) -> tuple[float, float]:
    """Compute ln p and its relative error, by summing the smaller tail."""
    distribution = SamplingDistribution(ensemble, np.array([value]))
    tail, log_weights = distribution.is_in_tail(statistic)[0], distribution.log_weights[0]
    if not tail.any():
        raise ConvergenceError("no outcome is as extreme as the data; use more toys")
    log_p = float(logsumexp(log_weights[tail]))
    side, log_scale = (tail, log_p) if log_p < math.log(0.5) else (~tail, 0.0)
    terms = np.exp(np.where(side, log_weights - log_scale, -np.inf))
    if side is not tail:
        log_p = math.log1p(-min(terms.sum(), 0.9))
    if ensemble.groups is None:
        return log_p, 0.0
    if ensemble.asimov_means is not None and log_p > MIN_LOG_PVALUE:
        return log_p, float((distribution.resample_pvalues(statistic) / math.exp(log_p)).std())
    error = ensemble.resample_sums(terms[None]).std()
    return log_p, float(error * math.exp(log_scale - log_p))
