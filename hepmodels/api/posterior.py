"""Posterior sampling, conversion to PyMC, and prior sensitivity."""

from collections.abc import Mapping, Sequence
from typing import Any

from hepmodels.api.common import Checkpoint, attach_provenance, validate_model
from hepmodels.api.methods import as_bayes, get_method_name, with_precision
from hepmodels.bayesian import mcmc
from hepmodels.bayesian.method import Bayes
from hepmodels.bayesian.prior_sensitivity import compute_prior_sensitivity
from hepmodels.bayesian.runner import DEFAULT_PRECISION
from hepmodels.errors import ModelError
from hepmodels.model.model import Model
from hepmodels.model.priors import as_prior
from hepmodels.results.comparison import PriorSensitivity
from hepmodels.utils.parallel import RunOptions
from hepmodels.utils.validation import check_cl, check_count

Priors = Mapping[str, Any] | None


def to_pymc(model: Model, priors: Priors = None) -> Any:
    """Convert the model to a native `pm.Model`, which can be extended and sampled freely.

    Parameters
    ----------
    model
        The model, with its observed data.
    priors
        Priors by parameter name, which override the model's. See `Bayes` for the default.

    Returns
    -------
    pymc.Model
        Each free parameter is a variable of the same name, whose density is its prior times its
        constraint. "yields" has the bin means, and "observed" is the observed variable.

    Raises
    ------
    ModelError
        If a prior is invalid, the POI is fixed, or a parameter's name is reserved.

    Warns
    -----
    UserWarning
        If the posterior has several modes, which `pm.sample` does not weight correctly.

    Examples
    --------
    >>> import hepmodels as hm
    >>> pymc_model = hm.to_pymc(hm.OnOff(n_on=17, n_off=40, tau=10.5))
    >>> [variable.name for variable in pymc_model.free_RVs]
    ['mu', 'b']
    """
    model = validate_model(model).with_priors(priors)
    from hepmodels.bayesian.pymc import model as pymc_model

    return pymc_model.to_pymc(model)


def sample(
    model: Model,
    priors: Priors = None,
    *,
    draws: int = 2000,
    chains: int = 4,
    precision: float | None = None,
    seed: int = 0,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> Any:
    """Sample the posterior with NUTS, and check the convergence of the chains.

    Parameters
    ----------
    model
        The model, with its observed data.
    priors
        Priors by parameter name, which override the model's. See `Bayes` for the default.
    draws
        The number of draws per chain; at least 100 are made. There are more only if the convergence
        checks or `precision` require them. Default 2000.
    chains
        The number of chains, from 2 to 256. Default 4.
    precision
        Sample until the 95% limit of each POI has this relative error. Default: no requirement.
    seed
        The seed of toys and Markov chains; the same seed gives the same result. Default 0.
    executor
        A `concurrent.futures` executor or a Dask client. Default: all local cores.
    checkpoint
        A file from which an interrupted run resumes. Default: none.

    Returns
    -------
    xarray.DataTree
        ArviZ's container, with posterior and posterior predictive draws, and prior draws if all
        priors are proper. `upper_limit`, `interval` and the diagnostics accept it.

    Raises
    ------
    ModelError
        If an argument is invalid.
    MethodError
        If the posterior is improper, or has a mode that the chains cannot reach.
    ConvergenceError
        If the chains fail the checks of R-hat, effective sample size or divergences.

    Examples
    --------
    >>> import hepmodels as hm
    >>> draws = hm.sample(hm.OnOff(n_on=17, n_off=40, tau=10.5), draws=1000)
    >>> round(float(draws.posterior["b"].mean()))
    4
    """
    check_count("draws", draws, 1, 10**6)
    method = Bayes(
        priors or {}, precision=DEFAULT_PRECISION if precision is None else precision, chains=chains
    )
    model, run_options = (
        validate_model(model).with_priors(method.priors),
        RunOptions(seed, executor, checkpoint),
    )
    with method.open_runner(model, run_options, ("sample", draws, precision)) as runner:
        sampler = runner.build_sampler(model, 0.95, max(method.precision, DEFAULT_PRECISION))
        return mcmc.datatree.sample_posterior(
            sampler, int(draws), precision, run_options.create_rng(0, 0, 1)
        )


def prior_sensitivity(
    model: Model,
    priors: Sequence[Any] | Mapping[str, Any] | None = None,
    cl: float = 0.95,
    *,
    method: str | Bayes = Bayes(precision=0.01),  # noqa: B008
    poi: str | None = None,
    seed: int = 0,
    precision: float | None = None,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> PriorSensitivity:
    """Compute the Bayesian upper limit under several priors.

    Parameters
    ----------
    model
        The model, with its observed data.
    priors
        A list, or a mapping by label. Each entry is a prior for the POI, or a mapping from
        parameter names to priors. Default: the model's prior if it has one, flat, inverse square
        root, and a half-normal and a log-uniform on the scale of the limit.
    cl
        The credibility. Default 0.95.
    method
        A `Bayes` object or its name. Default `Bayes(precision=0.01)`. With MCMC, one set of draws
        is reweighted where possible.
    poi
        The parameter of interest (POI). Default: the model's.
    seed
        The seed of toys and Markov chains; the same seed gives the same result. Default 0.
    precision
        The relative Monte Carlo error at which toys or chains stop. Default: the method's.
    executor
        A `concurrent.futures` executor or a Dask client. Default: all local cores.
    checkpoint
        A file from which an interrupted run resumes. Default: none.

    Returns
    -------
    PriorSensitivity
        The `limits` by label. `refused` has the error message of each prior that gave no limit.

    Raises
    ------
    ModelError
        If an argument is invalid.
    MethodError, ConvergenceError
        The first prior's error, if no prior gives a limit.

    Examples
    --------
    >>> import hepmodels as hm
    >>> result = hm.prior_sensitivity(hm.Counting(3, 1), ["flat", hm.HalfNormal(2)])
    >>> [round(limit.observed, 2) for limit in result.limits.values()]
    [6.78, 3.62]
    """
    check_cl(cl)
    method = with_precision(method, precision)
    resolved = as_bayes(method, "has no priors; use 'bayes'")
    model = validate_model(model, poi).with_priors(resolved.priors)
    variants = None if priors is None else _build_variants(model, priors)
    result = compute_prior_sensitivity(
        model, variants, resolved, cl, RunOptions(seed, executor, checkpoint)
    )
    return attach_provenance(result, model, method=get_method_name(method), cl=cl, seed=seed)


def _build_variants(model: Model, priors: Sequence[Any] | Mapping[str, Any]) -> dict[str, Model]:
    if isinstance(priors, str) or not isinstance(priors, Sequence | Mapping) or not priors:
        raise ModelError("'priors' must be a list of priors, or a mapping from labels to priors")
    entries = list(priors.values() if isinstance(priors, Mapping) else priors)
    prior_maps = [
        entry if isinstance(entry, Mapping) and "kind" not in entry else {model.poi: entry}
        for entry in entries
    ]
    models = [model.with_priors(entry) for entry in prior_maps]
    labels = (
        map(str, priors)
        if isinstance(priors, Mapping)
        else (_format_label(model, entry) for entry in prior_maps)
    )
    return dict(zip(labels, models, strict=True))


def _format_label(model: Model, priors: Mapping[str, Any]) -> str:
    if list(priors) == [model.poi]:
        return str(as_prior(priors[model.poi]))
    return ", ".join(f"{name}: {as_prior(prior)}" for name, prior in priors.items()) or "default"
