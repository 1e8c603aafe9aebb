"""Export of results to Markdown, LaTeX and pandas, with user-defined names escaped."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hepmodels.utils.tables import Table, TableReprMixin


class ExportMixin(TableReprMixin):
    """Adds export to pandas, Markdown and LaTeX to a result."""

    def records(self) -> list[dict[str, Any]]:
        """Return the rows of `to_pandas` as dicts, with numbers at full precision."""
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """Convert the result to a data frame. This requires pandas.

        Returns
        -------
        pandas.DataFrame
            One row per dict of `records`, with numbers at full precision.
        """
        import pandas as pd

        return pd.DataFrame(self.records())

    def to_markdown(self) -> str:
        """Convert the printed tables to Markdown.

        Returns
        -------
        str
            Pipe tables with bold titles. Notes become a list.
        """
        return "\n\n".join(map(Table.to_markdown, self.to_tables())) + "\n"

    def to_latex(self) -> str:
        """Convert the printed tables to LaTeX.

        Returns
        -------
        str
            `tabular` environments that need no package. Titles and notes become comments.
        """
        return "\n\n".join(map(Table.to_latex, self.to_tables())) + "\n"


def get_band_column_name(sigma: int) -> str:
    """Return the column name of a band quantile: "expected_-2" ... "expected" ... "expected_+2"."""
    return f"expected_{sigma:+}" if sigma else "expected"


def build_band_columns(band: Mapping[int, Any] | None) -> dict[str, Any]:
    """Key the quantiles of `band` by their column names."""
    return {get_band_column_name(sigma): quantile for sigma, quantile in (band or {}).items()}


def transpose_columns(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Transpose `columns` into one dict per row, with Python scalars as values."""
    lists = [np.asarray(column).tolist() for column in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]
