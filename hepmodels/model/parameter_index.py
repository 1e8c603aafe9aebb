"""Collects and validates the parameters that a model's modifiers declare."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hepmodels.errors import ModelError, error_context
from hepmodels.model.axes import copy_bin_order
from hepmodels.model.channels import Channel, Sample
from hepmodels.model.constraints import GaussianConstraint, PoissonConstraint
from hepmodels.model.formulas import Expression
from hepmodels.model.modifiers import (
    UNIT_GAUSSIAN,
    AdditiveStatError,
    Modifier,
    PerBin,
    PooledErrors,
    ShapeFactor,
    ShapeSys,
    StatError,
    Systematic,
)
from hepmodels.model.parameters import Parameter
from hepmodels.utils.typing import Floats

MAX_BIN_COUNT = 100_000
MAX_GLOBAL_PARAMETER_COUNT = 5_000
MAX_JACOBIAN_SIZE = 50_000_000


class _Use(NamedTuple):
    channel: Channel
    sample: Sample
    modifier: Modifier

    @property
    def location(self) -> str:
        return (
            f"channel {self.channel.name!r}, sample {self.sample.name!r}, {self.modifier.location}"
        )


class Structure:
    """The part of a model that depends only on its samples.

    Models that differ only in their data or parameter settings share one instance.

    Attributes
    ----------
    parameters
        The parameters as declared: first the global ones, then the per-bin ones.
    global_parameter_count
        The number of parameters that are not per-bin parameters.
    per_bin_names
        The names of the per-bin parameters by base name, such as "staterror_SR".
    formulas
        The location of each formula and density, for error messages.
    """

    def __init__(self, channels: Sequence[Channel]) -> None:
        if (bin_count := sum(channel.bin_count for channel in channels)) > MAX_BIN_COUNT:
            raise ModelError(f"the model has {bin_count:,} bins; the limit is {MAX_BIN_COUNT:,}")
        self.channels = channels
        self.parameters: dict[str, Parameter] = {}
        self.per_bin_names: dict[str, tuple[str, ...]] = {}
        self.formulas: dict[Expression, str] = {}
        self._cache: dict[Callable[..., Any], Any] = {}
        self._first_use: dict[str, _Use] = {}
        per_bin_uses = self._declare_globals()
        self.global_parameter_count = len(self.parameters)
        if self.global_parameter_count > MAX_GLOBAL_PARAMETER_COUNT:
            raise ModelError(
                f"the model has {self.global_parameter_count:,} parameters, excluding "
                f"per-bin parameters; the limit is {MAX_GLOBAL_PARAMETER_COUNT:,}"
            )
        for formula, location in self.formulas.items():
            with error_context(location):
                formula.check_names(self.parameters)
        self._check_formulas(self.parameters)
        self._bound_radicands()
        if bin_count * self.global_parameter_count > MAX_JACOBIAN_SIZE:
            raise ModelError(
                f"the model has {bin_count:,} bins and {self.global_parameter_count:,} "
                f"global parameters; the limit on their product is {MAX_JACOBIAN_SIZE:,}"
            )
        for base_name, uses in per_bin_uses.items():
            self._declare_per_bin_parameters(base_name, uses)

    def get_channel_name(self, base_name: str) -> str:
        """Return the name of the first channel that uses the per-bin parameters `base_name`."""
        return self._first_use[base_name].channel.name

    def check_initial_values(self, parameters: Mapping[str, Parameter]) -> None:
        """Validate the formulas again if `parameters` changes any of their initial values."""
        names = (name for formula in self.formulas for name in formula.global_names)
        if any(parameters[name].init != self.parameters[name].init for name in names):
            self._check_formulas(parameters)

    def _check_formulas(self, parameters: Mapping[str, Parameter]) -> None:
        for formula, location in self.formulas.items():
            with error_context(location):
                values = {name: parameters[name].init for name in formula.global_names}
                formula.check_values(values)
                formula.check_accuracy(values)

    def _bound_radicands(self) -> None:
        """Bound each radicand below at 0, so that a fit can converge at the edge of its domain."""
        for name in {name for formula in self.formulas for name in formula.radicand_names}:
            if (parameter := self.parameters[name]).lower < 0 < parameter.upper:
                self.parameters[name] = replace(parameter, bounds=(0.0, parameter.bounds[1]))

    def check_accuracy(self, theta: Floats) -> None:
        """Raise a ModelError if the quadrature of a density is inaccurate at `theta`."""
        for formula, location in self.formulas.items():
            with error_context(location):
                formula.check_accuracy(
                    dict(zip(self.parameters, theta[: self.global_parameter_count], strict=False))
                )

    def compute_cached[Result](self, function: Callable[[Structure], Result]) -> Result:
        """Return `function(self)`, which is computed once per function."""
        if function not in self._cache:
            self._cache[function] = function(self)
        result: Result = self._cache[function]
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cache": {}}

    def _declare_globals(self) -> dict[str, list[_Use]]:
        """Declare the global parameters, and return the uses of per-bin modifiers by base name."""
        per_bin_uses: dict[str, list[_Use]] = {}
        systematics: set[str] = set()
        for channel in self.channels:
            for sample in channel.samples:
                for modifier in sample.modifiers:
                    if isinstance(modifier, Systematic):
                        if modifier.name in systematics:
                            continue
                        systematics.add(modifier.name)
                    use = _Use(channel, sample, modifier)
                    if isinstance(modifier, PerBin):
                        per_bin_uses.setdefault(modifier.get_base_name(channel.name), []).append(
                            use
                        )
                    elif isinstance(modifier, Expression):
                        self.formulas.setdefault(modifier, use.location)
                    for parameter in modifier.declare_parameters():
                        self._declare_parameter(parameter, use)
        return per_bin_uses

    def _declare_parameter(self, parameter: Parameter, use: _Use) -> None:
        first = self._first_use.setdefault(parameter.name, use)
        existing = self.parameters.setdefault(parameter.name, parameter)
        if existing is not parameter and existing != parameter:
            raise _build_conflict_error(parameter.name, use, first)

    def _declare_per_bin_parameters(self, base_name: str, uses: list[_Use]) -> None:
        first = self._first_use.setdefault(base_name, uses[0])
        for use in uses:
            if not _can_share(use, first):
                raise _build_conflict_error(base_name, use, first)
        _check_bin_order([use for use in uses if use.channel.axes])
        with error_context(first.location):
            parameters = _build_per_bin_parameters(uses)
        for parameter in parameters:
            if parameter.name in self.parameters:
                raise _build_conflict_error(parameter.name, first, self._first_use[parameter.name])
            self.parameters[parameter.name] = parameter
        self.per_bin_names[base_name] = tuple(parameter.name for parameter in parameters)


def _build_conflict_error(name: str, use: _Use, first: _Use) -> ModelError:
    return ModelError(
        f"{use.location}: equal names denote one parameter, but {name!r} is declared "
        f"differently by the {type(first.modifier).__name__} of channel {first.channel.name!r}, "
        f"sample {first.sample.name!r}"
    )


def _check_bin_order(uses: list[_Use]) -> None:
    """Require one bin order in all channels, because per-bin parameters are shared by index."""
    for use in uses[1:]:
        first = uses[0].channel
        if copy_bin_order(use.channel.axes, first.axes) != use.channel.axes:
            raise ModelError(
                f"{use.location}: shares its parameters with channel {first.name!r}, whose "
                "histogram categories or axes are in another order; pass the same 'axes' to both"
            )


def _can_share(use: _Use, first: _Use) -> bool:
    if use is first:
        return True
    if (
        type(use.modifier) is not type(first.modifier)
        or use.channel.bin_count != first.channel.bin_count
    ):
        return False
    if isinstance(use.modifier, PooledErrors):
        families = {getattr(entry.modifier, "constraint", None) for entry in (use, first)}
        return use.channel is first.channel and len(families) == 1
    return isinstance(use.modifier, ShapeFactor) and use.modifier == first.modifier


def _build_per_bin_parameters(uses: list[_Use]) -> list[Parameter]:
    channel, _, modifier = uses[0]
    assert isinstance(modifier, PerBin)
    names = modifier.get_parameter_names(channel.name, channel.bin_count)
    if isinstance(modifier, ShapeFactor):
        return [Parameter(name, modifier.init, modifier.bounds) for name in names]
    errors: Floats = np.sqrt(sum(use.modifier.errors**2 for use in uses))  # type: ignore[attr-defined]
    if isinstance(modifier, AdditiveStatError):
        return [
            Parameter(name, 0.0, (None, None), not error, UNIT_GAUSSIAN)
            for name, error in zip(names, errors.tolist(), strict=True)
        ]
    assert isinstance(modifier, ShapeSys | StatError)
    totals: Floats = np.abs(sum(use.sample.yields for use in uses))
    return [
        _build_gamma(name, error / total if total else 0.0, modifier.constraint)
        for name, error, total in zip(names, errors.tolist(), totals.tolist(), strict=True)
    ]


def _build_gamma(name: str, sigma: float, family: str) -> Parameter:
    """Build a factor of 1 +- `sigma`. For sigma = 0 it is fixed, and keeps pyhf's constant term."""
    fixed = sigma < 1e-30
    sigma = 1.0 if fixed else sigma
    if family == "gaussian":
        return Parameter(name, 1.0, (0.0, None), fixed, GaussianConstraint(1.0, sigma))
    return Parameter(name, 1.0, (0.0, None), fixed, PoissonConstraint(sigma**-2, tau=sigma**-2))
