"""Results of hypothesis tests: significances, CLs and p-value functions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hepmodels.results.base import NamedEntriesMixin, Result
from hepmodels.results.export import ExportMixin, transpose_columns
from hepmodels.results.inference import Band, InferenceResult
from hepmodels.utils.tables import (
    Cell,
    Estimate,
    Number,
    Table,
)
from hepmodels.utils.typing import Floats


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Significance(InferenceResult):
    """The one-sided significance of an excess, returned by `significance`.

    Attributes
    ----------
    z
        The significance, in Gaussian standard deviations.
    pvalue
        The one-sided p-value, Phi(-z).
    null
        The value of `poi` under the null hypothesis.
    error
        The Monte Carlo error of `pvalue`; 0 for a deterministic method.
    poi
        The name of the parameter of interest.
    toys, failed_toys
        The number of toys fitted, and how many of those fits did not converge.
    distribution
        The distribution of the test statistic in the toys or enumerated outcomes, or None.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> result = hm.significance(hm.Counting(observed=9, background=3))
    >>> round(result.z, 2), round(result.pvalue, 4)
    (2.67, 0.0038)
    """

    z: float
    pvalue: float
    null: float = 0.0
    error: float = 0.0

    def build_body_tables(self) -> list[Table]:
        """Build the table of Z and the p-value."""
        rows: list[list[Cell]] = [
            ["Z", Number(self.z)],
            ["p-value", Estimate(self.pvalue, self.error)],
        ]
        return self._build_summary_tables(f"Significance over {self.poi} = {self.null:g}", rows)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Hypotest(InferenceResult):
    """The CLs test of one value of the parameter of interest, returned by `hypotest`.

    Attributes
    ----------
    value
        The tested value of `poi`.
    cls
        CLs, the ratio `clsb` / `clb`. `value` is excluded at the level cl if CLs < 1 - cl.
    clsb, clb
        The tail probability of the observed statistic under `value`, and under background only.
    expected
        The quantiles of `cls` under background only, keyed by sigma from -2 to 2, or None.
    expected_errors
        The Monte Carlo errors of `expected`, or None.
    error
        The Monte Carlo error of `cls`; 0 for a deterministic method.
    poi
        The name of the parameter of interest.
    toys, failed_toys
        The number of toys fitted, and how many of those fits did not converge.
    distribution
        The distribution of the test statistic in the toys or enumerated outcomes, or None.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> result = hm.hypotest(hm.Counting(observed=3, background=3), 5)
    >>> round(result.cls, 3), round(result.clsb, 3), round(result.clb, 3)
    (0.065, 0.042, 0.647)
    """

    value: float
    cls: float
    clsb: float
    clb: float
    expected: Band | None = None
    expected_errors: Band | None = None
    error: float = 0.0

    def build_body_tables(self) -> list[Table]:
        """Build the table of CLs+b, CLb, CLs and the expected band."""
        rows: list[list[Cell]] = [
            ["CLs+b", Number(self.clsb)],
            ["CLb", Number(self.clb)],
            ["CLs", Estimate(self.cls, self.error)],
        ]
        title = f"Test of {self.poi} = {self.value:g}"
        return self._build_summary_tables(title, rows, self.expected, self.expected_errors)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PValueFunction(Result, NamedEntriesMixin[Floats], ExportMixin):
    """One-sided p-values against the parameter of interest, returned by `pvalue_function`.

    Index it by method name. Each curve is the lower-tail probability of the observed data. It
    decreases from 1 to 0, and equals 1 - cl at the upper limit.

    Attributes
    ----------
    poi
        The name of the parameter of interest.
    values
        The tested values of `poi`.
    curves
        By method name, the p-value at each of `values`.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> result = hm.pvalue_function(hm.Counting(observed=9, background=4), [2, 8, 12])
    >>> result["rstar"].round(3).tolist()
    [0.884, 0.197, 0.032]
    """

    poi: str
    values: Floats
    curves: Mapping[str, Floats]
    entry_kind = "curve"

    def _get_entries(self) -> Mapping[str, Floats]:
        return self.curves

    def records(self) -> list[dict[str, Any]]:
        """Return one dict per tested value, with the p-value of each method."""
        return transpose_columns({"value": self.values, **self.curves})

    def build_body_tables(self) -> list[Table]:
        """Build the table of p-values, with one column per method."""
        points = zip(self.values, *self.curves.values(), strict=True)
        rows = [[Number(value) for value in point] for point in points]
        title = f"p-value function of {self.poi}: lower-tail probability of the data"
        return [Table(title, [self.poi, *self.curves], rows).truncate_rows(60)]
