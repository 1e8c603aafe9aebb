"""Records the files that a run reads, so that no output replaces one of them.

Files are identified by device and inode, which all links and spellings of a path share.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from hepmodels.errors import ModelError

_input_names: ContextVar[dict[tuple[int, int], str]] = ContextVar("input_names")


@contextmanager
def track_inputs() -> Iterator[None]:
    """Record the input files of one run. Outside this context, no output path is rejected."""
    token = _input_names.set({})
    try:
        yield
    finally:
        _input_names.reset(token)


def record_input(file: str | os.PathLike[str] | IO[bytes]) -> None:
    """Record a path or an open file. One without an inode cannot be replaced, and is skipped."""
    with suppress(OSError):
        if isinstance(file, str | os.PathLike):
            status, name = Path(file).stat(), os.fspath(file)
        else:
            status, name = os.fstat(file.fileno()), str(file.name)
        _input_names.get({}).setdefault((status.st_dev, status.st_ino), name)


def check_not_input(path: str | os.PathLike[str]) -> None:
    """Raise ModelError if `path` is a file that this run has read."""
    try:
        status = Path(path).resolve().stat()  # As a writer resolves it: "missing/../a" is "a".
    except OSError:
        return
    if name := _input_names.get({}).get((status.st_dev, status.st_ino)):
        raise ModelError(f"{path}: would overwrite the input {name}")
