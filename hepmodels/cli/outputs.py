"""Checks of the paths that a command writes. They run before the calculation starts."""

import os
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path

from hepmodels.errors import FileError, ModelError, error_context
from hepmodels.formats.input_tracking import check_not_input


def check_output(args: Namespace, suffixes: Collection[str]) -> None:
    """Raise ModelError if --output is not a valid path with one of `suffixes`."""
    if not args.output:
        return
    with error_context(f"--output {args.output}"):
        path, checkpoint = Path(args.output), getattr(args, "checkpoint", None)
        if path.suffix.lower() not in suffixes:
            raise ModelError(f"the name must end in {' or '.join(suffixes)}")
        if not path.parent.is_dir():
            raise FileError("no such directory")
        if path.is_dir():
            raise FileError("is a directory")
        if checkpoint and _is_same_file(path, Path(checkpoint)):
            raise ModelError(f"would overwrite the checkpoint {checkpoint}")


def check_inputs_preserved(args: Namespace) -> None:
    """Raise ModelError if --output or --checkpoint is one of the files read so far."""
    if output := getattr(args, "output", None):
        check_not_input(output)
    if checkpoint := getattr(args, "checkpoint", None):
        check_not_input(checkpoint)
        for suffix in ("-journal", "-wal"):  # SQLite deletes these files beside a new database.
            check_not_input(os.path.realpath(checkpoint) + suffix)


def _is_same_file(first: Path, second: Path) -> bool:
    """Return whether two paths refer to the same file, which need not exist."""
    try:
        return first.samefile(second)
    except OSError:
        return first.resolve() == second.resolve()
