"""The base class and the components of results about one parameter of interest."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from hepmodels.results.base import Result
from hepmodels.utils.tables import (
    Cell,
    Estimate,
    Range,
    Table,
    format_toys_row,
)
from hepmodels.utils.typing import Floats

SCAN_POINT_COUNT = 41
SIGMAS = (-2, -1, 0, 1, 2)
Band = Mapping[int, float]
"""The quantiles of a result under background only, at -2 to +2 standard deviations."""


@dataclass(frozen=True, eq=False)
class Scan:
    """A curve over the parameter of interest, stored so that plotting needs no fit.

    Attributes
    ----------
    quantity
        The quantity in `observed` and `expected`.
    values
        The values of the parameter of interest.
    observed
        The curve for the observed data.
    expected
        The background-only quantiles of the curve, keyed by sigma, or None.
    """

    quantity: Literal["cls", "p-value", "twice_nll", "density"]
    values: Floats
    observed: Floats
    expected: Mapping[int, Floats] | None = None


@dataclass(frozen=True, eq=False)
class Distribution:
    """The sampling distribution of a test statistic, from toys or enumerated outcomes.

    Attributes
    ----------
    name
        The name of the test statistic.
    value
        The tested value of the parameter of interest.
    observed
        The statistic of the observed data.
    statistic
        The statistic of each toy or outcome.
    weights
        The probability of each entry of `statistic` under "null" (the tested value) and, for CLs,
        under "background".
    """

    name: str
    value: float
    observed: float
    statistic: Floats
    weights: Mapping[str, Floats]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class InferenceResult(Result):
    """The base class of results about one parameter of interest.

    Attributes
    ----------
    poi
        The name of the parameter of interest.
    toys, failed_toys
        The number of toys fitted, and how many of those fits did not converge.
    distribution
        The distribution of the test statistic in the toys or enumerated outcomes, or None.
    """

    poi: str
    toys: int = 0
    failed_toys: int = 0
    distribution: Distribution | None = None

    def _build_summary_tables(
        self,
        title: str,
        rows: list[list[Cell]],
        band: Band | None = None,
        errors: Band | None = None,
    ) -> list[Table]:
        if band:
            cells = {sigma: Estimate(band[sigma], errors[sigma] if errors else 0) for sigma in band}
            rows.append(["expected", cells[0]])
            rows += [[t"+-1 sigma", Range(cells[-1], cells[1])]]
            rows += [[t"+-2 sigma", Range(cells[-2], cells[2])]]
        if self.toys:
            rows.append(format_toys_row(self.toys, self.failed_toys))
        return [Table(f"{title} ({self.method})", rows=rows)]
