"""The `Format` record, which describes one format of model files to `load`, `save` and the CLI."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hepmodels.model.model import Model


class SourceFile(NamedTuple):
    """A file's text and path. With several files, `label` names or prefixes its channels."""

    text: str
    path: Path
    label: str = ""


class Format(NamedTuple):
    """A format of model files.

    Attributes
    ----------
    name
        For messages and the command's help.
    suffixes
        The lower-case suffixes that select this format. `save` uses a suffix's last format.
    sniff
        Whether a text is in this format. It decides where the suffix does not.
    read
        ``read(files, poi, **options)`` builds the model from a list of `SourceFile`.
    write
        Serialises a model; None for a read-only format.
    options
        The keywords of `load` that `read` takes.
    joins_files
        Whether `read` takes more than one file.
    """

    name: str
    suffixes: tuple[str, ...]
    sniff: Callable[[str], object]
    read: Callable[..., Model]
    write: Callable[[Model], str] | None = None
    options: tuple[str, ...] = ()
    joins_files: bool = False
