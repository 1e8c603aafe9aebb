"""Runs the calculations of a report, each once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from hepmodels.api import diagnostics
from hepmodels.api.common import share_checkpoint
from hepmodels.api.compare import compare
from hepmodels.api.fit import fit as fit_model
from hepmodels.api.fit import profile_scan
from hepmodels.api.intervals import interval, upper_limit
from hepmodels.api.methods import DEFAULTS, replace_precision, resolve_methods
from hepmodels.api.posterior import prior_sensitivity, sample
from hepmodels.bayesian.method import Bayes
from hepmodels.bayesian.quadrature import as_quadrature
from hepmodels.errors import CalculationError, call_or_return_error, collect_results
from hepmodels.frequentist.calculators.auto import Auto
from hepmodels.frequentist.constructions import CLs, FeldmanCousins
from hepmodels.likelihood.likelihood import Minimizer
from hepmodels.model.model import Model
from hepmodels.results.comparison import ComparedResult, Comparison, PriorSensitivity, Quantity
from hepmodels.results.diagnostics import Breakdown, Correlations, Impacts, Pulls
from hepmodels.results.fit import Fit, ProfileScan
from hepmodels.results.yields import GoodnessOfFit, Yields
from hepmodels.utils.parallel import RunOptions

MAX_TABULATED_BINS = 12
RELATED_METHODS: Mapping[Quantity, Mapping[str, str]] = {
    "interval": {"cls": "fc", "cls-asymptotic": "profile"}
    | {name: name for name in ("fc", "profile", "rstar", "bayes", "bayes-mcmc")},
    "significance": {"cls": "auto", "cls-asymptotic": "asymptotic"}
    | {"profile": "asymptotic", "rstar": "rstar"},
}
"""By quantity, the interval or significance method that corresponds to each limit method."""
MAX_FREE_PARAMETERS = 100
"""A model with more free parameters is large: its chains and its toy intervals take minutes."""
CHAIN_PRECISION = 0.02


class ReportSettings(NamedTuple):
    """The methods of a report, and the precision of their toys and chains.

    Attributes
    ----------
    methods
        The default methods for the limits.
    overrides
        By method name, a less precise method that replaces it; None omits that interval.
    prior_method
        The method for the table of priors, which runs its own chains; None omits the table.
    toy_count
        The number of toys for the goodness of fit.
    """

    methods: Sequence[str]
    overrides: Mapping[str, Any]
    prior_method: Bayes | None
    toy_count: int


DEFAULT_SETTINGS = ReportSettings(
    methods=DEFAULTS["limit"].methods,
    overrides={"fc": FeldmanCousins(Auto(precision=0.03))},
    prior_method=Bayes(precision=0.03),
    toy_count=2000,
)
LARGE_MODEL_SETTINGS = ReportSettings(
    methods=[name for name in DEFAULT_SETTINGS.methods if name != "bayes"],
    overrides={"cls": CLs(Auto(precision=0.03)), "auto": Auto(precision=0.1), "fc": None},
    prior_method=None,
    toy_count=500,
)


@dataclass(frozen=True)
class ReportData:
    """The results that a report shows. A calculation that raised is represented by its exception.

    `posterior` is None if no chains were needed. `priors` is None if no Bayesian method gave a
    limit, or if the model `is_large`.
    """

    model: Model
    is_large: bool
    fit: Fit
    comparisons: Mapping[Quantity, Comparison]
    posterior: Any
    priors: PriorSensitivity | CalculationError | None
    profile: ProfileScan | CalculationError
    goodness_of_fit: GoodnessOfFit | CalculationError
    pulls: Pulls | CalculationError
    correlations: Correlations | CalculationError
    impacts: Impacts | CalculationError
    breakdown: Breakdown | CalculationError
    prefit: Yields
    postfit: Yields | CalculationError


def compute_report_data(
    model: Model,
    methods: Sequence[Any] | None,
    cl: float,
    run_options: RunOptions,
    minimizer: Minimizer = "newton",
    precision: float | None = None,
) -> ReportData:
    """Run all calculations, sharing one posterior between limit, interval and diagnostics."""
    is_large = sum(not entry.fixed for entry in model.parameters.values()) > MAX_FREE_PARAMETERS
    settings = LARGE_MODEL_SETTINGS if is_large else DEFAULT_SETTINGS
    requested = resolve_methods(
        "limit", settings.methods if methods is None else methods, precision
    )
    identity = "report", list(requested), cl, run_options.seed, minimizer, precision
    checkpoint = share_checkpoint(run_options.checkpoint, model, *identity)
    options = {"seed": run_options.seed, "executor": run_options.executor, "checkpoint": checkpoint}
    compare_options = {**options, "minimizer": minimizer}
    fit, posterior, priors = fit_model(model, minimizer=minimizer), None, None
    if "bayes-mcmc" in requested or (
        "bayes" in requested and not call_or_return_error(as_quadrature, model)
    ):
        posterior = call_or_return_error(
            sample, model, precision=precision or CHAIN_PRECISION, **options
        )
    limit_methods = {
        name: settings.overrides.get(name) or method for name, method in requested.items()
    }
    comparisons = {
        "limit": _compare_methods(
            model, "limit", limit_methods, cl, posterior, precision, compare_options
        )
    }
    for quantity, related_names in RELATED_METHODS.items():
        names = [related_names[name] for name in requested if name in related_names]
        related = {name: method for name in names if (method := settings.overrides.get(name, name))}
        if related:
            level = DEFAULTS[quantity].cl
            comparisons[quantity] = _compare_methods(
                model, quantity, related, level, posterior, precision, compare_options
            )
    if settings.prior_method and any(
        name in comparisons["limit"] for name in ("bayes", "bayes-mcmc")
    ):
        priors = call_or_return_error(
            prior_sensitivity,
            model,
            cl=cl,
            method=settings.prior_method,
            precision=precision,
            **options,
        )
    shared = {
        "minimizer": minimizer,
        "posterior": None if isinstance(posterior, CalculationError) else posterior,
    }
    per_bin = len(model.bin_names) <= MAX_TABULATED_BINS
    return ReportData(
        model=model,
        is_large=is_large,
        fit=fit,
        comparisons=comparisons,  # type: ignore[arg-type]
        posterior=posterior,
        priors=priors,
        profile=call_or_return_error(profile_scan, model, minimizer=minimizer),
        goodness_of_fit=call_or_return_error(
            diagnostics.goodness_of_fit, model, toys=settings.toy_count, **shared, **options
        ),
        pulls=call_or_return_error(diagnostics.pulls, model, **shared),
        correlations=call_or_return_error(diagnostics.correlations, model, **shared),
        impacts=call_or_return_error(diagnostics.impacts, model, **shared),
        breakdown=call_or_return_error(diagnostics.breakdown, model, **shared),
        prefit=diagnostics.yields(model, prefit=True, per_bin=per_bin),
        postfit=call_or_return_error(diagnostics.yields, model, per_bin=per_bin, **shared),
    )


def _compare_methods(
    model: Model,
    quantity: Quantity,
    methods: Mapping[str, Any],
    cl: float,
    posterior: Any,
    precision: float | None,
    options: Mapping[str, Any],
) -> Comparison:
    """Compare as `compare` does, but reuse `posterior` and do not raise if every method fails."""

    def run_method(name: str) -> ComparedResult:
        if posterior is None or name not in ("bayes", "bayes-mcmc"):
            (resolved,) = resolve_methods(quantity, [methods[name]]).values()
            comparison = compare(
                model, [replace_precision(resolved, precision)], cl, question=quantity, **options
            )
            return next(iter(comparison.results.values()))
        if isinstance(posterior, CalculationError):
            raise posterior
        compute_result = upper_limit if quantity == "limit" else interval
        return compute_result(posterior, "bayes", cl, poi=model.poi)

    results, refused = collect_results(run_method, methods, allow_empty=True)
    return Comparison(
        method="compare", question=quantity, poi=model.poi, cl=cl, results=results, refused=refused
    )
