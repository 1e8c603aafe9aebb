"""Samples, and the channels in which their sum is compared with the observed counts."""

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, replace
from typing import Any

import numpy as np

from hepmodels.errors import ModelError, error_context
from hepmodels.model.axes import (
    Axes,
    align_arrays,
    fill_axis_names,
    find_permutation,
    permute_bins,
    read_axes,
)
from hepmodels.model.formulas import Density, Expression, Formula
from hepmodels.model.modifiers import (
    AdditiveStatError,
    HistoSys,
    Lumi,
    Modifier,
    NormFactor,
    NormSys,
    PerBin,
    ShapeFactor,
    ShapeSys,
    StatError,
    Values,
)
from hepmodels.model.record import Record
from hepmodels.model.subclasses import convert_to_builtin
from hepmodels.utils.typing import BinValues, Floats
from hepmodels.utils.validation import as_bins, as_counts, as_name, as_non_negative

MODIFIER_TYPES = frozenset(
    {
        NormFactor,
        Lumi,
        NormSys,
        HistoSys,
        ShapeFactor,
        ShapeSys,
        StatError,
        AdditiveStatError,
        Formula,
        Density,
    }
)


def as_typed_tuple[Item](item_type: type[Item], items: Any, label: str) -> tuple[Item, ...]:
    """Convert an iterable or a single item to a tuple of instances of `item_type`."""
    is_iterable = hasattr(items, "__iter__") and not isinstance(items, str)
    result = tuple(items) if is_iterable else (items,)
    for item in result:
        if not isinstance(item, item_type):
            raise ModelError(f"{label} must be {item_type.__name__} objects, not {item!r:.60}")
    return result


def convert_to_builtins[Item](
    item_type: type[Item], builtin_types: frozenset[type], items: Any, label: str
) -> tuple[Item, ...]:
    """Apply `as_typed_tuple`, and convert each instance of a subclass to its built-in type."""
    if type(items) in (list, tuple) and builtin_types.issuperset(map(type, items)):
        return tuple(items)
    validated = as_typed_tuple(item_type, items, label)
    with error_context(label):
        return tuple(convert_to_builtin(item, builtin_types) for item in validated)


def find_duplicate[Key](keys: Sequence[Key]) -> Key | None:
    return Counter(keys).most_common(1)[0][0] if len(set(keys)) < len(keys) else None


class _BinnedRecord(Record):
    """A record with an init-only `axes` argument, which `replace` preserves and `==` ignores."""

    axes: Axes = ()


