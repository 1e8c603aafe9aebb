"""Conversion of draws to ArviZ's DataTree, and of a DataTree to a marginal posterior."""

import json
import math
from typing import Any

import numpy as np
import xarray
from scipy.special import gammaln, xlogy

from hepmodels.bayesian.credible_sets import (
    MIN_TAIL_DRAWS,
    MarginalResult,
    compute_sample_size_ratio,
    get_prior_notes,
    make_limit_endpoints,
)
from hepmodels.bayesian.mcmc.convergence import ConvergenceDiagnostics, compute_diagnostics
from hepmodels.bayesian.mcmc.estimators import EmpiricalMarginal
from hepmodels.bayesian.mcmc.nuts import STATISTIC_NAMES
from hepmodels.bayesian.mcmc.sampler import Chains, Sampler
from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.bayesian.variables import (
    BIN,
    CONSTRAINT_TABLE,
    OBSERVED,
    build_constraint_table,
    build_nuisance_vector,
    build_variables,
    get_bin_coords,
    to_variable_name,
)
from hepmodels.errors import ConvergenceError, ModelError, build_name_error
from hepmodels.numerics.sampling import draw_poisson
from hepmodels.results.notes import Note
from hepmodels.utils.typing import Floats
from hepmodels.version import __version__

PRIOR_DRAW_COUNT = 1000
SAMPLE_DIMS = ("chain", "draw")


def sample_posterior(
    sampler: Sampler, draw_count: int, precision: float | None, rng: np.random.Generator
) -> Any:
    """Sample `draw_count` draws per chain, or more if convergence or `precision` requires."""
    posterior = sampler.posterior_model
    build_variables(posterior)  # Raises on a name collision before any sampling.
    indices = [posterior.names.index(poi) for poi in posterior.model.pois]

    def compute_length_ratio(chains: Chains) -> float:
        ratios = [draw_count / chains.length]
        if precision:
            marginals = (EmpiricalMarginal(chains.values[..., index], 0, 0) for index in indices)
            ratios += [
                compute_sample_size_ratio(marginal, make_limit_endpoints(0.95), precision)
                for marginal in marginals
            ]
        return max(ratios)

    chains, diagnostics = sampler.sample_chains(compute_length_ratio, length=draw_count)
    return _build_datatree(posterior, chains, diagnostics, rng)


def _build_datatree(
    posterior: PosteriorModel,
    chains: Chains,
    diagnostics: ConvergenceDiagnostics,
    rng: np.random.Generator,
) -> Any:
    """Build the posterior and predictive groups, and the prior groups if all priors are proper."""
    counts, model = posterior.counts, posterior.model
    values, yields, statistics, *_ = chains
    fixed = {
        name: parameter.init for name, parameter in model.parameters.items() if parameter.fixed
    }
    groups = {
        "posterior": _build_parameter_dataset(posterior, values),
        "sample_stats": _build_dataset(
            {name: (SAMPLE_DIMS, statistics[name]) for name in STATISTIC_NAMES.values()}, values
        ),
        "log_likelihood": _build_bin_dataset(
            posterior, xlogy(counts, yields) - yields - gammaln(counts + 1)
        ),
        "posterior_predictive": _build_bin_dataset(posterior, draw_poisson(yields, rng)),
        "observed_data": xarray.Dataset({OBSERVED: (BIN, counts)}, get_bin_coords(posterior)),
    }
    groups["constant_data"] = xarray.Dataset(
        {to_variable_name(name): value for name, value in fixed.items()}
        | {CONSTRAINT_TABLE: (("coefficient", "free_parameter"), build_constraint_table(model))}
    )
    if all(prior.is_proper for prior in posterior.priors):
        groups |= _draw_prior_groups(posterior, rng)
    ranges = {prior.name: [prior.lower, prior.upper] for prior in posterior.priors}
    groups["posterior"].attrs = {
        "inference_library": "hepmodels",
        "inference_library_version": __version__,
        "model_digest": model.digest,
        "pois": json.dumps(model.pois),
        "ranges": json.dumps(ranges),
        "priors": "\n".join(get_prior_notes(model)),
        "diagnostics": str(diagnostics),
    }
    return xarray.DataTree.from_dict(groups)


