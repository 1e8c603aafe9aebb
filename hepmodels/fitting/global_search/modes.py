"""Enumerates the distinct local minima of one data set, the *modes*."""

import math
from typing import NamedTuple

import numpy as np

from hepmodels.fitting.global_search.degeneracy import has_negative_sample_yields
from hepmodels.fitting.global_search.grid_search import find_grid_minima
from hepmodels.fitting.global_search.reflections import (
    MAX_REFLECTIONS_PER_FIT,
    build_reflected_starts,
    is_small_model,
    reflect_alphas,
)
from hepmodels.fitting.global_search.scan_grid import get_scan_grids
from hepmodels.fitting.global_search.starts import Effort, SearchState, build_starts
from hepmodels.fitting.local import Minimum, find_local_minima
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.utils.typing import Floats, Ints

MAX_MODE_COUNT = 32
MIN_NONLINEARITY = 0.05
"""A systematic whose yields are linear within this many standard deviations has one basin."""
MIN_SHIFT_PRODUCT = 0.25
"""Shifts with a smaller scalar product, in standard deviations, have no barrier between them."""
MIN_BARRIER = 1e-6
"""Two minima are distinct if the deviance between them exceeds both by this."""
_SIGNS = np.array([[0.0], [-1.0], [1.0]])


class Mode(NamedTuple):
    """A local minimum.

    `moved_indices` lists the parameters that were moved to another basin, one after another, to
    reach it from the first minimum. It is empty for that minimum, and may be for a random start.
    """

    theta: Floats
    deviance: float
    moved_indices: tuple[int, ...]


def find_modes(
    likelihood: Likelihood,
    data: Floats,
    bounds: ParameterBounds,
    minimum: Minimum,
    max_excess: float,
    max_count: int = MAX_MODE_COUNT,
) -> list[Mode]:
    """Find the local minima with a deviance within `max_excess` of the lowest, in increasing order.

    The search starts at the local `minimum`, and moves one parameter at a time to another basin.
    k systematics with two basins each have 2^k modes, so it returns every mode that is one move
    away, but combines moves, lowest mode first, only until it has `max_count` modes.
    """
    modes = [Mode(minimum.theta, minimum.deviance, ())]
    if likelihood.is_linear and not likelihood.nonconvex_rows:
        return modes
    indices = _find_nonlinear_systematics(likelihood, data, bounds, minimum.theta)
    pending = modes.copy()
    while pending and len(modes) < max_count:
        pending.sort(key=lambda mode: mode.deviance)
        origin = pending.pop(0)
        moves = _build_moves(likelihood, data, bounds, origin, indices)
        if not moves:
            break
        starts = np.clip([start for _, start in moves], bounds.lower, bounds.upper)
        minima = find_local_minima(likelihood, data, starts, bounds, retry=False)
        for (moved, _), theta, deviance in zip(moves, *minima[:2], strict=True):
            mode = Mode(theta, float(deviance), tuple(sorted({*origin.moved_indices, *moved})))
            if deviance < min(known.deviance for known in modes) + max_excess and all(
                _are_distinct(likelihood, data, mode, known) for known in modes
            ):
                modes.append(mode)
                pending.append(mode)
        if not is_small_model(likelihood):
            indices = sorted({i for mode in modes for i in mode.moved_indices} & set(indices))
    modes.sort(key=lambda mode: mode.deviance)
    return [mode for mode in modes if mode.deviance <= modes[0].deviance + max_excess]


def find_bimodal_candidates(
    likelihood: Likelihood, data: Floats, bounds: ParameterBounds, thetas: Floats
) -> Ints:
    """Find the systematics that may have a second basin near the minima `thetas`; usually none.

    These fail the certificate of `reflections`, or are among the most pulled and shift the yields
    in the same direction at alpha and at -alpha.
    """
    if not likelihood.has_systematics:
        return np.zeros(0, np.int64)
    rows, starts = build_reflected_starts(likelihood, data, thetas, bounds)
    indices = likelihood.systematic_indices[~bounds.fixed[likelihood.systematic_indices]]
    pulls = abs(thetas[:, indices]).max(axis=0)
    largest = np.argsort(-pulls)[:MAX_REFLECTIONS_PER_FIT]
    indices, alphas = indices[largest], reflect_alphas(pulls[largest])
    down, up = _compute_shifts(likelihood, data, thetas[0], indices, alphas)
    indices = indices[(down * up).sum(axis=1) > MIN_SHIFT_PRODUCT]
    return np.union1d(indices, (starts != thetas[rows]).nonzero()[1]) if len(rows) else indices


