"""The notes of results: a message for the reader, with a code for programs."""

from collections.abc import Iterable
from typing import Self


class Note(str):
    """A string in the `notes` of a result. It compares and hashes as its message.

    Attributes
    ----------
    code
        The kind of note, such as "empty_set". Test this and not the message, whose wording may
        change. It is "" in a result loaded from a file that holds no codes.
    """

    __slots__ = ("code",)
    code: str

    def __new__(cls, code: str, message: str) -> Self:
        """Create the string `message`, with the attribute `code`."""
        note = super().__new__(cls, message)
        note.code = code
        return note

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        """Keep `code` in pickles and copies."""
        return type(self), (self.code, str(self))


def join_notes(notes: Iterable[Note], *codes: str) -> str:
    """Join the messages of the `notes` that have one of `codes`."""
    return "; ".join(note for note in notes if note.code in codes)


def build_bound_notes(names: list[str]) -> tuple[Note, ...]:
    return (
        (Note("parameters_at_bound", f"on a bound in a fit: {format_names(names)}"),)
        if names
        else ()
    )


def format_names(names: list[str]) -> str:
    """Join the first five `names`, and append the count of the others."""
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