def _draw_prior_groups(posterior: PosteriorModel, rng: np.random.Generator) -> dict[str, Any]:
    """Draw from prior times constraint, and discard the draws with a negative yield."""
    values = posterior.draw_from_prior([*range(len(posterior.priors))], PRIOR_DRAW_COUNT, rng)
    yields = posterior.compute_yields(values)
    is_valid = (yields >= 0).all(axis=1)
    if not is_valid.any():
        return {}
    counts = draw_poisson(yields[None, is_valid], rng)
    prior = _build_parameter_dataset(posterior, values[None, is_valid])
    return {"prior": prior, "prior_predictive": _build_bin_dataset(posterior, counts)}


def _build_parameter_dataset(posterior: PosteriorModel, values: Floats) -> Any:
    variables = build_variables(posterior)
    # pm.sample_posterior_predictive would draw a missing nuisance vector from its prior.
    variables += filter(None, [build_nuisance_vector(posterior, variables)])
    arrays = {
        variable.name: ((*SAMPLE_DIMS, *variable.dims), values[..., variable.index])
        for variable in variables
    }
    return _build_dataset(
        arrays,
        values,
        {dim: labels for variable in variables for dim, labels in variable.coords.items()},
    )


def _build_bin_dataset(posterior: PosteriorModel, values: Floats) -> Any:
    return _build_dataset(
        {OBSERVED: ((*SAMPLE_DIMS, BIN), values)}, values, get_bin_coords(posterior)
    )


def _build_dataset(
    arrays: dict[str, Any], template: Floats, coords: dict[str, Any] | None = None
) -> Any:
    sample_coords = {
        name: np.arange(size) for name, size in zip(SAMPLE_DIMS, template.shape, strict=False)
    }
    return xarray.Dataset(arrays, sample_coords | (coords or {}))


def extract_columns(draws: Any) -> dict[str, Floats]:
    """Return each posterior scalar with shape (chain, draw), under a name such as "b[0]"."""
    columns = {}
    for name, variable in draws["posterior"].data_vars.items():
        array = variable.transpose(*SAMPLE_DIMS, ...).to_numpy()
        labels = [variable[dim].to_numpy() for dim in variable.dims if dim not in SAMPLE_DIMS]
        for indices in np.ndindex(array.shape[2:]):
            label = ",".join(str(axis[index]) for axis, index in zip(labels, indices, strict=True))
            columns[f"{name}[{label}]" if indices else str(name)] = array[:, :, *indices]
    return columns


def extract_marginal(draws: Any, poi: str | None, level: float) -> MarginalResult:
    """Extract the marginal of `poi` from any DataTree whose chains pass the convergence checks."""
    attributes = draws["posterior"].attrs
    if poi is None:
        poi, *other_pois = json.loads(attributes.get("pois", '["mu"]'))
        if other_pois:
            raise ModelError(f"the posterior has several parameters of interest; pass poi={poi!r}")
    columns, name = extract_columns(draws), to_variable_name(poi)
    if name not in columns:
        raise build_name_error("parameter", poi, columns)
    chain_count, length = columns[name].shape
    if chain_count < 2 or length < 100:
        raise ConvergenceError(
            f"convergence checks require at least 2 chains of 100 draws, not {chain_count} of "
            f"{length}"
        )
    if chain_count * length < (min_draws := MIN_TAIL_DRAWS / (1 - level)):
        raise ConvergenceError(f"a quantile at {level:g} requires at least {min_draws:.0f} draws")
    varying = {key: column for key, column in columns.items() if key == name or np.ptp(column) != 0}
    statistics = getattr(draws, "sample_stats", {})
    divergent_fraction = float(statistics["diverging"].mean()) if "diverging" in statistics else 0.0
    diagnostics = compute_diagnostics(
        np.stack([*varying.values()], axis=-1), [*varying], [name], divergent_fraction
    )
    if diagnostics.is_divergent or diagnostics.sample_size_ratio > 1:
        raise ConvergenceError(
            f"the chains have not converged ({diagnostics}); use more draws or a smaller step size"
        )
    lower, upper = json.loads(attributes.get("ranges", "{}")).get(poi, (None, math.inf))
    if lower is None:  # Other libraries record no bounds, and most parameters start at 0.
        lower = 0.0 if columns[name].min() >= 0 else -math.inf
    notes = [Note("priors", line) for line in attributes.get("priors", "").splitlines()]
    notes.append(
        Note(
            "chain_diagnostics",
            f"{chain_count * length} draws in {chain_count} chains: {diagnostics}",
        )
    )
    return MarginalResult(
        poi, EmpiricalMarginal(columns[name], lower, upper), "bayes-mcmc", tuple(notes)
    )
