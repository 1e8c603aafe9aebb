"""Studies of a method on many data sets: its coverage and its expected limit."""

from collections.abc import Mapping
from typing import Any

from hepmodels.api.common import Checkpoint, attach_context_provenance, build_context
from hepmodels.api.methods import (
    as_calculator,
    as_method,
    get_defaults,
    get_method_name,
    with_precision,
)
from hepmodels.inference.method import Method
from hepmodels.likelihood.likelihood import Minimizer
from hepmodels.model.model import Model
from hepmodels.results.comparison import Quantity
from hepmodels.results.studies import Coverage, Sensitivity
from hepmodels.studies.coverage import build_true_points, compute_coverage
from hepmodels.studies.sensitivity import compute_sensitivity
from hepmodels.utils.typing import BinValues
from hepmodels.utils.validation import as_bins, check_cl, check_count

MIN_TOY_COUNT, MAX_TOY_COUNT = 10, 1_000_000


def coverage(
    model: Model,
    method: Any = None,
    values: BinValues = None,
    cl: float | None = None,
    *,
    question: Quantity = "limit",
    nuisances: Mapping[str, BinValues] | None = None,
    toys: int | None = None,
    poi: str | None = None,
    seed: int = 0,
    minimizer: Minimizer = "newton",
    precision: float | None = None,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> Coverage:
    """Compute the probability that a method's result contains the true value of the POI.

    If the possible outcomes are few enough to enumerate, the method runs once on each. Otherwise it
    runs on toys. One weighted set of outcomes is used for all `values`.

    Parameters
    ----------
    model
        The model. Its observed data set the defaults of `values` and `nuisances`.
    method
        A method name or object, as for `upper_limit`, `interval` or `significance`. By default
        "cls", "fc" or "auto", according to `question`.
    values
        True values of the POI. By default, 21 values that span the 3-sigma profile likelihood
        interval, extended to 0 if that is near.
    cl
        Confidence level. By default 0.6827 for an interval, and 0.95 otherwise.
    question
        "limit" (default), "interval" or "significance". The last tests the true value, and covers
        if the p-value exceeds 1 - `cl`.
    nuisances
        True values of other parameters, by name. The rest are at the best fit to the data.
    toys
        Number of toys, from 10 to 1,000,000, raised to at least 10 for each value. A number
        disables enumeration. By default 2,000, if the outcomes cannot be enumerated.
    poi
        Name of the parameter of interest. By default, the model's.
    seed
        Seed of the toys and of the method's own random numbers. Default 0.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.
    precision
        The relative Monte Carlo error at which the method's toys or chains stop, on each data set.
        Default: the method's.
    executor
        A `concurrent.futures` executor or a Dask client that processes outcomes in parallel. By
        default they are processed serially.
    checkpoint
        Path of a file that stores finished tasks, so that an interrupted run resumes. By default
        nothing is stored.

    Returns
    -------
    Coverage
        `coverage` and `errors` for each of `values`. Outcomes on which the method fails count as
        not covered, and `unanswered` is their probability.

    Raises
    ------
    ModelError
        If an argument is invalid, or a yield is negative at the true values.
    MethodError
        If the method fails on every outcome, or `values` is omitted and the data do not bound
        the POI.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.Counting(observed=0, background=0.5)
    >>> hm.coverage(model, "cls", values=[1, 4]).coverage.round(3).tolist()
    [1.0, 0.989]
    """
    defaults = get_defaults(question)
    resolve = as_calculator if question == "significance" else as_method
    method = with_precision(method or defaults.methods[0], precision, resolve)
    check_cl(cl := defaults.cl if cl is None else cl)
    if toys is not None:
        check_count("toys", toys, MIN_TOY_COUNT, MAX_TOY_COUNT)
    context = build_context(model, poi, minimizer, seed, executor, checkpoint)
    true_values = None if values is None else as_bins(values, "'values'")
    points = build_true_points(context, true_values, nuisances or {})
    result = compute_coverage(
        context, resolve(method), get_method_name(method), question, cl, points, toys
    )
    return attach_context_provenance(
        result, context, method, question=question, cl=cl, toys=result.toys
    )


def sensitivity(
    model: Model,
    method: str | Method = "cls",
    cl: float = 0.95,
    *,
    toys: int = 400,
    poi: str | None = None,
    seed: int = 0,
    minimizer: Minimizer = "newton",
    precision: float | None = None,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> Sensitivity:
    """Compute the mean and the quantiles of the upper limit in background-only experiments.

    For one bin with a known background the outcomes are enumerated. Otherwise toys, including their
    auxiliary data, are drawn from the background-only fit, and each costs one limit. An empty limit
    counts as the lower bound of the POI.

    Parameters
    ----------
    model
        The model. Its observed data determine the nuisance parameters of the toys.
    method
        A method name or object, as for `upper_limit`. Default "cls".
    cl
        Confidence level. Default 0.95.
    toys
        Number of toys, from 10 to 1,000,000; unused if the outcomes are enumerated. Default 400.
    poi
        Name of the parameter of interest. By default, the model's.
    seed
        Seed of the toys and of the method's own random numbers. Default 0.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.
    precision
        The relative Monte Carlo error at which the method's toys or chains stop, on each data set.
        Default: the method's.
    executor
        A `concurrent.futures` executor or a Dask client. By default the toys run serially.
    checkpoint
        Path of a file that stores finished tasks, so that an interrupted run resumes. By default
        nothing is stored.

    Returns
    -------
    Sensitivity
        `mean` and `median` with their Monte Carlo errors, and `expected`, the quantiles at -2 to
        +2 standard deviations.

    Raises
    ------
    ModelError
        If an argument is invalid.
    MethodError
        If the method does not apply to the model.
    ConvergenceError
        If the limits of more than 1% of the toys do not converge. Fewer are omitted, with a note.

    Examples
    --------
    >>> import hepmodels as hm
    >>> result = hm.sensitivity(hm.Counting(observed=3, background=3))
    >>> round(result.mean, 2), round(result.median, 2)
    (5.57, 5.4)
    """
    check_cl(cl)
    check_count("toys", toys, MIN_TOY_COUNT, MAX_TOY_COUNT)
    method = with_precision(method, precision)
    context = build_context(model, poi, minimizer, seed, executor, checkpoint)
    result = compute_sensitivity(context, as_method(method), cl, int(toys))
    return attach_context_provenance(result, context, method, cl=cl, toys=toys)
