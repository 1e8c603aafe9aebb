"""Credible limits and intervals from a marginal posterior."""

from collections.abc import Callable
from typing import NamedTuple

from hepmodels.bayesian.checks import check_truncation
from hepmodels.bayesian.effective_priors import describe_priors, resolve_priors
from hepmodels.bayesian.marginals import Marginal
from hepmodels.model.model import Model
from hepmodels.model.priors import LogUniform
from hepmodels.results.intervals import Interval, Limit
from hepmodels.results.notes import Note

MIN_TAIL_DRAWS = 30
"""The number of draws beyond a quantile that its estimate and its error require."""


class MarginalResult(NamedTuple):
    """A marginal posterior, with the name of the method that computed it and its notes."""

    poi: str
    marginal: Marginal
    method: str
    notes: tuple[Note, ...]


EndpointFunction = Callable[[Marginal], tuple[list[float], list[float]]]
"""Maps a marginal to the endpoints of a limit or an interval, and their Monte Carlo errors."""


def compute_sample_size_ratio(
    marginal: Marginal, endpoints: EndpointFunction, precision: float
) -> float:
    """Compute the required over the current number of draws, with a margin for noisy errors."""
    values, errors = endpoints(marginal)
    ratio = max(errors) / (precision * max(*map(abs, values), marginal.width))
    return ratio if ratio <= 1 else 1.15 * ratio**2


def make_limit_endpoints(cl: float) -> EndpointFunction:
    return lambda marginal: ([marginal.compute_quantile(cl)], [marginal.compute_error(cl)])


def make_interval_endpoints(cl: float, kind: str) -> EndpointFunction:
    if kind == "shortest":
        return lambda marginal: (
            [*marginal.find_shortest_interval(cl)],
            [*marginal.compute_shortest_errors(cl)],
        )
    tails = (1 - cl) / 2, (1 + cl) / 2
    return lambda marginal: (
        [*map(marginal.compute_quantile, tails)],
        [*map(marginal.compute_error, tails)],
    )


def build_limit(result: MarginalResult, cl: float) -> Limit:
    poi, marginal, method, notes = result
    return Limit(
        method=method,
        notes=notes + check_truncation(marginal, poi, cl),
        poi=poi,
        cl=cl,
        observed=marginal.compute_quantile(cl),
        error=marginal.compute_error(cl),
        scan=marginal.build_scan(),
    )


def build_interval(result: MarginalResult, cl: float, kind: str) -> Interval:
    """Build the interval. Truncation is only noted: a fraction, for example, may be near 1."""
    poi, marginal, method, notes = result
    (lower, upper), (lower_error, upper_error) = make_interval_endpoints(cl, kind)(marginal)
    note = f"the {kind} credible interval"
    if kind == "central" and marginal.find_shortest_interval(cl)[0] == marginal.lower:
        note += (
            f", which always excludes the bound {marginal.lower:g}; Bayes(kind='shortest') "
            "includes it"
        )
    return Interval(
        method=method,
        notes=(
            Note("interval_kind", note),
            *notes,
            *check_truncation(marginal, poi, (1 + cl) / 2, strict=False),
        ),
        poi=poi,
        cl=cl,
        lower=lower,
        upper=upper,
        estimate=marginal.compute_quantile(0.5),
        lower_error=0.0 if lower == marginal.lower else lower_error,
        upper_error=0.0 if upper == marginal.upper else upper_error,
        scan=marginal.build_scan(),
    )


def get_prior_notes(model: Model) -> tuple[Note, ...]:
    priors = resolve_priors(model)
    notes = [describe_priors(priors, model.pois)]
    if any(isinstance(priors[poi], LogUniform) for poi in model.pois):
        notes.append(
            "the result depends on the log-uniform prior's lower bound unless the data exclude it"
        )
    return tuple(Note("priors", note) for note in notes)
