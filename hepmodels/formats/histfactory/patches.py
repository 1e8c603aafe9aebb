"""JSON patches (RFC 6902) and the patchsets in which experiments publish their signal grids."""

import hashlib
import json
from collections.abc import Sequence
from copy import copy
from numbers import Real
from typing import Any, NamedTuple

from hepmodels.errors import ModelError, build_name_error, error_context
from hepmodels.formats.file_io import translate_recursion_error
from hepmodels.formats.schema import validate_list, validate_mapping
from hepmodels.model.channels import find_duplicate
from hepmodels.utils.validation import as_name

MAX_COPIED_BYTES = 50_000_000
"""A few dozen "copy" operations can double a document until it fills the memory."""

PointKey = str | float | Sequence[float | str]


class Patch(NamedTuple):
    """One point of a patchset. `values` maps the patchset's labels, such as masses, to values."""

    name: str
    values: dict[str, float | str]
    operations: list[Any]


class _NoCopyDict(dict[str, Any]):
    """A dict that jsonpatch inserts without copying. Deep copies would cost more than the fits."""

    def __deepcopy__(self, memo: Any) -> _NoCopyDict:
        return self


def apply_patch(document: Any, operations: Any) -> Any:
    """Return the patched document, which shares unmodified parts with the unchanged original."""
    import jsonpatch

    copied_bytes = 0
    for number, operation in enumerate(validate_list(operations, "a patch"), start=1):
        location = f"patch operation {number}"
        operation = validate_mapping(operation, location, ("op", "path"), None)
        try:
            with translate_recursion_error():
                if operation["op"] in ("move", "copy"):
                    value = jsonpatch.JsonPointer(operation["from"]).resolve(document)
                    copied_bytes += len(json.dumps(value)) if operation["op"] == "copy" else 0
                    if copied_bytes > MAX_COPIED_BYTES:
                        raise ModelError(f"copies over {MAX_COPIED_BYTES // 10**6} MB, the limit")
                    if operation["op"] == "move":
                        document = _apply_operation(
                            document, {"op": "remove", "path": operation["from"]}
                        )
                    operation = {"op": "add", "path": operation["path"], "value": value}
                document = _apply_operation(document, operation)
        except (
            jsonpatch.JsonPatchException,
            jsonpatch.JsonPointerException,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            raise ModelError(
                f"{location} ({operation['op']!s:.20} {operation['path']!s:.80}) does not fit this "
                f"workspace: {error!s:.100}"
            ) from None
    return document


def _apply_operation(document: Any, operation: dict[str, Any]) -> Any:
    """Copy the containers along the operation's path, and let jsonpatch modify the copies."""
    import jsonpatch

    pointer = jsonpatch.JsonPointer(operation["path"])
    parent = document = copy(document)
    for part in pointer.parts[:-1]:
        child = copy(pointer.walk(parent, part))
        parent[pointer.get_part(parent, part)] = child
        parent = child
    if isinstance(operation.get("value"), dict):
        operation = {**operation, "value": _NoCopyDict(operation["value"])}
    return jsonpatch.apply_patch(document, [operation], in_place=True)


def is_patchset(document: Any) -> bool:
    return isinstance(document, dict) and "patches" in document


def read_patchset(patchset: Any, workspace: Any) -> list[Patch]:
    """Parse the patches of `patchset`, after verifying its digests against `workspace`."""
    validate_mapping(patchset, "the patchset", ("metadata", "patches"), ("version",))
    metadata = validate_mapping(
        patchset["metadata"], "the patchset's metadata", ("digests", "labels"), None
    )
    _check_digests(
        validate_mapping(metadata["digests"], "'digests'", (), ("md5", "sha256")), workspace
    )
    labels = [as_name(label, "label") for label in validate_list(metadata["labels"], "'labels'")]
    patches = [
        _parse_patch(entry, labels) for entry in validate_list(patchset["patches"], "'patches'")
    ]
    if duplicate := find_duplicate([patch.name for patch in patches]):
        raise ModelError(f"patch {duplicate!r}: given twice")
    return patches


def _check_digests(digests: dict[str, Any], workspace: Any) -> None:
    if not digests:
        raise ModelError("the patchset has no digest of its workspace")
    serialized = json.dumps(workspace, sort_keys=True, ensure_ascii=False).encode(errors="replace")
    for algorithm, expected in digests.items():
        actual = hashlib.new(algorithm, serialized, usedforsecurity=False).hexdigest()
        if actual != str(expected).lower():
            raise ModelError(
                f"the patchset was made for another workspace: it expects the {algorithm} digest "
                f"{expected!s:.12}..., and this one has {actual:.12}..."
            )


def _parse_patch(entry: Any, labels: list[str]) -> Patch:
    validate_mapping(entry, "a patch", ("metadata", "patch"))
    metadata = validate_mapping(entry["metadata"], "a patch's metadata", ("name", "values"), None)
    with error_context(f"patch {as_name(metadata['name'], 'patch')!r}"):
        values = validate_list(metadata["values"], "'values'")
        if len(values) != len(labels) or not all(type(x) in (int, float, str) for x in values):
            raise ModelError(f"needs a number or a string for each of {labels}, not {values!r:.60}")
    return Patch(metadata["name"], dict(zip(labels, values, strict=True)), entry["patch"])


def find_patch(patches: Sequence[Patch], point: PointKey | None) -> Patch:
    """Return the patch whose name or values equal `point`."""
    names = [patch.name for patch in patches]
    if point is None:
        if len(patches) == 1:
            return patches[0]
        raise ModelError(f"choose a point of the patchset: {', '.join(names[:6])}, ...")
    values = [point] if isinstance(point, str | Real | float) else list(point)
    for patch in patches:
        if values in ([patch.name], list(patch.values.values())):
            return patch
    raise build_name_error("point", point, names)
