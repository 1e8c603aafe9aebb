"""The terms of -ln(L / L_saturated), one for each datum, as functions of their means."""

import math

from hepmodels.kernels.arrays import Constraints
from hepmodels.kernels.buffers import DevianceTerms
from hepmodels.kernels.jit import kernel
from hepmodels.utils.typing import Floats

# The codes of `likelihood.families`.
POISSON, GAUSSIAN, NORMAL_COUNT = range(3)


@kernel
def estimate_width(family: int, datum: float, shape: Floats) -> float:
    """Return `Family.compute_width`, which scales the damping of Newton steps."""
    return shape[0] if family == GAUSSIAN else math.sqrt(max(abs(datum), 1.0))


@kernel
def sum_terms(
    constraints: Constraints, data: Floats, terms: DevianceTerms, extrapolation_threshold: float
) -> float:
    """Return half the deviance, and store the first two derivatives of each term in `terms`.

    If `extrapolation_threshold` is 0, the result is infinite where a non-zero count has a mean <=
    0. Otherwise the term is extrapolated quadratically below mean = extrapolation_threshold *
    datum.
    """
    bin_count = len(data) - len(constraints.family)
    total = 0.0
    for row in range(len(data)):
        family = POISSON if row < bin_count else constraints.family[row - bin_count]
        datum, mean = data[row], terms.mean[row]
        if family == GAUSSIAN:
            sigma = constraints.shape[row - bin_count, 0]
            curvature = 1 / (sigma * sigma)
            derivative = (mean - datum) * curvature
            value = (mean - datum) * derivative / 2
        elif family == POISSON and datum == 0:
            value, derivative, curvature = _compute_empty_bin_term(
                mean, terms.multiplier[row], terms.penalty_parameter[row]
            )
        else:
            mle = datum if family == POISSON else _compute_normal_count_mle(datum)
            expansion_point = max(mean, extrapolation_threshold * mle)
            if not expansion_point > 0:
                return math.inf
            if family == POISSON:
                value, derivative, curvature = _compute_poisson_term(datum, expansion_point)
            else:
                value, derivative, curvature = _compute_normal_count_term(
                    datum, expansion_point, mle
                )
            value += (mean - expansion_point) * (
                derivative + curvature * (mean - expansion_point) / 2
            )
            derivative += curvature * (mean - expansion_point)
        total += value
        terms.derivative[row], terms.curvature[row] = derivative, curvature
    return total if total < math.inf else math.inf  # Also for NaN.


@kernel
def _compute_poisson_term(count: float, mean: float) -> tuple[float, float, float]:
    """Return mean - count - count ln(mean / count) and its first two derivatives.

    The form avoids cancellation, so it is accurate at 1e11 events.
    """
    excess = (mean - count) / count
    log_ratio = math.log1p(excess) if excess > -0.5 else math.log(mean / count)
    return count * (excess - log_ratio), (mean - count) / mean, count / (mean * mean)


@kernel
def _compute_empty_bin_term(
    mean: float, multiplier: float, penalty_parameter: float
) -> tuple[float, float, float]:
    """Return the Poisson term of a zero count and its first two derivatives.

    The term is mean + (max(0, multiplier - k mean)^2 - multiplier^2) / (2 k), where k is
    `penalty_parameter`: the augmented Lagrangian of the constraint mean >= 0.
    """
    multiplier_estimate = multiplier - penalty_parameter * mean
    if multiplier_estimate > 0:
        return (
            mean * (1 - multiplier + penalty_parameter * mean / 2),
            1 - multiplier_estimate,
            penalty_parameter,
        )
    offset = multiplier * multiplier / (2 * penalty_parameter) if multiplier else 0.0
    return mean - offset, 1.0, 0.0


@kernel
def _compute_normal_count_mle(datum: float) -> float:
    """Return (sqrt(1 + 4 datum^2) - 1) / 2, the mean that minimises the normal-count term."""
    return 2 * datum * datum / (math.sqrt(1 + 4 * datum * datum) + 1)


@kernel
def _compute_normal_count_term(datum: float, mean: float, mle: float) -> tuple[float, float, float]:
    """Return f(mean) - f(mle) and its first two derivatives.

    f(mean) = (datum - mean)^2 / (2 mean) + ln(mean) / 2, with its minimum at `mle`.
    """
    squares = (datum - mean) * (datum - mean) / mean - (datum - mle) * (datum - mle) / mle
    derivative = ((mean - datum) * (mean + datum) + mean) / (2 * mean * mean)
    curvature = (datum * datum / mean - 0.5) / (mean * mean)
    return (squares + math.log(mean / mle)) / 2, derivative, curvature
