"""Reads HistFactory JSON workspaces, with the defaults that pyhf gives them."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from hepmodels.errors import ModelError, build_name_error, error_context
from hepmodels.formats.file_io import compute_text_digest
from hepmodels.formats.histfactory.patches import apply_patch
from hepmodels.formats.schema import validate_list, validate_mapping
from hepmodels.model.channels import Channel, Sample, find_duplicate
from hepmodels.model.constraints import GaussianConstraint, PoissonConstraint
from hepmodels.model.model import Model
from hepmodels.model.modifiers import (
    HistoSys,
    Lumi,
    Modifier,
    NormFactor,
    NormSys,
    ShapeFactor,
    ShapeSys,
    StatError,
)
from hepmodels.model.parameters import Bounds, Parameter
from hepmodels.utils.typing import Floats
from hepmodels.utils.validation import as_bins, as_name, as_number

SCHEMA_VERSION = "1.0.0"
NATIVE_MEASUREMENT = "hepmodels"
"""The name of the measurement that `to_workspace` writes. Its bounds are read unchanged."""
OPEN_BOUND = 1e6
MODIFIER_TYPES: dict[str, type[Modifier]] = {
    "histosys": HistoSys,
    "lumi": Lumi,
    "normfactor": NormFactor,
    "normsys": NormSys,
    "shapefactor": ShapeFactor,
    "shapesys": ShapeSys,
    "staterror": StatError,
}
IMPLIED_BOUNDS: dict[type[Modifier], tuple[float, float]] = {
    NormFactor: (0.0, 10.0),
    ShapeFactor: (0.0, 10.0),
    ShapeSys: (1e-10, 10.0),
    StatError: (1e-10, 10.0),
}
_PER_PARAMETER_KEYS = ("inits", "bounds", "auxdata", "sigmas", "factors")
CONSTRAINT_FIELDS: dict[type, dict[str, str]] = {
    GaussianConstraint: {"auxdata": "observed", "sigmas": "sigma"},
    PoissonConstraint: {"auxdata": "observed", "factors": "tau"},
}


class Workspace:
    """A workspace document, from which any number of patched models are built.

    Samples that a patch does not modify are built once and shared between the models.
    """

    def __init__(self, document: Any, measurement: str | None = None) -> None:
        self.document = document
        self.measurement = measurement
        self._sample_cache: dict[tuple[int, str, Lumi | None], Sample] = {}
        self._original_sample_ids = {
            id(sample) for _, sample in _iterate_sample_entries(_validate_workspace(document))
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return Workspace, (self.document, self.measurement)

    @cached_property
    def digest(self) -> str:
        return compute_text_digest(json.dumps([self.document, self.measurement]))

    def build_model(self, *patches: Any, poi: str | None = None) -> Model:
        """Build the model after applying `patches`, each a list of operations."""
        document = self.document
        for operations in patches:
            document = _validate_workspace(apply_patch(document, operations))
        measurement, default_poi, entries = _parse_measurement(document, self.measurement)
        poi = poi or default_poi
        channels = self._build_channels(document, _build_lumi(entries))
        if poi == default_poi and not any(m.name == poi for m in _iterate_modifiers(channels)):
            if patches and all(
                id(s) in self._original_sample_ids for _, s in _iterate_sample_entries(document)
            ):
                channels[0] = _with_empty_signal(channels[0], poi)
            elif "[" not in poi:
                raise ModelError(
                    f"the parameter of interest, {poi!r}, acts on no sample. A background-only "
                    "workspace needs a patch that adds the signal, or another POI"
                )
        channels, groups = _split_shared_stat_errors(channels)
        model = Model(channels, poi).with_groups(groups)
        return model.with_parameters(
            _build_parameter_settings(model, entries, measurement == NATIVE_MEASUREMENT)
        )

    def _build_channels(self, document: dict[str, Any], lumi: Lumi | None) -> list[Channel]:
        observations = _index_by_name(document["observations"], "observation", ("name", "data"))
        channels = []
        for entry in document["channels"]:
            name = entry["name"]
            with error_context(f"channel {name!r}"):
                if name not in observations:
                    raise ModelError("has no entry under 'observations'")
                samples = [self._get_sample(sample, name, lumi) for sample in entry["samples"]]
            channels.append(Channel(name, observations[name]["data"], samples))
        return channels

    def _get_sample(self, entry: Any, channel: str, lumi: Lumi | None) -> Sample:
        if id(entry) not in self._original_sample_ids:
            return _build_sample(entry, channel, lumi)
        key = id(entry), channel, lumi
        if (sample := self._sample_cache.get(key)) is None:
            sample = self._sample_cache[key] = _build_sample(entry, channel, lumi)
        return sample


def _validate_workspace(document: Any) -> dict[str, Any]:
    required = ("channels", "observations", "measurements")
    workspace = validate_mapping(document, "the workspace", required, ("version",))
    if workspace.get("version", SCHEMA_VERSION) != SCHEMA_VERSION:
        raise ModelError(
            f"workspace version {workspace['version']!r:.20} is not {SCHEMA_VERSION!r}"
        )
    for name, channel in _index_by_name(
        workspace["channels"], "channel", ("name", "samples")
    ).items():
        validate_list(channel["samples"], f"channel {name!r}: 'samples'")
    return workspace


def _index_by_name(
    entries: Any, kind: str, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> dict[str, dict[str, Any]]:
    names = [
        as_name(
            validate_mapping(entry, f"{kind} number {number}", required, optional)["name"], kind
        )
        for number, entry in enumerate(validate_list(entries, f"'{kind}s'"), start=1)
    ]
    if duplicate := find_duplicate(names):
        raise ModelError(f"{kind} {duplicate!r}: given twice")
    return dict(zip(names, entries, strict=True))


def _iterate_sample_entries(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((c["name"], sample) for c in document["channels"] for sample in c["samples"])


def _iterate_modifiers(channels: list[Channel]) -> Iterator[Modifier]:
    return (m for channel in channels for sample in channel.samples for m in sample.modifiers)


def _with_empty_signal(channel: Channel, poi: str) -> Channel:
    """Add a zero-yield signal sample, which published patches omit if the signal has no events."""
    signal = Sample("(no signal)", np.zeros(channel.bin_count), [NormFactor(poi)])
    return replace(channel, samples=[*channel.samples, signal])


def _split_shared_stat_errors(
    channels: list[Channel],
) -> tuple[list[Channel], dict[str, list[str]]]:
    """Split each staterror that several channels share into one modifier per channel.

    pyhf concatenates the bins of such a staterror. Return the channels, and for each shared name
    a group of the new modifiers in pyhf's order.
    """
    new_names: dict[str, dict[str, str]] = {}
    for channel in sorted(channels, key=lambda channel: channel.name):
        for base_name in [
            m.get_base_name(channel.name)
            for m in _iterate_modifiers([channel])
            if type(m) is StatError
        ]:
            new_names.setdefault(base_name, {})[channel.name] = f"{base_name}_{channel.name}"
    groups = {key: list(names.values()) for key, names in new_names.items() if len(names) > 1}
    if not groups:
        return channels, {}

    def rename_stat_errors(sample: Sample, channel: str) -> Sample:
        modifiers = [
            replace(m, name=new_names[m.get_base_name(channel)][channel])
            if isinstance(m, StatError) and m.get_base_name(channel) in groups
            else m
            for m in sample.modifiers
        ]
        return replace(sample, modifiers=modifiers)

    return [
        replace(c, samples=[rename_stat_errors(s, c.name) for s in c.samples]) for c in channels
    ], groups


def _parse_measurement(
    document: dict[str, Any], name: str | None
) -> tuple[str, str, dict[str, dict[str, Any]]]:
    """Return the name, POI and parameter entries of measurement `name` (default: the first)."""
    measurements = _index_by_name(document["measurements"], "measurement", ("name", "config"))
    name = name or next(iter(measurements), "")
    if name not in measurements:
        raise build_name_error("measurement", name, measurements)
    with error_context(f"measurement {name!r}"):
        config = validate_mapping(measurements[name]["config"], "'config'", ("poi", "parameters"))
        if not isinstance(config["poi"], str):
            raise ModelError(f"'poi' must be a name, not {config['poi']!r:.60}")
        keys = (*_PER_PARAMETER_KEYS, "fixed")
        return (
            name,
            config["poi"],
            _index_by_name(config["parameters"], "parameter", ("name",), keys),
        )


def _build_lumi(entries: dict[str, dict[str, Any]]) -> Lumi | None:
    entry = entries.get("lumi", {})
    if "sigmas" not in entry or "auxdata" not in entry:
        return None
    sigma, nominal = (as_bins(entry[key], f"'lumi': {key!r}")[0] for key in ("sigmas", "auxdata"))
    return Lumi(sigma, nominal=nominal)


def _build_sample(entry: Any, channel: str, lumi: Lumi | None) -> Sample:
    name = validate_mapping(entry, "a sample", ("name", "data", "modifiers"))["name"]
    with error_context(f"sample {name!r:.80}"):
        yields = as_bins(entry["data"], "'data'")
        modifiers = [
            _build_modifier(modifier, yields, channel, lumi)
            for modifier in validate_list(entry["modifiers"], "'modifiers'")
        ]
    return Sample(name, yields, modifiers)


def _build_modifier(entry: Any, yields: Floats, channel: str, lumi: Lumi | None) -> Modifier:
    validate_mapping(entry, "a modifier", ("name", "type"), ("data",))
    name, kind, data = entry["name"], entry["type"], entry.get("data")
    location = f"modifier {name!r:.80}"
    if kind == "histosys":
        validate_mapping(data, f"{location}: 'data'", ("hi_data", "lo_data"))
        return HistoSys(name, up=data["hi_data"], down=data["lo_data"])
    if kind == "normsys":
        validate_mapping(data, f"{location}: 'data'", ("hi", "lo"))
        return NormSys(name, up=data["hi"], down=data["lo"])
    if kind == "staterror":
        return StatError(data, name="" if name == f"staterror_{channel}" else name)
    if kind == "shapesys":
        modifier = ShapeSys(name, data)
        modifier.check_bins(len(yields))
        return replace(modifier, errors=np.where(yields < 0, 0.0, modifier.errors))
    if kind not in ("normfactor", "shapefactor", "lumi"):
        raise ModelError(f"{location}: {build_name_error('type', kind, MODIFIER_TYPES)}")
    if data is not None:
        raise ModelError(f"{location}: a {kind} takes no 'data', but has {data!r:.60}")
    if kind != "lumi":
        return NormFactor(name) if kind == "normfactor" else ShapeFactor(name)
    if lumi is None or name != "lumi":
        raise ModelError(
            f"{location}: a lumi modifier is named 'lumi', and the measurement gives its 'auxdata' "
            "and 'sigmas'"
        )
    return lumi


def _build_parameter_settings(
    model: Model, entries: dict[str, dict[str, Any]], is_native: bool
) -> dict[str, dict[str, Any]]:
    """Merge the format's default bounds with the measurement's parameter `entries`.

    The POI's upper bound is removed, unless the measurement `is_native` and states the bounds.
    """
    implied_bounds = {
        modifier.get_base_name(channel.name): bounds
        for channel in model.channels
        for sample in channel.samples
        for modifier in sample.modifiers
        if (bounds := IMPLIED_BOUNDS.get(type(modifier)))
    }
    settings: dict[str, dict[str, Any]] = {
        name: {"bounds": bounds}
        for base_name, bounds in implied_bounds.items()
        for name in model.names_of(base_name)
    }
    declared_bounds = {}
    # As in pyhf, entries for parameters that no sample uses are ignored: published files have them.
    for base_name in entries.keys() & {*model.parameters, *implied_bounds, *model.groups}:
        with error_context(f"the measurement's parameter {base_name!r}"):
            names = model.names_of(base_name)
            for name, values in zip(
                names, _split_entry(entries[base_name], len(names)), strict=True
            ):
                changes = _convert_settings(parameter := model.parameters[name], values)
                settings.setdefault(name, {}).update(changes)
                if is_native and "bounds" in changes:
                    init = as_number(changes.get("init", parameter.init), "'inits'")
                    declared_bounds[name] = _decode_bounds(changes["bounds"], init)
    for name in model.pois:
        changes = settings.setdefault(name, {})
        changes["bounds"] = relax_poi_bounds(changes.get("bounds", model.parameters[name].bounds))
    for name, declared in declared_bounds.items():
        settings[name]["bounds"] = declared
    return settings


def encode_bounds(parameter: Parameter) -> tuple[float, float]:
    """Encode the bounds as finite numbers, with a sentinel for the open bound that JSON lacks.

    A declared bound that equals the sentinel is stored as the next float outwards.
    """

    def encode_bound(bound: float | None, sentinel: float) -> float:
        if bound is None:
            return sentinel
        return math.nextafter(bound, 2 * bound) if bound == sentinel else bound

    (lower, upper), sentinel = parameter.bounds, _compute_sentinel(parameter.init)
    return encode_bound(lower, -sentinel), encode_bound(upper, sentinel)


def _decode_bounds(bounds: tuple[float, float], init: float) -> Bounds:
    def decode_bound(bound: float, sentinel: float) -> float | None:
        if bound == sentinel:
            return None
        return sentinel if bound == math.nextafter(sentinel, 2 * sentinel) else bound

    (lower, upper), sentinel = bounds, _compute_sentinel(init)
    return decode_bound(lower, -sentinel), decode_bound(upper, sentinel)


def _compute_sentinel(init: float) -> float:
    return OPEN_BOUND * max(1.0, abs(init))


def relax_poi_bounds(bounds: Bounds) -> Bounds:
    """Widen another tool's POI range, which is meant for its minimiser and must not cap a limit."""
    lower, _ = bounds
    return lower and min(lower, 0.0), None


