"""The global significance of an excess, corrected for a scan over a parameter."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from hepmodels.errors import MethodError, ModelError
from hepmodels.fitting.global_search.grid_search import build_grid_fit_inputs
from hepmodels.fitting.global_search.search import find_global_minima
from hepmodels.fitting.local import build_convergence_error, fix_parameters
from hepmodels.inference.context import InferenceContext
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.results.hypothesis_tests import Significance
from hepmodels.results.mass_scan import GlobalSignificance
from hepmodels.results.notes import Note
from hepmodels.simulation.sample_space import TIE_TOLERANCE
from hepmodels.simulation.toy_runner import check_toy_failures, run_toy_batches, split_into_batches
from hepmodels.utils.parallel import Arrays, TaskRunner
from hepmodels.utils.typing import Floats

METHODS = ("auto", "gross-vitells", "toys")
UPCROSSING_LEVEL = 1.0
"""The value of q0 whose upcrossings are counted."""
MIN_TAIL_COUNT = 25
"""With this many toys in the tail, "auto" prefers the toy p-value to the Gross-Vitells bound."""
FITS_PER_TASK = 5_000


def compute_global_significance(
    context: InferenceContext,
    parameter: str,
    values: Floats,
    method: str,
    toy_count: int,
    runner: TaskRunner,
    compute_local_significance: Callable[[float], Significance],
) -> GlobalSignificance:
    """Scan the data and background-only toys over `values` of the fixed `parameter`.

    Gross and Vitells, Eur. Phys. J. C 70 (2010) 525, bound the p-value of a local significance Z by
    Phi(-Z) + N exp(-(Z^2 - u) / 2), where N is the mean number of upcrossings of q0 = u.
    """
    likelihood = context.likelihood
    theta = context.fit_generating_parameters(context.nonnegative_profile, 0.0)
    scan_index = likelihood.get_index(parameter)
    _check_no_effect_under_null(context, theta, scan_index, values)
    scan = partial(
        scan_q0,
        likelihood,
        context.nonnegative_profile.bounds,
        theta,
        context.poi_index,
        scan_index,
        values,
    )
    observed = scan(likelihood.data[None])[0]
    for value in values[np.isnan(observed)]:
        start = np.where(np.arange(len(theta)) == scan_index, value, theta)
        bounds = context.nonnegative_profile.bounds
        raise build_convergence_error(likelihood, likelihood.data, bounds, start, scan_index)
    batch_sizes = split_into_batches(toy_count, max(1, FITS_PER_TASK // len(values)))
    toys = run_toy_batches(
        runner, "toys", partial(_scan_toys, likelihood, theta, scan), batch_sizes
    )
    fitted = ~np.isnan(toys["max_q0"])
    max_q0, upcrossings = toys["max_q0"][fitted], toys["upcrossings"][fitted]
    failure_count = toy_count - len(max_q0)
    notes = check_toy_failures(failure_count, toy_count)
    tail_count = int(np.sum(max_q0 >= observed.max() - TIE_TOLERANCE))
    fraction = tail_count / len(max_q0)
    toy_estimate = fraction, math.sqrt(tail_count * (1 - fraction)) / len(max_q0)
    best = compute_local_significance(value := values.item(observed.argmax()))
    log_bound, bound_error = _compute_gross_vitells_bound(best.z, upcrossings)
    if method == "auto":
        method = "toys" if tail_count >= MIN_TAIL_COUNT else "gross-vitells"
    if method == "toys" and not tail_count:
        raise MethodError(
            f"none of {toy_count} toys reaches the observed q0; use more toys, or 'gross-vitells'"
        )
    bound = math.exp(log_bound), bound_error
    pvalue, error = toy_estimate if method == "toys" else bound
    log_p = math.log(pvalue) if method == "toys" else log_bound
    return GlobalSignificance(
        method=method,
        parameter=parameter,
        z=max(0.0, -float(ndtri_exp(log_p))),
        pvalue=pvalue,
        error=error,
        gross_vitells=bound,
        from_toys=toy_estimate,
        upcrossings=float(upcrossings.mean()),
        at=value,
        local_z=best.z,
        local_pvalue=best.pvalue,
        toys=toy_count,
        failed_toys=failure_count,
        notes=(
            Note(
                "scan_range",
                f"scanned {len(values)} values from {values[0]:.4g} to {values[-1]:.4g}",
            ),
            *notes,
        ),
    )


def scan_q0(
    likelihood: Likelihood,
    bounds: ParameterBounds,
    theta: Floats,
    poi_index: int,
    scan_index: int,
    values: Floats,
    data: Floats,
) -> Floats:
    """Compute q0 for each row of `data` (rows) at each of the scanned `values` (columns)."""
    null_fits = find_global_minima(likelihood, data, theta[None], fix_parameters(bounds, poi_index))
    starts = np.where(np.isfinite(null_fits.deviance)[:, None], null_fits.theta, theta)
    fits = find_global_minima(
        likelihood, *build_grid_fit_inputs(data, starts, scan_index, values), bounds, tolerance=1e-4
    )
    with np.errstate(invalid="ignore"):
        improvement = null_fits.deviance - fits.deviance.reshape(len(values), -1)
    # q0 is 0 if the data are impossible both with and without signal.
    q0: Floats = np.where(
        np.isinf(fits.deviance.reshape(improvement.shape)), 0.0, np.maximum(improvement, 0)
    ).T
    return q0


def _scan_toys(
    likelihood: Likelihood,
    theta: Floats,
    scan: Callable[[Floats], Floats],
    toy_count: int,
    rng: np.random.Generator,
) -> Arrays:
    q0 = scan(
        likelihood.draw_datasets(np.tile(likelihood.compute_means(theta), (toy_count, 1)), rng)
    )
    is_upcrossing = (q0[:, :-1] < UPCROSSING_LEVEL) & (q0[:, 1:] >= UPCROSSING_LEVEL)
    return {"max_q0": q0.max(axis=1), "upcrossings": is_upcrossing.sum(axis=1)}


def _compute_gross_vitells_bound(z: float, upcrossings: Floats) -> tuple[float, float]:
    """Return the logarithm of the p-value bound, and the Monte Carlo error of the bound."""
    if z <= 0:
        return 0.0, 0.0
    log_scale = (UPCROSSING_LEVEL - z * z) / 2
    log_p = float(log_ndtr(-z))
    if upcrossings.any():
        log_p = float(np.logaddexp(log_p, math.log(upcrossings.mean()) + log_scale))
    error = math.exp(log_scale) * float(upcrossings.std()) / math.sqrt(len(upcrossings))
    return (log_p, error) if log_p < 0 else (0.0, 0.0)


def _check_no_effect_under_null(
    context: InferenceContext, theta: Floats, scan_index: int, values: Floats
) -> None:
    likelihood = context.likelihood
    _, points = build_grid_fit_inputs(likelihood.data[None], theta[None], scan_index, values)
    null_means = likelihood.compute_means(theta)
    if not all(
        np.allclose(likelihood.compute_means(point), null_means, 1e-9, 1e-9, True)
        for point in points
    ):
        raise ModelError(
            f"parameter {likelihood.names[scan_index]!r}: changes the likelihood at "
            f"{context.poi} = 0, so it is an ordinary nuisance parameter, which "
            "hm.significance profiles"
        )
