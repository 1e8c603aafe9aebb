"""Adds posterior estimates to the results of the fit diagnostics.

`draws` has a row for each draw, with the chains concatenated, and a column for each parameter.
"""

import json
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from hepmodels.bayesian import mcmc
from hepmodels.bayesian.credible_sets import get_prior_notes
from hepmodels.bayesian.variables import (
    CONSTRAINT_TABLE,
    OBSERVED,
    build_constraint_table,
    list_free_names,
    to_variable_name,
)
from hepmodels.diagnostics.impacts import get_constrained_nuisances
from hepmodels.diagnostics.yields import YieldAggregator
from hepmodels.errors import ModelError
from hepmodels.likelihood.families import MIN_NONZERO_COUNT
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.model.model import Model
from hepmodels.numerics.sampling import draw_poisson
from hepmodels.numerics.special import compute_half_deviance
from hepmodels.results.diagnostics import (
    Breakdown,
    Correlations,
    ErrorComponent,
    Impacts,
    Pull,
    Pulls,
)
from hepmodels.results.notes import Note
from hepmodels.results.yields import GoodnessOfFit, Yields
from hepmodels.utils.typing import Floats

MAX_EVALUATED_DRAWS = 4000
MIN_DRAWS_PER_REGRESSOR = 10
BATCH_COUNT = 20
CHECKED_DRAW_COUNT = 20
NEAR_BOUND_SIGMAS = 2.5


def extract_draws(posterior: Any, model: Model) -> Floats:
    """Extract the draws of an ArviZ container, which must match `model` and have converged."""
    if not hasattr(posterior, "posterior"):
        raise ModelError(
            f"'posterior' must come from `sample`, not be a {type(posterior).__name__}"
        )

    columns = mcmc.datatree.extract_columns(posterior)
    for name, parameter in model.parameters.items():
        if (to_variable_name(name) in columns) == parameter.fixed:
            mismatch = "is sampled, but fixed in the model" if parameter.fixed else "has no draws"
            raise ModelError(f"'posterior' is from another model: parameter {name!r} {mismatch}")
    counts = np.concatenate(list(model.observed.values()))
    stored_counts = np.ravel(getattr(posterior, "observed_data", {}).get(OBSERVED, counts))
    if stored_counts.shape != counts.shape or not np.allclose(
        stored_counts, counts, rtol=1e-9, atol=MIN_NONZERO_COUNT
    ):
        raise ModelError("'posterior' was sampled with other data than those of 'model'")
    free_name = next(name for name, parameter in model.parameters.items() if not parameter.fixed)
    mcmc.datatree.extract_marginal(posterior, free_name, 0.5)
    draw_count = columns[to_variable_name(free_name)].size
    draws = np.column_stack(
        [
            np.full(draw_count, parameter.init)
            if parameter.fixed
            else columns[to_variable_name(name)].ravel()
            for name, parameter in model.parameters.items()
        ]
    )
    _check_yields(posterior, Likelihood(model), draws[:CHECKED_DRAW_COUNT])
    for (name, parameter), column in zip(model.parameters.items(), draws.T, strict=True):
        if column.min() < parameter.lower or column.max() > parameter.upper:
            raise ModelError(
                f"'posterior' is from another model: {name!r} has draws outside its bounds "
                f"{parameter.bounds}"
            )
    if CONSTRAINT_TABLE in getattr(posterior, "constant_data", {}):
        _check_constraints(posterior.constant_data[CONSTRAINT_TABLE].to_numpy(), model)
    else:
        _check_digest(posterior.posterior.attrs, model)
    return draws


