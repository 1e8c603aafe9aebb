"""The model, parameter of interest (POI) and cached profiles that calculations share."""

import math
import sys
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np

from hepmodels.errors import MethodError, ModelError
from hepmodels.fitting.global_search.grid_search import get_search_notes
from hepmodels.fitting.global_search.scan_grid import find_singular_parameters
from hepmodels.fitting.local import (
    ZERO_YIELD_TOLERANCE,
    Minimum,
    build_impossible_data_error,
    is_at_bound,
)
from hepmodels.fitting.profile import Profile
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.blas_threads import limit_blas_threads
from hepmodels.likelihood.likelihood import Likelihood, Minimizer, validate_minimizer
from hepmodels.model.model import Model
from hepmodels.model.parameters import Parameter
from hepmodels.model.single_bin import SingleBinForm, as_single_bin
from hepmodels.numerics.broadcasting import INTEGER_TOLERANCE, MAX_MAGNITUDE
from hepmodels.results.notes import Note, build_bound_notes
from hepmodels.utils.parallel import RunOptions, TaskRunner, open_task_runner
from hepmodels.utils.typing import Floats, Mask
from hepmodels.utils.validation import as_number


class NoLimitError(MethodError):
    """The data exclude no POI value within its bounds."""


class InferenceContext:
    """A model with its run options. Profiles are lazy, so closed forms run no fit."""

    def __init__(
        self, model: Model, minimizer: Minimizer = "newton", run: RunOptions | None = None
    ) -> None:
        self.model = model
        self.minimizer = validate_minimizer(minimizer)
        self.run_options = run or RunOptions()
        for name in model.pois:
            if model.parameters[name].fixed:
                raise ModelError(f"the parameter of interest {name!r} is fixed")
        if len(model.pois) == 1:  # Cache misses are a measurable cost in closed forms.
            self.poi, self.parameter = name, model.parameters[name]

    @cached_property
    def poi(self) -> str:
        """The name of the POI. Raises ModelError for a model with several, as a region has."""
        return self.model.poi

    @cached_property
    def parameter(self) -> Parameter:
        return self.model.parameters[self.poi]

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.model, self.minimizer)

    @cached_property
    def poi_index(self) -> int:
        return self.likelihood.get_index(self.poi)

    @cached_property
    def one_bin(self) -> SingleBinForm | None:
        return as_single_bin(self.model)

    @cached_property
    def closed_form_bin(self) -> SingleBinForm | None:
        """`one_bin` if its counts and known background are in the domain of `onebin`, else None."""
        if (one_bin := self.one_bin) is None:
            return None
        off_count = (one_bin.as_on_off() or (0.0,))[0]
        return (
            one_bin
            if max(one_bin.observed, one_bin.known_background, off_count) <= MAX_MAGNITUDE
            else None
        )

    @cached_property
    def signal_bins(self) -> Mask:
        """The mask of the bins whose yields depend on the POI at the best fit."""
        thetas = np.tile(self.bounded_profile.best.theta, (2, 1))
        thetas[1, self.poi_index] += self.bounded_profile.conditional_error
        return np.asarray(np.not_equal(*self.likelihood.compute_yields(thetas)))

    @cached_property
    def asimov_means(self) -> Floats | None:
        """The data as means, if a signal bin has a count that is not an integer; otherwise None.

        Such a count is no outcome. Exact sums and toys test the median outcome of these means.
        """
        likelihood = self.likelihood
        counts = likelihood.data[: likelihood.bin_count]
        is_fractional = abs(counts - np.rint(counts)) > INTEGER_TOLERANCE
        if not (is_fractional.any() and is_fractional[self.signal_bins].any()):
            return None
        return np.where(likelihood.is_count, abs(likelihood.data), likelihood.data)

    @cached_property
    def bounded_profile(self) -> Profile:
        """The profile within the declared bounds."""
        return self._build_profile(self.likelihood.bounds, self.likelihood.init)

    @cached_property
    def nonnegative_profile(self) -> Profile:
        """The profile with POI >= 0, as q-tilde requires."""
        if not self.parameter.lower <= 0 < self.parameter.upper:
            raise MethodError(
                f"CLs and expected bands require {self.poi} = 0 and larger values, but its bounds "
                f"are {self.parameter.bounds}; use 'profile' or 'fc', without a band"
            )
        self.check_finite_yields(0.0)
        if self.parameter.lower == 0:
            return self.bounded_profile
        return self._build_profile(self._replace_lower_bound(0.0), self.likelihood.init)

    @cached_property
    def unbounded_profile(self) -> Profile:
        """The profile whose POI is bounded below only by the constraint yield >= 0."""
        bounded = self.bounded_profile
        if bounded.estimate > bounded.lower or self.is_singular_at_bound:
            return bounded
        return self._build_profile(self.relaxed_bounds, bounded.best.theta)

    @cached_property
    def relaxed_bounds(self) -> ParameterBounds:
        """The bounds without the POI's lower bound, unless a formula is singular there."""
        return (
            self.likelihood.bounds
            if self.is_singular_at_bound
            else self._replace_lower_bound(-math.inf)
        )

    @cached_property
    def is_singular_at_bound(self) -> bool:
        """Whether a formula is singular at the POI's lower bound, as sqrt(mu) is at 0."""
        if not self.model.structure.formulas or self.parameter.lower == -math.inf:
            return False
        theta = self.likelihood.init.copy()
        theta[self.poi_index] = self.parameter.lower
        return self.poi in find_singular_parameters(self.model, theta)

    @cached_property
    def background_fit(self) -> Minimum:
        """The background-only fit. Its deviance is infinite if the data require a signal."""
        return self.nonnegative_profile.fit_globally_at(0.0)

    @cached_property
    def background_parameters(self) -> Floats:
        """The background-only fit or, if the data require a signal, the best fit with POI = 0."""
        theta = self.background_fit.theta
        if self.background_fit.deviance == math.inf:
            theta = self.nonnegative_profile.best.theta.copy()
            theta[self.poi_index] = 0.0
        return theta

    @cached_property
    def asimov_profile(self) -> Profile:
        """The profile of the background-only Asimov data, with POI >= 0."""
        theta = self.background_parameters
        data = self.likelihood.build_asimov_data(theta)
        return Profile(
            self.likelihood, self.poi_index, data, self.nonnegative_profile.bounds, theta
        )

    @cached_property
    def bounded_asimov_profile(self) -> Profile:
        """The Asimov profile within the declared bounds: a non-CLs limit may be negative."""
        if self.parameter.lower == 0:
            return self.asimov_profile
        data, start = self.asimov_profile.data, self.asimov_profile.best.theta
        return Profile(self.likelihood, self.poi_index, data, self.likelihood.bounds, start)

    def limit_blas_threads(self) -> AbstractContextManager[None]:
        """Return the BLAS guard for a whole calculation, which saves entering it for each fit."""
        return limit_blas_threads(len(self.model.parameters) ** 2)

    def open_task_runner(
        self, description: str, *settings: object
    ) -> AbstractContextManager[TaskRunner]:
        """Open the executor, and the checkpoint that the model and `settings` identify."""

        def get_identity() -> object:
            with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
                return self.model.digest, self.minimizer, repr(settings)

        return open_task_runner(self.run_options, description, get_identity)

    def validate_poi_value(self, value: float, label: str) -> float:
        """Return `value` as a float, or raise ModelError if it is outside the POI's bounds."""
        value = as_number(value, label)
        if not self.parameter.lower <= value <= self.parameter.upper:
            raise ModelError(
                f"{self.poi} = {value:g} is outside its bounds {self.parameter.bounds}"
            )
        return value

    def fit_generating_parameters(self, profile: Profile, value: float) -> Floats:
        """Return the conditional fit at POI = `value`, from which toys are drawn."""
        fit = profile.fit_globally_at(value)
        if self.has_negative_yield(fit):
            raise build_impossible_data_error(self.likelihood, profile.data, fit.theta)
        return fit.theta

    def has_negative_yield(self, fit: Minimum) -> bool:
        """Return whether a negative yield, rather than the data, makes the deviance infinite."""
        if fit.deviance < math.inf:
            return False
        return bool(
            (
                self.likelihood.compute_means(fit.theta)[: self.likelihood.bin_count]
                < -ZERO_YIELD_TOLERANCE
            ).any()
        )

    def find_unidentified_parameters(self, null: float) -> list[str]:
        """Return the free formula parameters, such as a mass, with no effect at POI = `null`."""
        referenced = {
            name for formula in self.model.structure.formulas for name in formula.global_names
        }
        free = [self.model.parameters[name] for name in sorted(referenced - {self.poi})]
        names = [
            parameter.name for parameter in free if not (parameter.fixed or parameter.constraint)
        ]
        if not names:
            return []
        likelihood = self.likelihood
        # An amplitude with initial value 0 would mask the effect of the other parameters.
        start = likelihood.init + 0.01 * (likelihood.init == 0)
        theta = np.where(
            likelihood.bounds.fixed, likelihood.init, start.clip(*likelihood.bounds[:2])
        )
        theta[self.poi_index] = null
        mean, unidentified = likelihood.compute_means(theta), []
        for name in names:
            shifted = theta.copy()
            shifted[likelihood.get_index(name)] = 1.001 * theta[likelihood.get_index(name)] or 1e-3
            unidentified += [name] * np.allclose(
                likelihood.compute_means(shifted), mean, rtol=1e-13, atol=1e-13
            )
        return unidentified

    def check_identified(self, null: float) -> None:
        """Raise MethodError if a parameter is unidentified at POI = `null`.

        Wilks's theorem does not hold in that case: Davies, Biometrika 74 (1987) 33.
        """
        if names := self.find_unidentified_parameters(null):
            raise MethodError(
                f"{names[0]!r} has no effect at {self.poi} = {null:g}, so this would ignore the "
                f"look-elsewhere effect; use hm.global_significance(model, {names[0]!r}) or "
                f"'toys', or fix {names[0]!r} for a local significance"
            )

    def check_finite_yields(self, null: float) -> None:
        """Raise MethodError if a formula, such as 1/T, has no value at POI = `null`."""
        if not any(self.poi in formula.global_names for formula in self.model.structure.formulas):
            return
        theta = self.likelihood.init.copy()
        theta[self.poi_index] = null
        if not np.isfinite(self.likelihood.compute_means(theta)).all():
            raise MethodError(
                f"the yields are not finite at {self.poi} = {null:g}, the value without signal; "
                "use `interval`, or a parameter of interest that is 0 without signal"
            )

    def check_any_excluded(self, lower: float, upper: float) -> None:
        """Raise NoLimitError if `lower` to `upper` is the POI's whole range, and is infinite."""
        bounds = self.parameter.lower, self.parameter.upper
        if (lower, upper) == bounds and math.isinf(upper - lower):
            raise self.build_no_limit_error()

    def build_no_limit_error(self) -> NoLimitError:
        """Build the error for an endpoint search that found no excluded value."""
        if self.parameter.upper < math.inf:
            return NoLimitError(
                f"the data exclude no {self.poi} up to its bound, {self.parameter.upper:g}; "
                "remove that bound if it is not physical"
            )
        return NoLimitError(
            f"the data exclude no {self.poi}, however large: it has no effect on the yields, its "
            "effect is bounded, or nuisance parameters can cancel it; `interval` gives any lower "
            "limit"
        )

    def build_notes(self, *fits: Minimum) -> tuple[Note, ...]:
        """Build the notes on nuisance parameters at a bound in `fits`, and on the global search."""
        bounds, names = self.likelihood.bounds, self.likelihood.names
        theta = np.array([fit.theta for fit in fits], ndmin=2)
        at_bound = is_at_bound(bounds, theta).nonzero()[1]
        nuisances = [names[index] for index in sorted(set(at_bound.tolist()) - {self.poi_index})]
        return build_bound_notes(nuisances) + get_search_notes(self.likelihood)

    def _replace_lower_bound(self, lower: float) -> ParameterBounds:
        bounds = ParameterBounds(self.likelihood.bounds.lower.copy(), *self.likelihood.bounds[1:])
        bounds.lower[self.poi_index] = lower
        return bounds

    def _build_profile(self, bounds: ParameterBounds, start: Floats) -> Profile:
        return Profile(self.likelihood, self.poi_index, self.likelihood.data, bounds, start)
