"""Plots of pulls, impacts, correlations and the error breakdown."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hepmodels.plot import style
from hepmodels.results.diagnostics import Breakdown, Correlations, Impacts, Pull, Pulls
from hepmodels.utils.tables import (
    typeset_cell,
)
from hepmodels.utils.validation import check_count

MAX_ANNOTATED_PARAMETERS = 16
_SHIFT_STYLES = ("up", -0.2, style.BLUE, "#123c66"), ("down", 0.2, style.COLORS[1], "#9c5f00")


def pulls(result: Pulls, ax: Axes | None = None, *, top: int | None = 30) -> Axes:
    """Plot the parameters that the data pull or constrain most, below the free parameters.

    Parameters
    ----------
    result
        The result of `pulls`.
    ax
        The axes to draw on. The default, None, creates a figure.
    top
        The maximum number of constrained parameters, and of free ones: 30 by default, None for all.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `result` is not a `Pulls`, or `top` is neither None nor a positive integer.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [2, 10], [hm.NormFactor("mu")])
    >>> background = hm.Sample("background", [100, 50], [hm.NormSys("norm", up=1.1, down=0.9)])
    >>> model = hm.Model(hm.Channel("SR", [115, 72], [signal, background]))
    >>> [label.get_text() for label in hm.plot.pulls(hm.pulls(model)).get_yticklabels()]
    ['mu', 'norm']
    """
    style.validate_result(result, Pulls)
    free_names = _select_top_items([name for name in result if result[name].width is None], top)
    names = free_names + _select_top_items(result.ranked(), top)
    ax = style.prepare_axes(ax, style.compute_figure_size(names))
    style.label_rows(ax, names)
    _draw_pull_panel(ax, [result[name] for name in names])
    style.add_legend(ax, _describe_selection(len(names), len(result.parameters)))
    return ax


def impacts(result: Impacts, ax: Axes | None = None, *, top: int | None = 20) -> Axes:
    """Plot the largest impacts as bars, with the pulls in a second panel to their right.

    Parameters
    ----------
    result
        The result of `impacts`.
    ax
        The subplot to split into the two panels. The default, None, creates a figure.
    top
        The maximum number of nuisance parameters: 20 by default, None for all.

    Returns
    -------
    Axes
        The panel of the impacts.

    Raises
    ------
    ModelError
        If `result` is not an `Impacts`, `ax` is not a subplot, or `top` is neither None nor a
        positive integer.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [2, 10], [hm.NormFactor("mu")])
    >>> background = hm.Sample("background", [100, 50], [hm.NormSys("norm", up=1.1, down=0.9)])
    >>> model = hm.Model(hm.Channel("SR", [115, 72], [signal, background]))
    >>> hm.plot.impacts(hm.impacts(model)).get_xlabel()
    'Shift of mu'
    """
    names = _select_top_items(list(style.validate_result(result, Impacts)), top)
    ax = style.prepare_axes(ax, style.compute_figure_size(names, 7.4))
    pull_ax = style.split_axes(ax, 0.36, below=False)
    style.label_rows(ax, names)
    entries, y = [result[name] for name in names], np.arange(len(names))
    for field, offset, color, outline in _SHIFT_STYLES:
        for prefix, fill, stage in (("", color, "post-fit"), ("prefit_", "none", "pre-fit")):
            shifts = np.array([getattr(entry, prefix + field) for entry in entries], dtype=float)
            if not np.isnan(shifts).all():
                colors: dict[str, Any] = {
                    "facecolor": fill,
                    "edgecolor": outline if prefix else color,
                }
                ax.barh(
                    y + offset, np.nan_to_num(shifts), 0.36, label=f"{stage}, {field}", **colors
                )
    if result.estimate.posterior_mean is not None:
        shifts = np.array([entry.posterior for entry in entries], dtype=float)
        ax.plot(shifts, y - 0.2, "D", color=style.RED, ms=4, label="posterior, up")
    ax.axvline(0, color="black", linewidth=0.8)
    x_max = 1.05 * max(map(abs, ax.get_xlim()))
    ax.set_xlim(-x_max, x_max)
    ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    style.set_labels(ax, f"Shift of {style.escape_label(result.poi)}")
    title = f"{style.escape_label(result.poi)} = {typeset_cell(result.estimate.to_cell())}"
    selection = _describe_selection(len(names), len(result.parameters))
    style.add_legend(ax, "; ".join(filter(None, [title, selection])))
    if not names:
        message = "no nuisance parameters"
        ax.text(0.5, 0.5, message, transform=ax.transAxes, ha="center", backgroundcolor="white")
    style.hide_ticks(pull_ax.yaxis)
    pull_ax.tick_params(labelleft=False)
    _draw_pull_panel(pull_ax, [entry.pull for entry in entries])
    style.add_legend(pull_ax, columns=1)
    return ax


def _draw_pull_panel(ax: Axes, entries: Sequence[Pull]) -> None:
    """Draw one pull per row. A free parameter has no pull, so its row shows its value as text."""
    for row, entry in enumerate(entries):
        if entry.width is None:
            text, transform = typeset_cell(entry.to_cell()), ax.get_yaxis_transform()
            ax.text(0.5, row, text, fontsize="small", transform=transform, ha="center", va="center")
    rows = np.array([i for i, entry in enumerate(entries) if entry.width is not None], dtype=int)
    constrained = [entries[row] for row in rows]
    for sigma, color in ((2, style.YELLOW), (1, style.GREEN)):
        ax.barh(rows, 2 * sigma, 1, -sigma, color=color, alpha=0.45, linewidth=0, antialiased=False)
    ax.vlines(np.zeros(len(rows)), rows - 0.5, rows + 0.5, color="0.3", linewidth=0.6)
    pull, down, up, width, posterior_pull, posterior_std = (
        np.array([getattr(entry, field) for entry in constrained], dtype=float)
        for field in ("pull", "down", "up", "width", "posterior_pull", "posterior_constraint")
    )
    offset = 0.0 if np.isnan(posterior_pull).all() else 0.18
    if constrained:
        errors = [down / width, up / width]
        ax.errorbar(pull, rows - offset, xerr=errors, fmt="ko", ms=4, lw=1.2, label="fit")
    if offset:
        options: dict[str, Any] = {"color": style.RED, "mfc": "white", "ms": 3.5, "lw": 1.2}
        ax.errorbar(
            posterior_pull, rows + offset, xerr=posterior_std, fmt="D", label="posterior", **options
        )
    extents = np.append(
        abs(pull) + np.minimum(np.maximum(down, up) / width, 2), abs(posterior_pull) + posterior_std
    )
    x_max = np.nanmax(extents, initial=2.4) + 0.2
    ax.set_xlim(-x_max, x_max)
    style.set_labels(ax, r"Pull $(\hat\theta - \theta_0) / \Delta\theta$")


def correlations(result: Correlations, ax: Axes | None = None, *, top: int | None = 15) -> Axes:
    """Plot the correlation matrix of the most strongly correlated parameters.

    With a posterior, the lower triangle shows the fit and the upper triangle the posterior.

    Parameters
    ----------
    result
        The result of `correlations`.
    ax
        The axes to draw on. The default, None, creates a figure.
    top
        The maximum number of parameters: 15 by default, None for all.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `result` is not a `Correlations`, or `top` is neither None nor a positive integer.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [2, 10], [hm.NormFactor("mu")])
    >>> background = hm.Sample("background", [100, 50], [hm.NormSys("norm", up=1.1, down=0.9)])
    >>> model = hm.Model(hm.Channel("SR", [115, 72], [signal, background]))
    >>> ax = hm.plot.correlations(hm.correlations(model))
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['mu', 'norm']
    """
    matrix = style.validate_result(result, Correlations).matrix
    max_correlations = abs(matrix - np.eye(len(matrix))).max(axis=1)
    indices = np.sort(_select_top_items(np.argsort(-max_correlations, kind="stable").tolist(), top))
    names = [result.names[index] for index in indices]
    title = [_describe_selection(len(names), len(matrix))]
    if result.posterior is not None:
        matrix = np.where(np.tri(len(matrix), dtype=bool), matrix, result.posterior)
        title.append("fit below, posterior above the diagonal")
    matrix, is_annotated = matrix[np.ix_(indices, indices)], len(names) <= MAX_ANNOTATED_PARAMETERS
    size = max(3.4, (0.36 if is_annotated else 0.17) * len(names))
    label_width = style.estimate_label_width(names)
    ax = style.prepare_axes(ax, (size + 1.4 + label_width, size + 0.6 + label_width))
    edges = np.arange(len(names) + 1) - 0.5
    mesh = ax.pcolormesh(edges, edges, matrix, cmap="RdBu_r", vmin=-1, vmax=1, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="Correlation", pad=0.02)
    style.label_rows(ax, names)
    ax.set_ylim(edges[-1], edges[0])
    rotation = 0 if 1.3 * label_width < size / len(names) else 90
    ax.set_xticks(
        range(len(names)), map(style.escape_label, names), rotation=rotation, fontsize="small"
    )
    style.hide_ticks(ax.xaxis)
    for row, column in np.argwhere((abs(matrix) >= 0.05) & is_annotated):
        value = matrix[row, column]
        font: dict[str, Any] = {
            "color": "white" if abs(value) > 0.6 else "black",
            "fontsize": 7 + 3 * (len(names) < 7),
        }
        ax.text(column, row, f"{value:.2f}".replace("1.00", "1"), ha="center", va="center", **font)
    ax.set_title("\n".join(filter(None, title)), loc="left", fontsize="medium")
    return ax


def breakdown(result: Breakdown, ax: Axes | None = None) -> Axes:
    """Plot the total, statistical and systematic errors, and the component of each group.

    Parameters
    ----------
    result
        The result of `breakdown`.
    ax
        The axes to draw on. The default, None, creates a figure.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `result` is not a `Breakdown`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [2, 10], [hm.NormFactor("mu")])
    >>> background = hm.Sample("background", [100, 50], [hm.NormSys("norm", up=1.1, down=0.9)])
    >>> model = hm.Model(hm.Channel("SR", [115, 72], [signal, background]))
    >>> hm.plot.breakdown(hm.breakdown(model)).get_xlabel()
    'Error on mu'
    """
    names, components = zip(
        *style.validate_result(result, Breakdown).list_components(), strict=True
    )
    ax = style.prepare_axes(ax, style.compute_figure_size(names))
    style.label_rows(ax, names)
    down, up, posterior = np.array(
        [list(vars(item).values()) for item in components], dtype=float
    ).T
    y = np.arange(len(names))
    split = len(names) - len(result.groups)
    ax.barh(
        y[:split], (down + up)[:split], 0.6, -down[:split], color=style.COLORS[3], label="overall"
    )
    if result.groups:
        ax.barh(
            y[split:], (down + up)[split:], 0.6, -down[split:], color=style.BLUE, label="by group"
        )
    if result.total.posterior is not None:
        ax.plot([*-posterior, *posterior], [*y, *y], "D", color=style.RED, ms=4, label="posterior")
    ax.axvline(0, color="black", linewidth=0.8)
    x_max = 1.08 * np.nanmax([down, up, posterior])
    ax.set_xlim(-x_max, x_max)
    style.set_labels(ax, f"Error on {style.escape_label(result.poi)}")
    style.add_legend(ax)
    return ax


def _select_top_items(items: list[Any], top: int | None) -> list[Any]:
    if top is not None:
        check_count("top", top, 1, 10**6)
    return items[:top]


def _describe_selection(shown_count: int, total_count: int) -> str:
    return f"{shown_count} of {total_count} parameters" if shown_count < total_count else ""
