"""Priors, as immutable records that can be printed and serialised.

A prior multiplies the likelihood, including its constraint terms, and is truncated at the
parameter's bounds.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, asdict, dataclass, fields
from typing import Any, ClassVar, NamedTuple

from hepmodels.errors import ModelError, build_name_error
from hepmodels.model.subclasses import convert_to_builtin
from hepmodels.utils.validation import as_number, as_positive


class PriorCoefficients(NamedTuple):
    """The coefficients of the log density of a built-in prior.

    Between `lower` and `upper`, up to a constant,

    ln p(x) = power ln x - rate x - precision (x - mean)^2 / 2
              - log_precision (ln x - log_mean)^2 / 2.
    """

    lower: float = -math.inf
    upper: float = math.inf
    power: float = 0.0
    rate: float = 0.0
    mean: float = 0.0
    precision: float = 0.0
    log_mean: float = 0.0
    log_precision: float = 0.0


@dataclass(frozen=True)
class Prior:
    """Base class of the built-in priors. `kind` is the prior's name in a model file."""

    kind: ClassVar[str]

    @property
    def coefficients(self) -> PriorCoefficients:
        """The support and the coefficients of the log density."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Return the kind and the fields as a dict, which `Model.with_priors` accepts."""
        return {"kind": self.kind, **asdict(self)}

    def _validate_fields(self, **validators: Callable[[Any, str], float]) -> None:
        for name, validate in validators.items():
            self.__dict__[name] = validate(getattr(self, name), f"the {self.kind} prior's {name!r}")
        if self.coefficients.lower >= self.coefficients.upper:
            raise ModelError(f"the {self.kind} prior's 'lower' must be below its 'upper'")


@dataclass(frozen=True)
class Flat(Prior):
    """A constant prior within the parameter's bounds, which is improper if they are infinite.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.Counting(observed=3, background=1).with_priors(mu=hm.Flat()).priors["mu"]
    Flat()
    """

    kind = "flat"

    @property
    def coefficients(self) -> PriorCoefficients:
        """The support and the coefficients of the log density."""
        return PriorCoefficients()


@dataclass(frozen=True)
class Uniform(Prior):
    """A constant prior on an interval.

    Parameters
    ----------
    lower, upper
        The finite endpoints of the support.

    Raises
    ------
    ModelError
        If an endpoint is not finite, or `lower` is not below `upper`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.Counting(observed=3, background=1).with_priors(mu=hm.Uniform(0, 10)).priors["mu"]
    Uniform(lower=0.0, upper=10.0)
    """

    lower: float
    upper: float
    kind = "uniform"

    def __post_init__(self) -> None:
        self._validate_fields(lower=as_number, upper=as_number)

    @property
    def coefficients(self) -> PriorCoefficients:
        """The support and the coefficients of the log density."""
        return PriorCoefficients(self.lower, self.upper)


@dataclass(frozen=True)
class LogUniform(Prior):
    """A prior proportional to 1/x on an interval.

    Parameters
    ----------
    lower, upper
        The finite endpoints of the support. `lower` = 0 would make the posterior improper.

    Raises
    ------
    ModelError
        Unless 0 < `lower` < `upper`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.Counting(observed=3, background=1).with_priors(mu=hm.LogUniform(0.1, 10)).priors["mu"]
    LogUniform(lower=0.1, upper=10.0)
    """

    lower: float
    upper: float
    kind = "log-uniform"

    def __post_init__(self) -> None:
        self._validate_fields(lower=as_positive, upper=as_positive)

    @property
    def coefficients(self) -> PriorCoefficients:
        """The support and the coefficients of the log density."""
        return PriorCoefficients(self.lower, self.upper, power=-1.0)