def find_reflected_modes(
    likelihood: Likelihood,
    data: Floats,
    bounds: ParameterBounds,
    minimum: Minimum,
    indices: Ints,
    profile_index: int = -1,
) -> list[tuple[int, Minimum]]:
    """Find the other minima that reflect one of the systematics `indices`, each after its index."""
    theta, indices = minimum.theta, indices[~bounds.fixed[indices]]
    if not len(indices):
        return []
    starts = np.tile(theta, (len(indices), 1))
    starts[np.arange(len(indices)), indices] = reflect_alphas(theta[indices])
    starts = starts.clip(bounds.lower, bounds.upper)
    minima = find_local_minima(
        likelihood, data, starts, bounds, profile_index=profile_index, retry=False
    )
    return [
        (index, mode)
        for row, index in enumerate(indices.tolist())
        if (mode := minima.get_row(row)).deviance < math.inf
        and _are_distinct(likelihood, data, mode, minimum)
        and not has_negative_sample_yields(likelihood, data, mode.theta, minimum)
    ]


def _compute_shifts(
    likelihood: Likelihood, data: Floats, theta: Floats, indices: Ints, alphas: Floats | float
) -> Floats:
    """Compute the shifts of the yields from 0 to -`alphas` and to `alphas`, in standard deviations.

    The axes are the sign, the systematics `indices`, and the bins.
    """
    thetas = np.full((3, len(indices), len(theta)), theta)
    thetas[:, np.arange(len(indices)), indices] = _SIGNS * alphas
    yields = likelihood.compute_yields(thetas).reshape(3, len(indices), likelihood.bin_count)
    shifts: Floats = (yields[1:] - yields[0]) / np.sqrt(np.maximum(data[: likelihood.bin_count], 1))
    return shifts


def _find_nonlinear_systematics(
    likelihood: Likelihood, data: Floats, bounds: ParameterBounds, theta: Floats
) -> list[int]:
    """Find the free systematics whose effect on the yields is not linear within +-2."""
    indices = likelihood.systematic_indices[~bounds.fixed[likelihood.systematic_indices]]
    even_parts = _compute_shifts(likelihood, data, theta, indices, 2.0).sum(axis=0) / 4
    return list(indices[np.linalg.norm(even_parts, axis=1) > MIN_NONLINEARITY].tolist())


def _build_moves(
    likelihood: Likelihood, data: Floats, bounds: ParameterBounds, origin: Mode, indices: list[int]
) -> list[tuple[tuple[int, ...], Floats]]:
    """Build starts in the basins next to `origin`, each after the parameters that it moves."""
    moves: list[tuple[tuple[int, ...], Floats]] = []
    for index in indices:
        alpha = origin.theta[index]
        values = [float(reflect_alphas(alpha))]
        if is_small_model(likelihood):
            values += [-alpha, -3.0, -1.5, 0.0, 1.5, 3.0]
        is_moved = np.arange(len(origin.theta)) == index
        moves += [((index,), np.where(is_moved, value, origin.theta)) for value in values]
    for index in get_scan_grids(likelihood):
        if not bounds.fixed[index]:
            minima = find_grid_minima(likelihood, data, bounds, origin.theta, index)
            moves += [((index,), theta) for theta in minima.theta[minima.deviance < math.inf]]
    state = SearchState(likelihood, data, bounds, origin.theta, origin.deviance)
    effort = Effort.QUICK if origin.moved_indices or likelihood.is_linear else Effort.FULL
    for start in build_starts(state, effort):
        moved = np.flatnonzero(start != origin.theta).tolist()
        moves.append((tuple(moved) if len(moved) == 1 else (), start))
    return moves


def _are_distinct(
    likelihood: Likelihood, data: Floats, first: Mode | Minimum, second: Mode | Minimum
) -> bool:
    """Return whether the deviance has a barrier on the line between two local minima."""
    low, high = sorted((first, second), key=lambda mode: mode.deviance)
    threshold = likelihood.compute_deviance(high.theta, data) + MIN_BARRIER
    return any(
        likelihood.compute_deviance(high.theta + fraction * (low.theta - high.theta), data)
        > threshold
        for fraction in (0.5, 0.15, 0.03)
    )
