"""CLs from q-tilde, by Cowan, Cranmer, Gross and Vitells, Eur. Phys. J. C 71 (2011) 1554."""

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from hepmodels.fitting.profile import (
    ROOT_STEP_TOLERANCE,
    Profile,
    ProfileSpline,
    compute_root_residual,
    find_verified_root,
)
from hepmodels.frequentist.calculators.base import Calculator, Endpoints, PValue
from hepmodels.frequentist.calculators.single_bin.profile import OneBinProfile
from hepmodels.frequentist.statistics import CLS
from hepmodels.inference.context import InferenceContext
from hepmodels.numerics.root_finding import find_root
from hepmodels.results.base import Deferred
from hepmodels.results.inference import SCAN_POINT_COUNT, SIGMAS, Band, Scan
from hepmodels.results.notes import build_bound_notes
from hepmodels.utils.typing import Floats

MAX_ASIMOV_STEPS = 1e4
"""If the estimate exceeds this many expected limits, the Asimov profile's width is too small an
initial step for the root search."""
_SIGMAS = np.array(SIGMAS, dtype=float)


def compute_pvalue(calculator: Calculator, context: InferenceContext, value: float) -> PValue:
    observed, asimov = CLS.get_profile(context), context.asimov_profile
    root, asimov_root = (CLS.compute_root(profile, value) for profile in (observed, asimov))
    log_clsb, log_clb = _compute_log_tails(root**2, asimov_root**2)
    return PValue(
        label=calculator.label,
        pvalue=math.exp(log_clsb - log_clb),
        clb=math.exp(log_clb),
        band=dict(zip(SIGMAS, _compute_expected_cls(asimov_root).ravel().tolist(), strict=True)),
        notes=context.build_notes(observed.best, observed.fit_at(value), context.background_fit),
    )


def find_limit(
    calculator: Calculator, context: InferenceContext, cl: float, expected: bool
) -> Endpoints:
    if context.minimizer == "newton" and (
        closed_form := OneBinProfile.from_one_bin(context.one_bin)
    ):
        return _find_closed_form_limit(calculator, context, closed_form, cl, expected)
    observed, asimov = context.nonnegative_profile, context.asimov_profile
    band = asimov.compute_band(_compute_band_roots(cl)) if expected else None
    if (limit := find_observed_cls_limit(context, cl)) is None:
        return Endpoints(calculator, {+1: context.parameter.upper})
    notes = context.build_notes(
        observed.best, observed.fit_at(observed.get_nearest_value(limit)), context.background_fit
    )
    end = _choose_scan_end(context, limit, band)
    splines = [profile.refine_spline(profile.estimate, end) for profile in (observed, asimov)]
    scan = Deferred(partial(_build_scan, splines[0], splines[1], end, expected))
    return Endpoints(calculator, {+1: limit}, band=band, build_scan=lambda: scan, notes=notes)


def find_observed_cls_limit(context: InferenceContext, cl: float) -> float | None:
    """Find the observed limit; None if no POI value within the bounds is excluded."""
    observed = context.nonnegative_profile
    asimov = context.asimov_profile
    sigmas = _compute_band_roots(cl)[2]

    def guess_bracket() -> tuple[float, float]:
        step = asimov.guess_endpoint(sigmas, 1)[1]
        if observed.estimate > MAX_ASIMOV_STEPS * step:
            return observed.guess_endpoint(sigmas, 1)
        return observed.estimate, observed.estimate + step

    residual = partial(_compute_cls_residual, observed, asimov, sigmas)
    return find_verified_root([observed, asimov], residual, guess_bracket, observed.upper)


