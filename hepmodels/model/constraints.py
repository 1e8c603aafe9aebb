"""Constraint terms: auxiliary measurements of single parameters."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from hepmodels.utils.tables import Cell, Number, format_cell, format_number
from hepmodels.utils.validation import as_non_negative, as_number, as_positive


@dataclass(frozen=True)
class Constraint:
    """An auxiliary measurement of one parameter, which is a term of the likelihood."""

    observed: float
    domain: ClassVar[tuple[float, float]] = -math.inf, math.inf
    """The parameter values for which the measurement's distribution is defined."""

    @property
    def scale(self) -> float:
        """The ratio of the measurement's mean to the parameter value."""
        return 1.0

    def to_cell(self) -> Cell:
        """Return the description of the constraint as a typed table cell."""
        return str(self)

    def _validate_fields(self, **validators: Callable[[Any, str], float]) -> None:
        for name, validate in validators.items():
            self.__dict__[name] = validate(getattr(self, name), f"the constraint's {name!r}")


@dataclass(frozen=True)
class GaussianConstraint(Constraint):
    """An auxiliary measurement: observed ~ Normal(parameter, sigma).

    Parameters
    ----------
    observed
        The measured value.
    sigma
        The standard deviation of the measurement.

    Raises
    ------
    ModelError
        If a value is not finite, or `sigma` is not positive.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.NormFactor("k", constraint=hm.GaussianConstraint(1, 0.2)).constraint)
    Gaussian 1 +- 0.2
    """

    sigma: float

    def __post_init__(self) -> None:
        self._validate_fields(observed=as_number, sigma=as_positive)

    def to_cell(self) -> Cell:
        """Return the description of the constraint as a typed table cell."""
        return t"Gaussian {Number(self.observed)} +- {Number(self.sigma)}"

    def __str__(self) -> str:
        return format_cell(self.to_cell())


@dataclass(frozen=True)
class CountConstraint(Constraint):
    """A measurement whose mean and variance are both tau * parameter."""

    domain = 0.0, math.inf

    _: KW_ONLY
    tau: float

    @property
    def scale(self) -> float:
        """The ratio of the measurement's mean to the parameter value, which is `tau`."""
        return self.tau


@dataclass(frozen=True)
class PoissonConstraint(CountConstraint):
    """An auxiliary count: observed ~ Poisson(tau * parameter).

    The constrained parameter gets a lower bound of at least 0.

    Parameters
    ----------
    observed
        The measured count, which need not be an integer.
    tau
        The expected count per unit of the parameter. Combine's gmN factor is 1 / tau.

    Raises
    ------
    ModelError
        If a value is not finite, `observed` is negative, or `tau` is not positive.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.PoissonConstraint(40, tau=10))
    Poisson 40, tau 10
    """

    def __post_init__(self) -> None:
        self._validate_fields(observed=as_non_negative, tau=as_positive)

    def __str__(self) -> str:
        return f"Poisson {format_number(self.observed, 6)}, tau {format_number(self.tau, 6)}"


@dataclass(frozen=True)
class NormalCountConstraint(CountConstraint):
    """An auxiliary measurement: observed ~ Normal with mean = variance = tau * parameter.

    The constrained parameter gets a lower bound of at least 0.

    Parameters
    ----------
    observed
        The measured value, which may be negative.
    tau
        The mean of the measurement per unit of the parameter.

    Raises
    ------
    ModelError
        If a value is not finite, or `tau` is not positive.

    Examples
    --------
    >>> import hepmodels as hm
    >>> print(hm.NormalCountConstraint(14.66, tau=2.19))
    Normal count 14.66, tau 2.19
    """

    def __post_init__(self) -> None:
        self._validate_fields(observed=as_number, tau=as_positive)

    def __str__(self) -> str:
        return f"Normal count {format_number(self.observed, 6)}, tau {format_number(self.tau, 6)}"


CONSTRAINT_TYPES = frozenset({GaussianConstraint, PoissonConstraint, NormalCountConstraint})
