"""The errors at a minimum on convex kinks of clipped templates, where no Hessian exists.

Away from a kink, -ln L increases with a slope g > 0 and a curvature 1 / v, so by 1/2 at the
distance d = v (sqrt(g^2 + 1 / v) - g). The error of the template is the mean of d on both sides. A
curvature that gives this variance is added along its gradient, as `BestFit` does at a bound.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import lsq_linear

from hepmodels.kernels.buffers import ArrowheadMatrix
from hepmodels.likelihood.covariance import Covariance
from hepmodels.likelihood.likelihood import KINK_DISTANCE, Likelihood
from hepmodels.utils.typing import Floats, Mask

MIN_SLOPE_JUMP = 1e-3
"""A kink that changes the slope of -ln L by less than this, per unit of alpha, is negligible."""


class Kinks:
    """The convex kinks on which the minimum `theta` lies, for the parameters that are `free`.

    `normals` has a unit gradient for each kink, and `slopes` the slopes of -ln L on its two sides.
    """

    def __init__(self, likelihood: Likelihood, theta: Floats, data: Floats, free: Mask) -> None:
        self._theta = theta
        self.normals, self.slopes = np.zeros((0, len(theta))), np.zeros((2, 0))
        if not (cells := likelihood.linearize_cells_at_floor(theta, data)):
            return
        weights, is_above, gradients = cells
        norms = np.linalg.norm(gradients * free, axis=1)
        if not (is_convex := weights * norms > MIN_SLOPE_JUMP).any():
            return
        self.normals = (gradients * free)[is_convex] / norms[is_convex, None]
        jumps = (weights * norms)[is_convex]
        gradient_below = likelihood.compute_gradient(theta, data) * free / 2
        gradient_below -= (jumps * is_above[is_convex]) @ self.normals
        below = lsq_linear(self.normals.T, -gradient_below, (0, jumps), method="bvls").x
        self.slopes = np.array([below, jumps - below])

    def __len__(self) -> int:
        return len(self.normals)

    def average_sides(self, compute: Callable[[Floats], ArrowheadMatrix]) -> ArrowheadMatrix:
        """Average the matrices that `compute` returns just below and just above the kinks."""
        if not len(self):
            return compute(self._theta)
        offset = np.linalg.lstsq(self.normals, np.full(len(self), 2 * KINK_DISTANCE), 1e-3)[0]
        sides = zip(compute(self._theta - offset), compute(self._theta + offset), strict=True)
        return ArrowheadMatrix(*((below + above) / 2 for below, above in sides))

    def compute_variances(self, covariance: Covariance) -> Floats:
        """Compute the variance along each of `normals`."""
        return np.asarray(np.sum(covariance.multiply_rows(self.normals) * self.normals, axis=1))

    def add_curvature(self, matrix: ArrowheadMatrix, covariance: Covariance) -> None:
        """Add the curvature of the kinks to `matrix`, whose inverse is `covariance`."""
        precision = 1 / np.maximum(self.compute_variances(covariance), 1e-100)
        errors = np.mean(1 / (np.sqrt(self.slopes**2 + precision) + self.slopes), axis=0)
        normals = self.normals[:, : len(matrix.global_block)]
        matrix.global_block[:] += (normals.T * (errors**-2 - precision)) @ normals