@dataclass(frozen=True, eq=False)
class Sample(_BinnedRecord):
    """One process in a channel: its nominal yields and the modifiers that act on them.

    Parameters
    ----------
    name
        The name, which must be unique within the channel.
    yields
        The nominal yield of each bin: a number, an array-like or a UHI histogram. A single yield
        is broadcast to all bins if a `Density` or a `Formula` defines the shape.
    modifiers
        The modifiers, such as `NormFactor` and `HistoSys`. By default there are none.
    clip
        Whether yields that are below `floor` after the `HistoSys` shifts are set to `floor`. The
        default is False.
    floor
        The lowest yield of a bin, before any factor. It requires `clip`. The default is 0.
    renormalize
        Whether the clipped yields are rescaled to the sum of `yields`, as in Combine without
        autoMCStats. It requires `clip`, and that no `HistoSys` changes that sum. The default is
        False.
    axes
        The `axes` of a `Channel`, which define the bin order. The default is the axes of `yields`
        if that is a histogram.

    Raises
    ------
    ModelError
        If `yields` is not a flat sequence of finite numbers, a modifier is duplicated, or a
        requirement of `floor` or `renormalize` is not met.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [2, 5.5], [hm.NormFactor("mu")])
    >>> signal.expected({"mu": 2}, "SR").tolist()
    [4.0, 11.0]
    >>> hm.Sample("top", [-2, 4, 4], clip=True, renormalize=True).expected({}, "SR").tolist()
    [0.0, 3.0, 3.0]
    """

    name: str
    yields: BinValues
    modifiers: Sequence[Modifier] = ()
    _: KW_ONLY
    clip: bool = False
    floor: float = 0.0
    renormalize: bool = False
    axes: InitVar[Axes] = ()

    def __post_init__(self, axes: Axes) -> None:
        location = f"sample {as_name(self.name, 'sample')!r}"
        modifiers = convert_to_builtins(
            Modifier, MODIFIER_TYPES, self.modifiers, f"{location}: 'modifiers'"
        )
        yields = as_bins(self.yields, f"{location}: 'yields'")
        source = self.yields
        if len(yields) == 1 and (
            bin_counts := [mod.bin_count for mod in modifiers if isinstance(mod, Expression)]
        ):
            source = yields = as_bins(yields.repeat(max(bin_counts)), location)
        self.__dict__.update(yields=yields, modifiers=modifiers)
        if axes or read_axes(source):
            with error_context(location):
                self._set_fields(**align_arrays({"yields": yields}, {"yields": source}, axes))
        if len(modifiers) > 1:
            keys = [
                mod if isinstance(mod, Expression) else (type(mod), mod.name) for mod in modifiers
            ]
            if duplicate := find_duplicate(keys):
                raise ModelError(
                    f"{location}, {modifiers[keys.index(duplicate)].location}: given twice"
                )
        if self.floor != 0 or self.renormalize:
            with error_context(location):
                self._set_fields(floor=as_non_negative(self.floor, "'floor'"))
                self._validate_clipping()

    def _validate_clipping(self) -> None:
        if not self.clip:
            raise ModelError("'floor' and 'renormalize' require clip=True")
        if not self.renormalize:
            return
        if not (total := np.sum(self.yields)) > 0:
            raise ModelError(f"'renormalize' requires yields with a positive sum, not {total:g}")
        for morph in (modifier for modifier in self.modifiers if isinstance(modifier, HistoSys)):
            for varied in (morph.up, morph.down):
                if abs(np.sum(varied) - total) > 1e-9 * np.abs(varied).sum():
                    raise ModelError(
                        f"{morph.location} changes the sum of the yields from {total:.10g} to "
                        f"{np.sum(varied):.10g}, which 'renormalize' would undo; scale it to the "
                        "nominal sum, and add a NormSys of the same name"
                    )

    def to_tuple(self) -> tuple[Any, ...]:
        """Return the fields by value, for comparisons and digests.

        Returns
        -------
        tuple
            Omits `floor` and `renormalize` at their defaults, so that stored digests stay valid.
        """
        return super().to_tuple()[: None if self.floor or self.renormalize else -2]

    def align_bins(self, axes: Axes) -> Sample:
        """Reorder the bins to match `axes`.

        Parameters
        ----------
        axes
            The `axes` of a `Channel`. Modifier arrays without axes are permuted like `yields`.

        Returns
        -------
        Sample
            The reordered sample.

        Raises
        ------
        ModelError
            If a histogram differs from `axes` in more than its bin order.
        """
        with error_context("'yields'"):
            permutation = find_permutation(self.axes, axes)
        modifiers = list(self.modifiers)
        for index, modifier in enumerate(self.modifiers):
            with error_context(modifier.location):
                order = find_permutation(modifier.axes, axes) if modifier.axes else permutation
                if order is not None:
                    modifiers[index] = modifier.reorder_bins(order, axes)
        if permutation is not None:
            yields = permute_bins(self.yields, permutation)
            return replace(self, yields=yields, modifiers=modifiers, axes=axes)
        is_unchanged = all(map(operator.is_, modifiers, self.modifiers, strict=True))
        return self if is_unchanged else replace(self, modifiers=modifiers)

    def expected(self, values: Values, channel: str) -> Floats:
        """Compute the yields at the given parameter values.

        Parameters
        ----------
        values
            The value of each parameter by name, as `Model.point` returns them.
        channel
            The channel name, which is part of the default names of MC-statistics parameters.

        Returns
        -------
        numpy.ndarray
            The yield of each bin, without `AdditiveStatError` terms.
        """
        nominal: Floats = self.yields
        template = nominal + sum(
            modifier.shift(values, nominal)
            for modifier in self.modifiers
            if isinstance(modifier, HistoSys)
        )
        if self.clip:
            template = np.maximum(template, self.floor)
        if self.renormalize:
            template *= nominal.sum() / template.sum()
        return template * self.factor(values, channel, per_bin=True)

    def factor(self, values: Values, channel: str, *, per_bin: bool) -> Floats:
        """Compute the product of the multiplicative modifiers.

        Parameters
        ----------
        values, channel
            As for `expected`.
        per_bin
            Whether to include the modifiers that have one parameter per bin.

        Returns
        -------
        numpy.ndarray
            The factor of each bin.
        """
        product = np.ones(len(self.yields))
        for modifier in self.modifiers:
            if per_bin or not isinstance(modifier, PerBin):
                product *= modifier.compute_factor(values, channel, len(product))
        return product


_SAMPLE_TYPES = frozenset({Sample})


