"""Weighted ensembles of fitted outcomes, and their tail probabilities."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from hepmodels.fitting.profile import Profile
from hepmodels.frequentist.calculators.empirical.statistic_splines import (
    StatisticSplines,
)
from hepmodels.frequentist.statistics import LOWER_TAIL, TestStatistic
from hepmodels.numerics.interpolation import interpolate_hermite
from hepmodels.results.inference import SIGMAS, Band, Distribution
from hepmodels.results.notes import Note
from hepmodels.simulation.sample_space import SampleSpace
from hepmodels.simulation.stratification import compute_replicate_weights
from hepmodels.utils.typing import Floats, Ints, Mask

BAND_REPLICATE_COUNT = 16


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Outcomes with their weights and fits.

    Attributes
    ----------
    log_reference_weight
        Added to the log ratios of `space`, gives each outcome's log probability.
    groups
        Each toy's resampling group; None for enumerated outcomes, which have no Monte Carlo error.
    failure_count
        The number of outcomes omitted because their fits failed.
    tie_tolerance
        Statistics that differ by less are considered equal.
    asimov_means
        For Asimov counts, the means whose median outcome replaces the observed data.
    """

    profile: Profile
    space: SampleSpace
    nodes: Floats
    outcomes: Floats
    log_reference_weight: Floats
    splines: StatisticSplines
    groups: Ints | None
    failure_count: int
    tie_tolerance: float
    asimov_means: Floats | None
    notes: tuple[Note, ...] = ()

    def compute_log_weights(self, values: Floats) -> Floats:
        """Compute each outcome's log probability at the observed data's fits at `values`."""
        log_ratios = self.space.compute_model_log_ratios(self.outcomes, self._fit_at(values))
        return log_ratios + self.log_reference_weight

    def compute_observed_ratios(self, values: Floats) -> Floats:
        """Compute the observed data's likelihood ratios of `values` to POI = 0, capped at 1."""
        means = self.space.compute_means(self._fit_at(np.append(values, 0.0)))
        log_ratios = self.space.compute_log_ratios(self.profile.data[None], means)
        return np.asarray(np.exp(np.minimum(log_ratios[:-1, 0] - log_ratios[-1, 0], 0.0)))

    def _fit_at(self, values: Floats) -> list[Floats]:
        return [self.profile.fit_at(value).theta for value in values.tolist()]

    def resample_sums(self, terms: Floats) -> Floats:
        """Sum each row of `terms` over the toys; the result has one row per replicate."""
        assert self.groups is not None
        by_group = [np.bincount(self.groups, row, self.replicate_weights.shape[1]) for row in terms]
        return np.asarray(self.replicate_weights @ np.transpose(by_group))

    @cached_property
    def replicate_weights(self) -> Floats:
        assert self.groups is not None
        return compute_replicate_weights(self.groups)

    @cached_property
    def background_weights(self) -> Floats:
        weights: Floats = np.exp(self.compute_log_weights(np.zeros(1)))[0]
        return weights

    @cached_property
    def asimov_weights(self) -> Floats:
        """The probabilities of the outcomes at `asimov_means`, up to a common factor."""
        assert self.asimov_means is not None
        log_ratios = self.space.compute_log_ratios(self.outcomes, self.asimov_means[None])[0]
        log_weights = log_ratios + self.log_reference_weight
        return np.asarray(np.exp(log_weights - log_weights.max()))

    @cached_property
    def splines_with_observed(self) -> StatisticSplines:
        """The splines with the observed data in row 0; equal interpolation preserves ties."""
        return self.splines.prepend_observed(self.profile, self.nodes)


