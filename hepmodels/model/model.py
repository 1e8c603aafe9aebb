"""The immutable model: channels, parameters and observed data."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import FrozenInstanceError, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from hepmodels.errors import ModelError, build_name_error, error_context
from hepmodels.model.axes import find_permutation, permute_bins, read_axes
from hepmodels.model.channels import Channel, as_typed_tuple, convert_to_builtins, find_duplicate
from hepmodels.model.default_priors import build_default_priors, group_names_by_prior
from hepmodels.model.parameter_index import Structure
from hepmodels.model.parameters import Parameter
from hepmodels.model.priors import as_prior
from hepmodels.model.summary import build_summary_tables
from hepmodels.utils.tables import Table, TableReprMixin
from hepmodels.utils.typing import BinValues, Floats
from hepmodels.utils.validation import as_bins, as_name, as_number

Settings = Mapping[str, Mapping[str, Any]]
SETTING_NAMES = ("init", "bounds", "fixed", "constraint")
_CHANNEL_TYPES = frozenset({Channel})


class Model(TableReprMixin):
    """An immutable binned likelihood with its observed data.

    Methods that change it return a new model. Wherever a parameter name is accepted, the base name
    of per-bin parameters (such as "staterror_SR") selects all of its bins, and the name of a group
    (see `with_groups`) selects all of its members.

    Parameters
    ----------
    channels
        One channel, or a sequence of them.
    poi
        The name of the parameter of interest, or several names. The default is "mu".
    parameters
        Settings that override the modifiers' declarations, as in `with_parameters`; by default
        none.
    priors
        Priors by parameter name, as in `with_priors`; by default none. Only Bayesian and hybrid
        methods use them.

    Attributes
    ----------
    channels
        The channels, as a tuple.
    pois
        The names of the parameters of interest, as a tuple.

    Raises
    ------
    ModelError
        If a name is unknown or duplicated, modifiers declare one parameter differently, or a
        formula is not finite at the initial values.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [2, 5], [hm.NormFactor("mu")])
    >>> top = hm.Sample("top", [28, 12], [hm.NormSys("xsec", up=1.1, down=0.9)])
    >>> model = hm.Model(hm.Channel("SR", observed=[31, 17], samples=[signal, top]))
    >>> list(model.parameters)
    ['mu', 'xsec']
    >>> model.expected(mu=2)["SR"].tolist()
    [32.0, 22.0]
    """

    channels: tuple[Channel, ...]
    pois: tuple[str, ...]
    structure: Structure
    _parameters: dict[str, Parameter]
    _priors: dict[str, Any]
    _groups: Mapping[str, tuple[str, ...]] = MappingProxyType({})

    def __init__(
        self,
        channels: Sequence[Channel] | Channel,
        poi: str | Sequence[str] = "mu",
        *,
        parameters: Settings | None = None,
        priors: Mapping[str, Any] | None = None,
    ) -> None:
        validated = convert_to_builtins(Channel, _CHANNEL_TYPES, channels, "'channels'")
        if not validated:
            raise ModelError("a model needs at least one channel")
        if duplicate := find_duplicate([channel.name for channel in validated]):
            raise ModelError(f"channel {duplicate!r}: given twice")
        structure = Structure(validated)
        self.__dict__.update(
            channels=validated, structure=structure, _parameters=structure.parameters
        )
        self.__dict__.update(
            pois=self._validate_pois(poi),
            _priors=self._validate_priors(priors or {}),
            _parameters=self._apply_settings(_merge_arguments(parameters, {})),
        )

    @property
    def parameters(self) -> Mapping[str, Parameter]:
        """The `Parameter` objects by name, in the order of arrays of parameter values."""
        return MappingProxyType(self._parameters)

    @property
    def priors(self) -> Mapping[str, Any]:
        """The priors by parameter, base or group name."""
        return MappingProxyType(self._priors)

    @property
    def groups(self) -> Mapping[str, tuple[str, ...]]:
        """The parameter names of each group."""
        return MappingProxyType(self._groups)

    @property
    def poi(self) -> str:
        """The name of the parameter of interest.

        Raises
        ------
        ModelError
            If the model has several. `pois` lists them all.
        """
        if len(self.pois) > 1:
            raise ModelError(
                f"the model has several parameters of interest ({', '.join(self.pois)}); "
                f"choose one with model.with_poi({self.pois[0]!r}), which profiles the others"
            )
        return self.pois[0]

    @property
    def observed(self) -> dict[str, Floats]:
        """The observed counts by channel name."""
        return {channel.name: channel.observed for channel in self.channels}

    @property
    def bin_names(self) -> list[str]:
        """A label such as "SR[0]" for each bin of each channel."""
        return [f"{c.name}[{index}]" for c in self.channels for index in range(c.bin_count)]

    def names_of(self, name: str) -> tuple[str, ...]:
        """Expand a name to the parameter names that it selects.

        Parameters
        ----------
        name
            A parameter name, the base name of per-bin parameters, or a group name.

        Returns
        -------
        tuple of str
            The selected keys of `parameters`.

        Raises
        ------
        ModelError
            If `name` is unknown.
        """
        if name in self._parameters:
            return (name,)
        if name in self.structure.per_bin_names:
            return self.structure.per_bin_names[name]
        if name in self._groups:
            return self._groups[name]
        choices = [*self._groups, *self.structure.per_bin_names, *self._parameters]
        raise build_name_error("parameter", name, choices)

    def expected(
        self, values: Mapping[str, BinValues] | None = None, /, **named: BinValues
    ) -> dict[str, Floats]:
        """Compute the total yields of each channel.

        Parameters
        ----------
        values, **named
            Parameter values by name, as a mapping or as keywords. Other parameters are at their
            nominal values.

        Returns
        -------
        dict
            The array of yields by channel name.

        Raises
        ------
        ModelError
            If a name is unknown, or a value is invalid.
        """
        point = self.point(_merge_arguments(values, named))
        return {channel.name: channel.expected(point) for channel in self.channels}

    def point(self, values: Mapping[str, BinValues]) -> dict[str, float]:
        """Complete a set of parameter values with the nominal values of the others.

        Parameters
        ----------
        values
            Parameter values by name. A base or group name takes one value, or one per member.

        Returns
        -------
        dict
            The value of every parameter by name.

        Raises
        ------
        ModelError
            If a name is unknown, or a value is invalid.
        """
        return {
            name: parameter.init for name, parameter in self._parameters.items()
        } | self._broadcast_values(values)

    def fix(self, values: Mapping[str, BinValues] | None = None, /, **named: BinValues) -> Model:
        """Fix parameters at the given values.

        Parameters
        ----------
        values, **named
            Parameter values by name, as a mapping or as keywords.

        Returns
        -------
        Model
            The model with these parameters fixed.

        Raises
        ------
        ModelError
            If a name is unknown, or a value lies outside the bounds.

        Examples
        --------
        >>> import hepmodels as hm
        >>> hm.OnOff(n_on=17, n_off=40, tau=10).fix(b=3).settings
        {'b': {'init': 3.0, 'fixed': True}}
        """
        fixed_values = self._broadcast_values(_merge_arguments(values, named))
        return self.with_parameters(
            {name: {"init": value, "fixed": True} for name, value in fixed_values.items()}
        )

    def asimov(self, values: Mapping[str, BinValues] | None = None, /, **named: BinValues) -> Model:
        """Set all data, including the auxiliary data, to their expectation values.

        Parameters
        ----------
        values, **named
            The true parameter values by name, as a mapping or as keywords. Other parameters are at
            their nominal values.

        Returns
        -------
        Model
            The model with the Asimov data, which are not rounded.

        Raises
        ------
        ModelError
            If a name is unknown, or an expected count is negative.

        Examples
        --------
        >>> import hepmodels as hm
        >>> hm.Counting(observed=0, background=3.5).asimov(mu=2).observed["SR"].tolist()
        [5.5]
        """
        point = self.point(_merge_arguments(values, named))
        with error_context("Asimov data"):
            channels = tuple(c.with_observed(c.expected(point)) for c in self.channels)
            constrained = {
                name: parameter.with_datum(parameter.constraint.scale * point[name])
                for name, parameter in self._parameters.items()
                if parameter.constraint
            }
        return self._replace_fields(channels=channels, _parameters=self._parameters | constrained)

    def with_observed(
        self, data: Mapping[str, BinValues] | None = None, /, **named: BinValues
    ) -> Model:
        """Replace observed counts or auxiliary data.

        Parameters
        ----------
        data, **named
            A mapping or keywords. A channel name takes the count of each bin, and the name of a
            constrained parameter takes the observed value of its constraint.

        Returns
        -------
        Model
            The model with the new data.

        Raises
        ------
        ModelError
            If a name is unknown, the counts are invalid, or a parameter has no constraint.

        Examples
        --------
        >>> import hepmodels as hm
        >>> hm.Counting(observed=0, background=3.5).with_observed(SR=7).observed["SR"].tolist()
        [7.0]
        """
        observed = _merge_arguments(data, named)
        channels = tuple(
            channel.with_observed(observed.pop(channel.name))
            if channel.name in observed
            else channel
            for channel in self.channels
        )
        for name in observed:
            if name not in self._parameters and name not in self.structure.per_bin_names:
                raise build_name_error("channel", name, self.observed)
        parameters = dict(self._parameters)
        for name, datum in self._broadcast_values(observed).items():
            with error_context(f"parameter {name!r}"):
                parameters[name] = parameters[name].with_datum(datum)
        return self._replace_fields(channels=channels, _parameters=parameters)

    def with_parameters(
        self, settings: Settings | None = None, /, **named: Mapping[str, Any]
    ) -> Model:
        """Change the initial values, bounds, fixed flags or constraints of parameters.

        Parameters
        ----------
        settings, **named
            A mapping or keywords. Each parameter name takes a mapping with any of the keys "init",
            "bounds", "fixed" and "constraint", which are the fields of `Parameter`.

        Returns
        -------
        Model
            The model with the new settings.

        Raises
        ------
        ModelError
            If a name or a key is unknown, or a resulting `Parameter` is invalid.

        Examples
        --------
        >>> import hepmodels as hm
        >>> model = hm.Counting(observed=3, background=1).with_parameters(mu={"bounds": (0, 20)})
        >>> model.parameters["mu"].bounds
        (0.0, 20.0)
        """
        return self._replace_fields(
            _parameters=self._apply_settings(_merge_arguments(settings, named))
        )

    def with_poi(self, *names: str) -> Model:
        """Select the parameters of interest.

        Parameters
        ----------
        *names
            One or more parameter names.

        Returns
        -------
        Model
            The model in which all other parameters are nuisance parameters.

        Raises
        ------
        ModelError
            If `names` is empty, or a name is unknown.
        """
        return self._replace_fields(pois=self._validate_pois(names))

    def with_priors(self, priors: Mapping[str, Any] | None = None, /, **named: Any) -> Model:
        """Add priors, replacing existing priors of the same names.

        A prior multiplies the likelihood, including its constraint terms, and is truncated at the
        parameter's bounds. Only Bayesian and hybrid methods use priors.

        Parameters
        ----------
        priors, **named
            A mapping or keywords. Each parameter name takes a prior such as `Uniform(0, 10)`, its
            kind (such as "flat"), the result of its `to_dict()`, or a PyMC distribution.

        Returns
        -------
        Model
            The model with the priors.

        Raises
        ------
        ModelError
            If a name is unknown, or a prior is invalid.

        Examples
        --------
        >>> import hepmodels as hm
        >>> hm.Counting(observed=3, background=1).with_priors(mu=hm.HalfNormal(5)).priors["mu"]
        HalfNormal(sigma=5.0)
        """
        added = self._validate_priors(priors or {}) | self._validate_priors(named)
        return self._replace_fields(_priors=self._priors | added)

    def with_groups(self, groups: Mapping[str, Sequence[str]]) -> Model:
        """Define named groups of parameters.

        Parameters
        ----------
        groups
            The parameter names of each group. An existing group of the same name is replaced.

        Returns
        -------
        Model
            The model in which each group name selects all of its members.

        Raises
        ------
        ModelError
            If a member is unknown, or a group has the name of a parameter.

        Examples
        --------
        >>> import hepmodels as hm
        >>> model = hm.Counting(observed=6, background=1, background_error=0.1, signal_error=0.2)
        >>> model.with_groups({"systematics": ["b", "efficiency"]}).names_of("systematics")
        ('b', 'efficiency')
        """
        added = {}
        for name, members in groups.items():
            with error_context(f"group {as_name(name, 'group')!r}"):
                if name in self._parameters or name in self.structure.per_bin_names:
                    raise ModelError("has the name of a parameter")
                added[name] = tuple(expand_names(self, members, "its members"))
        return self._replace_fields(_groups={**self._groups, **added})

    @property
    def settings(self) -> dict[str, dict[str, Any]]:
        """The overrides of the modifiers' declarations, in the format of `with_parameters`."""
        return {
            name: {
                key: getattr(parameter, key)
                for key in SETTING_NAMES
                if getattr(parameter, key) != getattr(declared, key)
            }
            for name, parameter in self._parameters.items()
            if parameter != (declared := self.structure.parameters[name])
        }

    @cached_property
    def digest(self) -> str:
        """The SHA-256 hex digest of the declarations and data. Equal models have equal digests."""
        channels = [channel.to_tuple() for channel in self.channels]
        named = sorted(self._priors.items()), sorted(self._groups.items())
        content = (channels, self.pois, self.settings, *named)
        return hashlib.sha256(repr(content).encode()).hexdigest()

    def to_tables(self) -> list[Table]:
        """Return the list of tables that make up the text and HTML representations."""
        explicit = {member for name in self._priors for member in self.names_of(name)}
        defaults = build_default_priors(self.channels, self._parameters, self.pois, explicit)
        priors = self._priors | {
            names: f"{label} (default)" for label, names in group_names_by_prior(defaults).items()
        }
        return build_summary_tables(self.channels, self._parameters, self.pois, priors)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"a Model is immutable: cannot assign to {name!r}")

    def _replace_fields(self, **changes: Any) -> Model:
        result = object.__new__(Model)
        result.__dict__.update(self.__dict__, **changes)
        result.__dict__.pop("digest", None)
        return result

    def _broadcast_values(self, values: Mapping[str, BinValues]) -> dict[str, float]:
        """Expand `values` to one scalar per parameter, broadcasting over base and group names."""
        result: dict[str, float] = {}
        for name, value in values.items():
            if isinstance(value, float) and name in self._parameters:
                result[name] = as_number(float(value), f"parameter {name!r}")
                continue
            names, numbers = self.names_of(name), as_bins(value, f"parameter {name!r}")
            if len(numbers) not in (1, len(names)):
                raise ModelError(f"parameter {name!r}: got {len(numbers)} values, not {len(names)}")
            if (
                name in self.structure.per_bin_names
                and (axes := read_axes(value))
                and len(numbers) > 1
            ):
                channel_name = self.structure.get_channel_name(name)
                channel = next(c for c in self.channels if c.name == channel_name)
                with error_context(f"parameter {name!r}"):
                    numbers = permute_bins(numbers, find_permutation(axes, channel.axes))
            result.update(zip(names, np.broadcast_to(numbers, len(names)).tolist(), strict=True))
        return result

    def _apply_settings(self, settings: Settings) -> dict[str, Parameter]:
        parameters = dict(self._parameters)
        for selector, changes in settings.items():
            if not isinstance(changes, Mapping):
                raise ModelError(
                    f"parameter {selector!r}: expected a mapping such as {{'init': 1}}"
                )
            for key in changes.keys() - SETTING_NAMES:
                raise ModelError(
                    f"parameter {selector!r}: {build_name_error('setting', key, SETTING_NAMES)}"
                )
            for name in self.names_of(selector):
                parameters[name] = replace(parameters[name], **changes)
        return parameters

    def _validate_pois(self, poi: str | Iterable[str]) -> tuple[str, ...]:
        if not (names := expand_names(self, poi, "'poi'")):
            raise ModelError("a model needs a parameter of interest")
        return tuple(names)

    def _validate_priors(self, priors: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(priors, Mapping):
            raise ModelError(f"'priors' must map parameter names to priors, not {priors!r:.60}")
        validated = {}
        for name, prior in priors.items():
            self.names_of(name)
            with error_context(f"prior of {name!r}"):
                validated[name] = as_prior(prior)
        return validated


def expand_names(model: Model, selectors: str | Iterable[str], label: str) -> list[str]:
    """List the distinct parameters that `selectors` name directly, by base name or by group."""
    keys = as_typed_tuple(str, selectors, label)
    return list(dict.fromkeys(name for key in keys for name in model.names_of(key)))


def _merge_arguments(mapping: Mapping[str, Any] | None, named: Mapping[str, Any]) -> dict[str, Any]:
    """Merge an optional `mapping` with the keyword arguments `named`, which take precedence."""
    if mapping is not None and not hasattr(mapping, "keys"):
        raise ModelError(f"give values by name, as keywords or a mapping, not {mapping!r:.60}")
    return {**({} if mapping is None else mapping), **named}
