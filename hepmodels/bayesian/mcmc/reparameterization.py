"""Coordinates in which a posterior is approximately a standard normal."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from hepmodels.bayesian.hierarchical import TYPICAL_SHAPE, build_group_arrays
from hepmodels.bayesian.mcmc.envelope import LikelihoodEnvelope
from hepmodels.bayesian.posterior_model import PosteriorModel, decompose_information, pad_with_zeros
from hepmodels.bayesian.transforms import SoftplusTransform, move_off_bounds
from hepmodels.kernels.log_density import TargetDensity
from hepmodels.utils.typing import Floats, Ints

MAX_TRANSFORM_DISTANCE = 4.0
"""A bound this many widths away gets no transform. The rare draws beyond it are rejected."""


class Reparameterization(NamedTuple):
    """u = center + scale * (z + axes (eigen_scale * axes' z)), then the softplus `transform`.

    The transform applies only to the components `bounded_indices` of u.
    """

    center: Floats
    scale: Floats
    axes: Floats
    eigen_scale: Floats
    bounded_indices: Ints
    transform: SoftplusTransform

    def to_parameters(self, z: Floats) -> Floats:
        """Map z, on the last axis, to the free parameters."""
        u: Floats = self.center + self.scale * (
            z + (z @ self.axes * self.eigen_scale) @ self.axes.T
        )
        u[..., self.bounded_indices] = self.transform.to_bounded(u[..., self.bounded_indices])
        return u

    def compute_jacobian(self, indices: Ints) -> Floats:
        """Compute the rows `indices` of du / dz."""
        rows = (self.axes[indices] * self.eigen_scale) @ self.axes.T
        rows[np.arange(len(indices)), indices] += 1
        return self.scale[indices, None] * rows

    @property
    def log_determinant(self) -> float:
        """The logarithm of |du / dz|."""
        return float(np.log(self.scale).sum() + np.log1p(self.eigen_scale).sum())

    @property
    def transforms(self) -> Floats:
        """The fields of `transform` for each parameter; zeros if it has none."""
        transforms = np.zeros((len(self.center), 3))
        transforms[self.bounded_indices] = np.transpose(self.transform)
        return transforms

    def build_target(
        self, posterior: PosteriorModel, envelope: LikelihoodEnvelope
    ) -> TargetDensity:
        transforms = self.transforms
        coefficients = np.array([prior.coefficients for prior in posterior.priors])
        model = posterior.likelihood.arrays, posterior.likelihood.init, posterior.free_indices
        whitening = self.center, self.scale, self.axes.T.copy(), self.eigen_scale
        groups = build_group_arrays(posterior.groups, posterior.free_indices)
        return TargetDensity(
            *model, *whitening, transforms, coefficients, posterior.counts, envelope.array, groups
        )


def whiten_at_point(
    posterior: PosteriorModel, theta: Floats, template: Reparameterization | None = None
) -> Reparameterization:
    """Whiten with the Fisher information at `theta`, and any `template`'s softplus transform."""
    center = move_off_bounds(posterior, theta[posterior.free_indices], posterior.widths)
    for group in posterior.groups:
        factors = theta[posterior.free_indices[group.columns]]
        center[group.columns] = group.limit_offsets(factors, center[group.columns])
    return _build_reparameterization(
        posterior,
        center,
        posterior.widths,
        *posterior.compute_information(posterior.insert_fixed_values(center)),
        template,
    )


def whiten_over_draws(
    posterior: PosteriorModel, draws: Floats, template: Reparameterization | None = None
) -> Reparameterization:
    """Whiten with the information averaged over `draws`, which accounts for curved ridges."""
    draws = draws.reshape(-1, len(posterior.free_indices))
    width = np.maximum(draws.std(axis=0), posterior.widths / 10)
    point_count = int(np.clip(5000 // len(posterior.counts), 2, 50))
    information = [
        posterior.compute_information(theta)
        for theta in posterior.insert_fixed_values(draws[:: -(-len(draws) // point_count)])
    ]
    precision = np.mean([precision for precision, _ in information], axis=0)
    rows = np.vstack([rows for _, rows in information]) / np.sqrt(len(information))
    return _build_reparameterization(
        posterior,
        move_off_bounds(posterior, np.median(draws, axis=0), width),
        width,
        precision,
        rows,
        template,
    )


def _build_transform(
    posterior: PosteriorModel, center: Floats, width: Floats
) -> tuple[Ints, SoftplusTransform]:
    distance = np.minimum(center - posterior.lower, posterior.upper - center) / width
    is_gaussian = [
        prior.is_gaussian and prior.coefficients.precision > 0 for prior in posterior.priors
    ]
    bounded = np.flatnonzero(
        np.where(is_gaussian, distance < MAX_TRANSFORM_DISTANCE, np.isfinite(distance))
    )
    return bounded, SoftplusTransform.from_bounds(
        center[bounded], width[bounded], posterior.lower[bounded], posterior.upper[bounded]
    )


def _build_reparameterization(
    posterior: PosteriorModel,
    center: Floats,
    width: Floats,
    precision: Floats,
    rows: Floats,
    template: Reparameterization | None,
) -> Reparameterization:
    bounded, transform = (
        (template.bounded_indices, template.transform)
        if template
        else _build_transform(posterior, center, width)
    )
    u, slope, jacobian_curvature = center.copy(), np.ones(len(center)), np.zeros(len(center))
    u[bounded] = transform.to_unbounded(center[bounded])
    near_slope, far_slope = expit(u[bounded]), expit(u[bounded] - transform.span)
    slope[bounded] = transform.scale * (near_slope - far_slope)
    jacobian_curvature[bounded] = near_slope * (1 - near_slope) + far_slope * (1 - far_slope)
    precision, rows = precision * slope**2 + jacobian_curvature, rows * slope[: rows.shape[1]]

    # A bin that depends on one parameter adds only to the diagonal, and needs no axis.
    is_single = np.count_nonzero(rows, axis=1) < 2
    precision, rows = (
        precision + pad_with_zeros((rows[is_single] ** 2).sum(axis=0), len(precision)),
        rows[~is_single],
    )
    # A hierarchical prior has the information k (I - 1 1' / n) on the logarithms of n factors.
    common_modes = np.zeros((len(center), len(posterior.groups)))
    for common_mode, group in zip(common_modes.T, posterior.groups, strict=True):
        information = TYPICAL_SHAPE * (slope[group.columns] / center[group.columns]) ** 2
        precision[group.columns] += information
        common_mode[group.columns] = np.sqrt(information / len(information))
    eigenvalues, axes = decompose_information(precision, rows)
    if posterior.groups:
        eigenvalues, axes = _downdate_eigensystem(
            eigenvalues, axes, common_modes / np.sqrt(precision)[:, None]
        )
    is_kept = abs(np.log(eigenvalues)) > np.log(1.2)
    return Reparameterization(
        u,
        precision**-0.5,
        axes[:, is_kept].copy(),
        eigenvalues[is_kept] ** -0.5 - 1,
        bounded,
        transform,
    )


def _downdate_eigensystem(
    eigenvalues: Floats, axes: Floats, vectors: Floats
) -> tuple[Floats, Floats]:
    """Subtract `vectors vectors'` from the matrix with this eigensystem and otherwise unit ones."""
    basis, coordinates = np.linalg.qr(np.hstack([axes, vectors]))
    weights = np.append(eigenvalues - 1, -np.ones(vectors.shape[1]))
    shifts, rotation = np.linalg.eigh(coordinates * weights @ coordinates.T)
    return np.maximum(1 + shifts, 1e-6), basis @ rotation
