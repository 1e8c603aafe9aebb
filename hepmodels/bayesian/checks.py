"""Checks that a credible limit is determined by the data rather than by the prior."""

from collections.abc import Callable
from typing import Any

from hepmodels.bayesian.effective_priors import EffectivePrior
from hepmodels.bayesian.marginals import Marginal
from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.errors import MethodError
from hepmodels.results.notes import Note

MAX_EVENT_COUNT = 1e14
"""The rounding error of a log density is about 2e-16 per event, and NUTS tolerates about 0.05."""
MAX_TRUNCATION_SENSITIVITY = 0.25
MIN_REPORTED_SENSITIVITY = 0.02


def check_rounding_error(posterior: PosteriorModel) -> None:
    """Raise MethodError if the log density is too imprecise for MCMC."""
    likelihood = posterior.likelihood
    if (event_count := likelihood.data[likelihood.is_count].sum()) > MAX_EVENT_COUNT:
        raise MethodError(
            f"the observed and auxiliary counts sum to {event_count:.3g}, and above "
            f"{MAX_EVENT_COUNT:g} the rounding error of the log density is too large for MCMC; "
            "use 'cls-asymptotic' or 'profile', which are accurate at such counts"
        )


def check_tail(
    prior: EffectivePrior,
    cdf: Callable[[Any], Any],
    quantile: Callable[[Any], Any],
    initial_limit: float,
    cl: float,
    tolerance: float,
) -> float:
    """Return an upper cutoff of 1,000 times the limit, if the limit is insensitive to it.

    Raises MethodError if the limit changes by more than the fraction `tolerance` as the cutoff goes
    from 10 to 1,000 times the limit. Values are distances from the parameter's lower bound, and
    `initial_limit` is a first estimate of the limit.
    """
    cl, limit = max(cl, 0.9), initial_limit
    for _ in range(3):
        limit = float(quantile(cl * cdf(10 * limit)))
    shift = float(quantile(cl * cdf(1000 * limit))) / limit - 1
    if abs(shift) <= tolerance:
        return 1000 * limit
    name = prior.name
    change = f"moves by {shift:.1%}" if abs(shift) < 1 else "more than doubles"
    defect = "has too heavy a tail to sample" if prior.is_proper else "is improper"
    raise MethodError(
        f"the posterior of {name!r} {defect}: its {cl:.0%} quantile {change} as an upper cutoff "
        f"goes from 10 to 1,000 times that quantile. The data cannot exclude a large {name!r}, "
        "usually because another parameter, such as a Gaussian efficiency, can cancel it. Make "
        f"that parameter log-normal (NormSys), or give {name!r} a decreasing prior, such as "
        "hm.HalfNormal"
    )


def check_truncation(
    marginal: Marginal, name: str, probability: float, *, strict: bool = True
) -> tuple[Note, ...]:
    """Return a note if the quantile is sensitive to the prior's upper bound.

    The sensitivity is d(quantile) / d(bound). If `strict`, a sensitivity above
    `MAX_TRUNCATION_SENSITIVITY` raises MethodError.
    """
    if (upper := marginal.upper) == float("inf"):
        return ()
    limit = marginal.compute_quantile(probability)
    step = (upper - marginal.compute_quantile(0.05)) / 20
    sensitivity = (
        limit - marginal.compute_quantile(probability * marginal.compute_cdf(upper - step))
    ) / step
    if strict and sensitivity > MAX_TRUNCATION_SENSITIVITY:
        raise MethodError(
            f"the upper bound {upper:g} of {name!r} determines this result, not the data: the "
            f"quantile shifts by {sensitivity:.0%} of a shift of that bound. Widen the prior or "
            "the bounds, or use an unbounded prior, such as hm.HalfNormal"
        )
    if sensitivity > MIN_REPORTED_SENSITIVITY:
        return (
            Note(
                "prior_bound_sensitivity",
                f"the result shifts by {sensitivity:.0%} of a shift of the prior's upper bound "
                f"{upper:g}",
            ),
        )
    return ()
