"""Measures how far a second minimum along a systematic moves the estimate of the POI.

Asymptotic formulae and r* expand the likelihood around one minimum. A second one with a deviance
higher by D is the lower in a fraction Phi(-sqrt(D) / 2) of repeated experiments, which then have
another estimate.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from hepmodels.fitting.global_search.modes import find_bimodal_candidates, find_reflected_modes
from hepmodels.fitting.local import fix_parameters
from hepmodels.fitting.profile import Profile

MIN_ROOT = 0.1
"""Closer to the best fit, the signed root does not determine the standard error."""


class ModeEffect(NamedTuple):
    """A shift of the estimate in standard errors, and the systematic whose basins cause it.

    The shift is weighted by 2 Phi(-sqrt(D) / 2), which is 1 for two equally deep minima.
    """

    shift: float = 0.0
    name: str = ""


def measure_mode_effect(profile: Profile, value: float) -> ModeEffect:
    """Find the largest effect of a second minimum on the test of `value`."""
    likelihood, data, index = profile.likelihood, profile.data, profile.index
    if not likelihood.has_systematics:
        return ModeEffect()
    fit, best = profile.fit_globally_at(value), profile.best
    thetas = np.array([fit.theta, best.theta])
    if fit.deviance == math.inf or not len(
        indices := find_bimodal_candidates(likelihood, data, profile.bounds, thetas)
    ):
        return ModeEffect()
    root = math.sqrt(profile.compute_statistic(value)[0])
    sigma = abs(value - profile.estimate) / root if root > MIN_ROOT else profile.conditional_error
    effects = [ModeEffect()]

    def add_effect(shift: float, excess: float, moved_index: int) -> None:
        weight = 2 * float(ndtr(-math.sqrt(max(excess, 0.0)) / 2))
        effects.append(ModeEffect(weight * abs(shift), likelihood.names[moved_index]))

    for moved_index, mode in find_reflected_modes(likelihood, data, profile.bounds, best, indices):
        shift = (mode.theta.item(index) - profile.estimate) / sigma
        # If the conditional fit is in this mode's basin, the test compares two different modes.
        distances = [abs(other.theta - fit.theta)[moved_index] for other in (mode, best)]
        excess = 0.0 if distances[0] < distances[1] else mode.deviance - best.deviance
        add_effect(shift, excess, moved_index)
    bounds = fix_parameters(profile.bounds, index)
    for moved_index, mode in find_reflected_modes(likelihood, data, bounds, fit, indices, index):
        # For a parabola, the derivative of t is 2 (value - estimate) / sigma^2.
        shift = (mode.derivative - fit.derivative) * sigma / 2
        add_effect(shift, mode.deviance - fit.deviance, moved_index)
    return max(effects)
