"""Feldman-Cousins p-values of many hypotheses, from one shared pool of toys.

Each toy is fitted globally once, and enters every hypothesis with the importance weight
P(toy | hypothesis) / P(toy | proposal mixture). Nuisance parameters are generated at their
conditional fit to the data, and profiled in each toy. Nothing is interpolated, so the likelihood
may be multimodal. Feldman and Cousins, Phys. Rev. D 57 (1998) 3873, section V.

A toy's statistic at each hypothesis is predicted from one fit at its most likely hypothesis, and
used as a control variate. Fits of a subsample, mostly near the threshold, correct that p-value.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hepmodels.fitting.global_search.search import find_global_minima
from hepmodels.fitting.local import fix_parameters
from hepmodels.fitting.profile_2d import ProfileGrid
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.results.notes import Note
from hepmodels.simulation.sample_space import TIE_TOLERANCE, SampleSpace
from hepmodels.simulation.toy_runner import (
    check_toy_failures,
    compute_checksum,
    run_toy_batches,
)
from hepmodels.utils.parallel import Arrays, TaskRunner
from hepmodels.utils.typing import Floats, Ints

TOYS_PER_TASK = 250
POINTS_PER_TASK = 50
HYPOTHESES_PER_POINT = 10
"""Approximate number of proposal hypotheses whose toys contribute at one point."""
INITIAL_FIT_COUNT = 24
SAMPLING_HALF_WIDTH = 0.25
"""Predicted distance from the threshold, in sigmas, at which a toy's sampling rate is halved."""
FIT_TOLERANCE = 1e-3


class PooledPValues(NamedTuple):
    """The p-value and its error at each point, the counts of all and of failed toys, and notes."""

    pvalues: Floats
    errors: Floats
    toy_count: int
    failure_count: int
    notes: tuple[Note, ...] = ()


class _ToyPool(NamedTuple):
    """Toys with the results of their fits.

    After subtracting twice a toy's log ratio at a point, `upper_bound` is its statistic before the
    nuisance parameters are profiled, and `control_variate` approximates the profiled statistic.
    Profiling moves the parameters by approximately `shift`.
    """

    space: SampleSpace
    data: Floats
    log_weight: Floats
    min_deviance: Floats
    upper_bound: Floats
    control_variate: Floats
    shift: Floats


