"""P-value curves of a single bin: mid-p values and the Cousins-Highland hybrid."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtr

from hepmodels import onebin
from hepmodels.errors import MethodError
from hepmodels.frequentist.calculators.base import PValue
from hepmodels.frequentist.calculators.pvalue_curves import CurveCalculator, PValueCurve, to_pvalue
from hepmodels.frequentist.statistics import CLS, UNIFIED, UPPER_TAIL, TestStatistic
from hepmodels.inference.context import InferenceContext
from hepmodels.likelihood.families import build_family
from hepmodels.model.constraints import GaussianConstraint
from hepmodels.model.parameters import Parameter
from hepmodels.model.single_bin import SingleBinForm
from hepmodels.numerics.broadcasting import validate_counts
from hepmodels.onebin.expected_limits import compute_poisson_quantile
from hepmodels.onebin.hybrid import compute_averaged_z
from hepmodels.results.notes import Note
from hepmodels.utils.typing import Floats

SignificanceFunction = Callable[[Any], Any]
"""A significance as a function of the number of signal events, or of an array of such numbers."""


class CountCurve(PValueCurve):
    """A closed-form p-value curve, defined for at least `min_events` signal events."""

    def __init__(
        self,
        one_bin: SingleBinForm,
        upper_tail_z: SignificanceFunction,
        lower_tail_z: SignificanceFunction | None = None,
        *,
        min_events: float = -math.inf,
        notes: tuple[Note, ...] = (),
    ) -> None:
        self._upper_tail_z = upper_tail_z
        self._lower_tail_z = lower_tail_z or upper_tail_z
        self._notes = notes
        self._signal, self._min_events = one_bin.signal, min_events
        background, variance = estimate_background(one_bin)
        self.estimate = (one_bin.observed - background) / one_bin.signal
        self.sigma = math.sqrt(one_bin.observed + 1 + variance) / one_bin.signal
        self.lower = max(one_bin.poi.lower, min_events / one_bin.signal)
        self.upper = one_bin.poi.upper

    def compute_upper_tail_z(self, value: float) -> float:
        return float(self._upper_tail_z(self._to_events(value)))

    def compute_lower_tail_z(self, value: float) -> float:
        return float(self._lower_tail_z(self._to_events(value)))

    def compute_pvalues(self, values: Floats) -> Floats:
        return np.asarray(ndtr(self._lower_tail_z(self._to_events(values))))

    def build_notes(self) -> tuple[Note, ...]:
        return self._notes

    def _to_events(self, value: Any) -> Any:
        if np.min(value) < self.lower:
            raise MethodError(f"this method requires POI >= {self.lower:g}; use 'asymptotic'")
        return np.maximum(value * self._signal, self._min_events)  # The product may round below it.


def estimate_background(one_bin: SingleBinForm) -> tuple[float, float]:
    """Return the background yield from its auxiliary measurement, and its approximate variance."""
    constraint = one_bin.background.constraint if one_bin.background else None
    if constraint is None:
        return one_bin.known_background, 0.0
    events_per_unit = one_bin.scale / constraint.scale
    variance = float(build_family(constraint).compute_variance(np.asarray(constraint.observed)))
    return one_bin.known_background + events_per_unit * max(
        constraint.observed, 0.0
    ), events_per_unit**2 * variance


def compute_median_count(one_bin: SingleBinForm) -> float:
    """Return the observed count or, for an Asimov count, the median of its Poisson distribution."""
    count = float(validate_counts("observed", one_bin.observed))
    return count if count.is_integer() else compute_poisson_quantile(count, 0.5)


def build_mid_p_curve(one_bin: SingleBinForm) -> CountCurve:
    """Build the mid-p curve, with the background fixed at its measured value."""
    n, b = compute_median_count(one_bin), estimate_background(one_bin)[0]
    return CountCurve(one_bin, lambda mu: onebin.z_poisson(n, mu + b, mid_p=True), min_events=-b)


@dataclass(frozen=True)
class MidP(CurveCalculator):
    """Exact tail probabilities in which the observed outcome has half its weight.

    Coverage is nominal on average, but not guaranteed. The model must be a single bin with a known
    background, or on/off counts for a significance with `null=0`; otherwise the calculation raises
    MethodError. This calculator has no parameters, and supports significances and `Neyman`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> round(hm.significance(hm.OnOff(4, 5, tau=5), hm.MidP()).z, 2)
    1.9
    """

    label = "mid-p"
    unsupported_reasons: ClassVar = {
        CLS: "CLs must give ties their full weight to cover",
        UNIFIED: "it orders outcomes by their count, not by a likelihood ratio",
    }

    def compute_pvalue(
        self, context: InferenceContext, statistic: TestStatistic, value: float
    ) -> PValue:
        one_bin = context.one_bin
        if one_bin and statistic == UPPER_TAIL and value == 0 and (off := one_bin.as_on_off()):
            n = compute_median_count(one_bin)
            z = float(onebin.z_binomial(n, off[0], tau=off[1], mid_p=True))
            note = Note("conditional_test", "conditional on the total count")
            return to_pvalue(self.label, z, (note,))
        return super().compute_pvalue(context, statistic, value)

    def build_curve(self, context: InferenceContext) -> PValueCurve:
        if context.one_bin and context.one_bin.is_known_background:
            return build_mid_p_curve(context.one_bin)
        raise MethodError(
            "mid-p needs one bin with a known background, or on/off counts and a null of 0; "
            "'rstar' approximates it for any model"
        )


def build_hybrid_curve(one_bin: SingleBinForm) -> CountCurve | None:
    """Average the Poisson tails over Gaussian errors truncated at 0; None for other constraints."""
    signal = _get_gaussian_moments(one_bin.efficiency, 1.0)
    background = _get_gaussian_moments(one_bin.background, 0.0)
    if signal is None or background is None:
        return None

    def compute_z(n: float, events: Any) -> Any:
        moments = [events * moment for moment in signal] + [one_bin.scale * x for x in background]
        return compute_averaged_z(n, *moments, known_background=one_bin.known_background)

    n = compute_median_count(one_bin)
    return CountCurve(one_bin, partial(compute_z, n), partial(compute_z, n + 1), min_events=0.0)


def _get_gaussian_moments(
    parameter: Parameter | None, default: float
) -> tuple[float, float] | None:
    """Return the mean and sigma of a Gaussian constraint with no bound within 5 sigma except 0."""
    if parameter is None:
        return default, 0.0
    constraint = parameter.constraint
    if not isinstance(constraint, GaussianConstraint):
        return None
    radius = 4.999 * constraint.sigma
    max_lower_bound = max(constraint.observed - radius, 1e-6 * constraint.sigma)
    if parameter.lower > max_lower_bound or parameter.upper < constraint.observed + radius:
        return None
    return constraint.observed, constraint.sigma
