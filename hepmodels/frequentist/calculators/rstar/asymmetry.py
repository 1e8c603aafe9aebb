"""The contribution of asymmetric systematics to r* - r.

Q takes the curvature at the fit to be constant, but an asymmetric systematic is curved only within
|alpha| < 1. So Q is computed for the tangents of the systematics, and the deviation from those
tangents is averaged over the alphas that toys would fit.

In units of the data's errors, r is the distance of the data from the surface of means at the tested
value. Moving an alpha by z of its errors puts the surface at a height h(z) above its tangent plane.
With H the sum of the heights, and u the standard normal height of a toy, the toy's r is about
(u - H) / sqrt(1 + |grad H|^2). Treating u - H as normal gives the significance of an observed r:

    Z = (r sqrt(1 + E |grad H|^2) + E H) / sqrt(1 + Var H),   z ~ Normal(0, 1) for each alpha.

For a constant curvature K, Z - r = K / 2 + r K^2 / 4 to second order, as from Q.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from hepmodels.fitting.local import TOLERANCE, ZERO_YIELD_TOLERANCE
from hepmodels.fitting.profile import Profile
from hepmodels.frequentist.calculators.rstar.correction import MAX_SHIFT, build_inapplicable_error
from hepmodels.kernels.determinants import compute_global_errors
from hepmodels.onebin.rstar import INTERPOLATION_RADIUS
from hepmodels.results.notes import Note
from hepmodels.utils.typing import Mask

# The trapezoidal rule, because the third derivative of h is discontinuous.
_NODES, _SPACING = np.linspace(-3.6, 3.6, 13, retstep=True)
_WEIGHTS, _MIDPOINT_WEIGHTS = (softmax(-(z**2) / 2) for z in (_NODES, _NODES[1:] - _SPACING / 2))

MAX_NUMERICAL_ERROR = 0.2
"""Limit in sigmas on the worst-case error of the shift that the fits' tolerance allows."""

UNCERTAIN_NOTE = Note(
    "correction_uncertain",
    "with these asymmetric systematics r* - r is smaller than its estimated error, so r* may be no "
    "closer to toys than r; use 'toys'",
)
LARGE_NOTE = Note(
    "correction_large",
    f"asymmetric systematics bias r by more than {MAX_SHIFT:g} sigma, so r* may overcorrect and be "
    "no closer to toys than r; use 'toys'",
)


class AsymmetryShift(NamedTuple):
    """Z - r, and its first-order term E H. Their difference is the estimate of the error."""

    value: float = 0.0
    first_order: float = 0.0

    def build_notes(self, total_shift: float) -> set[Note]:
        """Build the notes for r* - r = `total_shift`, which includes `value`."""
        conditions = {
            UNCERTAIN_NOTE: abs(self.value - self.first_order) > abs(total_shift),
            LARGE_NOTE: abs(self.first_order) > MAX_SHIFT,
        }
        return {note for note, is_met in conditions.items() if is_met}


def compute_asymmetry_shift(
    profile: Profile, value: float, poi_error: float, nuisances: Mask
) -> AsymmetryShift:
    """Compute the shift at POI = `value`. `nuisances` is the mask of the fitted parameters."""
    radius = INTERPOLATION_RADIUS * poi_error
    if abs(distance := value - profile.estimate) >= radius:
        return _evaluate_shift(profile, value, nuisances)
    # The shift is 0/0 at the best fit, and rounding errors grow as 1/r near it.
    below, above = (
        np.array(_evaluate_shift(profile, profile.estimate + offset, nuisances))
        for offset in (-radius, radius)
    )
    return AsymmetryShift(*(below + (above - below) * (1 + distance / radius) / 2).tolist())


def _evaluate_shift(profile: Profile, value: float, nuisances: Mask) -> AsymmetryShift:
    likelihood, theta = profile.likelihood, profile.fit_at(value).theta
    r = math.copysign(math.sqrt(profile.compute_statistic(value)[0]), profile.estimate - value)
    if not 0 < abs(r) < math.inf:
        return AsymmetryShift()
    information = likelihood.compute_information(theta)
    errors = likelihood.call_kernel(compute_global_errors, information, nuisances)
    # For data at the best-fit means, raising the surface by h lowers -ln L by r h.
    best_means, tested_means = map(likelihood.compute_means, (profile.best.theta, theta))
    # A bin whose yield is 0, up to rounding, does not fluctuate and adds no height.
    best_means = np.where(tested_means < ZERO_YIELD_TOLERANCE, tested_means, best_means)
    steps = errors[:, None] * _NODES
    heights = likelihood.compute_tangent_deviations(theta, best_means, steps) / -r
    # A fit determines the means to this accuracy, which large yields amplify in the heights.
    mean_errors = np.sqrt(2 * TOLERANCE * abs(tested_means))
    if mean_errors.max() > MAX_NUMERICAL_ERROR * abs(r):
        noise = likelihood.compute_tangent_deviations(theta, tested_means + mean_errors, steps)
        if abs(noise @ _WEIGHTS).sum() > MAX_NUMERICAL_ERROR * abs(r):
            raise build_inapplicable_error(
                "at such large counts, the fits are too imprecise for the asymmetric systematics"
            )
    means, slopes = heights @ _WEIGHTS, (heights[:, 1:] - heights[:, :-1]) / _SPACING
    mean, variance = means.sum(), (heights**2 @ _WEIGHTS).sum() - means @ means
    z = (r * math.sqrt(1 + (slopes**2 @ _MIDPOINT_WEIGHTS).sum()) + mean) / math.sqrt(1 + variance)
    if not math.isfinite(z):
        raise build_inapplicable_error("the systematics have no finite errors at the tested value")
    return AsymmetryShift(float(z - r), float(mean))
