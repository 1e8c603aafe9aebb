"""Histograms in ROOT files, and in the CSV tables that Combine reads."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hepmodels.errors import (
    FileError,
    MissingExtraError,
    ModelError,
    build_name_error,
    error_context,
)
from hepmodels.formats.csv_tables import normalize_column_name, parse_csv_table
from hepmodels.formats.file_io import read_text
from hepmodels.formats.input_tracking import record_input
from hepmodels.model.axes import Axes, Axis, find_permutation, permute_bins, read_axes
from hepmodels.utils.typing import Floats
from hepmodels.utils.validation import as_bins, as_counts, as_errors


class Histogram(NamedTuple):
    """Bin contents and their errors, without the flow bins."""

    values: Floats
    errors: Floats
    axes: Axes = ()

    def align_bins(self, axes: Axes) -> Histogram:
        """Return the histogram in the bin order of `axes`, which must match `self.axes`."""
        order = find_permutation(self.axes, axes)
        return Histogram(permute_bins(self.values, order), permute_bins(self.errors, order), axes)

    def to_uhi(self) -> _UhiAdapter:
        return _UhiAdapter(self, self.axes)


@dataclass(frozen=True)
class _UhiAdapter:
    """The part of the UHI protocol that declarations read."""

    histogram: Histogram
    axes: Axes

    def values(self) -> Floats:
        return self.histogram.values

    def variances(self) -> Floats:
        return self.histogram.errors**2


class HistogramFiles(ExitStack):
    """The histogram files that one model file references, each opened once.

    A relative path is resolved against `base_directory`, and then against the current directory.
    """

    def __init__(self, base_directory: Path) -> None:
        super().__init__()
        self._base_directory = base_directory
        self._open_files: dict[str, _RootFile | _CsvFile] = {}

    def has_histogram(self, file: str, name: str) -> bool:
        with error_context(file):
            return name in self._open_file(file)

    def read_histogram(self, file: str, name: str) -> Histogram:
        with error_context(file):
            source = self._open_file(file)
            if name not in source:
                raise build_name_error("histogram", name, source.list_names())
            with error_context(f"histogram {name!r}"):
                return source.read_histogram(name)

    def _open_file(self, file: str) -> _RootFile | _CsvFile:
        if file not in self._open_files:
            try:
                path = next(p for p in (self._base_directory / file, Path(file)) if p.is_file())
            except StopIteration, OSError:
                raise FileError(f"no such file in {str(self._base_directory)!r}") from None
            record_input(path)
            is_csv = path.suffix.lower() == ".csv"
            self._open_files[file] = _CsvFile(path) if is_csv else _RootFile(path, self)
        return self._open_files[file]


class _RootFile:
    def __init__(self, path: Path, exit_stack: ExitStack) -> None:
        try:
            import uproot
        except ImportError:
            raise MissingExtraError(
                "ROOT files need uproot: pip install 'hepmodels[root]'"
            ) from None
        try:
            # Given a name instead of an open file, uproot would also follow URLs.
            self._directory = uproot.open(exit_stack.enter_context(path.open("rb")))
            self._class_names: dict[str, str] = self._directory.classnames(cycle=False)
        except Exception as error:  # uproot raises many exception types on a corrupted file.
            raise FileError(f"cannot be read as a ROOT file: {_get_first_line(error)}") from None

    def list_names(self) -> list[str]:
        return list(self._class_names)

    def __contains__(self, name: str) -> bool:
        return name.strip("/").partition(":")[0] in self._class_names

    def read_histogram(self, name: str) -> Histogram:
        key = name.strip("/").partition(":")[0]
        if ":" in name or not self._class_names[key].startswith(("TH1", "TH2", "TH3")):
            raise ModelError(f"a {self._class_names[key]} is not supported, only plain histograms")
        try:
            histogram: Any = self._directory[key]
        except Exception as error:
            raise FileError(f"cannot be read: {_get_first_line(error)}") from None
        values = as_bins(histogram, "the contents")
        is_weighted = len(histogram.member("fSumw2"))
        errors = as_errors(histogram, "the errors") if is_weighted else np.sqrt(np.abs(values))
        return Histogram(values, errors, read_axes(histogram))


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class _CsvFile:
    """A CSV file with label columns, then the bin, the sum of weights and of squared weights.

    A histogram's name is its labels joined by ":". A last label "nominal" may be omitted, and
    the name may end in the two value columns, as in "bin1:signal:nominal,sum_w:sum_ww".
    """

    def __init__(self, path: Path) -> None:
        table = parse_csv_table(
            read_text(path),
            lambda columns: sum(map(bool, columns)) >= 4,
            "labels, the bin, the sum of weights and the sum of squared weights",
            lambda columns: columns[-3:],
        )
        *labels, bin_column, sum_column, squares_column = table.columns
        self._value_columns = f"{sum_column}:{squares_column}"
        self._bins_by_name: dict[str, dict[float, tuple[float, float]]] = {}
        for row, numbers in zip(table.rows, table.parse_numbers(), strict=True):
            if len(row.cells) < len(table.columns):
                raise ModelError(f"line {row.line_number} has an empty cell")
            bins = self._bins_by_name.setdefault(":".join(row.cells[label] for label in labels), {})
            if numbers[bin_column] in bins:
                raise ModelError(f"line {row.line_number}: the bin is given twice")
            bins[numbers[bin_column]] = numbers[sum_column], numbers[squares_column]

    def list_names(self) -> list[str]:
        return list(self._bins_by_name)

    def _resolve_name(self, name: str) -> str:
        labels = name.partition(",")[0]
        return labels if labels in self._bins_by_name else f"{labels}:nominal"

    def __contains__(self, name: str) -> bool:
        return self._resolve_name(name) in self._bins_by_name

    def read_histogram(self, name: str) -> Histogram:
        if normalize_column_name(name.partition(",")[2]) not in ("", self._value_columns):
            raise ModelError(f"only the last two columns can be chosen, {self._value_columns}")
        bins = dict(sorted(self._bins_by_name[self._resolve_name(name)].items()))
        values, squares = zip(*bins.values(), strict=True)
        axis = Axis(categories=tuple(f"{index:.12g}" for index in bins), is_index=True)
        return Histogram(
            as_bins(values, "the contents"), np.sqrt(as_counts(squares, "the squares")), (axis,)
        )
