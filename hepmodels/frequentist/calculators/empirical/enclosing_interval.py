"""The interval that encloses the disconnected Feldman-Cousins set of a multimodal POI."""

import math

import numpy as np
from scipy.special import ndtri

from hepmodels.fitting.profile import find_profile_interval
from hepmodels.fitting.profile_2d import GRID_POINT_COUNT, ProfileGrid
from hepmodels.frequentist.calculators.asymptotic import DISCONNECTED_NOTE
from hepmodels.frequentist.calculators.base import Calculator, Endpoints
from hepmodels.frequentist.pooled_toys import (
    PooledPValues,
    compute_unified_pvalues,
    evaluate_expanding_grid,
)
from hepmodels.inference.context import InferenceContext
from hepmodels.numerics.root_finding import find_last_crossings
from hepmodels.results.inference import Scan
from hepmodels.utils.parallel import TaskRunner
from hepmodels.utils.typing import Floats

MAX_ROOT_STEP = 0.1
"""Maximum change of the signed root between adjacent values of a 1-D scan."""


def find_enclosing_interval(
    calculator: Calculator, context: InferenceContext, cl: float, runner: TaskRunner, toy_count: int
) -> Endpoints:
    """Find the interval that encloses the Feldman-Cousins set of a multimodal POI."""

    def compute_pvalues(points: Floats, observed: Floats) -> PooledPValues:
        return compute_unified_pvalues(
            context.likelihood, [context.poi_index], points, observed, cl, toy_count, runner
        )

    sigmas = float(ndtri(0.5 + cl / 2))
    grid, result = evaluate_expanding_grid(
        lambda radius: _scan_profile(context, radius), compute_pvalues, sigmas, cl
    )
    values, margin = grid.axes[0], result.pvalues - (1 - cl)
    lower, upper = _find_outermost_roots(values, margin)
    widest, narrowest = (
        _find_outermost_roots(values, margin + sign * result.errors) for sign in (1, -1)
    )
    errors = abs(np.subtract(widest, narrowest)) / 2
    is_disconnected = np.ptp(accepted := np.flatnonzero(margin > 0)) >= len(accepted)
    return Endpoints(
        calculator,
        {-1: lower, +1: upper},
        context.bounded_profile.estimate,
        {-1: errors.item(0), +1: errors.item(1)},
        build_scan=lambda: Scan("p-value", values, result.pvalues),
        toys=result.toy_count,
        failed_toys=result.failure_count,
        notes=context.build_notes(context.bounded_profile.best)
        + (DISCONNECTED_NOTE,) * bool(is_disconnected)
        + result.notes,
    )


def _scan_profile(context: InferenceContext, radius: float) -> tuple[ProfileGrid, Floats]:
    """Scan the profile out to `radius` sigmas, and return the grid and sqrt(t) on it."""
    profile = context.bounded_profile
    lower, upper = find_profile_interval(profile, radius)
    if upper - lower == math.inf:
        raise context.build_no_limit_error()
    scan_points = profile.get_scan_points_within(lower, upper)
    values = np.unique(
        [*np.linspace(lower, upper, GRID_POINT_COUNT), profile.estimate, *scan_points]
    )
    for rounds_left in range(10, -1, -1):
        distance = np.array([abs(profile.compute_signed_root(value)) for value in values.tolist()])
        coarse = abs(np.diff(np.minimum(distance, radius))) > MAX_ROOT_STEP
        if not (rounds_left and coarse.any()):
            break
        values = np.union1d(values, ((values[:-1] + values[1:]) / 2)[coarse])
    theta = np.array([profile.fit_at(value).theta for value in values.tolist()])
    return ProfileGrid([values], distance**2, theta), distance


def _find_outermost_roots(values: Floats, margin: Floats) -> tuple[float, float]:
    """Find the two outermost roots of the linearly interpolated `margin`."""
    lower, upper = (find_last_crossings(values[::step], margin[None, ::step]) for step in (-1, 1))
    return lower.item(), upper.item()
