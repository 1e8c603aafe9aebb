"""Local minimisation by the Newton kernel, with MIGRAD as the fallback."""

import math

import numpy as np

from hepmodels.errors import ConvergenceError, ModelError
from hepmodels.fitting.failures import describe_migrad_failure, describe_newton_failure, format_bin
from hepmodels.fitting.migrad import minimize_with_migrad
from hepmodels.kernels import entry_points
from hepmodels.kernels.entry_points import Minima as Minima
from hepmodels.kernels.entry_points import Minimum as Minimum
from hepmodels.kernels.newton_step import ParameterBounds
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.utils.typing import Floats, Mask

TOLERANCE = 1e-9
"""A fit has converged after a step whose predicted decrease of -ln L is below this."""
DIVERGENCE_FACTOR = 1e3
"""A normalisation may be diverging once it exceeds its initial value by this factor."""


def fix_parameters(bounds: ParameterBounds, *indices: int) -> ParameterBounds:
    """Return `bounds` with the parameters `indices` also fixed, at the start values of a fit."""
    fixed = bounds.fixed.copy()
    for index in indices:
        fixed[index] = True
    return ParameterBounds(bounds.lower, bounds.upper, fixed)


def is_at_bound(bounds: ParameterBounds, theta: Floats) -> Mask:
    """Return the mask of free parameters at a bound, for one point or for each row of `theta`."""
    return ((theta <= bounds.lower) | (theta >= bounds.upper)) > bounds.fixed


def find_yield_constraints(likelihood: Likelihood, theta: Floats) -> tuple[Mask, Mask]:
    """Find the bins whose constraint yield >= 0 is active, and the free parameters that it limits.

    A small yield is not at the constraint unless a parameter can also cancel it within 1e-3 of its
    conditional error. A change below 1e-30 events results from a factor of 0.
    """
    yields = likelihood.compute_means(theta)[: likelihood.bin_count]
    is_active, is_limited = np.zeros(len(yields), dtype=bool), np.zeros(len(theta), dtype=bool)
    if not len(small := np.flatnonzero(yields < ZERO_YIELD_TOLERANCE)):
        return is_active, is_limited
    steps = 1e-3 * likelihood.estimate_conditional_errors(theta) * ~likelihood.bounds.fixed
    jacobian = likelihood.compute_derivatives(theta).jacobian
    rows, columns = jacobian.global_part[small].nonzero()
    global_entries = small[rows], columns, jacobian.global_part[small[rows], columns]
    for bins, parameters, values in global_entries, likelihood.list_per_bin_entries(jacobian):
        cancels = abs(values) * steps[parameters] > np.maximum(yields[bins], 1e-30)
        cancels &= yields[bins] < ZERO_YIELD_TOLERANCE
        is_active[bins[cancels]] = is_limited[parameters[cancels]] = True
    return is_active, is_limited


def is_diverging(likelihood: Likelihood, bounds: ParameterBounds, theta: Floats) -> Mask:
    """Return the mask of free, unbounded parameters above DIVERGENCE_FACTOR times `init`."""
    large = (theta > DIVERGENCE_FACTOR * likelihood.init) & (likelihood.init > 0)
    return np.asarray(large & (bounds.upper == np.inf) & ~bounds.fixed)


def find_local_minima(
    likelihood: Likelihood,
    data: Floats,
    starts: Floats,
    bounds: ParameterBounds,
    *,
    guesses: Floats | None = None,
    profile_index: int = -1,
    tolerance: float = TOLERANCE,
    retry: bool = True,
) -> Minima:
    """Fit each row of `data` from the better of its start and its guess, without the GIL.

    A single row of `data`, `starts` or `guesses` is broadcast to all fits. `starts` must be within
    `bounds`. If `retry` is true, a failed fit is repeated with `TOLERANCE`, then with MIGRAD.
    """
    size, data = len(likelihood.names), _as_rows(data, len(likelihood.data))
    starts = _as_rows(starts, size)
    guesses = starts[:0] if guesses is None else _as_rows(guesses, size)
    fit_count = len(starts) if len(data) == 1 else len(data)
    out = Minima(
        np.empty((fit_count, size)),
        np.empty(fit_count),
        np.empty(fit_count),
        np.empty((fit_count, size)),
    )
    _minimize_rows(
        likelihood,
        _as_contiguous_bounds(bounds, size),
        data,
        starts,
        guesses,
        profile_index,
        tolerance,
        out,
        retry,
    )
    return out


