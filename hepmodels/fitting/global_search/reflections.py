"""The search of the other basin of each systematic, at about -alpha, for a batch of fits.

A systematic shifts the yields by odd * alpha + even * s(alpha), where s is a smoothed |alpha|. The
terms of -ln L are convex in the yields, so their tangents at a minimum bound -ln L from below, by a
sum over the systematics of a^2 / 2 + G s(a) + (a term linear in a), with G the derivative of -ln L
by s. The minimum is global if each alpha is on the convex hull of its term: G s'(alpha) / alpha >=
-1. That certificate costs 2% of a fit, and only the systematics that violate it are reflected.
"""

import math

import numpy as np

from hepmodels.fitting.global_search.degeneracy import has_negative_sample_yields
from hepmodels.fitting.global_search.grid_search import MIN_IMPROVEMENT, keep_lower_minima
from hepmodels.fitting.local import TOLERANCE, Minima, Minimum, find_local_minima
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.utils.typing import Floats, Ints

MAX_SMALL_MODEL_PARAMETERS = 25
SMALL_MODEL_MARGIN = 1.5
"""Multiplies G where restarts are cheap, since the bound omits products of systematics."""
MAX_REFLECTIONS_PER_FIT = 6
MIN_REFLECTED_ALPHA = 0.7
"""A start at a smaller |alpha| may be on the barrier between the basins."""
MIN_RELEASED_PULL = 0.5
CLIPPING_MARGIN = 0.6
"""A systematic is near a kink beyond this fraction of its distance, since others move the kink."""
MAX_ROUND_COUNT = 8
_NO_ROWS = np.zeros(0, np.int64)


def is_small_model(likelihood: Likelihood) -> bool:
    return likelihood.global_parameter_count <= MAX_SMALL_MODEL_PARAMETERS


def reflect_alphas(alphas: Floats) -> Floats:
    """Return the start value in the other basin for each of `alphas`."""
    return -np.copysign(np.maximum(abs(alphas), MIN_REFLECTED_ALPHA), alphas)


def build_reflected_starts(
    likelihood: Likelihood, data: Floats, thetas: Floats, bounds: ParameterBounds
) -> tuple[Ints, Floats]:
    """Build the starts for the minima `thetas` that fail the certificate, after their row indices.

    Each start reflects one systematic; a row with several also gets one that reflects them all.
    """
    if not likelihood.has_systematics:
        return _NO_ROWS, thetas[:0]
    curvatures, min_curvature = likelihood.compute_even_term_curvatures(thetas, data)
    threshold = -1 / SMALL_MODEL_MARGIN if is_small_model(likelihood) else -1.0
    if min_curvature >= threshold:
        return _NO_ROWS, thetas[:0]
    alphas = thetas[:, : curvatures.shape[1]]
    curvatures[:, bounds.fixed[: alphas.shape[1]]] = 0.0
    is_reflected = curvatures < threshold
    if alphas.shape[1] > MAX_REFLECTIONS_PER_FIT:
        is_reflected &= curvatures < np.sort(curvatures)[:, [MAX_REFLECTIONS_PER_FIT]]
    single_rows, indices = is_reflected.nonzero()
    joint_rows = np.flatnonzero(is_reflected.sum(axis=1) > 1)
    rows = np.append(single_rows, joint_rows)
    masks = np.vstack([indices[:, None] == np.arange(alphas.shape[1]), is_reflected[joint_rows]])
    starts = thetas[rows]
    starts[:, : alphas.shape[1]][masks] = reflect_alphas(alphas[rows][masks])
    return rows, starts.clip(bounds.lower, bounds.upper)


def build_basin_starts(
    likelihood: Likelihood, data: Floats, thetas: Floats, bounds: ParameterBounds
) -> tuple[Ints, Floats]:
    """Extend `build_reflected_starts` to the minima that a clipped template may hold back.

    The certificate does not cover clipping, and the solver crosses only the kinks within its
    quadratic model. A small model is also restarted with the systematics that are pulled near a
    kink at their auxiliary data.
    """
    rows, starts = build_reflected_starts(likelihood, data, thetas, bounds)
    if not (likelihood.has_clipped_templates and is_small_model(likelihood)):
        return rows, starts
    unpulled = thetas.copy()
    unpulled[:, likelihood.constrained_indices] = (
        data[..., likelihood.bin_count :] / likelihood.constraint_scales
    )
    count = likelihood.global_parameter_count
    alphas, targets = thetas[:, :count], unpulled[:, :count]
    below, above = CLIPPING_MARGIN * likelihood.clipping_distances
    is_released = (np.minimum(alphas, targets) < -below) | (np.maximum(alphas, targets) > above)
    is_released &= (abs(alphas - targets) > MIN_RELEASED_PULL) & ~bounds.fixed[:count]
    released_rows = np.flatnonzero(is_released.any(axis=1))
    released = thetas[released_rows]
    released[:, :count] = np.where(is_released, targets, alphas)[released_rows]
    released = released.clip(bounds.lower, bounds.upper)
    return np.append(rows, released_rows), np.vstack([starts, released])


def search_reflections(
    likelihood: Likelihood,
    data: Floats,
    minima: Minima,
    bounds: ParameterBounds,
    profile_index: int,
    tolerance: float = TOLERANCE,
) -> Minima:
    """Improve `minima` in place, by restarts from `build_basin_starts` while one is lower."""
    rows, thetas = np.arange(len(minima.theta)), minima.theta
    for _ in range(MAX_ROUND_COUNT):
        positions, starts = build_basin_starts(likelihood, data, thetas, bounds)
        if not len(positions):
            break
        data = np.broadcast_to(data, (len(rows), data.shape[1]))
        candidates = find_local_minima(
            likelihood,
            data[positions],
            starts,
            bounds,
            profile_index=profile_index,
            tolerance=tolerance,
            retry=False,
        )
        previous = np.nan_to_num(minima.deviance[rows], nan=math.inf, posinf=math.inf)
        keep_lower_minima(minima, rows[positions], candidates)
        is_improved = minima.deviance[rows] < previous - max(tolerance, MIN_IMPROVEMENT)
        rows, data = rows[is_improved], data[is_improved]
        thetas = minima.theta[rows]
    return minima


def improve_by_reflection(
    likelihood: Likelihood,
    data: Floats,
    bounds: ParameterBounds,
    minimum: Minimum,
    profile_index: int,
) -> Minimum:
    """Run `search_reflections` for one fit; return `minimum` itself if no physical one is lower."""
    if not len(build_basin_starts(likelihood, data, minimum.theta[None], bounds)[0]):
        return minimum
    minima = Minima(*(np.array([field]) for field in minimum))
    best = search_reflections(likelihood, data[None], minima, bounds, profile_index).get_row(0)
    is_lower = best.deviance < minimum.deviance and not has_negative_sample_yields(
        likelihood, data, best.theta, minimum
    )
    return best if is_lower else minimum
