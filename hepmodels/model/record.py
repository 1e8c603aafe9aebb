"""Value semantics for frozen dataclasses that hold NumPy arrays."""

from dataclasses import fields
from typing import Any

import numpy as np


class Record:
    """Base class of frozen dataclasses with array fields, which compare and hash by value."""

    def _set_fields(self, **values: Any) -> None:
        self.__dict__.update(values)

    def to_tuple(self) -> tuple[Any, ...]:
        """Return the type name and the fields as nested tuples of hashable values."""
        values = (getattr(self, field.name) for field in fields(self))  # type: ignore[arg-type]
        return (type(self).__name__, *map(_to_hashable, values))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and (self is other or self.to_tuple() == other.to_tuple())

    def __hash__(self) -> int:
        return hash(self.to_tuple())

    def __setstate__(self, state: dict[str, Any]) -> None:
        # NumPy makes the arrays of a copied or unpickled record writable again.
        for value in state.values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)
        self._set_fields(**state)


def _to_hashable(value: Any) -> Any:
    if isinstance(value, Record):
        return value.to_tuple()
    if isinstance(value, np.ndarray):
        return (value + 0.0).astype("<f8", copy=False).tobytes().hex()  # -0.0 + 0.0 is 0.0.
    if isinstance(value, tuple):
        return tuple(map(_to_hashable, value))
    return value