def _check_yields(posterior: Any, likelihood: Likelihood, first_draws: Floats) -> None:
    """Check the stored yields or log likelihoods: points of a signal grid differ only in yields."""
    counts, means = likelihood.data[: likelihood.bin_count], likelihood.compute_yields(first_draws)
    log_likelihoods = xlogy(counts, means) - means - gammaln(counts + 1)
    for group, name, expected, rtol, atol in (
        ("log_likelihood", OBSERVED, log_likelihoods, 0, 1e-6 + 1e-13 * counts.max()),
        ("posterior", "yields", means, 1e-8, 1e-8),
    ):
        if name in getattr(posterior, group, {}):
            stored = posterior[group][name].transpose("chain", "draw", ...)[0, : len(means)]
            if stored.shape != means.shape or not np.allclose(stored, expected, rtol, atol):
                raise ModelError(
                    "'posterior' is from another model: its yields differ from those of 'model'"
                )


def _check_constraints(stored: Floats, model: Model) -> None:
    expected = build_constraint_table(model)
    if stored.shape != expected.shape:
        raise ModelError("'posterior' is from another model: it has other free parameters")
    is_equal = np.isclose(stored, expected, rtol=1e-12, atol=0).all(axis=0)
    if not is_equal.all():
        name = list_free_names(model)[is_equal.argmin()]
        raise ModelError(
            "'posterior' was sampled with other auxiliary data than those of 'model': the "
            f"constraint of {name!r} was not {model.parameters[name].constraint}"
        )


def _check_digest(attributes: Mapping[str, Any], model: Model) -> None:
    """Check a posterior without a constraint table, as far as its model digest allows.

    The digest also covers the priors, POIs and groups, which may differ from those of `model`.
    """
    if attributes.get("model_digest") == model.digest:
        return
    if (
        not model.groups
        and attributes.get("pois") == json.dumps(model.pois)
        and attributes.get("priors") == "\n".join(get_prior_notes(model))
    ):
        raise ModelError(
            "'posterior' was sampled with other auxiliary data or parameter settings than those "
            "of 'model'"
        )
    if any(parameter.constraint for parameter in model.parameters.values()):
        warnings.warn(
            "'posterior' does not record its auxiliary data, so they are not compared with those "
            "of 'model'; sample again to record them",
            stacklevel=4,
        )


def _index_by_name(model: Model, draws: Floats) -> dict[str, Floats]:
    return dict(zip(model.parameters, draws.T, strict=True))


def _thin_draws(draws: Floats) -> Floats:
    return draws[:: math.ceil(len(draws) / MAX_EVALUATED_DRAWS)]


def _with_moments(pull: Pull, draws: Floats) -> Pull:
    return replace(pull, posterior_mean=float(draws.mean()), posterior_error=float(draws.std()))


def add_posterior_pulls(result: Pulls, model: Model, draws: Floats) -> Pulls:
    columns = _index_by_name(model, draws)
    return replace(
        result, parameters={name: _with_moments(result[name], columns[name]) for name in result}
    )


def add_posterior_correlations(result: Correlations, model: Model, draws: Floats) -> Correlations:
    columns = _index_by_name(model, draws)
    matrix = np.corrcoef([columns[name] for name in result.names])
    return replace(result, posterior=np.atleast_2d(matrix))


def add_posterior_impacts(result: Impacts, model: Model, draws: Floats) -> Impacts:
    """Add cov(POI, nuisance) / sd(nuisance), which equals the impact for a Gaussian posterior."""
    columns = _index_by_name(model, draws)
    poi = columns[result.poi] - columns[result.poi].mean()
    parameters = {
        name: replace(
            impact,
            pull=_with_moments(impact.pull, columns[name]),
            posterior=float(poi @ columns[name] / len(poi) / columns[name].std()),
        )
        for name, impact in result.parameters.items()
    }
    estimate = _with_moments(result.estimate, columns[result.poi])
    notes = result.notes + _get_bound_notes(model, result.poi, columns[result.poi])
    return replace(result, estimate=estimate, parameters=parameters, notes=notes)


