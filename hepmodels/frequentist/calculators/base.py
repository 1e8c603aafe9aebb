"""The interface of p-value calculators: one p-value, and the inversion of the p-value curve."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from hepmodels.frequentist.statistics import TestStatistic
from hepmodels.inference.context import InferenceContext
from hepmodels.results.inference import Band, Distribution
from hepmodels.results.notes import Note


class InversionRequest(NamedTuple):
    """The endpoints of a confidence set that a construction requires.

    Attributes
    ----------
    statistics
        The test statistic of each endpoint, keyed by its side in ascending order: -1 is the lower
        endpoint, and +1 the upper one.
    with_band
        Whether the background-only quantiles of the upper endpoint are required.
    """

    statistics: Mapping[int, TestStatistic]
    cl: float
    with_band: bool = False

    @property
    def statistic(self) -> TestStatistic:
        """The statistic of the upper endpoint, or of the only one."""
        return self.statistics[max(self.statistics)]

    @property
    def level(self) -> float:
        """The p-value at each endpoint: different statistics have equal shares of 1 - cl."""
        return (1 - self.cl) / len(set(self.statistics.values()))


@dataclass(kw_only=True)
class Calculation:
    """The fields that pass unchanged from a calculator to an `InferenceResult`."""

    notes: tuple[Note, ...] = ()
    toys: int = 0
    failed_toys: int = 0
    distribution: Distribution | None = None


@dataclass(kw_only=True)
class PValue(Calculation):
    """A p-value with its Monte Carlo `error`, computed by the calculator named `label`.

    For a CLs statistic `pvalue` is CLs, with divisor `clb` and background-only quantiles `band`.
    For the others, `z` is the equivalent one-sided significance.
    """

    label: str
    pvalue: float
    z: float = float("nan")
    error: float = 0.0
    clb: float = 1.0
    band: Band | None = None
    band_errors: Band | None = None


@dataclass
class Endpoints(Calculation):
    """The outermost accepted POI values.

    Attributes
    ----------
    calculator
        The calculator that ran. If a requested `band` is None, the construction calls it for
        background-only toys.
    values, errors
        The endpoints and their Monte Carlo errors, by side. An endpoint is the POI's bound,
        possibly infinite, if no value on its side is excluded. `values` is None if all are.
    estimate
        The best fit within the bounds. Only an interval requires it.
    build_scan
        Returns a `Scan`, a `Deferred` one or None. It is not called for toys.
    """

    calculator: Calculator
    values: Mapping[int, float] | None
    estimate: float = float("nan")
    errors: Mapping[int, float] = field(default_factory=dict)
    band: Band | None = None
    band_errors: Band | None = None
    build_scan: Callable[[], Any] = lambda: None


def truncate_open_range(lower: float, upper: float, estimate: float) -> tuple[float, float]:
    """Replace an infinite endpoint by one that is 3 times as far from `estimate` as the other."""
    if math.isinf(lower):
        return estimate - 3 * (upper - estimate), upper
    return lower, estimate + 3 * (estimate - lower) if math.isinf(upper) else upper


class Calculator(ABC):
    """Base class of the calculators, which are frozen dataclasses."""

    label: ClassVar[str]
    """The calculator's part of `result.method`."""
    supported_statistics: ClassVar[tuple[TestStatistic, ...] | None] = None
    """The statistics that the calculator has formulae for; None if it supports any."""
    unsupported_reasons: ClassVar[Mapping[TestStatistic, str]] = {}
    """Explanations for the error message, by unsupported statistic."""

    def supports_statistic(self, statistic: TestStatistic) -> bool:
        return self.supported_statistics is None or statistic in self.supported_statistics

    @abstractmethod
    def compute_pvalue(
        self, context: InferenceContext, statistic: TestStatistic, value: float
    ) -> PValue:
        """Compute the p-value of `statistic` under the hypothesis POI = `value`."""

    @abstractmethod
    def find_endpoints(self, context: InferenceContext, request: InversionRequest) -> Endpoints:
        """Find the outermost POI values whose p-values exceed `request.level`."""
