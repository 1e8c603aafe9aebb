"""The profile likelihood of two parameters, on an adaptively refined grid."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from hepmodels.errors import MethodError
from hepmodels.fitting.global_search.search import (
    find_global_minima,
    find_global_minimum,
    restart_on_lower_minimum,
)
from hepmodels.fitting.local import build_convergence_error, fix_parameters
from hepmodels.fitting.profile import Profile, find_profile_interval
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.utils.parallel import Arrays, TaskRunner
from hepmodels.utils.typing import Floats

INITIAL_POINT_COUNT = 13
POINTS_PER_SCAN_POINT = 3
ELEMENTS_PER_TASK = 20_000
FIT_TOLERANCE = 1e-5


class ProfileGrid(NamedTuple):
    """The conditional fits on a grid. The first two array dimensions correspond to `axes`."""

    axes: list[Floats]
    deviance: Floats
    theta: Floats


RefinementScore = Callable[[ProfileGrid, int], Floats]
"""Scores each segment of one axis. The segments with the highest scores are bisected."""


class ProfileScan2D:
    """Profile scans of a model's two POIs. `fixed_axes` maps a POI to user-supplied grid values."""

    def __init__(
        self, likelihood: Likelihood, fixed_axes: Mapping[str, Floats], runner: TaskRunner
    ) -> None:
        self.likelihood, self.pois = likelihood, likelihood.model.pois
        self.indices = [likelihood.get_index(name) for name in self.pois]
        self.best = find_global_minimum(
            likelihood, likelihood.data, likelihood.bounds, likelihood.init
        )
        self.fixed_axes, self.runner = fixed_axes, runner
        self._batch_count = 0

    @property
    def estimate(self) -> tuple[float, ...]:
        return tuple(self.best.theta[self.indices].tolist())

    def compute_root_statistic(self, grid: ProfileGrid) -> Floats:
        """Compute the square root of the likelihood ratio statistic t at each point of `grid`."""
        return np.sqrt(np.maximum(grid.deviance - self.best.deviance, 0))

    def scan_within(self, max_sigma: float, point_count: int) -> ProfileGrid:
        """Scan the region in which sqrt(t) is at most `max_sigma`."""

        def compute_scores(grid: ProfileGrid, axis: int) -> Floats:
            steps = abs(
                np.diff(np.minimum(self.compute_root_statistic(grid), max_sigma), axis=axis)
            )
            return np.asarray(steps.max(axis=1 - axis), float)

        return self.scan_adaptively(max_sigma, point_count, compute_scores)

    def scan_adaptively(
        self, max_sigma: float, point_count: int, score_segments: RefinementScore
    ) -> ProfileGrid:
        """Refine each axis to at least `point_count` points, and more if it is multimodal."""
        scan = partial(self._scan_plane, max_sigma, point_count, score_segments)
        return restart_on_lower_minimum("the 2-D profile scan", scan, lambda: self.best.deviance)

    def _scan_plane(
        self, max_sigma: float, point_count: int, score_segments: RefinementScore
    ) -> ProfileGrid:
        first, second = (self._build_initial_axis(axis, max_sigma, point_count) for axis in (0, 1))
        grid = self._fit_grid([first[0], second[0]], self.best.theta)
        sizes = first[1], second[1]
        while coarse_axes := [axis for axis in (0, 1) if len(grid.axes[axis]) < sizes[axis]]:
            for axis in coarse_axes:
                grid = self._refine_axis(grid, axis, score_segments(grid, axis))
        if grid.deviance.min() < self.best.deviance - 1e-4:
            lowest_theta = grid.theta[np.unravel_index(grid.deviance.argmin(), grid.deviance.shape)]
            self.best = find_global_minimum(
                self.likelihood, self.likelihood.data, self.likelihood.bounds, lowest_theta
            )
        return grid

    def _build_initial_axis(
        self, axis: int, max_sigma: float, point_count: int
    ) -> tuple[Floats, int]:
        """Build the coarse grid of `axis`, and return it with the size to refine it to."""
        name, likelihood = self.pois[axis], self.likelihood
        if name in self.fixed_axes:
            return self.fixed_axes[name], 0
        index, start = self.indices[axis], self.best.theta
        profile = Profile(likelihood, index, likelihood.data, likelihood.bounds, start)
        lower, upper = find_profile_interval(profile, max_sigma)
        if upper - lower == math.inf:
            raise MethodError(
                f"the region is unbounded in {name!r}; set its bounds, or pass its values in 'grid'"
            )
        scan_points = profile.get_scan_points_within(lower, upper)
        values = np.unique(
            [*np.linspace(lower, upper, INITIAL_POINT_COUNT), start[index], *scan_points]
        )
        return values, max(point_count, POINTS_PER_SCAN_POINT * len(scan_points))

    def _refine_axis(self, grid: ProfileGrid, axis: int, scores: Floats) -> ProfileGrid:
        values = grid.axes[axis]
        segments = np.sort(np.argsort(-scores, kind="stable")[: 1 + len(values) // 10])
        left, right = values[segments], values[segments + 1]
        is_geometric = (left > 0) & (right > 4 * left)
        midpoints = np.where(is_geometric, np.sqrt(abs(left * right)), (left + right) / 2)
        axes = list(grid.axes)
        axes[axis] = midpoints
        guesses = (grid.theta.take(segments, axis) + grid.theta.take(segments + 1, axis)) / 2
        added = self._fit_grid(axes, guesses)
        axes[axis] = np.insert(values, segments + 1, midpoints)
        deviance = np.insert(grid.deviance, segments + 1, added.deviance, axis)
        return ProfileGrid(axes, deviance, np.insert(grid.theta, segments + 1, added.theta, axis))

    def _fit_grid(self, axes: list[Floats], guesses: Floats) -> ProfileGrid:
        shape = len(axes[0]), len(axes[1])
        starts = np.tile(self.best.theta, (math.prod(shape), 1))
        starts[:, self.indices] = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)
        guesses = np.broadcast_to(guesses, (*shape, starts.shape[1])).reshape(starts.shape)
        batch_size = 1 + ELEMENTS_PER_TASK // (starts.shape[1] * len(self.likelihood.data))
        self._batch_count += 1
        batches = (
            [array[first : first + batch_size] for array in (starts, guesses)]
            for first in range(0, len(starts), batch_size)
        )
        fit_points, key = (
            partial(_fit_points, self.likelihood, self.indices),
            f"grid {self._batch_count}",
        )
        deviance, theta = self.runner.map_batches(key, fit_points, batches).values()
        return ProfileGrid(axes, deviance.reshape(shape), theta.reshape(*shape, -1))


def _fit_points(likelihood: Likelihood, indices: list[int], task: list[Floats]) -> Arrays:
    (starts, guesses), bounds, data = (
        task,
        fix_parameters(likelihood.bounds, *indices),
        likelihood.data[None],
    )
    minima = find_global_minima(
        likelihood, data, starts, bounds, guesses=guesses, tolerance=FIT_TOLERANCE
    )
    for theta in minima.theta[np.isnan(minima.deviance)]:
        raise build_convergence_error(likelihood, likelihood.data, bounds, theta, *indices)
    return {"deviance": minima.deviance, "theta": minima.theta}


GRID_POINT_COUNT = 41
