"""The best fit that `fit` and all diagnostics share: its covariance and MINOS errors."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from hepmodels.errors import ConvergenceError
from hepmodels.fitting.global_search.search import (
    LowerMinimumError,
    find_global_minimum,
    restart_on_lower_minimum,
)
from hepmodels.fitting.kink_errors import Kinks
from hepmodels.fitting.local import Minimum, find_yield_constraints, is_at_bound
from hepmodels.fitting.profile import Profile, find_profile_interval
from hepmodels.kernels.buffers import ArrowheadMatrix
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.covariance import Covariance
from hepmodels.likelihood.families import MIN_NONZERO_COUNT
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.results.notes import Note, build_bound_notes, format_names
from hepmodels.utils.typing import Floats, Ints, Mask

MAX_PER_BIN_REFITS = 100
"""Maximum number of per-bin parameters to refit, which keeps the cost linear in the bin count."""

NEAR_BOUND_SIGMAS = 1.5
"""A Hessian error is replaced by MINOS errors if a bound is within this many standard errors."""

MIN_MINOS_CORRELATION = 0.3
"""Below this correlation, fixing one parameter changes the error of the other by less than 5%."""


class BestFit:
    """The `minimum` of `likelihood` for `data` within `bounds`, with its covariance and errors."""

    def __init__(
        self, likelihood: Likelihood, data: Floats, bounds: ParameterBounds, minimum: Minimum
    ) -> None:
        self.likelihood, self.data, self.bounds = likelihood, data, bounds
        self.minimum, self.theta = minimum, minimum.theta
        self.free_indices: Ints = np.flatnonzero(~bounds.fixed)
        self.at_bound = is_at_bound(bounds, minimum.theta)
        self.at_yield_constraint = find_yield_constraints(likelihood, minimum.theta)[1]
        self.kinks = Kinks(likelihood, minimum.theta, data, ~(bounds.fixed | self.at_bound))

    @property
    def notes(self) -> tuple[Note, ...]:
        notes = build_bound_notes(self.get_names(self.at_bound))
        if self.at_yield_constraint.any():
            notes += (Note("zero_yield", "a bin has a yield of 0 at the best fit"),)
        return notes + self.build_undetermined_notes() + self.build_kink_notes()

    def build_kink_notes(self) -> tuple[Note, ...]:
        if not len(self.kinks):
            return ()
        sizes = abs(self.kinks.normals).max(axis=0)
        names = self.get_names(np.argsort(-sizes)[: np.sum(sizes > sizes.max() / 3)])
        message = (
            f"the best fit lies where a template reaches its floor, so -ln L has a kink in "
            f"{format_names(names)}; errors average its two sides"
        )
        return (Note("clipped_template", message),)

    def build_undetermined_notes(self) -> tuple[Note, ...]:
        names = self.get_names(self.covariance.unconstrained)
        message = f"the data do not determine {format_names(names)}"
        return (Note("undetermined_parameters", message),) * bool(names)

    def get_names(self, selection: Mask | Ints) -> list[str]:
        names = self.likelihood.names
        return [names[index] for index in np.arange(len(names))[selection]]

    @property
    def covariance(self) -> Covariance:
        """The inverse Hessian, augmented so that a parameter at a bound has its one-sided error."""
        return self._inverse[0]

    @property
    def uses_expected_information(self) -> bool:
        return not self._inverse[1]

    @cached_property
    def _inverse(self) -> tuple[Covariance, bool]:
        """The result of `_invert_hessian` for the penalty that gives one-sided errors.

        If -ln L increases from the bound with derivative g and profiled curvature c, that error d
        solves 2 g d + c d^2 = 1. Adding 2 g / d to the diagonal element makes the variance d^2.
        """
        at_bound = np.flatnonzero(self.at_bound)
        if not len(at_bound):
            return self._invert_hessian(None)
        derivative = abs(self.likelihood.compute_gradient(self.theta, self.data)[at_bound]) / 2
        penalty = np.zeros(len(self.theta))
        penalty[at_bound] = 4 * derivative**2
        inverse = self._invert_hessian(penalty)
        for _ in range(3):
            curvature = inverse[0].compute_errors()[at_bound] ** -2 - penalty[at_bound]
            required = (
                2 * derivative * (derivative + np.sqrt(np.maximum(derivative**2 + curvature, 0)))
            )
            if (abs(required - penalty[at_bound]) <= 1e-9 * required).all():
                break
            penalty[at_bound] = required
            inverse = self._invert_hessian(penalty)
        return inverse

    @cached_property
    def errors(self) -> Floats:
        return self.covariance.compute_errors()

    def compute_covariance_rows(
        self, indices: Ints, covariance: Covariance | None = None
    ) -> Floats:
        """Compute the rows `indices` of the covariance matrix without building the dense matrix."""
        low_rank_factor, blocks, block_parameters, _ = covariance or self.covariance
        rows = np.zeros((len(indices), len(self.theta) + 1))
        rows[:, :-1] = low_rank_factor[indices] @ low_rank_factor.T
        row, block, column = np.nonzero(block_parameters == indices[:, None, None])
        rows[row[:, None], block_parameters[block]] += blocks[block, column]
        return rows[:, :-1]

    def compute_correlation_rows(
        self, indices: Ints, covariance: Covariance | None = None
    ) -> Floats:
        """Compute rows of the correlation matrix; 0 for fixed and undetermined parameters."""
        errors = (covariance or self.covariance).compute_errors()
        scale = np.where(errors > 0, errors, np.inf)
        return self.compute_covariance_rows(indices, covariance) / scale[indices, None] / scale

    def select_leading_parameters(self, candidates: Ints, weight: Floats) -> Ints:
        """Select all global `candidates`, and the MAX_PER_BIN_REFITS per-bin ones by `weight`."""
        per_bin = candidates[candidates >= self.likelihood.global_parameter_count]
        dropped = per_bin[np.argsort(-weight[per_bin], kind="stable")[MAX_PER_BIN_REFITS:]]
        return np.setdiff1d(candidates, dropped)

    @cached_property
    def asymmetric_errors(self) -> Floats:
        """The errors (down, up): MINOS errors where a boundary affects them, else Hessian ones."""
        distance_to_bound = np.array(
            [self.theta - self.bounds.lower, self.bounds.upper - self.theta]
        )
        errors: Floats = np.where(
            self.errors < np.inf, np.minimum(self.errors, distance_to_bound), np.inf
        )
        near_boundary = (
            distance_to_bound.min(axis=0) < NEAR_BOUND_SIGMAS * self.errors
        ) | self.at_yield_constraint
        weight = near_boundary.astype(float)
        if self.at_bound.any():
            unpenalized = self._invert_hessian(None)[0]
            at_bound = self.select_leading_parameters(np.flatnonzero(self.at_bound), weight)
            weight += abs(self.compute_correlation_rows(at_bound, unpenalized)).max(axis=0)
        if len(self.kinks):
            normals, scale = self.kinks.normals, np.where(self.errors > 0, self.errors, np.inf)
            kink_errors = np.sqrt(self.kinks.compute_variances(self.covariance))
            correlations = self.covariance.multiply_rows(normals) / kink_errors[:, None] / scale
            weight += abs(correlations).max(axis=0)
        needs_minos = np.flatnonzero(
            (weight > MIN_MINOS_CORRELATION) & ~self.bounds.fixed & (self.errors < np.inf)
        )
        for index in self.select_leading_parameters(needs_minos, weight).tolist():
            errors[:, index] = self.compute_minos_errors(index, self.bounds)
        return errors

    def compute_minos_errors(self, index: int, bounds: ParameterBounds) -> tuple[float, float]:
        """Compute the distances (down, up) to t = 1, or to a bound, for parameter `index`."""
        try:
            profile = Profile(self.likelihood, index, self.data, bounds, self.theta)
            lower, upper = find_profile_interval(profile, 1.0)
        except ConvergenceError as error:
            causes = "".join(f"; {note}" for note in self.notes)
            name = self.likelihood.names[index]
            raise ConvergenceError(f"{name} has no MINOS errors: {error}{causes}") from None
        self.check_no_lower_minimum(profile.best.deviance, profile.best.theta, tolerance=1e-4)
        return max(self.theta.item(index) - lower, 0.0), max(upper - self.theta.item(index), 0.0)

    def check_no_lower_minimum(
        self, deviance: float, theta: Floats, tolerance: float = 1e-3
    ) -> None:
        if deviance < self.minimum.deviance * (1 - 1e-9) - tolerance:
            raise LowerMinimumError(theta)

    def _invert_hessian(self, penalty: Floats | None) -> tuple[Covariance, bool]:
        """Invert the Hessian, plus `penalty` on its diagonal; also return whether it was used.

        The expected information replaces it if it is not positive definite, or if a yield is 0.
        """
        likelihood = self.likelihood

        def invert(matrix: ArrowheadMatrix) -> Covariance | None:
            covariance = likelihood.invert_hessian(matrix, self.bounds.fixed, penalty)
            if not (covariance and len(self.kinks)):
                return covariance
            self.kinks.add_curvature(matrix, covariance)
            return likelihood.invert_hessian(matrix, self.bounds.fixed)

        if not self.at_yield_constraint.any():
            compute_hessian = partial(
                likelihood.compute_boundary_hessian, data=self.data, at_bound=self.at_bound
            )
            observed = invert(self.kinks.average_sides(compute_hessian))
            if observed and not observed.unconstrained.any():
                return observed, True
        if expected := invert(likelihood.compute_information(self.theta)):
            return expected, False
        raise ConvergenceError(
            "the fit has no covariance: the derivatives of the yields are not finite"
        )


def run_diagnostic[Result](
    likelihood: Likelihood, diagnostic: Callable[[BestFit], Result]
) -> Result:
    """Fit `likelihood` and run `diagnostic`, restarting from any lower minimum that it finds."""
    data, bounds, starts = likelihood.data, likelihood.bounds, [likelihood.init]

    def run_calculation() -> Result:
        minimum = find_global_minimum(likelihood, data, bounds, starts[-1])
        return diagnostic(BestFit(likelihood, data, bounds, minimum))

    return restart_on_lower_minimum(
        "the check of the best fit", run_calculation, set_start=starts.append
    )


def compute_prefit_estimates(likelihood: Likelihood, data: Floats) -> tuple[Floats, Floats]:
    """Compute each parameter's value and error from its constraint alone; NaN if it has none.

    An auxiliary count n has the error sqrt(n), or 1 if n is 0.
    """
    auxiliary = data[likelihood.bin_count :]
    nominal, width = np.full((2, len(likelihood.names)), np.nan)
    nominal[likelihood.constrained_indices] = auxiliary / likelihood.constraint_scales
    error = likelihood.compute_constraint_widths(data, MIN_NONZERO_COUNT)
    width[likelihood.constrained_indices] = error / likelihood.constraint_scales
    return nominal, width
