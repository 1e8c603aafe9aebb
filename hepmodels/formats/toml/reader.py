"""Reads the TOML model file, whose keys are the arguments of the declaration classes."""

import math
import re
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Any

from hepmodels.errors import ModelError, error_context
from hepmodels.formats.file_io import translate_recursion_error
from hepmodels.formats.histograms import HistogramFiles
from hepmodels.formats.schema import check_format_version, validate_list, validate_mapping
from hepmodels.formats.toml.constructors import (
    build_predefined_model,
    call_constructor,
    find_constructor,
)
from hepmodels.model.axes import Axis
from hepmodels.model.channels import MODIFIER_TYPES, Channel, Sample
from hepmodels.model.constraints import CONSTRAINT_TYPES
from hepmodels.model.model import Model
from hepmodels.model.parameters import Parameter
from hepmodels.utils.validation import as_number

FORMAT_VERSION = 2
"""Format 2 adds `axes`, `floor` and `renormalize`. A model without them is written as format 1."""
_COMMON_KEYS = ("format", "poi", "groups", "parameters", "priors")
_DECLARATION_CLASSES = dict(
    sorted((cls.__name__, cls) for cls in (*MODIFIER_TYPES, *CONSTRAINT_TYPES, Parameter))
)
_DEEP_KEY_PATTERN = re.compile(r"""(?:\.[ \t]*+[\w"'-]++[ \t]*+){100}""")


def read_model_file(text: str, base_directory: Path) -> Model:
    """Parse a TOML model file. Histogram paths are resolved against `base_directory`."""
    with translate_recursion_error(), HistogramFiles(base_directory) as files:
        if _DEEP_KEY_PATTERN.search(text):  # tomllib's time and memory are quadratic in key depth.
            raise RecursionError
        try:
            document = tomllib.loads(text)
        except ValueError as error:
            raise ModelError(f"is not valid TOML: {error}") from None
        return _ModelFileReader(files).build_model(document)


class _ModelFileReader:
    def __init__(self, files: HistogramFiles) -> None:
        self._files = files

    def build_model(self, document: dict[str, Any]) -> Model:
        check_format_version(document.get("format", FORMAT_VERSION), FORMAT_VERSION)
        if "model" in document:
            arguments = {k: v for k, v in document.items() if k not in (*_COMMON_KEYS, "model")}
            model = build_predefined_model(document["model"], self._convert_values(arguments))
            poi = document.get("poi", list(model.pois))
            model = model.with_poi(*(poi if isinstance(poi, list) else [poi]))
        elif "channels" in document:
            validate_mapping(document, "the file", ("channels",), _COMMON_KEYS)
            channels = [
                self._build_channel(*item) for item in _get_section(document, "channels").items()
            ]
            model = Model(channels, document.get("poi", "mu"))
        else:
            raise ModelError('needs either a line such as model = "Counting", or [channels]')
        groups = _get_section(document, "groups")
        settings = {}
        for name, changes in _get_section(document, "parameters").items():
            with error_context(f"parameter {name!r}"):
                settings[name] = self._convert_values(
                    validate_mapping(changes, "its entry", (), None)
                )
                if settings[name].get("constraint") == "none":
                    settings[name]["constraint"] = None
        model = model.with_groups({k: validate_list(v, f"group {k!r}") for k, v in groups.items()})
        return model.with_parameters(settings).with_priors(_get_section(document, "priors"))

    def _build_channel(self, name: str, entry: Any) -> Channel:
        location = f"channel {name!r}"
        validate_mapping(entry, location, ("observed", "samples"), ("axes",))
        with error_context(location):
            observed = self._convert_value("observed", entry["observed"])
            samples = [self._build_sample(*item) for item in _get_section(entry, "samples").items()]
            axes = tuple(map(_build_axis, validate_list(entry.get("axes", []), "'axes'")))
        return Channel(name, observed, samples, axes=axes)

    def _build_sample(self, name: str, entry: Any) -> Sample:
        location = f"sample {name!r}"
        validate_mapping(
            entry, location, ("yields",), ("modifiers", "clip", "floor", "renormalize")
        )
        with error_context(location):
            yields = self._convert_value("yields", entry["yields"])
            modifier_entries = validate_list(entry.get("modifiers", []), "'modifiers'")
            modifiers = [self._build_declaration(item, "a modifier") for item in modifier_entries]
            flags = {key: entry.get(key, False) for key in ("clip", "renormalize")}
            for key, flag in flags.items():
                if type(flag) is not bool:
                    raise ModelError(f"{key!r} must be true or false, not {flag!r:.60}")
            floor = as_number(entry.get("floor", 0.0), "'floor'")
        return Sample(name, yields, modifiers, floor=floor, **flags)

    def _build_declaration(self, entry: Any, label: str) -> Any:
        arguments = dict(validate_mapping(entry, label, ("kind",), None))
        cls = find_constructor(arguments.pop("kind"), _DECLARATION_CLASSES, "kind")
        label = f"{cls.__name__} {arguments['name']!r:.60}" if "name" in arguments else cls.__name__
        return call_constructor(cls, self._convert_values(arguments), label)

    def _convert_values(self, mapping: dict[str, Any]) -> dict[str, Any]:
        return {key: self._convert_value(key, value) for key, value in mapping.items()}

    def _convert_value(self, key: str, value: Any) -> Any:
        if isinstance(value, list):
            if bool in (types := set(map(type, value))):
                raise ModelError(f"{key!r} must contain numbers, not true or false")
            return (
                [self._convert_value(key, item) for item in value]
                if types & {list, dict}
                else value
            )
        if not isinstance(value, dict):
            return value
        if key == "constants":
            return {
                name: self._convert_value(f"constant {name}", item) for name, item in value.items()
            }
        if key == "parameters":
            return self._build_declaration({"kind": "Parameter", **value}, repr(key))
        if key == "constraint":
            return self._build_declaration(value, repr(key))
        validate_mapping(value, repr(key), ("file", "histogram"))
        histogram = self._files.read_histogram(str(value["file"]), str(value["histogram"]))
        return histogram.to_uhi()


def _build_axis(entry: Any) -> Axis:
    validate_mapping(entry, "an axis", (), [field.name for field in fields(Axis)])
    edges, categories = (
        validate_list(entry.get(key, []), repr(key)) for key in ("edges", "categories")
    )
    if bool(edges) == bool(categories):
        raise ModelError("an axis needs either 'edges' or 'categories'")
    name, label = entry.get("name", ""), entry.get("label", "")
    if not all(isinstance(text, str) for text in [name, label, *categories]):
        raise ModelError("the 'name', 'label' and 'categories' of an axis must be strings")
    if type(is_index := entry.get("is_index", False)) is not bool:
        raise ModelError(f"'is_index' must be true or false, not {is_index!r:.60}")
    edges = [e if e in (-math.inf, math.inf) else as_number(e, "an edge") for e in edges]
    return Axis(
        edges=tuple(edges), categories=tuple(categories), name=name, label=label, is_index=is_index
    )


def _get_section(mapping: dict[str, Any], key: str) -> dict[str, Any]:
    return validate_mapping(mapping.get(key, {}), repr(key), (), None)
