"""Third-order p-values: Phi(-r*) for an excess, and Phi(r*) for a deficit."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtr

from hepmodels import onebin
from hepmodels.errors import ConvergenceError, MethodError
from hepmodels.fitting.competing_modes import measure_mode_effect
from hepmodels.fitting.global_search.degeneracy import is_asymptotically_flat
from hepmodels.fitting.global_search.scan_grid import get_scan_grids
from hepmodels.fitting.global_search.search import restart_on_lower_minimum
from hepmodels.fitting.local import Minimum, find_local_minimum
from hepmodels.fitting.profile import Profile
from hepmodels.frequentist.calculators.base import PValue
from hepmodels.frequentist.calculators.pvalue_curves import CurveCalculator, PValueCurve
from hepmodels.frequentist.calculators.rstar.asymmetry import compute_asymmetry_shift
from hepmodels.frequentist.calculators.rstar.continuity_correction import (
    apply_continuity_correction,
    count_isolated_corrections,
)
from hepmodels.frequentist.calculators.rstar.correction import (
    RStarCorrection,
    build_inapplicable_error,
)
from hepmodels.frequentist.calculators.single_bin.count_tails import CountCurve
from hepmodels.frequentist.statistics import CLS, UNIFIED, TestStatistic
from hepmodels.inference.context import InferenceContext
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.model.constraints import Constraint, NormalCountConstraint
from hepmodels.model.single_bin import SingleBinForm
from hepmodels.onebin.likelihood_roots import CONTINUITY_CORRECTION
from hepmodels.results.notes import Note, format_names
from hepmodels.utils.typing import Floats

MAX_ROOT_RESIDUAL = 0.02
"""A larger residual of r* means that the root search converged to a discontinuity."""
MIN_BASIN_SEPARATION = 3.0
"""Minimum difference in |r| between a secondary minimum and the tested value."""
MAX_MODE_EFFECT = 0.5
"""Maximum `ModeEffect.shift`. With two equally deep minima, r* is wrong by about half of it."""
MAX_BOUND_EFFECT = 1.0
"""Maximum change of r from removing the nuisance bounds; for |r| > 3 it is |r| / 3."""
MIN_MONOTONIC_OFF_COUNT = 3  # From this n_off, the Poisson-Normal r* is monotonic.
# The fitted values of a scan, and the radius in which r* - r is reused, as fractions of its range.
SCAN_NODES, SCAN_RADIUS = (1, 0.4, 0, 0.12), 0.28
# In toys, 20 corrected counts with per-bin parameters bias r* by up to 0.5 sigma, and 150 by 1.5.
MAX_ISOLATED_CORRECTIONS, MAX_UNCHECKED_SHIFT = 10, 0.25
CONTINUITY_NOTE = Note(
    "continuity_correction",
    "some counts are nearly 0, so r* - r is evaluated on continuity-corrected data",
)


@dataclass(frozen=True)
class RStar(CurveCalculator):
    """Third-order p-values from the modified likelihood root r* = r + ln(Q/r)/r.

    Fraser, Reid and Wu, Biometrika 86 (1999) 249. r* removes the bias of the signed root r, but not
    the discreteness of counts: it approximates the mid-p value and does not guarantee coverage.
    The best fit is not restricted to the declared bounds. This calculator has no parameters, and
    supports significances and `Neyman`. A non-regular likelihood raises MethodError.

    Examples
    --------
    >>> import hepmodels as hm
    >>> round(hm.significance(hm.OnOff(4, 5, tau=5), hm.RStar()).z, 2)
    1.98
    """

    label = "rstar"
    unsupported_reasons: ClassVar = {
        CLS: "r* gives the p-value under the tested value, but not the background-only p-value",
        UNIFIED: "r* gives one-sided p-values and ignores the POI's bounds",
    }

    def compute_pvalue(
        self, context: InferenceContext, statistic: TestStatistic, value: float
    ) -> PValue:
        context.check_identified(value)
        return super().compute_pvalue(context, statistic, value)

    def build_curve(self, context: InferenceContext) -> ClosedFormRStar | GeneralRStar:
        one_bin = context.one_bin if context.minimizer == "newton" else None
        return (_build_closed_form(one_bin) if one_bin else None) or GeneralRStar(context)


class ClosedFormRStar(CountCurve):
    """Single-bin r*. `roots` holds the `onebin` functions r and r*, with only `mu` unbound."""

    def __init__(
        self, one_bin: SingleBinForm, roots: list[partial[Any]], counts: list[float]
    ) -> None:
        self._r, rstar = roots
        super().__init__(
            one_bin,
            lambda events: rstar(mu=events),
            min_events=-one_bin.known_background if one_bin.is_known_background else -math.inf,
            notes=(CONTINUITY_NOTE,) * (min(counts) < CONTINUITY_CORRECTION),
        )

    def compute_signed_root(self, value: float) -> float:
        return float(self._r(mu=self._to_events(value)))


class NonMonotonicRStar(ClosedFormRStar):
    """Poisson-Normal r* at small n_off, which a bimodal background can make non-monotonic."""

    def find_lower_endpoint(self, tail: float) -> float:
        return self._find_outermost_endpoint(
            super().find_lower_endpoint(tail), -1, lambda p: 1 - p >= tail
        )

    def find_upper_endpoint(self, tail: float) -> float:
        return self._find_outermost_endpoint(
            super().find_upper_endpoint(tail), +1, lambda p: p >= tail
        )

    def _find_outermost_endpoint(
        self, endpoint: float, direction: int, is_accepted: Callable[[Floats], Any]
    ) -> float:
        """Find the last accepted value within 5 sigma beyond `endpoint`, by grid refinement."""
        inner = self.clip_value(endpoint)
        if math.isinf(inner):
            return endpoint
        outer = self.clip_value(inner + 5 * direction * self.sigma)
        for _ in range(3):
            values = np.linspace(inner, outer, 400)
            last = np.flatnonzero(is_accepted(self.compute_pvalues(values))).max(initial=0)
            if last == 0:
                break
            if last == len(values) - 1:
                return direction * math.inf
            endpoint, (inner, outer) = values.item(last), values[last : last + 2]
        return endpoint


def _build_closed_form(one_bin: SingleBinForm) -> ClosedFormRStar | None:
    n = one_bin.observed
    if one_bin.is_known_background:
        roots = [
            partial(root, n, one_bin.known_background)
            for root in (onebin.r_known, onebin.rstar_known)
        ]
        return ClosedFormRStar(one_bin, roots, [n])
    if off := one_bin.as_on_off():
        pair = onebin.r_onoff, onebin.rstar_onoff
        return ClosedFormRStar(
            one_bin, [partial(root, n, off[0], tau=off[1]) for root in pair], [n, off[0]]
        )
    if off := one_bin.as_on_off(NormalCountConstraint):  # Only the square of n_off matters.
        pair = onebin.r_poisson_normal, onebin.rstar_poisson_normal
        curve_type = NonMonotonicRStar if abs(off[0]) < MIN_MONOTONIC_OFF_COUNT else ClosedFormRStar
        return curve_type(
            one_bin, [partial(root, n, abs(off[0]), tau=off[1]) for root in pair], [n]
        )
    return None


def remove_bounds(likelihood: Likelihood) -> ParameterBounds:
    """Return bounds that are inactive at the fits, because r* requires a zero gradient.

    A parameter stays in the domain of its constraint, and a multimodal one in its search range.
    """
    bounds, parameters = likelihood.bounds, likelihood.model.parameters.values()
    domains = [(parameter.constraint or Constraint).domain for parameter in parameters]
    lower, upper = np.array(domains).T.copy()
    for index in get_scan_grids(likelihood):
        lower[index], upper[index] = bounds.lower[index], bounds.upper[index]
    return ParameterBounds(lower, upper, bounds.fixed)


def _find_secondary_minimum(profile: Profile) -> float:
    """Return the smallest |r| beyond a local maximum of the profile; infinite if there is none."""
    points, min_root = np.array(profile.scan_points), math.inf
    for side_points in points[points > profile.estimate], points[points < profile.estimate][::-1]:
        roots = np.array(
            [abs(profile.compute_signed_root(point)) for point in side_points.tolist()]
        )
        decreased = roots[roots < np.maximum.accumulate(roots) - 0.01]
        min_root = decreased.min(initial=min_root)
    return min_root


class GeneralRStar(PValueCurve):
    """r* for any model: the sum of r, the asymmetry shift and ln(Q/r)/r.

    The last is evaluated for the continuity-corrected data and the tangents of the systematics.
    """

    tolerance = 1e-3

    def __init__(self, context: InferenceContext) -> None:
        self._context = context
        self._likelihood = likelihood = context.likelihood
        if context.is_singular_at_bound:
            raise build_inapplicable_error(
                f"a formula's derivative is infinite at the bound of {context.poi}"
            )
        self.lower, self.upper = context.parameter.lower, context.parameter.upper
        self._data = apply_continuity_correction(likelihood, context.poi_index)
        self._reported_values: set[float] = set()
        self._is_corrected = bool(np.count_nonzero(self._data != likelihood.data))
        with likelihood.blas_guard:  # Entering the guard costs as much as a determinant.
            self.profile = Profile(
                likelihood,
                context.poi_index,
                likelihood.data,
                remove_bounds(likelihood),
                likelihood.init,
            )
            self._check_regularity(self.profile.estimate)
            self._update_best_fit()

    def compute_upper_tail_z(self, value: float) -> float:
        with self._likelihood.blas_guard:
            self._check_regularity(value)
            return self._compute_local_rstar(value)

    def compute_signed_root(self, value: float) -> float:
        return self.profile.compute_signed_root(value)

    def compute_pvalues(self, values: Floats) -> Floats:
        """Interpolate r between a few fits, and r* - r between a subset of them."""
        radius = SCAN_RADIUS * (values[-1] - values[0])
        nodes = np.interp(SCAN_NODES, (0, 1), values[[0, -1]]).tolist()
        with self._likelihood.blas_guard:
            for node in nodes:
                with suppress(MethodError, ConvergenceError):  # These fits affect only the scan.
                    self.profile.fit_at(node)
                    is_new = all(abs(node - known_value) > radius for known_value in self._shifts)
                    # Interpolating r* - r near the best fit would require four fits.
                    if is_new and not self._correction.is_interpolated(node):
                        self._compute_local_rstar(node)
        if not self._shifts:
            return np.full(len(values), np.nan)
        known_values, shifts = np.array(sorted(self._shifts.items())).T
        r = np.copysign(
            np.sqrt(self.profile.build_spline().interpolate(values)), self.estimate - values
        )
        is_near_node = abs(values[:, None] - known_values).min(axis=1) <= 2 * radius
        return np.where(
            is_near_node & np.isfinite(r), ndtr(r + np.interp(values, known_values, shifts)), np.nan
        )

    def _find_endpoint(self, target: float, compute_z: Callable[[float], float]) -> float:
        """Search with local fits; if another basin is detected, repeat with global fits."""
        with self._likelihood.blas_guard:
            revision = self.profile.revision
            endpoint = super()._find_endpoint(target, self._compute_local_rstar)
            is_discontinuous = (
                math.isfinite(endpoint)
                and abs(self._compute_local_rstar(self._last_value) - target) > MAX_ROOT_RESIDUAL
            )
            self._check_regularity(self._last_value)
            if revision == self.profile.revision and not is_discontinuous:
                return endpoint
            return restart_on_lower_minimum(
                "the r* endpoint search",
                lambda: self._find_global_endpoint(target),
                lambda: self.profile.best.deviance,
            )

    def _find_global_endpoint(self, target: float) -> float:
        endpoint = super()._find_endpoint(target, self._compute_global_rstar)
        self._check_regularity(self._last_value)
        return endpoint

    def _check_regularity(self, value: float) -> None:
        """Fit globally at `value`; raise MethodError for secondary minima or influential bounds."""
        root = self.profile.compute_signed_root(value)
        self._reported_values.add(value)
        if (
            self.profile.scan_points
            and _find_secondary_minimum(self.profile) < abs(root) + MIN_BASIN_SEPARATION
        ):
            raise build_inapplicable_error(f"the likelihood is multimodal in {self._context.poi}")
        if root and (effect := measure_mode_effect(self.profile, value)).shift > MAX_MODE_EFFECT:
            raise build_inapplicable_error(
                f"the likelihood has a second minimum in {effect.name}, which moves the estimate "
                f"of {self._context.poi}"
            )
        if root and (names := self._find_out_of_bounds(self.profile.fit_at(value))):
            bounded_root = self._context.unbounded_profile.compute_signed_root(value)
            if abs(bounded_root - root) > MAX_BOUND_EFFECT * max(1, abs(bounded_root) / 3):
                raise build_inapplicable_error(
                    f"the result depends on the bounds of {format_names(names)}"
                )

    def _find_out_of_bounds(self, *fits: Minimum) -> list[str]:
        """Return the nuisance parameters outside their bounds in the best fit or in `fits`."""
        bounds = self._likelihood.bounds
        thetas = np.array([fit.theta for fit in (self.profile.best, *fits)])
        indices = ((thetas < bounds.lower) | (thetas > bounds.upper)).nonzero()[1].tolist()
        return [
            self._likelihood.names[index] for index in sorted({*indices} - {self.profile.index})
        ]

    def _compute_global_rstar(self, value: float) -> float:
        self.profile.fit_globally_at(value)
        return self._compute_local_rstar(value)

    def _compute_local_rstar(self, value: float) -> float:
        fit = self.profile.fit_at(value)
        if self.profile.revision != self._revision:
            self._update_best_fit()
        self._last_value, self._fits[value] = value, fit
        r = math.copysign(
            math.sqrt(self.profile.compute_statistic(value)[0]), self.estimate - value
        )
        return r if math.isinf(r) else r + self._compute_shift(value, fit)

    def _is_asymptotically_flat(self, value: float, direction: float) -> bool:
        profile = self.profile
        theta = profile.fit_at(profile.get_nearest_value(value)).theta
        return is_asymptotically_flat(
            self._likelihood, profile.bounds, profile.index, theta, direction
        )

    def _estimate_derivative(self) -> float:
        """Return the derivative of r plus the secant slope of r* - r at the last two values."""
        statistic, derivative = self.profile.compute_statistic(self._last_value)
        is_regular = 1e-4 < statistic < math.inf
        root_derivative = (
            -abs(derivative) / (2 * math.sqrt(statistic)) if is_regular else -1 / self.sigma
        )
        if len(self._shifts) < 2:
            return root_derivative
        (previous, previous_shift), (last, last_shift) = list(self._shifts.items())[-2:]
        return root_derivative + (last_shift - previous_shift) / (last - previous)

    def _guess_endpoint(self, z: float) -> float:
        """Take a Newton step towards the first-order endpoint, which requires no determinants."""
        guess = self.clip_value(super()._guess_endpoint(z))
        statistic, derivative = self.profile.compute_statistic(guess)
        if not (0.01 < statistic < math.inf and derivative * z < 0):
            return guess
        root = math.sqrt(statistic)
        step = 2 * root * (abs(z) - root) / derivative
        return guess + min(max(step, -self.sigma), self.sigma)

    def build_notes(self) -> tuple[Note, ...]:
        names = self._find_out_of_bounds(*self._fits.values())
        out_of_bounds = (
            Note(
                "fit_outside_bounds",
                f"r* ignores bounds, and a fit is outside those of: {format_names(names)}",
            ),
        )
        asymmetry_notes = {
            note for value in self._reported_values for note in self._asymmetry_notes.get(value, ())
        }
        return (
            *(CONTINUITY_NOTE,) * self._is_corrected,
            *sorted(asymmetry_notes),
            *out_of_bounds * bool(names),
        )

    def _update_best_fit(self) -> None:
        """Recompute the state that depends on the best fit, which a later fit may improve."""
        profile = self.profile
        self._revision, best = profile.revision, profile.best
        likelihood = self._likelihood.linearize_systematics(best.theta)
        if self._is_corrected:
            guess = best.theta.copy()  # Outside the POI's bounds, a yield may be 0 at the fit.
            guess[profile.index] = self.clip_value(profile.estimate)
            best = find_local_minimum(
                likelihood, self._data, best.theta, profile.bounds, guess=guess
            )
        self._theta_offset = best.theta - profile.best.theta
        self._correction = RStarCorrection(
            likelihood, self._data, profile.bounds, profile.index, best
        )
        self.estimate, self.sigma = profile.estimate, self._correction.sigma
        self._fits: dict[float, Minimum] = {}
        self._shifts: dict[float, float] = {}
        self._asymmetry_notes: dict[float, set[Note]] = {}

    def _compute_shift(self, value: float, fit: Minimum) -> float:
        if value not in self._shifts:
            has_systematics = self._likelihood.has_systematics
            if self._is_corrected or has_systematics:
                fit = self._correction.fit_conditional(fit.theta, fit.theta + self._theta_offset)
            shift = self._correction.compute_shift(fit)
            isolated_count = (
                count_isolated_corrections(self._likelihood, self._data)
                if abs(shift) > MAX_UNCHECKED_SHIFT
                else 0
            )
            if isolated_count > MAX_ISOLATED_CORRECTIONS:
                raise build_inapplicable_error(
                    f"{isolated_count} counts are nearly 0 and have per-bin parameters"
                )
            if has_systematics:
                asymmetry = compute_asymmetry_shift(
                    self.profile, value, self.sigma, self._correction.nuisances
                )
                shift += asymmetry.value
                self._asymmetry_notes[value] = asymmetry.build_notes(shift)
            self._shifts[value] = shift
        return self._shifts[value]
