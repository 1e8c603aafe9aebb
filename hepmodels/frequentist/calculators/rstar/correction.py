"""r* - r for any binned model, from the Jacobian of its means and the Hessian at two fits.

Fraser, Reid and Wu, Biometrika 86 (1999) 249. Each datum has a canonical parameter eta(mean):
ln(mean) for a count, mean/sigma^2 for a Gaussian. With A the Jacobian of the means, hats for the
best fit and tildes for the fit at the tested value, phi = A_hat' eta, and

    d = phi_hat - phi_tilde,   S = d(phi)/d(theta) at tilde,   I = the same at hat,
    Q = det(S with the POI's column replaced by d) / det(I) * sqrt(det j_hat / det j_tilde),

where j is the observed information, and j_tilde leaves out the POI. Then r* = r + ln(Q/r)/r.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hepmodels.errors import MethodError
from hepmodels.fitting.global_search.scan_grid import find_singular_parameters
from hepmodels.fitting.local import (
    ZERO_YIELD_TOLERANCE,
    Minimum,
    find_local_minimum,
    find_yield_constraints,
    fix_parameters,
    is_at_bound,
)
from hepmodels.kernels.buffers import ArrowheadMatrix, Jacobian
from hepmodels.kernels.determinants import (
    compute_log_determinant,
    compute_product_determinant,
    get_diagonal,
)
from hepmodels.kernels.newton_step import MIN_INFORMATION, ParameterBounds
from hepmodels.likelihood.likelihood import Derivatives, Likelihood
from hepmodels.onebin.rstar import INTERPOLATION_NODES, INTERPOLATION_RADIUS, interpolate_cubic
from hepmodels.utils.typing import Floats, Mask

MAX_SHIFT = 1.0
"""With nonlinear yields, a larger r* - r indicates that the two fits are in different basins."""

MAX_LINEAR_CURVATURE_SHIFT = 0.025
"""The yields count as linear if their second derivatives contribute less than this to r*."""

_SINGULAR_REASON = "the data do not determine every parameter"


def build_inapplicable_error(reason: str) -> MethodError:
    return MethodError(f"r* does not apply: {reason}; use 'toys', 'cls' or 'fc'")


class RStarTerms(NamedTuple):
    """r and Q at one POI value."""

    r: float
    q: float


class RStarCorrection:
    """The correction r* - r for `data`, whose best fit within `bounds` is `best`.

    Attributes
    ----------
    nuisances
        The mask of the free parameters that have an effect, without the POI.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        data: Floats,
        bounds: ParameterBounds,
        poi_index: int,
        best: Minimum,
    ) -> None:
        self._likelihood = likelihood
        self._data = data
        self._poi_index = poi_index
        self._best = best
        self._conditional_bounds = fix_parameters(bounds, poi_index)
        self.estimate = best.theta.item(poi_index)
        self._empty_bins = (data[: likelihood.bin_count] == 0).nonzero()[0]

        hat, has_effect = self._compute_derivatives(best)
        self._mean, self._jacobian, self._free = hat.mean, hat.jacobian, has_effect & ~bounds.fixed
        if not self._free[poi_index]:
            raise build_inapplicable_error(
                f"{likelihood.names[poi_index]} has no effect at the best fit"
            )
        self.nuisances = self._free & ~self._conditional_bounds.fixed
        log_information, variance = self._compute_log_determinant(hat.hessian, self._free)
        self.sigma = math.sqrt(variance)
        self._eta, weights = likelihood.compute_canonical_parameters(data, hat.mean, hat.mean)
        self._log_scale = (
            log_information / 2
            - self._compute_product_determinant(weights, hat.jacobian, -1, weights)[1]
        )

    def fit_conditional(self, start: Floats, guess: Floats | None = None) -> Minimum:
        """Fit with the POI fixed at its value in `start`."""
        return find_local_minimum(
            self._likelihood,
            self._data,
            start,
            self._conditional_bounds,
            guess=guess,
            profile_index=self._poi_index,
        )

    def is_interpolated(self, value: float) -> bool:
        return abs(value - self.estimate) < INTERPOLATION_RADIUS * self.sigma

    def compute_shift(self, fit: Minimum) -> float:
        """Compute r* - r at a conditional fit; near the best fit it is 0/0, and is interpolated."""
        if self.is_interpolated(value := fit.theta.item(self._poi_index)):
            distance = (value - self.estimate) / self.sigma
            return float(interpolate_cubic(self._node_shifts, distance / INTERPOLATION_RADIUS))
        return 0.0 if fit.deviance == math.inf else self._evaluate_shift(fit)

    def compute_terms(self, fit: Minimum) -> RStarTerms:
        tilde, has_effect = self._compute_derivatives(fit)
        if (inactive := (self.nuisances & ~has_effect).nonzero()[0]).size:
            name = self._likelihood.names[inactive[0]]
            raise build_inapplicable_error(f"{name} has no effect at the tested value")
        log_information, _ = self._compute_log_determinant(tilde.hessian, self.nuisances)
        eta, weights = self._likelihood.compute_canonical_parameters(
            self._data, self._mean, tilde.mean
        )
        sign, log_mixed = self._compute_product_determinant(
            weights, tilde.jacobian, self._poi_index, self._eta - eta
        )
        q = sign * math.exp(self._log_scale + log_mixed - log_information / 2)
        r = math.sqrt(max(fit.deviance - self._best.deviance, 0.0))
        return RStarTerms(math.copysign(r, self.estimate - fit.theta[self._poi_index]), q)

    def _evaluate_shift(self, fit: Minimum) -> float:
        r, q = self.compute_terms(fit)
        if 0 < q * r < math.inf:
            shift = math.log(q / r) / r
            # Linear yields give one minimum, and many nuisance parameters can give a large shift.
            if abs(shift) <= MAX_SHIFT or abs(
                self.compute_curvature_term(self._best) - self.compute_curvature_term(fit)
            ) < MAX_LINEAR_CURVATURE_SHIFT * abs(r):
                return shift
        raise build_inapplicable_error(
            "the best fit and the fit at the tested value are in different basins, or the yields "
            "are too nonlinear between them"
        )

    @cached_property
    def _node_shifts(self) -> list[float]:
        shifts = []
        for node in INTERPOLATION_NODES:
            start = self._best.theta.copy()
            start[self._poi_index] += node * INTERPOLATION_RADIUS * self.sigma
            if (fit := self.fit_conditional(start)).deviance == math.inf:
                raise build_inapplicable_error("a yield is 0 at a POI value close to the best fit")
            shifts.append(self._evaluate_shift(fit))
        return shifts

    def compute_curvature_term(self, fit: Minimum) -> float:
        """Compute the part of ln sqrt(det j[nuisances]) from the yields' second derivatives."""
        likelihood, theta = self._likelihood, fit.theta
        exact, linearized = (
            self._compute_log_determinant(hessian, self.nuisances)[0]
            for hessian in (
                likelihood.compute_derivatives(theta, self._data).hessian,
                likelihood.compute_gauss_newton_hessian(theta, self._data),
            )
        )
        return (exact - linearized) / 2

    def _compute_log_determinant(self, hessian: ArrowheadMatrix, mask: Mask) -> tuple[float, float]:
        """Return ln det of the `mask` submatrix of `hessian`, and the POI's variance."""
        log_det, variance = self._likelihood.call_kernel(
            compute_log_determinant, hessian, mask, self._poi_index
        )
        if math.isnan(log_det):
            raise build_inapplicable_error(_SINGULAR_REASON)
        return log_det, variance

    def _compute_product_determinant(
        self, weights: Floats, jacobian: Jacobian, poi_index: int, column: Floats
    ) -> tuple[float, float]:
        sign, log_det = compute_product_determinant(
            self._likelihood.arrays,
            self._jacobian,
            weights,
            jacobian,
            self._free,
            poi_index,
            column,
        )
        if not math.isfinite(log_det):
            raise build_inapplicable_error(_SINGULAR_REASON)
        return sign, log_det

    def _compute_derivatives(self, fit: Minimum) -> tuple[Derivatives, Mask]:
        """Return the derivatives at `fit` and a mask of the parameters that have an effect.

        Raise MethodError unless `fit` is a smooth, interior minimum.
        """
        likelihood = self._likelihood
        if likelihood.model.structure.formulas:
            at_bound = is_at_bound(self._conditional_bounds, fit.theta).nonzero()[0]
            names = [likelihood.names[index] for index in at_bound]
            if names := names + find_singular_parameters(likelihood.model, fit.theta):
                raise build_inapplicable_error(f"{names[0]} is at a bound or a singular point")
        derivatives = likelihood.compute_derivatives(fit.theta, self._data)
        if (derivatives.mean[self._empty_bins] < ZERO_YIELD_TOLERANCE).any():
            for row in np.flatnonzero(find_yield_constraints(likelihood, fit.theta)[0]):
                name = likelihood.model.bin_names[row]
                raise build_inapplicable_error(f"the fitted yield of {name} is 0")
        return derivatives, abs(
            get_diagonal(likelihood.arrays.blocks, derivatives.hessian)
        ) > MIN_INFORMATION
