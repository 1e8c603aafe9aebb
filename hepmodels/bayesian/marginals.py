"""The marginal posterior of one parameter, independent of how it was computed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hepmodels.numerics.chebyshev import ChebyshevDistribution
from hepmodels.results.inference import Scan

QuantileFunction = Callable[[Any], Any]


class Marginal:
    """A marginal posterior given by a distribution. Subclasses add Monte Carlo errors.

    `lower` and `upper` are the bounds of the prior's support.
    """

    distribution: ChebyshevDistribution

    def __init__(self, distribution: ChebyshevDistribution, lower: float, upper: float) -> None:
        self.distribution, self.lower, self.upper = distribution, lower, upper

    def compute_cdf(self, x: float) -> float:
        return float(self.distribution.compute_cdf(x))

    def compute_quantile(self, probability: float) -> float:
        return float(self.distribution.compute_quantile(probability))

    def compute_error(self, probability: float) -> float:
        """Compute the Monte Carlo error of the quantile at `probability`."""
        return 0.0

    def find_shortest_interval(self, cl: float) -> tuple[float, float]:
        return self._minimize_length(self.distribution.compute_quantile, cl, 1e-6)

    def compute_shortest_errors(self, cl: float) -> tuple[float, float]:
        return 0.0, 0.0

    def build_scan(self) -> Scan:
        low, high = self.distribution.compute_quantile(np.array([1e-4, 0.999]))
        values = np.linspace(low, high, 200)
        return Scan("density", values, self.distribution.compute_pdf(values))

    @property
    def width(self) -> float:
        """Half the length of the central 68% interval."""
        return (self.compute_quantile(0.84) - self.compute_quantile(0.16)) / 2

    def _minimize_length(
        self, quantile: QuantileFunction, cl: float, resolution: float
    ) -> tuple[float, float]:
        """Find the shortest interval of probability `cl`.

        It is extended to a nearby bound if the tail fraction on that side is below `resolution`.
        """
        low, high = resolution / 10, 1 - resolution / 10
        for _ in range(5):
            fractions = np.linspace(low, high, 41)
            starts, stops = quantile(fractions * (1 - cl) + np.array([[0], [cl]]))
            best_index = int(np.argmin(stops - starts))
            low, high = fractions[max(best_index - 1, 0)], fractions[min(best_index + 1, 40)]
        start, stop = float(starts[best_index]), float(stops[best_index])
        if fractions[best_index] < resolution and start - self.lower < (stop - start) / 10:
            return self.lower, float(quantile(cl))
        if fractions[best_index] > 1 - resolution and self.upper - stop < (stop - start) / 10:
            return float(quantile(1 - cl)), self.upper
        return start, stop
