"""Builds the `Fit` result: best-fit values, covariance and MINOS errors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from iminuit import Minuit
from scipy.linalg import lapack

from hepmodels.errors import ModelError
from hepmodels.fitting.best_fit import BestFit, run_diagnostic
from hepmodels.fitting.global_search.grid_search import get_search_notes
from hepmodels.fitting.global_search.scan_grid import find_singular_parameters
from hepmodels.fitting.migrad import EXTRAPOLATION_THRESHOLD, silence_minuit
from hepmodels.fitting.minuit import run_minuit_from
from hepmodels.likelihood.covariance import Covariance
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.results.base import Deferred
from hepmodels.results.fit import Fit
from hepmodels.results.notes import Note, build_bound_notes
from hepmodels.utils.typing import Floats, Mask

MAX_MIGRAD_PARAMETERS = 300
"""With more free parameters the MIGRAD check, whose cost is cubic in their number, is skipped."""
EXPECTED_INFORMATION_NOTE = Note(
    "expected_information", "the errors are from the expected information; prefer MINOS errors"
)


def compute_fit_result(likelihood: Likelihood, minos: Sequence[str]) -> Fit:
    """Fit, verify the minimum with MIGRAD, and compute MINOS errors for the names in `minos`."""
    for name in minos:
        if likelihood.bounds.fixed[likelihood.get_index(name)]:
            raise ModelError(f"parameter {name!r} is fixed, and so has no MINOS errors")
    return run_diagnostic(likelihood, partial(_build_result, minos))


def _rescale_covariance(covariance: Covariance, index: int, error: float) -> Covariance:
    """Set the error of the global parameter `index` to `error`, keeping the correlations."""
    factor, unconstrained = covariance.low_rank_factor.copy(), covariance.unconstrained.copy()
    unconstrained[index] |= error == np.inf
    factor[index] *= 0.0 if unconstrained[index] else error / np.linalg.norm(factor[index])
    return covariance._replace(low_rank_factor=factor, unconstrained=unconstrained)


def _verify_with_migrad(best_fit: BestFit, covariance: Covariance, at_boundary: Mask) -> None:
    """Run MIGRAD from `best_fit`, and raise LowerMinimumError if it finds a lower deviance.

    MIGRAD is given the Hessian, so only free parameters that are not `at_boundary` are varied.
    """
    likelihood, best = best_fit.likelihood, best_fit.minimum
    free = ~(likelihood.bounds.fixed | at_boundary | covariance.unconstrained)
    if not 0 < free.sum() <= MAX_MIGRAD_PARAMETERS:
        return
    errors = covariance.compute_errors()[free]
    hessian = likelihood.compute_hessian(best.theta)[np.ix_(free, free)] * np.outer(errors, errors)
    if lapack.dpotrf(hessian - 1e-9 * np.eye(len(errors)))[1]:  # Not positive definite.
        return

    def to_theta(scaled: Any) -> Floats:
        theta = best.theta.copy()
        theta[free] += errors * scaled
        return np.clip(theta, likelihood.bounds.lower, likelihood.bounds.upper)

    minuit = Minuit(
        lambda scaled: likelihood.compute_deviance(
            to_theta(scaled), extrapolation_threshold=EXTRAPOLATION_THRESHOLD
        ),
        np.zeros(len(errors)),
        grad=lambda scaled: (
            likelihood.compute_gradient(
                to_theta(scaled), extrapolation_threshold=EXTRAPOLATION_THRESHOLD
            )[free]
            * errors
        ),
        hessian=lambda scaled: hessian,
    )
    minuit.strategy = 0  # Higher strategies would only recompute the exact Hessian.
    with silence_minuit(minuit):
        minuit.migrad(iterate=1)
    migrad_theta = to_theta(np.array(minuit.values))
    best_fit.check_no_lower_minimum(
        likelihood.compute_deviance(migrad_theta), migrad_theta, tolerance=1e-4
    )


def _build_result(minos: Sequence[str], best_fit: BestFit) -> Fit:
    likelihood, theta, deviance = best_fit.likelihood, best_fit.theta, best_fit.minimum.deviance
    at_boundary = best_fit.at_bound | best_fit.at_yield_constraint
    with likelihood.blas_guard:
        covariance = best_fit.covariance
        _verify_with_migrad(best_fit, covariance, at_boundary)
    notes = best_fit.build_undetermined_notes()
    if best_fit.uses_expected_information and not notes:
        notes = (EXPECTED_INFORMATION_NOTE,)
    notes += best_fit.build_kink_notes()
    singular, minos_errors = find_singular_parameters(likelihood.model, theta), {}
    for name in [*minos, *singular]:
        down, up = best_fit.compute_minos_errors(likelihood.get_index(name), best_fit.bounds)
        minos_errors[name] = 0.0 - down, up  # Unlike -down, this is never -0.0.
    for name in singular:
        width = minos_errors[name][1] - minos_errors[name][0]
        covariance = _rescale_covariance(covariance, likelihood.get_index(name), width)
        notes += (
            Note(
                "infinite_gradient",
                f"the gradient in {name} is infinite; its error is its MINOS interval",
            ),
        )
    names, on_boundary = likelihood.names, best_fit.get_names(at_boundary)
    return Fit(
        method=likelihood.minimizer,
        pois=likelihood.model.pois,
        values=dict(zip(names, theta.tolist(), strict=True)),
        errors=dict(zip(names, covariance.compute_errors().tolist(), strict=True)),
        covariance=Deferred(covariance.to_dense),  # type: ignore[arg-type]
        twice_nll=deviance + likelihood.compute_saturated_twice_nll(),
        deviance=deviance,
        fixed=tuple(best_fit.get_names(best_fit.bounds.fixed)),
        on_boundary=tuple(on_boundary),
        minos=minos_errors,
        minuit=Deferred(partial(run_minuit_from, likelihood.model, theta)),
        notes=build_bound_notes(on_boundary) + notes + get_search_notes(likelihood),
    )
