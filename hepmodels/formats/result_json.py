"""Deserialises a result from its `to_dict()`, using the type hints of its fields."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from hepmodels.errors import ModelError, error_context
from hepmodels.formats.file_io import translate_recursion_error
from hepmodels.formats.schema import check_format_version, validate_list, validate_mapping
from hepmodels.formats.toml.constructors import call_constructor, find_constructor
from hepmodels.results.base import FORMAT_VERSION, Provenance, Result
from hepmodels.results.notes import Note

_NON_FINITE_STRINGS = ("inf", "-inf", "nan")


def is_result(document: Any) -> bool:
    return isinstance(document, dict) and "result" in document


def deserialize_result(document: Any) -> Result:
    """Invert `Result.to_dict`. Transient fields, which are not serialised, are None."""
    with translate_recursion_error():
        result: Result = _deserialize_value(Result, document)
    return result


def _find_result_classes() -> dict[str, type[Result]]:
    classes = [Result]
    for cls in classes:
        classes += cls.__subclasses__()
    return {cls.__name__: cls for cls in classes[1:]}


def _deserialize_value(hint: Any, value: Any) -> Any:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if hint is Any:
        return value
    if origin is Union:
        return _deserialize_union(arguments, value)
    if origin is Literal or origin in (str, int, bool, float, NoneType):
        return _deserialize_scalar(hint, value)
    if hint is Note:
        return Note("", _deserialize_scalar(str, value))
    if origin is Mapping:
        key_hint, item_hint = arguments
        mapping = validate_mapping(value, "it", (), None)
        return {
            _deserialize_key(key_hint, name): _deserialize_value(item_hint, item)
            for name, item in mapping.items()
        }
    if origin is tuple:
        return _deserialize_items(arguments, validate_list(value, "it"))
    if hint is Provenance:
        mapping = validate_mapping(value, "it", ("model", "settings", "version"))
        return Provenance(str(mapping["model"]), mapping["settings"], str(mapping["version"]))
    if is_dataclass(hint):
        return _deserialize_dataclass(hint, value)
    return _deserialize_array(value)


def _deserialize_union(choices: tuple[Any, ...], value: Any) -> Any:
    if value is None and NoneType in choices:
        return None
    *others, last = (choice for choice in choices if choice is not NoneType)
    for hint in others:
        try:
            return _deserialize_value(hint, value)
        except ModelError:
            continue
    return _deserialize_value(last, value)


def _deserialize_scalar(hint: Any, value: Any) -> Any:
    if hint is float and value in _NON_FINITE_STRINGS:
        return float(value)
    if type(value) is hint or (hint is float and type(value) is int) or value in get_args(hint):
        return value
    raise ModelError(f"{value!r:.60} is not of the type {getattr(hint, '__name__', hint)}")


def _deserialize_key(hint: Any, name: str) -> Any:
    try:
        return int(name) if hint is int else name
    except ValueError:
        raise ModelError(f"the key {name!r:.60} is not a number") from None


def _deserialize_items(hints: tuple[Any, ...], values: list[Any]) -> tuple[Any, ...]:
    if Ellipsis in hints:
        hints = hints[:1] * len(values)
    if len(hints) != len(values):
        raise ModelError(f"has {len(values)} entries, not {len(hints)}")
    return tuple(map(_deserialize_value, hints, values, strict=True))


def _deserialize_array(value: Any) -> Any:
    try:
        array = np.array(validate_list(value, "it"))
        return array if array.size and array.dtype.kind in "bif" else array.astype(float)
    except TypeError, ValueError, OverflowError:
        raise ModelError(f"{value!r:.60} is not an array of numbers") from None


def _deserialize_dataclass(cls: Any, value: Any) -> Any:
    codes = None
    if issubclass(cls, Result):
        value = dict(validate_mapping(value, "a saved result", ("result", "format"), None))
        check_format_version(value.pop("format"), FORMAT_VERSION)
        cls = find_constructor(value.pop("result"), _find_result_classes(), "kind of result")
        codes = value.pop("note_codes", None)
    hints = get_type_hints(cls)
    arguments: dict[str, Any] = {
        field.name: None for field in fields(cls) if field.metadata.get("live")
    }
    for name, item in validate_mapping(
        value, cls.__name__, (), [field.name for field in fields(cls)]
    ).items():
        with error_context(repr(name)):
            arguments[name] = _deserialize_value(hints[name], item)
    if codes is not None:
        notes = arguments.get("notes") or ()
        with error_context("'note_codes'"):
            codes = _deserialize_items((str,) * len(notes), validate_list(codes, "it"))
        arguments["notes"] = tuple(map(Note, codes, notes, strict=True))
    return call_constructor(cls, arguments, cls.__name__)
