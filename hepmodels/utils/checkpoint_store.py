"""The checkpoint file: an SQLite database with the result of each finished task."""

import hashlib
import io
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from hepmodels.errors import FileError, ModelError

LOCK_TIMEOUT_SECONDS = 10.0


@dataclass(frozen=True)
class SharedCheckpoint:
    """The checkpoint of the calculation `identity`, which consists of several others.

    Each of those accepts it as its checkpoint, and stores its tasks under keys of its own.
    """

    path: str | os.PathLike[str]
    identity: str

    def __fspath__(self) -> str:
        """Return the path of the file."""
        return os.fspath(self.path)


class CheckpointStore:
    """Task results by key. Several runs of one calculation may share the file."""

    def __init__(self, path: Path, connection: sqlite3.Connection, prefix: str) -> None:
        """Wrap the open `connection` to the checkpoint at `path`, with `prefix` before all keys."""
        self._path, self._connection, self._prefix = path, connection, prefix

    def read_result(self, key: str) -> dict[str, Any] | None:
        """Read the arrays of the task `key`, or return None if they are missing or corrupt."""
        with _translate_errors(self._path):
            query = "SELECT arrays FROM task WHERE key = ?"
            row = self._connection.execute(query, [self._prefix + key]).fetchone()
        return _decode_arrays(row[0]) if row else None

    def write_result(self, key: str, arrays: Mapping[str, Any]) -> None:
        """Store `arrays` as the result of the task `key`, in one transaction."""
        np.savez(buffer := io.BytesIO(), **arrays)
        with _translate_errors(self._path), self._connection:
            self._connection.execute(
                "REPLACE INTO task VALUES (?, ?)", [self._prefix + key, buffer.getvalue()]
            )


@contextmanager
def open_checkpoint(file: str | os.PathLike[str], identity: str) -> Iterator[CheckpointStore]:
    """Open or create the checkpoint of the calculation `identity`. Other files are not modified."""
    path, prefix = Path(file), ""
    if isinstance(file, SharedCheckpoint):
        identity, prefix = file.identity, hashlib.sha256(identity.encode()).hexdigest()
    with _translate_errors(path):
        # An absolute path, because SQLite does not persist "" or ":memory:".
        connection = sqlite3.connect(path.absolute(), timeout=LOCK_TIMEOUT_SECONDS)
    with closing(connection):
        with _translate_errors(path):
            if _is_empty(path, connection):
                _create_tables(connection, identity)
            if connection.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                raise sqlite3.DatabaseError("the file is corrupt; delete it or choose another path")
            identities = connection.execute("SELECT identity FROM calculation").fetchall()
        if identities != [(identity,)]:
            raise ModelError(
                f"the checkpoint {path} belongs to another model, quantity, settings, seed or "
                "version; delete it or choose another path"
            )
        yield CheckpointStore(path, connection, prefix)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Convert the database and file errors of the checkpoint at `path` to FileError."""
    try:
        yield
    # sqlite3 raises UnicodeDecodeError if an error message quotes a corrupt schema.
    except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
        raise FileError(f"{path} cannot serve as a checkpoint: {error}") from None


def _has_tables(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT name FROM sqlite_master").fetchall())


def _is_empty(path: Path, connection: sqlite3.Connection) -> bool:
    """Test the file size too, because SQLite treats any 1-byte file as an empty database."""
    with connection:
        connection.execute("BEGIN")  # The read lock keeps the size constant.
        return not _has_tables(connection) and path.stat().st_size == 0


def _create_tables(connection: sqlite3.Connection, identity: str) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if not _has_tables(connection):  # A concurrent run may have acquired the write lock first.
            connection.execute("CREATE TABLE task (key TEXT PRIMARY KEY, arrays BLOB)")
            connection.execute("CREATE TABLE calculation (identity TEXT)")
            connection.execute("INSERT INTO calculation VALUES (?)", [identity])


def _decode_arrays(blob: bytes) -> dict[str, Any] | None:
    """Decode an .npz archive, or return None if a CRC or the archive's entry count is wrong."""
    try:
        with ZipFile(io.BytesIO(blob)) as archive:
            entry_count = int.from_bytes(blob[-12:-10], "little")  # zipfile does not verify it.
            if archive.testzip() is not None or len(archive.namelist()) != entry_count:
                return None
        return dict(np.load(io.BytesIO(blob), allow_pickle=False))
    except Exception:  # zipfile raises many unrelated exception types for corrupt headers.
        return None
