"""Validation of names, numbers and per-bin arrays. `label` names the input in error messages."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from hepmodels.errors import ModelError
from hepmodels.utils.typing import BinValues, Floats

MAX_MAGNITUDE = 1e100
"""The bound on the absolute value of any input, so that squares and products stay finite."""


def as_name(name: object, kind: str) -> str:
    """Return `name` if it is a non-empty printable string. `kind` is the type of its owner."""
    if not (isinstance(name, str) and name and name.isprintable()):
        raise ModelError(f"a {kind} name must be a non-empty printable string, not {name!r}")
    return name


def as_number(value: Any, label: str) -> float:
    """Convert a real number, or an array or histogram with one entry, to a finite float."""
    if type(value) is not float and type(value) is not int:
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        elif is_histogram(value) and len(bins := as_bins(value, label)) == 1:
            value = bins.item()
        if isinstance(value, bool) or not isinstance(value, Real):
            raise ModelError(f"{label} must be a number, not {value!r:.60}")
    if not abs(value) < MAX_MAGNITUDE:
        raise ModelError(f"{label} must be finite, not {value!s:.60}")
    return float(value)


def as_positive(value: Any, label: str) -> float:
    """Convert `value` to a finite float > 0."""
    number = as_number(value, label)
    if number <= 0:
        raise ModelError(f"{label} must be positive, not {number:g}")
    return number


def as_non_negative(value: Any, label: str) -> float:
    """Convert `value` to a finite float >= 0."""
    number = as_number(value, label)
    if number < 0:
        raise ModelError(f"{label} must not be negative, but is {number:g}")
    return number


def as_bins(values: BinValues, label: str) -> Floats:
    """Copy `values` to a finite, read-only 1-D array. A histogram's flow bins are omitted."""
    is_list = type(values) is list
    if not is_list and is_histogram(values):
        check_histogram_kind(values, label)
        values = np.ravel(values.values())
    try:
        array = np.array(values, ndmin=1)
        if array.dtype.kind not in "fiuO" or (not is_list and np.ma.is_masked(values)):
            raise TypeError
        bins: Floats = array.astype(np.float64, copy=False)
    except TypeError, ValueError, OverflowError:
        raise ModelError(f"{label} must be numbers, one per bin, not {values!r:.60}") from None
    if bins.ndim != 1 or not bins.size:
        raise ModelError(f"{label} must be a flat list of numbers, not of shape {bins.shape}")
    # For a few bins, a loop is several times faster than a NumPy reduction.
    magnitude = sum(map(abs, bins.tolist())) if bins.size < 50 else np.abs(bins).max()
    if not magnitude < MAX_MAGNITUDE:
        index = int(np.argmax(np.nan_to_num(np.abs(bins), nan=math.inf)))
        raise ModelError(f"{label} must be finite, but bin {index} is {bins[index]}")
    bins.setflags(write=False)
    return bins


def as_counts(values: BinValues, label: str) -> Floats:
    """Convert `values` as `as_bins` does, and require that none is negative."""
    bins = as_bins(values, label)
    if min(bins.tolist()) < 0:
        index = int(np.argmin(bins))
        raise ModelError(f"{label} must not be negative, but bin {index} is {bins[index]:g}")
    return bins


def as_errors(values: BinValues, label: str) -> Floats:
    """Convert `values` to absolute errors. A histogram gives the square roots of its variances."""
    if is_histogram(values):
        check_histogram_kind(values, label)
        variances = values.variances()
        if variances is None:
            raise ModelError(f"{label}: the histogram stores no variances")
        values = np.sqrt(np.ravel(variances))
    return as_counts(values, label)


def is_histogram(values: Any) -> bool:
    """Return whether `values` has the `axes` and `variances` of a UHI histogram."""
    return hasattr(values, "variances") and hasattr(values, "axes")


def check_histogram_kind(histogram: Any, label: str) -> None:
    """Raise ModelError if `histogram` is a profile histogram."""
    if getattr(histogram, "kind", "COUNT") == "MEAN":
        raise ModelError(f"{label}: a profile histogram (kind 'MEAN') holds means, not counts")


def check_cl(cl: float) -> None:
    """Raise ModelError unless 0 < `cl` < 1."""
    if not isinstance(cl, float | Real):
        raise ModelError(f"cl must be a number between 0 and 1, not {cl!r:.60}")
    if not 0 < cl < 1:
        hint = f"; did you mean {cl / 100:g}?" if 1 < cl < 100 else f", not {cl}"
        raise ModelError(f"cl must lie between 0 and 1{hint}")


def check_count(label: str, count: object, minimum: int, maximum: int) -> None:
    """Raise ModelError unless `count` is an integer from `minimum` to `maximum`."""
    if type(count) is bool or not (
        isinstance(count, Integral) and minimum <= int(count) <= maximum
    ):
        kind = "an int" if isinstance(count, float) else "an integer"
        raise ModelError(
            f"{label!r} must be {kind} from {minimum:,} to {maximum:,}, not {count!r:.60}"
        )
