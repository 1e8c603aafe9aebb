"""Conditional fits near the best fit by the chord method: Newton steps with a frozen Hessian.

A step then costs one gradient. The Hessian and its factorisation, whose costs are quadratic and
cubic in the number of global parameters, are computed once.
"""

import numpy as np

from hepmodels.fitting.best_fit import BestFit
from hepmodels.likelihood.covariance import Covariance
from hepmodels.utils.typing import Floats, Ints, Mask

MIN_GLOBAL_PARAMETERS = 80
"""With fewer global parameters, Newton's method is as fast."""

MAX_CONTRACTION_RATIO = 0.25
"""A larger ratio of successive predicted decreases shows that the frozen Hessian is inaccurate."""

TOLERANCE = 1e-10
"""A fit has converged when the predicted decrease of -ln L in the next step is below this."""


class ChordMethodSolver:
    """Conditional fits that reuse the Hessian of `best_fit`. Parameters at a bound stay fixed."""

    def __init__(self, best_fit: BestFit) -> None:
        self._best_fit, likelihood = best_fit, best_fit.likelihood
        self._covariance: Covariance | None = None
        if (
            likelihood.global_parameter_count >= MIN_GLOBAL_PARAMETERS
            and not best_fit.at_yield_constraint.any()
            and not len(best_fit.kinks)
        ):
            hessian = likelihood.compute_derivatives(best_fit.theta, best_fit.data).hessian
            inverse = likelihood.invert_hessian(hessian, best_fit.bounds.fixed | best_fit.at_bound)
            self._covariance = inverse if inverse and not inverse.unconstrained.any() else None

    def fit_shifted_nuisances(self, nuisances: Ints, steps: Floats) -> Floats:
        """Fit with each of `nuisances` in turn fixed at its best fit plus each row of `steps`.

        The axes of the result are (row of `steps`, nuisance, parameter). A fit is NaN if its step
        is NaN, or if the iteration does not converge to a minimum within the bounds.
        """
        best_fit, rows = self._best_fit, np.arange(len(nuisances))
        thetas = np.full((*steps.shape, len(best_fit.theta)), np.nan)
        if self._covariance is None:
            return thetas
        tangents = best_fit.compute_covariance_rows(nuisances, self._covariance)
        free = ~best_fit.at_bound[nuisances]
        tangents[free] /= tangents[rows, nuisances][free, None]
        quadratic_terms = np.zeros_like(tangents)
        for row, step in zip(thetas, steps, strict=True):
            selected = np.flatnonzero(free & (abs(step) > 0))
            fixed_indices, distance = nuisances[selected], step[selected, None]
            linear_starts = best_fit.theta + distance * tangents[selected]
            starts = linear_starts + distance**2 * quadratic_terms[selected]
            row[selected] = self._run_iterations(
                self._covariance, starts, fixed_indices, tangents[selected]
            )
            quadratic_terms[selected] = np.nan_to_num((row[selected] - linear_starts) / distance**2)
        return thetas

    def _run_iterations(
        self, covariance: Covariance, thetas: Floats, fixed_indices: Ints, tangents: Floats
    ) -> Floats:
        best_fit, likelihood = self._best_fit, self._best_fit.likelihood
        minima, previous_decrease = np.full_like(thetas, np.nan), np.full(len(thetas), np.inf)
        rows = np.flatnonzero(self._is_within_bounds(thetas))
        while len(rows):
            gradients = np.array(
                [likelihood.compute_gradient(thetas[row], best_fit.data) / 2 for row in rows]
            )
            fixed_entries = np.arange(len(rows)), fixed_indices[rows]
            gradients[fixed_entries] = 0.0
            with np.errstate(invalid="ignore", over="ignore"):  # The likelihood may be 0 here.
                steps = covariance.multiply_rows(gradients)
                steps -= steps[fixed_entries][:, None] * tangents[rows]
                predicted_decrease = np.einsum("ij,ij->i", steps, gradients) / 2
                contraction = predicted_decrease / previous_decrease[rows]
            thetas[rows] -= steps
            valid = (contraction < MAX_CONTRACTION_RATIO) & self._is_within_bounds(thetas[rows])
            stays_at_bound = np.where(
                best_fit.theta <= best_fit.bounds.lower, gradients >= 0, gradients <= 0
            )
            is_first = previous_decrease[rows] == np.inf
            converged = (
                predicted_decrease * np.where(is_first, MAX_CONTRACTION_RATIO, contraction)
                < TOLERANCE
            )
            for row in rows[valid & converged & stays_at_bound[:, best_fit.at_bound].all(axis=1)]:
                if (deviance := likelihood.compute_deviance(thetas[row], best_fit.data)) < np.inf:
                    best_fit.check_no_lower_minimum(deviance, thetas[row])
                    minima[row] = thetas[row]
            previous_decrease[rows], rows = predicted_decrease, rows[valid & ~converged]
        return minima

    def _is_within_bounds(self, thetas: Floats) -> Mask:
        bounds = self._best_fit.bounds
        return np.asarray(((bounds.lower <= thetas) & (thetas <= bounds.upper)).all(axis=1))
