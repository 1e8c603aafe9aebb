"""The distribution of upper limits under the background-only hypothesis, for any method."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from hepmodels.inference.context import InferenceContext
from hepmodels.likelihood.likelihood import Minimizer
from hepmodels.model.model import Model
from hepmodels.onebin.expected_limits import compute_poisson_quantile, enumerate_poisson_counts
from hepmodels.results.inference import SIGMAS, Band
from hepmodels.results.notes import Note
from hepmodels.simulation.toy_runner import (
    DatasetResults,
    DatasetStudy,
    check_toy_failures,
    get_max_failures,
)
from hepmodels.utils.parallel import RunOptions
from hepmodels.utils.typing import Floats

BAND_TOY_COUNT = 1000

LimitFunction = Callable[[InferenceContext], tuple[float | None, str]]
"""Returns a limit (None if empty) and the name of the method used. It must be picklable."""


class LimitSummary(NamedTuple):
    """The mean and quantiles of the limits, with Monte Carlo errors; `toy_count` is 0 if exact."""

    mean: float
    band: Band
    methods: list[str]
    toy_count: int = 0
    mean_error: float = 0.0
    median_error: float = 0.0
    notes: tuple[Note, ...] = ()


def summarize_background_limits(
    context: InferenceContext, compute_limit: LimitFunction, checkpoint_key: object, toy_count: int
) -> LimitSummary:
    """Summarize the limits of background-only experiments.

    The outcomes of a single bin with a known background are enumerated; otherwise `toy_count`
    toys are drawn. `checkpoint_key` identifies `compute_limit` in a checkpoint.
    """
    if (background := get_known_background(context)) is not None:
        counts, weights = enumerate_poisson_counts(background, points_per_sigma=10)
        outcomes = np.append(counts, compute_count_quantiles(background))[:, None]
        results = _compute_limits(context, compute_limit, checkpoint_key, outcomes)
        limits, quantiles = np.split(results.values[:, 0], [len(counts)])
        return LimitSummary(float(weights @ limits), to_band(quantiles), _list_methods(results))
    toys, key = draw_toys(context, 0.0, toy_count), (checkpoint_key, toy_count)
    results = _compute_limits(context, compute_limit, key, toys, get_max_failures(toy_count))
    limits = results.values[~results.is_failed, 0]
    failure_count, root_count = toy_count - len(limits), len(limits) ** 0.5
    notes = check_toy_failures(failure_count, toy_count, results.failure_reason)
    # The fraction of toys below the true median has a binomial error.
    levels = [*ndtr(SIGMAS), 0.5 - 0.5 / root_count, 0.5 + 0.5 / root_count]
    quantiles = np.quantile(limits, levels, method="inverted_cdf")
    return LimitSummary(
        mean=float(limits.mean()),
        band=to_band(quantiles[:-2]),
        methods=_list_methods(results),
        toy_count=toy_count,
        mean_error=float((limits - limits[0]).std(ddof=1) / root_count),  # 0 if all are equal.
        median_error=float(quantiles[-1] - quantiles[-2]) / 2,
        notes=notes,
    )


def compute_expected_band(
    context: InferenceContext, compute_limit: LimitFunction, checkpoint_key: object
) -> tuple[Band, tuple[Note, ...]]:
    """Compute the quantiles of the limit, with a note if they are estimated from toys."""
    if (background := get_known_background(context)) is not None:
        outcomes = compute_count_quantiles(background)[:, None]
        results = _compute_limits(context, compute_limit, checkpoint_key, outcomes)
        return to_band(results.values[:, 0]), ()
    summary = summarize_background_limits(context, compute_limit, checkpoint_key, BAND_TOY_COUNT)
    note = Note(
        "band_from_toys",
        f"band from {BAND_TOY_COUNT} toys; its median has an error of {summary.median_error:.2g}",
    )
    return summary.band, (note, *summary.notes)


def get_known_background(context: InferenceContext) -> float | None:
    """Return the background of a single bin without uncertainties; None for other models."""
    context.validate_poi_value(0.0, "the background-only POI value")
    one_bin = context.closed_form_bin
    is_enumerable = one_bin and one_bin.is_known_background and len(context.model.channels) == 1
    return one_bin.known_background if one_bin and is_enumerable else None


def compute_count_quantiles(background: float) -> Floats:
    """Compute the counts whose limits are the band, because a limit increases with the count."""
    return np.array([compute_poisson_quantile(background, level) for level in ndtr(SIGMAS)], float)


def to_band(limits: Floats) -> Band:
    return dict(zip(SIGMAS, limits.tolist(), strict=True))


def draw_toys(context: InferenceContext, value: float, toy_count: int) -> Floats:
    """Draw counts and auxiliary data from the conditional fit at POI = `value`."""
    mean = context.likelihood.compute_means(
        context.fit_generating_parameters(context.nonnegative_profile, value)
    )
    return context.likelihood.draw_datasets(
        np.tile(mean, (toy_count, 1)), context.run_options.create_rng()
    )


def _compute_limits(
    context: InferenceContext,
    compute_limit: LimitFunction,
    checkpoint_key: object,
    outcomes: Floats,
    max_failures: int = 0,
) -> DatasetResults:
    """Compute the limit for each row of `outcomes`, labelled with the method used."""
    compute = partial(_compute_toy_limit, compute_limit, context.minimizer)
    study = DatasetStudy(
        "background-only experiments", context.model, compute, max_failures=max_failures
    )
    return study.run_datasets(outcomes, context.run_options, (context.minimizer, checkpoint_key))


def _compute_toy_limit(
    compute_limit: LimitFunction, minimizer: Minimizer, model: Model, run_options: RunOptions
) -> tuple[float, str]:
    context = InferenceContext(model, minimizer, run_options)
    limit, method = compute_limit(context)
    return context.parameter.lower if limit is None else limit, method


def _list_methods(results: DatasetResults) -> list[str]:
    return sorted(set(results.labels[~results.is_failed].tolist()))
