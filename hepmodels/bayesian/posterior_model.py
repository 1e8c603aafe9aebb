"""A model with its effective priors, and the Gaussian approximation of its posterior."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hepmodels.bayesian.effective_priors import EffectivePrior, build_effective_priors
from hepmodels.bayesian.hierarchical import BackgroundGroup, build_background_groups
from hepmodels.errors import MethodError
from hepmodels.fitting.global_search.search import find_global_minimum
from hepmodels.kernels.buffers import Jacobian
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.model.constraints import GaussianConstraint, NormalCountConstraint
from hepmodels.model.model import Model
from hepmodels.numerics.chebyshev import ChebyshevDistribution, Panels
from hepmodels.utils.typing import Floats

MAX_WHITENED_PARAMETERS = 400
"""With more per-bin parameters than this, whitening ignores their correlations."""


class PosteriorModel:
    """A model's posterior, with a surrogate likelihood for fits.

    The surrogate has the model's yields and the priors' supports as bounds. An informative prior
    enters it as a Gaussian constraint. It determines the chains' start and scale, never their
    target density.

    Attributes
    ----------
    free_indices
        The indices of the free parameters, those of `priors`, among all parameters.
    groups
        The joint priors of per-bin backgrounds, which multiply the densities of `priors`.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.priors = build_effective_priors(model)
        self.groups = build_background_groups(self.priors)
        self.names = [prior.name for prior in self.priors]
        settings = {
            prior.name: surrogate
            for prior in self.priors
            if (surrogate := _get_surrogate_settings(prior))
        }
        self.likelihood = Likelihood(model.with_parameters(settings))
        self.free_indices = np.flatnonzero(~self.likelihood.bounds.fixed)
        self.lower = self.likelihood.bounds.lower[self.free_indices]
        self.upper = self.likelihood.bounds.upper[self.free_indices]
        self.is_fully_whitened = (
            len(self.likelihood.names) - self.likelihood.global_parameter_count
            <= MAX_WHITENED_PARAMETERS
        )
        self._prior_distributions: dict[int, ChebyshevDistribution] = {}
        self.counts = self.likelihood.data[: self.likelihood.bin_count]

    @cached_property
    def best_fit(self) -> Floats:
        """The values of all parameters at the maximum of the surrogate likelihood."""
        likelihood = self.likelihood
        return find_global_minimum(
            likelihood, likelihood.data, likelihood.bounds, likelihood.init
        ).theta

    def insert_fixed_values(self, values: Floats) -> Floats:
        """Expand the last axis of `values` from the free parameters to all parameters."""
        theta = np.tile(self.likelihood.init, (*values.shape[:-1], 1))
        theta[..., self.free_indices] = values
        return theta

    def compute_yields(self, values: Floats) -> Floats:
        """Compute the bin yields for `values`, which has the free parameters on its last axis."""
        means = self.likelihood.compute_yields(self.insert_fixed_values(values))
        return means.reshape(*values.shape[:-1], len(self.counts))

    def select_groups(self, columns: list[int]) -> list[tuple[BackgroundGroup, list[int]]]:
        """Return the groups within `columns`, each with its members' indices into `columns`."""
        indices = {column: index for index, column in enumerate(columns)}
        return [
            (group, [indices[column] for column in group.columns])
            for group in self.groups
            if group.columns[0] in indices
        ]

    def draw_from_prior(
        self, columns: list[int], draw_count: int, rng: np.random.Generator
    ) -> Floats:
        """Draw from prior times constraint, shape (draw, column). `columns` has whole groups."""
        levels = rng.random((len(columns), draw_count))
        values = np.transpose(
            [
                self._get_prior_distribution(column).compute_quantile(level)
                for column, level in zip(columns, levels, strict=True)
            ]
        )
        for group, indices in self.select_groups(columns):
            values[:, indices] = group.draw_factors(draw_count, rng)
        return values

    def _get_prior_distribution(self, column: int) -> ChebyshevDistribution:
        if column not in self._prior_distributions:
            self._prior_distributions[column] = build_prior_distribution(self.priors[column])
        return self._prior_distributions[column]

    def compute_information(self, theta: Floats) -> tuple[Floats, Floats]:
        """Compute the Fisher information of the free parameters, diag(precision) + rows' rows.

        `rows` may omit the trailing parameters. Each bin's variance is at least 1, which is that of
        the posterior of an empty bin.
        """
        likelihood = self.likelihood
        mean, jacobian, *_ = likelihood.compute_derivatives(theta)
        variance = np.maximum(mean[: len(self.counts)], np.maximum(self.counts, 1.0))
        precision = self._prior_precision
        if self.is_fully_whitened:
            derivatives = likelihood.to_dense_jacobian(jacobian)[:, self.free_indices]
        else:
            derivatives = jacobian.global_part[
                :, self.free_indices[self.free_indices < likelihood.global_parameter_count]
            ]
            precision, variance = self._eliminate_per_bin_parameters(jacobian, variance)
        rows = derivatives / np.sqrt(variance)[:, None]
        # Along a degenerate direction, the total yield bounds each parameter's range.
        precision = np.maximum(
            precision, pad_with_zeros((rows**2).sum(axis=0), len(precision)) / (10 * variance.sum())
        )
        return np.where(precision > 0, precision, 1 / (1 + theta[self.free_indices] ** 2)), rows

    def _eliminate_per_bin_parameters(
        self, jacobian: Jacobian, variance: Floats
    ) -> tuple[Floats, Floats]:
        """Treat per-bin parameters as independent, and as extra variance of their bins."""
        bin_indices, parameter_indices, values = self.likelihood.list_per_bin_entries(jacobian)
        information = values**2 / variance[bin_indices]
        precision = np.full(len(self.likelihood.init), np.inf)
        precision[self.free_indices] = self._prior_precision
        precision += np.bincount(parameter_indices, information, len(precision))
        noise = information / np.maximum(
            precision[parameter_indices] - information, 1e-3 * information
        )
        return precision[self.free_indices], variance * (
            1 + np.bincount(bin_indices, noise, len(variance))
        )

    @cached_property
    def _prior_precision(self) -> Floats:
        likelihood = self.likelihood
        # With a flat prior, the posterior variance of the mean of a count n is n + 1.
        variances = likelihood.compute_variances(abs(likelihood.data) + likelihood.is_count)
        precision = np.zeros(len(likelihood.names))
        precision[likelihood.constrained_indices] = (
            likelihood.constraint_scales**2 / variances[likelihood.bin_count :]
        )
        return np.maximum(precision[self.free_indices], 12 / (self.upper - self.lower) ** 2)

    @cached_property
    def widths(self) -> Floats:
        """The approximate posterior standard deviation of each free parameter."""
        precision, rows = self.compute_information(self.best_fit)
        eigenvalues, axes = decompose_information(precision, rows)
        variance_ratio = 1 - (axes**2) @ (1 - 1 / eigenvalues)
        min_variance = 1 / (precision + pad_with_zeros((rows**2).sum(axis=0), len(precision)))
        return np.sqrt(np.maximum(variance_ratio / precision, min_variance))


