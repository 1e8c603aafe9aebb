"""The expected band of Bayesian limits under the background-only hypothesis.

Computing a posterior for each of thousands of toys is too slow. A few fits rank the toys by an
approximate limit, and posteriors are computed only for the toys nearest to each quantile.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import ndtr

from hepmodels.bayesian.effective_priors import build_effective_prior, resolve_priors
from hepmodels.bayesian.modes import PosteriorMode, find_separated_modes
from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.fitting.local import find_local_minima, fix_parameters
from hepmodels.inference.background_only import (
    compute_count_quantiles,
    get_known_background,
    to_band,
)
from hepmodels.inference.context import InferenceContext
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.likelihood.lowering import with_data
from hepmodels.model.model import Model
from hepmodels.results.inference import SIGMAS, Band
from hepmodels.results.notes import Note
from hepmodels.simulation.toy_runner import check_toy_failures
from hepmodels.utils.typing import Floats

TOY_COUNTS = {True: 20_000, False: 2_000}
"""The number of toys, keyed by whether the posterior is computed by quadrature."""
NEIGHBOUR_COUNTS = {True: 25, False: 5}
"""The number of toys whose median limit estimates each quantile, with the same keys."""

_PROFILE_POINTS = np.array([0.02, 0.2, 0.45, 0.75, 1.1, 1.6, 2.4, 4.0])
"""The POI values at which each toy is profiled, in units of the Asimov limit."""


def compute_expected_band(
    context: InferenceContext,
    cl: float,
    compute_limit: Callable[[Model], float],
    is_quadrature: bool,
) -> tuple[Band, tuple[Note, ...]]:
    """Return the band and notes. Toys, with auxiliary data, come from the background-only fit."""
    model = context.model
    if (background := get_known_background(context)) is not None:
        outcomes = compute_count_quantiles(background)[:, None]
        return to_band(np.array([compute_limit(with_data(model, data)) for data in outcomes])), ()
    likelihood, theta = context.likelihood, context.background_parameters
    asimov_model = with_data(model, likelihood.build_asimov_data(theta))
    asimov_limit = compute_limit(asimov_model)
    modes = [] if is_quadrature else find_separated_modes(PosteriorModel(asimov_model))
    if len(modes) < 2:
        modes = [PosteriorMode(theta, 0.0, 0.0)]

    all_toys = _draw_toys(
        likelihood, theta, TOY_COUNTS[is_quadrature], context.run_options.create_rng(0, 0, 0)
    )
    toys, toy_indices = np.unique(all_toys, axis=0, return_inverse=True)
    approximate = _approximate_limits(likelihood, toys, modes, asimov_limit, cl)[toy_indices]
    failed_count = int(np.isnan(approximate).sum())
    notes = check_toy_failures(failed_count, len(approximate))
    ranked = toy_indices[np.argsort(approximate)[: len(approximate) - failed_count]]

    @cache
    def compute_toy_limit(toy_index: int) -> float:
        return compute_limit(with_data(model, toys[toy_index]))

    def compute_quantile(sigma: int) -> float:
        levels = ndtr(sigma + np.linspace(-0.05, 0.05, NEIGHBOUR_COUNTS[is_quadrature]))
        return float(
            np.median(
                [
                    compute_toy_limit(toy_index)
                    for toy_index in ranked[(levels * len(ranked)).astype(int)]
                ]
            )
        )

    band = to_band(np.sort([compute_quantile(sigma) for sigma in SIGMAS]))
    note = f"the band is from {len(all_toys)} background-only toys, and accurate to a few percent"
    return band, (Note("band_from_toys", note), *notes)


def _approximate_limits(
    likelihood: Likelihood, toys: Floats, modes: list[PosteriorMode], asimov_limit: float, cl: float
) -> Floats:
    """Compute each toy's limit from the sum of its profiles in `modes`; NaN if a fit fails."""
    model = likelihood.model
    prior = build_effective_prior(model.parameters[model.poi], resolve_priors(model)[model.poi])
    low = max(prior.lower, -asimov_limit)
    poi_values = low + _PROFILE_POINTS * min(
        asimov_limit - low, (prior.upper - low) / _PROFILE_POINTS[-1]
    )
    grid = np.linspace(low, poi_values[-1], 401)[1::2]
    basis = np.array([np.interp(grid, poi_values, row) for row in np.eye(len(poi_values))])
    log_density = np.full((len(toys), len(grid)), -np.inf)
    for mode in modes:
        deviances = _compute_profiles(likelihood, toys, mode.theta, poi_values)
        log_volume = mode.log_mass + mode.deviance / 2
        with np.errstate(invalid="ignore"):
            log_density = np.logaddexp(log_density, log_volume - deviances @ basis / 2)
    log_density += prior.compute_log_density(grid)
    cumulative = np.exp(log_density - log_density.max(axis=1, keepdims=True)).cumsum(axis=1)
    limits = [np.interp(cl * row[-1], row, grid) for row in cumulative]
    return np.where(np.isnan(cumulative[:, -1]), np.nan, limits)


def _compute_profiles(
    likelihood: Likelihood, toys: Floats, theta: Floats, poi_values: Floats
) -> Floats:
    """Compute the deviances (toy, POI value) by local fits that start at `theta`."""
    poi_index = likelihood.get_index(likelihood.model.poi)
    bounds, starts, deviances = fix_parameters(likelihood.bounds, poi_index), theta[None].copy(), []
    for poi_value in poi_values:
        starts[:, poi_index] = poi_value
        fits = find_local_minima(likelihood, toys, starts, bounds)
        deviances.append(np.minimum(fits.deviance, 1e6))
        starts = np.where(np.isfinite(fits.deviance)[:, None], fits.theta, theta)
    return np.transpose(deviances)


def _draw_toys(
    likelihood: Likelihood, theta: Floats, toy_count: int, rng: np.random.Generator
) -> Floats:
    """Draw a Latin hypercube sample, in which each observation has its exact marginal."""
    mean = likelihood.compute_means(theta)
    levels = np.tile((np.arange(toy_count)[:, None] + 0.5) / toy_count, len(mean))
    return likelihood.compute_quantiles(rng.permuted(levels, axis=0), mean)
