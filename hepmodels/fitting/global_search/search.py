"""The global search: a local fit, then the scan grids, then restarts from generated starts.

`find_global_minima` fits a batch at either effort. `find_global_minimum` is its form for one data
set at full effort, which raises if the fit fails.
"""

import math
from collections.abc import Callable

import numpy as np

from hepmodels.errors import ConvergenceError
from hepmodels.fitting.global_search.degeneracy import (
    check_bounded_below,
    has_negative_sample_yields,
)
from hepmodels.fitting.global_search.grid_search import (
    MAX_GRID_MINIMA_PER_FIT,
    MIN_IMPROVEMENT,
    search_scan_grids,
)
from hepmodels.fitting.global_search.reflections import search_reflections
from hepmodels.fitting.global_search.scan_grid import get_scan_grids
from hepmodels.fitting.global_search.starts import Effort, SearchState, build_starts
from hepmodels.fitting.local import (
    TOLERANCE,
    Minima,
    Minimum,
    build_impossible_data_error,
    find_local_minima,
    find_local_minimum,
)
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.utils.typing import Floats

MAX_GRID_MINIMA_PER_TOY = 3
MAX_MULTISTART_ROUNDS = 8
MAX_ATTEMPT_COUNT = 12
"""The maximum number of times that `restart_on_lower_minimum` runs a calculation."""


def find_global_minima(
    likelihood: Likelihood,
    data: Floats,
    starts: Floats,
    bounds: ParameterBounds,
    *,
    effort: Effort = Effort.QUICK,
    guesses: Floats | None = None,
    profile_index: int = -1,
    tolerance: float = TOLERANCE,
    retry: bool = True,
) -> Minima:
    """Run `find_local_minima` with these arguments, then search each row's other basins.

    A failed fit has a deviance of NaN.
    """

    def fit_from(starts: Floats, guesses: Floats | None = None) -> Minima:
        minima = find_local_minima(
            likelihood,
            data,
            starts,
            bounds,
            guesses=guesses,
            profile_index=profile_index,
            tolerance=tolerance,
            retry=retry,
        )
        search_scan_grids(likelihood, data, minima, bounds, profile_index, MAX_GRID_MINIMA_PER_TOY)
        return search_reflections(likelihood, data, minima, bounds, profile_index, tolerance)

    minima = fit_from(starts, guesses)
    state = SearchState(likelihood, data, bounds, minima.theta, minima.deviance)
    for start in build_starts(state, Effort.QUICK):
        candidates = fit_from(start)
        is_lower = candidates.deviance < minima.deviance
        for field, candidate_field in zip(minima, candidates, strict=True):
            field[is_lower] = candidate_field[is_lower]
    if effort == Effort.FULL:
        for row in np.flatnonzero(~np.isnan(minima.deviance)).tolist():
            best = improve_minimum(
                likelihood, data[row % len(data)], bounds, minima.get_row(row), profile_index
            )
            minima.theta[row], minima.deviance[row], minima.derivative[row], minima.tangent[row] = (
                best
            )
    return minima


def find_global_minimum(
    likelihood: Likelihood, data: Floats, bounds: ParameterBounds, start: Floats
) -> Minimum:
    """Minimise from `start`, and return the lowest minimum that the full search finds."""
    clipped = np.minimum(np.maximum(start, bounds.lower), bounds.upper)
    best = improve_minimum(
        likelihood, data, bounds, find_local_minimum(likelihood, data, clipped, bounds)
    )
    if best.deviance == math.inf:
        raise build_impossible_data_error(likelihood, data, best.theta)
    likelihood.model.structure.check_accuracy(best.theta)
    return best


def improve_minimum(
    likelihood: Likelihood,
    data: Floats,
    bounds: ParameterBounds,
    minimum: Minimum,
    profile_index: int = -1,
) -> Minimum:
    """Search at full effort from a local `minimum`; return that object itself if none is lower."""
    if likelihood.is_linear and not likelihood.nonconvex_rows:
        return minimum
    if not all(bounds.fixed[index] for index in get_scan_grids(likelihood)):
        minima = Minima(*(np.array([field]) for field in minimum))
        search_scan_grids(
            likelihood, data[None], minima, bounds, profile_index, MAX_GRID_MINIMA_PER_FIT
        )
        if minima.deviance[0] < minimum.deviance:
            minimum = minima.get_row(0)
    check_bounded_below(likelihood, data, bounds, minimum.theta[None], math.inf)
    # If the yields are linear, only a constraint term can be non-convex.
    effort = Effort.QUICK if likelihood.is_linear else Effort.FULL
    for round_index in range(MAX_MULTISTART_ROUNDS):
        state = SearchState(likelihood, data, bounds, minimum.theta, minimum.deviance, round_index)
        if not (starts := build_starts(state, effort)):
            break
        minima = find_local_minima(
            likelihood,
            data[None],
            np.array(starts),
            bounds,
            profile_index=profile_index,
            retry=False,
        )
        check_bounded_below(likelihood, data, bounds, minima.theta, minimum.deviance - 1e-3)
        improvements = (
            minima.get_row(row)
            for row in np.argsort(minima.deviance)
            if minima.deviance[row] < minimum.deviance * (1 - 1e-10) - MIN_IMPROVEMENT
            and not has_negative_sample_yields(likelihood, data, minima.theta[row], minimum)
        )
        if (best := next(improvements, None)) is None:
            break
        minimum = best
    return minimum


class LowerMinimumError(Exception):
    """Raised when a calculation finds a point `theta` with a lower deviance than its best fit."""

    def __init__(self, theta: Floats) -> None:
        self.theta = theta


def restart_on_lower_minimum[Result](
    description: str,
    compute: Callable[[], Result],
    get_revision: Callable[[], object] = lambda: None,
    set_start: Callable[[Floats], object] | None = None,
) -> Result:
    """Repeat `compute` until it finds no lower minimum, or raise ConvergenceError.

    `compute` either moves to the lower minimum itself, which changes `get_revision()`, or raises
    `LowerMinimumError`, whose point is passed to `set_start`. `description` names it in the error.
    """
    for _ in range(MAX_ATTEMPT_COUNT):
        revision = get_revision()
        try:
            result = compute()
        except LowerMinimumError as error:
            if set_start is None:
                raise
            set_start(error.theta)
        else:
            if get_revision() == revision:
                return result
    raise ConvergenceError(
        f"{description} found a lower minimum in each of {MAX_ATTEMPT_COUNT} attempts"
    )
