"""P-values from pseudo-experiments, by importance sampling."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hepmodels.errors import ModelError
from hepmodels.fitting.global_search.scan_grid import get_scan_grids
from hepmodels.frequentist.calculators.base import Endpoints, InversionRequest
from hepmodels.frequentist.calculators.empirical.base import EmpiricalCalculator, ErrorEstimator
from hepmodels.frequentist.calculators.empirical.design import SamplingDesign
from hepmodels.frequentist.calculators.empirical.distribution import Ensemble
from hepmodels.frequentist.calculators.empirical.enclosing_interval import find_enclosing_interval
from hepmodels.frequentist.calculators.empirical.statistic_splines import (
    SplineFitter,
    StatisticSplines,
    select_nodes,
)
from hepmodels.frequentist.statistics import UNIFIED
from hepmodels.inference.context import InferenceContext
from hepmodels.results.notes import Note
from hepmodels.simulation.sample_space import TIE_TOLERANCE, SampleSpace
from hepmodels.simulation.stratification import draw_stratified_toys
from hepmodels.simulation.toy_runner import check_toy_failures
from hepmodels.utils.parallel import TaskRunner
from hepmodels.utils.validation import as_positive, check_count

MIN_TOY_COUNT = 100
INITIAL_TOY_COUNT = 400
RELIABLE_TOY_COUNT = 2500
MAX_TOY_COUNT = 2_000_000
MAX_DEFAULT_TOY_COUNT = 100_000
MAX_ARRAY_ELEMENTS = 200_000_000
"""Toys are stored for reweighting; this many elements use 1.6 GB."""
PILOT_TOY_COUNT = 24
FIT_TOLERANCE = 3e-3
"""Tolerance in ln L before the last Newton step; the residual is far below the spline's error."""
INTERPOLATION_ACCURACY = 0.015