def find_local_minimum(
    likelihood: Likelihood,
    data: Floats,
    start: Floats,
    bounds: ParameterBounds,
    *,
    guess: Floats | None = None,
    profile_index: int = -1,
) -> Minimum:
    """Find the local minimum from the better of `start` and `guess`, or raise ConvergenceError."""
    minimum = find_local_minima(
        likelihood, data, start, bounds, guesses=guess, profile_index=profile_index
    ).get_row(0)
    if math.isnan(minimum.deviance):
        raise build_convergence_error(likelihood, data, bounds, minimum.theta, profile_index)
    return minimum


class ContinuationSolver:
    """Warm-started fits of one data set, with the parameter `profile_index` fixed.

    The inputs are converted once. `find_local_minimum` converts them on every call, which takes
    longer than a small fit.
    """

    def __init__(
        self, likelihood: Likelihood, data: Floats, bounds: ParameterBounds, profile_index: int
    ) -> None:
        self.bounds = _as_contiguous_bounds(
            fix_parameters(bounds, profile_index), len(likelihood.names)
        )
        self._likelihood, self._data = likelihood, _as_rows(data, len(likelihood.data))
        self._profile_index = profile_index

    def fit_at(self, value: float, origin: Minimum) -> Minimum:
        """Fit at `value`, starting from the fit `origin`, or raise ConvergenceError."""
        likelihood, profile_index, start = (
            self._likelihood,
            self._profile_index,
            origin.theta[None].copy(),
        )
        guess = origin.tangent[None] * (value - start.item(profile_index))
        guess += start
        start[0, profile_index] = value
        out = Minima(np.empty(start.shape), np.empty(1), np.empty(1), np.empty(start.shape))
        _minimize_rows(
            likelihood, self.bounds, self._data, start, guess, profile_index, TOLERANCE, out
        )
        if math.isnan((minimum := out.get_row(0)).deviance):
            raise build_convergence_error(
                likelihood, self._data[0], self.bounds, minimum.theta, profile_index
            )
        return minimum


def build_convergence_error(
    likelihood: Likelihood, data: Floats, bounds: ParameterBounds, theta: Floats, *indices: int
) -> ConvergenceError:
    """Build the error for a fit that failed at `theta`; `indices` are its tested parameters.

    The Newton solver is run once more from `theta`, to find the criterion that it misses.
    """
    tested = [f"{likelihood.names[index]} = {theta[index]:.6g}" for index in indices if index >= 0]
    location = f" at {', '.join(tested)}" if tested else ""
    if likelihood.minimizer == "newton" and math.isnan(
        find_local_minima(likelihood, data, theta, bounds, retry=False).deviance.item()
    ):
        cause = describe_newton_failure(likelihood, TOLERANCE)
    else:
        cause = describe_migrad_failure(likelihood, data, theta, bounds)
    names = ", ".join(np.compress(is_diverging(likelihood, bounds, theta), likelihood.names))
    hint = f"; set an upper bound on {names}, which may be diverging" if names else ""
    return ConvergenceError(f"the fit{location} did not converge: {cause}{hint}")


def build_impossible_data_error(likelihood: Likelihood, data: Floats, theta: Floats) -> ModelError:
    """Build the error for `data` with zero likelihood everywhere; `theta` is the last iterate."""
    mean, bin_count = likelihood.compute_means(theta), likelihood.bin_count
    if not np.isfinite(mean).all():
        row = int(np.argmin(np.isfinite(mean)))
    else:
        row = int(np.argmax(np.where(data > 0, mean <= 0, mean < 0)))
    if row >= bin_count:
        name = likelihood.names[likelihood.constrained_indices[row - bin_count]]
        return ModelError(f"parameter {name!r}: its constraint has zero likelihood at its value")
    return ModelError(
        f"{format_bin(likelihood, row)}: {data[row]:g} events are "
        f"observed, but the model expects {mean[row]:.3g} and the fit found no valid yield"
    )


# The kernel checks neither types nor shapes.
def _as_rows(rows: Floats, width: int) -> Floats:
    rows = np.array(rows, float, order="C", ndmin=2)
    assert rows.shape[1:] == (width,)
    return rows


