"""The second p-value of `Auto`: that of the model with its nuisances fixed at the best fit.

Resampled auxiliary data and control regions break the ties between outcomes with equal counts. An
uncertainty of any size would then lower a p-value by a finite amount (Cousins and Highland, NIM A
320 (1992) 331). The model with fixed nuisances keeps the ties, so the larger p-value is continuous
as an uncertainty goes to 0.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hepmodels.fitting.global_search.search import find_global_minima
from hepmodels.fitting.local import fix_parameters
from hepmodels.fitting.profile import Profile
from hepmodels.frequentist.calculators.base import (
    Calculator,
    Endpoints,
    InversionRequest,
    PValue,
)
from hepmodels.inference.background_only import compute_expected_band
from hepmodels.inference.context import InferenceContext
from hepmodels.model.folding import find_constrained_nuisances, fold_parameters
from hepmodels.model.model import Model
from hepmodels.results.base import Deferred
from hepmodels.results.inference import Scan
from hepmodels.results.intervals import Region
from hepmodels.results.notes import Note
from hepmodels.utils.typing import Floats

RELATIVE_TOLERANCE = 1e-4
"""Results that differ by less are equal within the accuracy of the root searches."""
MIN_RESOLVED_SIGMAS = 0.05
"""If one count is fewer sigmas, ties move an endpoint by less than the default error of toys."""


def select_nuisances(context: InferenceContext) -> list[str]:
    """List the free nuisances that have a constraint or, if there are none, all free nuisances.

    The fixed model gets the default method too, so the unconstrained ones are fixed in a second
    step. The first step keeps the ties in the counts of small control regions.
    """
    model = context.model
    return find_constrained_nuisances(model) or [
        name
        for name, parameter in model.parameters.items()
        if not parameter.fixed and name not in model.pois
    ]


def build_fixed_context(
    context: InferenceContext, theta: Floats, names: list[str]
) -> InferenceContext:
    """Build the context with `names` fixed at `theta`. The checkpoint is the full model's alone."""
    point = dict(zip(context.likelihood.names, theta.tolist(), strict=True))
    model = _drop_constant_channels(fold_parameters(context.model, point, names))
    return InferenceContext(model, context.minimizer, replace(context.run_options, checkpoint=None))


def _drop_constant_channels(model: Model) -> Model:
    """Drop the channels without modifiers, which cancel in every likelihood ratio."""
    channels = [c for c in model.channels if any(sample.modifiers for sample in c.samples)]
    return Model(channels, model.pois, parameters=model.settings)


def can_ties_matter(profile: Profile, value: float, names: list[str], is_enumerable: bool) -> bool:
    """Return whether fixing the nuisances `names` can raise the p-value at POI = `value`.

    An exact Poisson tail lies between the asymptotic tails of adjacent counts (Zubkov and Serov,
    Theory Probab. Appl. 57 (2013) 539), and one count is rho sigmas, for the Lyapunov ratio rho of
    the bins. That gain must exceed the loss, which is the rise of sqrt(t) per sigma when `names`
    are fixed. Unless the fixed model `is_enumerable`, it must also exceed the error of toys.
    """
    likelihood, value = profile.likelihood, _select_probe_value(profile, value)
    statistic, start = profile.compute_statistic(value)[0], profile.best.theta.copy()
    start[profile.index] = value
    indices = np.flatnonzero(np.isin(likelihood.names, names)).tolist()
    bounds = fix_parameters(profile.bounds, profile.index, *indices)
    fixed = find_global_minima(likelihood, profile.data[None], start[None], bounds)
    if math.isnan(fixed_statistic := fixed.deviance.item() - profile.best.deviance):
        return True
    yields = likelihood.compute_yields(np.array([profile.best.theta, fixed.theta[0]])).clip(0)
    distances = abs(np.subtract(*np.sqrt(yields)))
    directions = distances / (np.linalg.norm(distances) or 1.0)
    rho = np.sum(directions**3 / np.sqrt(yields.min(axis=0) + 1e-100))
    is_resolved = is_enumerable or rho > MIN_RESOLVED_SIGMAS
    return bool(is_resolved and fixed_statistic <= (1 + rho) ** 2 * statistic)


