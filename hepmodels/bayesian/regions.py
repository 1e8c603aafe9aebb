"""The highest posterior density region: on a grid for few nuisances, else by MCMC."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hepmodels.bayesian import joint_density, mcmc
from hepmodels.bayesian.credible_sets import (
    get_prior_notes,
)
from hepmodels.bayesian.effective_priors import EffectivePrior
from hepmodels.bayesian.modes import find_conditional_modes
from hepmodels.bayesian.runner import PosteriorRunner
from hepmodels.errors import MethodError, ModelError
from hepmodels.fitting.global_search.grid_search import get_search_notes
from hepmodels.fitting.local import fix_parameters
from hepmodels.fitting.profile_2d import ProfileGrid, ProfileScan2D
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.model.model import Model
from hepmodels.results.intervals import Region
from hepmodels.results.notes import Note
from hepmodels.utils.parallel import RunOptions
from hepmodels.utils.typing import Floats

POINT_COUNT = 101
MAX_GRID_NUISANCES = 12
GRID_SIGMAS = (6.0, 12.0, 24.0)
"""The grid half-widths to try, in sigmas of the likelihood. A prior may shift the posterior."""
MAX_EDGE_DENSITY = 1e-3
MAX_NUISANCE_EXCESS = 16.0
"""The grid integral may omit a mode whose deviance is this far above the conditional fit's."""


def compute_posterior_region(
    model: Model, runner: PosteriorRunner, cl: float, grid: Mapping[str, Floats]
) -> Region:
    priors = joint_density.build_unconstrained_priors(model)
    if runner.using != "mcmc" and len(priors) <= 2 + MAX_GRID_NUISANCES:
        scan = ProfileScan2D(
            Likelihood(_restrict_to_support(model, priors)), grid, runner.task_runner
        )
        if region := _compute_grid_region(
            scan, [priors[name] for name in model.pois], cl, runner.run_options
        ):
            return replace(
                region, notes=(*get_prior_notes(model), *get_search_notes(scan.likelihood))
            )
    if runner.using == "exact":
        raise MethodError("this posterior cannot be integrated on a grid; use 'bayes'")
    if grid:
        raise ModelError("the posterior cannot be integrated on the given 'grid'; omit 'grid'")
    return _compute_mcmc_region(
        model, runner, [priors[name] for name in model.pois], cl, runner.precision
    )


def _restrict_to_support(model: Model, priors: Mapping[str, EffectivePrior]) -> Model:
    """Return the model with the priors' supports as parameter bounds."""
    settings = {}
    for name, prior in priors.items():
        init = min(max(prior.parameter.init, prior.lower), prior.upper)
        settings[name] = {"init": init, "bounds": (prior.lower, prior.upper)}
    return model.with_parameters(settings)


def _compute_grid_region(
    scan: ProfileScan2D, priors: list[EffectivePrior], cl: float, run_options: RunOptions
) -> Region | None:
    def compute_log_profile(grid: ProfileGrid) -> Floats:
        return joint_density.compute_log_prior(grid.axes, priors) - grid.deviance / 2

    def compute_refinement_score(grid: ProfileGrid, axis: int) -> Floats:
        """Estimate the discretization error of the mass in each grid interval along `axis`."""
        log_profile = compute_log_profile(grid)
        steps = np.moveaxis(
            abs(np.diff(np.exp(log_profile - log_profile.max()), axis=axis)), axis, 0
        )
        total_steps: Floats = steps @ joint_density.compute_trapezoid_weights(grid.axes[1 - axis])
        return total_steps * np.diff(grid.axes[axis])

    for name, prior in zip(scan.pois, priors, strict=True):
        values = scan.fixed_axes.get(name)
        if values is not None and (values[0] < prior.lower or values[-1] > prior.upper):
            return None
    for max_sigma in GRID_SIGMAS:
        try:
            grid = scan.scan_adaptively(max_sigma, POINT_COUNT, compute_refinement_score)
        except MethodError:  # The likelihood region is unbounded.
            return None
        mass = joint_density.compute_masses(grid.axes, compute_log_profile(grid))
        if _is_contained(grid.axes, mass, priors):
            break
    else:
        return None
    if np.sum(~scan.likelihood.bounds.fixed) == 2:
        return _build_region("bayes-grid", scan.pois, cl, grid.axes, compute_log_profile(grid))
    return _compute_marginal_region(scan, grid, compute_log_profile(grid), priors, cl, run_options)


