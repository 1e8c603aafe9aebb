"""Histogram axes, and the matching of the bins of one histogram to those of another."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepmodels.errors import ModelError, error_context
from hepmodels.utils.typing import BinValues, Floats
from hepmodels.utils.validation import is_histogram

EDGE_TOLERANCE = 1e-4
"""Edges are equal within this fraction of a bin width, which covers single-precision rounding."""

_ROOT_DEFAULT_NAMES = ("xaxis", "yaxis", "zaxis")

Permutation = NDArray[np.intp]


@dataclass(frozen=True, kw_only=True)
class Axis:
    """One axis of a histogram, without flow bins.

    Attributes
    ----------
    edges, categories
        The bin edges or the category labels. Exactly one of them is non-empty.
    name, label
        The metadata of the histogram axis.
    is_index
        Whether the categories are the bin numbers of a CSV table, which are compared only with
        other bin numbers.
    """

    edges: tuple[float, ...] = ()
    categories: tuple[str, ...] = ()
    name: str = ""
    label: str = ""
    is_index: bool = False

    def __len__(self) -> int:
        return len(self.categories or self.edges[1:])


Axes = tuple[Axis, ...]


def read_axes(values: BinValues) -> Axes:
    """Read the axes of a UHI histogram or the non-numeric indexes of a pandas object, or ()."""
    if not hasattr(values, "axes"):
        return ()
    if is_histogram(values):
        return tuple(map(_read_axis, values.axes))
    return tuple(
        Axis(categories=tuple(map(str, index)), label=str(index.name or ""))
        for index in values.axes
        if hasattr(index, "inferred_type") and index.dtype.kind in "OU"
    )


def _read_axis(axis: Any) -> Axis:
    if isinstance(axis, Axis):
        return axis
    if hasattr(axis, "member"):  # uproot
        name, label = axis.member("fName"), axis.member("fTitle")
    else:
        name, label = getattr(axis, "name", ""), getattr(axis, "label", "")
    name = "" if name in _ROOT_DEFAULT_NAMES else name  # uproot's `to_hist` copies them too.
    name, label, bins = str(name or ""), str(label or ""), list(axis)
    if not axis.traits.discrete:
        edges = [bins[0][0], *(upper for _, upper in bins)]
    elif getattr(axis.traits, "ordered", False):  # An integer axis, which ROOT stores as edges.
        edges = [*bins, bins[-1] + 1]
    else:
        return Axis(categories=tuple(map(str, bins)), name=name, label=label)
    return Axis(edges=tuple(map(float, edges)), name=name, label=label)


def align_arrays(
    arrays: Mapping[str, Floats], sources: Mapping[str, BinValues], axes: Axes
) -> dict[str, Any]:
    """Return `arrays` in a common bin order, with the axes of that order under the key "axes".

    Each array holds the contents of the source with the same key. The order is that of `axes` or,
    if that is empty, of the first source that is a histogram.
    """
    if not isinstance(axes, tuple) or not all(isinstance(axis, Axis) for axis in axes):
        raise ModelError(f"'axes' must be the axes of a Channel, not {axes!r:.60}")
    aligned: dict[str, Any] = {}
    for key, array in arrays.items():
        source_axes = read_axes(sources[key])
        axes = axes or source_axes
        with error_context(repr(key)):
            aligned[key] = permute_bins(array, find_permutation(source_axes, axes))
    bin_count = math.prod(map(len, axes))
    for key, array in arrays.items():
        if axes and len(array) != bin_count:
            raise ModelError(f"{key!r} has {len(array)} bins, the histogram axes have {bin_count}")
    return aligned | {"axes": axes}


def permute_bins(array: Floats, permutation: Permutation | None) -> Floats:
    """Return a read-only permutation of `array`. An array of length 1 is returned unchanged."""
    if permutation is None or len(array) == 1:
        return array
    permuted = array[permutation]
    permuted.setflags(write=False)
    return permuted


def find_permutation(source: Axes, target: Axes) -> Permutation | None:
    """Find the index in `source` of each bin of `target`, or return None if the order is the same.

    Axes are paired by name where both sides have that name, and the rest by position.
    Categories are matched by label. Any other difference, except in a `label`, raises a ModelError.
    """
    if not source or not target or source == target or source[0].is_index != target[0].is_index:
        return None
    if len(source) != len(target):
        raise ModelError(f"the histogram has {len(source)} axes, expected {len(target)}")
    dimensions = _pair_dimensions(source, target)
    indices = np.arange(math.prod(map(len, source))).reshape([len(axis) for axis in source])
    indices = indices.transpose(dimensions)
    for position, (dimension, expected) in enumerate(zip(dimensions, target, strict=True)):
        axis = source[dimension]
        with error_context(f"histogram axis {axis.name or dimension!r}"):
            indices = indices.take(_match_bins(axis, expected), axis=position)
    permutation = indices.ravel()
    return permutation if (np.diff(permutation) < 0).any() else None


def copy_bin_order(axes: Axes, reference: Axes) -> Axes:
    """Return `axes` in the order of `reference` wherever both have the same names or categories."""
    if len(axes) != len(reference):
        return axes
    paired = [axes[dimension] for dimension in _pair_dimensions(axes, reference)]
    return tuple(
        replace(axis, categories=other.categories)
        if sorted(axis.categories) == sorted(other.categories)
        else axis
        for axis, other in zip(paired, reference, strict=True)
    )


def fill_axis_names(axes: Axes, sources: Iterable[Axes]) -> Axes:
    """Name each unnamed axis after the first of `sources` that names it.

    This lets histograms be compared with each other by name even if the first has no names.
    """
    for source in sources:
        if len(source) == len(axes) and source != axes:
            axes = tuple(
                axis if axis.name else replace(axis, name=source[dimension].name)
                for axis, dimension in zip(axes, _pair_dimensions(source, axes), strict=True)
            )
    return axes


def _pair_dimensions(source: Axes, target: Axes) -> list[int]:
    """Find the index in `source` of each axis of `target`: by name, and the rest by position."""
    unpaired = dict(enumerate(axis.name for axis in source))
    by_name = {}
    for position, axis in enumerate(target):
        if axis.name and (matches := [key for key, name in unpaired.items() if name == axis.name]):
            by_name[position] = matches[0]
            del unpaired[matches[0]]
    remaining = iter(unpaired)
    return [by_name[i] if i in by_name else next(remaining) for i in range(len(target))]


def _match_bins(axis: Axis, expected: Axis) -> list[int]:
    """Find the index in `axis` of each bin of `expected`."""
    if axis.name and expected.name and axis.name != expected.name:
        raise ModelError(f"expected the axis {expected.name!r}; rename one if they are the same")
    if bool(axis.categories) != bool(expected.categories):
        actual, required = ("categories", "edges") if axis.categories else ("edges", "categories")
        raise ModelError(f"has {actual}, expected {required}")
    if axis.categories == expected.categories:
        if axis.edges:
            _check_edges(axis.edges, expected.edges)
        return list(range(len(axis)))
    index = {category: position for position, category in enumerate(axis.categories)}
    differences = {
        "missing": sorted(set(expected.categories) - index.keys()),
        "unexpected": sorted(index.keys() - set(expected.categories)),
    }
    if messages := [f"{kind} {labels!r:.200}" for kind, labels in differences.items() if labels]:
        raise ModelError(f"the categories differ: {', '.join(messages)}")
    if not len(index) == len(axis) == len(expected):
        raise ModelError("the categories differ in order, and duplicate labels cannot be matched")
    return [index[category] for category in expected.categories]


def _check_edges(edges: tuple[float, ...], expected: tuple[float, ...]) -> None:
    if len(edges) != len(expected):
        raise ModelError(f"has {len(edges) - 1} bins, expected {len(expected) - 1}")
    widths = np.pad(np.abs(np.diff(expected)), 1, mode="edge")
    tolerance = EDGE_TOLERANCE * np.nan_to_num(np.minimum(widths[:-1], widths[1:]), posinf=0)
    if not (is_equal := np.isclose(edges, expected, rtol=0, atol=tolerance)).all():
        index = int(is_equal.argmin())
        raise ModelError(
            f"the edges differ: edge {index} is {edges[index]:.12g}, "
            f"expected {expected[index]:.12g}"
        )
