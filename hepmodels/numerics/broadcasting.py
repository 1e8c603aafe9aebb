"""Validation of array arguments, and helpers that broadcast scalar algorithms."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hepmodels.errors import ModelError

Array = NDArray[Any]

MAX_MAGNITUDE = 1e15  # Much above this, floats cannot represent consecutive integers.
MIN_POSITIVE = 1e-30  # For a scale that must not be 0.
INTEGER_TOLERANCE = 1e-6
_BATCH_SIZE = 256


def validate_range(name: str, value: ArrayLike, low: float, high: float) -> Array:
    """Convert `value` to floats in [low, high]. An error names the first invalid entry."""
    if np.ma.is_masked(value):
        raise ModelError(f"{name} has masked entries; pass only the valid ones")
    try:
        array = np.asarray(value, dtype=float)
    except TypeError, ValueError:
        raise ModelError(f"{name} must be a number or an array of numbers") from None
    is_valid = (array >= low) & (array <= high)
    if not is_valid.all():
        index = tuple(np.argwhere(~is_valid)[0].tolist())
        label = f"{name}{list(index)}" if index else name
        raise ModelError(f"{label} is {array[index]:g}; it must lie between {low:g} and {high:g}")
    return array


def validate_real(name: str, value: ArrayLike) -> Array:
    return validate_range(name, value, -MAX_MAGNITUDE, MAX_MAGNITUDE)


def validate_nonnegative(name: str, value: ArrayLike) -> Array:
    return validate_range(name, value, 0, MAX_MAGNITUDE)


def validate_positive(name: str, value: ArrayLike) -> Array:
    return validate_range(name, value, MIN_POSITIVE, MAX_MAGNITUDE)


def validate_counts(name: str, value: ArrayLike) -> Array:
    """Validate counts, rounding those within 1e-6 of an integer because files store 0 as 1e-8."""
    array = validate_nonnegative(name, value)
    nearest = np.rint(array)
    return np.where(np.abs(array - nearest) <= INTEGER_TOLERANCE, nearest, array)


def broadcast_arguments(*arrays: Array) -> tuple[Array, ...]:
    if not any(array.ndim for array in arrays):
        return arrays
    try:
        return np.broadcast_arrays(*arrays)
    except ValueError:
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise ModelError(f"the shapes {shapes} do not broadcast together") from None


def unwrap_scalar(array: Array) -> Array:
    """Convert a 0-dimensional array to a NumPy scalar, as a ufunc does."""
    return np.asarray(array)[()]


def apply_elementwise(function: Callable[..., float], *arrays: Array) -> Array:
    """Broadcast a function of floats, calling it once for each distinct set of arguments."""
    if not any(array.ndim for array in arrays):
        return unwrap_scalar(np.array(function(*map(float, arrays)), dtype=float))
    return apply_in_batches(
        lambda *batch: map(function, *(column.tolist() for column in batch), strict=True), *arrays
    )


def apply_in_batches(function: Callable[..., Iterable[float]], *arrays: Array) -> Array:
    """Broadcast a function of equal-length vectors, passing each distinct set of arguments once.

    The vectors have at most `_BATCH_SIZE` entries, so `function` can allocate an extra axis.
    """
    arrays = broadcast_arguments(*arrays)
    rows = list(zip(*(array.ravel().tolist() for array in arrays), strict=True))
    results: dict[tuple[float, ...], float] = {}
    for batch in batched(dict.fromkeys(rows), _BATCH_SIZE, strict=False):
        results.update(zip(batch, function(*np.array(batch).T), strict=True))
    return unwrap_scalar(
        np.array([results[row] for row in rows], dtype=float).reshape(arrays[0].shape)
    )


@dataclass(frozen=True)
class Interval:
    """The endpoints of one interval, or of an array of intervals.

    Attributes
    ----------
    lower, upper : float or ndarray
        The lower and upper endpoints.

    Examples
    --------
    >>> import hepmodels as hm
    >>> interval = hm.onebin.Interval(1.0, 2.5)
    >>> print(interval, interval.empty)
    [1, 2.5] False
    """

    lower: Array
    upper: Array

    @property
    def empty(self) -> Array:
        """Whether the interval is empty (`upper` < `lower`), for each entry."""
        return self.upper < self.lower

    def __str__(self) -> str:
        if np.ndim(self.lower):
            return repr(self)
        return "empty" if self.empty else f"[{self.lower:.4g}, {self.upper:.4g}]"


COUNT_RTOL = 4 * float(np.finfo(np.float32).eps)
"""The relative rounding error of a count that was rescaled in a single-precision histogram."""
