"""Impacts of nuisance parameters on the POI, and the breakdown of its error by group."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hepmodels.diagnostics.pulls import compute_pulls, replace_nan_with_none
from hepmodels.errors import MethodError
from hepmodels.fitting.best_fit import MAX_PER_BIN_REFITS, BestFit, compute_prefit_estimates
from hepmodels.fitting.chord_method import ChordMethodSolver
from hepmodels.fitting.global_search.modes import find_bimodal_candidates, find_reflected_modes
from hepmodels.fitting.global_search.reflections import improve_by_reflection
from hepmodels.fitting.global_search.search import (
    LowerMinimumError,
    find_global_minima,
    restart_on_lower_minimum,
)
from hepmodels.fitting.local import build_convergence_error, find_local_minimum, fix_parameters
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.model.model import Model
from hepmodels.results.diagnostics import Breakdown, ErrorComponent, Impact, Impacts
from hepmodels.results.notes import Note, join_notes
from hepmodels.utils.parallel import create_progress_bar
from hepmodels.utils.typing import Floats

TOLERANCE = 1e-7
BATCH_SIZE = 50
LINEAR_IMPACTS_NOTE = Note(
    "linear_impacts",
    f"beyond the first {MAX_PER_BIN_REFITS} per-bin parameters, impacts are linear estimates",
)


def run_without_poi_bounds[AnyResult: (Impacts, Breakdown)](
    diagnostic: Callable[[BestFit, str], AnyResult], poi: str, bounded: BestFit
) -> AnyResult:
    """Run `diagnostic` with the bounds of `poi` removed, since all impacts are 0 at a bound.

    A lower minimum outside the bounds, such as a deficit next to a peak, never replaces a best fit
    that is within them.
    """
    index, starts = bounded.likelihood.get_index(poi), [bounded.theta]

    def set_start(theta: Floats) -> None:
        if bounded.bounds.lower[index] <= theta[index] <= bounded.bounds.upper[index]:
            raise LowerMinimumError(theta)  # The caller replaces `bounded`.
        starts.append(theta)

    def run_calculation() -> AnyResult:
        may_remove_bounds = len(starts) == 1 or (len(starts) < 4 and bounded.at_bound[index])
        best_fit, notes = (
            _remove_poi_bounds(bounded, index, starts[-1]) if may_remove_bounds else (bounded, ())
        )
        if best_fit.covariance.unconstrained[index]:
            cause = join_notes(best_fit.notes, "undetermined_parameters")
            raise MethodError(f"the error of {poi} is infinite: {cause}")
        if best_fit is bounded:
            notes = (
                Note(
                    "poi_at_bound",
                    f"the bounds of {poi} cannot be removed, and may truncate these values",
                ),
            )
        result = diagnostic(best_fit, poi)
        return replace(result, notes=notes + result.notes + best_fit.notes)

    return restart_on_lower_minimum(
        f"the fit without bounds on {poi}", run_calculation, set_start=set_start
    )


def _remove_poi_bounds(
    bounded: BestFit, index: int, start: Floats
) -> tuple[BestFit, tuple[Note, ...]]:
    """Refit without the bounds of parameter `index`, or return `bounded` if that is not possible.

    A parameter of a formula keeps its bounds, since they may be the formula's domain.
    """
    likelihood, poi = bounded.likelihood, bounded.likelihood.names[index]
    if any(poi in formula.global_names for formula in likelihood.model.structure.formulas):
        return bounded, ()
    bounds = ParameterBounds(
        bounded.bounds.lower.copy(), bounded.bounds.upper.copy(), bounded.bounds.fixed
    )
    bounds.lower[index], bounds.upper[index] = -math.inf, math.inf
    minimum = find_local_minimum(likelihood, bounded.data, start, bounds)
    minimum = improve_by_reflection(likelihood, bounded.data, bounds, minimum, -1)
    unbounded = BestFit(likelihood, bounded.data, bounds, minimum)
    if not bounded.at_bound[index]:
        return unbounded, ()
    if not unbounded.at_yield_constraint[index]:
        return unbounded, (
            Note("asimov_impacts", f"the best fit of {poi} is at its bound, which is removed here"),
        )
    asimov = likelihood.build_asimov_data(bounded.theta)
    unbounded = BestFit(
        likelihood, asimov, bounds, find_local_minimum(likelihood, asimov, bounded.theta, bounds)
    )
    note = Note(
        "asimov_impacts",
        f"the best fit of {poi} is at its bound, and beyond it an empty bin's yield reaches 0; "
        "these are the expected values, from the Asimov data of the best fit",
    )
    return (bounded, ()) if unbounded.at_yield_constraint[index] else (unbounded, (note,))


def compute_impacts(best_fit: BestFit, poi: str) -> Impacts:
    """Refit with each nuisance fixed at its best fit +- its post-fit and pre-fit errors."""
    likelihood, index = best_fit.likelihood, best_fit.likelihood.get_index(poi)
    pulls = compute_pulls(best_fit)
    (down, up), width = (
        best_fit.asymmetric_errors,
        compute_prefit_estimates(likelihood, best_fit.data)[1],
    )
    steps = np.array([up, -down, width, -width])
    steps[np.isinf(steps)] = np.nan
    steps = np.clip(
        steps, best_fit.bounds.lower - best_fit.theta, best_fit.bounds.upper - best_fit.theta
    )

    correlation = best_fit.compute_correlation_rows(np.array([index]))[0]
    poi_shifts = (
        steps * correlation * best_fit.errors[index] / np.where(correlation, best_fit.errors, 1.0)
    )
    nuisances = np.setdiff1d(best_fit.free_indices, [index])
    refitted = best_fit.select_leading_parameters(
        nuisances[best_fit.errors[nuisances] < np.inf], abs(correlation)
    )
    with create_progress_bar("impacts", len(refitted), "parameters") as bar, likelihood.blas_guard:
        solver = ChordMethodSolver(best_fit)
        # The chord method stays in one basin, but a shifted nuisance can make another the lowest.
        use_chord_method = likelihood.minimizer == "newton" and not _has_second_mode(best_fit)
        for start in range(0, len(refitted), BATCH_SIZE):
            batch = refitted[start : start + BATCH_SIZE]
            chord_values = np.full((len(steps), len(batch)), np.nan)
            if use_chord_method:
                chord_values = solver.fit_shifted_nuisances(batch, steps[:, batch])[..., index]
            for nuisance, covariance_row, values in zip(
                batch.tolist(), best_fit.compute_covariance_rows(batch), chord_values.T, strict=True
            ):
                if (unsolved := np.isnan(values) & ~np.isnan(steps[:, nuisance])).any():
                    fits = _run_newton_fits(
                        best_fit, nuisance, covariance_row, steps[unsolved, nuisance]
                    )
                    values[unsolved] = fits[:, index]
                poi_shifts[:, nuisance] = values - best_fit.theta[index]
                bar.update()
    poi_shifts[abs(poi_shifts) < TOLERANCE * best_fit.errors[index]] = 0.0
    has_linear_estimates = len(refitted) < int(np.sum(best_fit.errors[nuisances] < np.inf))

    entries = {}
    for nuisance, is_refitted in zip(
        nuisances.tolist(), np.isin(nuisances, refitted).tolist(), strict=True
    ):
        name, shifts = (
            likelihood.names[nuisance],
            [replace_nan_with_none(shift) for shift in poi_shifts[:, nuisance].tolist()],
        )
        entries[name] = Impact(shifts[0], shifts[1], shifts[2], shifts[3], is_refitted, pulls[name])
    return Impacts(
        method="refit",
        poi=poi,
        estimate=pulls[poi],
        parameters=dict(sorted(entries.items(), key=lambda entry: -entry[1].size)),
        notes=(LINEAR_IMPACTS_NOTE,) * has_linear_estimates,
    )


def _has_second_mode(best_fit: BestFit) -> bool:
    arguments = best_fit.likelihood, best_fit.data, best_fit.bounds
    indices = find_bimodal_candidates(*arguments, best_fit.theta[None])
    return bool(find_reflected_modes(*arguments, best_fit.minimum, indices))


def _run_newton_fits(
    best_fit: BestFit, nuisance: int, covariance_row: Floats, steps: Floats
) -> Floats:
    """Fit at each of `steps` from the linear prediction; NaN where the likelihood is 0."""
    likelihood, bounds = best_fit.likelihood, best_fit.bounds
    guesses = best_fit.theta + np.outer(steps, covariance_row / covariance_row[nuisance])
    starts = np.tile(best_fit.theta, (len(steps), 1))
    starts[:, nuisance] = guesses[:, nuisance].clip(bounds.lower[nuisance], bounds.upper[nuisance])
    conditional_bounds = fix_parameters(bounds, nuisance)
    minima = find_global_minima(
        likelihood,
        best_fit.data[None],
        starts,
        conditional_bounds,
        guesses=guesses,
        tolerance=TOLERANCE,
    )
    for theta in minima.theta[np.isnan(minima.deviance)]:
        raise build_convergence_error(
            likelihood, best_fit.data, conditional_bounds, theta, nuisance
        )
    best_fit.check_no_lower_minimum(minima.deviance.min(), minima.theta[minima.deviance.argmin()])
    return np.where(minima.deviance[:, None] < np.inf, minima.theta, np.nan)


def get_default_groups(model: Model) -> Mapping[str, Sequence[str]]:
    """Return the model's groups or, if it has none, its nuisance parameters grouped by kind."""
    kinds: dict[str, list[str]] = {}
    for index, (name, parameter) in enumerate(model.parameters.items()):
        if not parameter.fixed and name not in model.pois:
            kind = (
                "shared systematics"
                if index < model.structure.global_parameter_count
                else "per-bin errors"
            )
            kinds.setdefault(kind if parameter.constraint else "free parameters", []).append(name)
    return model.groups or kinds


