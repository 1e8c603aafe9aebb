"""Inversion of possibly discontinuous p-value curves: the outermost value above a level."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hepmodels.frequentist.calculators.empirical.distribution import (
    Ensemble,
    SamplingDistribution,
    compute_standard_errors,
)
from hepmodels.frequentist.statistics import TestStatistic
from hepmodels.numerics.root_finding import find_last_crossings
from hepmodels.results.inference import SIGMAS, Band, Scan
from hepmodels.utils.typing import Floats

Segment = tuple[float, float]


@dataclass(frozen=True)
class EndpointSearch:
    """The search for one endpoint between `origin` and `bound`.

    The bracket extends from `inner` to `outer` times the distance from `origin` to `guess`.
    `sigma` is the edge of the expected band, or None for an observed endpoint.
    """

    statistic: TestStatistic
    level: float
    origin: float
    guess: float
    bound: float
    sigma: int | None = None
    inner: float = 0.75
    outer: float = 1.6

    @property
    def is_upward(self) -> bool:
        return self.bound > self.origin

    def is_bounded_at(self, value: float) -> bool:
        return value >= self.bound if self.is_upward else value <= self.bound

    def scale_guess(self, factor: float) -> float:
        value = self.origin + factor * (self.guess - self.origin)
        return min(value, self.bound) if self.is_upward else max(value, self.bound)

    @property
    def bracket(self) -> Segment:
        nearest = min(
            self.inner, self.inner * abs((self.bound - self.origin) / (self.guess - self.origin))
        )
        ends = self.scale_guess(nearest), self.scale_guess(self.outer)
        return min(ends), max(ends)


def merge_brackets(searches: Sequence[EndpointSearch]) -> list[Segment]:
    """Return the brackets of `searches`, merging those that overlap or nearly overlap."""
    segments: list[Segment] = []
    for low, high in sorted(search.bracket for search in searches):
        if segments and low - segments[-1][1] < max(high - low, segments[-1][1] - segments[-1][0]):
            segments[-1] = segments[-1][0], max(high, segments[-1][1])
        else:
            segments.append((low, high))
    return segments


class Inversion:
    """The p-value curves of `searches`, on a grid of `point_count` values per segment."""

    def __init__(
        self, ensemble: Ensemble, searches: Sequence[EndpointSearch], point_count: int
    ) -> None:
        self.ensemble, self.point_count = ensemble, point_count
        self.observed = [search for search in searches if search.sigma is None]
        self.edges = {search.sigma: search for search in searches if search.sigma is not None}
        self.grids = {
            (low, high): SamplingDistribution(ensemble, _build_grid(low, high, point_count))
            for low, high in merge_brackets(searches)
        }

    def widen_bracket(self, search: EndpointSearch) -> EndpointSearch:
        """Return `search`, with a wider bracket unless it already contains the endpoint."""
        values, pvalues = self._compute_curve(search)
        accepted = np.flatnonzero(pvalues > search.level)
        margin = 0 if self.ensemble.groups is None else len(values) // 16
        grid_factor = abs((values[-1] - search.origin) / (search.guess - search.origin))
        at_end = len(accepted) and accepted[-1] >= len(values) - 1 - margin
        if at_end and not search.is_bounded_at(values[-1]):
            return replace(search, outer=2 * max(grid_factor, search.outer))
        if (not len(accepted) or accepted[-1] < margin) and values[0] != search.origin:
            return replace(search, inner=search.inner / 2 if search.inner > 0.2 else 0.0)
        return search

    def find_endpoint(self, search: EndpointSearch, refinement_count: int) -> float | None:
        """Find the endpoint, or None if no value is accepted. Each refinement is 8 times finer."""
        values, pvalues = self._compute_curve(search)
        if not (pvalues > search.level).any():
            return None
        if search.sigma is None and refinement_count:
            values, pvalues = self._refine_discontinuities(search, values, pvalues)
        for _ in range(refinement_count):
            last = np.flatnonzero(pvalues > search.level)[-1]
            if last == len(values) - 1:
                break
            fine_values = np.linspace(values[last], values[last + 1], 9)
            new_pvalues = SamplingDistribution(self.ensemble, fine_values[1:-1]).compute_pvalues(
                search.statistic, search.sigma
            )
            values, pvalues = (
                fine_values,
                np.array([pvalues[last], *new_pvalues, pvalues[last + 1]]),
            )
        return float(_find_last_roots(values, pvalues[None], search.level)[0])

    def find_excluded_values(self, search: EndpointSearch) -> Floats:
        """Return the values inside the accepted range whose p-value is below half the level."""
        values, pvalues = self._compute_curve(search)
        accepted = np.flatnonzero(pvalues > search.level)
        interior = slice(accepted[0], accepted[-1]) if len(accepted) else slice(0)
        return values[interior][pvalues[interior] < search.level / 2]

    def estimate_error(self, search: EndpointSearch) -> float:
        """Estimate the Monte Carlo error of the endpoint."""
        if self.ensemble.groups is None:
            return 0.0
        values, samples = self._order_from_origin(
            search, self._get_distribution(search).resample_pvalues(search.statistic)
        )
        error = float(_find_last_roots(values, samples, search.level).std(ddof=1))
        # With 0 observed events all tail weights are equal, and the deviation is rounding error.
        return error if error > 1e-10 * abs(values[-1]) else 0.0

    def compute_band(self, refinement_count: int) -> Band:
        band = dict.fromkeys(SIGMAS, math.inf)
        for sigma, search in self.edges.items():
            endpoint = self.find_endpoint(search, refinement_count)
            if endpoint is None or not search.is_bounded_at(endpoint):
                band[sigma] = search.origin if endpoint is None else endpoint
        # Discontinuous curves can put adjacent quantiles out of order.
        return dict(zip(SIGMAS, sorted(band.values()), strict=True))

    @cached_property
    def band_errors(self) -> Band | None:
        if not self.edges:
            return None
        replicate, bands = copy(self), []
        for grids in zip(
            *(distribution.iterate_replicates() for distribution in self.grids.values()),
            strict=True,
        ):
            replicate.grids = dict(zip(self.grids, grids, strict=True))
            bands.append(replicate.compute_band(refinement_count=0))
        return compute_standard_errors(bands)

    def build_scan(self) -> Scan:
        """Build a scan over all grids, with the smallest p-value among the observed statistics."""
        grids, observed, statistic = self.grids.values(), self.observed, self.observed[-1].statistic
        curves = [
            np.concatenate([grid.compute_pvalues(search.statistic) for grid in grids])
            for search in observed
        ]
        expected = {
            sigma: np.concatenate([grid.compute_pvalues(statistic, sigma) for grid in grids])
            for sigma in (SIGMAS if self.edges else ())
        }
        values = np.concatenate([grid.values for grid in grids])
        return Scan(
            "cls" if statistic.is_cls else "p-value",
            values,
            np.min(curves, axis=0),
            expected or None,
        )

    def _refine_discontinuities(
        self, search: EndpointSearch, values: Floats, pvalues: Floats
    ) -> tuple[Floats, Floats]:
        """Refine the grid after the last accepted value, to detect narrow accepted ranges."""
        last = np.flatnonzero(pvalues > search.level)[-1]
        last_near_level = np.flatnonzero(pvalues > 0.7 * search.level)[-1]
        stop = min(last_near_level + 1, last + 12, len(values) - 1)
        if stop == last or self.ensemble.groups is not None:
            return values, pvalues
        fine_values = np.linspace(values[last], values[stop], self.point_count)
        new_pvalues = SamplingDistribution(self.ensemble, fine_values[1:-1]).compute_pvalues(
            search.statistic
        )
        return fine_values, np.array([pvalues[last], *new_pvalues, pvalues[stop]])

    def _get_distribution(self, search: EndpointSearch) -> SamplingDistribution:
        low, high = search.bracket
        return next(
            distribution
            for segment, distribution in self.grids.items()
            if segment[0] <= low <= high <= segment[1]
        )

    def _compute_curve(self, search: EndpointSearch) -> tuple[Floats, Floats]:
        return self._order_from_origin(
            search, self._get_distribution(search).compute_pvalues(search.statistic, search.sigma)
        )

    def _order_from_origin(self, search: EndpointSearch, pvalues: Floats) -> tuple[Floats, Floats]:
        """Return the grid values and `pvalues`, ordered by distance from the search's origin."""
        values = self._get_distribution(search).values
        order = (
            np.flatnonzero(values >= search.origin)
            if search.is_upward
            else np.flatnonzero(values <= search.origin)[::-1]
        )
        return values[order], pvalues[..., order]


def _build_grid(low: float, high: float, point_count: int) -> Floats:
    """Build a grid that is denser at small positive values, for more uniform relative steps."""
    if low < 0:
        return np.linspace(low, high, point_count)
    grid: Floats = np.linspace(math.sqrt(low), math.sqrt(high), point_count) ** 2
    grid[0], grid[-1] = low, high
    return grid


def _find_last_roots(values: Floats, pvalues: Floats, level: float) -> Floats:
    """Find the last downward crossing of `level` in each row, by linear interpolation of ln p."""
    return find_last_crossings(values, np.log(np.maximum(pvalues, 1e-300) / level))
