"""Estimators of a marginal posterior from Markov chains, with Monte Carlo errors."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.special import ndtr, ndtri

from hepmodels.bayesian.marginals import Marginal, QuantileFunction
from hepmodels.bayesian.mcmc.convergence import compute_mcse
from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.model.modifiers import AdditiveStatError, LinearFactor
from hepmodels.numerics.chebyshev import ChebyshevDistribution, Panels
from hepmodels.results.inference import Scan
from hepmodels.utils.typing import Floats

JACKKNIFE_BLOCK_COUNT = 24
KNOT_COUNTS = (13, 25, 49, 97, 193)
RESOLUTION = 0.02
QUADRATURE_ERROR = 3e-4
"""The discretization error of `RaoBlackwellMarginal`, in units of the posterior's width."""

_PANEL_QUANTILES = np.array([0.001, 0.01, 0.1, 0.3, 0.55, 0.75, 0.9, 0.97, 0.999])


class EmpiricalMarginal(Marginal):
    """The empirical distribution of optionally weighted draws with shape (chain, draw)."""

    def __init__(
        self, draws: Floats, lower: float, upper: float, weights: Floats | None = None
    ) -> None:
        self.lower, self.upper, self._draws = lower, upper, draws
        self._weights = np.ones(draws.shape) if weights is None else weights / weights.mean()
        self._order = np.argsort(draws, axis=None)
        self._sorted = draws.ravel()[self._order]
        self._cumulative = self._compute_midpoint_cdf(self._weights)

    def compute_cdf(self, x: float) -> float:
        return float(np.interp(x, self._sorted, self._cumulative))

    def compute_quantile(self, probability: float) -> float:
        return float(np.interp(probability, self._cumulative, self._sorted))

    def compute_error(self, probability: float) -> float:
        is_below = self._draws <= self.compute_quantile(probability)
        mcse = compute_mcse(self._weights * (is_below - probability))
        window = min(4 * mcse, probability / 2, (1 - probability) / 2)
        if not window:
            return math.inf
        quantile_range = self.compute_quantile(probability + window) - self.compute_quantile(
            probability - window
        )
        return mcse * quantile_range / (2 * window)

    def find_shortest_interval(self, cl: float) -> tuple[float, float]:
        return self._minimize_length(self._smooth_quantiles(self._weights), cl, RESOLUTION)

    def compute_shortest_errors(self, cl: float) -> tuple[float, float]:
        def find_jackknife_interval(block: slice) -> tuple[float, float]:
            weights = self._weights.flatten()
            weights[block] = 0.0
            return self._minimize_length(self._smooth_quantiles(weights), cl, RESOLUTION)

        return _compute_jackknife_errors(find_jackknife_interval, self._draws.size)

    def build_scan(self) -> Scan:
        endpoints = self.compute_quantile(1e-4), self.compute_quantile(0.999)
        densities, edges = np.histogram(
            self._draws, 50, endpoints, density=True, weights=self._weights
        )
        return Scan("density", (edges[1:] + edges[:-1]) / 2, densities)

    def _compute_midpoint_cdf(self, weights: Floats) -> Floats:
        ordered = weights.ravel()[self._order]
        return (ordered.cumsum() - ordered / 2) / ordered.sum()

    @cached_property
    def _knot_count(self) -> int:
        """The fewest knots that reproduce the quantiles within noise. Several peaks need more."""
        levels = ndtr(np.linspace(-2.5, 2.5, 101))
        tolerance = 4 * np.sqrt(
            levels * (1 - levels) * np.mean(self._weights**2) / self._order.size
        )
        for knot_count in KNOT_COUNTS:
            quantiles = self._smooth_quantiles(self._weights, knot_count)(levels)
            residuals = np.interp(quantiles, self._sorted, self._cumulative) - levels
            if (np.abs(residuals) < tolerance).all():
                break
        return knot_count

    def _smooth_quantiles(self, weights: Floats, knot_count: int = 0) -> QuantileFunction:
        """Smooth the quantile function, whose noise would determine the shortest interval."""
        sigmas = np.linspace(-4, 4, knot_count or self._knot_count)
        # A cubic spline is smoother, but oscillates next to a gap between two peaks.
        spline = (CubicSpline if len(sigmas) == KNOT_COUNTS[0] else PchipInterpolator)(
            sigmas, np.interp(ndtr(sigmas), self._compute_midpoint_cdf(weights), self._sorted)
        )
        return lambda p: spline(np.clip(ndtri(p), -4, 4)).clip(self.lower, self.upper)