@dataclass(frozen=True)
class InverseSqrt(Prior):
    """A prior proportional to 1/sqrt(x) for x > 0.

    It is Jeffreys' prior for a Poisson mean without background.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.Counting(observed=3, background=0).with_priors(mu=hm.InverseSqrt()).priors["mu"]
    InverseSqrt()
    """

    kind = "inverse-sqrt"

    @property
    def coefficients(self) -> PriorCoefficients:
        """The support and the coefficients of the log density."""
        return PriorCoefficients(0.0, power=-0.5)


@dataclass(frozen=True)
class PowerLaw(Prior):
    """A prior proportional to x^exponent for x > 0.

    Parameters
    ----------
    exponent
        The exponent.

    Raises
    ------
    ModelError
        If `exponent` <= -1, for which the prior is not integrable at 0.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.Counting(observed=3, background=1).with_priors(mu=hm.PowerLaw(-0.5)).priors["mu"]
    PowerLaw(exponent=-0.5)
    """

    exponent: float
    kind = "power-law"

    def __post_init__(self) -> None:
        self._validate_fields(exponent=as_number)
        if self.exponent <= -1:
            raise ModelError(
                f"the power-law prior's 'exponent' must be above -1, not {self.exponent:g}, or it "
                "is not integrable at 0; for 1/x use LogUniform(lower, upper)"
            )

    @property
    def coefficients(self) -> PriorCoefficients:
        """The support and the coefficients of the log density."""
        return PriorCoefficients(0.0, power=self.exponent)


@dataclass(frozen=True)
class Normal(Prior):
    """A Gaussian prior, truncated at the parameter's bounds.

    Parameters
    ----------
    mean, sigma
        The mean and the standard deviation before truncation.

    Raises
    ------
    ModelError
        If a value is not finite, or `sigma` is not positive.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.Counting(observed=3, background=1).with_priors(mu=hm.Normal(2, 0.5)).priors["mu"]
    Normal(mean=2.0, sigma=0.5)
    """

    mean: float
    sigma: float
    kind = "normal"

    def __post_init__(self) -> None:
        self._validate_fields(mean=as_number, sigma=_as_width)

    @property
    def coefficients(self) -> PriorCoefficients:
        """The support and the coefficients of the log density."""
        return PriorCoefficients(mean=self.mean, precision=self.sigma**-2)


@dataclass(frozen=True)
class HalfNormal(Prior):
    """A Gaussian prior with mean 0, restricted to x >= 0.

    Parameters
    ----------
    sigma
        The standard deviation of the unrestricted Gaussian.

    Raises
    ------
    ModelError
        If `sigma` is not finite and positive.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.Counting(observed=3, background=1).with_priors(mu=hm.HalfNormal(5)).priors["mu"]
    HalfNormal(sigma=5.0)
    """

    sigma: float
    kind = "half-normal"

    def __post_init__(self) -> None:
        self._validate_fields(sigma=_as_width)

    @property
    def coefficients(self) -> PriorCoefficients:
        """The support and the coefficients of the log density."""
        return PriorCoefficients(0.0, precision=self.sigma**-2)


@dataclass(frozen=True)
class LogNormal(Prior):
    """A prior under which ln x is Gaussian, parameterised as in PyMC.

    Parameters
    ----------
    mu, sigma
        The mean and the standard deviation of ln x.

    Raises
    ------
    ModelError
        If a value is not finite, or `sigma` is not positive.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.Counting(observed=3, background=1).with_priors(mu=hm.LogNormal(0, 1)).priors["mu"]
    LogNormal(mu=0.0, sigma=1.0)
    """

    mu: float
    sigma: float
    kind = "log-normal"

    def __post_init__(self) -> None:
        self._validate_fields(mu=as_number, sigma=_as_width)

    @property
    def coefficients(self) -> PriorCoefficients:
        """The support and the coefficients of the log density."""
        return PriorCoefficients(0.0, power=-1.0, log_mean=self.mu, log_precision=self.sigma**-2)


