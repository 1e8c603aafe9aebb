"""Pulls, constraints and correlations."""

import math
from collections.abc import Sequence

import numpy as np

from hepmodels.errors import MethodError, ModelError
from hepmodels.fitting.best_fit import MAX_PER_BIN_REFITS, BestFit, compute_prefit_estimates
from hepmodels.results.diagnostics import Correlations, Pull, Pulls
from hepmodels.results.notes import Note, join_notes


def compute_pulls(best_fit: BestFit) -> Pulls:
    nominal, width = compute_prefit_estimates(best_fit.likelihood, best_fit.data)
    table = np.column_stack([best_fit.theta, *best_fit.asymmetric_errors, nominal, width])[
        best_fit.free_indices
    ]
    parameters = {
        name: Pull(value, down, up, replace_nan_with_none(center), replace_nan_with_none(sigma))
        for name, (value, down, up, center, sigma) in zip(
            best_fit.get_names(best_fit.free_indices), table.tolist(), strict=True
        )
    }
    return Pulls(method="hessian", parameters=parameters, notes=best_fit.notes)


def replace_nan_with_none(value: float) -> float | None:
    return None if math.isnan(value) else value


def compute_correlations(best_fit: BestFit, names: Sequence[str] | None) -> Correlations:
    """Compute the correlations of `names`; by default, of the leading free parameters.

    Undetermined parameters are omitted, since a correlation of 0 would hide an exact degeneracy.
    """
    likelihood, notes = best_fit.likelihood, best_fit.notes
    if names is None:
        poi_indices = np.array(
            [likelihood.get_index(name) for name in likelihood.model.pois[:MAX_PER_BIN_REFITS]]
        )
        indices = best_fit.select_leading_parameters(
            best_fit.free_indices, abs(best_fit.compute_correlation_rows(poi_indices)).max(axis=0)
        )
        if len(indices) < len(best_fit.free_indices):
            note = f"kept the {MAX_PER_BIN_REFITS} per-bin parameters most correlated with the POI"
            notes += (Note("parameters_omitted", note),)
    else:
        index_by_name = {name: index for index, name in enumerate(likelihood.names)}
        indices = np.array([index_by_name[name] for name in names], dtype=np.int64)
        indices = indices[~best_fit.bounds.fixed[indices]]
    if not len(indices):
        raise ModelError("correlations need parameters that are not fixed")
    if (undetermined := best_fit.covariance.unconstrained[indices]).any():
        if undetermined.all():
            cause = join_notes(best_fit.notes, "undetermined_parameters")
            raise MethodError(f"the correlations are undefined: {cause}")
        indices, notes = (
            indices[~undetermined],
            (*notes, Note("parameters_omitted", "undetermined parameters are omitted")),
        )
    matrix = best_fit.compute_correlation_rows(indices)[:, indices]
    np.fill_diagonal(matrix, 1.0)
    return Correlations(
        method="hessian", names=tuple(best_fit.get_names(indices)), matrix=matrix, notes=notes
    )