def get_constrained_nuisances(model: Model) -> list[str]:
    return [
        name
        for name, parameter in model.parameters.items()
        if parameter.constraint and name != model.poi
    ]


def compute_breakdown(
    best_fit: BestFit, poi: str, groups: Mapping[str, Sequence[str]]
) -> Breakdown:
    """Fix each group at its best fit, and subtract the MINOS errors in quadrature."""
    index_by_name = {name: index for index, name in enumerate(best_fit.likelihood.names)}

    def compute_conditional_errors(names: Sequence[str]) -> Floats:
        conditional_bounds = fix_parameters(
            best_fit.bounds, *(index_by_name[name] for name in names if name != poi)
        )
        return np.array(best_fit.compute_minos_errors(index_by_name[poi], conditional_bounds))

    total = compute_conditional_errors([])
    if np.isinf(total).any():
        raise MethodError(f"the data leave {poi} unbounded on one side; use `impacts` instead")

    def subtract_from_total(remaining: Floats) -> ErrorComponent:
        return ErrorComponent(*np.sqrt(np.maximum(total**2 - remaining**2, 0)).tolist())

    statistical = compute_conditional_errors(get_constrained_nuisances(best_fit.likelihood.model))
    components = {
        group: subtract_from_total(compute_conditional_errors(names))
        for group, names in groups.items()
    }
    return Breakdown(
        method="minos",
        poi=poi,
        estimate=best_fit.theta.item(index_by_name[poi]),
        total=ErrorComponent(*total.tolist()),
        statistical=ErrorComponent(*statistical.tolist()),
        systematic=subtract_from_total(statistical),
        groups=dict(sorted(components.items(), key=lambda entry: -entry[1].down - entry[1].up)),
    )
