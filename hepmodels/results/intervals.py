"""Upper limits, two-sided intervals, and regions of two parameters."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hepmodels.results.base import Result
from hepmodels.results.inference import Band, InferenceResult, Scan
from hepmodels.utils.tables import (
    Cell,
    Estimate,
    Number,
    Range,
    Table,
    format_cell,
    format_count,
    format_percent,
    format_toys_row,
)
from hepmodels.utils.typing import Floats


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Limit(InferenceResult):
    """An upper limit, returned by `upper_limit`.

    Attributes
    ----------
    cl
        The confidence or credibility level.
    observed
        The limit, or None if the method excludes every allowed value (`empty`).
    error
        The Monte Carlo error of `observed`; 0 for a deterministic method.
    expected
        The quantiles of the limit under background only, keyed by sigma from -2 to 2, or None.
        An empty limit is represented by the lower bound of `poi`.
    expected_errors
        The Monte Carlo errors of a band from `Toys`, or None.
    one_sided
        False for the upper endpoint of a two-sided interval.
    scan
        The CLs, p-value, profile likelihood or posterior density curve for plots, or None.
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
    >>> limit = hm.upper_limit(hm.Counting(observed=5, background=3))
    >>> limit.method, round(limit.observed, 2), round(limit.expected[0], 2)
    ('cls-exact', 7.66, 5.4)
    """

    cl: float
    observed: float | None
    error: float = 0.0
    expected: Band | None = None
    expected_errors: Band | None = None
    one_sided: bool = True
    scan: Scan | None = None

    @property
    def empty(self) -> bool:
        """Whether the method excludes every allowed value, so that `observed` is None."""
        return self.observed is None

    @property
    def summary(self) -> str:
        """The limit with its Monte Carlo error as a string, or "empty"."""
        return format_cell(self.to_cell())

    def to_cell(self) -> Cell:
        """Return `summary` as a typed table cell."""
        return "empty" if self.observed is None else Estimate(self.observed, self.error)

    def build_body_tables(self) -> list[Table]:
        """Build the table of the observed limit and the expected band."""
        kind = "one-sided upper limit" if self.one_sided else "upper end of a two-sided interval"
        title = f"{format_percent(self.cl)} {kind} on {self.poi}"
        rows: list[list[Cell]] = [["observed", self.to_cell()]]
        return self._build_summary_tables(title, rows, self.expected, self.expected_errors)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Interval(InferenceResult):
    """A two-sided interval, returned by `interval`.

    Attributes
    ----------
    cl
        The confidence or credibility level.
    lower, upper
        The endpoints. One is infinite if the interval is open; both are None if it is `empty`.
    estimate
        The best fit, or the posterior median.
    lower_error, upper_error
        The Monte Carlo errors of the endpoints; 0 for a deterministic method.
    scan
        The p-value, profile likelihood or posterior density curve for plots, or None.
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
    >>> result = hm.interval(hm.Counting(observed=10, background=3), "fc", 0.9)
    >>> round(result.lower, 2), round(result.upper, 2)
    (2.63, 13.5)
    """

    cl: float
    lower: float | None
    upper: float | None
    estimate: float
    lower_error: float = 0.0
    upper_error: float = 0.0
    scan: Scan | None = None

    @property
    def empty(self) -> bool:
        """Whether the method excludes every allowed value, so that the endpoints are None."""
        return self.upper is None

    @property
    def error(self) -> float:
        """The larger Monte Carlo error of the two endpoints."""
        return max(self.lower_error, self.upper_error)

    @property
    def summary(self) -> str:
        """The string "[lower, upper]" with the Monte Carlo errors, or "empty"."""
        return format_cell(self.to_cell())

    def to_cell(self) -> Cell:
        """Return `summary` as a typed table cell."""
        if self.lower is None or self.upper is None:
            return "empty"
        return Range(Estimate(self.lower, self.lower_error), Estimate(self.upper, self.upper_error))

    def build_body_tables(self) -> list[Table]:
        """Build the table of the interval and the estimate."""
        rows: list[list[Cell]] = [["interval", self.to_cell()], ["estimate", Number(self.estimate)]]
        return self._build_summary_tables(
            f"{format_percent(self.cl)} interval for {self.poi}", rows
        )


def compute_gaussian_radius(level: Any) -> Any:
    """Compute the radius, in sigma, that encloses the probability `level` of a 2-D Gaussian."""
    return np.sqrt(-2 * np.log1p(-np.clip(level, 0, 1 - 1e-15)))


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Region(Result):
    """A confidence or credible region of two parameters, returned by `region`.

    Attributes
    ----------
    pois
        The names of the two parameters.
    cl
        The confidence or credibility level.
    x, y
        The grid values of the first and of the second of `pois`, not necessarily equally spaced.
    level
        `level[i, j]` is the lowest level whose region contains (`x[i]`, `y[j]`).
    estimate
        The best fit, or the posterior mode.
    error
        The Monte Carlo error of `level` along the boundary.
    toys, failed_toys
        The number of toys fitted, and how many of those fits did not converge.
    method, notes, provenance
        The method that ran, caveats to read before quoting the result, and the model, settings
        and version that reproduce it.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [5, 20], [hm.NormFactor("mu")])
    >>> background = hm.Sample("background", [100, 50], [hm.NormFactor("k")])
    >>> model = hm.Model(hm.Channel("SR", [105, 70], [signal, background]))
    >>> region = hm.region(model, "profile", pois=["mu", "k"])
    >>> region.contains(1, 1), region.contains(2, 1)
    (True, False)
    """

    pois: tuple[str, ...]
    cl: float
    x: Floats
    y: Floats
    level: Floats
    estimate: tuple[float, ...]
    error: float = 0.0
    toys: int = 0
    failed_toys: int = 0

    @property
    def contours(self) -> list[Floats]:
        """The boundary, as closed lines of (x, y) rows. A line may follow the edge of the grid."""
        from contourpy import contour_generator

        x, y = np.pad(self.x, 1, mode="edge"), np.pad(self.y, 1, mode="edge")
        radii = np.pad(compute_gaussian_radius(self.level), 1, constant_values=100)
        generator = contour_generator(x, y, radii.T, line_type="Separate")
        return [np.asarray(line) for line in generator.lines(compute_gaussian_radius(self.cl))]

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The (minimum, maximum) of each parameter in the region; {} if the region is empty."""
        if not (lines := self.contours):
            return {}
        coordinates = zip(self.pois, np.vstack(lines).T.tolist(), strict=True)
        return {name: (min(values), max(values)) for name, values in coordinates}

    def contains(self, x: float, y: float) -> bool:
        """Test whether a point lies in the region, interpolating between the grid points.

        Parameters
        ----------
        x, y
            The values of the first and of the second of `pois`.

        Returns
        -------
        bool
            True inside the region or on its boundary; False elsewhere, and outside the grid.
        """
        start = max(int(self.x.searchsorted(x)) - 1, 0)
        rows = slice(start, start + 2)
        radii = [
            np.interp(y, self.y, row, math.inf, math.inf)
            for row in compute_gaussian_radius(self.level[rows])
        ]
        radius = np.interp(x, self.x[rows], radii, math.inf, math.inf)
        return bool(radius <= compute_gaussian_radius(self.cl))

    def build_body_tables(self) -> list[Table]:
        """Build the table of estimates and ranges, and that of the Monte Carlo error."""
        ranges = {
            name: Range(Number(lower), Number(upper))
            for name, (lower, upper) in self.ranges.items()
        }
        rows: list[list[Cell]] = [
            [name, Number(estimate), ranges.get(name, "empty")]
            for name, estimate in zip(self.pois, self.estimate, strict=True)
        ]
        contours = format_count(len(self.contours), "contour")
        title = f"{format_percent(self.cl)} region ({self.method}), {contours}"
        details: list[list[Cell]] = [["error", f"{self.error:.1%} in level"]] if self.error else []
        details += [format_toys_row(self.toys, self.failed_toys)] if self.toys else []
        table = Table(title, ["parameter", "estimate", "extent"], rows)
        return [table, Table("", rows=details)] if details else [table]