class RaoBlackwellMarginal(Marginal):
    """The mean over draws of the POI's posterior conditional on the nuisance parameters.

    It has a lower variance than the empirical distribution. `densities` has the shape (chain, draw,
    panel, node).
    """

    def __init__(
        self, panels: Panels, densities: NDArray[np.float32], lower: float, upper: float
    ) -> None:
        super().__init__(
            ChebyshevDistribution(panels, densities.mean(axis=(0, 1), dtype=float)), lower, upper
        )
        self._densities = densities

    def compute_error(self, probability: float) -> float:
        value = self.compute_quantile(probability)
        weights = self.distribution.panels.compute_weights_below(value).astype(np.float32)
        mcse = compute_mcse(np.tensordot(self._densities, weights).astype(float))
        return math.hypot(
            mcse / self.distribution.compute_pdf(value), QUADRATURE_ERROR * self.width
        )

    def compute_shortest_errors(self, cl: float) -> tuple[float, float]:
        densities = self._densities.reshape(-1, *self._densities.shape[2:])
        total = densities.sum(axis=0, dtype=float)

        def find_jackknife_interval(block: slice) -> tuple[float, float]:
            remainder = ChebyshevDistribution(
                self.distribution.panels, total - densities[block].sum(axis=0, dtype=float)
            )
            return Marginal(remainder, self.lower, self.upper).find_shortest_interval(cl)

        lower, upper = np.hypot(
            _compute_jackknife_errors(find_jackknife_interval, len(densities)),
            QUADRATURE_ERROR * self.width,
        )
        return float(lower), float(upper)


def _compute_jackknife_errors(
    find_jackknife_interval: Callable[[slice], tuple[float, float]], draw_count: int
) -> tuple[float, float]:
    block_edges = np.linspace(0, draw_count, JACKKNIFE_BLOCK_COUNT + 1).astype(int)
    estimates = [
        find_jackknife_interval(slice(start, stop)) for start, stop in pairwise(block_edges)
    ]
    lower, upper = np.std(estimates, axis=0) * math.sqrt(JACKKNIFE_BLOCK_COUNT - 1)
    return float(lower), float(upper)


def estimate_marginal(posterior: PosteriorModel, values: Floats, yields: Floats) -> Marginal:
    """Estimate the POI's marginal, by Rao-Blackwellisation if the yields are linear in it."""
    index = posterior.names.index(posterior.model.poi)
    prior, draws = posterior.priors[index], values[..., index]
    if _is_linear_in_poi(posterior):
        step, shifted = float(draws.std()), values.copy()
        shifted[..., index] += step
        signal = ((posterior.compute_yields(shifted) - yields) / step).reshape(draws.size, -1)
        background = yields.reshape(signal.shape) - signal * draws.reshape(-1, 1)
        panels = _build_panels(draws, prior.lower, prior.upper)
        log_prior = prior.compute_log_density(panels.x.clip(prior.lower, prior.upper)) + panels.w
        densities = _compute_conditionals(panels, log_prior, posterior.counts, signal, background)
        if densities is not None:
            by_chain = densities.reshape(*draws.shape, *panels.x.shape)
            return RaoBlackwellMarginal(panels, by_chain, prior.lower, prior.upper)
    return EmpiricalMarginal(draws, prior.lower, prior.upper)


def _is_linear_in_poi(posterior: PosteriorModel) -> bool:
    model = posterior.model
    for sample in (sample for channel in model.channels for sample in channel.samples):
        poi_modifiers = [
            modifier for modifier in sample.modifiers if model.poi in modifier.global_names
        ]
        if poi_modifiers and any(
            isinstance(modifier, AdditiveStatError) for modifier in sample.modifiers
        ):
            return False
        if not all(isinstance(modifier, LinearFactor) for modifier in poi_modifiers):
            return False
    return posterior.likelihood.get_index(model.poi) < posterior.likelihood.global_parameter_count


def _build_panels(draws: Floats, lower: float, upper: float) -> Panels:
    origin = lower if lower > -math.inf else draws.min() - 10 * np.ptp(draws)
    w = np.log(np.maximum(np.quantile(draws, _PANEL_QUANTILES) - origin, 1e-100))
    below, above = (
        w[0] - (w[2] - w[0]) * np.array([2, 1]),
        w[-1] + (w[-1] - w[-3]) * np.array([1, 3]),
    )
    edges = np.clip([*below, *w, *above], -700, min(math.log(upper - origin), 700))
    return Panels(origin, np.unique(edges), order=8)


def _compute_conditionals(
    panels: Panels, log_prior: Floats, counts: Floats, signal: Floats, background: Floats
) -> NDArray[np.float32] | None:
    """Compute each draw's conditional density at the nodes; None if they are too coarse."""
    x, fine_weights = panels.x.ravel(), panels.compute_weights_below(math.inf).ravel()
    coarse_weights = np.zeros(panels.x.shape)
    coarse_weights[:, ::2] = Panels(panels.origin, panels.edges, order=4).compute_weights_below(
        math.inf
    )
    densities = np.empty((len(signal), len(x)), np.float32)
    signal_bins = np.flatnonzero(signal.any(axis=0))
    for start in range(0, len(signal), 500):
        rows = slice(start, start + 500)
        log_density = log_prior.ravel() - np.outer(signal[rows].sum(axis=1), x)
        for bin_index in signal_bins:
            mean = background[rows, bin_index, None] + np.outer(signal[rows, bin_index], x)
            if counts[bin_index]:
                log_density += counts[bin_index] * np.log(np.maximum(mean, 1e-300))
            if mean[:, [0, -1]].min() < -1e-12:
                log_density[mean < -1e-12] = -1e300
        density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
        density /= (density @ fine_weights)[:, None]
        if np.abs(density @ coarse_weights.ravel() - 1).mean() > RESOLUTION:
            return None
        densities[rows] = density
    return densities
