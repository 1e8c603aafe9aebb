"""Results of a scan over a parameter, such as a mass, that is undefined without signal."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hepmodels.results.base import Result
from hepmodels.results.export import ExportMixin, build_band_columns, transpose_columns
from hepmodels.utils.tables import (
    Cell,
    Estimate,
    Number,
    Table,
    format_number,
    format_percent,
    format_toys_row,
)
from hepmodels.utils.typing import Floats

MAX_SCAN_ROWS = 100


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class GlobalSignificance(Result):
    """The largest excess corrected for the look-elsewhere effect, from `global_significance`.

    Attributes
    ----------
    parameter
        The name of the scanned parameter.
    z, pvalue
        The global significance and p-value, from `gross_vitells` or `from_toys` as `method` says.
    error
        The Monte Carlo error of `pvalue`.
    gross_vitells
        The p-value estimated from `upcrossings`, and its error.
    from_toys
        The fraction of toys with a larger excess at any scanned value, and its error.
    upcrossings
        The mean number of times that a toy's local significance crosses 1 sigma upwards.
    at
        The value of `parameter` with the largest excess.
    local_z, local_pvalue
        The local significance and p-value of that excess.
    toys, failed_toys
        The number of toys fitted, and how many of those fits did not converge.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> mass = hm.Parameter("mass", 2, (1, 3))
    >>> peak = hm.Density("gaussian(x, mass, 0.5)", [0.5, 1.5, 2.5, 3.5], [mass])
    >>> signal = hm.Sample("signal", 10, [hm.NormFactor("mu"), peak])
    >>> background = hm.Sample("background", [100, 100, 100])
    >>> model = hm.Model(hm.Channel("SR", [100, 125, 100], [signal, background]))
    >>> result = hm.global_significance(model, "mass", [1, 2, 3], local="asymptotic", toys=100)
    >>> round(result.at, 1), round(result.local_z, 1), round(result.z, 1)
    (2.0, 2.3, 1.9)
    """

    parameter: str
    z: float
    pvalue: float
    error: float
    gross_vitells: tuple[float, float]
    from_toys: tuple[float, float]
    upcrossings: float
    at: float
    local_z: float
    local_pvalue: float
    toys: int
    failed_toys: int

    def build_body_tables(self) -> list[Table]:
        """Build the table of the local and the global significance."""
        toy_pvalue = Estimate(*self.from_toys) if self.from_toys[0] else "no toy has such an excess"
        location = f"{self.parameter} = {format_number(self.at)}"
        rows: list[list[Cell]] = [
            ["local Z", f"{format_number(self.local_z)} at {location}"],
            ["global Z", Number(self.z)],
            ["p-value by Gross-Vitells", Estimate(*self.gross_vitells)],
            ["p-value by toys", toy_pvalue],
            format_toys_row(self.toys, self.failed_toys),
        ]
        return [Table(f"Global significance ({self.method})", rows=rows)]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class MassScan(Result, ExportMixin):
    """Upper limits and local significances against a parameter, returned by `mass_scan`.

    Attributes
    ----------
    poi
        The name of the parameter of interest.
    parameter, values
        The name of the scanned parameter, and the scanned values.
    cl
        The confidence or credibility level of the limits.
    limits, errors
        The upper limits and their Monte Carlo errors. An empty limit is represented by the lower
        bound of `poi`, and a note lists the values where that happens.
    expected
        The background-only quantiles of the limits, keyed by sigma from -2 to 2, or None.
    z, pvalues
        The local significances and p-values.
    methods
        The method of the limit at each value; `method` lists the distinct ones.
    global_significance
        The largest excess, corrected for the look-elsewhere effect.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> mass = hm.Parameter("mass", 2, (1, 3))
    >>> peak = hm.Density("gaussian(x, mass, 0.5)", [0.5, 1.5, 2.5, 3.5], [mass])
    >>> signal = hm.Sample("signal", 10, [hm.NormFactor("mu"), peak])
    >>> background = hm.Sample("background", [100, 100, 100])
    >>> model = hm.Model(hm.Channel("SR", [100, 125, 100], [signal, background]))
    >>> scan = hm.mass_scan(model, "mass", [1, 2, 3], "profile", local="asymptotic", toys=100)
    >>> scan.limits.round(1).tolist()
    [2.9, 5.8, 2.9]
    """

    poi: str
    parameter: str
    cl: float
    values: Floats
    limits: Floats
    errors: Floats
    expected: Mapping[int, Floats] | None
    z: Floats
    pvalues: Floats
    methods: tuple[str, ...]
    global_significance: GlobalSignificance

    def records(self) -> list[dict[str, Any]]:
        """Return one dict per scanned value, with its limits and its local significance."""
        limits = {
            "observed": self.limits,
            "error": self.errors,
            **build_band_columns(self.expected),
        }
        local = {"z": self.z, "pvalue": self.pvalues}
        return transpose_columns({"value": self.values, "method": self.methods, **limits, **local})

    def build_body_tables(self) -> list[Table]:
        """Build the table of the scan, and that of the global significance."""
        columns: list[list[Cell]] = [
            [self.parameter, *map(Number, self.values)],
            ["limit", *map(Estimate, self.limits, self.errors, strict=True)],
            ["local Z", *(Number(z, ".2f") for z in self.z)],
        ]
        if self.expected:
            columns.insert(2, ["expected", *map(Number, self.expected[0])])
        header, *rows = zip(*columns, strict=True)
        title = f"{format_percent(self.cl)} upper limits on {self.poi} ({self.method})"
        table = Table(title, header, rows).truncate_rows(MAX_SCAN_ROWS)
        return [table, *self.global_significance.to_tables()]