def decompose_information(precision: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """Return the non-unit eigenvalues and eigenvectors of the information scaled by `precision`."""
    _, singular_values, vectors = np.linalg.svd(
        rows / np.sqrt(precision[: rows.shape[1]]), full_matrices=False
    )
    return 1 + singular_values**2, pad_with_zeros(vectors, len(precision)).T


def pad_with_zeros(array: Floats, size: int) -> Floats:
    """Append zeros to the last axis, up to length `size`."""
    return np.concatenate([array, np.zeros((*array.shape[:-1], size - array.shape[-1]))], axis=-1)


def build_prior_distribution(prior: EffectivePrior) -> ChebyshevDistribution:
    """Build the normalised distribution of prior times constraint."""
    if not prior.is_proper:
        raise MethodError(
            f"the prior of {prior.name!r} is improper, so it cannot be sampled; "
            f"give it a proper one, such as priors={{{prior.name!r}: hm.HalfNormal(10)}}"
        )
    return ChebyshevDistribution.from_log_density(
        prior.compute_log_density,
        Panels.from_support(prior.lower, prior.upper, [prior.location_scale]),
    )


def _get_surrogate_settings(prior: EffectivePrior) -> dict[str, Any]:
    """Return the parameter settings that represent `prior` in the surrogate likelihood."""
    parameter, settings = prior.parameter, dict[str, Any]()
    start, constraint = parameter.init, parameter.constraint
    coefficients = getattr(prior.prior, "coefficients", None)
    if (
        coefficients is None
        or coefficients.rate
        or coefficients.precision
        or coefficients.log_precision
    ):
        low, start, high = (
            build_prior_distribution(prior).compute_quantile(np.array([0.16, 0.5, 0.84])).tolist()
        )
        settings["constraint"] = GaussianConstraint(start, max((high - low) / 2, 1e-50))
    elif isinstance(constraint, NormalCountConstraint) and abs(constraint.observed) < 1:
        settings["constraint"] = replace(constraint, observed=1.0)  # 0 has no maximum.
    if settings or (prior.lower, prior.upper) != (parameter.lower, parameter.upper):
        start = min(max(start, prior.lower), prior.upper)
        settings |= {"init": start, "bounds": (prior.lower, prior.upper)}
    return settings