def _select_probe_value(profile: Profile, value: float) -> float:
    """Select a fitted POI value near `value`, at least a conditional error from the estimate."""
    value, step = profile.get_nearest_value(value), profile.conditional_error
    if abs(value - profile.estimate) < step:
        is_upward = profile.upper - profile.estimate >= min(step, profile.estimate - profile.lower)
        value = profile.estimate + (step if is_upward else -step)
    return min(max(value, profile.lower), profile.upper)


def widen_region(
    context: InferenceContext,
    region: Region,
    compute_region: Callable[[InferenceContext, float, Mapping[str, Floats]], Region],
) -> Region:
    """Add the points that `compute_region` accepts with the nuisances fixed."""
    if not (names := select_nuisances(context)):
        return region
    likelihood = context.likelihood
    profiles = [
        Profile(likelihood, index, likelihood.data, likelihood.bounds, likelihood.init)
        for index in map(likelihood.get_index, region.pois)
    ]
    if not any(can_ties_matter(profile, profile.estimate, names, False) for profile in profiles):
        return region
    fixed_context = build_fixed_context(context, profiles[0].best.theta, names)
    axes = dict(zip(region.pois, (region.x, region.y), strict=True))
    fixed = compute_region(fixed_context, region.cl, axes)
    is_added = (fixed.level <= region.cl) & (region.level > region.cl)
    notes = region.notes + _build_notes("toys", {"part of the boundary": bool(is_added.any())})
    return replace(region, level=np.minimum(region.level, fixed.level), notes=notes)


def merge_pvalues(result: PValue, fixed: PValue) -> PValue:
    """Return the larger p-value, and for CLs the larger of each expected quantile."""
    # Z orders p-values that underflow or round to 1.
    is_larger = (
        _exceeds(fixed.pvalue, result.pvalue)
        if math.isnan(result.z)
        else _exceeds(-fixed.z, -result.z)
    )
    band, band_errors, widens_band = _merge_bands(result, fixed)
    merged = replace(result, band=band, band_errors=band_errors)
    if is_larger:
        merged.pvalue, merged.z, merged.clb = fixed.pvalue, fixed.z, fixed.clb
        merged.error = _merge_errors(fixed.error, result.error, fixed.pvalue - result.pvalue)
        merged.distribution = fixed.distribution or result.distribution
    merged.notes += _build_notes(fixed.label, {"the result": is_larger, "band edges": widens_band})
    return merged


def merge_endpoints(result: Endpoints, fixed: Endpoints) -> Endpoints:
    """Return the outermost endpoints and band edges, as the larger p-value gives them."""
    values, errors, sides = _merge_outermost(
        result.values, result.errors, fixed.values, fixed.errors, lambda side: side
    )
    band, band_errors, widens_band = _merge_bands(result, fixed)
    if not (sides or widens_band):
        return result
    merged = replace(result, values=values, errors=errors, band=band, band_errors=band_errors)
    merged.build_scan = partial(_merge_scans, result.build_scan, fixed.build_scan)
    if +1 in sides:
        merged.distribution = fixed.distribution or result.distribution
    upper_name = "the limit" if values and len(values) == 1 else "the upper endpoint"
    decided = {"the lower endpoint": -1 in sides, upper_name: +1 in sides}
    merged.notes += _build_notes(fixed.calculator.label, decided | {"band edges": widens_band})
    if sides:
        merged.notes += tuple(note for note in fixed.notes if note.code == "endpoint_raised")
    return merged


def find_endpoints_with_band(
    calculator: Calculator, context: InferenceContext, request: InversionRequest
) -> Endpoints:
    """Find the endpoints, and add the requested band if a closed form gives none."""
    endpoints = calculator.find_endpoints(context, request)
    if request.with_band and endpoints.band is None:
        compute = partial(_compute_limit, endpoints.calculator, request._replace(with_band=False))
        endpoints.band = compute_expected_band(context, compute, None)[0]
    return endpoints


