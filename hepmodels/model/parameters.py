"""Model parameters: initial values, bounds and constraints."""

import math
from dataclasses import dataclass
from typing import Any

from hepmodels.errors import ModelError, error_context
from hepmodels.model.constraints import CONSTRAINT_TYPES, Constraint
from hepmodels.model.subclasses import convert_to_builtin
from hepmodels.utils.validation import as_name, as_number

Bounds = tuple[float | None, float | None]


@dataclass(frozen=True)
class Parameter:
    """A model parameter, as `Model.parameters` lists it and a `Formula` declares it.

    Parameters
    ----------
    name
        The name. All modifiers that use it share the parameter.
    init
        The nominal value, at which fits start. The default is 1.
    bounds
        The pair (lower, upper), in which None means unbounded, as both are by default. A count
        constraint raises a negative lower bound to 0.
    fixed
        Whether the parameter is fixed at `init`. The default is False.
    constraint
        The auxiliary measurement of the parameter. By default there is none.

    Raises
    ------
    ModelError
        If `bounds` is not an increasing pair, or `init` lies outside it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> mass = hm.Parameter("mass", init=125, bounds=(100, None))
    >>> mass.lower, mass.upper
    (100.0, inf)
    """

    name: str
    init: float = 1.0
    bounds: Bounds = (None, None)
    fixed: bool = False
    constraint: Constraint | None = None

    def __post_init__(self) -> None:
        location = f"parameter {as_name(self.name, 'parameter')!r}"
        self.__dict__.update(
            init=as_number(self.init, f"{location}: 'init'"),
            bounds=_as_bounds(self.bounds, location),
        )
        if self.fixed not in (True, False):
            raise ModelError(f"{location}: 'fixed' must be true or false, not {self.fixed!r}")
        if self.constraint is not None and type(self.constraint) not in CONSTRAINT_TYPES:
            with error_context(location):
                if not isinstance(self.constraint, Constraint):
                    raise ModelError(f"{self.constraint!r} is not a constraint")
                self.__dict__["constraint"] = convert_to_builtin(self.constraint, CONSTRAINT_TYPES)
        if self.constraint is not None:
            lower, upper = self.constraint.domain
            self.__dict__["bounds"] = (
                lower if self.lower < lower else self.bounds[0],
                upper if self.upper > upper else self.bounds[1],
            )
        if not self.lower <= self.init <= self.upper:
            hint = "; give an 'init' within them" * (not self.fixed)
            raise ModelError(
                f"{location}: {self.init:g} lies outside its bounds {self.bounds}{hint}"
            )

    def with_datum(self, datum: float) -> Parameter:
        """Return a copy whose constraint has another observed value.

        Parameters
        ----------
        datum
            The new observed value of the auxiliary measurement.

        Returns
        -------
        Parameter
            The copy. Its `init` is unchanged.

        Raises
        ------
        ModelError
            If the parameter has no constraint, or `datum` is invalid for it.
        """
        if self.constraint is None:
            raise ModelError("has no constraint whose observed value could be replaced")
        constraint = type(self.constraint)(**vars(self.constraint) | {"observed": datum})
        result = object.__new__(Parameter)  # Skip validation: the other fields are unchanged.
        result.__dict__.update(vars(self), constraint=constraint)
        return result

    @property
    def lower(self) -> float:
        """The lower bound, or -inf if there is none."""
        return -math.inf if self.bounds[0] is None else self.bounds[0]

    @property
    def upper(self) -> float:
        """The upper bound, or inf if there is none."""
        return math.inf if self.bounds[1] is None else self.bounds[1]


def _as_bounds(bounds: Any, location: str) -> Bounds:
    try:
        lower, upper = bounds
    except TypeError, ValueError:
        raise ModelError(
            f"{location}: 'bounds' must be (lower, upper), not {bounds!r:.60}"
        ) from None
    lower = None if lower in (None, -math.inf) else as_number(lower, f"{location}: the lower bound")
    upper = None if upper in (None, math.inf) else as_number(upper, f"{location}: the upper bound")
    if lower is not None and upper is not None and lower >= upper:
        raise ModelError(f"{location}: the lower bound {lower:g} is not below the upper, {upper:g}")
    return lower, upper
