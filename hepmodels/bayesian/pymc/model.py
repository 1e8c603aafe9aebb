"""Conversion of a model to a native PyMC model, which can be extended and sampled freely."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from scipy.special import expit

from hepmodels.bayesian.effective_priors import evaluate_log_density
from hepmodels.bayesian.modes import warn_if_multimodal
from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.bayesian.pymc import yield_graph
from hepmodels.bayesian.pymc.yield_arrays import build_yield_arrays
from hepmodels.bayesian.pymc.yield_graph import Tensor
from hepmodels.bayesian.pymc_priors import build_log_density
from hepmodels.bayesian.transforms import SoftplusTransform, move_off_bounds
from hepmodels.bayesian.variables import (
    BIN,
    CONSTRAINT_TABLE,
    OBSERVED,
    Variable,
    build_constraint_table,
    build_nuisance_vector,
    build_variables,
)
from hepmodels.likelihood.families import LogDensityCoefficients
from hepmodels.model.model import Model
from hepmodels.model.priors import PyMCPrior
from hepmodels.utils.typing import Floats


def to_pymc(model: Model) -> Any:
    posterior = PosteriorModel(model)
    variables = build_variables(posterior)
    warn_if_multimodal(posterior)
    vector = build_nuisance_vector(posterior, variables)
    vector_columns = set(vector.columns if vector else ())
    random_variables = [
        variable for variable in variables if variable.columns[0] not in vector_columns
    ] + ([vector] if vector else [])
    coords = {BIN: model.bin_names}
    for variable in variables + random_variables:
        coords |= variable.coords
    with pm.Model(model=None, coords=coords) as pymc_model:
        values = _register_parameters(posterior, random_variables)
        for variable in variables:
            if variable.name not in pymc_model.named_vars:
                pm.Deterministic(
                    variable.name,
                    values[posterior.free_indices[variable.index]],
                    dims=variable.dims or None,
                )
        arrays = build_yield_arrays(posterior.likelihood.arrays, len(model.parameters))
        data = {name: pm.Data(f"table.{name}", array) for name, array in arrays.items()}
        pm.Data(CONSTRAINT_TABLE, build_constraint_table(model))
        yields = yield_graph.build_yields(
            values, data, len(posterior.counts), yield_graph.build_formula_factors(model, values)
        )
        pm.CustomDist(
            OBSERVED,
            pm.Deterministic("yields", yields, dims=BIN),
            dist=_draw_counts,
            logp=_compute_log_poisson,
            observed=pm.Data("counts", posterior.counts, dims=BIN),
            dims=BIN,
        )
    return pymc_model


def _register_parameters(posterior: PosteriorModel, random_variables: list[Variable]) -> Tensor:
    """Register the random variables. Return all of the model's parameters, followed by a 1."""
    constants = np.append(posterior.likelihood.nominal, 1.0)
    order = posterior.free_indices[
        [column for variable in random_variables for column in variable.columns]
    ]
    indices = len(order) + np.arange(len(constants))
    indices[order] = np.arange(len(order))
    parts = [
        pt.atleast_1d(_register_variable(posterior, variable)) for variable in random_variables
    ]
    return pt.concatenate([*parts, constants])[indices]


