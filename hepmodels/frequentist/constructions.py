"""Constructions, which select test statistics and build results from a calculator's p-values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from hepmodels.errors import MethodError, ModelError
from hepmodels.fitting.profile_2d import ProfileScan2D
from hepmodels.frequentist.calculators.asymptotic import Asymptotic
from hepmodels.frequentist.calculators.auto import Auto
from hepmodels.frequentist.calculators.base import (
    Calculation,
    Calculator,
    Endpoints,
    InversionRequest,
)
from hepmodels.frequentist.calculators.empirical.hybrid import Hybrid
from hepmodels.frequentist.calculators.empirical.toys import Toys
from hepmodels.frequentist.calculators.fixed_nuisances import widen_region
from hepmodels.frequentist.inverse_power import InversePower
from hepmodels.frequentist.regions import compute_profile_region, compute_unified_region
from hepmodels.frequentist.statistics import CLS, LOWER_TAIL, UNIFIED, UPPER_TAIL, TestStatistic
from hepmodels.inference.background_only import compute_expected_band
from hepmodels.inference.context import InferenceContext
from hepmodels.inference.method import Method
from hepmodels.results.hypothesis_tests import Hypotest, Significance
from hepmodels.results.intervals import Interval, Limit, Region
from hepmodels.results.notes import Note
from hepmodels.utils.typing import Floats

EMPTY_LIMIT_NOTE = Note(
    "empty_set",
    "the data are so far below the background that every allowed value is excluded; "
    "'cls' and 'fc' are never empty",
)
EMPTY_INTERVAL_NOTE = Note("empty_set", "every allowed value is excluded; 'fc' is never empty")
REGION_PRECISION = 0.1
MIN_REGION_TOY_COUNT, MAX_REGION_TOY_COUNT = 1_000, 100_000


def compute_significance(
    context: InferenceContext, calculator: Calculator, null: float
) -> Significance:
    """Compute the significance of an excess over POI = `null`."""
    context.check_finite_yields(null)
    with context.limit_blas_threads():
        result = calculator.compute_pvalue(context, UPPER_TAIL, null)
    return Significance(
        method=result.label,
        z=result.z,
        pvalue=result.pvalue,
        error=result.error,
        null=null,
        **_get_common_fields(context, result),
    )


def _get_common_fields(
    context: InferenceContext, calculation: Calculation | Interval
) -> dict[str, Any]:
    return {
        "poi": context.poi,
        "notes": calculation.notes,
        "toys": calculation.toys,
        "failed_toys": calculation.failed_toys,
        "distribution": calculation.distribution,
    }


@dataclass(frozen=True)
class Construction(Method):
    """Base class of the constructions; `source` is the p-value calculator."""

    source: Calculator = field(default_factory=Auto)
    short_name: ClassVar[str]
    """The prefix of `result.method`, and the method to suggest if `source` is unsupported."""
    limit_statistics: ClassVar[Mapping[int, TestStatistic]]
    interval_statistics: ClassVar[Mapping[int, TestStatistic]]
    """The statistics to invert for each result, as in `InversionRequest`."""

    def __post_init__(self) -> None:
        name, source = type(self).__name__, self.source
        if not isinstance(source, Calculator):
            raise ModelError(
                f"{name} takes a calculator such as Asymptotic() or Toys(), not {source!r}"
            )
        if not source.supports_statistic(statistic := self.limit_statistics[+1]):
            reason = source.unsupported_reasons.get(statistic, f"it has no {statistic.name}")
            raise MethodError(f"{name} cannot use {source!r}: {reason}; use {self.short_name!r}")

    def compute_upper_limit(self, context: InferenceContext, cl: float, expected: bool) -> Limit:
        request = InversionRequest(self.limit_statistics, cl, expected)
        endpoints = _find_limit(self.source, context, request)
        if endpoints.values is None:
            endpoints.notes += (EMPTY_LIMIT_NOTE,)
        if expected and endpoints.band is None:
            calculator, toy_request = endpoints.calculator, request._replace(with_band=False)
            endpoints.band, band_notes = compute_expected_band(
                context, partial(_compute_toy_limit, calculator, toy_request), (calculator, request)
            )
            endpoints.notes += band_notes
        return Limit(
            method=self._format_method(endpoints.calculator.label),
            cl=cl,
            observed=None if endpoints.values is None else endpoints.values[+1],
            error=endpoints.errors.get(+1, 0.0),
            expected=endpoints.band,
            expected_errors=endpoints.band_errors,
            one_sided=len(request.statistics) == 1,
            scan=endpoints.build_scan(),
            **_get_common_fields(context, endpoints),
        )

    def compute_interval(self, context: InferenceContext, cl: float) -> Interval:
        if mapping := InversePower.from_model(context.model):
            model = mapping.build_linear_model(context.model)
            linear_context = InferenceContext(model, context.minimizer, context.run_options)
            return mapping.convert_interval(self.compute_interval(linear_context, cl))
        request = InversionRequest(self.interval_statistics, cl)
        with context.limit_blas_threads():
            endpoints = self.source.find_endpoints(context, request)
        if (values := endpoints.values) is None:
            endpoints.notes += (EMPTY_INTERVAL_NOTE,)
        else:
            context.check_any_excluded(values[-1], values[+1])
        return Interval(
            method=self._format_method(endpoints.calculator.label),
            cl=cl,
            lower=None if values is None else values[-1],
            upper=None if values is None else values[+1],
            estimate=endpoints.estimate,
            lower_error=endpoints.errors.get(-1, 0.0),
            upper_error=endpoints.errors.get(+1, 0.0),
            scan=endpoints.build_scan(),
            **_get_common_fields(context, endpoints),
        )

    def compute_region(
        self, context: InferenceContext, cl: float, axes: Mapping[str, Floats]
    ) -> Region:
        compute_from_scan = self._select_region_function(cl)
        if compute_from_scan is None:
            raise MethodError(f"{self!r} gives no region; use 'fc', 'profile' or 'bayes'")
        with context.open_task_runner("region", self, cl, axes) as runner:
            return compute_from_scan(ProfileScan2D(context.likelihood, axes, runner))

    def _select_region_function(self, cl: float) -> Callable[[ProfileScan2D], Region] | None:
        return None

    def _format_method(self, label: str) -> str:
        """Return `result.method` for the calculator named `label`."""
        return f"{self.short_name}-{label}"


def _find_limit(
    calculator: Calculator, context: InferenceContext, request: InversionRequest
) -> Endpoints:
    """Find the endpoints. Raise if the upper one is infinite, or is one-sided and at the bound."""
    with context.limit_blas_threads():
        endpoints = calculator.find_endpoints(context, request)
    is_at_bound = endpoints.values and endpoints.values[+1] >= context.parameter.upper
    if is_at_bound and (len(request.statistics) == 1 or math.isinf(context.parameter.upper)):
        raise context.build_no_limit_error()
    return endpoints


def _compute_toy_limit(
    calculator: Calculator, request: InversionRequest, context: InferenceContext
) -> tuple[float | None, str]:
    values = _find_limit(calculator, context, request).values
    return None if values is None else values[+1], calculator.label


@dataclass(frozen=True)
class CLs(Construction):
    """Upper limits that exclude a POI value if CLs+b / CLb < 1 - cl.

    The ratio prevents the exclusion of values to which the experiment has no sensitivity.
    The test statistic is q-tilde, and `upper_limit` computes the expected band by default.

    Parameters
    ----------
    source
        The p-value calculator: `Auto()` (default), `Asymptotic()`, `Exact()`, `Toys()` or
        `Hybrid()`.

    Raises
    ------
    ModelError
        If `source` is not a calculator.
    MethodError
        If `source` does not support CLs.

    Examples
    --------
    >>> import hepmodels as hm
    >>> round(hm.upper_limit(hm.Counting(0, 0), hm.CLs(hm.Exact())).observed, 3)
    2.996
    """

    band_by_default = True
    short_name = "cls"
    limit_statistics: ClassVar = {+1: CLS}

    def compute_upper_limit(self, context: InferenceContext, cl: float, expected: bool) -> Limit:
        if cl < 0.5:
            raise MethodError(
                f"a CLs limit requires cl >= 0.5, because q-tilde is 0 below the best fit; "
                f"did you mean {1 - cl:g}?"
            )
        return super().compute_upper_limit(context, cl, expected)

    def compute_interval(self, context: InferenceContext, cl: float) -> Interval:
        raise MethodError("CLs gives only upper limits; for an interval use 'fc' or 'profile'")

    def compute_hypotest(self, context: InferenceContext, value: float) -> Hypotest:
        """Compute CLs at POI = `value`, with its expected band."""
        if value < 0:
            raise ModelError(f"CLs requires {context.poi} >= 0, not {value:g}")
        with context.limit_blas_threads():
            result = self.source.compute_pvalue(context, CLS, value)
        if result.pvalue > 0.999 and _has_no_signal(context, value):
            message = f"{context.poi} = {value:g} adds no events, so it cannot be excluded"
            result.notes += (Note("no_signal", message),)
        assert result.band is not None
        return Hypotest(
            method=self._format_method(result.label),
            value=value,
            cls=result.pvalue,
            clsb=result.pvalue * result.clb,
            clb=result.clb,
            expected=result.band,
            expected_errors=result.band_errors,
            error=result.error,
            **_get_common_fields(context, result),
        )


def _has_no_signal(context: InferenceContext, value: float) -> bool:
    tested, null = (context.model.expected({context.poi: poi_value}) for poi_value in (value, 0.0))
    return all((tested[name] == null[name]).all() for name in null)


@dataclass(frozen=True)
class Neyman(Construction):
    """Classical upper limits and central intervals, from the inversion of one-sided tests.

    After a deficit every allowed POI value can be excluded; the result is then `empty`.

    Parameters
    ----------
    source
        The p-value calculator: `Auto()` (default), `Asymptotic()`, `RStar()`, `Exact()`,
        `Toys()`, `MidP()` or `Hybrid()`.

    Raises
    ------
    ModelError
        If `source` is not a calculator.

    Examples
    --------
    >>> import hepmodels as hm
    >>> interval = hm.interval(hm.Counting(4, 0), hm.Neyman(hm.Exact()), cl=0.9)
    >>> round(interval.lower, 2), round(interval.upper, 2)
    (1.37, 9.15)
    """

    short_name = "profile"
    limit_statistics: ClassVar = {+1: LOWER_TAIL}
    interval_statistics: ClassVar = {-1: UPPER_TAIL, +1: LOWER_TAIL}

    def _select_region_function(self, cl: float) -> Callable[[ProfileScan2D], Region] | None:
        return partial(compute_profile_region, cl=cl) if self.source == Asymptotic() else None

    def _format_method(self, label: str) -> str:
        names = {"asymptotic": "profile", "exact": "classical", "toys": "classical-toys"}
        return names.get(label, label)


@dataclass(frozen=True)
class FeldmanCousins(Construction):
    """Unified intervals, with outcomes ordered by their likelihood ratio.

    Feldman and Cousins, Phys. Rev. D 57 (1998) 3873. An upper limit is the upper endpoint of the
    two-sided interval.

    Parameters
    ----------
    source
        The p-value calculator: `Auto()` (default), `Exact()`, `Toys()` or `Hybrid()`.

    Raises
    ------
    ModelError
        If `source` is not a calculator.
    MethodError
        If `source` does not support unified intervals.

    Examples
    --------
    >>> import hepmodels as hm
    >>> interval = hm.interval(hm.Counting(6, 3), hm.FeldmanCousins(), cl=0.9)
    >>> round(interval.lower, 2), round(interval.upper, 2)
    (0.15, 8.47)
    """

    short_name = "fc"
    limit_statistics: ClassVar = {-1: UNIFIED, +1: UNIFIED}
    interval_statistics: ClassVar = limit_statistics

    def compute_region(
        self, context: InferenceContext, cl: float, axes: Mapping[str, Floats]
    ) -> Region:
        region = super().compute_region(context, cl, axes)
        if isinstance(self.source, Auto):
            return widen_region(context, region, self.compute_region)
        return region

    def compute_upper_limit(self, context: InferenceContext, cl: float, expected: bool) -> Limit:
        if expected or not InversePower.from_model(context.model):
            return super().compute_upper_limit(context, cl, expected)
        interval = self.compute_interval(context, cl)
        if interval.upper == math.inf:
            raise context.build_no_limit_error()
        return Limit(
            method=interval.method,
            cl=cl,
            observed=interval.upper,
            error=interval.upper_error,
            one_sided=False,
            scan=interval.scan,
            **_get_common_fields(context, interval),
        )

    def _select_region_function(self, cl: float) -> Callable[[ProfileScan2D], Region] | None:
        if not isinstance(source := self.source, Auto | Toys) or isinstance(source, Hybrid):
            return None
        # This effective toy count per point gives the p-value 1 - cl its precision.
        toy_count = source.toys or max(
            MIN_REGION_TOY_COUNT, round((source.precision or REGION_PRECISION) ** -2 / (1 - cl))
        )
        if toy_count > MAX_REGION_TOY_COUNT:
            raise MethodError(
                f"{toy_count:,} toys per point exceed the maximum {MAX_REGION_TOY_COUNT:,}; "
                "use 'profile'"
            )
        return partial(compute_unified_region, cl=cl, toy_count=toy_count)

    def _format_method(self, label: str) -> str:
        # Far from the POI's bounds, `Auto` selects the asymptotic formulae.
        return "profile" if label == "asymptotic" else super()._format_method(label)