def compute_unified_pvalues(
    likelihood: Likelihood,
    indices: list[int],
    points: Floats,
    observed: Floats,
    cl: float,
    toy_count: int,
    runner: TaskRunner,
) -> PooledPValues:
    """Compute p-values at the conditional fits `points` of the parameters `indices`.

    `observed` holds the observed statistics. About `toy_count` toys contribute at each point.
    """
    if not len(points):
        return PooledPValues(observed, observed, 0, 0)
    key = compute_checksum(points[:, indices]), toy_count
    means = np.array([likelihood.compute_means(theta) for theta in points])
    selected = _select_covering_hypotheses(likelihood, means)
    space = SampleSpace(likelihood, means[selected])
    pool_size = round(toy_count * max(1, len(selected) / HYPOTHESES_PER_POINT))
    # Each batch draws from every hypothesis.
    batch_count = max(1, pool_size // max(TOYS_PER_TASK, len(selected)))
    sizes = {batch: (pool_size + batch) // batch_count for batch in range(batch_count)}
    fit_batch = partial(_fit_toys, space, indices, points, means)
    toys = run_toy_batches(runner, key, fit_batch, sizes)
    fitted = ~np.isnan(toys["min_deviance"])
    failure_count = pool_size - int(fitted.sum())
    check_toy_failures(failure_count, pool_size)
    pool = _ToyPool(space, **{name: array[fitted] for name, array in toys.items()})
    batches = (
        [array[offset : offset + POINTS_PER_TASK] for array in (points, means, observed)]
        for offset in range(0, len(points), POINTS_PER_TASK)
    )
    tests = runner.map_batches(
        key, partial(_test_points, pool, indices, 1 - cl, toy_count), batches
    )
    failure_count += len(np.unique(tests["failed_rows"]))
    notes = check_toy_failures(failure_count, pool_size)
    return PooledPValues(tests["pvalues"], tests["errors"], pool_size, failure_count, notes)


def _select_covering_hypotheses(likelihood: Likelihood, means: Floats) -> list[int]:
    """Select a subset of `means` such that every hypothesis is within 1 sigma of a selected one."""
    coordinates = likelihood.stabilize_variances(means)
    selected: list[int] = []
    distances = np.full(len(means), math.inf)
    while distances.max() > 1:
        selected.append(int(distances.argmax()))
        distances = np.minimum(
            distances, np.linalg.norm(coordinates - coordinates[selected[-1]], axis=1)
        )
    return selected


def _fit_toys(
    space: SampleSpace,
    indices: list[int],
    points: Floats,
    means: Floats,
    toy_count: int,
    rng: np.random.Generator,
) -> Arrays:
    likelihood = space.likelihood
    data, log_weight = space.draw_weighted_toys(toy_count, rng)
    log_ratios = space.compute_log_ratios(data, means)
    bounds = fix_parameters(likelihood.bounds, *indices)
    nearest, max_log_ratio = points[log_ratios.argmax(axis=0)], log_ratios.max(axis=0)
    upper_bound = np.array(list(map(likelihood.compute_deviance, nearest, data, strict=True)))
    conditional, theta = upper_bound, nearest
    if not bounds.fixed.all():
        fits = find_global_minima(likelihood, data, nearest, bounds, tolerance=FIT_TOLERANCE)
        fitted = np.isfinite(fits.deviance)
        conditional = np.where(fitted, fits.deviance, upper_bound)
        theta = np.where(fitted[:, None], fits.theta, nearest)
    min_deviance = find_global_minima(likelihood, data, theta, likelihood.bounds).deviance
    return {
        "data": data,
        "log_weight": log_weight,
        "min_deviance": min_deviance,
        "upper_bound": upper_bound + 2 * max_log_ratio - min_deviance,
        "control_variate": conditional + 2 * max_log_ratio - min_deviance,
        "shift": theta - nearest,
    }


def _test_points(
    pool: _ToyPool, indices: list[int], alpha: float, toy_count: int, task: list[Floats]
) -> Arrays:
    points, means, observed = task
    rows = zip(points, pool.space.compute_log_ratios(pool.data, means), observed, strict=True)
    tests = [_test_point(pool, indices, alpha, toy_count, *row) for row in rows]
    pvalues, errors, failed_rows = zip(*tests, strict=True)
    return {"pvalues": pvalues, "errors": errors, "failed_rows": np.concatenate(failed_rows)}


def _test_point(
    pool: _ToyPool,
    indices: list[int],
    alpha: float,
    toy_count: int,
    theta: Floats,
    log_ratio: Floats,
    observed: float,
) -> tuple[float, float, Ints]:
    """Return the p-value, its error, and the rows of the toys omitted for a failed fit."""
    likelihood = pool.space.likelihood
    bounds = fix_parameters(likelihood.bounds, *indices)
    weights = np.exp(log_ratio + pool.log_weight)
    weights /= weights.sum()
    may_be_in_tail = ~(pool.upper_bound - 2 * log_ratio < observed - TIE_TOLERANCE)
    if bounds.fixed.all() or not weights @ may_be_in_tail:
        pvalue = float(weights @ may_be_in_tail)
        return pvalue, float(np.linalg.norm(weights * (may_be_in_tail - pvalue))), np.zeros(0, int)
    predicted = np.nan_to_num(pool.control_variate - 2 * log_ratio, nan=1e12, posinf=1e12).clip(0)
    predicted_in_tail = may_be_in_tail & (predicted >= observed - TIE_TOLERANCE)
    rate = 0.05 + 1 / (1 + ((np.sqrt(predicted) - math.sqrt(observed)) / SAMPLING_HALF_WIDTH) ** 2)
    order = np.argsort(predicted)
    cumulative_weights = (weights * rate * may_be_in_tail)[order].cumsum()
    statistic, fitted = np.zeros(len(weights)), np.zeros(len(weights), dtype=bool)
    binomial_variance, fit_count = alpha * (1 - alpha), INITIAL_FIT_COUNT
    while True:
        step = cumulative_weights[-1] / fit_count
        sampled = order[cumulative_weights.searchsorted((np.arange(fit_count) + 0.5) * step)]
        if len(rows := np.unique(sampled[~fitted[sampled]])):
            guesses = theta + pool.shift[rows]
            fits = find_global_minima(
                likelihood,
                pool.data[rows],
                theta[None],
                bounds,
                guesses=guesses,
                tolerance=FIT_TOLERANCE,
            )
            statistic[rows], fitted[rows] = fits.deviance - pool.min_deviance[rows], True
        failed = np.isnan(statistic)
        sampled, kept_weights = sampled[~failed[sampled]], weights * ~failed
        residuals = (
            (1.0 * ~(statistic[sampled] < observed - TIE_TOLERANCE) - predicted_in_tail[sampled])
            * step
            / rate[sampled]
        )
        tail_weight = kept_weights @ predicted_in_tail + residuals.sum()
        pvalue = float(np.clip(tail_weight / (1 - weights @ failed), 0, 1))
        # The second term allows for mispredicted toys that were not sampled.
        variance = residuals @ residuals + (2 * step) ** 2
        error = math.sqrt(variance + binomial_variance * (weights @ weights))
        if abs(pvalue - alpha) > 3.5 * error or variance < binomial_variance / (2 * toy_count):
            return pvalue, error, np.flatnonzero(failed)
        fit_count *= 3  # With a factor of 3, the next subsample contains the current one.


def evaluate_expanding_grid(
    scan_within: Callable[[float], tuple[ProfileGrid, Floats]],
    compute_pvalues: Callable[[Floats, Floats], PooledPValues],
    sigmas: float,
    cl: float,
) -> tuple[ProfileGrid, PooledPValues]:
    """Test all points within `sigmas` + 1.5, and expand while points near the edge are accepted.

    The p-values have the shape of the grid, and are 0 at the points that were not tested.
    """
    radius = sigmas + 1.5
    while True:
        grid, distance = scan_within(radius)
        within = distance < radius
        result = compute_pvalues(grid.theta[within], distance[within] ** 2)
        pvalues, errors = np.zeros((2, *distance.shape))
        pvalues[within], errors[within] = result.pvalues, result.errors
        if not np.any((pvalues > 1 - cl) & (distance > radius - 0.4)):
            return grid, result._replace(pvalues=pvalues, errors=errors)
        radius += 1
