"""Writes a model as a TOML model file."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

import numpy as np

from hepmodels.formats.toml.reader import FORMAT_VERSION
from hepmodels.model.model import Model

_BARE_KEY_PATTERN = re.compile(r"[A-Za-z0-9_-]+")


def format_model_file(model: Model) -> str:
    """Format `model` as TOML, from which `read_model_file` builds an equal model."""
    return "\n".join(_generate_lines(model)) + "\n"


def _generate_lines(model: Model) -> Iterator[str]:
    needs_format_2 = any(
        channel.axes or any(sample.floor or sample.renormalize for sample in channel.samples)
        for channel in model.channels
    )
    yield f"format = {FORMAT_VERSION if needs_format_2 else 1}"
    yield _format_pair("poi", model.pois if len(model.pois) > 1 else model.poi)
    for channel in model.channels:
        path = f"channels.{_format_key(channel.name)}"
        yield f"\n[{path}]\n{_format_pair('observed', channel.observed)}"
        if channel.axes:
            yield _format_pair("axes", list(map(_get_non_default_fields, channel.axes)))
        for sample in channel.samples:
            yield f"\n[{path}.samples.{_format_key(sample.name)}]"
            yield _format_pair("yields", sample.yields)
            for key in ("clip", "floor", "renormalize"):
                if setting := getattr(sample, key):
                    yield _format_pair(key, setting if key == "floor" else True)
            if sample.modifiers:
                yield from (
                    "modifiers = [",
                    *(f"  {_format_value(m)}," for m in sample.modifiers),
                    "]",
                )
    priors = {name: prior.to_dict() for name, prior in model.priors.items()}
    yield from _format_section("groups", model.groups)
    yield from _format_section("parameters", model.settings)
    yield from _format_section("priors", priors)


def _format_section(title: str, section: Mapping[str, Any]) -> list[str]:
    return [f"\n[{title}]", *(_format_pair(*item) for item in section.items())] if section else []


def _format_pair(key: str, value: Any) -> str:
    return f"{_format_key(key)} = {_format_value(value)}"


def _format_key(key: str) -> str:
    return key if _BARE_KEY_PATTERN.fullmatch(key) else _format_value(key)


def _format_value(value: Any) -> str:
    """Format `value` on one line. TOML libraries write each array element on a separate line."""
    if isinstance(value, np.ndarray):
        return "[" + ", ".join(map(_format_number, value.tolist())) + "]"
    if is_dataclass(value):
        value = {"kind": type(value).__name__, **_get_non_default_fields(value)}
    if isinstance(value, dict):
        pairs = (_format_pair(key, _to_toml_value(key, item)) for key, item in value.items())
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_format_value, value)) + "]"
    if isinstance(value, str):
        escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08X}" for c in value)
        return '"' + "".join(escaped) + '"'
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    return _format_number(float(value))


def _format_number(value: float) -> str:
    text = repr(value)
    return text if text == "-0.0" else text.removesuffix(".0")


def _get_non_default_fields(declaration: Any) -> dict[str, Any]:
    """Return the values of the dataclass fields that differ from their defaults."""
    field_values = ((field, getattr(declaration, field.name)) for field in fields(declaration))
    return {
        field.name: value
        for field, value in field_values
        if field.default is MISSING or isinstance(value, np.ndarray) or value != field.default
    }


def _to_toml_value(key: str, value: Any) -> Any:
    """Convert `bounds` to a list, `constants` to a mapping, and None, which TOML lacks."""
    if key == "bounds" and isinstance(value, tuple):
        lower, upper = value
        return [-math.inf if lower is None else lower, math.inf if upper is None else upper]
    if key == "constants" and isinstance(value, tuple):
        return dict(value)
    return "none" if value is None else value