def _get_bound_notes(model: Model, poi: str, draws: Floats) -> tuple[Note, ...]:
    parameter, mean = model.parameters[poi], draws.mean()
    near_bound = (
        min(mean - parameter.lower, parameter.upper - mean) < NEAR_BOUND_SIGMAS * draws.std()
    )
    return (
        (Note("poi_at_bound", f"the posterior is truncated at the bound of {poi}"),)
        if near_bound
        else ()
    )


def add_posterior_breakdown(
    result: Breakdown, model: Model, draws: Floats, groups: Mapping[str, Sequence[str]]
) -> Breakdown:
    """Add the part of the POI's variance that linear regression on each group explains."""
    columns = _index_by_name(model, draws)
    poi = columns[result.poi]
    total = float(poi.var(ddof=1))

    def compute_residual_variance(names: Sequence[str]) -> float | None:
        regressors = [
            name for name in names if name != result.poi and not model.parameters[name].fixed
        ]
        if MIN_DRAWS_PER_REGRESSOR * len(regressors) > len(poi):
            return None
        scaled = [
            (columns[name] - columns[name].mean()) / columns[name].std() for name in regressors
        ]
        design = np.column_stack([np.ones(len(poi)), *scaled])
        residuals = poi - design @ np.linalg.lstsq(design.T @ design, design.T @ poi)[0]
        return min(float(residuals @ residuals) / (len(poi) - design.shape[1]), total)

    def with_explained_error(
        component: ErrorComponent, residual_variance: float | None
    ) -> ErrorComponent:
        return (
            component
            if residual_variance is None
            else replace(component, posterior=math.sqrt(total - residual_variance))
        )

    statistical = compute_residual_variance(get_constrained_nuisances(model))
    return replace(
        result,
        notes=result.notes + _get_bound_notes(model, result.poi, poi),
        total=with_explained_error(result.total, 0.0),
        statistical=with_explained_error(
            result.statistical, None if statistical is None else total - statistical
        ),
        systematic=with_explained_error(result.systematic, statistical),
        groups={
            name: with_explained_error(result[name], compute_residual_variance(groups[name]))
            for name in result
        },
    )


def add_posterior_yields(result: Yields, likelihood: Likelihood, draws: Floats) -> Yields:
    aggregator, draws = YieldAggregator(likelihood), _thin_draws(draws)
    origin = aggregator.matrix @ aggregator.compute_components(draws[0])
    first_moment, second_moment = np.zeros((2, len(origin)))
    for theta in draws:
        offset = aggregator.matrix @ aggregator.compute_components(theta) - origin
        first_moment += offset / len(draws)
        second_moment += offset**2 / len(draws)
    errors = np.sqrt(np.maximum(second_moment - first_moment**2, 0))
    return replace(result, posterior=aggregator.build_channel_yields(origin + first_moment, errors))


def add_predictive_pvalue(
    result: GoodnessOfFit, likelihood: Likelihood, draws: Floats, rng: np.random.Generator
) -> GoodnessOfFit:
    """Add the probability that replicated counts have at least the deviance of the observed ones.

    Each deviance is relative to the yields of one draw (Gelman, Meng and Stern, Statistica Sinica 6
    (1996) 733). The error is from batch means.
    """
    counts, is_in_tail = likelihood.data[: likelihood.bin_count], []
    for theta in _thin_draws(draws):
        mean = likelihood.build_asimov_data(theta)[: likelihood.bin_count]
        datasets = np.array([draw_poisson(mean, rng), counts])
        replicated, observed = compute_half_deviance(datasets, mean).sum(axis=1)
        is_in_tail.append(replicated >= observed)
    batch_means = [
        batch.mean() for batch in np.array_split(is_in_tail, min(BATCH_COUNT, len(is_in_tail)))
    ]
    error = max(
        float(np.std(batch_means, ddof=1)) / math.sqrt(len(batch_means)), 1 / len(is_in_tail)
    )
    return replace(result, posterior_pvalue=float(np.mean(is_in_tail)), posterior_error=error)