class SamplingDistribution:
    """An ensemble at the POI `values`. Arrays have a row per value and a column per outcome."""

    def __init__(self, ensemble: Ensemble, values: Floats) -> None:
        self.ensemble, self.values = ensemble, values
        splines, nodes = ensemble.splines_with_observed, ensemble.nodes
        identity, zero = np.eye(len(nodes)), np.zeros((len(nodes), len(nodes)))
        value_basis = interpolate_hermite(nodes, identity, zero, values)
        derivative_basis = interpolate_hermite(nodes, zero, identity, values)
        self._t = np.maximum(
            value_basis.T @ splines.statistics.T + derivative_basis.T @ splines.derivatives.T, 0
        )
        self._below = splines.estimate < values[:, None]
        self._statistics: dict[TestStatistic, Floats] = {}
        self.log_weights = ensemble.compute_log_weights(values)
        self.weights, self.background = np.exp(self.log_weights), ensemble.background_weights
        self._substitute_median_outcome()

    def _substitute_median_outcome(self, factors: Floats | float = 1.0) -> None:
        """For Asimov counts, replace the observed statistic by that of the median outcome."""
        if self.ensemble.asimov_means is None:
            return
        order = self._sorted_lower_tail[1]
        cumulative = (self.ensemble.asimov_weights * factors)[order].cumsum(axis=1)
        rows, ranks = np.arange(len(order)), (cumulative < cumulative[:, -1:] / 2).sum(axis=1)
        self._t, self._below, self._statistics = self._t.copy(), self._below.copy(), {}
        for array in self._t, self._below:
            array[:, 0] = array[rows, 1 + order[rows, ranks]]

    def iterate_replicates(self) -> Iterator[SamplingDistribution]:
        """Yield reweighted copies for estimating Monte Carlo errors; none if enumerated."""
        if self.ensemble.groups is None:
            return
        order = self._sorted_lower_tail[1]
        for factors in self.ensemble.replicate_weights[:BAND_REPLICATE_COUNT, self.ensemble.groups]:
            replicate = copy(self)
            replicate.weights = self.weights * factors
            replicate.background = self.background * factors
            replicate._cumulative = replicate.background[order].cumsum(axis=1)
            replicate._substitute_median_outcome(factors)
            yield replicate

    def evaluate_statistic(self, test_statistic: TestStatistic) -> Floats:
        """Evaluate `test_statistic`, with the observed data in column 0."""
        if test_statistic not in self._statistics:
            self._statistics[test_statistic] = self._t * np.where(
                self._below, test_statistic.factor_below, test_statistic.factor_above
            )
        return self._statistics[test_statistic]

    def is_in_tail(self, test_statistic: TestStatistic, sigma: int | None = None) -> Mask:
        """Return a mask of the outcomes at least as extreme as the observed one, ties included.

        With `sigma`, that quantile of the background-only distribution replaces the observation.
        """
        statistic = self.evaluate_statistic(test_statistic)
        threshold = statistic[:, 0]
        if sigma is not None:
            ordered, cumulative = self._sorted_lower_tail[0], self._cumulative
            index = (cumulative < ndtr(sigma) * cumulative[:, -1:]).sum(axis=1)
            signed = ordered[np.arange(len(ordered)), index]
            threshold = signed if test_statistic.factor_above < 0 else np.maximum(signed, 0)
        return statistic[:, 1:] >= threshold[:, None] - self.ensemble.tie_tolerance

    def compute_tails(
        self, test_statistic: TestStatistic, sigma: int | None = None
    ) -> tuple[Floats, Floats]:
        """Compute the tail probability at each value, and its divisor: CLb for CLs, else 1."""
        tail, divisor = self.is_in_tail(test_statistic, sigma), np.ones(len(self.values))
        if test_statistic.is_cls:
            divisor = _normalize_tail(tail @ self.background, self.background.sum())
        tested = np.einsum("ij,ij->i", tail, self.weights)
        return _normalize_tail(tested, self.weights.sum(axis=1)), divisor

    def compute_pvalues(self, test_statistic: TestStatistic, sigma: int | None = None) -> Floats:
        return self._divide_tails(*self.compute_tails(test_statistic, sigma))

    def compute_expected_cls(self, test_statistic: TestStatistic) -> dict[int, float]:
        """Compute the background-only quantiles of CLs at the first value.

        CLs need not be monotonic in q-tilde: the nuisance parameters differ between the hypotheses.
        """
        negated = -self.evaluate_statistic(test_statistic)[0, 1:]
        order = np.argsort(negated)
        last_tied = negated[order].searchsorted(negated + self.ensemble.tie_tolerance, "right") - 1
        background = self.background
        sums = (array[order].cumsum() for array in (self.weights[0], background))
        cls = _compute_tail_ratio(*(_normalize_tail(array[last_tied], array[-1]) for array in sums))
        by_cls = np.argsort(cls)
        cumulative = background[by_cls].cumsum()
        indices = cumulative.searchsorted(ndtr(SIGMAS) * cumulative[-1])
        return dict(zip(SIGMAS, cls[by_cls[indices]].tolist(), strict=True))

    def resample_pvalues(self, test_statistic: TestStatistic) -> Floats:
        """Compute the p-values with one row per replicate, for the Monte Carlo error."""
        if self.ensemble.asimov_means is not None:  # The median outcome has an error too.
            replicates = self.iterate_replicates()
            return np.array([replicate.compute_pvalues(test_statistic) for replicate in replicates])
        tail, resample_sums = self.is_in_tail(test_statistic), self.ensemble.resample_sums
        divisor = np.ones(1)
        if test_statistic.is_cls:
            divisor = _normalize_tail(
                resample_sums(self.background * tail), resample_sums(self.background[None])
            )
        return self._divide_tails(
            _normalize_tail(resample_sums(self.weights * tail), resample_sums(self.weights)),
            divisor,
        )

    def build_histogram(self, test_statistic: TestStatistic) -> Distribution:
        """Histogram the statistic at the first value, with a bin edge at the observed statistic."""
        observed, statistic = np.split(self.evaluate_statistic(test_statistic)[0], [1])
        width = max(0.02, abs(observed.item()) / 1000)
        bins = np.floor((statistic - observed + self.ensemble.tie_tolerance) / width).clip(
            -3000, 3000
        )
        _, first, bin_index = np.unique(bins, return_index=True, return_inverse=True)
        weights = {"null": np.bincount(bin_index, self.weights[0]).astype(float)}
        if test_statistic.is_cls:
            weights["background"] = np.bincount(bin_index, self.background).astype(float)
        levels = np.where(bins[first] == 0, observed, statistic[first])
        return Distribution(
            test_statistic.name, self.values.item(0), observed.item(), levels, weights
        )

    def _divide_tails(self, tail: Floats, divisor: Floats) -> Floats:
        """Compute `tail` / `divisor`; for an empty tail, use the observed likelihood ratio.

        That is the limit of CLs as the tail shrinks to the observed data. It occurs with 0 events
        and a one-sided systematic, where every other auxiliary datum fits better.
        """
        pvalues, empty = _compute_tail_ratio(tail, divisor), tail + divisor == 0
        if empty.any():
            return np.where(empty, self.ensemble.compute_observed_ratios(self.values), pvalues)
        return pvalues

    @cached_property
    def _sorted_lower_tail(self) -> tuple[Floats, Ints]:
        """The signed t in descending order (largest deficit first), and the sorting indices."""
        signed = self.evaluate_statistic(LOWER_TAIL)[:, 1:]
        order = np.argsort(-signed, axis=1)
        return np.take_along_axis(signed, order, axis=1), order

    @cached_property
    def _cumulative(self) -> Floats:
        """The cumulative background-only probability, in the order of `_sorted_lower_tail`."""
        return self.background[self._sorted_lower_tail[1]].cumsum(axis=1)


def compute_standard_errors(bands: list[Band]) -> Band | None:
    """Compute each edge's standard deviation over its finite values; None if `bands` is empty."""
    finite = {sigma: [band[sigma] for band in bands if band[sigma] < np.inf] for sigma in SIGMAS}
    # Edges that do not depend on the toys, as for 0 events, differ only by rounding.
    errors = {
        sigma: float(np.std(edges, ddof=1)) if edges and np.ptp(edges) > 1e-9 * max(edges) else 0.0
        for sigma, edges in finite.items()
    }
    return errors if bands else None


def _normalize_tail(tail: Floats, total: Floats | float) -> Floats:
    """Correct `tail` for the Monte Carlo error of the weight sum `total`, so a full tail is 1."""
    fraction = tail / np.maximum(total, 1e-300)
    return np.asarray(tail + fraction**4 * (1 - total))


def _compute_tail_ratio(tail: Floats, divisor: Floats) -> Floats:
    """Compute `tail` / `divisor`, capped at 1. It is 1 (no exclusion) if `divisor` is 0."""
    return np.where(divisor > 0, np.minimum(tail, divisor) / np.maximum(divisor, 1e-300), 1.0)
