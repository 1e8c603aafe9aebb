"""Start values for the fits of many data sets, from the model linearised at one point."""

import numpy as np

from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.families import MIN_NONZERO_COUNT
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.utils.typing import Floats


class LinearizedFit:
    """Weighted least squares around `theta`, with one matrix inversion for all data sets."""

    def __init__(self, likelihood: Likelihood, theta: Floats, bounds: ParameterBounds) -> None:
        self.likelihood, self.theta, self.bounds = likelihood, theta, bounds
        self.mean, self.jacobian, *_ = likelihood.compute_derivatives(theta)
        self.variance = likelihood.compute_variances(self.mean, MIN_NONZERO_COUNT)
        self.covariance = likelihood.invert_hessian(
            likelihood.compute_information(theta), bounds.fixed
        )

    def __call__(self, outcomes: Floats) -> Floats | None:
        """Estimate the parameters for each row of `outcomes`; None if there is no covariance."""
        if self.covariance is None:
            return None
        likelihood = self.likelihood
        bins, auxiliary = likelihood.split_data((outcomes - self.mean) / self.variance)
        scores = likelihood.multiply_jacobian(bins, self.jacobian)
        scores[:, likelihood.constrained_indices] += auxiliary * likelihood.constraint_scales
        fits = self.theta + self.covariance.multiply_rows(scores)
        # Project onto the most violated bound; correlated parameters shift accordingly.
        errors = np.maximum(self.covariance.compute_errors(), 1e-100)
        violations = (fits.clip(self.bounds.lower, self.bounds.upper) - fits) / errors
        farthest = np.arange(len(errors)) == abs(violations).argmax(axis=1)[:, None]
        return fits + self.covariance.multiply_rows(farthest * violations / errors)
