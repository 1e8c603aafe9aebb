"""Goodness of fit against the saturated model (Baker and Cousins, NIM 221 (1984) 437)."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import chdtrc

from hepmodels.errors import MethodError
from hepmodels.fitting.best_fit import BestFit
from hepmodels.fitting.global_search.scan_grid import get_scan_grids
from hepmodels.fitting.global_search.search import find_global_minima
from hepmodels.fitting.linearized import LinearizedFit
from hepmodels.fitting.local import ZERO_YIELD_TOLERANCE
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.model.folding import find_constrained_nuisances, fold_parameters
from hepmodels.results.inference import Distribution
from hepmodels.results.notes import Note, join_notes
from hepmodels.results.yields import GoodnessOfFit
from hepmodels.simulation.toy_runner import check_toy_failures, run_toy_batches, split_into_batches
from hepmodels.utils.parallel import Arrays, RunOptions, open_task_runner
from hepmodels.utils.typing import Floats, Mask

MIN_EXPECTED_EVENTS = 10.0
MAX_BIAS = 0.05
"""The largest acceptable bias of the mean deviance, in units of its standard deviation."""
MIN_SIGMAS_TO_BOUND = 3.0
BATCH_SIZE = 100
TIE_TOLERANCE = 1e-6


def _find_constant_rows(likelihood: Likelihood) -> Mask:
    """Return the mask of the data rows that constrain fixed parameters, and so are constant."""
    fixed = likelihood.bounds.fixed[likelihood.constrained_indices]
    return np.concatenate([np.zeros(likelihood.bin_count, dtype=bool), fixed])


def _zero_constant_terms(likelihood: Likelihood, data: Floats, theta: Floats) -> Floats:
    """Return `data` with the constant rows set to the values at which their deviance is 0."""
    saturated = likelihood.compute_saturated_data(likelihood.compute_means(theta))
    return np.where(_find_constant_rows(likelihood), saturated, data)


def _compute_statistic(likelihood: Likelihood, theta: Floats) -> float:
    data = _zero_constant_terms(likelihood, likelihood.data, theta)
    return max(likelihood.compute_deviance(theta, data), 0.0)


def _count_degrees_of_freedom(best_fit: BestFit) -> int | None:
    """Count the data with a nonzero mean, minus the free parameters that are not at a bound."""
    if best_fit.covariance.unconstrained.any() or best_fit.at_yield_constraint.any():
        return None
    likelihood = best_fit.likelihood
    has_variance = ~likelihood.is_count | (
        likelihood.compute_means(best_fit.theta) >= ZERO_YIELD_TOLERANCE
    )
    dof = int(
        np.sum(has_variance & ~_find_constant_rows(likelihood))
        - len(best_fit.free_indices)
        + best_fit.at_bound.sum()
    )
    if dof < 1:
        raise MethodError(
            "the model has a free parameter for every bin, so it fits any data; "
            f"to test it without signal, pass model.fix({{{likelihood.model.pois[0]!r}: 0}})"
        )
    return dof


def find_chi_square_violation(best_fit: BestFit) -> str | None:
    """Return the reason why the deviance may not follow a chi-square distribution, or None.

    A count with mean m contributes about 1 + 1 / (6 m) to the mean deviance.
    """
    likelihood, dof = best_fit.likelihood, _count_degrees_of_freedom(best_fit)
    distance_to_bound = np.minimum(
        best_fit.theta - best_fit.bounds.lower, best_fit.bounds.upper - best_fit.theta
    )
    if dof is None:
        return "the number of degrees of freedom is undefined"
    if not all(best_fit.bounds.fixed[index] for index in get_scan_grids(likelihood)):
        return "the likelihood is multimodal in a free parameter"
    if near_bound := best_fit.get_names(distance_to_bound < MIN_SIGMAS_TO_BOUND * best_fit.errors):
        return f"the best fit of {near_bound[0]} is within {MIN_SIGMAS_TO_BOUND:g} sigma of a bound"
    means = likelihood.compute_means(best_fit.theta)[
        likelihood.is_count & ~_find_constant_rows(likelihood)
    ]
    means = means[means >= ZERO_YIELD_TOLERANCE]
    if means.min() < MIN_EXPECTED_EVENTS or np.sum(1 / (6 * means)) > MAX_BIAS * math.sqrt(2 * dof):
        return f"the expected counts are low (minimum {means.min():.2g})"
    if _compute_nonlinearity(best_fit) > MAX_BIAS * math.sqrt(2 * dof):
        return "the yields are strongly nonlinear in the parameters"
    return None


def _compute_nonlinearity(best_fit: BestFit) -> float:
    """Sum the chi-square of the nonlinear terms over a 1-sigma shift of each global parameter."""
    likelihood, total = best_fit.likelihood, 0.0
    center = likelihood.compute_means(best_fit.theta)[: likelihood.bin_count]
    for index in range(likelihood.global_parameter_count):
        step = best_fit.errors * (np.arange(len(best_fit.theta)) == index)
        average = (
            likelihood.compute_means(best_fit.theta + step)
            + likelihood.compute_means(best_fit.theta - step)
        ) / 2
        total += float(
            np.sum((average[: likelihood.bin_count] - center) ** 2 / np.maximum(center, 1))
        )
    return total if total < math.inf else math.inf  # Also for NaN.


def compute_asymptotic_gof(best_fit: BestFit) -> GoodnessOfFit:
    """Compute the p-value of the deviance from the chi-square distribution."""
    statistic, dof, reason = (
        _compute_statistic(best_fit.likelihood, best_fit.theta),
        _count_degrees_of_freedom(best_fit),
        find_chi_square_violation(best_fit),
    )
    if dof is None:
        cause = join_notes(best_fit.notes, "zero_yield", "undetermined_parameters")
        raise MethodError(f"the number of degrees of freedom is undefined: {cause}; use 'toys'")
    return GoodnessOfFit(
        method="asymptotic",
        statistic=statistic,
        dof=dof,
        pvalue=float(chdtrc(dof, statistic)),
        notes=best_fit.notes
        + ((Note("asymptotics_invalid", f"{reason}; prefer 'toys'"),) if reason else ()),
    )


def _simulate_deviances(
    likelihood: Likelihood, theta: Floats, toy_count: int, run_options: RunOptions
) -> Floats:
    """Return the minimum deviances of toys of the point `theta`, without the failed fits."""
    linearized = LinearizedFit(likelihood, theta, likelihood.bounds)
    simulate = partial(_compute_toy_deviances, likelihood, linearized)
    batch_sizes = split_into_batches(toy_count, BATCH_SIZE)
    with open_task_runner(
        run_options,
        "goodness of fit",
        lambda: (likelihood.model.digest, likelihood.minimizer, toy_count),
    ) as runner:
        deviances = run_toy_batches(runner, "toys", simulate, batch_sizes)["deviance"]
    return np.asarray(deviances[~np.isnan(deviances)])


def compute_toy_gof(best_fit: BestFit, toy_count: int, run_options: RunOptions) -> GoodnessOfFit:
    """Compute the p-value of the deviance from toys of the best fit, including auxiliary data."""
    likelihood, theta = best_fit.likelihood, best_fit.theta
    statistic, dof = _compute_statistic(likelihood, theta), _count_degrees_of_freedom(best_fit)
    converged = _simulate_deviances(likelihood, theta, toy_count, run_options)
    failure_notes = check_toy_failures(toy_count - len(converged), toy_count)
    tail_count = int(np.sum(converged >= statistic - TIE_TOLERANCE))
    pvalue = (tail_count + 1) / (len(converged) + 1)
    notes = (
        ()
        if tail_count
        else (
            Note(
                "pvalue_upper_bound",
                "no toy reaches the observed deviance, so the p-value is an upper bound",
            ),
        )
    )
    weights = {"null": np.full(len(converged), 1 / len(converged))}
    return GoodnessOfFit(
        method="toys",
        statistic=statistic,
        dof=dof,
        pvalue=pvalue,
        error=math.sqrt(pvalue * (1 - pvalue) / len(converged)),
        toys=toy_count,
        failed_toys=toy_count - len(converged),
        distribution=Distribution("deviance", 0.0, statistic, converged, weights),
        notes=best_fit.notes + notes + failure_notes,
    )


def restore_ties(
    best_fit: BestFit, result: GoodnessOfFit, run_options: RunOptions
) -> GoodnessOfFit:
    """Raise the toy p-value of `result` to that with the constrained nuisances at the best fit.

    Resampled auxiliary data break the ties between equal counts, however small a systematic is.
    The tail of the fixed model starts at the full deviance, constraints included, which has the
    same degrees of freedom. It also holds the toys that tie with the data.
    """
    model = best_fit.likelihood.model
    if not (names := find_constrained_nuisances(model)):
        return result
    point = dict(zip(model.parameters, best_fit.theta.tolist(), strict=True))
    fixed = Likelihood(fold_parameters(model, point, names), best_fit.likelihood.minimizer)
    deviances = _simulate_deviances(fixed, fixed.init, result.toys, run_options)
    is_tied = abs(deviances - _compute_statistic(fixed, fixed.init)) <= TIE_TOLERANCE
    pvalue = (int(np.sum(is_tied | (deviances >= result.statistic))) + 1) / (len(deviances) + 1)
    if not is_tied.any() or pvalue <= result.pvalue:
        return result
    message = "the larger p-value with constrained nuisances fixed (toys) determines the result"
    notes = [note for note in result.notes if note.code != "pvalue_upper_bound"]
    error = math.sqrt(pvalue * (1 - pvalue) / len(deviances))
    return replace(
        result, pvalue=pvalue, error=error, notes=(*notes, Note("fixed_nuisances", message))
    )


def _compute_toy_deviances(
    likelihood: Likelihood, linearized: LinearizedFit, toy_count: int, rng: np.random.Generator
) -> Arrays:
    theta = linearized.theta
    means = np.tile(likelihood.build_asimov_data(theta), (toy_count, 1))
    data = _zero_constant_terms(likelihood, likelihood.draw_datasets(means, rng), theta)
    minima = find_global_minima(
        likelihood, data, theta[None], likelihood.bounds, guesses=linearized(data)
    )
    return {"deviance": minima.deviance}
