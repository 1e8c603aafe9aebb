"""`load`, `load_result` and `save`, which dispatch to the reader or writer of each format."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hepmodels.errors import ModelError, error_context
from hepmodels.formats.base import Format, SourceFile
from hepmodels.formats.combine import DATACARD
from hepmodels.formats.csv_tables import format_csv
from hepmodels.formats.file_io import PathLike, format_json, parse_json, read_text, write_text
from hepmodels.formats.histfactory import WORKSPACE
from hepmodels.formats.histfactory.patches import PointKey
from hepmodels.formats.result_json import deserialize_result
from hepmodels.formats.toml import MODEL_FILE
from hepmodels.model.model import Model
from hepmodels.results.base import Result
from hepmodels.results.export import ExportMixin

FORMATS = (MODEL_FILE, WORKSPACE, DATACARD)
"""The formats of model files, in the order in which their content is sniffed."""


def load(
    path: PathLike | Sequence[PathLike] | Mapping[str, PathLike],
    patch: Any = None,
    *,
    point: PointKey | None = None,
    measurement: str | None = None,
    mass: float | None = None,
    signals: Mapping[str, str] | None = None,
    poi: str | None = None,
) -> Model:
    r"""Read a TOML model file, a HistFactory JSON workspace, or Combine datacards.

    The format is detected from the suffix (".toml", ".json"), or otherwise from the content.

    Parameters
    ----------
    path
        A file, or "-" for standard input. Several datacards are passed as a list, or as a mapping
        by label; the labels (for a list: ch1, ch2, ...) name or prefix their channels.
    patch
        For a workspace: the path of a JSON patch or patchset, a list of such paths, or a patch's
        list of operations. Default: no patch.
    point
        The name, or the values, of the patch to select from a patchset. Default: its only patch.
    measurement
        The name of the workspace's measurement. Default: the first.
    mass
        The value of $MASS in a datacard. Required only if the datacard uses it.
    signals
        For a datacard with several POIs: the POI name by process pattern, such as
        ``{"ggH*": "r_ggH", "qqH*": "r_qqH"}``. Default: "r" scales all signal processes.
    poi
        The parameter of interest. Default: that of the file.

    Returns
    -------
    Model

    Raises
    ------
    FileError
        If a file cannot be read.
    MissingExtraError
        If a ROOT file is needed and uproot is not installed.
    ModelError
        If a file is invalid, or an option does not apply to its format.

    Examples
    --------
    >>> import hepmodels as hm
    >>> from pathlib import Path
    >>> _ = Path("model.toml").write_text("model = 'OnOff'\nn_on = 17\nn_off = 40\ntau = 10.5")
    >>> hm.load("model.toml") == hm.OnOff(n_on=17, n_off=40, tau=10.5)
    True
    """
    options = {"patch": patch, "point": point, "measurement": measurement}
    options |= {"mass": mass, "signals": signals}
    file_format, files = read_source_files(path, options)
    return file_format.read(files, poi, **{name: options[name] for name in file_format.options})


def read_source_files(path: Any, options: Mapping[str, Any]) -> tuple[Format, list[SourceFile]]:
    """Read the files of `path`, and check that their format takes all `options` that are set."""
    files = []
    for label, file in _label_paths(path).items():
        files.append(SourceFile(read_text_with_context(file), Path(file), label))
        file_format = _detect_format(files[-1])
        prefix = f"{file}: is a {file_format.name}"
        if label and not file_format.joins_files:
            raise ModelError(f"{prefix}, and only datacards are read several at once")
        for name, value in options.items():
            if value is not None and name not in file_format.options:
                raise ModelError(f"{prefix}, to which {name!r} does not apply")
    return file_format, files


def _label_paths(path: Any) -> dict[str, PathLike]:
    """Return the paths by label. As in combineCards.py, those of a list are ch1, ch2, ..."""
    if isinstance(path, list | tuple):
        path = path[0] if len(path) == 1 else {f"ch{n}": file for n, file in enumerate(path, 1)}
    files = dict(path) if isinstance(path, Mapping) else {"": path}
    if not files or not all(isinstance(file, str | os.PathLike) for file in files.values()):
        raise ModelError(f"'path' must be a file path, or several datacard paths, not {path!r:.60}")
    return files


def read_text_with_context(path: PathLike) -> str:
    """Read a text file, and prefix any error message with `path`."""
    with error_context(str(path)):
        return read_text(path)


def _detect_format(file: SourceFile) -> Format:
    """Return the format of the file's suffix or, among several or none, that of its content."""
    suffix = file.path.suffix.lower()
    *others, last = [entry for entry in FORMATS if suffix in entry.suffixes] or FORMATS
    return next((candidate for candidate in others if candidate.sniff(file.text)), last)


def load_result(path: PathLike) -> Result:
    """Read a result that `save` wrote, or that a command printed with --json.

    Parameters
    ----------
    path
        A JSON file, or "-" for standard input.

    Returns
    -------
    Result
        An instance of the saved class. Fields that are not serialised are None.

    Raises
    ------
    FileError
        If the file cannot be read.
    ModelError
        If the file is not a saved result, or has a newer format version.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.save(hm.significance(hm.Counting(observed=9, background=3)), "result.json")
    >>> print(f"{hm.load_result('result.json').z:.2f}")
    2.67
    """
    with error_context(str(path)):
        return deserialize_result(parse_json(read_text(path)))


def save(item: Model | Result, path: PathLike) -> None:
    """Write a model or a result atomically, in the format that the suffix of `path` selects.

    Parameters
    ----------
    item
        A model or a result.
    path
        For a model: ".toml", which represents any model, or ".json", a HistFactory workspace.
        For a result: ".json" or, if it is a table such as a grid, also ".csv", ".md" or ".tex".
        An existing file is replaced.

    Raises
    ------
    FileError
        If the file cannot be written.
    ModelError
        If the suffix is not supported for `item`, or the format cannot express the model.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.Counting(observed=9, background=3, background_error=0.5)
    >>> hm.save(model, "model.toml")
    >>> hm.load("model.toml") == model
    True
    """
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"write save(item, path); the path cannot be a {type(path).__name__}")
    with error_context(str(path)):
        text = get_writer(type(item), Path(path).suffix)(item)
    write_text(path, text)


def get_writers(item_type: type) -> dict[str, Callable[[Any], str]]:
    """Return the functions that serialise an instance of `item_type` to text, by file suffix."""
    if issubclass(item_type, Model):
        return {
            suffix: file_format.write
            for file_format in FORMATS
            if file_format.write
            for suffix in file_format.suffixes
        }
    if not issubclass(item_type, Result):
        raise ModelError(f"only a model or a result can be saved, not a {item_type.__name__}")
    writers: dict[str, Callable[[Any], str]] = {
        ".json": lambda result: format_json(result.to_dict())
    }
    if issubclass(item_type, ExportMixin):
        writers[".csv"] = lambda result: format_csv(result.records())
        return {**writers, ".md": item_type.to_markdown, ".tex": item_type.to_latex}
    return writers


def get_writer(item_type: type, suffix: str) -> Callable[[Any], str]:
    if suffix.lower() not in (writers := get_writers(item_type)):
        raise ModelError(f"the name of the file must end in {' or '.join(writers)}")
    return writers[suffix.lower()]
