"""Fits by MIGRAD alone: the fallback of the Newton solver, and `minimizer="minuit"`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from iminuit import Minuit

from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.utils.typing import Floats

EXTRAPOLATION_THRESHOLD = 1e-6
"""Below this fraction of a count -ln L is extrapolated quadratically, to stay finite for MIGRAD."""

MAX_EDM = 1e-4
MAX_RUN_COUNT = 6

REFINEMENT_SCALE = 1e4
"""The final MIGRAD run magnifies every parameter axis by this factor.

For any `tol`, MIGRAD otherwise stops 1e-5 sigma or more from the minimum, which is too far for r*.
"""


@contextmanager
def silence_minuit(minuit: Minuit) -> Iterator[None]:
    """Suppress Minuit's output to stdout. The print level is thread-local, so it is restored."""
    level, minuit.print_level = minuit.print_level, -1
    try:
        yield
    finally:
        minuit.print_level = level


def move_inside_bounds(theta: Floats, bounds: ParameterBounds, steps: Floats) -> Floats:
    """Move `theta` slightly inside `bounds`, where MIGRAD's transformed gradient is not 0."""
    margin = np.minimum(0.1 * steps, 0.01 * (bounds.upper - bounds.lower))
    return np.where(
        bounds.fixed, theta, np.clip(theta, bounds.lower + margin, bounds.upper - margin)
    )


def minimize_with_migrad(
    likelihood: Likelihood, data: Floats, start: Floats, bounds: ParameterBounds
) -> tuple[Floats, float]:
    """Return the minimum and its deviance: NaN on failure, infinite if the likelihood is 0."""
    theta, deviance = start, math.inf
    if bounds.fixed.all():
        return theta, _compute_strict_deviance(likelihood, data, theta)
    # The EDM can be very inaccurate, so repeat until the deviance is stable.
    for _ in range(MAX_RUN_COUNT):
        previous_deviance = deviance
        theta, deviance, edm = _run_migrad(likelihood, data, theta, bounds)
        if abs(previous_deviance - deviance) < 1e-8 and edm < MAX_EDM:
            refined, refined_deviance, _ = _run_migrad(
                likelihood, data, theta, bounds, scale=REFINEMENT_SCALE
            )
            theta = _snap_to_bounds(
                likelihood, data, refined if refined_deviance < deviance + 1e-12 else theta, bounds
            )
            return theta, _compute_strict_deviance(likelihood, data, theta)
    has_empty_bins = (data[: likelihood.bin_count] == 0).any()
    return (
        _minimize_with_pseudocounts(likelihood, data, theta, bounds)
        if has_empty_bins
        else (theta, math.nan)
    )


def _minimize_with_pseudocounts(
    likelihood: Likelihood, data: Floats, theta: Floats, bounds: ParameterBounds
) -> tuple[Floats, float]:
    """Fit with decreasing pseudocounts in empty bins, since MIGRAD stalls at a yield of 0."""
    for pseudocount in np.logspace(-1, -6, 11).repeat(2):
        pseudodata = np.where(likelihood.is_discrete & (data == 0), pseudocount, data)
        theta, _, edm = _run_migrad(likelihood, pseudodata, theta, bounds, pseudocount)
    return theta, _compute_strict_deviance(likelihood, data, theta) if edm < 1e-7 else math.nan


def _compute_strict_deviance(likelihood: Likelihood, data: Floats, theta: Floats) -> float:
    """Compute the deviance; infinite if a yield is more negative than the extrapolation allows."""
    negative = (
        likelihood.compute_means(theta)[: likelihood.bin_count].min()
        < -10 * EXTRAPOLATION_THRESHOLD
    )
    return math.inf if negative else likelihood.compute_deviance(theta, data)


def _run_migrad(
    likelihood: Likelihood,
    data: Floats,
    start: Floats,
    bounds: ParameterBounds,
    initial_step: float = 1.0,
    scale: float = 1.0,
) -> tuple[Floats, float, float]:
    """Run MIGRAD once in scaled coordinates, and return the point, its deviance and the EDM."""
    free, steps = ~bounds.fixed, likelihood.estimate_conditional_errors(start, data) / scale
    start = move_inside_bounds(start, bounds, steps * initial_step / 100)

    def to_theta(scaled: Any) -> Floats:
        theta = start.copy()
        theta[free] += steps[free] * (scaled - 1)
        return np.clip(theta, np.minimum(bounds.lower, start), np.maximum(bounds.upper, start))

    offset = likelihood.compute_deviance(start, data, EXTRAPOLATION_THRESHOLD) if scale > 1 else 0.0
    gradient_scale = scale**2 * steps
    minuit = Minuit(
        lambda scaled: (
            scale**2
            * (
                likelihood.compute_deviance(to_theta(scaled), data, EXTRAPOLATION_THRESHOLD)
                - offset
            )
        ),
        np.ones(free.sum()),  # From exactly 0, MIGRAD's line search may stop immediately.
        grad=lambda scaled: (
            likelihood.compute_gradient(to_theta(scaled), data, EXTRAPOLATION_THRESHOLD)
            * gradient_scale
        )[free],
    )
    minuit.errors = initial_step
    limits = (np.array([bounds.lower, bounds.upper]) - start) / steps
    if initial_step < scale:  # The transform of a distant bound would round off small steps.
        limits = np.where(abs(limits) > 1e4 * initial_step / scale, [[-np.inf], [np.inf]], limits)
    minuit.limits = (limits + 1).T[free]
    minuit.strategy, minuit.tol = 0, 1e-9
    with silence_minuit(minuit):
        minuit.migrad(ncall=200 * len(start) + 2000, iterate=1)
    return (
        to_theta(np.array(minuit.values)),
        minuit.fval / scale**2 + offset,
        minuit.fmin.edm / scale**2,
    )


def _snap_to_bounds(
    likelihood: Likelihood, data: Floats, theta: Floats, bounds: ParameterBounds
) -> Floats:
    """Round nearly converged parameters to their bounds, which MIGRAD never reaches exactly."""
    tolerance = 1e-5 * likelihood.estimate_conditional_errors(theta, data)
    snapped = np.where(theta - bounds.lower < tolerance, bounds.lower, theta)
    snapped = np.where(
        bounds.fixed, theta, np.where(bounds.upper - theta < tolerance, bounds.upper, snapped)
    )
    is_no_worse = (
        likelihood.compute_deviance(snapped, data)
        <= likelihood.compute_deviance(theta, data) + 1e-9
    )
    return snapped if is_no_worse else theta
