"""Calls constructors with arguments from a model file's keys or a CSV table's columns."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from hepmodels.errors import build_name_error
from hepmodels.formats.schema import validate_mapping
from hepmodels.model.model import Model
from hepmodels.model.predefined import Binned, Counting, OnOff, PoissonNormal, Simplified

PREDEFINED_MODELS: dict[str, Any] = {
    kind.__name__: kind for kind in (OnOff, PoissonNormal, Counting, Binned, Simplified)
}


def build_predefined_model(model_name: object, arguments: Mapping[str, Any]) -> Model:
    """Build a predefined model. An on/off model with a `background` uses `from_background`."""
    constructor = find_constructor(model_name, PREDEFINED_MODELS, "model")
    if "background" in arguments:
        constructor = getattr(constructor, "from_background", constructor)
    return call_constructor(constructor, dict(arguments), f"the model {model_name}")  # type: ignore[no-any-return]


def find_constructor[T](name: object, constructors: Mapping[str, T], label: str) -> T:
    """Look up `name` in `constructors`, ignoring letter case and separators."""
    normalized = "".join(filter(str.isalnum, str(name))).lower()
    for candidate, constructor in constructors.items():
        if candidate.lower() == normalized:
            return constructor
    raise build_name_error(label, name, constructors)


def call_constructor[T](constructor: Callable[..., T], arguments: Any, label: str) -> T:
    """Validate the keys of `arguments` against the signature of `constructor`, and call it."""
    return constructor(**validate_mapping(arguments, label, *_get_parameter_names(constructor)))


@cache
def _get_parameter_names(constructor: Callable[..., Any]) -> tuple[list[str], list[str]]:
    """Return the names of the required parameters, and those of all parameters."""
    parameters = inspect.signature(constructor).parameters
    return [name for name, p in parameters.items() if p.default is p.empty], [*parameters]
