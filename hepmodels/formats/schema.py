"""Structural validation of parsed JSON and TOML documents."""

from collections.abc import Collection
from typing import Any

from hepmodels.errors import ModelError, build_name_error


def check_format_version(version: Any, max_version: int) -> None:
    if type(version) is not int:
        raise ModelError(f"'format' must be an integer, such as {max_version}, not {version!r:.20}")
    if not 1 <= version <= max_version:
        raise ModelError(
            f"has the format {version!r:.20}, "
            f"and this version of hepmodels reads formats up to {max_version}"
        )


def validate_mapping(
    value: Any, label: str, required: Collection[str], optional: Collection[str] | None = ()
) -> dict[str, Any]:
    """Return `value` if it is a dict with all `required` keys and otherwise only `optional` ones.

    With `optional=None`, any other key is allowed. `label` names the value in error messages.
    """
    if not isinstance(value, dict):
        raise ModelError(f"{label} must be a mapping, not {value!r:.60}")
    if optional is not None:
        for key in value:
            if key not in required and key not in optional:
                raise ModelError(f"{label}: {build_name_error('key', key, [*required, *optional])}")
    for key in required:
        if key not in value:
            raise ModelError(f"{label} has no {key!r}")
    return value


def validate_list(value: Any, label: str) -> list[Any]:
    if not isinstance(value, list):
        raise ModelError(f"{label} must be a list, not {value!r:.60}")
    return value
