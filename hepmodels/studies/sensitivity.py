"""The distribution of a method's upper limit under the background-only hypothesis."""

from functools import partial

from hepmodels.inference.background_only import summarize_background_limits
from hepmodels.inference.context import InferenceContext
from hepmodels.inference.method import Method
from hepmodels.results.studies import Sensitivity


def compute_sensitivity(
    context: InferenceContext, method: Method, cl: float, toy_count: int
) -> Sensitivity:
    """Compute the mean and the quantiles of the limits of `method`."""
    compute_limit = partial(_compute_limit, method, cl)
    summary = summarize_background_limits(context, compute_limit, (method, cl), toy_count)
    return Sensitivity(
        method=", ".join(summary.methods),
        poi=context.poi,
        cl=cl,
        mean=summary.mean,
        expected=summary.band,
        toys=summary.toy_count,
        mean_error=summary.mean_error,
        median_error=summary.median_error,
        notes=summary.notes,
    )


def _compute_limit(
    method: Method, cl: float, context: InferenceContext
) -> tuple[float | None, str]:
    limit = method.compute_upper_limit(context, cl, expected=False)
    return limit.observed, limit.method
