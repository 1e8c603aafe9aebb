"""Results of studies over many data sets: coverage and expected limits."""

from dataclasses import dataclass
from typing import Any

from hepmodels.results.base import Result
from hepmodels.results.comparison import Quantity
from hepmodels.results.export import ExportMixin, transpose_columns
from hepmodels.results.inference import Band
from hepmodels.utils.tables import (
    Cell,
    Estimate,
    Number,
    Range,
    Table,
    format_percent,
)
from hepmodels.utils.typing import Floats


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Coverage(Result, ExportMixin):
    """The coverage of a method at several true values, returned by `coverage`.

    Attributes
    ----------
    question
        The quantity whose coverage was computed, such as "limit" or "interval".
    poi
        The name of the parameter of interest.
    cl
        The nominal level.
    values
        The true values of `poi`.
    coverage
        For each true value, the probability that the result does not exclude it.
    errors
        The Monte Carlo errors or, without toys, the probability that the enumeration omits.
    unanswered
        The probability that the method raises an error, which counts as not covering.
    toys
        The number of simulated experiments; 0 if the outcomes were enumerated.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> result = hm.coverage(hm.Counting(observed=3, background=3), "profile", [2, 5])
    >>> result.coverage.round(3).tolist()
    [0.96, 0.958]
    """

    question: Quantity
    poi: str
    cl: float
    values: Floats
    coverage: Floats
    errors: Floats
    unanswered: Floats
    toys: int

    def records(self) -> list[dict[str, Any]]:
        """Return one dict per true value, with "coverage", "error" and "unanswered"."""
        columns = {"value": self.values, "coverage": self.coverage, "error": self.errors}
        return transpose_columns(columns | {"unanswered": self.unanswered})

    def build_body_tables(self) -> list[Table]:
        """Build the table of the coverage at each true value."""
        sampling = f"{self.toys} toys" if self.toys else "by enumeration"
        level = format_percent(self.cl)
        title = f"Coverage of the {level} {self.question} ({self.method}; {sampling})"
        rows: list[list[Cell]] = [
            [Number(value), Estimate(coverage, error if self.toys else 0.0)]
            for value, coverage, error in zip(self.values, self.coverage, self.errors, strict=True)
        ]
        return [Table(title, [f"true {self.poi}", "coverage"], rows).truncate_rows(60)]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Sensitivity(Result):
    """The distribution of the upper limit under background only, returned by `sensitivity`.

    Attributes
    ----------
    poi
        The name of the parameter of interest.
    cl
        The confidence or credibility level of the limits.
    mean
        The mean upper limit.
    expected
        The quantiles of the limit, keyed by sigma from -2 to 2.
    toys
        The number of simulated experiments; 0 if the outcomes were enumerated.
    mean_error, median_error
        The Monte Carlo errors of `mean` and `median` from the finite number of `toys`.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> result = hm.sensitivity(hm.Counting(observed=3, background=3))
    >>> round(result.mean, 2), round(result.median, 2)
    (5.57, 5.4)
    """

    poi: str
    cl: float
    mean: float
    expected: Band
    toys: int = 0
    mean_error: float = 0.0
    median_error: float = 0.0

    @property
    def median(self) -> float:
        """The median upper limit, `expected[0]`."""
        return self.expected[0]

    def build_body_tables(self) -> list[Table]:
        """Build the table of the mean, the median and the 1 sigma band."""
        rows: list[list[Cell]] = [
            ["mean", Estimate(self.mean, self.mean_error)],
            ["median", Estimate(self.median, self.median_error)],
            [t"+-1 sigma", Range(Number(self.expected[-1]), Number(self.expected[1]))],
            ["from", f"{self.toys} toys" if self.toys else "a sum over all outcomes"],
        ]
        level = format_percent(self.cl)
        title = f"{level} upper limit on {self.poi} without signal ({self.method})"
        return [Table(title, rows=rows)]
