"""Text and JSON files: reads with size and nesting limits, and atomic writes."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hepmodels.errors import FileError, ModelError
from hepmodels.formats.input_tracking import check_not_input, record_input
from hepmodels.model.channels import find_duplicate
from hepmodels.utils.validation import as_number

PathLike = str | os.PathLike[str]
STANDARD_INPUT = "-"
MAX_FILE_BYTES = 500_000_000
_NUMBER_PATTERN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_encode_json = json.JSONEncoder(allow_nan=False, ensure_ascii=False).encode


def read_text(path: PathLike) -> str:
    """Read a UTF-8 file, or standard input if `path` is "-", and normalise its line endings."""
    try:
        if path == STANDARD_INPUT:
            record_input(sys.stdin.buffer)
            raw = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        else:
            record_input(path)
            check_file_size(Path(path).stat().st_size)
            with Path(path).open("rb") as file:
                raw = file.read(MAX_FILE_BYTES + 1)  # A pipe has no size to check.
    except OSError as error:
        raise FileError(f"cannot be read: {error.strerror}") from None
    check_file_size(len(raw))
    return decode_text(raw)


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ModelError(f"is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")


def decode_text(raw: bytes) -> str:
    try:
        text = raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = raw.count(b"\n", 0, error.start) + 1
        raise ModelError(f"line {line_number} is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise ModelError("is not UTF-8 text; save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def write_text(path: PathLike, text: str) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


@contextmanager
def replace_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, which atomically replaces `path` if the block succeeds."""
    check_not_input(path)
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise FileError(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def translate_recursion_error() -> Iterator[None]:
    """Convert a parser's RecursionError into a ModelError."""
    try:
        yield
    except RecursionError:
        raise ModelError("is nested too deeply; a model needs fewer than 20 levels") from None


def is_number(text: str) -> bool:
    """Return whether `text` is a decimal number. Unlike `float`, reject "nan" and "1_0"."""
    return _NUMBER_PATTERN.fullmatch(text) is not None


def parse_number(text: str, label: str) -> float:
    if not is_number(text):
        raise ModelError(f"{label} must be a number, not {text!r:.40}")
    return as_number(float(text), label)


def parse_json(text: str) -> Any:
    with translate_recursion_error():
        try:
            return json.loads(text, object_pairs_hook=_build_unique_mapping)
        except ModelError:
            raise
        except ValueError as error:
            raise ModelError(f"is not valid JSON: {error}") from None


def _build_unique_mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ModelError(f"the key {find_duplicate([key for key, _ in pairs])!r} is given twice")
    return mapping


def format_json(document: Any) -> str:
    """Format `document` as strict, indented JSON, with each list of numbers on one line."""
    return _format_indented(document, "\n") + "\n"


def _format_indented(value: Any, indent: str) -> str:
    inner = indent + " "
    if isinstance(value, dict) and value:
        items = (
            f"{_encode_json(str(key))}: {_format_indented(item, inner)}"
            for key, item in value.items()
        )
        return "{" + inner + f",{inner}".join(items) + indent + "}"
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        items = (_format_indented(item, inner) for item in value)
        return "[" + inner + f",{inner}".join(items) + indent + "]"
    return _encode_json(value)


def compute_text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