def _compute_marginal_region(
    scan: ProfileScan2D,
    grid: ProfileGrid,
    log_profile: Floats,
    priors: list[EffectivePrior],
    cl: float,
    run_options: RunOptions,
) -> Region | None:
    """Integrate the nuisances where the profile has mass.

    Returns None if that area is too small, or if the nuisances have several modes there.
    """
    mass = joint_density.compute_masses(grid.axes, log_profile)
    tail_ratio = (1 - joint_density.compute_credibility(log_profile, mass)) / (1 - cl)
    is_relevant = tail_ratio > 1e-3
    if _has_nuisance_modes(scan, grid.theta[is_relevant], mass[is_relevant]):
        return None
    halves = joint_density.integrate_nuisances(
        scan.likelihood, grid.theta, mass, is_relevant, run_options, scan.runner
    )
    if halves is None:
        return None
    halves += joint_density.compute_log_prior(grid.axes, priors)
    if (
        joint_density.compute_masses(grid.axes, np.logaddexp(*halves))[tail_ratio < 1e-2].sum()
        > (1 - cl) / 20
    ):
        return None
    region, *half_regions = (
        _build_region("bayes-grid", scan.pois, cl, grid.axes, log_density)
        for log_density in (np.logaddexp(*halves), *halves)
    )
    boundary = np.argsort(abs(region.level - cl), axis=None)[:POINT_COUNT]
    differences = (half_regions[0].level - half_regions[1].level).ravel()[boundary]
    return replace(region, error=float(np.sqrt(np.mean(differences**2)) / 2))


def _has_nuisance_modes(scan: ProfileScan2D, points: Floats, mass: Floats) -> bool:
    """Search for a second mode at the POI values of the peak and of the extremes of `points`."""
    likelihood = scan.likelihood
    indices = [*map(likelihood.get_index, scan.pois)]
    bounds, pois = fix_parameters(likelihood.bounds, *indices), points[:, indices]
    projections = pois / pois.std(axis=0) @ [[1, 0, 1, 1], [0, 1, 1, -1]]
    return any(
        len(find_conditional_modes(likelihood, bounds, points[row], MAX_NUISANCE_EXCESS)) > 1
        for row in {mass.argmax(), *projections.argmin(axis=0), *projections.argmax(axis=0)}
    )


def _is_contained(axes: list[Floats], mass: Floats, priors: list[EffectivePrior]) -> bool:
    """Return whether the density is negligible at each grid edge that is not a prior's bound."""
    for axis_index, (axis, prior) in enumerate(zip(axes, priors, strict=True)):
        density = mass.sum(axis=1 - axis_index) / joint_density.compute_trapezoid_weights(axis)
        for edge_index, bound in (0, prior.lower), (-1, prior.upper):
            if axis[edge_index] != bound and density[edge_index] * np.ptp(axis) > MAX_EDGE_DENSITY:
                return False
    return True


def _compute_mcmc_region(
    model: Model, runner: PosteriorRunner, priors: list[EffectivePrior], cl: float, precision: float
) -> Region:
    sampler = runner.build_sampler(model, cl, precision)
    indices = [sampler.posterior_model.names.index(name) for name in model.pois]

    def compute_error(chains: mcmc.sampler.Chains) -> float:
        """Compute the Monte Carlo error of the mass of an ellipse that approximates the region."""
        pairs = chains.values[..., indices]
        offsets = pairs - pairs.mean(axis=(0, 1))
        distances = np.sum(
            offsets @ np.linalg.inv(np.cov(pairs.reshape(-1, 2).T)) * offsets, axis=2
        )
        return mcmc.convergence.compute_mcse((distances < np.quantile(distances, cl)).astype(float))

    chains, diagnostics = sampler.sample_chains(
        lambda chains: (compute_error(chains) / (precision / 2)) ** 2
    )
    axes, density, mass = joint_density.estimate_density(
        chains.values[..., indices].reshape(-1, 2), priors
    )
    note = Note(
        "chain_diagnostics", f"{chains.size} draws in {len(chains.values)} chains: {diagnostics}"
    )
    region = _build_region("bayes-mcmc", model.pois, cl, axes, density, mass)
    return replace(region, error=compute_error(chains), notes=(*get_prior_notes(model), note))


def _build_region(
    method: str,
    pois: tuple[str, ...],
    cl: float,
    axes: list[Floats],
    density: Floats,
    mass: Floats | None = None,
) -> Region:
    """Build a region with points ranked by `density`, which is logarithmic if `mass` is None."""
    level = joint_density.compute_credibility(
        density, joint_density.compute_masses(axes, density) if mass is None else mass
    )
    mode = np.unravel_index(density.argmax(), density.shape)
    estimate = tuple(axis.item(int(index)) for axis, index in zip(axes, mode, strict=True))
    return Region(
        method=method, pois=pois, cl=cl, x=axes[0], y=axes[1], level=level, estimate=estimate
    )
