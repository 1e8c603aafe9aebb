"""One-sided p-value curves, and their inversion into limits and central intervals."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import ndtr, ndtri

from hepmodels.fitting.global_search.search import restart_on_lower_minimum
from hepmodels.frequentist.calculators.base import (
    Calculator,
    Endpoints,
    InversionRequest,
    PValue,
    truncate_open_range,
)
from hepmodels.frequentist.statistics import LOWER_TAIL, UPPER_TAIL, TestStatistic
from hepmodels.inference.context import InferenceContext
from hepmodels.numerics.root_finding import find_root
from hepmodels.results.inference import SCAN_POINT_COUNT, Scan
from hepmodels.results.notes import Note
from hepmodels.utils.typing import Floats


class PValueCurve(ABC):
    """The two one-sided p-values of the data, as significances Z that decrease with the POI.

    Attributes
    ----------
    estimate
        The best-fit POI, which may be outside the bounds.
    sigma
        The approximate standard error of `estimate`.
    lower, upper
        The range of POI values that can be tested.
    tolerance
        The last step of a root search, in standard deviations. The root's error is much smaller.
    """

    estimate: float
    sigma: float
    lower: float
    upper: float
    tolerance = 1e-6

    @abstractmethod
    def compute_upper_tail_z(self, value: float) -> float:
        """Compute Z such that Phi(-Z) is the probability of data at least as high as observed."""

    def compute_lower_tail_z(self, value: float) -> float:
        """Compute Z such that Phi(Z) is the probability of data at most as high as observed.

        It differs from `compute_upper_tail_z` only by ties.
        """
        return self.compute_upper_tail_z(value)

    @abstractmethod
    def compute_pvalues(self, values: Floats) -> Floats:
        """Compute lower-tail p-values at ascending `values`, for plotting; NaN if unavailable."""

    def build_scan(self, lower: float, upper: float) -> Scan:
        """Scan the lower-tail p-value from `lower` to `upper`, with a margin of 0.4 sigma."""
        start, stop = min(lower, upper) - 0.4 * self.sigma, max(lower, upper) + 0.4 * self.sigma
        values = np.linspace(self.clip_value(start), self.clip_value(stop), SCAN_POINT_COUNT)
        pvalues = self.compute_pvalues(values)
        return Scan("p-value", values[~np.isnan(pvalues)], pvalues[~np.isnan(pvalues)])

    def build_notes(self) -> tuple[Note, ...]:
        """Build the notes for the values tested so far."""
        return ()

    def find_lower_endpoint(self, tail: float) -> float:
        """Find the POI with upper-tail p-value `tail`; infinite if it is outside the bounds."""
        return self._find_endpoint(-float(ndtri(tail)), self.compute_upper_tail_z)

    def find_upper_endpoint(self, tail: float) -> float:
        """Find the POI with lower-tail p-value `tail`; infinite if it is outside the bounds."""
        return self._find_endpoint(float(ndtri(tail)), self.compute_lower_tail_z)

    def compute_pvalue(self, label: str, statistic: TestStatistic, value: float) -> PValue:
        is_upper_tail = statistic == UPPER_TAIL
        z = self.compute_upper_tail_z(value) if is_upper_tail else -self.compute_lower_tail_z(value)
        return to_pvalue(label, z, self.build_notes())

    def find_endpoints(self, calculator: Calculator, request: InversionRequest) -> Endpoints:
        finders = {-1: self.find_lower_endpoint, +1: self.find_upper_endpoint}
        roots = restart_on_lower_minimum(
            "the endpoint search",
            lambda: {side: finders[side](request.level) for side in request.statistics},
            lambda: self.estimate,
        )
        estimate, notes = self.clip_value(self.estimate), self.build_notes()
        if any(side * root == -math.inf for side, root in roots.items()):
            return Endpoints(calculator, None, estimate, notes=notes)
        values = {side: self.clip_value(root) for side, root in roots.items()}
        ends = truncate_open_range(values.get(-1, estimate), values.get(+1, estimate), estimate)
        build_scan = partial(self.build_scan, *ends)
        return Endpoints(calculator, values, estimate, build_scan=build_scan, notes=notes)

    def clip_value(self, value: float) -> float:
        return min(max(value, self.lower), self.upper)

    def _guess_endpoint(self, z: float) -> float:
        """Approximate the POI value at which Z equals `z`."""
        return self.estimate - z * self.sigma

    def _estimate_derivative(self) -> float:
        """Approximate the derivative of Z at the last tested value; NaN if unknown."""
        return math.nan

    def _is_asymptotically_flat(self, value: float, direction: float) -> bool:
        """Return whether Z is constant beyond `value` in `direction`."""
        return False

    def _find_endpoint(self, target: float, compute_z: Callable[[float], float]) -> float:
        guess = self.clip_value(self._guess_endpoint(target))
        z_at_guess = compute_z(guess)
        direction = 1 if z_at_guess >= target else -1

        def compute_residual(value: float) -> tuple[float, float]:
            value = self.clip_value(value)
            z = z_at_guess if abs(value - guess) < 1e-12 * self.sigma else compute_z(value)
            return direction * (target - z), -direction * self._estimate_derivative()

        bound = self.upper if direction > 0 else self.lower
        inner = guess - direction * self.sigma
        root = find_root(
            compute_residual, inner, guess, bound, self.tolerance, self._is_asymptotically_flat
        )
        return direction * math.inf if root is None else self.clip_value(root)


class CurveCalculator(Calculator):
    """A calculator of one-sided p-values, defined by its `PValueCurve`."""

    supported_statistics = LOWER_TAIL, UPPER_TAIL

    @abstractmethod
    def build_curve(self, context: InferenceContext) -> PValueCurve:
        """Build the p-value curve, or raise MethodError if the model is not supported."""

    def compute_pvalue(
        self, context: InferenceContext, statistic: TestStatistic, value: float
    ) -> PValue:
        return self.build_curve(context).compute_pvalue(self.label, statistic, value)

    def find_endpoints(self, context: InferenceContext, request: InversionRequest) -> Endpoints:
        return self.build_curve(context).find_endpoints(self, request)


def to_pvalue(label: str, z: float, notes: tuple[Note, ...]) -> PValue:
    return PValue(label=label, pvalue=float(ndtr(-z)), z=float(z), notes=notes)
