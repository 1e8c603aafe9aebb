"""The plot of the observed counts over the stacked sample yields."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import gammaincinv, ndtr

from hepmodels.errors import ModelError
from hepmodels.plot import style
from hepmodels.results.yields import ChannelYields, Yields
from hepmodels.utils.typing import BinValues, Floats
from hepmodels.utils.validation import as_bins

BACKGROUND_COLORS = [style.COLORS[index] for index in (0, 1, 3, 4, 9, 7, 8, 5)]
"""Red is reserved for the signal. Brown is last, because colour-blind readers confuse the two."""
MAX_CHANNEL_LABELS = 60
MAX_LABEL_LENGTH = 28
MAX_LINEAR_RATIO = 50
"""By default, the y axis is logarithmic if the yields span more than this factor."""
MIN_YIELD = 1e-6
"""A smaller yield or count is treated as 0."""
_HATCH: dict[str, Any] = {"facecolor": "none", "edgecolor": "0.25", "hatch": "////", "linewidth": 0}


def yields(
    result: Yields,
    ax: Axes | None = None,
    *,
    channel: str | None = None,
    edges: BinValues = None,
    log: bool | None = None,
) -> Axes:
    """Plot the data over the stacked samples, with the ratio of data to model in a panel below.

    Parameters
    ----------
    result
        The result of `yields`.
    ax
        The subplot to split into the two panels. The default, None, creates a figure.
    channel
        The name of one channel. The default, None, draws all channels side by side.
    edges
        The bin edges. The default, None, numbers the bins from 0.
    log
        Whether the y axis is logarithmic. With the default, None, it is if the yields span more
        than a factor of 50.

    Returns
    -------
    Axes
        The upper panel.

    Raises
    ------
    ModelError
        If `result` is not a `Yields`, `ax` is not a subplot, `channel` is unknown, or `edges` is
        not strictly increasing with one more entry than there are bins.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [2, 10], [hm.NormFactor("mu")])
    >>> background = hm.Sample("background", [100, 50], [hm.NormSys("norm", up=1.1, down=0.9)])
    >>> model = hm.Model(hm.Channel("SR", [115, 72], [signal, background]))
    >>> hm.plot.yields(hm.yields(model), edges=[0, 100, 200]).get_xlim()[1].item()
    200.0
    """
    style.validate_result(result, Yields)
    channels = result.channels if channel is None else {channel: result[channel]}

    def join_channels(get_values: Callable[[ChannelYields], Floats]) -> Floats:
        return np.concatenate([get_values(entry) for entry in channels.values()])

    observed = join_channels(lambda entry: entry.observed)
    total = join_channels(lambda entry: entry.total.values)
    error = join_channels(lambda entry: entry.total.errors)
    x = _validate_edges(edges, len(observed))
    layers, width = _build_layers(channels), float(np.clip(0.19 * len(channels), 5, 11.5))
    label_width = style.estimate_label_width(list(channels))
    is_horizontal = 1.3 * label_width < width * min(
        len(entry.observed) / len(observed) for entry in channels.values()
    )
    width += 1.4 + style.estimate_label_width(["posterior mean", *(name for name, _, _ in layers)])
    ax = style.prepare_axes(ax, (width, 5.2 + (0 if is_horizontal else label_width)))
    ratio_ax = style.split_axes(ax, 0.25, below=True)

    _set_y_scale(ax, observed, total, error, log)
    _draw_stack(ax, x, layers)
    _draw_error_band(ax, x, total, error, label="uncertainty")
    if result.posterior:
        mean = np.concatenate([result.posterior[name].total.values for name in channels])
        ax.stairs(mean, x, baseline=None, color="black", linestyle=":", label="posterior mean")
    _draw_data(ax, x, observed, np.ones(len(total)), label="data")
    _draw_ratio_panel(ratio_ax, x, observed, total, error)

    handles = ax.get_legend_handles_labels()[0][::-1]
    position: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
    ax.legend(handles=handles, title=result.stage, fontsize="small", frameon=False, **position)
    style.set_labels(ax, y="Events")
    ax.tick_params(labelbottom=False)
    ax.set_xlim(x[0], x[-1])
    if len(channels) == 1 and len(observed) > 1:
        _label_bins(ratio_ax, *channels, numbered=edges is None)
    else:
        _label_channels(ax, ratio_ax, x, channels, is_horizontal)
    return ax


def _validate_edges(values: BinValues, bin_count: int) -> Floats:
    edges = as_bins(np.arange(bin_count + 1) - 0.5 if values is None else values, "'edges'")
    if len(edges) != bin_count + 1 or (np.diff(edges) <= 0).any():
        raise ModelError(f"'edges' must be {bin_count + 1} increasing numbers for {bin_count} bins")
    return edges


def _build_layers(channels: Mapping[str, ChannelYields]) -> list[tuple[str, str, Floats]]:
    """List (label, colour, yields) from the bottom: backgrounds by increasing size, then signal."""
    bin_count = sum(len(channel.observed) for channel in channels.values())
    backgrounds: dict[str, Floats] = {}
    signals: dict[str, Floats] = {}
    start = 0
    for channel in channels.values():
        for name, sample in channel.samples.items():
            layers = signals if name in channel.signals else backgrounds
            layers.setdefault(name, np.zeros(bin_count))[start : start + len(sample.values)] = (
                sample.values
            )
        start += len(channel.observed)
    ranked = sorted(backgrounds.items(), key=lambda layer: -layer[1].sum())
    if len(ranked) > (color_count := len(BACKGROUND_COLORS)):
        merged = [values for _, values in ranked[color_count - 1 :]]
        ranked[color_count - 1 :] = [(f"{len(merged)} others", np.sum(merged, axis=0))]
    # After the largest sample, colours follow the declaration order, so a fit hardly changes them.
    names = [name for name, _ in ranked if name in backgrounds]
    color_order = names[:1] + [name for name in backgrounds if name in names[1:]]
    colors = dict(zip(color_order, BACKGROUND_COLORS, strict=False))
    stack = [(name, colors.get(name, BACKGROUND_COLORS[-1]), y) for name, y in ranked]
    if signals:
        name = next(iter(signals)) if len(signals) == 1 else f"{len(signals)} signals"
        stack.insert(0, (name, style.RED, np.sum(list(signals.values()), axis=0)))
    return [
        (style.truncate_name(name, MAX_LABEL_LENGTH), color, y) for name, color, y in stack[::-1]
    ]


def _draw_stack(ax: Axes, x: Floats, layers: list[tuple[str, str, Floats]]) -> None:
    """Stack `layers` on the sum of the negative yields, so that the top is the total yield."""
    bottom = np.sum([np.minimum(values, 0) for _, _, values in layers], axis=0)
    for name, color, values in layers:
        top = bottom + np.maximum(values, 0)
        ax.stairs(top, x, baseline=bottom, fill=True, color=color, label=style.escape_label(name))
        bottom = top
    ax.stairs(bottom, x, baseline=None, color="0.2", linewidth=0.7)


def _draw_error_band(
    ax: Axes, x: Floats, center: Floats, error: Floats, label: str | None = None
) -> None:
    lower, upper = (np.clip(center + sign * error, *ax.get_ylim()) for sign in (-1, 1))
    ax.stairs(upper, x, baseline=lower, fill=True, label=label, **_HATCH)


def _compute_count_interval(counts: Floats) -> tuple[Floats, Floats]:
    """Compute Garwood's central 68% interval for the Poisson mean of each of `counts`."""
    lower = np.where(counts > MIN_YIELD, gammaincinv(np.maximum(counts, MIN_YIELD), ndtr(-1)), 0.0)
    return np.minimum(lower, counts), gammaincinv(counts + 1, ndtr(1))


