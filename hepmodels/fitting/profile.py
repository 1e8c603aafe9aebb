"""The profile likelihood of one parameter, for one data set."""

import math
from bisect import bisect_left, insort
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hepmodels.errors import ConvergenceError
from hepmodels.fitting.global_search.degeneracy import (
    has_negative_sample_yields,
    is_asymptotically_flat,
)
from hepmodels.fitting.global_search.grid_search import MIN_IMPROVEMENT, find_scan_points
from hepmodels.fitting.global_search.reflections import (
    build_basin_starts,
    improve_by_reflection,
)
from hepmodels.fitting.global_search.scan_grid import get_scan_grids
from hepmodels.fitting.global_search.search import (
    find_global_minimum,
    improve_minimum,
    restart_on_lower_minimum,
)
from hepmodels.fitting.local import (
    ContinuationSolver,
    Minimum,
    find_local_minima,
)
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.numerics.interpolation import interpolate_hermite
from hepmodels.numerics.root_finding import ValueAndDerivative, find_root
from hepmodels.numerics.rounding import check_best_deviance
from hepmodels.results.inference import SIGMAS, Band
from hepmodels.utils.typing import Floats

MAX_RELEVANT_STATISTIC = 6.0**2
"""Above this value, t does not need to be accurate."""
MAX_SPLINE_SUBDIVISIONS = 100
MAX_CUBIC_TERM = 0.2
"""A spline segment is bisected if its cubic term exceeds this times sqrt(t)."""
MIN_BASIN_DEPTH = 1e-3
ROOT_STEP_TOLERANCE = 3e-3
"""A root search stops at a relative Newton step below this. The error is about its square."""


class ProfileSpline(NamedTuple):
    """The best-fit value of a profile, and (value, t, dt/dvalue) for each conditional fit."""

    estimate: float
    points: list[tuple[float, float, float]]

    def interpolate(self, values: Floats) -> Floats:
        """Evaluate t at `values` by cubic Hermite interpolation; infinite outside the nodes."""
        nodes, statistics, derivatives = np.array(
            sorted(point for point in self.points if point[1] < math.inf)
        ).T
        interpolated = np.maximum(
            interpolate_hermite(nodes, np.maximum(statistics, 0.0), derivatives, values), 0.0
        )
        return np.where((values < nodes[0]) | (values > nodes[-1]), np.inf, interpolated)


