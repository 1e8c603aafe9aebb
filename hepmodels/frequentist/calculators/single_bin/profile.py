"""The profile likelihood of a single count, whose conditional fit solves a quadratic."""

import math

import numpy as np

from hepmodels.likelihood.families import MIN_NONZERO_COUNT
from hepmodels.model.constraints import GaussianConstraint, PoissonConstraint
from hepmodels.model.single_bin import SingleBinForm
from hepmodels.numerics.rounding import check_best_deviance
from hepmodels.utils.typing import Floats

_CLOSED_FORM_CONSTRAINTS = PoissonConstraint, GaussianConstraint


class OneBinProfile:
    """The statistic t for POI >= 0, given `count` and the background's auxiliary `datum`."""

    def __init__(self, model: SingleBinForm, count: float, datum: float) -> None:
        self._model, self._count, self._datum = model, count * (count >= MIN_NONZERO_COUNT), datum
        self._constraint = model.background and model.background.constraint
        if model.background:
            self._lower, self._upper = model.background.lower, model.background.upper
        b = self._clip_background(datum / self._constraint.scale) if self._constraint else 0.0
        excess = self._count - model.known_background - model.scale * b
        self.estimate = min(max(excess / model.signal, 0.0), model.poi.upper)
        self._min_deviance = 0.0
        self._min_deviance = self.compute_statistic(self.estimate)[0]
        check_best_deviance(self._min_deviance)

    @classmethod
    def from_one_bin(cls, model: SingleBinForm | None) -> OneBinProfile | None:
        """Build the profile, or return None if the model has no closed form.

        The signal must have no uncertainty, and the background must be known, Poisson or Gaussian.
        """
        if not model or model.efficiency or not model.poi.lower <= 0 < model.poi.upper:
            return None
        if not model.background:
            return cls(model, model.observed, 0.0)
        constraint = model.background.constraint
        if isinstance(constraint, _CLOSED_FORM_CONSTRAINTS) and model.background.lower >= 0:
            return cls(model, model.observed, constraint.observed)
        return None

    def build_asimov_profile(self) -> OneBinProfile:
        """Build the profile of the background-only Asimov data."""
        model, b = self._model, self.fit_background(0.0)
        datum = self._constraint.scale * b if self._constraint else 0.0
        return OneBinProfile(model, model.known_background + model.scale * b, datum)

    def fit_background(self, value: float) -> float:
        """Return the conditional estimate of the background parameter at POI = `value`."""
        model, constraint, count, datum = self._model, self._constraint, self._count, self._datum
        if not constraint:
            return 0.0
        fixed_yield, scale = model.known_background + model.signal * value, model.scale
        if isinstance(constraint, GaussianConstraint):
            variance = (scale * constraint.sigma) ** 2
            total = _solve_quadratic(variance - fixed_yield - scale * datum, count * variance)
            return self._clip_background((total - fixed_yield) / scale)
        on_fraction = scale / (scale + constraint.scale)
        events = _solve_quadratic(
            fixed_yield - on_fraction * (count + datum), on_fraction * datum * fixed_yield
        )
        return self._clip_background(events / scale)

    def compute_statistic(self, value: float) -> tuple[float, float]:
        """Return t and its derivative at POI = `value`."""
        model, constraint = self._model, self._constraint
        mean, deviance = model.known_background + model.signal * value, -self._min_deviance
        if constraint:
            b = self.fit_background(value)
            mean += model.scale * b
            if isinstance(constraint, GaussianConstraint):
                deviance += ((b - self._datum) / constraint.sigma) ** 2
            else:
                deviance += _compute_poisson_deviance(self._datum, constraint.scale * b)
        deviance += _compute_poisson_deviance(self._count, mean)
        return max(deviance, 0.0), 2 * model.signal * (1 - self._count / mean if mean else 1.0)

    def interpolate(self, values: Floats) -> Floats:
        return np.array([self.compute_statistic(value)[0] for value in values.tolist()])

    def estimate_distance(self, sigmas: float) -> float:
        """Approximate the distance above the best fit at which sqrt(t) equals `sigmas`."""
        model, constraint, variance = self._model, self._constraint, self._count
        if isinstance(constraint, GaussianConstraint):
            variance += (model.scale * constraint.sigma) ** 2
        elif constraint:
            variance += self._datum * (model.scale / constraint.scale) ** 2
        error = math.sqrt(variance)
        return sigmas * (error + sigmas / 3 + sigmas**2 / (36 * error + 6 * sigmas)) / model.signal

    def find_parameters_at_bounds(self, *values: float) -> list[str]:
        """List the background parameter if it is at a bound for any of the POI `values`."""
        parameter = self._model.background
        at_bound = parameter and any(
            self.fit_background(value) in parameter.bounds for value in values
        )
        return [parameter.name] if parameter and at_bound else []

    def _clip_background(self, b: float) -> float:
        return self._lower if b < self._lower else self._upper if b > self._upper else b


def _solve_quadratic(linear: float, constant: float) -> float:
    """Return the positive root of x^2 + linear * x = constant, without cancellation."""
    root = math.hypot(linear, 2 * math.sqrt(constant))
    return 2 * constant / (linear + root) if linear > 0 else (root - linear) / 2


def _compute_poisson_deviance(count: float, mean: float) -> float:
    if not count:
        return 2 * mean
    excess = (mean - count) / count
    return 2 * count * (excess - math.log1p(excess)) if excess > -1 else math.inf