def _find_closed_form_limit(
    calculator: Calculator,
    context: InferenceContext,
    observed: OneBinProfile,
    cl: float,
    expected: bool,
) -> Endpoints:
    asimov = observed.build_asimov_profile()
    upper = context.parameter.upper
    roots = _compute_band_roots(cl)
    residual = partial(_compute_cls_residual, observed, asimov, roots[2])
    estimate = observed.estimate
    guess = estimate + (observed if estimate else asimov).estimate_distance(roots[2])
    if (
        estimate == upper
        or (limit := find_root(residual, estimate, guess, upper, ROOT_STEP_TOLERANCE)) is None
    ):
        return Endpoints(calculator, {+1: context.parameter.upper})

    def find_band_edge(root: float) -> float:
        residual = partial(compute_root_residual, asimov.compute_statistic, root)
        return (
            find_root(residual, 0.0, asimov.estimate_distance(root), upper, ROOT_STEP_TOLERANCE)
            or math.inf
        )

    band = dict(zip(SIGMAS, map(find_band_edge, roots), strict=True)) if expected else None
    notes = build_bound_notes(observed.find_parameters_at_bounds(0.0, limit))
    scan = Deferred(
        partial(_build_scan, observed, asimov, _choose_scan_end(context, limit, band), expected)
    )
    return Endpoints(calculator, {+1: limit}, band=band, build_scan=lambda: scan, notes=notes)


@lru_cache(maxsize=16)
def _compute_band_roots(cl: float) -> tuple[float, ...]:
    """Solve Phi(N - sqrt(q_A)) = (1 - cl) Phi(N) for sqrt(q_A) at each band edge N."""
    return tuple((_SIGMAS - ndtri((1 - cl) * ndtr(_SIGMAS))).tolist())


def _compute_log_tails(q: float, asimov_q: float) -> tuple[float, float]:
    """Compute ln CLs+b and ln CLb for q-tilde (equations 65 and 66)."""
    root, asimov_root = math.sqrt(min(q, 1e30)), math.sqrt(min(asimov_q, 1e30)) + 1e-150
    # For q > q_A the best fit is at 0, and (q + q_A) / (2 sqrt(q_A)) replaces sqrt(q).
    sigmas = min(root + max(root - asimov_root, 0.0) ** 2 / (2 * asimov_root), 1e100)
    return float(log_ndtr(-sigmas)), float(log_ndtr(asimov_root - sigmas))


def _compute_cls_z(q: float, asimov_q: float) -> float:
    """Convert CLs to a two-sided significance, which is nearly linear in the POI."""
    log_clsb, log_clb = _compute_log_tails(q, asimov_q)
    return -float(ndtri_exp(log_clsb - log_clb - math.log(2)))


def _compute_cls_residual(
    observed: Profile | OneBinProfile, asimov: Profile | OneBinProfile, sigmas: float, value: float
) -> tuple[float, float]:
    """Return `_compute_cls_z` minus `sigmas`, and its finite-difference derivative."""
    if value <= observed.estimate:
        return 0.0, 1.0  # The search converges here only for cl = 0.5 and CLb = 1.
    q, derivative = observed.compute_statistic(value)
    asimov_q, asimov_derivative = asimov.compute_statistic(value)
    step = 1e-6 * (value - observed.estimate)
    z = _compute_cls_z(q, asimov_q)
    shifted_z = _compute_cls_z(abs(q + step * derivative), abs(asimov_q + step * asimov_derivative))
    return z - sigmas, (shifted_z - z) / step


def _compute_expected_cls(asimov_root: Any) -> Floats:
    curves: Floats = ndtr(_SIGMAS[:, None] - asimov_root) / ndtr(_SIGMAS[:, None])
    return curves


def _choose_scan_end(context: InferenceContext, limit: float, band: Band | None) -> float:
    edges = [edge for edge in (band or {}).values() if edge < math.inf]
    return min(1.1 * max([limit, *edges]), context.parameter.upper)


def _build_scan(
    observed: ProfileSpline | OneBinProfile,
    asimov: ProfileSpline | OneBinProfile,
    end: float,
    expected: bool,
) -> Scan:
    """Build the CLs curves. This is deferred: for a small model it costs more than the fits."""
    values = np.linspace(0, end, SCAN_POINT_COUNT)
    q, asimov_q = (
        np.where(values > profile.estimate, profile.interpolate(values), 0.0)
        for profile in (observed, asimov)
    )
    log_clsb, log_clb = np.transpose(
        list(map(_compute_log_tails, q.tolist(), asimov_q.tolist(), strict=True))
    )
    curves = (
        dict(zip(SIGMAS, _compute_expected_cls(np.sqrt(asimov_q)), strict=True))
        if expected
        else None
    )
    return Scan("cls", values, np.exp(log_clsb - log_clb), curves)
