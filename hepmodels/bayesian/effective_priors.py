"""The effective prior of each parameter: its prior times its constraint term."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepmodels.errors import ModelError
from hepmodels.likelihood.families import LogDensityCoefficients, build_family
from hepmodels.model.default_priors import (
    FLAT,
    AnyPrior,
    HierarchicalPrior,
    build_default_priors,
    group_names_by_prior,
)
from hepmodels.model.model import Model
from hepmodels.model.parameters import Parameter
from hepmodels.model.priors import PriorCoefficients, PyMCPrior
from hepmodels.utils.typing import Floats


def evaluate_log_density(
    coefficients: LogDensityCoefficients, x: Any, log: Callable[[Any], Any]
) -> Any:
    """Evaluate power ln x - rate x - inverse / x, minus quadratic terms in x and ln x.

    A term whose coefficient is the float 0 is omitted, so that it does not restrict the domain.
    """
    is_nonzero = LogDensityCoefficients(
        *(not isinstance(value, float) or value != 0 for value in coefficients)
    )
    total = -coefficients.precision / 2 * (x - coefficients.mean) ** 2
    if is_nonzero.rate:
        total -= coefficients.rate * x
    if is_nonzero.inverse:
        total -= coefficients.inverse / (abs(x) + 1e-150)
    if is_nonzero.power:
        total += coefficients.power * log(x)
    if is_nonzero.log_precision:
        total -= coefficients.log_precision / 2 * (log(x) - coefficients.log_mean) ** 2
    return total


@dataclass(frozen=True, eq=False)
class EffectivePrior:
    """Prior times constraint of one free parameter, between `lower` and `upper`.

    With `log_norm` added, the constraint's part of `coefficients` is the log probability of its
    auxiliary observation. `pymc_log_density`, that of a PyMC prior, is an additional term.
    A hierarchical prior is not included: its `BackgroundGroup` has the joint density.
    """

    parameter: Parameter
    prior: AnyPrior
    lower: float
    upper: float
    coefficients: LogDensityCoefficients
    log_norm: float
    pymc_log_density: Callable[[Floats], Floats] | None = None
    pymc_location_scale: tuple[float, float] | None = None

    def compute_log_density(self, x: Floats) -> Floats:
        """Compute the log density inside the support, up to a constant."""
        with np.errstate(divide="ignore", over="ignore"):
            log_density: Floats = evaluate_log_density(self.coefficients, x, np.log)
        return log_density + self.pymc_log_density(x) if self.pymc_log_density else log_density

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def is_proper(self) -> bool:
        coefficients = self.coefficients
        decays = (
            coefficients.rate
            or coefficients.precision
            or coefficients.log_precision
            or self.pymc_log_density
        )
        is_bounded = self.upper - self.lower < math.inf
        # The hyperprior of a hierarchical prior is improper whatever the factors' bounds.
        return bool(decays) or (is_bounded and not isinstance(self.prior, HierarchicalPrior))

    @property
    def is_gaussian(self) -> bool:
        """Whether the density, ignoring its bounds, is Gaussian or flat."""
        coefficients = self.coefficients
        return not (
            coefficients.power
            or coefficients.rate
            or coefficients.log_precision
            or self.pymc_log_density
        )

    @property
    def location_scale(self) -> tuple[float, float]:
        """The approximate center and width; derived from `parameter.init` if there is no peak."""
        coefficients = self.coefficients
        if coefficients.precision:
            center, width = coefficients.mean, coefficients.precision**-0.5
        elif coefficients.inverse:
            center = math.sqrt(coefficients.inverse / coefficients.rate)
            width = math.sqrt(center * coefficients.rate + 1) / coefficients.rate
        elif coefficients.rate:
            shape = max(coefficients.power + 1, 1.0)
            center, width = (shape - 1) / coefficients.rate, math.sqrt(shape) / coefficients.rate
        elif coefficients.log_precision:
            center = math.exp(min(coefficients.log_mean, 200))
            width = center * coefficients.log_precision**-0.5
        elif self.pymc_location_scale:
            center, width = self.pymc_location_scale
        else:
            center, width = self.parameter.init, abs(self.parameter.init) or 1.0
        return min(max(center, self.lower), self.upper), min(width, self.upper - self.lower)


def build_effective_prior(parameter: Parameter, prior: AnyPrior) -> EffectivePrior:
    pymc_log_density = pymc_location_scale = None
    if isinstance(prior, PyMCPrior):
        from hepmodels.bayesian.pymc_priors import compile_pymc_prior

        lower, upper, pymc_log_density, pymc_location_scale = compile_pymc_prior(prior)
        prior_terms = PriorCoefficients(lower, upper)
    else:
        prior_terms = prior.coefficients
    lower, upper = max(parameter.lower, prior_terms.lower), min(parameter.upper, prior_terms.upper)
    if lower >= upper:
        raise ModelError(
            f"prior of {parameter.name!r}: {prior} has no probability mass within the parameter's "
            f"bounds {parameter.bounds}"
        )
    return EffectivePrior(
        parameter,
        prior,
        lower,
        upper,
        *_compute_coefficients(prior_terms, parameter),
        pymc_log_density,
        pymc_location_scale,
    )


def _compute_coefficients(
    prior_terms: PriorCoefficients, parameter: Parameter
) -> tuple[LogDensityCoefficients, float]:
    terms, log_norm = LogDensityCoefficients(), 0.0
    if constraint := parameter.constraint:
        terms, log_norm = build_family(constraint).compute_log_density_coefficients(constraint)
    product = LogDensityCoefficients(
        prior_terms.power + terms.power,
        prior_terms.rate + terms.rate,
        terms.inverse,
        *_multiply_gaussians(terms.mean, terms.precision, prior_terms.mean, prior_terms.precision),
        *_multiply_gaussians(
            prior_terms.log_mean, prior_terms.log_precision, terms.log_mean, terms.log_precision
        ),
    )
    if product.power <= -1 and not (
        product.inverse or product.log_precision or prior_terms.lower or parameter.lower > 0
    ):
        raise ModelError(
            f"prior of {parameter.name!r}: its product with the constraint is not integrable at 0, "
            "so the posterior is improper; use a flat prior"
        )
    return product, log_norm


def _multiply_gaussians(
    mean: float, precision: float, other_mean: float, other_precision: float
) -> tuple[float, float]:
    """Return the mean and precision of a product of two Gaussians, either of which may be flat."""
    if not other_precision:
        return mean, precision
    total = precision + other_precision
    return (mean * precision + other_mean * other_precision) / total, total


def build_effective_priors(model: Model) -> list[EffectivePrior]:
    """Build the effective prior of each free parameter, in the model's order."""
    priors = resolve_priors(model)
    return [build_effective_prior(model.parameters[name], prior) for name, prior in priors.items()]


def resolve_priors(model: Model) -> dict[str, AnyPrior]:
    """Return the prior of each free parameter. A bin's prior overrides that of its base name."""
    for poi in model.pois:
        if model.parameters[poi].fixed:
            raise ModelError(f"parameter {poi!r} is fixed, so it has no posterior")
    base_names_first = sorted(model.priors, key=model.parameters.__contains__)
    priors = {
        member: model.priors[name] for name in base_names_first for member in model.names_of(name)
    }
    priors |= build_default_priors(model.channels, model.parameters, model.pois, priors)
    free_names = [name for name, parameter in model.parameters.items() if not parameter.fixed]
    return {name: priors.get(name, FLAT) for name in free_names}


def describe_priors(priors: Mapping[str, AnyPrior], pois: tuple[str, ...]) -> str:
    """Format a line such as "priors: flat on mu; HalfNormal(sigma=1.0) on k, b"."""
    pois_first = {name: priors[name] for name in sorted(priors, key=lambda name: name not in pois)}
    parts = [f"{label} on {names}" for label, names in group_names_by_prior(pois_first).items()]
    return f"priors: {'; '.join(parts)}"
