"""The base class of results, their provenance and serialisation, and lookup of entries by name."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from hepmodels.errors import MethodError, build_name_error
from hepmodels.model.model import Model
from hepmodels.results.notes import Note
from hepmodels.utils.tables import Table, TableReprMixin
from hepmodels.version import __version__

FORMAT_VERSION = 1
"""The version of the schema of `to_dict`, and therefore of saved results."""

TRANSIENT = {"live": True}
"""Field metadata for an in-process object, which `to_dict` does not serialise."""


class Deferred(NamedTuple):
    """A field of a result that is computed on first access."""

    compute: Callable[[], Any]


@dataclass(frozen=True)
class Provenance:
    """The inputs that reproduce a result.

    Attributes
    ----------
    model
        The model or, in a result loaded from a file, its digest.
    settings
        The options of the calculation, including the seed.
    version
        The version of hepmodels that computed the result.
    """

    model: Model | str = field(repr=False)
    settings: Mapping[str, Any]
    version: str = __version__

    @property
    def digest(self) -> str:
        """The digest of the model."""
        return self.model if isinstance(self.model, str) else self.model.digest


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result(TableReprMixin):
    """The base class of all results.

    Subclasses are dataclasses with the same options, and implement `build_body_tables`.

    Attributes
    ----------
    method
        The short name of the method that actually ran.
    notes
        Why that method was selected, and caveats to read before quoting the result. Each is a
        string with a `code`, such as "empty_set", for programs to test.
    provenance
        The model, the settings and the version that reproduce the result.
    """

    method: str
    notes: tuple[Note, ...] = ()
    provenance: Provenance | None = None

    if not TYPE_CHECKING:  # Type checkers allow any attribute on a class with __getattribute__.

        def __getattribute__(self, name):
            """Return the attribute `name`, computing and caching it if it is `Deferred`."""
            value = object.__getattribute__(self, name)
            if type(value) is Deferred:
                value = self.__dict__[name] = value.compute()
            return value

    def _with_fields(self, **changes: Any) -> Self:
        """Copy with `changes`. Unlike `dataclasses.replace`, this computes no deferred field."""
        result = object.__new__(type(self))
        result.__dict__.update(self.__dict__, **changes)
        return result

    def build_body_tables(self) -> list[Table]:
        """Build the printed tables, without the notes."""
        raise NotImplementedError

    def to_tables(self) -> list[Table]:
        """Return the printed tables, followed by a table of the notes if there are any."""
        notes = [["note:", note] for note in self.notes]
        tables = self.build_body_tables()
        return [*tables, Table("", rows=notes)] if notes else tables

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to strict JSON data.

        Returns
        -------
        dict
            The class name under "result", the schema version under "format", and the fields.
            Non-finite numbers become the strings "inf", "-inf" and "nan". If the notes have codes,
            "note_codes" lists them.
        """
        data = {"result": type(self).__name__, "format": FORMAT_VERSION, **_serialize_fields(self)}
        codes = [getattr(note, "code", "") for note in self.notes]
        return data | {"note_codes": codes} if any(codes) else data

    def __eq__(self, other: object) -> bool:
        """Compare the serialised fields."""
        return isinstance(other, Result) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        """Hash the type and `method`, which equal results share."""
        return hash((type(self), self.method))


def _serialize_fields(record: Any) -> dict[str, Any]:
    names = [spec.name for spec in fields(record) if not spec.metadata.get("live")]
    return {name: to_jsonable(getattr(record, name)) for name in names}


def to_jsonable(value: Any) -> Any:
    """Convert any field of a result to strict JSON data."""
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, Provenance):
        return {
            "version": value.version,
            "model": value.digest,
            "settings": to_jsonable(value.settings),
        }
    if isinstance(value, str):
        return str(value)  # YAML and other serialisers reject subclasses, such as Note.
    if is_dataclass(value):
        return _serialize_fields(value)
    if isinstance(value, Mapping):
        return {str(key): to_jsonable(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        is_finite = value.dtype.kind in "biuf" and np.isfinite(value).all()
        return value.tolist() if is_finite else to_jsonable(value.tolist())
    if isinstance(value, list | tuple):
        return [to_jsonable(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


class NamedEntriesMixin[Entry]:
    """Adds `[name]`, `in`, `len` and iteration over the entry names to a result."""

    entry_kind: ClassVar[str]
    """The noun for an entry in error messages."""

    def _get_entries(self) -> Mapping[str, Entry]:
        raise NotImplementedError

    def _get_error_messages(self) -> Mapping[str, str]:
        """Return the error message of each entry that could not be computed."""
        return {}

    def __getitem__(self, name: str) -> Entry:
        """Return the entry `name`; raise MethodError if it failed, ModelError if it is unknown."""
        entries, error_messages = self._get_entries(), self._get_error_messages()
        if name in error_messages:
            raise MethodError(f"{name}: {error_messages[name]}")
        if name not in entries:
            raise build_name_error(self.entry_kind, name, entries)
        return entries[name]

    def __iter__(self) -> Iterator[str]:
        """Iterate over the entry names."""
        return iter(self._get_entries())

    def __len__(self) -> int:
        """Return the number of entries."""
        return len(self._get_entries())
