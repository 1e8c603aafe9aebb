"""The posterior of a single-bin model, by nested quadrature.

For n ~ Poisson(mu s e + known + scale b), the likelihood of t = mu s e is first averaged over b,
and the result over e.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from hepmodels.bayesian.checks import check_tail
from hepmodels.bayesian.effective_priors import (
    EffectivePrior,
    build_effective_prior,
    resolve_priors,
)
from hepmodels.bayesian.marginals import Marginal
from hepmodels.errors import ConvergenceError, ModelError
from hepmodels.likelihood.families import MIN_NONZERO_COUNT
from hepmodels.model.model import Model
from hepmodels.model.single_bin import SingleBinForm, as_single_bin
from hepmodels.numerics.chebyshev import (
    ChebyshevDistribution,
    LogDensity,
    Panels,
    build_interpolant,
)
from hepmodels.numerics.integration import MAX_LOG_DROP, compute_log_integral
from hepmodels.numerics.rounding import check_best_deviance
from hepmodels.utils.typing import Floats

MIN_POWER = -0.95
"""Below this exponent, a power law has mass at values that underflow in double precision."""
MAX_PLAIN_LOG_COUNT = 1e4
"""count * ln(mean / count) has a rounding error of 1e-16 * count, so larger counts need log1p."""


@contextmanager
def _suggest_mcmc() -> Iterator[None]:
    try:
        yield
    except ConvergenceError as error:
        raise ConvergenceError(
            f"the posterior cannot be integrated: {error}; use 'bayes-mcmc'"
        ) from None


@dataclass(frozen=True)
class Quadrature:
    single_bin: SingleBinForm
    poi: EffectivePrior
    background: EffectivePrior | None
    efficiency: EffectivePrior | None

    @property
    def count(self) -> float:
        return self.single_bin.observed if self.single_bin.observed >= MIN_NONZERO_COUNT else 0.0

    @_suggest_mcmc()
    def compute_marginal(self, cl: float, tolerance: float) -> Marginal:
        """Compute the posterior of mu. `cl` and `tolerance` are passed to `check_tail`."""
        poi, single_bin = self.poi, self.single_bin
        center, width = (value / single_bin.signal for value in self._estimate_signal())
        if self.efficiency:
            typical_efficiency = sum(self.efficiency.location_scale)
            center, width = center / typical_efficiency, width / typical_efficiency
        lower = (
            poi.lower
            if self.background
            else max(poi.lower, -single_bin.known_background / single_bin.signal)
        )
        lower = max(lower, min(center, poi.upper, poi.location_scale[0]) - 1e3 * width)
        if lower >= poi.upper:
            raise ModelError(f"every allowed value of {poi.name!r} makes the yield negative")
        location_scales = [(min(max(center, lower), poi.upper), width)]
        location_scales += [poi.location_scale] * poi.is_proper
        log_likelihood, peak = self._build_log_likelihood(), -math.inf

        def evaluate_likelihood(mu: Floats) -> Floats:
            nonlocal peak
            log_values = log_likelihood(mu)
            if (peak := max(peak, log_values.max())) > -math.inf:
                check_best_deviance(-2 * peak)
            return log_values

        def build_distribution(upper: float) -> ChebyshevDistribution:
            return ChebyshevDistribution.from_log_density(
                lambda mu: evaluate_likelihood(mu) + poi.compute_log_density(mu.clip(lower, upper)),
                Panels.from_support(lower, upper, location_scales),
            )

        distribution = build_distribution(poi.upper)
        if self.efficiency and not poi.is_proper:
            cutoff = check_tail(
                poi,
                lambda distance: distribution.compute_cdf(lower + distance),
                lambda probability: distribution.compute_quantile(probability) - lower,
                location_scales[0][0] - lower + 3 * width,
                cl,
                tolerance,
            )
            if distribution.compute_cdf(lower + cutoff) < 1 - 1e-9:
                distribution = build_distribution(lower + cutoff)
        return Marginal(distribution, poi.lower, poi.upper)

    def _estimate_signal(self) -> tuple[float, float]:
        """Estimate the position and the width of the peak of the likelihood of t."""
        center, width = self.background.location_scale if self.background else (0.0, 0.0)
        excess = self.count - self.single_bin.known_background - self.single_bin.scale * center
        return excess, math.hypot(math.sqrt(self.count + 1), self.single_bin.scale * width)

    def _build_log_likelihood(self) -> LogDensity:
        single_bin, efficiency = self.single_bin, self.efficiency
        log_likelihood: LogDensity = (
            self._integrate_background if self.background else self._compute_log_poisson
        )
        if efficiency is None:
            return lambda mu: log_likelihood(mu * single_bin.signal)
        excess, width = self._estimate_signal()
        max_signal = max(excess, 0) + 1e3 * width
        if self.background:
            location_scales = [(max(excess, 0), width)]
            log_likelihood = build_interpolant(
                log_likelihood, Panels.from_support(0, max_signal, location_scales)
            )
        max_efficiency = min(
            efficiency.upper, sum(efficiency.location_scale) + 1e3 * efficiency.location_scale[1]
        )

        def integrate_efficiency(mu: Floats) -> Floats:
            signal = mu * single_bin.signal
            with np.errstate(over="ignore"):
                upper = np.minimum(max_efficiency, max_signal / signal)
            return compute_log_integral(
                lambda t, e: log_likelihood(t * e) + efficiency.compute_log_density(e),
                signal,
                efficiency.lower,
                upper,
            )

        return integrate_efficiency

    def _compute_log_poisson(self, t: Floats) -> Floats:
        """Compute ln of the Poisson probability of the count, up to a constant."""
        count, mean = self.count, np.maximum(t + self.single_bin.known_background, 1e-300)
        if not count:
            return -mean
        excess, log_ratio = mean - count, np.log(mean / count)
        if count > MAX_PLAIN_LOG_COUNT:
            np.log1p(excess / count, out=log_ratio, where=mean > count / 2)
        return count * log_ratio - excess

    def _integrate_background(self, t: Floats) -> Floats:
        background, single_bin = self.background, self.single_bin
        assert background
        lower = np.maximum(background.lower, -(t + single_bin.known_background) / single_bin.scale)
        # Past both peaks, the log Poisson factor alone falls by MAX_LOG_DROP within `margin`.
        center, width = background.location_scale
        peak = np.maximum(
            (self.count - t - single_bin.known_background) / single_bin.scale, center + 10 * width
        )
        margin = (12 * math.sqrt(self.count) + 2 * MAX_LOG_DROP) / single_bin.scale
        upper = np.minimum(background.upper, np.maximum(peak, lower) + margin)
        log_peak = background.compute_log_density(
            np.array(min(center + width / 2, background.upper))
        )
        return compute_log_integral(
            lambda t, b: (
                self._compute_log_poisson(t + single_bin.scale * b)
                + (background.compute_log_density(b) - log_peak)
            ),
            t,
            lower,
            upper,
        )


def as_quadrature(model: Model) -> Quadrature | None:
    """Return the model's quadrature, or None if the model or a prior does not allow one."""
    if (single_bin := as_single_bin(model)) is None:
        return None
    priors = resolve_priors(model)
    poi, background, efficiency = (
        build_effective_prior(parameter, priors[parameter.name]) if parameter else None
        for parameter in (single_bin.poi, single_bin.background, single_bin.efficiency)
    )
    assert poi
    if efficiency and min(poi.lower, efficiency.lower, background.lower if background else 0) < 0:
        return None
    for prior in filter(None, (poi, background, efficiency)):
        coefficients = prior.coefficients
        if prior.pymc_log_density:  # A PyMC prior may have any shape.
            return None
        if coefficients.power < MIN_POWER and not (
            prior.lower or coefficients.inverse or coefficients.log_precision
        ):
            return None
    return Quadrature(single_bin, poi, background, efficiency)
