"""Sampling and enumeration of an experiment's outcomes (data sets), and their probabilities."""

import math

import numpy as np
from scipy.special import logsumexp

from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.utils.typing import Floats, Mask

MIN_OUTCOME_PROBABILITY = 1e-11
"""An outcome less probable than this under every hypothesis is not enumerated."""
TIE_TOLERANCE = 1e-5
"""Test statistics of toys that differ by less than this count as equal."""
MAX_SHARED_SIGMAS = 3e4
"""Means that span more standard deviations than this do not share a reference.

The rounding error of a log ratio grows as the square of that span.
"""


class SampleSpace:
    """The outcomes of several hypotheses, each a row of `means` in the layout of the data.

    Probabilities are relative to a reference near those means, which preserves their precision at
    large counts. In a column whose means span more than `MAX_SHARED_SIGMAS`, each outcome is its
    own reference.
    """

    def __init__(self, likelihood: Likelihood, means: Floats) -> None:
        self.likelihood, self.means = likelihood, means
        self.reference = means.max(axis=0)
        is_count = likelihood.is_count
        self.reference[is_count] = np.maximum(self.reference[is_count], 1e-3)
        sigma = np.sqrt(likelihood.compute_variances(self.reference))
        self._is_wide = np.ptp(means, axis=0) > MAX_SHARED_SIGMAS * sigma

    def compute_log_ratios(self, outcomes: Floats, means: Floats) -> Floats:
        """Compute ln P(outcome | mean) / P(outcome | reference), with axes (mean, outcome)."""
        reference, is_linear = self.reference, ~self._is_wide
        slope, offset = np.zeros_like(means), np.zeros_like(means)
        for family in self.likelihood.families:
            rows = family.rows
            if linear := family.compute_log_ratio_coefficients(means[:, rows], reference[rows]):
                slope[:, rows], offset[:, rows] = linear
            else:
                is_linear[rows] = False
        columns = np.flatnonzero(~is_linear)
        slope[:, columns] = offset[:, columns] = 0.0
        ratios: Floats = slope @ (outcomes - reference).T + offset.sum(axis=1)[:, None]
        for column in columns.tolist():
            family, datum = self.likelihood.get_family(column), outcomes[:, column]
            mean = means[:, column, None].clip(1e-100 if family.is_count else -np.inf)
            reference_mean = (
                family.estimate_mean(datum) if self._is_wide[column] else reference[column]
            )
            ratios += family.compute_log_probability(datum, mean) - family.compute_log_probability(
                datum, reference_mean
            )
        return ratios

    def compute_means(self, thetas: list[Floats]) -> Floats:
        return np.array([self.likelihood.compute_means(theta) for theta in thetas])

    def compute_model_log_ratios(self, outcomes: Floats, thetas: list[Floats]) -> Floats:
        """Compute the log ratios for the hypotheses that the parameter points `thetas` define."""
        return self.compute_log_ratios(outcomes, self.compute_means(thetas))

    def get_datasets(self, outcomes: Floats) -> Floats:
        """Return the data sets of `outcomes`, without any columns that a subclass appends."""
        return np.ascontiguousarray(outcomes[:, : len(self.reference)])

    def draw_weighted_toys(self, toy_count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draw toys round-robin from the hypotheses, with their log reference weights."""
        toys = self.draw_round_robin(toy_count, rng)
        return toys, self.compute_log_reference_weights(toys, toy_count)

    def draw_round_robin(self, toy_count: int, rng: np.random.Generator) -> Floats:
        return self.likelihood.draw_datasets(
            self.means[np.arange(toy_count) % len(self.means)], rng
        )

    def compute_log_reference_weights(self, toys: Floats, toy_count: int) -> Floats:
        """Compute ln P(toy | reference) / P(toy | mixture) for `toys`.

        The mixture is that of `toy_count` round-robin draws, of which `toys` may be a subset.
        """
        log_ratios = self.compute_proposal_log_ratios(toys)
        counts = np.bincount(np.arange(toy_count) % len(log_ratios), minlength=len(log_ratios))
        log_weights: Floats = -logsumexp(log_ratios, axis=0, b=counts[:, None] / toy_count)
        return log_weights

    def compute_proposal_log_ratios(self, toys: Floats) -> Floats:
        """Compute the log ratios for the components that `draw_round_robin` uses in turn."""
        return self.compute_log_ratios(toys, self.means)

    def enumerate_outcomes(self, varying: Mask, max_outcomes: int) -> tuple[Floats, Floats] | None:
        """Enumerate the outcomes above MIN_OUTCOME_PROBABILITY, with ln P(outcome | reference).

        Only the `varying` counts are enumerated; the others keep their observed values. Returns
        None if there are more than `max_outcomes`, or if a varying datum is continuous.
        """
        if not self.likelihood.is_discrete[varying].all():
            return None
        means = np.maximum(self.means[:, varying], 0)
        if exceeds_outcome_count(means.max(axis=0), max_outcomes):
            return None
        starts = np.maximum(means - 7.5 * np.sqrt(means), 0).min(axis=0).astype(int)
        stops = (means + 7.5 * np.sqrt(means) + 14).max(axis=0).astype(int)
        if (stops - starts).max(initial=0) > 4 * max_outcomes:
            return None
        counts, log_p = np.zeros((1, 0)), np.zeros((1, len(means)))
        log_reference, rows = np.zeros(1), np.flatnonzero(varying).tolist()
        for column, (row, start, stop) in enumerate(zip(rows, starts, stops, strict=True)):
            values = np.arange(start, stop, dtype=float)
            if len(values) * len(counts) > 60 * max_outcomes:
                return None
            all_log_p = self.likelihood.get_family(row).compute_log_probability(
                values[:, None], np.append(means[:, column], self.reference[row])
            )
            column_log_p = all_log_p[:, :-1]
            max_log_p = np.full((len(counts), len(values)), -np.inf)
            for hypothesis in range(len(means)):
                np.maximum(
                    max_log_p,
                    log_p[:, hypothesis, None] + column_log_p[:, hypothesis],
                    out=max_log_p,
                )
            prefix_indices, value_indices = np.nonzero(
                max_log_p > math.log(MIN_OUTCOME_PROBABILITY)
            )
            if len(prefix_indices) > max_outcomes:
                return None
            counts, log_p = (
                np.column_stack([counts[prefix_indices], values[value_indices]]),
                log_p[prefix_indices] + column_log_p[value_indices],
            )
            log_reference = log_reference[prefix_indices] + all_log_p[value_indices, -1]
        outcomes = np.tile(self.likelihood.data, (len(counts), 1))
        outcomes[:, varying] = counts
        return outcomes, log_reference


def exceeds_outcome_count(means: Floats, max_outcomes: int) -> bool:
    """Return whether counts within 3 sigma of `means` have more than `max_outcomes` outcomes."""
    return bool(np.log(np.maximum(36 * means, 1)).sum() > 2 * math.log(max_outcomes))


def find_varying_data(likelihood: Likelihood, points: list[Floats]) -> Mask:
    """Return the mask of the data whose means depend on a free parameter at any of `points`.

    The other data cancel in every likelihood ratio.
    """
    free = ~likelihood.bounds.fixed
    bins = likelihood.find_bins_with_parameters(free)
    for theta in points:
        jacobian = likelihood.compute_derivatives(theta).jacobian
        bins |= jacobian.global_part[:, free[: likelihood.global_parameter_count]].any(axis=1)
    return np.concatenate([bins, free[likelihood.constrained_indices]])
