"""The frequentist coverage of any inference method on a given model."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from hepmodels.errors import ConvergenceError, MethodError, ModelError
from hepmodels.fitting.local import ZERO_YIELD_TOLERANCE
from hepmodels.fitting.profile import find_profile_interval
from hepmodels.frequentist.constructions import compute_significance
from hepmodels.inference.context import InferenceContext, NoLimitError
from hepmodels.likelihood.likelihood import Minimizer
from hepmodels.model.model import Model
from hepmodels.results.comparison import Quantity
from hepmodels.results.notes import Note
from hepmodels.results.studies import Coverage
from hepmodels.simulation.sample_space import SampleSpace, find_varying_data
from hepmodels.simulation.toy_runner import DatasetStudy
from hepmodels.utils.parallel import (
    RunOptions,
)
from hepmodels.utils.typing import BinValues, Floats

DEFAULT_VALUE_COUNT = 21
DEFAULT_TOY_COUNT = 2_000
MAX_ENUMERATED_OUTCOMES = 8_000
MIN_PROBABILITY_FRACTION = 1e-6
"""An enumerated outcome is skipped if its probability is below this fraction of 1 - cl."""


def compute_coverage(
    context: InferenceContext,
    method: Any,
    method_name: str,
    question: Quantity,
    cl: float,
    true_points: Floats,
    toys: int | None,
) -> Coverage:
    """Compute the coverage of a Method, or for significances a Calculator, at `true_points`."""
    values = true_points[:, context.poi_index]
    outcomes, weights, toys = _build_weighted_outcomes(context, true_points, toys, 1 - cl)
    compute = partial(_check_coverage, method, question, cl, values, context.minimizer)
    study = DatasetStudy(
        "coverage", context.model, compute, len(values), (MethodError, ConvergenceError)
    )
    settings = (
        method,
        question,
        cl,
        toys,
        context.minimizer,
        true_points.astype(np.float32).tolist(),
    )
    results = study.run_datasets(outcomes, context.run_options, settings)
    covered, reason = results.values.T, results.failure_reason
    if results.is_failed.all():
        raise MethodError(reason)
    missed = covered != 1
    miss_probability = (weights * missed).sum(axis=1)
    errors = abs(1 - weights.sum(axis=1))
    if toys:
        # If every toy is covered, the error is the weight of a single toy.
        variance = ((weights * (missed - miss_probability[:, None])) ** 2).sum(axis=1)
        errors = np.sqrt(np.maximum(variance, (weights**2).sum(axis=1) ** 2))
    return Coverage(
        method=method_name,
        question=question,
        poi=context.poi,
        cl=cl,
        values=values,
        coverage=1 - miss_probability,
        errors=errors,
        unanswered=(weights * np.isnan(covered)).sum(axis=1),
        toys=toys,
        notes=(Note("failed_toys", f"failed outcomes count as not covered: {reason}"),)
        if reason
        else (),
    )


def _check_coverage(
    method: Any,
    question: Quantity,
    cl: float,
    values: Floats,
    minimizer: Minimizer,
    model: Model,
    run_options: RunOptions,
) -> tuple[Any, str]:
    """Return whether the result for the data of `model` contains each of `values`."""
    context = InferenceContext(model, minimizer, run_options)
    if question == "significance":
        tests = (compute_significance(context, method, null) for null in values.tolist())
        return [test.pvalue > 1 - cl for test in tests], ""
    if question == "limit":
        try:
            limit = method.compute_upper_limit(context, cl, expected=False)
        except NoLimitError:
            return True, ""
        return limit.observed is not None and values <= limit.observed, ""
    result = method.compute_interval(context, cl)
    if result.lower is None or result.upper is None:
        return False, ""
    return (result.lower <= values) & (values <= result.upper), ""


def build_true_points(
    context: InferenceContext, values: Floats | None, nuisances: Mapping[str, BinValues]
) -> Floats:
    """Build a parameter vector for each of `values`, by default spanning the 3-sigma interval."""
    profile, model = context.bounded_profile, context.model
    if values is None:
        lower, upper = find_profile_interval(profile, 3.0)
        if not math.isfinite(upper - lower):
            raise context.build_no_limit_error()
        near_zero = profile.lower <= 0 < lower < upper - lower
        values = np.linspace(0.0 if near_zero else lower, upper, DEFAULT_VALUE_COUNT)
    best_fit = dict(zip(model.parameters, profile.best.theta.tolist(), strict=True))
    true_point = list(model.point({**best_fit, **nuisances}).values())
    poi_values = [context.validate_poi_value(value, "values") for value in values.tolist()]
    points = np.tile(true_point, (len(poi_values), 1))
    points[:, context.poi_index] = poi_values
    return points


def _build_weighted_outcomes(
    context: InferenceContext, true_points: Floats, toy_count: int | None, alpha: float
) -> tuple[Floats, Floats, int]:
    """Return outcomes, their weights under each true point, and the toy count (0 if enumerated)."""
    likelihood = context.likelihood
    means = np.array([likelihood.compute_means(theta) for theta in true_points])
    if not (means[:, : likelihood.bin_count] > -ZERO_YIELD_TOLERANCE).all():
        raise ModelError("a yield is negative at the true 'values' and 'nuisances'")
    space = SampleSpace(likelihood, means)
    if toy_count is None and (
        enumerated := space.enumerate_outcomes(
            find_varying_data(likelihood, list(true_points)), MAX_ENUMERATED_OUTCOMES
        )
    ):
        weights = np.exp(space.compute_log_ratios(enumerated[0], means) + enumerated[1])
        kept = weights.max(axis=0) > MIN_PROBABILITY_FRACTION * alpha
        return enumerated[0][kept], weights[:, kept], 0
    toy_count = max(toy_count or DEFAULT_TOY_COUNT, 10 * len(true_points))
    outcomes, log_weights = space.draw_weighted_toys(toy_count, context.run_options.create_rng())
    weights = np.exp(space.compute_log_ratios(outcomes, means) + log_weights)
    return outcomes, weights / weights.sum(axis=1, keepdims=True), toy_count
