"""Superposes the modes of a posterior, so that NUTS samples all of them as one.

Mode k has its own whitening x = T_k(z), and the functions r_k(x) are positive and sum to 1. NUTS
samples the sum over k of

    q_k(z) = p(T_k(z)) r_k(T_k(z)) |dT_k / dz|,

which is approximately a standard normal. Each draw then selects k with probability proportional to
q_k(z). T_k(z) follows the posterior p exactly, for any T_k and r_k, so no mode weight is estimated,
and the mode changes between consecutive draws. This is the Warp-U transformation of Wang, Jones and
Meng, J. Comput. Graph. Stat. 31 (2022) 599.
"""

from typing import NamedTuple, Self

import numpy as np

from hepmodels.bayesian.mcmc.reparameterization import (
    Reparameterization,
    whiten_at_point,
    whiten_over_draws,
)
from hepmodels.bayesian.modes import find_separated_modes
from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.utils.typing import Floats, Ints

MAX_DISCRIMINANT_SIZE = 100
"""r_k depends on at most this many parameters: those that differ most between the modes."""
MIN_RETUNING_DRAWS = 200


class Superposition(NamedTuple):
    """The whitening of each mode, with one softplus transform for all, and approximate masses."""

    components: list[Reparameterization]
    log_masses: Floats

    @classmethod
    def from_modes(cls, posterior: PosteriorModel) -> Self:
        modes = find_separated_modes(posterior)
        first = whiten_at_point(posterior, modes[0].theta)
        others = [whiten_at_point(posterior, mode.theta, first) for mode in modes[1:]]
        return cls([first, *others], np.array([mode.log_mass for mode in modes]))

    def retune(self, posterior: PosteriorModel, draws: Floats, labels: Ints) -> Self:
        """Whiten each component over the `draws` that have its index as their label."""
        components: list[Reparameterization] = []
        counts = np.bincount(labels.ravel(), minlength=len(self.components))
        order = np.argsort(-counts)
        for label in order:
            template = components[0] if components else None
            if template and counts[label] < MIN_RETUNING_DRAWS:
                center = self.components[label].to_parameters(np.zeros(draws.shape[-1]))
                components.append(
                    whiten_at_point(posterior, posterior.insert_fixed_values(center), template)
                )
            else:
                components.append(whiten_over_draws(posterior, draws[labels == label], template))
        return type(self)(components, np.log(counts[order] + 1.0))

    def to_parameters(self, z: Floats, labels: Ints) -> Floats:
        """Map each z to the free parameters, by the component that its label indexes."""
        if len(self.components) == 1:
            return self.components[0].to_parameters(z)
        values = np.empty_like(z)
        for label, component in enumerate(self.components):
            values[labels == label] = component.to_parameters(z[labels == label])
        return values

    def build_prior_rows(self, index: int) -> Floats:
        """Build du / dz, the center and the transform of parameter `index`, for each component."""
        return np.array(
            [
                [
                    *component.compute_jacobian(np.array([index]))[0],
                    component.center[index],
                    *component.transforms[index],
                ]
                for component in self.components
            ]
        )

    def build_weight_table(self) -> Floats:
        """Build a table whose row [k, j] has a logit's slopes in z, its offset, and ln |T_k'|.

        The softmax over j of the logits is r_j(T_k(z)). They are the linear discriminants of
        Gaussians with the modes' mean covariance, in the coordinates before the softplus transform.
        """
        components = self.components
        centers = np.array([component.center for component in components])
        unit = np.mean([component.scale for component in components], axis=0)
        indices = np.argsort(-np.ptp(centers, axis=0) / unit)[:MAX_DISCRIMINANT_SIZE]
        centers = ((centers - centers[0]) / unit)[:, indices]
        jacobians = np.array([component.compute_jacobian(indices) for component in components])
        jacobians /= unit[indices, None]
        covariance = np.mean(jacobians @ jacobians.mT, axis=0)
        directions = np.linalg.solve(covariance, centers.T).T
        products = centers @ directions.T
        offsets = products - products.diagonal() / 2 + self.log_masses
        log_jacobians = [[component.log_determinant] * len(components) for component in components]
        return np.dstack([directions @ jacobians, offsets, log_jacobians])
