"""`load_grid`: reads the points of a grid from patches, datacards or a CSV table."""

import json
import os
import tarfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from hepmodels.errors import FileError, ModelError, error_context
from hepmodels.formats.experiments import read_experiments
from hepmodels.formats.file_io import PathLike, check_file_size, decode_text, parse_json, read_text
from hepmodels.formats.grid_points import PatchedWorkspace, Point, call_or_return_error
from hepmodels.formats.histfactory import read_workspace
from hepmodels.formats.histfactory.patches import is_patchset, read_patchset
from hepmodels.formats.histfactory.reader import Workspace
from hepmodels.formats.input_tracking import record_input
from hepmodels.formats.registry import load, read_source_files, read_text_with_context
from hepmodels.utils.validation import as_bins

_ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_TABLE_SUFFIXES = (".csv", ".tsv")


def load_grid(
    path: Any,
    patches: PathLike | Sequence[PathLike] | None = None,
    *,
    masses: Sequence[float] | None = None,
    measurement: str | None = None,
    signals: Mapping[str, str] | None = None,
    poi: str | None = None,
    labels: Collection[str] = (),
) -> list[Point]:
    r"""Read the points of a signal grid or of a table of experiments, as input for `grid`.

    Parameters
    ----------
    path
        One of: a workspace, with `patches`; datacards, with `masses`; a directory or tar archive
        in which each directory contains a workspace and its patches; or a CSV table with one
        counting experiment per row.
    patches
        For a workspace: the paths of patches or patchsets. Each patch is a point.
    masses
        For datacards: the values of $MASS, which is also replaced in `path`. Each is a point.
    measurement
        The name of the workspaces' measurement. Default: the first.
    signals
        For datacards: the POI name by process pattern. Default: "r" scales all signal processes.
    poi
        The parameter of interest. Default: that of the file.
    labels
        For a table: additional columns to copy to the results. Default: none.

    Returns
    -------
    list of Point
        A point with an invalid patch or datacard raises only when its model is accessed.

    Raises
    ------
    FileError
        If a file cannot be read.
    ModelError
        If the workspace, a patchset or the table is invalid, or an option does not apply.

    Examples
    --------
    >>> import hepmodels as hm
    >>> from pathlib import Path
    >>> _ = Path("table.csv").write_text("name,observed,background\nlow,9,3\nhigh,2,1.5")
    >>> [point.name for point in hm.load_grid("table.csv")]
    ['low', 'high']
    """
    options = {"patches": patches, "measurement": measurement, "signals": signals, "labels": labels}
    if masses is not None:
        _check_allowed_options(options, "datacards at several masses", "signals")
        load_card = partial(load, signals=signals, poi=poi)
        return [
            Point(
                f"{m:.12g}",
                call_or_return_error(partial(load_card, _substitute_mass(path, m), mass=m)),
                {"mass": m},
            )
            for m in as_bins(masses, "'masses'").tolist()
        ]
    if not isinstance(path, str | os.PathLike):
        raise ModelError("'path' must be one file or directory, unless 'masses' is given")
    if patches is not None:
        _, (source,) = read_source_files(path, {"patch": patches})
    with error_context(str(path)):
        if patches is not None:
            _check_allowed_options(options, "a workspace with patches", "patches", "measurement")
            workspace = read_workspace(source.text, measurement)
            files = [patches] if isinstance(patches, str | os.PathLike) else patches
            texts = {Path(file): read_text_with_context(file) for file in files}
            return list(_build_patch_points(workspace, texts, poi, PurePath()))
        if _is_directory_or_archive(path):
            _check_allowed_options(options, "a directory or an archive", "measurement")
            return _build_directory_points(_read_json_files(Path(path)), measurement, poi)
        if str(path).lower().endswith(".json"):
            raise ModelError("a workspace makes a grid only together with its 'patches'")
        _check_allowed_options(options, "a table", "labels")
        points = read_experiments(read_text(path), [labels] if isinstance(labels, str) else labels)
    return [point.changed(lambda model: model.with_poi(poi)) for point in points] if poi else points


def is_grid(path: PathLike) -> bool:
    """Return whether `path` defines a grid without further options."""
    return _is_directory_or_archive(path) or str(path).lower().endswith(_TABLE_SUFFIXES)


def _is_directory_or_archive(path: PathLike) -> bool:
    return Path(path).is_dir() or str(path).lower().endswith(_ARCHIVE_SUFFIXES)


def _check_allowed_options(options: dict[str, Any], kind: str, *allowed: str) -> None:
    for name, value in options.items():
        if value and name not in allowed:
            raise ModelError(f"{name!r} does not apply to {kind}")


def _substitute_mass(path: Any, mass: float) -> Any:
    if isinstance(path, Mapping):
        return {label: _substitute_mass(file, mass) for label, file in path.items()}
    if isinstance(path, list | tuple):
        return [_substitute_mass(file, mass) for file in path]
    return str(path).replace("$MASS", f"{mass:.12g}")


def _read_json_files(path: Path) -> dict[PurePath, str]:
    """Read the JSON files below a directory or in an archive, without extracting it to disk."""
    if path.is_dir():
        names = {file.relative_to(path): file for file in path.rglob("*.json")}
        return {
            name: read_text_with_context(file) for name, file in names.items() if _is_visible(name)
        }
    record_input(path)
    texts, size = {}, 0
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                check_file_size(size := size + member.size + tarfile.BLOCKSIZE)
                name = PurePath(member.name)
                is_json_file = member.isfile() and name.suffix == ".json" and _is_visible(name)
                if is_json_file and (file := archive.extractfile(member)):
                    with error_context(member.name):
                        texts[name] = decode_text(file.read())
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        reason = str(error).partition("\n")[0]
        raise FileError(f"cannot be read as a tar archive: {reason}") from None
    return texts


def _is_visible(name: PurePath) -> bool:
    return not any(part.startswith(".") for part in name.parts)


def _build_directory_points(
    texts: dict[PurePath, str], measurement: str | None, poi: str | None
) -> list[Point]:
    directories: dict[PurePath, dict[PurePath, str]] = {}
    for name in sorted(texts):
        directories.setdefault(name.parent, {})[name] = texts[name]
    points: list[Point] = []
    for directory, files in directories.items():
        names = [name for name, text in files.items() if _is_workspace(text)]
        if len(names) != 1 or len(files) == 1:
            raise ModelError(
                f"the directory {str(directory)!r} needs one workspace and its patches, but has "
                f"{len(names)} workspaces and {len(files) - len(names)} other JSON files"
            )
        with error_context(str(names[0])):
            workspace = read_workspace(files.pop(names[0]), measurement)
        points += _build_patch_points(workspace, files, poi, directory)
    if not points:
        raise ModelError("contains no JSON files")
    return points


def _is_workspace(text: str) -> bool:
    return text.lstrip().startswith("{") and '"observations"' in text and '"patches"' not in text


def _build_patch_points(
    workspace: Workspace, texts: Mapping[Any, str], poi: str | None, directory: PurePath
) -> Iterator[Point]:
    """Yield a point per patch, named after its file or, in a patchset, `directory`/its name."""
    for file, text in texts.items():
        with error_context(str(file)):
            if text.lstrip().startswith("{") and is_patchset(document := parse_json(text)):
                for name, labels, operations in read_patchset(document, workspace.document):
                    source = PatchedWorkspace(workspace, json.dumps(operations), poi)
                    yield Point((directory / name).as_posix(), source, labels)
            else:
                yield Point(file.with_suffix("").as_posix(), PatchedWorkspace(workspace, text, poi))