@dataclass(frozen=True)
class Toys(EmpiricalCalculator):
    """P-values from toys in the LHC convention, reweighted so that all POI values share them.

    Under each hypothesis, toys are generated at the conditional fit to the observed data. Auxiliary
    data are resampled, and ties count in the tail.

    Parameters
    ----------
    toys
        A fixed number of toys, from 100 to 2,000,000. By default toys are added until `precision`
        is reached.
    precision
        The target relative Monte Carlo error. The default is 1% of a limit or of an interval's
        length, and 3% of a p-value or of CLs (more above 5 sigma).

    Raises
    ------
    ModelError
        If both parameters are given, `toys` is out of range, or `precision` is not in (0, 1).

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.Counting(6, 2, background_error=0.5)
    >>> result = hm.significance(model, hm.Toys(1000), seed=1)
    >>> round(result.z, 1), result.toys
    (2.2, 1000)
    """

    toys: int | None = None
    precision: float | None = None

    label = "toys"
    grid_point_count = 48
    refinement_count = 1

    def __post_init__(self) -> None:
        if self.toys is not None and self.precision is not None:
            raise ModelError("Toys accepts either toys or precision, not both")
        if self.toys is not None:
            check_count("toys", self.toys, MIN_TOY_COUNT, MAX_TOY_COUNT)
        if self.precision is not None and as_positive(self.precision, "precision") >= 1:
            raise ModelError(f"precision must be below 1, such as 0.01, not {self.precision}")

    def find_endpoints(self, context: InferenceContext, request: InversionRequest) -> Endpoints:
        is_multimodal = context.poi_index in get_scan_grids(context.likelihood)
        if not (is_multimodal and request.statistic == UNIFIED):
            return super().find_endpoints(context, request)
        if not request.with_band:
            return self._find_enclosing_interval(context, request)
        with_band = super().find_endpoints(context, request)
        endpoints = self._find_enclosing_interval(context, request)
        return replace(endpoints, band=with_band.band, band_errors=with_band.band_errors)

    def _find_enclosing_interval(
        self, context: InferenceContext, request: InversionRequest
    ) -> Endpoints:
        """Find the unified interval of a multimodal POI, in the same checkpoint as the band."""
        # For a Gaussian, an endpoint's error with n toys is 0.5 / sqrt(n) of the interval's length.
        precision = self.precision or 0.01
        toy_count = self.toys or min(
            max((0.5 / precision) ** 2, 25 / request.level), MAX_DEFAULT_TOY_COUNT
        )
        with self._open_runner(context, request) as runner:
            find_interval = partial(find_enclosing_interval, self, context, request.cl, runner)
            endpoints = find_interval(round(toy_count))
            assert endpoints.values is not None
            length = endpoints.values[+1] - endpoints.values[-1]
            error_ratio = max(endpoints.errors.values()) / (precision * length or 1)
            if self.toys or error_ratio < 1.2:
                return endpoints
            return find_interval(round(toy_count * min(error_ratio**2, 10)))

    def build_space(self, design: SamplingDesign) -> SampleSpace:
        """Build the space that draws the toys for `design`, and weighs them."""
        return SampleSpace(design.context.likelihood, design.mixture)

    def build_ensemble(
        self,
        design: SamplingDesign,
        runner: TaskRunner,
        estimate_error: ErrorEstimator,
        precision: float,
    ) -> Ensemble:
        precision = self.precision or precision
        max_count = MAX_TOY_COUNT if self.toys or self.precision else MAX_DEFAULT_TOY_COUNT
        max_count = min(max_count, MAX_ARRAY_ELEMENTS // len(design.context.likelihood.data))
        if self.toys and self.toys > max_count:
            raise ModelError(f"toys must be at most {max_count:,} for a model of this size")
        sampler = _ToySampler(design, self.build_space(design), runner)
        ensemble = sampler.extend_ensemble(min(self.toys or INITIAL_TOY_COUNT, INITIAL_TOY_COUNT))
        while (error := estimate_error(ensemble)) is not None and sampler.toy_count != self.toys:
            required = _estimate_required_toys(sampler.toy_count, error / precision)
            if not self.toys and required <= sampler.toy_count:
                break
            if sampler.toy_count >= max_count:
                note = Note(
                    "precision_not_reached",
                    f"stopped at {max_count:,} toys, before reaching the requested precision",
                )
                return replace(ensemble, notes=(*ensemble.notes, note))
            required = min(max(1.1 * required, 1.2 * sampler.toy_count), 8 * sampler.toy_count)
            ensemble = sampler.extend_ensemble(self.toys or min(math.ceil(required), max_count))
        return ensemble


def _estimate_required_toys(toy_count: int, error_ratio: float) -> float:
    """Estimate the required toy count if `toy_count` toys give `error_ratio` times the target.

    A small sample can lack the rare toys that dominate the tail, and then both the result and its
    error are too low. Stopping below `RELIABLE_TOY_COUNT` requires a proportionally smaller error.
    """
    required = toy_count * error_ratio**2
    return max(required, math.cbrt(required * RELIABLE_TOY_COUNT**2))


class _ToySampler:
    """Draws and fits toys incrementally. They depend on the seed, but not on the executor."""

    def __init__(self, design: SamplingDesign, space: SampleSpace, runner: TaskRunner) -> None:
        self.design, self.space, self.runner, self.toy_count = design, space, runner, 0
        pilot_toys = self.space.draw_weighted_toys(
            PILOT_TOY_COUNT, design.context.run_options.create_rng(design.attempt)
        )[0]
        nodes = select_nodes(
            design.profile,
            design.bounds,
            design.segments,
            space.get_datasets(pilot_toys),
            INTERPOLATION_ACCURACY,
            FIT_TOLERANCE,
            runner,
        )
        self.fitter = SplineFitter.from_profile(design.profile, design.bounds, nodes, FIT_TOLERANCE)
        self.batches: list[tuple[Any, ...]] = []

    def extend_ensemble(self, total_count: int) -> Ensemble:
        design, new_count = self.design, total_count - self.toy_count
        stream = design.attempt, self.toy_count
        drawn = draw_stratified_toys(
            self.space,
            design.stratification_means,
            new_count,
            stream,
            self.runner,
        )
        datasets = self.space.get_datasets(drawn[0])
        self.batches.append((*drawn, *self.fitter.fit_outcomes(datasets, self.runner)))
        self.toy_count = total_count

        toys, log_reference_weight, groups, *splines = map(
            np.concatenate, zip(*self.batches, strict=True)
        )
        fitted = ~np.isnan(StatisticSplines(*splines).statistics).any(axis=1)
        failure_count = int(total_count - fitted.sum())
        reason = self.fitter.describe_failure(toys[fitted.argmin()]) if failure_count else ""
        notes = check_toy_failures(failure_count, total_count, reason)
        return Ensemble(
            design.profile,
            self.space,
            self.fitter.nodes,
            toys[fitted],
            log_reference_weight[fitted] - math.log(total_count - failure_count),
            StatisticSplines(*(array[fitted] for array in splines)),
            groups[fitted],
            failure_count,
            TIE_TOLERANCE,
            design.context.asimov_means,
            notes=notes,
        )
