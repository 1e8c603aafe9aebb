"""Splines of t over the POI for many outcomes, from a free fit and a fit at each node."""

import zlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hepmodels.errors import HepModelsError
from hepmodels.fitting.global_search.scan_grid import get_scan_grids
from hepmodels.fitting.global_search.search import find_global_minima
from hepmodels.fitting.linearized import LinearizedFit
from hepmodels.fitting.local import Minima, fix_parameters
from hepmodels.fitting.profile import Profile
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.numerics.interpolation import interpolate_hermite
from hepmodels.simulation.toy_runner import compute_checksum
from hepmodels.utils.parallel import Arrays, TaskRunner
from hepmodels.utils.typing import Floats

MAX_STATISTIC = 1e6
"""Replaces the infinite statistic of an outcome that has probability 0 under a hypothesis."""
MAX_NODE_COUNT = 48
OBSERVED_ERROR_FACTOR = 2.0
TIE_FIT_TOLERANCE = 1e-6
SECONDS_PER_TASK = 0.05


class StatisticSplines(NamedTuple):
    """For each outcome, the best-fit POI and t = -2 ln(profile likelihood ratio) at the nodes.

    Between nodes, t is the Hermite interpolant of `statistics` and `derivatives`. An outcome whose
    fit failed has NaN in `statistics`.
    """

    estimate: Floats
    statistics: Floats
    derivatives: Floats

    def prepend_observed(self, profile: Profile, nodes: Floats) -> StatisticSplines:
        """Return these splines after a first row for the data of `profile`."""
        statistics, derivatives = np.array([profile.compute_statistic(x) for x in nodes.tolist()]).T
        observed: tuple[Any, ...] = (
            [profile.estimate],
            [statistics.clip(0, MAX_STATISTIC)],
            [clip_derivatives(derivatives, nodes)],
        )
        return StatisticSplines(*map(np.concatenate, zip(observed, self, strict=True)))