def _register_variable(posterior: PosteriorModel, variable: Variable) -> Tensor:
    """Register a random variable whose density is prior times constraint."""
    index, priors = variable.index, [posterior.priors[column] for column in variable.columns]
    center = move_off_bounds(
        posterior, posterior.best_fit[posterior.free_indices], posterior.widths
    )[index]
    lower, upper = posterior.lower[index], posterior.upper[index]
    table = np.array([[*prior.coefficients, prior.log_norm] for prior in priors]).T
    *coefficients, log_norm = (
        (row if variable.dims else row[0]) if row.any() else 0.0 for row in table
    )

    def compute_log_density(x: Tensor) -> Tensor:
        # In a vector, the terms that need x > 0 have coefficient 0 where x may be negative.
        total = (
            evaluate_log_density(
                LogDensityCoefficients(*coefficients), x, lambda x: pt.log(abs(x) + 1e-300)
            )
            + log_norm
        )
        for pymc_prior in {prior.prior for prior in priors if isinstance(prior.prior, PyMCPrior)}:
            applies = np.reshape([prior.prior == pymc_prior for prior in priors], np.shape(center))
            total += pt.switch(applies, build_log_density(pymc_prior, x), 0.0)
        for group, indices in posterior.select_groups(variable.columns):
            log_density = group.compute_log_density(abs(x[indices]), pt.log, pt.logsumexp)
            total = pt.inc_subtensor(total[indices], log_density / len(indices))
        return pt.switch((x >= lower) & (x <= upper), total, -np.inf)

    def draw_values(rng: Any = None, size: Any = None) -> Floats:
        shape = () if size is None else tuple(size)
        draw_count = math.prod(shape) // len(priors)
        return posterior.draw_from_prior(variable.columns, draw_count, rng).reshape(shape)

    return pm.CustomDist(
        variable.name,
        logp=compute_log_density,
        random=draw_values,
        support_point=lambda variable, size: pt.as_tensor(center),
        shape=np.shape(center),
        dims=variable.dims or None,
        default_transform=StandardizedSoftplus(center, posterior.widths[index], lower, upper),
    )


class StandardizedSoftplus(Transform):  # type: ignore[misc]
    """Maps 0 +- 1 to `center` +- `width`, within the bounds by a `SoftplusTransform`."""

    name = "softplus"
    ndim_supp = 0

    def __init__(self, center: Floats, width: Floats, lower: Floats, upper: Floats) -> None:
        self.center, self.width = center, width
        self.is_bounded = np.isfinite(lower) | np.isfinite(upper)
        finite_lower = np.where(self.is_bounded, lower, center - 1e3 * width)
        self.softplus = SoftplusTransform.from_bounds(center, width, finite_lower, upper)
        self.offset = self.softplus.to_unbounded(center)
        slope = self.softplus.scale * (expit(self.offset) - expit(self.offset - self.softplus.span))
        self.step = width / np.abs(slope)

    def backward(self, value: Tensor, *inputs: Any) -> Tensor:
        bounded, _ = yield_graph.apply_softplus(self.offset + self.step * value, *self.softplus)
        return pt.switch(self.is_bounded, bounded, self.center + self.width * value)

    def forward(self, value: Tensor, *inputs: Any) -> Tensor:
        bound, scale, span = self.softplus
        scaled = (value - bound) / scale
        w = scaled + pt.log1mexp(-scaled) - pt.log1mexp(scaled - span)
        standardized = (value - self.center) / self.width
        return pt.switch(self.is_bounded, (w - self.offset) / self.step, standardized)

    def log_jac_det(self, value: Tensor, *inputs: Any) -> Tensor:
        _, log_jacobian = yield_graph.apply_softplus(
            self.offset + self.step * value, *self.softplus
        )
        constant = np.log(self.step * np.abs(self.softplus.scale) * -np.expm1(-self.softplus.span))
        return pt.switch(self.is_bounded, log_jacobian + constant, np.log(self.width))


def _draw_counts(mean: Tensor, size: Any) -> Tensor:
    """Draw counts as floats, because PyMC would truncate observed counts to the draws' dtype."""
    return pm.Poisson.dist(pt.maximum(mean, 0), size=size).astype("float64")


def _compute_log_poisson(counts: Tensor, mean: Tensor) -> Tensor:
    """Compute the Poisson log probability of real counts; -inf for a negative or NaN mean."""
    logarithm = pt.log(pt.switch(counts > 0, mean, 1.0))
    return pt.switch(mean >= 0, counts * logarithm - mean - pt.gammaln(counts + 1), -np.inf)
