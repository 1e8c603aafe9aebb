"""Fit diagnostics, each with its Bayesian equivalent if a `posterior` is passed.

For the background-only fit, pass `model.fix(mu=0)`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hepmodels.api.common import (
    Checkpoint,
    attach_provenance,
    build_context,
    share_checkpoint,
    validate_model,
)
from hepmodels.diagnostics import goodness_of_fit as gof_diagnostics
from hepmodels.diagnostics import impacts as impact_diagnostics
from hepmodels.diagnostics import posterior as posterior_diagnostics
from hepmodels.diagnostics import pulls as pull_diagnostics
from hepmodels.diagnostics import yields as yield_diagnostics
from hepmodels.diagnostics.impacts import run_without_poi_bounds
from hepmodels.errors import ModelError, build_name_error, error_context
from hepmodels.fitting.best_fit import BestFit, run_diagnostic
from hepmodels.likelihood.likelihood import Likelihood, Minimizer
from hepmodels.model.model import Model, expand_names
from hepmodels.results.diagnostics import Breakdown, Correlations, Impacts, Pulls
from hepmodels.results.notes import Note
from hepmodels.results.yields import GoodnessOfFit, Yields
from hepmodels.utils.parallel import RunOptions
from hepmodels.utils.validation import check_count

GOODNESS_METHODS = ("auto", "asymptotic", "toys")
MAX_TOY_COUNT = 10_000_000


def pulls(model: Model, *, posterior: Any = None, minimizer: Minimizer = "newton") -> Pulls:
    """Compute the pull and the post-fit constraint of each parameter.

    The pull is the shift from the auxiliary measurement, in units of that measurement's width.
    Errors are from the Hessian, and from MINOS near a boundary.

    Parameters
    ----------
    model
        The model. For the background-only fit, pass `model.fix(mu=0)`.
    posterior
        The result of `sample` for this model, to add the Bayesian equivalent. Default: none.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.

    Returns
    -------
    Pulls
        The value, errors, `pull` and `constraint` of each parameter, by name.

    Raises
    ------
    ModelError
        If an argument is invalid, or `posterior` belongs to another model.
    ConvergenceError
        If a fit does not converge, or `posterior` fails the convergence checks.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.Counting(12, 6, background_error=2).fix(mu=0)
    >>> round(hm.pulls(model)["b"].pull, 2)
    1.0
    """
    result = run_diagnostic(
        Likelihood(validate_model(model), minimizer), pull_diagnostics.compute_pulls
    )
    if posterior is not None:
        result = posterior_diagnostics.add_posterior_pulls(
            result, model, posterior_diagnostics.extract_draws(posterior, model)
        )
    return attach_provenance(result, model, minimizer=minimizer)


def correlations(
    model: Model,
    parameters: str | Sequence[str] | None = None,
    *,
    posterior: Any = None,
    minimizer: Minimizer = "newton",
) -> Correlations:
    """Compute the correlation matrix of the parameters at the best fit.

    Parameters
    ----------
    model
        The model, with its observed data.
    parameters
        Names of parameters, of per-bin parameter vectors or of groups. Default: all free
        parameters.
    posterior
        The result of `sample` for this model, to add the Bayesian equivalent. Default: none.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.

    Returns
    -------
    Correlations
        `matrix` has its rows and columns in the order of `names`.

    Raises
    ------
    ModelError
        If an argument is invalid, or `posterior` belongs to another model.
    ConvergenceError
        If a fit does not converge, or `posterior` fails the convergence checks.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.OnOff(n_on=17, n_off=40, tau=10.5)
    >>> round(float(hm.correlations(model).matrix[0, 1]), 2)
    -0.14
    """
    likelihood = Likelihood(validate_model(model), minimizer)
    names = None if parameters is None else expand_names(model, parameters, "'parameters'")
    result = run_diagnostic(
        likelihood, lambda best_fit: pull_diagnostics.compute_correlations(best_fit, names)
    )
    if posterior is not None:
        result = posterior_diagnostics.add_posterior_correlations(
            result, model, posterior_diagnostics.extract_draws(posterior, model)
        )
    return attach_provenance(result, model, parameters=names, minimizer=minimizer)


def impacts(
    model: Model, *, poi: str | None = None, posterior: Any = None, minimizer: Minimizer = "newton"
) -> Impacts:
    """Rank the nuisance parameters by the shift that each causes in the POI.

    Each is fixed at its best fit plus and minus its post-fit error, and its constraint's width, and
    the other parameters are refitted. The bounds of the POI are removed for these fits.

    Parameters
    ----------
    model
        The model, with its observed data.
    poi
        The parameter of interest (POI). Default: the model's.
    posterior
        The result of `sample` for this model, to add the Bayesian equivalent. Default: none.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.

    Returns
    -------
    Impacts
        The shifts `up`, `down`, `prefit_up` and `prefit_down`, by nuisance parameter name.

    Raises
    ------
    ModelError
        If an argument is invalid, or `posterior` belongs to another model.
    ConvergenceError
        If a fit does not converge, or `posterior` fails the convergence checks.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.Counting(12, 6, background_error=2)
    >>> round(hm.impacts(model)["b"].up, 2)
    -2.0
    """
    context = build_context(model, poi, minimizer)
    result = run_diagnostic(
        context.likelihood,
        lambda best_fit: run_without_poi_bounds(
            impact_diagnostics.compute_impacts, context.poi, best_fit
        ),
    )
    if posterior is not None:
        result = posterior_diagnostics.add_posterior_impacts(
            result, model, posterior_diagnostics.extract_draws(posterior, model)
        )
    return attach_provenance(result, context.model, minimizer=minimizer)


def breakdown(
    model: Model,
    groups: Mapping[str, str | Sequence[str]] | None = None,
    *,
    poi: str | None = None,
    posterior: Any = None,
    minimizer: Minimizer = "newton",
) -> Breakdown:
    """Split the error of the POI into statistical and systematic components, and by group.

    Parameters
    ----------
    model
        The model, with its observed data.
    groups
        Maps labels to parameter names. Default: the model's groups or, if it has none, the global
        systematics, the per-bin errors and the unconstrained parameters.
    poi
        The parameter of interest (POI). Default: the model's.
    posterior
        The result of `sample` for this model, to add the Bayesian equivalent. Default: none.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.

    Returns
    -------
    Breakdown
        The `total`, `statistical` and `systematic` errors, and those of the `groups`.

    Raises
    ------
    ModelError
        If an argument is invalid, or `posterior` belongs to another model.
    ConvergenceError
        If a fit does not converge, or `posterior` fails the convergence checks.

    Examples
    --------
    >>> import hepmodels as hm
    >>> result = hm.breakdown(hm.Counting(12, 6, background_error=2))
    >>> round(result.statistical.up, 1), round(result.systematic.up, 1)
    (3.8, 1.9)
    """
    context = build_context(model, poi, minimizer)
    if not isinstance(groups, Mapping | None):
        raise ModelError(f"'groups' must map labels to parameter names, not {groups!r:.60}")
    members = {}
    for label, names in (groups or impact_diagnostics.get_default_groups(context.model)).items():
        with error_context(f"group {label!r}"):
            members[str(label)] = expand_names(model, names, "its members")
    compute_breakdown = partial(impact_diagnostics.compute_breakdown, groups=members)
    result = run_diagnostic(
        context.likelihood,
        lambda best_fit: run_without_poi_bounds(compute_breakdown, context.poi, best_fit),
    )
    if posterior is not None:
        result = posterior_diagnostics.add_posterior_breakdown(
            result, context.model, posterior_diagnostics.extract_draws(posterior, model), members
        )
    return attach_provenance(result, context.model, groups=members, minimizer=minimizer)


def yields(
    model: Model,
    *,
    prefit: bool = False,
    per_bin: bool = False,
    posterior: Any = None,
    minimizer: Minimizer = "newton",
) -> Yields:
    """Compute the expected events of each sample, with their errors, after or before the fit.

    Parameters
    ----------
    model
        The model. For the background-only fit, pass `model.fix(mu=0)`.
    prefit
        Whether to use the pre-fit values and errors; excludes `posterior`. Default False.
    per_bin
        Whether to print and export every bin instead of each channel's sum. The result contains
        both. Default False.
    posterior
        The result of `sample` for this model, to add the Bayesian equivalent. Default: none.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.

    Returns
    -------
    hepmodels.Yields
        The `samples`, the `background` and the `total` of each channel, by channel name.

    Raises
    ------
    ModelError
        If an argument is invalid, or `posterior` belongs to another model.
    ConvergenceError
        If a fit does not converge, or `posterior` fails the convergence checks.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.OnOff(n_on=17, n_off=40, tau=10.5)
    >>> round(hm.yields(model)["on"].background.sum, 2)
    3.81
    """
    likelihood = Likelihood(validate_model(model), minimizer)

    def compute_postfit(best_fit: BestFit) -> Yields:
        channels = yield_diagnostics.compute_postfit_yields(best_fit)
        return Yields(
            method="hessian",
            stage="post-fit",
            per_bin=per_bin,
            channels=channels,
            notes=best_fit.notes,
        )

    if prefit and posterior is not None:
        raise ModelError("'posterior' applies only to post-fit yields; omit 'prefit'")
    if prefit:
        channels = yield_diagnostics.compute_prefit_yields(likelihood)
        result = Yields(method="nominal", stage="pre-fit", per_bin=per_bin, channels=channels)
    else:
        result = run_diagnostic(likelihood, compute_postfit)
    if posterior is not None:
        result = posterior_diagnostics.add_posterior_yields(
            result, likelihood, posterior_diagnostics.extract_draws(posterior, model)
        )
    return attach_provenance(result, model, prefit=prefit, minimizer=minimizer)


def goodness_of_fit(
    model: Model,
    method: str = "auto",
    *,
    toys: int = 2000,
    posterior: Any = None,
    seed: int = 0,
    minimizer: Minimizer = "newton",
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> GoodnessOfFit:
    """Test the best fit against the saturated model, which fits every observation exactly.

    Parameters
    ----------
    model
        The model, with its observed data.
    method
        "asymptotic" (chi-square), "toys", or "auto" (default): the chi-square distribution if
        counts are high and no boundary is near, else toys.
    toys
        The number of toys, if toys are used. Default 2000.
    posterior
        The result of `sample` for this model, to add the Bayesian equivalent. Default: none.
    seed
        The seed of toys and Markov chains; the same seed gives the same result. Default 0.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.
    executor
        A `concurrent.futures` executor or a Dask client. Default: all local cores.
    checkpoint
        A file from which an interrupted run resumes. Default: none.

    Returns
    -------
    GoodnessOfFit
        The `statistic`, its `pvalue`, and the Monte Carlo `error` of the p-value.

    Raises
    ------
    ModelError
        If an argument is invalid, or `posterior` belongs to another model.
    ConvergenceError
        If a fit does not converge, or `posterior` fails the convergence checks.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.Binned(observed=[131, 97, 58], signal=[2, 15, 3], background=[120, 80, 65])
    >>> round(hm.goodness_of_fit(model).pvalue, 2)
    0.33
    """
    likelihood = Likelihood(validate_model(model), minimizer)
    checkpoint = share_checkpoint(checkpoint, model, "goodness of fit", toys, seed, minimizer)
    run_options = RunOptions(seed, executor, checkpoint)
    if method not in GOODNESS_METHODS:
        raise build_name_error("method for goodness of fit", method, GOODNESS_METHODS)
    check_count("toys", toys, 1, MAX_TOY_COUNT)

    def run_test(best_fit: BestFit) -> GoodnessOfFit:
        reason = gof_diagnostics.find_chi_square_violation(best_fit) if method == "auto" else None
        if method != "toys" and not reason:
            return gof_diagnostics.compute_asymptotic_gof(best_fit)
        result = gof_diagnostics.compute_toy_gof(best_fit, int(toys), run_options)
        if not reason:
            return result
        result = gof_diagnostics.restore_ties(best_fit, result, run_options)
        note = Note("method_selected", f"toys selected: {reason}")
        return replace(result, notes=(note, *result.notes))

    result = run_diagnostic(likelihood, run_test)
    if posterior is not None:
        draws = posterior_diagnostics.extract_draws(posterior, model)
        result = posterior_diagnostics.add_predictive_pvalue(
            result, likelihood, draws, run_options.create_rng()
        )
    return attach_provenance(
        result, model, method=method, toys=toys, seed=seed, minimizer=minimizer
    )
