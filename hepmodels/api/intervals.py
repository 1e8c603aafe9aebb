"""Upper limits and two-sided intervals."""

from typing import Any

from hepmodels.api.common import (
    Checkpoint,
    attach_context_provenance,
    attach_provenance,
    build_context,
)
from hepmodels.api.methods import as_bayes, as_method, get_method_name, with_precision
from hepmodels.bayesian.method import Bayes
from hepmodels.errors import ModelError
from hepmodels.inference.method import Method
from hepmodels.likelihood.likelihood import Minimizer
from hepmodels.model.model import Model
from hepmodels.results.base import Result
from hepmodels.results.intervals import Interval, Limit
from hepmodels.utils.validation import check_cl


class _DefaultMethod(str):
    """Marks a default method name, which is replaced by "bayes" for a posterior."""


_CLS, _FC = _DefaultMethod("cls"), _DefaultMethod("fc")


def upper_limit(
    model: Model,
    method: str | Method = _CLS,
    cl: float = 0.95,
    *,
    expected: bool | None = None,
    poi: str | None = None,
    seed: int = 0,
    minimizer: Minimizer = "newton",
    precision: float | None = None,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> Limit:
    """Compute the upper limit on the POI.

    Parameters
    ----------
    model
        The model, or an ArviZ posterior, which gives its credible limit without new sampling.
    method
        "cls" (default), "cls-asymptotic", "cls-exact", "cls-toys", "cls-hybrid", "classical",
        "classical-toys", "profile", "rstar", "mid-p", "hybrid", "fc", "fc-exact", "fc-toys",
        "fc-hybrid", "bayes", "bayes-exact" or "bayes-mcmc"; or a `CLs`, `Neyman`, `FeldmanCousins`
        or `Bayes` object.
    cl
        The confidence level or credibility. Default 0.95.
    expected
        Whether to add the background-only expected band. Default: only for CLs methods.
    poi
        The parameter of interest (POI). Default: the model's.
    seed
        The seed of toys and Markov chains; the same seed gives the same result. Default 0.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.
    precision
        The relative Monte Carlo error at which toys or chains stop. Default: the method's.
    executor
        A `concurrent.futures` executor or a Dask client. Default: all local cores.
    checkpoint
        A file from which an interrupted run resumes. Default: none.

    Returns
    -------
    Limit
        The `observed` limit, its Monte Carlo `error`, and the `expected` band from -2 to +2 sigma.

    Raises
    ------
    ModelError
        If an argument is invalid.
    MethodError
        If the method does not apply to the model.
    ConvergenceError
        If fits, a root search or Markov chains do not converge.

    Examples
    --------
    >>> import hepmodels as hm
    >>> limit = hm.upper_limit(hm.Counting(5, 4), "cls-asymptotic")
    >>> round(limit.observed, 2), round(limit.expected[0], 2)
    (6.31, 5.29)
    """
    check_cl(cl)
    if _is_posterior(model):
        if expected:
            raise ModelError("expected=True needs the model, not a posterior, to sample toys")
        return _attach_posterior_provenance(
            _resolve_posterior_method(method, precision).upper_limit_from(model, cl, poi), model, cl
        )
    method = with_precision(method, precision)
    context = build_context(model, poi, minimizer, seed, executor, checkpoint)
    resolved = as_method(method)
    expected = resolved.band_by_default if expected is None else expected
    result = resolved.compute_limit_with_optional_band(context, cl, expected)
    return attach_context_provenance(result, context, method, cl=cl, expected=expected)


def interval(
    model: Model,
    method: str | Method = _FC,
    cl: float = 0.6827,
    *,
    poi: str | None = None,
    seed: int = 0,
    minimizer: Minimizer = "newton",
    precision: float | None = None,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> Interval:
    """Compute a two-sided confidence or credible interval for the POI.

    Parameters
    ----------
    model
        The model, or an ArviZ posterior, which gives its credible interval without new sampling.
    method
        "fc" (default), "fc-exact", "fc-toys", "fc-hybrid", "classical", "classical-toys",
        "profile", "rstar", "mid-p", "hybrid", "bayes", "bayes-exact" or "bayes-mcmc"; or a
        `Neyman`, `FeldmanCousins` or `Bayes` object.
    cl
        The confidence level or credibility. Default 0.6827.
    poi
        The parameter of interest (POI). Default: the model's.
    seed
        The seed of toys and Markov chains; the same seed gives the same result. Default 0.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.
    precision
        The relative Monte Carlo error at which toys or chains stop. Default: the method's.
    executor
        A `concurrent.futures` executor or a Dask client. Default: all local cores.
    checkpoint
        A file from which an interrupted run resumes. Default: none.

    Returns
    -------
    Interval
        The endpoints `lower` and `upper`, their Monte Carlo errors, and the `estimate`.

    Raises
    ------
    ModelError
        If an argument is invalid.
    MethodError
        If the method does not apply to the model.
    ConvergenceError
        If fits, a root search or Markov chains do not converge.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.OnOff(n_on=17, n_off=40, tau=10.5)
    >>> result = hm.interval(model, "profile")
    >>> round(result.lower, 2), round(result.upper, 2)
    (9.34, 17.69)
    """
    check_cl(cl)
    if _is_posterior(model):
        return _attach_posterior_provenance(
            _resolve_posterior_method(method, precision).interval_from(model, cl, poi), model, cl
        )
    method = with_precision(method, precision)
    context = build_context(model, poi, minimizer, seed, executor, checkpoint)
    result = as_method(method).compute_interval(context, cl)
    return attach_context_provenance(result, context, method, cl=cl)


def _is_posterior(value: object) -> bool:
    return hasattr(value, "posterior")


def _attach_posterior_provenance[AnyResult: Result](
    result: AnyResult, draws: Any, cl: float
) -> AnyResult:
    """Attach the digest of the sampled model, if `draws` come from `sample`."""
    digest = draws.posterior.attrs.get("model_digest")
    return attach_provenance(result, digest, method="bayes", cl=cl) if digest else result


def _resolve_posterior_method(method: str | Method, precision: float | None) -> Bayes:
    if precision is not None:
        raise ModelError("'precision' needs the model, not a posterior; or pass it to hm.sample")
    reason = "needs the model, not a posterior"
    resolved = as_bayes("bayes" if isinstance(method, _DefaultMethod) else method, reason)
    if resolved.priors or resolved.using == "exact":
        raise ModelError(f"{get_method_name(method)!r} {reason}")
    return resolved