@dataclass(frozen=True)
class SplineFitter:
    """The picklable state that a worker requires to fit outcomes.

    `path`, `tangents` and `observed` are the parameters, their derivatives and t of the observed
    data's fits at `nodes`. They give initial guesses for the conditional fits of the outcomes;
    `linear` gives those for the free fits.
    """

    likelihood: Likelihood
    poi_index: int
    bounds: ParameterBounds
    linear: LinearizedFit
    nodes: Floats
    path: Floats
    tangents: Floats
    observed: Floats
    tolerance: float

    @classmethod
    def from_profile(
        cls, profile: Profile, bounds: ParameterBounds, nodes: Floats, tolerance: float
    ) -> SplineFitter:
        fits = [profile.fit_at(node) for node in nodes.tolist()]
        return cls(
            profile.likelihood,
            profile.index,
            bounds,
            LinearizedFit(profile.likelihood, profile.best.theta, bounds),
            nodes,
            np.array([fit.theta for fit in fits]),
            np.array([fit.tangent for fit in fits]),
            np.array([fit.deviance - profile.best.deviance for fit in fits]),
            tolerance,
        )

    def fit_outcomes(self, outcomes: Floats, runner: TaskRunner) -> StatisticSplines:
        """Fit `outcomes` in tasks that are short enough to interrupt and to distribute."""
        batch_size = max(1, min(int(SECONDS_PER_TASK / self._estimate_seconds_per_outcome()), 5000))
        batches = np.array_split(outcomes, 2 * -(-len(outcomes) // (2 * batch_size)))
        key = compute_checksum(self.nodes), zlib.crc32(outcomes.tobytes())
        return StatisticSplines(**runner.map_batches(key, self, filter(len, batches)))

    def __call__(self, outcomes: Floats) -> Arrays:
        splines = self._fit_splines(outcomes)
        # Only near-ties with the observed statistic are refitted with the tighter tolerance.
        close = abs(splines.statistics - self.observed) < 2 * self.tolerance
        tied = (close & (splines.estimate[:, None] != self.nodes)).any(axis=1)
        if self.tolerance > TIE_FIT_TOLERANCE and tied.any():
            precise = replace(self, tolerance=TIE_FIT_TOLERANCE)._fit_splines(outcomes[tied])
            for array, update in zip(splines, precise, strict=True):
                array[tied] = update
        return splines._asdict()

    def describe_failure(self, outcome: Floats) -> str:
        """Repeat the fits of an `outcome` that failed, and describe the first failure."""
        try:
            profile = Profile(
                self.likelihood, self.poi_index, outcome, self.bounds, self.linear.theta
            )
            for node in self.nodes.tolist():
                profile.fit_at(node)
        except HepModelsError as error:
            return str(error)
        return "a warm-started fit did not converge, also with MIGRAD"

    def _fit_splines(self, outcomes: Floats) -> StatisticSplines:
        best = self._solve_batch(
            outcomes, self.linear.theta[None], self.linear(outcomes), self.bounds, -1
        )
        conditional = self._fit_nodes(outcomes, best)
        deviances = np.array([fits.deviance for fits in conditional]).T
        min_deviance, thetas = best.deviance, best.theta
        refit_rows = np.flatnonzero(deviances.min(axis=1) < min_deviance - 10 * self.tolerance)
        if len(refit_rows):
            starts = np.array(
                [conditional[deviances[row].argmin()].theta[row] for row in refit_rows]
            )
            refits = self._solve_batch(outcomes[refit_rows], starts, None, self.bounds, -1)
            min_deviance[refit_rows], thetas[refit_rows] = refits.deviance, refits.theta
        statistics = deviances - np.where(min_deviance < np.inf, min_deviance, np.nan)[:, None]
        derivatives = clip_derivatives(
            np.array([fits.derivative for fits in conditional]).T, self.nodes
        )
        # A clipped statistic is constant. With its true derivative, the spline could reach 0.
        derivatives[np.isfinite(statistics) & (statistics > MAX_STATISTIC)] = 0.0
        return StatisticSplines(
            thetas[:, self.poi_index], np.minimum(statistics, MAX_STATISTIC), derivatives
        )

    def _fit_nodes(self, outcomes: Floats, best: Minima) -> list[Minima]:
        """Run the conditional fits at the nodes, each warm-started from the previous node."""
        bounds = fix_parameters(self.bounds, self.poi_index)
        conditional: list[Minima] = []
        starts = best.theta.copy()
        guesses = starts + self.tangents[0] * (self.nodes[0] - starts[:, [self.poi_index]])
        for index, node in enumerate(self.nodes):
            if index:
                starts, tangents = conditional[-1].theta.copy(), conditional[-1].tangent
                observed_change = self.path[index] - self.path[index - 1]
                tangent_change = (tangents - self.tangents[index - 1]) * (
                    node - self.nodes[index - 1]
                )
                guesses = starts + observed_change + tangent_change
            starts[:, self.poi_index] = node
            conditional.append(self._solve_batch(outcomes, starts, guesses, bounds, self.poi_index))
        return conditional

    def _solve_batch(
        self,
        outcomes: Floats,
        starts: Floats,
        guesses: Floats | None,
        bounds: ParameterBounds,
        profile_index: int,
    ) -> Minima:
        return find_global_minima(
            self.likelihood,
            outcomes,
            starts,
            bounds,
            guesses=guesses,
            profile_index=profile_index,
            tolerance=self.tolerance,
        )

    def _estimate_seconds_per_outcome(self) -> float:
        """Estimate the cost from the model's size; a timing would make task keys irreproducible."""
        step_seconds = self.likelihood.estimate_step_seconds()
        grid_size = sum(len(grid.points) for grid in get_scan_grids(self.likelihood).values())
        return (
            step_seconds
            * (6 + 3 * len(self.nodes))
            * (1 + grid_size / 2)
            * (200 if self.likelihood.minimizer == "minuit" else 1)
        )


def clip_derivatives(derivatives: Floats, nodes: Floats) -> Floats:
    """Make the derivatives of t at `nodes` finite, with a limit in the unit of the POI."""
    limit = 1e12 / (abs(nodes).max() or 1.0)
    return derivatives.clip(-limit, limit)


def select_nodes(
    profile: Profile,
    bounds: ParameterBounds,
    segments: list[tuple[float, float]],
    pilot_toys: Floats,
    accuracy: float,
    tolerance: float,
    runner: TaskRunner,
) -> Floats:
    """Select the endpoints of `segments`, and interior nodes until interpolation is accurate.

    An interval is split while the RMS interpolation error of t at its midpoint, over `pilot_toys`,
    exceeds `accuracy`, or the error for the observed data exceeds OBSERVED_ERROR_FACTOR times that.
    Where t > 4, the error is divided by t / 4.
    """
    nodes = np.unique(segments)
    pending = np.array([(low, high) for low, high in segments if low < high]).reshape(-1, 2)
    for _ in range(10):
        if not len(pending) or len(nodes) + len(pending) > MAX_NODE_COUNT:
            break
        # The curvature is largest at small values, so the split point is below the centre.
        midpoints = pending @ [0.58, 0.42]
        all_nodes = np.union1d(pending, midpoints)
        splines = (
            SplineFitter.from_profile(profile, bounds, all_nodes, tolerance)
            .fit_outcomes(pilot_toys, runner)
            .prepend_observed(profile, all_nodes)
        )
        is_endpoint, is_midpoint = np.isin(all_nodes, pending), np.isin(all_nodes, midpoints)
        interpolated = interpolate_hermite(
            all_nodes[is_endpoint],
            splines.statistics[:, is_endpoint],
            splines.derivatives[:, is_endpoint],
            midpoints,
        )
        fitted = splines.statistics[:, is_midpoint]
        residuals = np.nan_to_num((interpolated - fitted) / np.maximum(fitted / 4, 1)).clip(-1, 1)
        split = np.sqrt(np.mean(residuals[1:] ** 2, axis=0)) > accuracy
        split |= abs(residuals[0]) > OBSERVED_ERROR_FACTOR * accuracy
        nodes = np.union1d(nodes, midpoints[split])
        halves = np.column_stack([pending[:, 0], midpoints, midpoints, pending[:, 1]])
        pending = halves[split].reshape(-1, 2)
    return nodes