def _split_entry(entry: dict[str, Any], parameter_count: int) -> list[dict[str, Any]]:
    """Split the lists of a measurement's `entry` into one mapping per parameter."""
    lists = {
        key: validate_list(entry[key], repr(key)) for key in _PER_PARAMETER_KEYS if key in entry
    }
    for key, values in lists.items():
        if len(values) != parameter_count:
            raise ModelError(f"{key!r} has {len(values)} entries, and needs {parameter_count}")
    if "fixed" in entry:
        lists["fixed"] = [entry["fixed"]] * parameter_count
    return [
        {key: values[index] for key, values in lists.items()} for index in range(parameter_count)
    ]


def _convert_settings(parameter: Parameter, values: dict[str, Any]) -> dict[str, Any]:
    setting_names = {"inits": "init", "fixed": "fixed"}
    changes = {name: values.pop(key) for key, name in setting_names.items() if key in values}
    if "bounds" in values:
        bounds = as_bins(values.pop("bounds"), "'bounds'").tolist()
        if bounds == [changes.get("init", parameter.init)] * 2:
            changes["fixed"] = True
        elif len(bounds) == 2:
            changes["bounds"] = tuple(bounds)
        else:
            raise ModelError(f"'bounds' must be pairs of a lower and an upper one, not {bounds}")
    fields = CONSTRAINT_FIELDS.get(type(parameter.constraint), {})
    for key in values.keys() - fields.keys():
        raise ModelError(f"{key!r} does not apply to this kind of modifier")
    if values and parameter.constraint:
        overrides = {fields[key]: value for key, value in values.items()}
        changes["constraint"] = replace(parameter.constraint, **overrides)
    return changes