def _compute_limit(
    calculator: Calculator, request: InversionRequest, context: InferenceContext
) -> tuple[float | None, str]:
    return (calculator.find_endpoints(context, request).values or {}).get(+1), calculator.label


def _exceeds(value: float, other: float) -> bool:
    return value > other and not math.isclose(value, other, rel_tol=RELATIVE_TOLERANCE)


def _merge_errors(larger_error: float, smaller_error: float, gap: float) -> float:
    """Return the error of a maximum. The smaller value's error counts within 3 sigma of it."""
    return max(larger_error, smaller_error - abs(gap) / 3)


type ByKey = Mapping[int, float]


def _merge_outermost(
    values: ByKey | None,
    errors: ByKey | None,
    fixed_values: ByKey | None,
    fixed_errors: ByKey | None,
    get_direction: Callable[[int], int],
) -> tuple[ByKey | None, dict[int, float], list[int]]:
    """Return the outermost value and its error for each key, and the keys that are `fixed`'s."""
    merged, merged_errors, keys = dict(values or {}), dict(errors or {}), []
    for key, value in (fixed_values or {}).items():
        direction = get_direction(key)
        if _exceeds(direction * value, direction * (own := merged.get(key, -direction * math.inf))):
            merged_errors[key] = _merge_errors(
                (fixed_errors or {}).get(key, 0.0), merged_errors.get(key, 0.0), value - own
            )
            merged[key] = value
            keys.append(key)
    return merged or None, merged_errors, keys


def _merge_bands(
    result: PValue | Endpoints, fixed: PValue | Endpoints
) -> tuple[ByKey | None, ByKey | None, bool]:
    """Return the larger edges, their errors, and whether any edge is that of `fixed`."""
    if result.band is None:
        return None, None, False
    band, errors, sigmas = _merge_outermost(
        result.band, result.band_errors, fixed.band, fixed.band_errors, lambda _: 1
    )
    has_errors = result.band_errors or fixed.band_errors
    return band, dict.fromkeys(result.band, 0.0) | errors if has_errors else None, bool(sigmas)


def _build_notes(label: str, is_decided: Mapping[str, bool]) -> tuple[Note, ...]:
    """Build the note on the parts of a result that the calculator `label` decided, if any."""
    parts = " and ".join(part for part, decided in is_decided.items() if decided)
    message = f"the larger p-value with nuisances fixed ({label}) determines {parts}"
    return (Note("fixed_nuisances", message),) if parts else ()


def _merge_scans(*builders: Callable[[], Any]) -> Scan | None:
    """Build the maximum of the scans; the first one alone if the other has no such curve."""
    built = (build() for build in builders)
    scans = [scan.compute() if isinstance(scan, Deferred) else scan for scan in built]
    first: Scan | None = scans[0]
    if first is None or any(scan is None or scan.quantity != first.quantity for scan in scans):
        return first
    values = np.unique(np.concatenate([scan.values for scan in scans]))
    # Beyond an end towards which a curve falls it is negligible; beyond any other it is unknown.
    starts = [scan.values[0] for scan in scans if scan.observed[0] > scan.observed.max() / 2]
    values = values[values >= max(starts, default=-math.inf)]

    def compute_maximum(curves: list[Floats]) -> Floats:
        logarithms = [
            np.interp(values, scan.values, np.log(curve.clip(1e-300)), -np.inf, -np.inf)
            for scan, curve in zip(scans, curves, strict=True)
        ]
        return np.asarray(np.exp(np.max(logarithms, axis=0)))

    expected = {
        sigma: compute_maximum(
            [(scan.expected or {}).get(sigma, 0 * scan.values) for scan in scans]
        )
        for sigma in first.expected or ()
    }
    observed = compute_maximum([scan.observed for scan in scans])
    return Scan(first.quantity, values, observed, expected or None)