@dataclass(frozen=True)
class Gamma(Prior):
    """A prior proportional to x^(shape - 1) exp(-rate x) for x > 0.

    Parameters
    ----------
    shape, rate
        The shape and the inverse scale, which are `alpha` and `beta` of PyMC's Gamma.

    Raises
    ------
    ModelError
        If a value is not finite and positive.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.Counting(observed=3, background=1).with_priors(mu=hm.Gamma(2, 0.5)).priors["mu"]
    Gamma(shape=2.0, rate=0.5)
    """

    shape: float
    rate: float
    kind = "gamma"

    def __post_init__(self) -> None:
        self._validate_fields(shape=as_positive, rate=as_positive)

    @property
    def coefficients(self) -> PriorCoefficients:
        """The support and the coefficients of the log density."""
        return PriorCoefficients(0.0, power=self.shape - 1, rate=self.rate)


class PyMCPrior:
    """Wraps a PyMC distribution, such as `pm.Exponential.dist(2)`, and prints its expression."""

    def __init__(self, distribution: Any) -> None:
        if distribution.owner is None or distribution.ndim or "float" not in distribution.dtype:
            raise ModelError(
                "a PyMC prior must be one continuous distribution, such as pm.Exponential.dist(2)"
            )
        self.distribution = distribution

    def to_dict(self) -> dict[str, Any]:
        raise ModelError(f"the prior {self} cannot be written to a file; use a built-in prior")

    def __repr__(self) -> str:
        return f"PyMC {_format_variable(self.distribution)}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PyMCPrior) and self.distribution is other.distribution

    def __hash__(self) -> int:
        return id(self.distribution)


PRIOR_TYPES: Mapping[str, type[Prior]] = {cls.kind: cls for cls in Prior.__subclasses__()}


def as_prior(value: Any) -> Prior | PyMCPrior:
    """Convert a prior, its kind ("flat"), its `to_dict()` or a PyMC distribution to a prior."""
    if isinstance(value, Prior | PyMCPrior):
        prior: Prior | PyMCPrior = convert_to_builtin(value, (*PRIOR_TYPES.values(), PyMCPrior))
        return prior
    if type(value).__module__.startswith("pytensor.") and hasattr(value, "owner"):
        return PyMCPrior(value)
    if not isinstance(value, str | Mapping):
        raise ModelError(
            f"{value!r:.60} is not a prior; give a built-in prior such as hm.Uniform(0, 10), "
            "or a PyMC distribution such as pm.Exponential.dist(2)"
        )
    settings = {"kind": value} if isinstance(value, str) else dict(value)
    kind = settings.pop("kind", MISSING)
    if kind is MISSING:
        raise ModelError(f"a prior needs a 'kind', one of {', '.join(PRIOR_TYPES)}")
    if not isinstance(kind, str) or kind not in PRIOR_TYPES:
        raise build_name_error("kind of prior", kind, PRIOR_TYPES)
    field_names = [field.name for field in fields(PRIOR_TYPES[kind])]
    if set(settings) != set(field_names):
        expected = " and ".join(map(repr, field_names)) or "no settings"
        raise ModelError(f"the {kind} prior takes {expected}, not {list(settings)!r:.60}")
    return PRIOR_TYPES[kind](**settings)


def _as_width(value: Any, label: str) -> float:
    if (width := as_positive(value, label)) < 1e-100:
        raise ModelError(f"{label} is too small; to fix a parameter, use model.fix")
    return width


def _format_variable(variable: Any) -> str:
    """Format a PyTensor expression, omitting its random generators and sizes."""
    if variable.owner is None:
        value = variable.get_value() if hasattr(variable, "get_value") else variable.data
        return str(value.tolist())
    operation = variable.owner.op
    arguments = [arg for arg in variable.owner.inputs if getattr(arg, "ndim", None) is not None]
    name = getattr(operation, "name", None) or str(operation)
    if base_operation := getattr(operation, "base_rv_op", None):
        name = f"{name} {base_operation.name}"
    return f"{name}({', '.join(map(_format_variable, arguments))})"
