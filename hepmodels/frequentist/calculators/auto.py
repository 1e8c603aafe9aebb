"""Selection of the cheapest calculator that is valid for a model."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from scipy.special import ndtr

from hepmodels.errors import ConvergenceError, ModelError
from hepmodels.fitting.competing_modes import measure_mode_effect
from hepmodels.fitting.global_search.scan_grid import get_scan_grids
from hepmodels.frequentist.calculators import fixed_nuisances
from hepmodels.frequentist.calculators.asymptotic import NO_EXCESS_NOTE, Asymptotic
from hepmodels.frequentist.calculators.asymptotic_cls import find_observed_cls_limit
from hepmodels.frequentist.calculators.base import (
    Calculation,
    Calculator,
    Endpoints,
    InversionRequest,
    PValue,
)
from hepmodels.frequentist.calculators.empirical.exact import (
    EnumerationError,
    Exact,
    find_continuous_constraint,
)
from hepmodels.frequentist.calculators.empirical.toys import Toys
from hepmodels.frequentist.calculators.single_bin.exact import BINOMIAL_LABEL
from hepmodels.frequentist.calculators.validity import RegularityDiagnostics
from hepmodels.frequentist.statistics import LOWER_TAIL, UNIFIED, UPPER_TAIL, TestStatistic
from hepmodels.inference.context import InferenceContext, NoLimitError
from hepmodels.results.notes import Note
from hepmodels.simulation.sample_space import exceeds_outcome_count
from hepmodels.utils.typing import Floats

# Calibrated against toys; docs/validation.md has the study.
MIN_EFFECTIVE_EVENTS = 50
MIN_INTERVAL_EFFECTIVE_EVENTS = 400
MAX_NONLINEARITY = 0.06
LARGE_EXCESS_Z = 5.0
MAX_CHECKED_Z = 10.0
MAX_OUTCOME_COUNT = 15_000


class ValidityCheck(NamedTuple):
    """Whether the asymptotic approximation is valid, and the reason."""

    is_valid: bool
    reason: str


class _TrialExact(Exact):
    """`Exact` without a checkpoint, which stays available for the fallback to toys."""

    uses_checkpoint = False


@dataclass(frozen=True)
class Auto(Calculator):
    """The cheapest valid calculator: `Exact`, `Asymptotic` or `Toys`.

    Outcomes are enumerated if there are at most 15,000 probable ones. Otherwise the asymptotic
    formulae are used if counts are large and the model is nearly linear, and toys if not. An
    interval far from the POI's bounds is asymptotic whenever that is valid. The first note of the
    result names the selected calculator and the reason.

    The p-value is the larger of the model's own and that with its nuisances fixed at the best fit
    (the constrained ones, then all), so that no uncertainty tightens a result. A note says if the
    second one decided.

    Parameters
    ----------
    toys
        A fixed number of toys, if toys are selected. By default `precision` determines it.
    precision
        The target relative Monte Carlo error, if toys are selected. The default is that of `Toys`.

    Raises
    ------
    ModelError
        If `Toys` rejects `toys` or `precision`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> hm.upper_limit(hm.Counting(3, 2), hm.CLs(hm.Auto(precision=0.02))).method
    'cls-exact'
    """

    toys: int | None = None
    precision: float | None = None

    def __post_init__(self) -> None:
        Toys(self.toys, self.precision)

    def compute_pvalue(
        self, context: InferenceContext, statistic: TestStatistic, value: float
    ) -> PValue:
        result = self._compute_conventional_pvalue(context, statistic, value)
        if result.label == BINOMIAL_LABEL:  # It conditions on the total count, which keeps ties.
            return result
        fixed = _run_with_fixed_nuisances(
            context,
            statistic,
            [value],
            result.label,
            lambda fixed_context: self.compute_pvalue(fixed_context, statistic, value),
        )
        return fixed_nuisances.merge_pvalues(result, fixed) if fixed else result

    def find_endpoints(self, context: InferenceContext, request: InversionRequest) -> Endpoints:
        result = self._find_conventional_endpoints(context, request)
        values = list(filter(math.isfinite, (result.values or {}).values()))
        is_open = len(values) < len(result.values or {})
        if is_open and set(values) <= {context.parameter.lower, context.parameter.upper}:
            return result  # No value is excluded.
        fixed = _run_with_fixed_nuisances(
            context,
            request.statistic,
            values + [0.0] * request.with_band,
            result.calculator.label,
            partial(fixed_nuisances.find_endpoints_with_band, self, request=request),
        )
        return fixed_nuisances.merge_endpoints(result, fixed) if fixed else result

    def _compute_conventional_pvalue(
        self, context: InferenceContext, statistic: TestStatistic, value: float
    ) -> PValue:
        def check_validity() -> ValidityCheck:
            if statistic == UPPER_TAIL:
                return _check_significance_validity(context, value)
            return _check_limit_validity(context, InversionRequest({+1: statistic}, 0.95, True))

        result = self._run_best_calculator(
            context,
            lambda calculator: calculator.compute_pvalue(context, statistic, value),
            check_validity,
        )
        if NO_EXCESS_NOTE in result.notes:  # Rank a deficit by its depth, as the others do.
            result.z = context.unbounded_profile.compute_signed_root(value)
            result.pvalue = float(ndtr(-result.z))
            result.notes = tuple(note for note in result.notes if note != NO_EXCESS_NOTE)
        return result

    def _find_conventional_endpoints(
        self, context: InferenceContext, request: InversionRequest
    ) -> Endpoints:
        def run_inversion(calculator: Calculator) -> Endpoints:
            return calculator.find_endpoints(context, request)

        if len(request.statistics) == 1:
            return self._run_best_calculator(
                context, run_inversion, lambda: _check_limit_validity(context, request)
            )
        validity = _check_interval_validity(context, request)
        if validity.is_valid:
            return _run_calculator(run_inversion, Asymptotic(), validity.reason)
        return self._run_best_calculator(context, run_inversion, lambda: validity)

    def _run_best_calculator[ResultT: Calculation](
        self,
        context: InferenceContext,
        compute: Callable[[Calculator], ResultT],
        check_validity: Callable[[], ValidityCheck],
    ) -> ResultT:
        if not find_continuous_constraint(context):
            with suppress(EnumerationError):
                exact = _TrialExact(MAX_OUTCOME_COUNT)
                return _run_calculator(compute, exact, "the outcomes are cheap to enumerate")
        is_valid, reason = check_validity()
        calculator = Asymptotic() if is_valid else Toys(self.toys, self.precision)
        return _run_calculator(compute, calculator, reason)


def _run_with_fixed_nuisances[ResultT: Calculation](
    context: InferenceContext,
    statistic: TestStatistic,
    values: list[float],
    label: str,
    compute: Callable[[InferenceContext], ResultT],
) -> ResultT | None:
    """Run `compute` with the nuisances fixed, unless it cannot give the larger p-value.

    `values` are the POI values that the calculator named `label` tested.
    """
    if not (names := fixed_nuisances.select_nuisances(context)):
        return None
    profile = context.nonnegative_profile if statistic.is_cls else context.bounded_profile
    yields = context.likelihood.compute_yields(profile.best.theta)[0, context.signal_bins]
    is_enumerable = not exceeds_outcome_count(yields, MAX_OUTCOME_COUNT)
    if label == Asymptotic.label and not is_enumerable:
        return None  # Both p-values would be asymptotic, and fixing a parameter raises t.
    if values and not any(
        fixed_nuisances.can_ties_matter(profile, value, names, is_enumerable) for value in values
    ):
        return None
    fixed_context = fixed_nuisances.build_fixed_context(context, profile.best.theta, names)
    try:
        return compute(fixed_context)
    except NoLimitError:
        raise
    except ModelError:
        return None  # With these nuisances, a tested POI value has a negative yield.


def _run_calculator[ResultT: Calculation](
    compute: Callable[[Calculator], ResultT], calculator: Calculator, reason: str
) -> ResultT:
    result = compute(calculator)
    note = Note("method_selected", f"{calculator.label} selected: {reason}")
    result.notes = (note, *result.notes)
    return result


def _check_asymptotic_validity(
    context: InferenceContext,
    points: list[tuple[Floats, int]],
    min_events: float = MIN_EFFECTIVE_EVENTS,
    max_nonlinearity: float = MAX_NONLINEARITY,
) -> ValidityCheck:
    """Check the validity at `points`: pairs of true parameters and a test direction (+1 or -1)."""
    if get_scan_grids(context.likelihood):
        return ValidityCheck(False, "a formula makes the likelihood multimodal")
    try:
        diagnostics = [
            RegularityDiagnostics(context, theta, direction) for theta, direction in points
        ]
    except ConvergenceError:
        return ValidityCheck(False, "an Asimov fit failed, which indicates a nonlinear model")
    if (events := min(point.count_effective_events() for point in diagnostics)) < min_events:
        return ValidityCheck(
            False, f"effective event count {events:.3g} is below the threshold {min_events:g}"
        )
    for point in diagnostics:
        if (nonlinearity := point.measure_nonlinearity()) > max_nonlinearity:
            return ValidityCheck(
                False, f"nonlinearity {nonlinearity:.2g} exceeds the threshold {max_nonlinearity:g}"
            )
    for point, (theta, _) in zip(diagnostics, points, strict=True):
        assert point.value is not None
        effect = max(
            measure_mode_effect(point.profile, point.value),
            measure_mode_effect(context.bounded_profile, theta.item(context.poi_index)),
        )
        if effect.shift > max_nonlinearity:
            return ValidityCheck(False, f"the likelihood has a second minimum in {effect.name}")
    return ValidityCheck(True, "counts are large and the model is nearly linear")


def _check_significance_validity(context: InferenceContext, null: float) -> ValidityCheck:
    profile = context.bounded_profile
    if names := context.find_unidentified_parameters(null):
        return ValidityCheck(False, f"{names[0]} has no effect at {context.poi} = {null:g}")
    if profile.fit_globally_at(null).deviance == math.inf:
        return ValidityCheck(False, "events are observed in a bin whose null yield is 0")
    if profile.compute_signed_root(null) > MAX_CHECKED_Z:
        return ValidityCheck(True, f"Z exceeds {MAX_CHECKED_Z:g}, so its exact value is irrelevant")
    return _check_asymptotic_validity(context, [(profile.fit_at(null).theta, +1)])


def _check_limit_validity(context: InferenceContext, request: InversionRequest) -> ValidityCheck:
    """Check the validity where toys would be drawn: at the limit and at POI = 0."""
    if not Asymptotic().supports_statistic(request.statistic):
        return ValidityCheck(False, f"{request.statistic.name} has no asymptotic formula")
    profile, limit = context.nonnegative_profile, find_observed_cls_limit(context, request.cl)
    if limit is None:
        return ValidityCheck(False, "the asymptotic formulae exclude no allowed value")
    at_limit = profile.fit_at(profile.get_nearest_value(limit)).theta, -1
    background_only = context.background_fit.theta, +1
    if profile.compute_signed_root(0.0) <= LARGE_EXCESS_Z:
        return _check_asymptotic_validity(context, [background_only, at_limit])
    # CLb is 1 and the limit is many sigmas from 0, but the band depends on the background.
    if (
        request.with_band
        and (events := RegularityDiagnostics(context, *background_only).count_effective_events())
        < MIN_EFFECTIVE_EVENTS
    ):
        return ValidityCheck(
            False, f"the band's effective event count {events:.3g} is below {MIN_EFFECTIVE_EVENTS}"
        )
    return _check_asymptotic_validity(context, [at_limit], max_nonlinearity=2 * MAX_NONLINEARITY)


def _check_interval_validity(context: InferenceContext, request: InversionRequest) -> ValidityCheck:
    if not {*request.statistics.values()} <= {UNIFIED, LOWER_TAIL, UPPER_TAIL}:
        return ValidityCheck(False, f"{request.statistic.name} has no asymptotic formula")
    if request.with_band:
        return ValidityCheck(False, "background-only experiments are at the POI's bound")
    profile, sigmas = context.bounded_profile, UNIFIED.compute_critical_root(1 - request.cl)
    # The unified interval equals the central one if each endpoint is `sigmas` from its bound.
    if any(profile.find_endpoint(2 * sigmas, side) is None for side in (-1, 1)):
        return ValidityCheck(False, f"the interval is near a bound of {context.poi}")
    points = [(profile.best.theta, side) for side in (-1, 1)]
    return _check_asymptotic_validity(
        context, points, MIN_INTERVAL_EFFECTIVE_EVENTS, 1.5 * MAX_NONLINEARITY
    )
