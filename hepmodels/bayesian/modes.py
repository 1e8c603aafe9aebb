"""The modes of a posterior that a Markov chain cannot be relied on to move between."""

import math
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hepmodels.bayesian.posterior_model import PosteriorModel, decompose_information
from hepmodels.errors import MethodError
from hepmodels.fitting.global_search.modes import find_modes
from hepmodels.fitting.local import find_local_minima, fix_parameters
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.utils.typing import Floats

MAX_EXCESS_DEVIANCE = 30.0
MIN_RELATIVE_MASS = 1e-5
MIN_REPORTED_MASS = 1e-3
MAX_MODE_COUNT = 64
BARRIERS = ((2.0, 8), (7.0, MAX_MODE_COUNT))
"""Pairs of the deviance barrier that separates two modes, and the maximum number of modes.

A chain crosses the first barrier every few draws. It crosses the second about once in 100 draws,
which is slow, but often enough for R-hat and the effective sample size to be valid.
"""
POI_OFFSET = 2.5
"""Modes are also searched with a POI fixed this many standard deviations from each mode."""

_PATH_FRACTIONS = np.linspace(0, 1, 14)[1:-1, None]


class PosteriorMode(NamedTuple):
    """All parameters at a mode, its deviance, and its mass in Laplace's approximation."""

    theta: Floats
    deviance: float
    log_mass: float


@lru_cache(maxsize=1)
def find_separated_modes(posterior: PosteriorModel) -> list[PosteriorMode]:
    """Find the modes that barriers separate, from the highest mass to the lowest.

    Raises MethodError if there are too many to sample.
    """
    for min_barrier, max_count in BARRIERS:
        modes = _search_modes(posterior, min_barrier, max_count)
        if len(modes) <= max_count:
            return modes
    names = _format_names(posterior, modes)
    raise MethodError(
        f"the posterior has over {max_count} separated modes, which differ in {names}; fix or "
        "symmetrise some of these parameters, or use a frequentist method"
    )


def warn_if_multimodal(posterior: PosteriorModel) -> None:
    """Warn if a sampler that moves only locally would miss a mode of appreciable mass."""
    modes = _search_modes(posterior, BARRIERS[-1][0], max_count=1)
    if len(modes) > 1 and modes[1].log_mass > modes[0].log_mass + math.log(MIN_REPORTED_MASS):
        warnings.warn(
            f"the posterior has several modes, which differ in {_format_names(posterior, modes)}. "
            "pm.sample does not weight them correctly, even if R-hat is near 1; use hm.sample",
            stacklevel=4,
        )


def _format_names(posterior: PosteriorModel, modes: list[PosteriorMode]) -> str:
    """Name up to 8 parameters that differ most between `modes`, in standard deviations."""
    ranges = np.ptp([mode.theta[posterior.free_indices] for mode in modes], axis=0)
    ranges /= posterior.widths
    order = np.argsort(-ranges)[:8]
    return ", ".join(repr(posterior.names[i]) for i in order if ranges[i] > ranges.max() / 4)


def find_conditional_modes(
    likelihood: Likelihood, bounds: ParameterBounds, start: Floats, max_excess: float
) -> list[Floats]:
    """Find the minimum from `start` and those in adjacent basins; empty if the fit fails."""
    minimum = find_local_minima(likelihood, likelihood.data, start, bounds, retry=False).get_row(0)
    if not minimum.deviance < math.inf:
        return []
    modes = find_modes(likelihood, likelihood.data, bounds, minimum, max_excess, max_count=2)
    return [mode.theta for mode in modes]


def _search_modes(
    posterior: PosteriorModel, min_barrier: float, max_count: int
) -> list[PosteriorMode]:
    """Search from each new mode in turn, until none is new or there are over `max_count`."""
    likelihood = posterior.likelihood
    if likelihood.is_linear and not likelihood.nonconvex_rows:
        return [PosteriorMode(posterior.best_fit, 0.0, 0.0)]
    modes = [_build_mode(posterior, posterior.best_fit)]
    pending = modes.copy()
    while pending and len(modes) <= max_count:
        for theta, is_local_minimum in _list_candidates(posterior, pending.pop(0).theta):
            deviance = likelihood.compute_deviance(theta)
            if not deviance < min(mode.deviance for mode in modes) + MAX_EXCESS_DEVIANCE or any(
                _is_connected(likelihood, theta, deviance, mode, min_barrier)
                for mode in sorted(modes, key=lambda mode: np.abs(mode.theta - theta).sum())
            ):
                continue
            mode = _build_mode(posterior, theta)
            if mode.log_mass > max(known.log_mass for known in modes) + math.log(MIN_RELATIVE_MASS):
                modes.append(mode)
                if is_local_minimum:
                    pending.append(mode)
    return sorted(modes, key=lambda mode: -mode.log_mass)


def _list_candidates(posterior: PosteriorModel, origin: Floats) -> Iterator[tuple[Floats, bool]]:
    """Yield points in the basins next to `origin`, and whether each is a local minimum.

    The others are the branches into which a ridge splits as a POI moves away from `origin`.
    """
    likelihood, bounds = posterior.likelihood, posterior.likelihood.bounds
    for theta in find_conditional_modes(likelihood, bounds, origin, MAX_EXCESS_DEVIANCE):
        yield theta, True
    for column in map(posterior.names.index, posterior.model.pois):
        index, width = posterior.free_indices[column], posterior.widths[column]
        for offset in (POI_OFFSET * width, -POI_OFFSET * width):
            start = origin.copy()
            start[index] = np.clip(start[index] + offset, bounds.lower[index], bounds.upper[index])
            if abs(start[index] - origin[index]) < width:
                continue
            branches = find_conditional_modes(
                likelihood, fix_parameters(bounds, index), start, MAX_EXCESS_DEVIANCE
            )
            if not branches:
                continue
            minima = find_local_minima(
                likelihood, likelihood.data, np.array(branches), bounds, retry=False
            )
            yield from ((theta, True) for theta in minima.theta[minima.deviance < math.inf])
            if len(branches) > 1:
                yield from ((theta, False) for theta in branches)


def _is_connected(
    likelihood: Likelihood, theta: Floats, deviance: float, mode: PosteriorMode, min_barrier: float
) -> bool:
    """Return whether the line from `theta` to `mode` exceeds its ends by under `min_barrier`."""
    threshold = max(deviance, mode.deviance) + min_barrier
    path = theta + _PATH_FRACTIONS * (mode.theta - theta)
    return all(likelihood.compute_deviance(point) < threshold for point in path)


def _build_mode(posterior: PosteriorModel, theta: Floats) -> PosteriorMode:
    precision, rows = posterior.compute_information(theta)
    log_determinant = (
        np.log(precision).sum() + np.log(decompose_information(precision, rows)[0]).sum()
    )
    deviance = posterior.likelihood.compute_deviance(theta)
    return PosteriorMode(theta, deviance, -(deviance + log_determinant) / 2)
