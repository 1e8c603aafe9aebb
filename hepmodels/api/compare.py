"""Comparison of one quantity across several methods."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from hepmodels.api.common import Checkpoint, attach_provenance, share_checkpoint, validate_model
from hepmodels.api.hypothesis_tests import significance
from hepmodels.api.intervals import interval, upper_limit
from hepmodels.api.methods import get_defaults, resolve_methods
from hepmodels.errors import ModelError, collect_results
from hepmodels.likelihood.likelihood import Minimizer
from hepmodels.model.model import Model
from hepmodels.results.comparison import ComparedResult, Comparison, Quantity
from hepmodels.utils.validation import check_cl


def compare(
    model: Model,
    methods: Sequence[Any] | None = None,
    cl: float | None = None,
    *,
    question: Quantity = "limit",
    expected: bool | None = None,
    null: float = 0.0,
    poi: str | None = None,
    seed: int = 0,
    minimizer: Minimizer = "newton",
    precision: float | None = None,
    executor: Any = None,
    checkpoint: Checkpoint = None,
) -> Comparison:
    """Compute a limit, an interval or a significance with several methods.

    Parameters
    ----------
    model
        The model, with its observed data.
    methods
        Method names or objects. The default is "cls", "cls-asymptotic", "profile", "rstar" and
        "bayes" for limits; "fc", "profile", "rstar" and "bayes" for intervals; and "auto",
        "asymptotic" and "rstar" for significances.
    cl
        The confidence level. Default: 0.95 for limits and 0.6827 for intervals.
    question
        "limit" (default), "interval" or "significance".
    expected
        For limits, whether to add the expected band. Default: only for CLs methods.
    null
        For significances, the POI value of the null hypothesis. Default 0.
    poi
        The parameter of interest (POI). Default: the model's.
    seed
        The seed of toys and Markov chains; the same seed gives the same result. Default 0.
    minimizer
        "newton" (default), or "minuit" to run every fit with iminuit as a slow cross-check.
    precision
        The relative Monte Carlo error at which toys or chains stop, for the methods that have
        one. Default: each method's.
    executor
        A `concurrent.futures` executor or a Dask client. Default: all local cores.
    checkpoint
        One file for all methods, from which an interrupted run resumes. Default: none.

    Returns
    -------
    Comparison
        The results by method name. `refused` has the error message of each method that failed.

    Raises
    ------
    ModelError
        If an argument is invalid.
    MethodError, ConvergenceError
        The first method's error, if all methods fail.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.OnOff(n_on=17, n_off=40, tau=10.5)
    >>> comparison = hm.compare(model, ["profile", "bayes"])
    >>> {name: round(limit.observed, 1) for name, limit in comparison.results.items()}
    {'profile': 21.0, 'bayes': 21.7}
    """
    defaults, model = get_defaults(question), validate_model(model, poi)
    check_cl(cl := defaults.cl if cl is None else cl)
    if expected is not None and question != "limit":
        raise ModelError(f"'expected' is for limits, not for question={question!r}")
    if null and question != "significance":
        raise ModelError(f"'null' is for significances, not for question={question!r}")
    functions: dict[str, Callable[..., ComparedResult]] = {
        "limit": partial(upper_limit, cl=cl, expected=expected),
        "interval": partial(interval, cl=cl),
        "significance": partial(significance, null=null),
    }
    resolved = resolve_methods(
        question, defaults.methods if methods is None else methods, precision
    )
    options: dict[str, Any] = {"seed": seed, "minimizer": minimizer}
    settings = {
        "methods": list(resolved),
        "expected": expected,
        "null": null,
        **options,
        "precision": precision,
    }
    checkpoint = share_checkpoint(checkpoint, model, "compare", question, cl, settings)
    compute = partial(functions[question], **options, executor=executor, checkpoint=checkpoint)
    results, refused = collect_results(lambda name: compute(model, resolved[name]), resolved)
    comparison = Comparison(
        method="compare",
        question=question,
        poi=model.poi,
        cl=cl,
        results=results,
        asked=resolved,
        refused=refused,
    )
    return attach_provenance(comparison, model, **settings)