@dataclass(frozen=True, eq=False)
class Channel(_BinnedRecord):
    """A region of an analysis: the observed counts and the samples that model them.

    Parameters
    ----------
    name
        The name, which must be unique within the model.
    observed
        The count of each bin: a number, an array-like or a UHI histogram. Counts need not be
        integers.
    samples
        One or more samples, each with as many bins as `observed`.
    axes
        One `Axis` for each histogram dimension. All histograms are reordered to match. The default
        is the axes of the channel's first histogram, or () if there is none.

    Raises
    ------
    ModelError
        If a count is negative, the binnings differ, or `samples` is empty or has a duplicate name.

    Examples
    --------
    >>> import hepmodels as hm
    >>> samples = [hm.Sample("signal", [2, 5], [hm.NormFactor("mu")]), hm.Sample("top", [28, 12])]
    >>> hm.Channel("SR", observed=[31, 17], samples=samples).expected({"mu": 1}).tolist()
    [30.0, 17.0]
    """

    name: str
    observed: BinValues
    samples: Sequence[Sample]
    _: KW_ONLY
    axes: InitVar[Axes] = ()

    def __post_init__(self, axes: Axes) -> None:
        source = self.observed
        with error_context(f"channel {as_name(self.name, 'channel')!r}"):
            self.__dict__.update(
                observed=as_counts(source, "'observed'"),
                samples=convert_to_builtins(Sample, _SAMPLE_TYPES, self.samples, "'samples'"),
            )
            if not self.samples:
                raise ModelError("needs at least one sample")
            if duplicate := find_duplicate([sample.name for sample in self.samples]):
                raise ModelError(f"sample {duplicate!r}: given twice")
            for sample in self.samples:
                with error_context(f"sample {sample.name!r}"):
                    self._check_bins(sample)
            sample_axes = self._list_sample_axes()
            if axes or (axes := read_axes(source) or (sample_axes[0] if sample_axes else ())):
                aligned = align_arrays({"observed": self.observed}, {"observed": source}, axes)
                axes = fill_axis_names(axes, sample_axes)
                self._set_fields(observed=aligned["observed"], axes=axes)
                self._set_fields(samples=tuple(map(self._align_sample, self.samples)))

    def _list_sample_axes(self) -> list[Axes]:
        """List the axes of the histograms among the yields, and then among the modifiers."""
        return [sample.axes for sample in self.samples if sample.axes] + [
            modifier.axes
            for sample in self.samples
            for modifier in sample.modifiers
            if modifier.axes
        ]

    def _align_sample(self, sample: Sample) -> Sample:
        with error_context(f"sample {sample.name!r}"):
            return sample.align_bins(self.axes)

    @property
    def bin_count(self) -> int:
        """The number of bins."""
        return len(self.observed)

    def _check_bins(self, sample: Sample) -> None:
        bin_count = self.bin_count
        if len(sample.yields) != bin_count:
            raise ModelError(f"'yields' has {len(sample.yields)} bins, 'observed' has {bin_count}")
        if not sample.__dict__.get("_checked"):  # The models of a grid share most samples.
            for modifier in sample.modifiers:
                modifier.check_bins(bin_count)
            sample._set_fields(_checked=True)

    def align_bins(self, axes: Axes) -> Channel:
        """Reorder the bins of all arrays, including those without axes, to match `axes`.

        Parameters
        ----------
        axes
            The `axes` of another `Channel`.

        Returns
        -------
        Channel
            The reordered channel.

        Raises
        ------
        ModelError
            If the channel's axes differ from `axes` in more than their bin order.
        """
        observed = permute_bins(self.observed, find_permutation(self.axes, axes))
        samples = [replace(sample, axes=self.axes) for sample in self.samples]
        return Channel(self.name, observed, samples, axes=axes)

    def with_observed(self, observed: BinValues) -> Channel:
        """Return a copy with other observed counts.

        Parameters
        ----------
        observed
            The count of each bin. A histogram is reordered to match `axes`.

        Returns
        -------
        Channel
            The copy, which shares the samples.

        Raises
        ------
        ModelError
            If a count is negative, or the binning differs from the channel's.
        """
        counts = as_counts(observed, f"channel {self.name!r}: 'observed'")
        if len(counts) != self.bin_count:
            raise ModelError(
                f"channel {self.name!r}: 'observed' has {len(counts)} bins, "
                f"the channel has {self.bin_count}"
            )
        result = object.__new__(Channel)  # Skip validation: the samples are unchanged.
        result._set_fields(name=self.name, observed=counts, samples=self.samples, axes=self.axes)
        if read_axes(observed):
            with error_context(f"channel {self.name!r}"):
                result._set_fields(
                    **align_arrays({"observed": counts}, {"observed": observed}, self.axes)
                )
        return result

    def expected(self, values: Values) -> Floats:
        """Compute the total yields at the given parameter values.

        Parameters
        ----------
        values
            The value of each parameter by name, as `Model.point` returns them.

        Returns
        -------
        numpy.ndarray
            The sum over the samples in each bin, including `AdditiveStatError` terms.
        """
        total = np.zeros(self.bin_count)
        variances: dict[tuple[str, ...], Floats] = {}
        for sample in self.samples:
            total += sample.expected(values, self.name)
            for modifier in sample.modifiers:
                if isinstance(modifier, AdditiveStatError):
                    names = tuple(modifier.get_parameter_names(self.name, self.bin_count))
                    error = modifier.errors * sample.factor(values, self.name, per_bin=False)
                    variances[names] = variances.get(names, 0.0) + error**2
        for names, variance in variances.items():
            total += np.sqrt(variance) * [values[name] for name in names]
        return total
