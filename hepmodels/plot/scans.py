"""Plots of curves over the parameter of interest, and of the distribution of a test statistic."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hepmodels.errors import ModelError
from hepmodels.plot import style
from hepmodels.results.fit import ProfileScan
from hepmodels.results.hypothesis_tests import PValueFunction
from hepmodels.results.inference import InferenceResult, Scan
from hepmodels.results.intervals import Interval, Limit
from hepmodels.results.yields import GoodnessOfFit
from hepmodels.utils.tables import (
    Estimate,
    format_number,
    format_percent,
    typeset_cell,
)
from hepmodels.utils.typing import Floats
from hepmodels.utils.validation import check_cl

HISTOGRAM_BIN_COUNT = 40
MIN_CURVE_POINTS = 100
"""An MCMC density with fewer points is a histogram of the draws, and is drawn as steps."""


def cls(result: Limit, ax: Axes | None = None) -> Axes:
    """Plot the CLs curve of a limit with its expected bands, or the p-value curve of a limit.

    Parameters
    ----------
    result
        A result of `upper_limit` whose `scan` holds CLs values or p-values.
    ax
        The axes to draw on. The default, None, creates a figure.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `result` is not a `Limit`, or has no such curve.

    Examples
    --------
    >>> import hepmodels as hm
    >>> ax = hm.plot.cls(hm.upper_limit(hm.Counting(observed=5, background=3)))
    >>> ax.get_legend().get_title().get_text()
    'mu < 7.663 at 95% (cls-exact)'
    """
    scan = _get_scan(style.validate_result(result, Limit), ("cls", "p-value"), "'cls'")
    ax = style.prepare_axes(ax)
    ax.plot(scan.values, scan.observed, color="black", linewidth=2, label="observed", zorder=3)
    if scan.expected:
        style.draw_bands(ax, scan.values, scan.expected)
    ax.axhline(1 - result.cl, color=style.RED, linewidth=1, label=format_number(1 - result.cl))
    if result.observed is not None:
        ax.plot(result.observed, 1 - result.cl, "ko", mfc="white", zorder=4)
    ax.set_xlim(scan.values.min(), scan.values.max())
    ax.set_ylim(0, 1.02)
    y_label = r"$\mathrm{CL_s}$" if scan.quantity == "cls" else "p-value"
    style.set_labels(ax, style.escape_label(result.poi), y_label)
    style.add_legend(ax, _format_interval_title(result), columns=5)
    return ax


def profile(
    result: ProfileScan | Limit | Interval,
    ax: Axes | None = None,
    *,
    posterior: Limit | Interval | None = None,
) -> Axes:
    """Plot -2 ln of the profile likelihood ratio, optionally with a posterior density.

    Parameters
    ----------
    result
        The result of `profile_scan`, or a limit or interval from the method "profile".
    ax
        The axes to draw on. The default, None, creates a figure.
    posterior
        A Bayesian limit or interval, whose density is drawn against a second y axis. The default,
        None, draws no density.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `result` has no profile likelihood curve, `posterior` has no density, or their `poi`
        differ.

    Examples
    --------
    >>> import hepmodels as hm
    >>> model = hm.Counting(observed=9, background=4)
    >>> ax = hm.plot.profile(hm.profile_scan(model), posterior=hm.interval(model, "bayes"))
    >>> ax.get_xlabel()
    'mu'
    """
    style.validate_result(result, ProfileScan, Limit, Interval)
    scan = _get_scan(result, ("twice_nll",), "'profile'")
    density = None if posterior is None else _get_density(posterior)
    if posterior is not None and posterior.poi != result.poi:
        raise ModelError(f"'posterior' has poi {posterior.poi!r}, but 'result' has {result.poi!r}")
    ax, order = style.prepare_axes(ax), np.argsort(scan.values)
    x, y = scan.values[order], scan.observed[order]
    ax.plot(x, y, color="black", linewidth=2, label="profile likelihood")
    y_max = 1.1 * max(y[np.isfinite(y)].max(initial=0), 1)
    for sigma in range(1, min(int(y_max**0.5), 5) + 1):
        ax.axhline(sigma**2, color=style.GREY, linewidth=0.7, linestyle=":")
    ax.set_ylim(0, y_max)
    ax.margins(x=0)
    style.set_labels(ax, style.escape_label(result.poi), r"$-2\,\Delta\ln L$")
    if posterior is None or density is None:
        style.add_legend(
            ax, "" if isinstance(result, ProfileScan) else _format_interval_title(result)
        )
        return ax
    twin = ax.twinx()
    _draw_density(twin, posterior, density)
    twin.tick_params(direction="in", colors=style.BLUE)
    twin.set_ylabel("Posterior density", loc="top", color=style.BLUE)
    ax.tick_params(which="both", right=False)
    style.add_legend(ax, _format_interval_title(posterior), twins=[twin])
    return ax


def posterior(result: Limit | Interval, ax: Axes | None = None) -> Axes:
    """Plot the posterior density of a Bayesian result, and shade its credible interval.

    Parameters
    ----------
    result
        A Bayesian result of `upper_limit` or `interval`.
    ax
        The axes to draw on. The default, None, creates a figure.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `result` is neither a `Limit` nor an `Interval`, or has no posterior density.

    Examples
    --------
    >>> import hepmodels as hm
    >>> ax = hm.plot.posterior(hm.upper_limit(hm.Counting(observed=5, background=3), "bayes"))
    >>> ax.get_legend().get_title().get_text()
    'mu < 7.663 at 95% (bayes-exact)'
    """
    density, ax = _get_density(result), style.prepare_axes(ax)
    _draw_density(ax, result, density)
    style.set_labels(ax, style.escape_label(result.poi), "Posterior density")
    style.add_legend(ax, _format_interval_title(result))
    return ax


def _get_density(result: Limit | Interval) -> Scan:
    return _get_scan(style.validate_result(result, Limit, Interval), ("density",), "'bayes'")


def _draw_density(ax: Axes, result: Limit | Interval, scan: Scan) -> None:
    x, y = (array[np.isfinite(scan.observed)] for array in (scan.values, scan.observed))
    if result.method != "bayes-exact" and len(x) < MIN_CURVE_POINTS:
        x, y = _compute_step_outline(x, y)
    bounds = (x[0], result.observed) if isinstance(result, Limit) else (result.lower, result.upper)
    ax.plot(x, y, "--", color=style.BLUE, linewidth=1.8, label="posterior")
    label = f"{style.escape_label(format_percent(result.cl))} credible"
    ax.fill_between(np.clip(x, *bounds), y, label=label, color=style.BLUE, alpha=0.25, linewidth=0)
    ax.set_ylim(0, 1.1 * y.max())
    ax.margins(x=0)


def _compute_step_outline(centers: Floats, densities: Floats) -> tuple[Floats, Floats]:
    """Merge histogram bins in pairs and return their outline. A curve would show noise as peaks."""
    width, pair_count = centers[1] - centers[0], len(centers) // 2
    edges = centers[0] - width / 2 + 2 * width * np.arange(pair_count + 1)
    merged = densities[: 2 * pair_count].reshape(pair_count, 2).mean(axis=1)
    return edges.repeat(2)[1:-1], merged.repeat(2)


def pvalues(
    results: PValueFunction | Sequence[PValueFunction] | Mapping[str, PValueFunction],
    ax: Axes | None = None,
    *,
    methods: Sequence[str] | None = None,
    cl: float = 0.95,
) -> Axes:
    """Plot the p-value functions of one or more models.

    Parameters
    ----------
    results
        A result of `pvalue_function`, a list of them, or a mapping from legend labels to them.
    ax
        The axes to draw on. The default, None, creates a figure.
    methods
        The names of the curves to draw. The default, None, draws all.
    cl
        Horizontal lines mark the p-values `cl` and 1 - `cl`. The default is 0.95.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `results` is empty or holds anything other than a `PValueFunction`, a name in `methods`
        is unknown, or `cl` is not between 0 and 1.

    Examples
    --------
    >>> import hepmodels as hm
    >>> ax = hm.plot.pvalues(hm.pvalue_function(hm.Counting(9, 4)), methods=["rstar", "mid-p"])
    >>> ax.get_legend_handles_labels()[1]
    ['rstar', 'mid-p']
    """
    check_cl(cl)
    functions = style.label_results(results, PValueFunction)
    curves = [
        (", ".join(filter(None, [name, method])), function.values, function[method])
        for name, function in functions
        for method in ([methods] if isinstance(methods, str) else methods or function.curves)
    ]
    ax = style.prepare_axes(ax)
    for (name, x, y), options in zip(curves, style.cycle_line_styles(), strict=False):
        ax.plot(np.sort(x), y[np.argsort(x)], label=style.escape_label(name), **options)
    for level in (cl, 1 - cl):
        ax.axhline(level, color=style.GREY, linewidth=0.7, linestyle=":")
    ax.set_ylim(0, 1.02)
    ax.margins(x=0)
    style.set_labels(ax, style.escape_label(functions[0][1].poi), "p-value")
    style.add_legend(ax, columns=3 if len(functions) == 1 else 2)
    return ax


def distribution(result: InferenceResult | GoodnessOfFit, ax: Axes | None = None) -> Axes:
    """Plot the sampling distribution of the test statistic, and mark its observed value.

    Parameters
    ----------
    result
        A limit, interval, significance, hypothesis test or goodness of fit that stores the
        `distribution` of its toys or enumerated outcomes.
    ax
        The axes to draw on. The default, None, creates a figure.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `result` is of another type, or its `distribution` is None.

    Examples
    --------
    >>> import hepmodels as hm
    >>> result = hm.significance(hm.Counting(observed=8, background=4), hm.Toys(500))
    >>> hm.plot.distribution(result).get_ylabel()
    'Probability per bin'
    """
    sample = style.validate_result(result, InferenceResult, GoodnessOfFit).distribution
    if sample is None:
        raise ModelError(
            f"a {result.method!r} result stores no distribution; use the method 'toys'"
        )
    ax = style.prepare_axes(ax)
    labels = {"null": "toys of the best fit", "background": "no signal"}
    if isinstance(result, InferenceResult):
        labels["null"] = f"{style.escape_label(result.poi)} = {format_number(sample.value)}"
    order = np.argsort(sample.statistic)
    statistic = sample.statistic[order]
    weights = {key: weight[order] / weight.sum() for key, weight in sample.weights.items()}
    tails = [statistic[weight.cumsum().searchsorted([1e-4, 0.999])] for weight in weights.values()]
    points = np.append(tails, sample.observed)
    points = points[np.isfinite(points)]
    x_min, x_max = points.min(initial=0), points.max(initial=1)
    edges = np.linspace(x_min, x_max + 0.15 * (x_max - x_min), HISTOGRAM_BIN_COUNT + 1)
    histograms = {
        key: np.histogram(statistic.clip(x_min, edges[-1]), edges, weights=weight)[0]
        for key, weight in weights.items()
    }
    for (key, values), options in zip(histograms.items(), style.cycle_line_styles(), strict=False):
        ax.stairs(values, edges, label=labels.get(key, key), **options)
    label = f"observed: {format_number(sample.observed)}"
    ax.axvline(min(sample.observed, edges[-1]), color="black", label=label)
    y = np.concatenate(list(histograms.values()))
    ax.set_yscale("log")
    tail_probability = max(min(getattr(result, "pvalue", 0.05), 0.05), 1e-30)
    ax.set_ylim(max(y[y > 0].min(), 1e-3 * tail_probability) / 2, 2 * y.max())
    ax.set_xlim(x_min - 0.02 * (x_max - x_min), edges[-1])
    x_label = f"{style.escape_label(sample.name)} (the last bin holds the overflow)"
    style.set_labels(ax, x_label, "Probability per bin")
    style.add_legend(
        ax,
        _format_interval_title(result)
        if isinstance(result, Limit | Interval)
        else _format_pvalue_title(result),
    )
    return ax


def _format_pvalue_title(result: Any) -> str:
    name, value = ("CLs", result.cls) if hasattr(result, "cls") else ("p", result.pvalue)
    summary = typeset_cell(Estimate(value, result.error))
    return f"{name} = {summary} ({result.method})"


def _get_scan(
    result: ProfileScan | Limit | Interval, quantities: Sequence[str], suggested_method: str
) -> Scan:
    if result.scan is None or result.scan.quantity not in quantities:
        raise ModelError(
            f"this {result.method!r} result has no scan of {' or '.join(quantities)}; "
            f"use the method {suggested_method}"
        )
    return result.scan


def _format_interval_title(result: Limit | Interval) -> str:
    poi, summary = style.escape_label(result.poi), typeset_cell(result.to_cell())
    relation = ":" if result.empty else " <" if isinstance(result, Limit) else " in"
    level = style.escape_label(f"{format_percent(result.cl)} ({result.method})")
    return f"{poi}{relation} {summary} at {level}"
