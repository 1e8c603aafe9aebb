"""Global minimisation along the multimodal parameters that `scan_grid` identifies.

A multimodal parameter is fixed at each point of its scan grid while the others are fitted. It is
then released at the local minima of that sampled profile, the *grid minima*. Several such
parameters are searched on the product of their grids, and then in turn.
"""

import math
from typing import Any

import numpy as np

from hepmodels.fitting.global_search.scan_grid import get_scan_grids
from hepmodels.fitting.local import Minima, find_local_minima, fix_parameters
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.results.notes import Note
from hepmodels.utils.typing import Floats, Ints

MIN_IMPROVEMENT = 1e-6
"""The smallest decrease in deviance that counts as a different minimum."""
MAX_GRID_MINIMA_PER_FIT = 1_000
MAX_JOINT_GRID_POINTS = 4_000
MAX_JOINT_GRID_MINIMA = 30
MAX_ROUNDS = 5
GRID_FIT_TOLERANCE = 0.05
MAX_ARRAY_ELEMENTS = 2_000_000
"""The maximum number of data and parameter values in one batch of fits."""


def find_scan_points(
    likelihood: Likelihood, data: Floats, bounds: ParameterBounds, theta: Floats, index: int
) -> Floats:
    """Find the grid points and local minima of parameter `index`; empty unless it is multimodal."""
    if index not in get_scan_grids(likelihood):
        return np.zeros(0)
    minima = find_grid_minima(likelihood, data, bounds, theta, index)
    values = np.append(
        get_scan_grids(likelihood)[index].points, minima.theta[minima.deviance < math.inf, index]
    )
    return np.unique(values.clip(bounds.lower[index], bounds.upper[index]))


def find_grid_minima(
    likelihood: Likelihood, data: Floats, bounds: ParameterBounds, theta: Floats, index: int
) -> Minima:
    """Find the local minima along the multimodal parameter `index`, for one data set."""
    points = get_scan_grids(likelihood)[index].points[:, None]
    return _refine_grid_minima(
        likelihood, data[None], theta[None], bounds, [index], points, -1, MAX_GRID_MINIMA_PER_FIT
    )[1]


def get_search_notes(likelihood: Likelihood) -> tuple[Note, ...]:
    """Return a note for each scan grid, or joint grid, that does not cover its whole range."""
    grids = get_scan_grids(likelihood)
    notes = tuple(
        Note(
            "incomplete_search",
            f"the global search covered {likelihood.names[index]} from {grid.points[0]:.4g} to "
            f"{grid.points[-1]:.4g} only; set its bounds to choose the range",
        )
        for index, grid in grids.items()
        if not grid.is_complete
    )
    sizes = {likelihood.names[i]: len(g.points) for i, g in grids.items() if g.has_many_basins}
    if len(sizes) > 1 and (point_count := math.prod(sizes.values())) > MAX_JOINT_GRID_POINTS:
        message = (
            f"the global search tried {MAX_JOINT_GRID_POINTS:,} of {point_count:,} combinations of "
            f"{', '.join(sizes)}; narrow their bounds to cover all"
        )
        notes += (Note("incomplete_search", message),)
    return notes


