"""Metropolis-Hastings moves into funnels that NUTS cannot enter.

A systematic such as 10^alpha makes a small sample large in its far tail. If that sample can be
negative, it cancels a large signal. The posterior there is too narrow for the step size, so
trajectories reverse, often without a divergence, and the limit is biased low. The moves leave the
posterior invariant and have no step size, so they restore the missing mass.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.model.constraints import GaussianConstraint
from hepmodels.utils.typing import Floats

TAIL_SIGMA = 4.0
"""The nuisance value, in sigmas, at which nonlinearity is measured."""
MIN_NONLINEARITY_SCORE = 10.0
"""In a funnel, a yield shift exceeds 3 times its linear extrapolation by this many errors."""
MOVE_COUNT = 24
PROPOSAL_SCALE = 1.6
"""The width of the proposal, relative to that of the nuisance parameter's constraint."""


class Funnel(NamedTuple):
    """A bin whose yield grows exponentially with a nuisance; `slope` is d(yield) / d(POI)."""

    nuisance_index: int
    constraint: GaussianConstraint
    bin_index: int
    poi_index: int
    slope: float


def find_funnels(posterior: PosteriorModel) -> list[Funnel]:
    """Find signal bins whose yield shifts far more at `TAIL_SIGMA` than 1 sigma predicts."""
    best_fit, funnels = posterior.best_fit[posterior.free_indices], []
    poi_indices, errors = (
        [*map(posterior.names.index, posterior.model.pois)],
        _compute_poisson_errors(posterior),
    )
    steps = np.array(
        [posterior.widths * (np.arange(len(best_fit)) == poi_index) for poi_index in poi_indices]
    )
    slopes = (
        posterior.compute_yields(best_fit + steps) - posterior.compute_yields(best_fit)
    ) / posterior.widths[poi_indices, None]
    for index in np.flatnonzero(
        posterior.free_indices < posterior.likelihood.global_parameter_count
    ).tolist():
        constraint = posterior.priors[index].parameter.constraint
        if not isinstance(constraint, GaussianConstraint) or index in poi_indices:
            continue
        shifts = _compute_yield_shifts(
            posterior, best_fit[None], index, constraint, [-1, 1, -TAIL_SIGMA, TAIL_SIGMA]
        )
        near, far = np.abs(shifts).reshape(2, 2, -1)
        scores = (far - 3 * TAIL_SIGMA * near).max(axis=0) / errors
        for poi_index, slope in zip(poi_indices, slopes, strict=True):
            signal_scores = np.where(np.abs(slope) > 0, scores, 0.0)
            if signal_scores[bin_index := int(signal_scores.argmax())] > MIN_NONLINEARITY_SCORE:
                funnels.append(
                    Funnel(index, constraint, bin_index, poi_index, float(slope[bin_index]))
                )
    return funnels


def apply_metropolis_moves(
    posterior: PosteriorModel, funnel: Funnel, draws: Floats, rng: np.random.Generator
) -> Floats:
    """Return the draws after the moves, applied where a negative yield shift can cancel signal."""
    values = draws.reshape(-1, draws.shape[-1]).copy()
    # The selection of rows must not depend on the parameters that the moves change.
    points = _set_to_best_fit(posterior, values, funnel.poi_index)
    shifts = _compute_yield_shifts(
        posterior, points, funnel.nuisance_index, funnel.constraint, [-TAIL_SIGMA, TAIL_SIGMA]
    )[..., funnel.bin_index]
    if (
        can_cancel := shifts.min(axis=0) < -_compute_poisson_errors(posterior)[funnel.bin_index]
    ).any():
        values[can_cancel] = _run_metropolis(posterior, funnel, values[can_cancel], rng)
    return values.reshape(draws.shape)


def _run_metropolis(
    posterior: PosteriorModel, funnel: Funnel, values: Floats, rng: np.random.Generator
) -> Floats:
    """Resample the nuisance, and shift the POI to keep the bin's yield approximately constant.

    The shift is the difference of one function at both states, so the Jacobian is 1.
    """
    nuisance_index, constraint, bin_index, poi_index, slope = funnel
    columns, proposal_std = [nuisance_index, poi_index], PROPOSAL_SCALE * constraint.sigma

    def compute_offsets(points: Floats) -> Floats:
        return (
            posterior.compute_yields(_set_to_best_fit(posterior, points, poi_index))[:, bin_index]
            / slope
        )

    def compute_log_weights(points: Floats) -> Floats:
        """Compute ln(posterior / proposal), without the terms that no move changes."""
        yields = posterior.compute_yields(points)
        log_weights = (xlogy(posterior.counts, yields) - yields).sum(axis=1)
        log_weights += sum(
            posterior.priors[column].compute_log_density(points[:, column]) for column in columns
        )
        log_weights += ((points[:, nuisance_index] - constraint.observed) / proposal_std) ** 2 / 2
        return np.where((yields >= 0).all(axis=1), log_weights, -np.inf)

    offsets, current = compute_offsets(values), compute_log_weights(values)
    for _ in range(MOVE_COUNT):
        proposed = values.copy()
        proposed[:, nuisance_index] = rng.normal(constraint.observed, proposal_std, len(values))
        new_offsets = compute_offsets(proposed)
        proposed[:, poi_index] += (
            offsets - new_offsets + rng.normal(0, posterior.widths[poi_index], len(values))
        )
        moved = proposed[:, columns]
        is_inside = (moved > posterior.lower[columns]) & (moved < posterior.upper[columns])
        rows = np.flatnonzero(is_inside.all(axis=1))
        log_weights = compute_log_weights(proposed[rows])
        is_accepted = log_weights + rng.exponential(size=len(rows)) > current[rows]
        accepted = rows[is_accepted]
        values[accepted], offsets[accepted] = proposed[accepted], new_offsets[accepted]
        current[accepted] = log_weights[is_accepted]
    return values


def _set_to_best_fit(posterior: PosteriorModel, values: Floats, index: int) -> Floats:
    points = values.copy()
    points[:, index] = posterior.best_fit[posterior.free_indices[index]]
    return points


def _compute_poisson_errors(posterior: PosteriorModel) -> Floats:
    return np.sqrt(np.maximum(posterior.counts, 1))


def _compute_yield_shifts(
    posterior: PosteriorModel,
    values: Floats,
    index: int,
    constraint: GaussianConstraint,
    sigmas: list[float],
) -> Floats:
    """Compute yield shifts (sigma, row, bin) as nuisance `index` goes from 0 to `sigmas`."""
    points = np.tile(values, (1 + len(sigmas), 1, 1))
    nuisance_values = constraint.observed + constraint.sigma * np.array([0, *sigmas])
    points[..., index] = nuisance_values.clip(posterior.lower[index], posterior.upper[index])[
        :, None
    ]
    yields = posterior.compute_yields(points)
    return yields[1:] - yields[0]  # type: ignore[no-any-return]
