"""Deviations from the Gaussian linear model, for which the asymptotic formulae are exact.

Both measures compare a true parameter point with the hypothesis that is two standard deviations
away for its Asimov data.
"""

import math

import numpy as np

from hepmodels.fitting.profile import Profile
from hepmodels.frequentist.calculators.empirical.statistic_splines import (
    SplineFitter,
    StatisticSplines,
)
from hepmodels.inference.context import InferenceContext
from hepmodels.simulation.sample_space import SampleSpace
from hepmodels.utils.typing import Floats

SEPARATION_SIGMAS = 2.0
PILOT_TOY_COUNT = 48


class RegularityDiagnostics:
    """Diagnostics for the point `theta` and the hypothesis above (+1) or below (-1) it."""

    def __init__(self, context: InferenceContext, theta: Floats, direction: int) -> None:
        likelihood = context.likelihood
        data = likelihood.build_asimov_data(theta)
        self.profile = Profile(likelihood, context.poi_index, data, context.relaxed_bounds, theta)
        self.value = self.profile.find_endpoint(SEPARATION_SIGMAS, direction)
        self.direction = direction
        fits = (
            [self.profile.best]
            if self.value is None
            else [self.profile.best, self.profile.fit_at(self.value)]
        )
        self.means = np.array([likelihood.compute_means(fit.theta) for fit in fits])

    def count_effective_events(self) -> float:
        """Return the effective number of events that discriminate between the two hypotheses.

        It is 1 / rho^2 for the Lyapunov ratio rho of their log likelihood ratio. For one bin that
        is the count itself; more bins or Gaussian errors smooth the distribution and increase it.
        """
        if self.value is None:
            return 0.0
        at_truth, at_tested = self.means[:, self.profile.likelihood.is_count].clip(0)
        contributions = 2 * abs(np.sqrt(at_tested) - np.sqrt(at_truth)) / SEPARATION_SIGMAS
        ratio = float(np.sum(contributions**3 / np.sqrt((at_truth + at_tested) / 2 + 1e-300)))
        return 1 / max(ratio**2, 1e-300)

    def measure_nonlinearity(self) -> float:
        """Return the RMS difference between the signed roots of toys and those of a linear model.

        In a linear model the signed root follows from the likelihood ratio of the two hypotheses.
        One-sided or large systematics, products of parameters and bounds all cause differences.
        """
        if self.value is None:
            return math.inf
        space = SampleSpace(self.profile.likelihood, self.means)
        # A fixed seed, so that the selected calculator does not depend on the user's seed.
        toys = space.draw_weighted_toys(PILOT_TOY_COUNT, np.random.default_rng(0))[0]
        at_truth, at_tested = space.compute_log_ratios(toys, self.means)
        linear_root = (at_truth - at_tested) / SEPARATION_SIGMAS + SEPARATION_SIGMAS / 2
        fitter = SplineFitter.from_profile(
            self.profile, self.profile.bounds, np.array([self.value]), 1e-5
        )
        splines = StatisticSplines(**fitter(toys))
        signs = self.direction * np.sign(self.value - splines.estimate)
        residuals = signs * np.sqrt(splines.statistics[:, 0].clip(0)) - linear_root
        return float(np.nan_to_num(np.sqrt(np.mean(residuals**2)), nan=math.inf))