def _draw_data(
    ax: Axes, x: Floats, counts: Floats, scale: Floats, label: str | None = None
) -> None:
    lower, upper = _compute_count_interval(counts)
    size = float(np.clip(50 / len(counts) ** 0.6, 1, 5))
    errors = np.array([counts - lower, upper - counts]) / scale
    centers = (x[1:] + x[:-1]) / 2
    ax.errorbar(centers, counts / scale, errors, fmt="ko", ms=size, lw=size / 4, label=label)


def _set_y_scale(
    ax: Axes, observed: Floats, total: Floats, error: Floats, log: bool | None
) -> None:
    y_max = max(
        _compute_count_interval(observed)[1].max(),
        (total + np.where(error < np.inf, error, 0)).max(),
    )
    values = np.concatenate([observed, total])
    y_min = values[values > MIN_YIELD].min(initial=y_max)
    if y_max > MAX_LINEAR_RATIO * max(y_min, 0.5) if log is None else log:
        ax.set_yscale("log")
        ax.set_ylim(max(y_min, 0.01) / 10, 2 * y_max)
    else:
        ax.set_ylim(0, 1.08 * y_max)


def _draw_ratio_panel(ax: Axes, x: Floats, observed: Floats, total: Floats, error: Floats) -> None:
    scale = np.where(total > MIN_YIELD, total, np.nan)
    deviation = np.maximum(*(abs(bound / scale - 1) for bound in _compute_count_interval(observed)))
    extent = np.nan_to_num(np.fmax(deviation, error / scale), posinf=0.0)
    span = float(np.clip(1.15 * np.quantile(extent, 0.9), 1e-6, 2.4)) if extent.any() else 1.0
    ax.set_ylim(max(1 - span, -0.15), 1 + span)
    ax.axhline(1, color="0.3", linewidth=0.8)
    _draw_error_band(ax, x, scale / scale, error / scale)
    _draw_data(ax, x, observed, scale)
    centers = (x[1:] + x[:-1]) / 2
    for sign, marker in ((1, "^"), (-1, "v")):
        outliers = centers[sign * (observed / scale - 1) > span]
        ax.plot(outliers, np.full(len(outliers), 1 + 0.88 * sign * span), marker, color=style.RED)
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set_ylabel("Data / model")


def _label_bins(ax: Axes, channel: str, *, numbered: bool) -> None:
    label = style.escape_label(channel)
    ax.set_xlabel(f"Bin of {label}" if numbered else label, loc="right")
    if numbered:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xticks([], minor=True)


def _label_channels(
    ax: Axes, ratio_ax: Axes, x: Floats, channels: Mapping[str, ChannelYields], is_horizontal: bool
) -> None:
    borders = x[np.cumsum([0, *(len(channel.observed) for channel in channels.values())])]
    min_spacing = (x[-1] - x[0]) / max(min(len(channels), MAX_CHANNEL_LABELS), 30) * 0.99
    centers, labels, last_center = [], [], -np.inf
    for name, (left, right) in zip(channels, pairwise(borders), strict=True):
        if (left + right) / 2 - last_center >= min_spacing:
            centers.append(last_center := (left + right) / 2)
            labels.append(style.escape_label(name))
    ratio_ax.set_xticks(centers, labels, rotation=0 if is_horizontal else 90, fontsize="small")
    for panel in (ax, ratio_ax):
        style.hide_ticks(panel.xaxis)
        if 1 < len(channels) < len(x) - 1 and len(channels) <= MAX_CHANNEL_LABELS:
            for border in borders[1:-1]:
                panel.axvline(border, color="0.2", linewidth=0.7, linestyle="--")