def _as_contiguous_bounds(bounds: ParameterBounds, size: int) -> ParameterBounds:
    convert = np.ascontiguousarray
    assert bounds.lower.shape == bounds.upper.shape == bounds.fixed.shape == (size,)
    return ParameterBounds(
        convert(bounds.lower, float), convert(bounds.upper, float), convert(bounds.fixed, bool)
    )


def _minimize_on_both_sides_of_zero(
    likelihood: Likelihood,
    data: Floats,
    theta: Floats,
    bounds: ParameterBounds,
    profile_index: int,
    tolerance: float,
) -> Minimum | None:
    """Repeat a fit that stalled at `theta` with a normalisation near 0, with 0 as a bound.

    An `AdditiveStatError` of one sample scales with the absolute value of its normalisation, so it
    has a kink at 0. Returns None if no unconstrained parameter is near 0, or if a fit fails.
    """
    margins = 1e-9 * likelihood.estimate_conditional_errors(theta, data)
    is_near_zero = (abs(theta) < 1e4 * margins) & (bounds.lower < -margins) & (bounds.upper > 0)
    is_near_zero[likelihood.constrained_indices] = False
    for index in np.flatnonzero(is_near_zero & ~bounds.fixed)[:1]:
        is_split = np.arange(len(theta)) == index
        positive, negative = (
            find_local_minima(
                likelihood,
                data,
                np.where(is_split, np.clip(theta, half.lower, half.upper), theta),
                half,
                profile_index=profile_index,
                tolerance=tolerance,
                retry=False,
            ).get_row(0)
            for half in (
                bounds._replace(lower=np.where(is_split, 0.0, bounds.lower)),
                bounds._replace(upper=np.where(is_split, -margins, bounds.upper)),
            )
        )
        if not math.isnan(positive.deviance + negative.deviance):
            return negative if negative.deviance < positive.deviance else positive
    return None


def _minimize_rows(
    likelihood: Likelihood,
    bounds: ParameterBounds,
    data: Floats,
    starts: Floats,
    guesses: Floats,
    profile_index: int,
    tolerance: float,
    out: Minima,
    retry: bool = True,
) -> None:
    """Write the fit of each row to `out`. The result of a MIGRAD retry is refined by Newton."""
    use_newton = likelihood.minimizer == "newton"
    if use_newton:
        failure_count = likelihood.call_kernel(
            entry_points.minimize_batch,
            bounds,
            data,
            starts,
            guesses,
            profile_index,
            tolerance,
            out,
        )
        if not (failure_count and retry):
            return
        if tolerance > TOLERANCE:
            # Inaccurate minima give inaccurate multipliers for the constraints yield >= 0, whose
            # penalties then grow until the solver stalls.
            rows = np.flatnonzero(np.isnan(out.deviance))
            precise = find_local_minima(
                likelihood,
                data[rows % len(data)],
                starts[rows % len(starts)],
                bounds,
                guesses=guesses[rows % len(guesses)] if len(guesses) else None,
                profile_index=profile_index,
            )
            for field, precise_field in zip(out, precise, strict=True):
                field[rows] = precise_field
            return
    for row in np.flatnonzero(np.isnan(out.deviance)) if use_newton else range(len(out.deviance)):
        counts = data[row % len(data)]
        if use_newton and (
            minimum := _minimize_on_both_sides_of_zero(
                likelihood, counts, out.theta[row], bounds, profile_index, tolerance
            )
        ):
            out.theta[row], out.deviance[row], out.derivative[row], out.tangent[row] = minimum
            continue
        theta, deviance = minimize_with_migrad(
            likelihood, counts, starts[row % len(starts)], bounds
        )
        if use_newton:
            row_out, start = (
                Minima(*(field[row : row + 1] for field in out)),
                _as_rows(theta, len(theta)),
            )
            _minimize_rows(
                likelihood,
                bounds,
                counts[None],
                start,
                start[:0],
                profile_index,
                tolerance,
                row_out,
                False,
            )
        if not use_newton or math.isnan(out.deviance[row]):
            has_derivative = profile_index >= 0 and deviance < math.inf
            out.theta[row], out.deviance[row], out.tangent[row] = theta, deviance, 0.0
            out.derivative[row] = (
                likelihood.compute_gradient(theta, counts)[profile_index] if has_derivative else 0.0
            )


ZERO_YIELD_TOLERANCE = 1e-6
"""The constraint yield >= 0 is considered active for a yield below this."""
