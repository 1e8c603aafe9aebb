"""The report's explanations of differences between limits, and its checks of fit and chains."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from hepmodels.errors import CalculationError
from hepmodels.report.data import ReportData
from hepmodels.results.comparison import PriorSensitivity
from hepmodels.results.diagnostics import Correlations, Pulls
from hepmodels.results.intervals import Limit
from hepmodels.results.notes import join_notes
from hepmodels.utils.tables import (
    Cell,
    Estimate,
    Number,
    Table,
    format_count,
    format_number,
)

# Beyond these thresholds, a check has the status "warning".
MAX_PULL = 2.0
MIN_CONSTRAINT = 0.5
MAX_CORRELATION = 0.95
MIN_PVALUE = 0.01


def tabulate_differences(data: ReportData) -> Table:
    """Tabulate the pairs of limits whose methods differ in exactly one respect."""
    limits = {
        name: result
        for name, result in data.comparisons["limit"].results.items()
        if isinstance(result, Limit)
    }
    frequentist = "cls" if "cls" in limits else "cls-asymptotic"
    bayesian = "bayes" if "bayes" in limits else "bayes-mcmc"
    pairs = [
        ("Boundary", "profile", "cls-asymptotic", _explain_boundary),
        ("Discreteness", "cls-asymptotic", "cls", _explain_discreteness),
        ("Skewness", "profile", "rstar", _explain_skewness),
        ("Prior", frequentist, bayesian, _explain_prior),
    ]
    rows = [
        [
            cause,
            f"{first} → {second}",
            _build_change_cell(limits[first], limits[second]),
            explain(data),
        ]
        for cause, first, second, explain in pairs
        if first in limits and second in limits
    ]
    return Table("", ["cause", "from, to", "change", "explanation"], rows)


def _build_change_cell(first: Limit, second: Limit) -> Cell:
    if not first.observed or second.observed is None:
        return t"{first.to_cell()} to {second.to_cell()}"
    change = (second.observed - first.observed) / abs(first.observed)
    error = math.hypot(first.error, second.error) / abs(first.observed)
    cell = Number(change, "+.1%")
    return t"{cell} +- {Number(error, '.1%')}" if error >= 5e-4 else cell


def _explain_boundary(data: ReportData) -> str:
    fit, poi = data.fit, data.model.poi
    state = "on its bound"
    if fit.errors[poi] == math.inf:
        state = "undetermined"
    elif poi not in fit.on_boundary:
        state = f"{fit.values[poi] / fit.errors[poi]:.1f} standard errors from 0"
    return (
        f"The best fit of {poi} is {state}. A deficit lowers the profile limit, and can make it "
        "empty. CLs divides by the background-only p-value, which compensates for that; for a "
        "significant excess the two are equal."
    )


def _explain_discreteness(data: ReportData) -> str:
    selection = join_notes(data.comparisons["limit"]["cls"].notes, "method_selected")
    return (
        f"By default, {selection}. The asymptotic formulae treat counts as continuous "
        "and the model as linear; exact sums and toys assume neither."
    )


def _explain_skewness(data: ReportData) -> str:
    nuisance_count = len(data.fit.values) - len(data.fit.fixed) - 1
    nuisances = format_count(nuisance_count, "nuisance parameter")
    bias = f", and fitting {nuisances} biases it" * bool(nuisance_count)
    return (
        f"The likelihood root is Gaussian only to first order{bias}. r* corrects that to third "
        "order, but neither for discreteness nor for the boundary."
    )


def _explain_prior(data: ReportData) -> str:
    text = (
        "The posterior integrates over nuisance parameters, which CLs fits, and needs a prior. "
        "For one bin with a known background, a flat prior gives the exact CLs limit."
    )
    if isinstance(data.priors, PriorSensitivity):
        limits = [limit.observed or 0.0 for limit in data.priors.limits.values()]
        lowest, highest = format_number(min(limits), 3), format_number(max(limits), 3)
        text += f" The priors below give {lowest} to {highest}."
    return text


class Check(NamedTuple):
    """One check. The status "warning" need not imply an error; "none" means not applicable."""

    status: Literal["ok", "warning", "failed", "none"]
    subject: str
    message: Cell


def run_checks(data: ReportData) -> Iterator[Check]:
    """Yield the checks of the fit, the diagnostics, the toys and the chains."""
    fit = data.fit
    yield _build_check(bool(fit.notes), "Fit", "; ".join(["converged", *fit.notes]))
    yield from _check_goodness_of_fit(data)
    if isinstance(data.pulls, Pulls):
        yield from _check_pulls(data.pulls)
    if isinstance(result := data.correlations, Correlations):
        for i, j in result.strongest(1):
            value, names = result.matrix[i, j], (result.names[i], result.names[j])
            message = f"{value:+.2f}, of {names[0]} and {names[1]}"
            yield _build_check(abs(value) > MAX_CORRELATION, "Strongest correlation", message)
    for subject in ("pulls", "impacts", "breakdown", "profile"):
        if isinstance(error := getattr(data, subject), CalculationError):
            yield _build_error_check(subject.capitalize(), error)
    yield from _check_sampling(data)


def _check_goodness_of_fit(data: ReportData) -> Iterator[Check]:
    if isinstance(result := data.goodness_of_fit, CalculationError):
        yield _build_error_check("Goodness of fit", result)
        return
    message = t"p = {Estimate(result.pvalue, result.error)} ({result.method})"
    yield _build_check(result.pvalue < MIN_PVALUE, "Goodness of fit", message)
    if result.posterior_pvalue is not None:
        message = t"p = {Estimate(result.posterior_pvalue, result.posterior_error)}"
        yield _build_check(
            result.posterior_pvalue < MIN_PVALUE, "Posterior predictive check", message
        )


def _check_pulls(pulls: Pulls) -> Iterator[Check]:
    if names := pulls.ranked():
        pull, name = max((abs(pulls[name].pull or 0.0), name) for name in names)
        yield _build_check(pull > MAX_PULL, "Largest pull", f"{pulls[name].pull:+.2f}, of {name}")
        constraint, name = min((pulls[name].constraint or 0.0, name) for name in names)
        message = f"the error of {name} is {constraint:.2f} of its width"
        yield _build_check(constraint < MIN_CONSTRAINT, "Tightest constraint", message)


def _check_sampling(data: ReportData) -> Iterator[Check]:
    results = [
        result for comparison in data.comparisons.values() for result in comparison.results.values()
    ]
    if toy_count := sum(result.toys for result in results):
        failed_count = sum(result.failed_toys for result in results)
        yield _build_check(failed_count > 0, "Toy fits", f"{failed_count} of {toy_count} failed")
    if isinstance(data.posterior, CalculationError):
        yield _build_error_check("Chains", data.posterior)
    elif data.posterior is not None:
        yield Check("ok", "Chains", data.posterior["posterior"].attrs["diagnostics"])
    elif any(result.method == "bayes-exact" for result in results):
        yield Check("none", "Chains", "the posterior is from quadrature, which needs no chains")


def _build_check(is_warning: bool, subject: str, message: Cell) -> Check:
    return Check("warning" if is_warning else "ok", subject, message)


def _build_error_check(subject: str, error: Exception) -> Check:
    return Check("failed" if isinstance(error, RuntimeError) else "none", subject, str(error))
