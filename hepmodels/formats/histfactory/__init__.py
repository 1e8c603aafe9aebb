"""HistFactory JSON workspaces and their patches."""

import os
from typing import Any

from hepmodels.errors import ModelError, error_context
from hepmodels.formats.base import Format, SourceFile
from hepmodels.formats.file_io import format_json, parse_json, read_text
from hepmodels.formats.histfactory.patches import find_patch, is_patchset, read_patchset
from hepmodels.formats.histfactory.reader import Workspace
from hepmodels.formats.histfactory.writer import to_workspace
from hepmodels.formats.result_json import is_result
from hepmodels.model.model import Model


def _read_model(
    files: list[SourceFile], poi: str | None, patch: Any, point: Any, measurement: str | None
) -> Model:
    with error_context(str(files[0].path)):
        workspace = read_workspace(files[0].text, measurement)
        return workspace.build_model(*_resolve_patches(patch, point, workspace), poi=poi)


def read_workspace(text: str, measurement: str | None) -> Workspace:
    if is_result(document := parse_json(text)):
        raise ModelError("is a saved result, not a model; read it with load_result")
    if is_patchset(document) or isinstance(document, list):
        raise ModelError(
            "contains patches, not a workspace; pass it as the 'patch' of its workspace"
        )
    return Workspace(document, measurement)


def _resolve_patches(patch: Any, point: Any, workspace: Workspace) -> list[Any]:
    """Return the lists of operations to apply, in order."""
    sources = [] if patch is None else patch if isinstance(patch, list | tuple) else [patch]
    if any(isinstance(source, dict) and "op" in source for source in sources):
        sources = [list(sources)]
    patches, is_point_unused = [], point is not None
    for source in sources:
        is_file = isinstance(source, str | os.PathLike)
        with error_context(str(source) if is_file else "the patch"):
            document = parse_json(read_text(source)) if is_file else source
            if is_patchset(document):
                document = find_patch(read_patchset(document, workspace.document), point).operations
                is_point_unused = False
        patches.append(document)
    if is_point_unused:
        raise ModelError(f"the point {point!r} needs a patchset")
    return patches


WORKSPACE = Format(
    "HistFactory workspace",
    suffixes=(".json",),
    sniff=lambda text: text.lstrip().startswith("{"),
    read=_read_model,
    write=lambda model: format_json(to_workspace(model)),
    options=("patch", "point", "measurement"),
)