class Profile:
    """Cached, warm-started conditional fits with the parameter `index` fixed.

    `fit_at` continues from the nearest fit, and tries the other basin of each systematic that may
    have a lower one. `fit_globally_at` runs the full search, and underlies every reported number.
    `revision` is incremented whenever a lower minimum invalidates the cached fits.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        index: int,
        data: Floats,
        bounds: ParameterBounds,
        start: Floats,
    ) -> None:
        self.likelihood, self.index, self.data, self.bounds = likelihood, index, data, bounds
        self.lower, self.upper = bounds.lower.item(index), bounds.upper.item(index)
        self.revision = 0
        self._solver = ContinuationSolver(likelihood, data, bounds, index)
        self._set_best_fit(find_global_minimum(likelihood, data, bounds, start))
        check_best_deviance(self.best.deviance)

    @cached_property
    def conditional_error(self) -> float:
        return self.likelihood.estimate_conditional_error(self.best.theta, self.index)

    @cached_property
    def scan_points(self) -> list[float]:
        """Values that cover every basin of a multimodal profile; empty for a unimodal one."""
        points = find_scan_points(
            self.likelihood, self.data, self.bounds, self.best.theta, self.index
        )
        return list(points.tolist())

    def get_scan_points_within(self, lower: float, upper: float) -> list[float]:
        return [point for point in self.scan_points if lower < point < upper]

    def fit_at(self, value: float) -> Minimum:
        if value not in self._fits:
            minimum = self._solver.fit_at(value, self._select_warm_start(value))
            self._store_fit(
                value,
                improve_by_reflection(
                    self.likelihood, self.data, self._solver.bounds, minimum, self.index
                ),
            )
        return self._fits[value]

    def fit_globally_at(self, value: float) -> Minimum:
        minimum = self.fit_at(value)
        if value not in self._verified_values:
            global_minimum = improve_minimum(
                self.likelihood, self.data, self._solver.bounds, minimum, self.index
            )
            if global_minimum is not minimum:
                self._discard_unverified_fits()
                self._store_fit(value, global_minimum)
            self._verified_values.add(value)
        return self._fits[value]

    def search_beyond(self, value: float) -> None:
        """Extend `scan_points` to each basin beyond `value` in which t is lower than at `value`."""
        fit = self.fit_at(value)
        _, starts = build_basin_starts(self.likelihood, self.data, fit.theta[None], self.bounds)
        if not len(starts):
            return
        lower, upper = self.bounds.lower.copy(), self.bounds.upper.copy()
        (lower if value > self.estimate else upper)[self.index] = value
        bounds = ParameterBounds(lower, upper, self.bounds.fixed)
        minima = find_local_minima(
            self.likelihood, self.data, starts.clip(lower, upper), bounds, retry=False
        )
        for row in np.flatnonzero(minima.deviance < fit.deviance - MIN_BASIN_DEPTH).tolist():
            mode = minima.get_row(row)
            point = mode.theta.item(self.index)
            tolerance = ROOT_STEP_TOLERANCE * abs(point - self.estimate)
            if all(
                abs(point - known) > tolerance for known in (value, *self.scan_points)
            ) and not has_negative_sample_yields(self.likelihood, self.data, mode.theta, fit):
                self._store_fit(point, self._solver.fit_at(point, mode))
                self.scan_points = sorted(
                    {*self.scan_points, *np.linspace(value, point, 5).tolist()}
                )
                self.revision += 1

    def compute_statistic(self, value: float) -> tuple[float, float]:
        """Compute t = -2 ln(profile likelihood ratio) and its derivative at `value`."""
        minimum = self.fit_at(value)
        return max(minimum.deviance - self.best.deviance, 0.0), minimum.derivative

    def compute_signed_root(self, value: float) -> float:
        """Compute the signed root r from a global fit; r > 0 if the best fit exceeds `value`."""
        self.fit_globally_at(value)
        return math.copysign(math.sqrt(self.compute_statistic(value)[0]), self.estimate - value)

    def find_endpoint(self, sigmas: float, direction: int) -> float | None:
        """Find where sqrt(t) = `sigmas` above (`direction` +1) or below (-1) the best fit.

        Returns None if there is no such value within the bounds.
        """
        bound = self.upper if direction > 0 else self.lower
        get_start = partial(self.guess_endpoint, sigmas, direction)
        return find_verified_root(
            [self], partial(compute_root_residual, self.compute_statistic, sigmas), get_start, bound
        )

    def find_signed_endpoint(self, sigmas: float) -> float:
        """Find the value `sigmas` standard deviations above the best fit; infinite if none."""
        endpoint = (
            self.find_endpoint(abs(sigmas), 1 if sigmas > 0 else -1) if sigmas else self.estimate
        )
        return math.copysign(math.inf, sigmas) if endpoint is None else endpoint

    def compute_band(self, roots: Sequence[float]) -> Band:
        """Find, for Asimov data, where sqrt(q_A) equals each of `roots`, one for each of SIGMAS."""
        band = restart_on_lower_minimum(
            "the expected band",
            lambda: [max(self.find_signed_endpoint(root), self.lower) for root in roots],
            lambda: self.revision,
        )
        return dict(zip(SIGMAS, band, strict=True))

    def build_spline(self) -> ProfileSpline:
        fits, best_deviance = self._fits.items(), self.best.deviance
        return ProfileSpline(
            self.estimate,
            [(value, fit.deviance - best_deviance, fit.derivative) for value, fit in fits],
        )

    def refine_spline(self, lower: float, upper: float) -> ProfileSpline:
        """Fit at `lower`, at `upper` and wherever t is far from quadratic, and build the spline.

        t is not quadratic at low counts, or where a nuisance parameter reaches a bound.
        """
        self.fit_at(lower)
        self.fit_at(upper)
        best_deviance, min_width = self.best.deviance, (upper - lower) / MAX_SPLINE_SUBDIVISIONS
        segments = list(pairwise(value for value in self._values if lower <= value <= upper))
        while segments:
            left, right = segments.pop()
            if right - left > min_width:
                first, second = self.fit_at(left), self.fit_at(right)
                low, high = sorted(
                    (first.deviance - best_deviance, second.deviance - best_deviance)
                )
                cubic = (right - left) * (first.derivative + second.derivative)
                cubic -= 2 * (second.deviance - first.deviance)
                if low < MAX_RELEVANT_STATISTIC and cubic**2 > MAX_CUBIC_TERM**2 * min(
                    high, MAX_RELEVANT_STATISTIC
                ):
                    self.fit_at(middle := (left + right) / 2)
                    segments += (left, middle), (middle, right)
        return self.build_spline()

    def get_nearest_value(self, value: float) -> float:
        """Return the value nearest to `value` that has a cached fit."""
        index = bisect_left(self._values, value, hi=len(self._values) - 1)
        below, above = self._values[index and index - 1], self._values[index]
        return below if value - below < above - value else above

    def guess_endpoint(self, sigmas: float, direction: int) -> tuple[float, float]:
        """Return the best-fit value, and an initial guess of where sqrt(t) = `sigmas`.

        The value is approximately quadratic in sqrt(t). The best fit and the cached fit whose
        sqrt(t) is nearest to `sigmas` determine the coefficients.
        """
        estimate, best_deviance = self.estimate, self.best.deviance
        candidates = [
            (abs((root := math.sqrt(statistic)) - sigmas), root, value, minimum.derivative)
            for value, minimum in self._fits.items()
            if direction * minimum.derivative > 0
            and (statistic := minimum.deviance - best_deviance) > 1e-4
        ]
        for _, root, value, derivative in sorted(candidates):
            relative_gap, rate, distance = (
                sigmas / root - 1,
                2 * root * root / derivative,
                value - estimate,
            )
            step = relative_gap * (rate + relative_gap * (rate - distance))
            if -0.9 < step / distance < 4:
                return estimate, value + step
        return estimate, estimate + direction * sigmas * self.conditional_error

    def _select_warm_start(self, value: float) -> Minimum:
        """Select the fit to start from. One far beyond `value` may be in another basin."""
        index = bisect_left(self._values, value)
        inner, outer = (index - 1, index) if value > self.estimate else (index, index - 1)
        start = self._values[inner]
        if 0 <= outer < len(self._values):
            gap = abs(self._values[outer] - value)
            if gap < min(abs(start - value), 0.2 * abs(value - self.estimate)):
                start = self._values[outer]
        return self._fits[start] if self._fits[start].deviance < math.inf else self.best

    def _store_fit(self, value: float, minimum: Minimum) -> None:
        if minimum.deviance < self.best.deviance * (1 - 1e-10) - MIN_IMPROVEMENT:
            unconditional = find_global_minimum(
                self.likelihood, self.data, self.bounds, minimum.theta
            )
            if unconditional.deviance < self.best.deviance - MIN_IMPROVEMENT:
                self._set_best_fit(unconditional)
                self.revision += 1
        if value not in self._fits:
            insort(self._values, value)
        self._fits[value] = minimum

    def _set_best_fit(self, best: Minimum) -> None:
        self.best, self.estimate = best, best.theta.item(self.index)
        derivative = 0.0
        if self.estimate in (self.lower, self.upper):
            derivative = self.likelihood.compute_gradient(best.theta, self.data).item(self.index)
        self._fits = {self.estimate: best._replace(derivative=derivative)}
        self._values, self._verified_values = [self.estimate], {self.estimate}

    def _discard_unverified_fits(self) -> None:
        self._values = sorted(self._verified_values)
        self._fits = {value: self._fits[value] for value in self._values}
        self.revision += 1


def find_profile_interval(profile: Profile, sigmas: float) -> tuple[float, float]:
    """Find the MINOS interval: the roots of t_mu = `sigmas`^2, or the bounds if there are none."""
    lower, upper = restart_on_lower_minimum(
        "the profile interval",
        lambda: (profile.find_endpoint(sigmas, -1), profile.find_endpoint(sigmas, +1)),
        lambda: profile.best.deviance,
    )
    return profile.lower if lower is None else lower, profile.upper if upper is None else upper


def compute_root_residual(
    statistic: ValueAndDerivative, sigmas: float, value: float
) -> tuple[float, float]:
    """Compute sqrt(t) - `sigmas` and its derivative; `statistic` gives t and its derivative."""
    t, derivative = statistic(value)
    root = math.sqrt(t)
    return root - sigmas, derivative / (2 * root) if root else math.nan


def find_verified_root(
    profiles: Sequence[Profile],
    function: ValueAndDerivative,
    get_start: Callable[[], tuple[float, float]],
    bound: float,
) -> float | None:
    """Find the outermost root of `function`, which is computed from `profiles`.

    `get_start` returns the origin and the initial guess for `find_root`. The search is repeated
    until a global search finds no lower minimum at the root or beyond it.
    """

    def is_flat_beyond(value: float, direction: float) -> bool:
        return all(
            is_asymptotically_flat(
                profile.likelihood,
                profile.bounds,
                profile.index,
                profile.fit_at(value).theta,
                direction,
            )
            for profile in profiles
        )

    def find_and_verify_root() -> float | None:
        origin, guess = _bracket_outermost_root(profiles, function, *get_start(), bound)
        arguments = function, origin, guess, bound, ROOT_STEP_TOLERANCE, is_flat_beyond
        root = None if origin == bound else find_root(*arguments)
        if root is not None:
            for profile in profiles:
                profile.fit_globally_at(value := profile.get_nearest_value(root))
                profile.search_beyond(value)
        return root

    return restart_on_lower_minimum(
        "the root search", find_and_verify_root, lambda: [profile.revision for profile in profiles]
    )


def _bracket_outermost_root(
    profiles: Sequence[Profile],
    function: ValueAndDerivative,
    origin: float,
    guess: float,
    bound: float,
) -> tuple[float, float]:
    """Return the origin and initial guess from which `find_root` reaches the outermost root."""
    points = {point for profile in profiles for point in profile.scan_points}
    if not points:
        return origin, guess
    in_range = [point for point in points if min(origin, bound) <= point <= max(origin, bound)]
    outwards, outer = sorted(in_range, reverse=bound < origin), None
    outwards = [
        point for point in outwards if all(_try_scan_point(profile, point) for profile in profiles)
    ]
    for point in reversed(outwards):
        if point == origin or function(point)[0] < 0:
            return point, point + (point - origin or guess - origin) if outer is None else outer
        outer = point
    return origin, guess if outer is None else outer


def _try_scan_point(profile: Profile, point: float) -> bool:
    """Fit at `point`. Return False if that fails where t exceeds MAX_RELEVANT_STATISTIC."""
    try:
        # Continuation can only miss a basin if a second parameter is multimodal.
        (
            profile.fit_globally_at
            if len(get_scan_grids(profile.likelihood)) > 1
            else profile.fit_at
        )(point)
    except ConvergenceError:
        if profile.compute_statistic(profile.get_nearest_value(point))[0] < MAX_RELEVANT_STATISTIC:
            raise
        return False
    return True
