"""The joint posterior of two parameters on a grid, and its highest-density regions."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import logsumexp, ndtri

from hepmodels.bayesian.effective_priors import (
    EffectivePrior,
    build_effective_prior,
    resolve_priors,
)
from hepmodels.bayesian.hierarchical import build_background_groups, compute_group_log_prior
from hepmodels.fitting.local import find_local_minima
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.model.model import Model
from hepmodels.utils.parallel import Arrays, RunOptions, TaskRunner
from hepmodels.utils.typing import Floats, Mask

DRAWS_PER_POINT = 64
POINTS_PER_TASK = 200
PROPOSAL_SCALE = 1.15
"""The width of the nuisance proposal, relative to the width from the Hessian."""
MIN_EFFICIENCY = 0.25
HISTOGRAM_BIN_COUNT = 120


def build_unconstrained_priors(model: Model) -> dict[str, EffectivePrior]:
    """Build each free parameter's prior without its constraint, which is in the likelihood."""
    return {
        name: build_effective_prior(replace(model.parameters[name], constraint=None), prior)
        for name, prior in resolve_priors(model).items()
    }


def compute_log_prior(axes: list[Floats], priors: list[EffectivePrior]) -> Floats:
    """Compute the log prior on the grid. At a pole, as of 1/sqrt(x), use the cell's mean."""
    log_priors = []
    for axis, prior in zip(axes, priors, strict=True):
        log_prior = prior.compute_log_density(axis)
        log_priors.append(
            np.where(
                log_prior < np.inf,
                log_prior,
                prior.compute_log_density(axis + (axis[1] - axis[0]) / 8),
            )
        )
    return np.add.outer(*log_priors)


def compute_trapezoid_weights(axis: Floats) -> Floats:
    """Compute the weights of the trapezoidal rule."""
    return np.convolve(np.diff(axis), [0.5, 0.5])


def compute_masses(axes: list[Floats], log_density: Floats) -> Floats:
    """Compute the probability mass of each grid point."""
    mass: Floats = np.exp(log_density - log_density.max()) * np.outer(
        *map(compute_trapezoid_weights, axes)
    )
    return mass / float(mass.sum())


def compute_credibility(density: Floats, mass: Floats) -> Floats:
    """Compute, for each point, the mass at higher density plus half the mass at equal density."""
    _, rank = np.unique(-density.ravel(), return_inverse=True)
    mass_by_rank = np.bincount(rank, mass.ravel())
    level: Floats = (mass_by_rank.cumsum() - mass_by_rank / 2)[rank].reshape(density.shape)
    return level.clip(0, 1)


def integrate_nuisances(
    likelihood: Likelihood,
    theta: Floats,
    mass: Floats,
    is_relevant: Mask,
    run_options: RunOptions,
    task_runner: TaskRunner,
) -> Floats | None:
    """Compute ln of the likelihood integrated over the nuisance parameters.

    This is importance sampling from the Laplace approximation at the conditional fits `theta`. All
    points share one quasi-random sample, so the result is smooth. Each half of the sample gives one
    estimate, along the first axis. Returns None if the effective sample size is too small at points
    that have `mass`.
    """
    from scipy.stats import qmc

    priors = build_unconstrained_priors(likelihood.model)
    nuisances = [prior for name, prior in priors.items() if name not in likelihood.model.pois]
    uniform = qmc.Sobol(len(nuisances), seed=run_options.create_rng(0)).random(DRAWS_PER_POINT)
    points = theta[is_relevant]
    batches = np.split(points, range(POINTS_PER_TASK, len(points), POINTS_PER_TASK))
    compute_batch = partial(_compute_log_weights, likelihood, nuisances, ndtri(uniform))
    log_weights = task_runner.map_batches(f"nuisances {len(points)}", compute_batch, batches)[
        "logs"
    ]
    with np.errstate(invalid="ignore"):
        effective_sizes = np.exp(
            2 * logsumexp(log_weights, axis=1) - logsumexp(2 * log_weights, axis=1)
        )
    relevant_mass = mass[is_relevant]
    if relevant_mass @ ~(effective_sizes > MIN_EFFICIENCY * DRAWS_PER_POINT) > 0.002:
        return None
    halves = np.full((2, *mass.shape), -np.inf)
    halves[:, is_relevant] = logsumexp(log_weights.reshape(len(log_weights), 2, -1), axis=2).T
    return halves


def _compute_log_weights(
    likelihood: Likelihood, nuisances: list[EffectivePrior], normal: Floats, points: Floats
) -> Arrays:
    indices = [likelihood.get_index(prior.name) for prior in nuisances]
    groups = build_background_groups(nuisances)
    lower, upper, fixed = likelihood.bounds
    log_weights = np.full((len(points), len(normal)), -np.inf)
    for row, theta in enumerate(points):
        try:
            cholesky = np.linalg.cholesky(
                likelihood.compute_hessian(theta)[np.ix_(indices, indices)] / 2
            )
        except np.linalg.LinAlgError:
            continue
        draws = np.tile(theta, (len(normal), 1))
        draws[:, indices] += PROPOSAL_SCALE * np.linalg.solve(cholesky.T, normal.T).T
        is_inside = ((lower <= draws) & (draws <= upper)).all(axis=1)
        if not is_inside.any():
            continue
        all_fixed = ParameterBounds(lower, upper, np.ones_like(fixed))
        fits = find_local_minima(
            likelihood, likelihood.data[None], draws[is_inside], all_fixed, retry=False
        )
        log_prior = compute_group_log_prior(groups, draws[is_inside][:, indices]) + sum(
            prior.compute_log_density(draws[is_inside, i])
            for i, prior in zip(indices, nuisances, strict=True)
        )
        log_proposal = (
            np.log(cholesky.diagonal()).sum() - np.sum(normal[is_inside] ** 2, axis=1) / 2
        )
        deviance = np.nan_to_num(fits.deviance, nan=np.inf, posinf=np.inf)
        log_weights[row, is_inside] = log_prior - deviance / 2 - log_proposal
    return {"logs": log_weights}


def estimate_density(
    draws: Floats, priors: list[EffectivePrior]
) -> tuple[list[Floats], Floats, Floats]:
    """Return a grid, the kernel density estimate on it, and the fraction of draws per point."""
    from scipy.ndimage import gaussian_filter

    axes = []
    for column, prior in zip(draws.T, priors, strict=True):
        low, high = np.quantile(column, [1e-4, 1 - 1e-4])
        endpoints = (
            max(low - (high - low) / 10, prior.lower),
            min(high + (high - low) / 10, prior.upper),
        )
        axes.append(np.linspace(*endpoints, HISTOGRAM_BIN_COUNT))
    edges = [np.r_[-np.inf, (axis[:-1] + axis[1:]) / 2, np.inf] for axis in axes]
    mass = np.histogramdd(draws, edges)[0] / len(draws)
    # Scott's rule, with each parameter's standard deviation conditional on the other.
    bandwidths = np.linalg.inv(np.cov(draws.T)).diagonal() ** -0.5 * len(draws) ** (-1 / 6)
    density = mass / np.outer(*map(compute_trapezoid_weights, axes))
    steps = [axis[1] - axis[0] for axis in axes]
    return axes, gaussian_filter(density, bandwidths / steps, mode="mirror"), mass
