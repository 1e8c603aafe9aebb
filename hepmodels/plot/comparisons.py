"""Plots that compare methods: their results, their coverage, and a confidence belt."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hepmodels.errors import ModelError
from hepmodels.plot import style
from hepmodels.results.comparison import ComparedResult, Comparison
from hepmodels.results.hypothesis_tests import Significance
from hepmodels.results.intervals import Interval, Limit
from hepmodels.results.studies import Coverage
from hepmodels.utils.tables import (
    format_number,
    typeset_cell,
)
from hepmodels.utils.typing import BinValues
from hepmodels.utils.validation import as_bins


def comparison(result: Comparison, ax: Axes | None = None) -> Axes:
    """Plot one row per method: its limit with the expected band, its interval, or its Z.

    Parameters
    ----------
    result
        The result of `compare`.
    ax
        The axes to draw on. The default, None, creates a figure.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `result` is not a `Comparison`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> ax = hm.plot.comparison(hm.compare(hm.Counting(5, 3), ["cls", "profile"]))
    >>> ax.get_xlabel()
    '95% upper limits on mu'
    """
    results = style.validate_result(result, Comparison).results
    names = [
        name if name == item.method else f"{name} ({item.method})" for name, item in results.items()
    ]
    names += result.refused
    width, height = style.compute_figure_size(names, 5.8)
    ax = style.prepare_axes(ax, (width, height + 0.15 * len(names)))
    style.label_rows(ax, names)
    for row, item in enumerate(results.values()):
        _draw_result(ax, row, item)
    summaries = [_format_summary(item) for item in results.values()] + ["no result"] * len(
        result.refused
    )
    for row, summary in enumerate(summaries):
        ax.text(
            1.02, row, summary, transform=ax.get_yaxis_transform(), va="center", fontsize="small"
        )
    ax.use_sticky_edges = False
    ax.autoscale_view(scaley=False)
    if result.question != "interval" and ax.dataLim.x0 >= 0:
        ax.set_xlim(0, 1.08 * max(ax.dataLim.x1, 0) or 1)
    _draw_open_ends(ax, list(results.values()))
    style.set_labels(ax, style.escape_label(result.title))
    style.add_legend(ax, columns=4)
    return ax


def _draw_result(ax: Axes, row: int, result: ComparedResult) -> None:
    def dedupe_label(label: str) -> str | None:
        return None if label in ax.get_legend_handles_labels()[1] else label

    if isinstance(result, Significance):
        ax.plot(result.z, row, "ko")
    elif isinstance(result, Interval) and not result.empty:
        endpoints, label = np.array([result.lower, result.upper]), dedupe_label("interval")
        ax.plot(endpoints, [row, row], "|-", color=style.BLUE, ms=10, mew=2, lw=2, label=label)
        ax.plot(result.estimate, row, "ko", label=dedupe_label("estimate"))
    elif isinstance(result, Limit):
        if not result.empty:
            label = dedupe_label("observed")
            ax.plot(np.array([result.observed]), [row], "o", color="black", zorder=4, label=label)
        if band := result.expected:
            y = [row - 0.3, row + 0.3]
            ax.plot([band[0]] * 2, y, "k--", label=dedupe_label("expected"))
            for sigma, color, name in style.BANDS:
                label = dedupe_label(name)
                ax.fill_betweenx(
                    y, band[-sigma], band[sigma], lw=0, color=color, zorder=-sigma, label=label
                )


def _draw_open_ends(ax: Axes, results: list[ComparedResult]) -> None:
    """Extend each interval with an infinite endpoint to the edge of `ax`, with an arrowhead."""
    for row, result in enumerate(results):
        if isinstance(result, Interval) and not result.empty:
            endpoints = np.array([result.lower, result.upper])
            if (is_open := np.isinf(endpoints)).any():
                ends = endpoints.clip(*ax.set_xlim(ax.get_xlim()))
                ax.plot(ends, [row, row], color=style.BLUE, lw=2, zorder=1)
                ax.plot(ends[is_open], row, "<>"[is_open.argmax()], color=style.BLUE, clip_on=False)


def _format_summary(result: ComparedResult) -> str:
    if isinstance(result, Significance):
        return format_number(result.z, 3)
    return typeset_cell(result.to_cell())


def coverage(
    results: Coverage | Sequence[Coverage] | Mapping[str, Coverage], ax: Axes | None = None
) -> Axes:
    """Plot the coverage of one or more methods against the true value, with the nominal level.

    Parameters
    ----------
    results
        A result of `coverage`, a list of them, or a mapping from legend labels to them.
    ax
        The axes to draw on. The default, None, creates a figure.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `results` is empty, or holds anything other than a `Coverage`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> ax = hm.plot.coverage(hm.coverage(hm.Counting(3, 3), "profile", [1, 2, 3, 4]))
    >>> ax.get_xlabel()
    'True mu'
    """
    curves, ax = style.label_results(results, Coverage), style.prepare_axes(ax)
    for (name, curve), options in zip(curves, style.cycle_line_styles(), strict=False):
        order = np.argsort(curve.values)
        x, y, error = curve.values[order], curve.coverage[order], curve.errors[order]
        marker = "o" if len(x) <= 30 else ""
        ax.plot(
            x, y, marker=marker, ms=3, label=style.escape_label(name or curve.method), **options
        )
        if curve.toys:
            ax.fill_between(
                x, y - error, np.minimum(y + error, 1), color=options["color"], alpha=0.2, lw=0
            )
    for index, level in enumerate(sorted({curve.cl for _, curve in curves})):
        ax.axhline(level, color=style.GREY, linewidth=1, label=None if index else "nominal")
    ax.margins(x=0.01, y=0.1)
    style.set_labels(ax, f"True {style.escape_label(curves[0][1].poi)}", "Coverage")
    style.add_legend(ax, columns=4)
    return ax


def belt(
    result: Any, mu: BinValues, ax: Axes | None = None, *, observed: float | None = None
) -> Axes:
    """Plot a confidence belt: the acceptance interval of the measurement at each true value.

    Parameters
    ----------
    result
        A belt from `onebin`, with the arrays `lower` and `upper`.
    mu
        The true values at which the belt was computed.
    ax
        The axes to draw on. The default, None, creates a figure.
    observed
        A measurement. The values of `mu` that accept it, which form its confidence interval, are
        marked. The default, None, marks nothing.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `result.lower` or `result.upper` does not have one entry per value of `mu`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> mu = [0.5 * step for step in range(31)]
    >>> ax = hm.plot.belt(hm.onebin.feldman_cousins_belt(mu, 3, cl=0.9), mu, observed=10)
    >>> ax.get_xlabel()
    'Observed count'
    """
    values = as_bins(mu, "'mu'")
    if any(np.shape(getattr(result, name, 0.0)) != values.shape for name in ("lower", "upper")):
        raise ModelError("a belt needs 'lower' and 'upper' with one entry for each value of 'mu'")
    order = np.argsort(values)
    values, lower, upper = values[order], result.lower[order], result.upper[order]
    is_discrete = bool(np.isfinite(lower).all() and not (lower % 1).any() and not (upper % 1).any())
    ax, padding = style.prepare_axes(ax), 0.5 * is_discrete
    x_min = lower[np.isfinite(lower)].min(initial=0) - (padding or 1)
    options: dict[str, Any] = {
        "facecolor": style.COLORS[9],
        "edgecolor": style.BLUE,
        "label": "accepted",
    }
    step: Any = "mid" if is_discrete else None
    ax.fill_betweenx(
        values, np.maximum(lower - padding, x_min), upper + padding, step=step, **options
    )
    if observed is not None:
        ax.axvline(observed, color="black", linestyle="--", linewidth=1, label="observed")
        if len(accepted := values[(lower <= observed) & (observed <= upper)]):
            interval = f"[{format_number(accepted[0], 3)}, {format_number(accepted[-1], 3)}]"
            label = f"interval: about {interval}"
            ax.plot([observed] * 2, accepted[[0, -1]], color=style.RED, lw=3, label=label)
    ax.margins(0)
    style.set_labels(ax, "Observed count" if is_discrete else "Measurement", r"True signal $\mu$")
    style.add_legend(ax)
    return ax
