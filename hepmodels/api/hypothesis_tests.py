"""Significances, CLs tests and p-value functions."""

from typing import Any

from hepmodels.api.common import (
    Checkpoint,
    attach_context_provenance,
    attach_provenance,
    build_context,
)
from hepmodels.api.methods import as_calculator, as_method, get_method_name, with_precision
from hepmodels.errors import MethodError
from hepmodels.frequentist.calculators.base import Calculator
from hepmodels.frequentist.constructions import CLs, compute_significance
from hepmodels.frequentist.pvalue_function import compute_pvalue_function
from hepmodels.inference.method import Method
from hepmodels.likelihood.likelihood import Minimizer
from hepmodels.model.model import Model
from hepmodels.results.hypothesis_tests import Hypotest, PValueFunction, Significance
from hepmodels.utils.typing import BinValues
from hepmodels.utils.validation import as_bins


def significance(
    model: Model,
    method: str | Calculator = "auto",
    null: float = 0.0,
    *,
    poi: str | None = None,
    seed: int = 0,
    minimizer: Minimizer = "newton",
    precision: float | None = None,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> Significance:
    """Compute the one-sided significance of an excess over the POI value `null`.

    Parameters
    ----------
    model
        The model, with its observed data.
    method
        "auto" (default), "asymptotic", "rstar", "exact", "toys", "mid-p" or "hybrid", or a
        calculator such as `Toys(10_000)`.
    null
        The POI value of the null hypothesis. Default 0.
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
    Significance
        `z` in sigmas, the `pvalue`, and the Monte Carlo `error` of the p-value.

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
    >>> round(hm.significance(model, "rstar").z, 2)
    4.59
    """
    method = with_precision(method, precision, as_calculator)
    context = build_context(model, poi, minimizer, seed, executor, checkpoint)
    calculator, null = as_calculator(method), context.validate_poi_value(null, "null")
    result = compute_significance(context, calculator, null)
    return attach_context_provenance(result, context, method, null=result.null)


def hypotest(
    model: Model,
    value: float = 1.0,
    method: str | Method = "cls",
    *,
    poi: str | None = None,
    seed: int = 0,
    minimizer: Minimizer = "newton",
    precision: float | None = None,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> Hypotest:
    """Compute CLs for one value of the POI, with its expected band.

    Parameters
    ----------
    model
        The model, with its observed data.
    value
        The tested POI value, at least 0. Default 1.
    method
        "cls" (default), "cls-asymptotic", "cls-exact", "cls-toys" or "cls-hybrid", or a `CLs`
        object.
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
    Hypotest
        The observed `cls`, `clsb` and `clb`, and the `expected` CLs from -2 to +2 sigma.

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
    >>> round(hm.hypotest(hm.Counting(5, 4, signal=8), 1.0, "cls-asymptotic").cls, 3)
    0.017
    """
    method = with_precision(method, precision)
    context = build_context(model, poi, minimizer, seed, executor, checkpoint)
    construction, value = as_method(method), context.validate_poi_value(value, "the tested value")
    if not isinstance(construction, CLs):
        raise MethodError(
            f"hypotest gives CLs, which {get_method_name(method)!r} does not; use 'cls'"
        )
    result = construction.compute_hypotest(context, value)
    return attach_context_provenance(result, context, method, value=value)


def pvalue_function(
    model: Model,
    values: BinValues = None,
    *,
    poi: str | None = None,
    minimizer: Minimizer = "newton",
) -> PValueFunction:
    """Compute the p-value as a function of the POI, at third and at first order.

    Parameters
    ----------
    model
        The model, with its observed data.
    values
        The POI values. Default: from 3 standard errors below the best fit to 4 above, within the
        bounds.
    poi
        The parameter of interest (POI). Default: the model's.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.

    Returns
    -------
    PValueFunction
        `curves` has Phi(r*) as "rstar" and Phi(r) as "asymptotic". A single-bin model also has
        "mid-p" or, if its background is uncertain, "mid-p, errors ignored".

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
    >>> hm.pvalue_function(model, [5, 10, 20])["rstar"].round(3).tolist()
    [0.992, 0.804, 0.077]
    """
    context = build_context(model, poi, minimizer)
    grid = None if values is None else as_bins(values, "'values'")
    result = compute_pvalue_function(context, grid)
    return attach_provenance(result, context.model, minimizer=minimizer)
