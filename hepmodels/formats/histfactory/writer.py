"""Writes a model as a HistFactory JSON workspace that gives the same likelihood in pyhf."""

import warnings
from collections import Counter
from typing import Any

import numpy as np

from hepmodels.errors import ModelError, error_context
from hepmodels.formats.histfactory.reader import (
    CONSTRAINT_FIELDS,
    NATIVE_MEASUREMENT,
    SCHEMA_VERSION,
    Workspace,
    encode_bounds,
)
from hepmodels.model.channels import Channel, Sample
from hepmodels.model.constraints import GaussianConstraint, PoissonConstraint
from hepmodels.model.model import Model
from hepmodels.model.modifiers import (
    HistoSys,
    LinearFactor,
    Modifier,
    NormSys,
    ShapeFactor,
    ShapeSys,
    StatError,
)
from hepmodels.model.parameters import Parameter


def to_workspace(model: Model) -> dict[str, Any]:
    """Convert a model to a HistFactory workspace with the same likelihood in pyhf.

    Parameters
    ----------
    model
        A model with one POI and no priors.

    Returns
    -------
    dict
        The JSON document that `pyhf.Workspace` accepts.

    Raises
    ------
    ModelError
        If the format cannot express the model. The message names the first unsupported feature.

    Warns
    -----
    UserWarning
        If the model has groups. They are omitted, which does not change the likelihood.

    Examples
    --------
    >>> import hepmodels as hm
    >>> workspace = hm.to_workspace(hm.Counting(observed=9, background=3))
    >>> workspace["observations"][0]["data"]
    [9.0]
    """
    if model.priors:
        raise _build_unsupported_error(f"the prior of {next(iter(model.priors))!r}")
    if len(model.pois) > 1 or "[" in model.poi:
        raise _build_unsupported_error(f"the parameters of interest {', '.join(model.pois)}")
    writer = _ChannelWriter(model)
    entries: list[dict[str, Any]] = []
    document = {
        "channels": [writer.serialize_channel(channel) for channel in model.channels],
        "observations": [{"name": k, "data": v.tolist()} for k, v in model.observed.items()],
        "measurements": [
            {"name": NATIVE_MEASUREMENT, "config": {"poi": model.poi, "parameters": entries}}
        ],
        "version": SCHEMA_VERSION,
    }
    if writer.modifier_types.get("lumi") == "lumi":
        entries.append({"name": "lumi", "auxdata": [1.0], "sigmas": [1.0]})
    implied = Workspace(document).build_model()
    entries.clear()
    for base_name, kind in writer.modifier_types.items():
        with error_context(f"parameter {base_name!r}"):
            parameter_lists = _get_parameters(model, base_name), _get_parameters(implied, base_name)
            if entry := _build_measurement_entry(
                kind, *parameter_lists, is_poi=base_name == model.poi
            ):
                entries.append({"name": base_name, **entry})
    if model.groups:
        warning = _build_unsupported_error(
            f"the groups {', '.join(map(repr, model.groups))}, which are omitted"
        )
        warnings.warn(str(warning), stacklevel=2)
    return document


def _build_unsupported_error(feature: str) -> ModelError:
    return ModelError(f"HistFactory JSON cannot express {feature}; save the model as .toml")


def _get_parameters(model: Model, base_name: str) -> list[Parameter]:
    return [model.parameters[name] for name in model.names_of(base_name)]