def search_scan_grids(
    likelihood: Likelihood,
    data: Floats,
    minima: Minima,
    bounds: ParameterBounds,
    profile_index: int,
    max_starts: int,
) -> Minima:
    """Improve `minima` in place, refitting from up to `max_starts` minima of each scan grid.

    Below MAX_GRID_MINIMA_PER_FIT starts, only the parameters with many basins are searched jointly.
    """
    grids = {i: grid for i, grid in get_scan_grids(likelihood).items() if not bounds.fixed[i]}
    if not grids:
        return minima
    rows = np.arange(len(minima.theta))
    data = np.broadcast_to(data, (len(rows), data.shape[1]))

    def search_grid(rows: Ints, indices: list[int], max_starts: int) -> None:
        points = _build_product_grid([grids[index].points for index in indices])
        batch_size = 1 + MAX_ARRAY_ELEMENTS // (len(points) * (data.shape[1] + len(bounds.fixed)))
        for batch in np.split(rows, range(batch_size, len(rows), batch_size)):
            row_indices, candidates = _refine_grid_minima(
                likelihood,
                data[batch],
                minima.theta[batch],
                bounds,
                indices,
                points,
                profile_index,
                max_starts,
            )
            keep_lower_minima(minima, batch[row_indices], candidates)

    is_full = max_starts >= MAX_GRID_MINIMA_PER_FIT
    joint_indices = [index for index, grid in grids.items() if is_full or grid.has_many_basins]
    if len(joint_indices) > 1:
        search_grid(rows, joint_indices, MAX_JOINT_GRID_MINIMA)
    for _ in range(MAX_ROUNDS if len(grids) > 1 else 1):
        previous_deviance = minima.deviance[rows]
        for index in grids:
            search_grid(rows, [index], max_starts)
        rows = rows[minima.deviance[rows] < previous_deviance]
        if not len(rows):
            break
    return minima


def _build_product_grid(axes: list[Floats]) -> Floats:
    """Build a row for each combination of the `axes`, or for a fixed random sample if too many."""
    if len(axes) == 1 or math.prod(map(len, axes)) <= MAX_JOINT_GRID_POINTS:
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    rng = np.random.default_rng(0)
    return np.column_stack([rng.choice(axis, MAX_JOINT_GRID_POINTS) for axis in axes])


def _refine_grid_minima(
    likelihood: Likelihood,
    data: Floats,
    theta: Floats,
    bounds: ParameterBounds,
    indices: list[int],
    points: Floats,
    profile_index: int,
    max_starts: int,
) -> tuple[Any, Minima]:
    """Refit from each row's lowest `max_starts` grid minima; return row indices and the fits.

    `points` has a column for each of the parameters `indices`.
    """
    points = points.clip(bounds.lower[indices], bounds.upper[indices])
    inputs = build_grid_fit_inputs(data, theta, indices, points)
    conditional = find_local_minima(
        likelihood,
        *inputs,
        fix_parameters(bounds, *indices),
        tolerance=GRID_FIT_TOLERANCE,
        retry=False,
    )
    deviances = np.nan_to_num(conditional.deviance, nan=math.inf, posinf=math.inf).reshape(
        len(points), -1
    )
    padded = np.pad(deviances, ((1, 1), (0, 0)), constant_values=math.inf)
    deviances = np.where((deviances <= padded[:-2]) & (deviances < padded[2:]), deviances, math.inf)
    lowest = deviances.argsort(axis=0, kind="stable")[:max_starts]
    rank, row_indices = np.nonzero(np.take_along_axis(deviances, lowest, axis=0) < math.inf)
    starts = conditional.theta[lowest[rank, row_indices] * len(data) + row_indices]
    return row_indices, find_local_minima(
        likelihood, data[row_indices], starts, bounds, profile_index=profile_index, retry=False
    )


def build_grid_fit_inputs(
    data: Floats, theta: Floats, index: int | list[int], points: Floats
) -> tuple[Floats, Floats]:
    """Build the data and starts of a fit for each of `points` (outer) and each row (inner)."""
    starts = np.tile(theta, (len(points), 1))
    starts[:, index] = points.repeat(len(theta), axis=0)  # This order reuses formula values.
    return np.tile(data, (len(points), 1)), starts


def keep_lower_minima(minima: Minima, rows: Any, candidates: Minima) -> None:
    """Replace each of `minima` by the lowest of its `candidates`, which `rows` assigns to it."""
    order = candidates.deviance.argsort(kind="stable")
    best = order[np.unique(rows[order], return_index=True)[1]]
    current = np.nan_to_num(minima.deviance[rows[best]], nan=math.inf, posinf=math.inf)
    better = best[candidates.deviance[best] < current * (1 - 1e-10) - MIN_IMPROVEMENT]
    for field, candidate_field in zip(minima, candidates, strict=True):
        field[rows[better]] = candidate_field[better]
