"""The start generators of the global search, listed in START_GENERATORS.

A generator returns start points for the basins that it suspects, or none. The search clips them to
the bounds and resets the fixed parameters.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from hepmodels.fitting.global_search.degeneracy import (
    LOOSE_TOLERANCE,
    find_cancellable_normalizations,
    has_negative_sample_yields,
)
from hepmodels.fitting.global_search.reflections import build_basin_starts, is_small_model
from hepmodels.fitting.global_search.scan_grid import cache_per_likelihood
from hepmodels.fitting.local import find_local_minima, fix_parameters, is_at_bound
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.utils.typing import Floats

RANDOM_START_COUNT = 10
MAX_TARGETED_STARTS = 6
LARGE_PULL_THRESHOLD = 3.0
CLIPPING_SCAN_ALPHAS = np.linspace(-1.5, 1.5, 11)
NEAR_KINK_DISTANCE = 0.5
"""The certificate of `reflections` does not cover a template this close to its floor, in alpha."""
LARGE_NORMALIZATION_FACTORS = 1.0, 5.0, 50.0, 1e3, 3e4


class Effort(IntEnum):
    """How thoroughly the global search looks for a lower minimum."""

    QUICK = 1
    """For toys and grids: a few minima of each scan grid, and starts that suit a whole batch."""
    FULL = 2
    """For reported fits: all minima of each scan grid, and all starts, until none improves."""


class SearchState(NamedTuple):
    """The lowest minimum so far, after `round_index` rounds of starts.

    For an `Effort.QUICK` generator, `data`, `theta` and `deviance` may have a leading batch axis,
    which each of its starts then has too.
    """

    likelihood: Likelihood
    data: Floats
    bounds: ParameterBounds
    theta: Floats
    deviance: float | Floats
    round_index: int = 0


def build_starts(state: SearchState, effort: Effort) -> list[Floats]:
    """Build the starts of all generators up to `effort`, feasible and equal where fixed."""
    bounds = state.bounds
    starts = [
        start
        for min_effort, build in START_GENERATORS
        if min_effort <= effort
        for start in build(state)
    ]
    if not starts:
        return []
    return list(np.where(bounds.fixed, state.theta, np.clip(starts, bounds.lower, bounds.upper)))


def _build_zero_coefficient_starts(state: SearchState) -> list[Floats]:
    """Build a start with the formulas' coefficients at 0, if the fit is poor.

    The fit of a normalised polynomial diverges if a coefficient starts with the wrong sign.
    """
    likelihood, bounds = state.likelihood, state.bounds
    if not likelihood.model.structure.formulas or state.deviance < 2 * likelihood.bin_count + 25:
        return []
    formula_names = {
        name for formula in likelihood.model.structure.formulas for name in formula.global_names
    }
    signed = (
        (bounds.lower < 0)
        & (bounds.upper > 0)
        & ~bounds.fixed
        & np.isin(likelihood.names, [*formula_names])
    )
    return [np.where(signed, 0.0, state.theta)] if signed.any() else []


def _build_systematic_starts(state: SearchState) -> list[Floats]:
    """Build reflected starts, and random ones if the fit is infeasible, pulled or near a kink."""
    likelihood, data, bounds, theta, deviance, round_index = state
    starts = []
    if deviance < math.inf:
        starts = list(build_basin_starts(likelihood, data[None], theta[None], bounds)[1])
        # In a small model, random starts are cheap enough for weaker signs too: systematics that
        # may have to change basin together, and a normalisation far from its initial value.
        is_small = is_small_model(likelihood)
        has_weak_sign = is_small and (
            bool(starts) or _has_outlying_normalization(likelihood, theta)
        )
        is_near_kink = len(likelihood.find_cells_near_floor(theta, NEAR_KINK_DISTANCE)) > 0
        if not (has_weak_sign or is_near_kink or _has_large_pull(likelihood, data, bounds, theta)):
            return [*starts, likelihood.init] if is_small and len(theta) > 5 else starts
    return [*starts, likelihood.init, *_draw_random_starts(likelihood, data, theta, round_index)]


def _build_clipping_starts(state: SearchState) -> list[Floats]:
    """Build starts with one systematic moved to where clipping may give a lower minimum.

    The terms of -ln L are convex in the yields. So moving alpha to a changes -ln L by at least
    (a - alpha)^2 / 2 plus the nonlinearity of the templates, of which twice is taken as a margin.
    """
    likelihood, data, bounds, theta, deviance, _ = state
    if not (likelihood.has_clipped_templates and deviance < math.inf):
        return []
    count = likelihood.global_parameter_count
    steps = CLIPPING_SCAN_ALPHAS - theta[:count, None]
    changes = steps**2 / 2 + 2 * likelihood.scan_morph_nonlinearity(
        theta, data, CLIPPING_SCAN_ALPHAS
    )
    changes[bounds.fixed[:count]] = 0.0
    return [
        np.where(
            np.arange(len(theta)) == index, CLIPPING_SCAN_ALPHAS[changes[index].argmin()], theta
        )
        for index in np.argsort(changes.min(axis=1))[:MAX_TARGETED_STARTS]
        if changes[index].min() < -1e-3
    ]


def _build_normal_count_starts(state: SearchState) -> list[Floats]:
    """Build starts for both possible minima of each Poisson-Normal term: near 0, and broad."""
    likelihood, data, theta = state.likelihood, state.data, state.theta
    starts = []
    for row in (row - likelihood.bin_count for row in likelihood.nonconvex_rows):
        datum, scale = abs(data[..., likelihood.bin_count + row]), likelihood.constraint_scales[row]
        largest_count = data[..., : likelihood.bin_count].max(axis=-1)
        for mean in (datum**2 / (1 + datum), datum + scale * largest_count):
            starts.append(theta.copy())
            starts[-1][..., likelihood.constrained_indices[row]] = mean / scale
    return starts


@cache_per_likelihood
def _find_weakly_constrained_normalizations(likelihood: Likelihood) -> list[int]:
    """Find the free normalisations with errors over 30%; empty unless there are two or more."""
    parameters = enumerate(
        list(likelihood.model.parameters.values())[: likelihood.global_parameter_count]
    )
    free = [
        index
        for index, parameter in parameters
        if not (parameter.constraint or parameter.fixed or parameter.name in likelihood.model.pois)
        and parameter.lower == 0
    ]
    if len(free) < 2:
        return []
    information = likelihood.compute_information(likelihood.init)
    covariance = likelihood.invert_hessian(information, likelihood.bounds.fixed)
    is_weak = (
        covariance.compute_errors() > 0.3 * likelihood.init if covariance else likelihood.init > 0
    )
    indices = [index for index in free if is_weak[index]]
    return indices if len(indices) > 1 else []


def _build_zero_normalization_starts(state: SearchState) -> list[Floats]:
    """Fit with each weakly constrained normalisation at 0, where another sample may replace it."""
    likelihood, data, bounds, theta, deviance, _ = state
    starts = []
    for index in _find_weakly_constrained_normalizations(likelihood)[:MAX_TARGETED_STARTS]:
        if deviance < math.inf and theta[index] > 0 and not bounds.fixed[index]:
            start = np.where(np.arange(len(theta)) == index, 0.0, theta)
            conditional_bounds = fix_parameters(bounds, index)
            minima = find_local_minima(
                likelihood, data, start, conditional_bounds, tolerance=LOOSE_TOLERANCE, retry=False
            )
            starts.append(minima.theta[0])
    return starts


def _build_large_normalization_starts(state: SearchState) -> list[Floats]:
    """Fit at increasing values of each normalisation whose samples their systematics can cancel.

    The small remainder of such a sample takes any shape, so the infimum may be at infinity.
    """
    likelihood, data, bounds, theta, deviance, _ = state
    starts = []
    for index in find_cancellable_normalizations(likelihood, float(deviance)):
        if deviance == math.inf or bounds.fixed[index]:
            continue
        start, conditional_bounds = theta, fix_parameters(bounds, index)
        for factor in LARGE_NORMALIZATION_FACTORS:
            value = min(factor * (abs(likelihood.init[index]) or 1.0), bounds.upper[index])
            start = np.where(np.arange(len(theta)) == index, value, start)
            fit = find_local_minima(
                likelihood, data, start, conditional_bounds, tolerance=LOOSE_TOLERANCE, retry=False
            ).get_row(0)
            if not fit.deviance < math.inf:
                break
            start = fit.theta
            if fit.deviance < deviance and not has_negative_sample_yields(
                likelihood, data, start, fit._replace(theta=theta)
            ):
                starts.append(start)
    return starts


def _has_large_pull(
    likelihood: Likelihood, data: Floats, bounds: ParameterBounds, theta: Floats
) -> bool:
    """Return whether a constrained nuisance has a large pull, or is pulled to a bound."""
    pulls = (
        likelihood.constraint_scales * theta[likelihood.constrained_indices]
        - data[likelihood.bin_count :]
    )
    pulls = abs(pulls) / likelihood.compute_constraint_widths(data)
    at_bound = is_at_bound(bounds, theta)[likelihood.constrained_indices]
    # Among thousands of per-bin parameters, a pull of 3 is expected.
    thresholds = LARGE_PULL_THRESHOLD * np.where(
        likelihood.constrained_indices < likelihood.global_parameter_count, 1, 2
    )
    is_large = (pulls > thresholds) | (at_bound & (pulls > 0.1))
    return bool((is_large & ~bounds.fixed[likelihood.constrained_indices]).any())


def _has_outlying_normalization(likelihood: Likelihood, theta: Floats) -> bool:
    init = likelihood.init
    outlying = (init > 0) & ((3 * theta < init) | (theta > 3 * init))
    return any(
        likelihood.names[index] not in likelihood.model.pois for index in outlying.nonzero()[0]
    )


def _draw_random_starts(likelihood: Likelihood, data: Floats, theta: Floats, seed: int) -> Floats:
    """Draw starts with the global constrained parameters distributed around their auxiliary data.

    The other parameters alternate between their initial values and `theta`. In a small model, some
    starts also vary the free normalisations over orders of magnitude.
    """
    is_small, rng = is_small_model(likelihood), np.random.default_rng(seed)
    start_count = RANDOM_START_COUNT * (4 if is_small else 1)
    noise = rng.normal(size=(start_count, len(likelihood.constraint_scales)))
    noise *= (
        likelihood.constrained_indices < likelihood.global_parameter_count
    ) * likelihood.compute_constraint_widths(data)
    noise[start_count // 2 :] *= 2
    starts = np.array([likelihood.init, theta] * (start_count // 2))
    if is_small:
        starts[::4] *= 10 ** rng.uniform(-2, 3, starts[::4].shape)
        if likelihood.nominal_cell_yields.min() < 0:  # Large samples may cancel each other.
            starts[2::4] *= np.geomspace(3, 1e6, start_count // 4)[:, None]
    starts[:, likelihood.constrained_indices] = (
        data[likelihood.bin_count :] + noise
    ) / likelihood.constraint_scales
    return starts


START_GENERATORS: list[tuple[Effort, Callable[[SearchState], list[Floats]]]] = [
    (Effort.QUICK, _build_normal_count_starts),
    (Effort.FULL, _build_zero_coefficient_starts),
    (Effort.FULL, _build_zero_normalization_starts),
    (Effort.FULL, _build_large_normalization_starts),
    (Effort.FULL, _build_systematic_starts),
    (Effort.FULL, _build_clipping_starts),
]
"""Each generator, after the lowest effort that runs it."""
