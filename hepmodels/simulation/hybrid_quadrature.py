"""The prior-averaged distribution of the count of a single bin, by quadrature."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.special import gammaln, ndtri, roots_hermitenorm

from hepmodels.simulation.hybrid_space import HybridSpace
from hepmodels.simulation.sample_space import MIN_OUTCOME_PROBABILITY, SampleSpace
from hepmodels.utils.typing import Floats

HERMITE_ORDERS = 4, 6, 9, 14, 20, 30, 45, 70, 100
SOBOL_NODE_COUNTS = 1024, 2048, 4096, 8192
MAX_COUNT = 500
"""Above this count the steps of a p-value are narrow, and toys converge quickly."""
MAX_OMITTED_PROBABILITY = 1e-7


class QuadratureSpace(SampleSpace):
    """The counts of the bin of `toy_space`, averaged over rows of normal `scores` with `weights`.

    Its log ratios are log probabilities, so the log reference weights are 0.
    """

    def __init__(self, toy_space: HybridSpace, scores: Floats, weights: Floats) -> None:
        super().__init__(toy_space.likelihood, toy_space.means)
        self.toy_space, self.values, self.weights = toy_space, toy_space.to_values(scores), weights

    def compute_probabilities(self, counts: Floats, thetas: list[Floats]) -> Floats:
        """Compute the averaged probabilities of ascending `counts`, with axes (theta, count)."""
        probabilities = np.zeros((len(thetas), len(counts)))
        for row, theta in zip(probabilities, thetas, strict=True):
            yields = self.toy_space.compute_yields(theta, self.values).clip(1e-300)
            probable = counts[counts < yields.max() + 8 * np.sqrt(yields.max()) + 15]
            log_p = probable * np.log(yields) - yields - gammaln(probable + 1)
            row[: len(probable)] = self.weights @ np.exp(log_p)
        return probabilities

    def compute_log_ratios(self, outcomes: Floats, means: Floats) -> Floats:
        family = self.likelihood.get_family(0)
        return family.compute_log_probability(outcomes[:, 0], means[:, :1].clip(1e-300))

    def compute_model_log_ratios(self, outcomes: Floats, thetas: list[Floats]) -> Floats:
        return np.log(self.compute_probabilities(outcomes[:, 0], thetas).clip(1e-300))


def build_quadrature(
    toy_space: HybridSpace, thetas: list[Floats], tolerance: float
) -> tuple[QuadratureSpace, Floats] | None:
    """Build the space of the first rule that has converged at `thetas`, and list its outcomes.

    A rule has converged if no set of counts differs in probability from the previous rule by more
    than `tolerance`. Return None if no rule does, or if counts above `MAX_COUNT` matter.
    """
    counts, previous = np.arange(MAX_COUNT + 1.0), np.array(np.inf)
    for scores, weights in _iterate_rules(len(toy_space.tables)):
        space = QuadratureSpace(toy_space, scores, weights)
        probabilities = space.compute_probabilities(counts, thetas)
        if probabilities.sum(axis=1).min() < 1 - min(tolerance, MAX_OMITTED_PROBABILITY):
            break
        if abs(probabilities - previous).sum(axis=1).max() / 2 < tolerance:
            stop = np.flatnonzero(probabilities.max(axis=0) > MIN_OUTCOME_PROBABILITY)[-1] + 1
            outcomes = np.tile(space.likelihood.data, (stop, 1))
            outcomes[:, 0] = counts[:stop]
            return space, outcomes
        previous = probabilities
    return None


def _iterate_rules(dimension: int) -> Iterator[tuple[Floats, Floats]]:
    """Yield nodes and weights for a standard normal: Gauss-Hermite products, then Sobol points."""
    for order in HERMITE_ORDERS:
        if order**dimension < SOBOL_NODE_COUNTS[0]:
            scores, weights = roots_hermitenorm(order)
            indices = np.array([*product(range(order), repeat=dimension)], dtype=int)
            node_weights = (weights / weights.sum())[indices].prod(axis=1)
            is_kept = node_weights > MIN_OUTCOME_PROBABILITY
            yield scores[indices[is_kept]], node_weights[is_kept]
    from scipy.stats import qmc  # Importing scipy.stats is slow.

    for count in SOBOL_NODE_COUNTS:
        yield ndtri(qmc.Sobol(dimension, rng=count).random(count)), np.full(count, 1 / count)
