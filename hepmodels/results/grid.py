"""The result of one calculation at each point of a grid of models."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from hepmodels.errors import build_name_error
from hepmodels.results.base import Result
from hepmodels.results.comparison import Comparison
from hepmodels.results.export import ExportMixin, build_band_columns
from hepmodels.results.fit import Fit
from hepmodels.utils.tables import (
    Cell,
    Number,
    Table,
    format_count,
)

Scalar = bool | int | float | str | None
MAX_GRID_ROWS = 50
_HIDDEN_COLUMNS = ("notes", "failure", "poi", "toys", "failed_toys", "one_sided", "cl")


@dataclass(frozen=True)
class GridRow:
    """One grid point, with either its `values` from `flatten_result` or a `failure` message."""

    name: str
    labels: Mapping[str, float | str]
    values: Mapping[str, Scalar]
    failure: str = ""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Grid(Result, ExportMixin):
    """A table with one row per grid point, returned by `grid`.

    Index it by column, as in `grid["cls"]` or `grid["mass"]`. As for a data frame, `len` counts the
    rows and iteration yields the column names. `save(grid, "grid.csv")` writes it as CSV.

    Attributes
    ----------
    question
        The calculation that ran at each point, such as "limit" or "hypotest".
    rows
        For each point: its `name`, its `labels`, and either its `values` or a `failure` message.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> models = {f"n={n}": hm.Counting(observed=n, background=3) for n in (2, 5)}
    >>> hm.grid(models, "limit")["observed"].round(2).tolist()
    [4.44, 7.66]
    """

    question: str
    rows: tuple[GridRow, ...]

    @property
    def failed(self) -> tuple[GridRow, ...]:
        """The rows of the points whose calculation failed."""
        return tuple(row for row in self.rows if row.failure)

    def records(self) -> list[dict[str, Scalar]]:
        """Return one dict per point, all with the same keys: name, labels, values and failure."""
        labels = dict.fromkeys(key for row in self.rows for key in row.labels)
        values = dict.fromkeys(key for row in self.rows for key in row.values)
        used = {"name", "failure", *values}
        return [
            {
                "name": row.name,
                **{f"{key}_label" if key in used else key: row.labels.get(key) for key in labels},
                **{key: row.values.get(key) for key in values},
                "failure": row.failure,
            }
            for row in self.rows
        ]

    def __getitem__(self, column: str) -> np.ndarray[Any, Any]:
        """Return one column as an array. In a numeric column, a missing value is NaN.

        Parameters
        ----------
        column
            Name of the column, such as "observed" or "rstar.z".
        """
        records = self.records()
        if column not in records[0]:
            raise build_name_error("column", column, records[0])
        cells = [record[column] for record in records]
        return np.array(cells, object if any(isinstance(cell, str) for cell in cells) else float)

    def __iter__(self) -> Iterator[str]:
        """Iterate over the column names."""
        return iter(self.records()[0])

    def __len__(self) -> int:
        """Return the number of points."""
        return len(self.rows)

    def build_body_tables(self) -> list[Table]:
        """Build the table of points, and that of the failures."""
        records = self.records()
        header = [key for key in records[0] if key.rpartition(".")[2] not in _HIDDEN_COLUMNS]
        rows = [[_build_cell(record[key]) for key in header] for record in records]
        title = f"{self.question} at {format_count(len(self), 'point')}"
        tables = [Table(title, header, rows).truncate_rows(MAX_GRID_ROWS)]
        if failures := [[row.name, row.failure] for row in self.failed]:
            tables.append(
                Table(f"Failed: {len(failures)}", rows=failures).truncate_rows(MAX_GRID_ROWS)
            )
        return tables


def _build_cell(value: Scalar) -> Cell:
    if isinstance(value, float):
        return Number(value)
    if value is None:
        return None
    return Number(value, "d") if type(value) is int else str(value)


def flatten_result(result: Result) -> dict[str, Scalar]:
    """Flatten `result` to one row: its scalars, and its band as "expected_-2" to "expected_+2"."""
    if isinstance(result, Comparison):
        return {
            **{
                f"{name}.{key}": cell
                for name, method_result in result.results.items()
                for key, cell in flatten_result(method_result).items()
            },
            **{f"{name}.notes": f"no result: {error}" for name, error in result.refused.items()},
        }
    cells: dict[str, Scalar] = {"method": result.method}
    if isinstance(result, Fit):
        for name in result.pois:
            cells |= {name: result.values[name], f"{name}_error": result.errors[name]}
            cells |= zip((f"{name}_down", f"{name}_up"), result.minos.get(name, ()), strict=False)
        cells |= {"twice_nll": result.twice_nll, "deviance": result.deviance}
    else:
        for name, value in ((field.name, getattr(result, field.name)) for field in fields(result)):
            if name == "expected":
                cells |= build_band_columns(value)
            elif isinstance(value, int | float | str) or name in ("observed", "lower", "upper"):
                cells[name] = value
    return cells | {"notes": "; ".join(result.notes)}