class _ChannelWriter:
    """Serialises channels, and records each modifier's HistFactory type in `modifier_types`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.modifier_types: dict[str, str] = {}
        self._use_counts = Counter(
            modifier.get_base_name(channel.name)
            for channel in model.channels
            for sample in channel.samples
            for modifier in sample.modifiers
        )

    def serialize_channel(self, channel: Channel) -> dict[str, Any]:
        with error_context(f"channel {channel.name!r}"):
            samples = [self._serialize_sample(sample, channel) for sample in channel.samples]
            _check_gammas(channel)
        return {"name": channel.name, "samples": samples}

    def _serialize_sample(self, sample: Sample, channel: Channel) -> dict[str, Any]:
        modifiers = []
        with error_context(f"sample {sample.name!r}"):
            for modifier in sample.modifiers:
                with error_context(modifier.location):
                    kind, data = self._serialize_modifier(modifier, sample, channel)
                self.modifier_types[base_name := modifier.get_base_name(channel.name)] = kind
                modifiers.append({"name": base_name, "type": kind, "data": data})
            if sample.clip:
                raise _build_unsupported_error("clipping at 0")
        return {"name": sample.name, "data": sample.yields.tolist(), "modifiers": modifiers}

    def _serialize_modifier(
        self, modifier: Modifier, sample: Sample, channel: Channel
    ) -> tuple[str, Any]:
        is_unshared = self._use_counts[modifier.get_base_name(channel.name)] == 1
        match modifier:
            case NormSys(interpolation="histfactory"):
                return "normsys", {"hi": modifier.up, "lo": modifier.down}
            case HistoSys(smooth_range=1.0):
                return "histosys", {
                    "hi_data": modifier.up.tolist(),
                    "lo_data": modifier.down.tolist(),
                }
            case NormSys() | HistoSys():
                raise _build_unsupported_error("Combine's interpolation")
            case ShapeFactor():
                return "shapefactor", None
            case ShapeSys() | StatError():
                if modifier.constraint == "poisson" and not is_unshared:
                    raise _build_unsupported_error(
                        "a Poisson-constrained StatError of several samples"
                    )
                kind = "shapesys" if modifier.constraint == "poisson" else "staterror"
                return kind, modifier.errors.tolist()
            case LinearFactor():
                return self._serialize_factor(modifier.name, sample, is_unshared)
        raise _build_unsupported_error(f"a modifier of the kind {type(modifier).__name__}")

    def _serialize_factor(self, name: str, sample: Sample, is_unshared: bool) -> tuple[str, Any]:
        """Serialise a linear factor. A constrained one on one bin of one sample becomes a gamma."""
        constraint = self._model.parameters[name].constraint
        if constraint is None:
            return "normfactor", None
        if name == "lumi" and isinstance(constraint, GaussianConstraint):
            return "lumi", None
        if is_unshared and len(sample.yields) == 1 and name not in self._model.pois:
            abs_yield = abs(float(sample.yields[0]))
            if isinstance(constraint, GaussianConstraint):
                return "staterror", [abs_yield * constraint.sigma]
            if isinstance(constraint, PoissonConstraint):
                return "shapesys", [abs_yield * constraint.tau**-0.5]
        raise _build_unsupported_error(f"this factor with a {type(constraint).__name__}")


def _check_gammas(channel: Channel) -> None:
    """Reject a gamma on a negative yield, which pyhf fixes and hepmodels leaves free."""
    totals: dict[str, Any] = {}
    for sample in channel.samples:
        for modifier in sample.modifiers:
            if isinstance(modifier, StatError | ShapeSys):
                base_name = modifier.get_base_name(channel.name)
                totals[base_name] = totals.get(base_name, 0) + np.array(
                    [sample.yields, modifier.errors]
                )
    for base_name, (yields, errors) in totals.items():
        if np.any((yields < 0) & (errors > 0)):
            raise _build_unsupported_error(f"the error {base_name!r} on a negative yield")


def _build_measurement_entry(
    kind: str, required: list[Parameter], implied: list[Parameter], is_poi: bool
) -> dict[str, Any]:
    """Build the entry that changes one modifier's parameters from `implied` to `required`."""
    if [type(p.constraint) for p in required] != [type(p.constraint) for p in implied]:
        raise _build_unsupported_error(f"a {kind} with this constraint")
    entry: dict[str, Any] = _collect_settings(kind, required)
    defaults = _collect_settings(kind, implied)
    # pyhf has no defaults for lumi, and its default bound on the POI was removed in `implied`.
    explicit = set(entry) - {"fixed"} if kind == "lumi" else {"bounds"} if is_poi else set()
    entry = {
        key: values for key, values in entry.items() if key in explicit or values != defaults[key]
    }
    if "sigmas" in entry and kind in ("normsys", "histosys"):
        raise _build_unsupported_error(f"a {kind} whose constraint has a width other than 1")
    if "fixed" in entry:
        if len(set(entry["fixed"])) > 1:
            raise _build_unsupported_error("that only some of its bins are fixed")
        entry["fixed"] = bool(entry["fixed"][0])
    return entry


def _avoid_zero(kind: str, value: float) -> float:
    """Replace a gamma of 0 by 1e-10, as pyhf's Poisson constraint is not finite at 0."""
    return 1e-10 if value == 0 and kind in ("shapesys", "staterror") else value


def _collect_settings(kind: str, parameters: list[Parameter]) -> dict[str, list[Any]]:
    fields = CONSTRAINT_FIELDS.get(type(parameters[0].constraint), {})
    return {
        "inits": [_avoid_zero(kind, p.init) for p in parameters],
        "bounds": [[_avoid_zero(kind, bound) for bound in encode_bounds(p)] for p in parameters],
        "fixed": [p.fixed for p in parameters],
        **{key: [getattr(p.constraint, name) for p in parameters] for key, name in fields.items()},
    }
