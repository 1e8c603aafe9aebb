"""Plot conventions of particle physics, applied per axes so that `rcParams` stays unchanged."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from itertools import cycle
from typing import Any

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from hepmodels.errors import ModelError
from hepmodels.utils.tables import (
    escape_latex,
)
from hepmodels.utils.typing import Floats

COLORS = (
    *("#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6"),
    *("#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd"),
)
"""Petroff's sequence for colour-blind readers (arXiv:2107.02270), which mplhep uses too."""
BLUE, ORANGE, RED, GREY = COLORS[0], COLORS[6], COLORS[2], COLORS[8]
GREEN, YELLOW = "#3fa34d", "#ffe04b"
"""The colours of the 1 and 2 sigma bands, which differ in lightness as well as in hue."""
BANDS = ((1, GREEN, r"$\pm1\sigma$"), (2, YELLOW, r"$\pm2\sigma$"))
"""The half-width in sigma, the colour and the legend label of each expected band."""
DASHES = ("-", "--", "-.", ":")
FIGURE_SIZE = (6.4, 4.6)
MAX_NAME_LENGTH = 52
_RESIZABLE_GID = "hepmodels-resizable"


def prepare_axes(ax: Axes | None, size: tuple[float, float] = FIGURE_SIZE) -> Axes:
    """Return `ax`, or new axes on a figure of `size` inches, with inward ticks on all sides."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    elif ax.get_gid() == _RESIZABLE_GID and isinstance(ax.figure, Figure):
        ax.figure.set_size_inches(size)
    ax.minorticks_on()
    ax.tick_params(which="both", direction="in", top=True, right=True, pad=6)
    ax.set_axisbelow(False)
    return ax


def create_offscreen_axes() -> Axes:
    """Create axes that open no window, on a figure that `prepare_axes` may resize."""
    return Figure(layout="constrained").add_subplot(gid=_RESIZABLE_GID)


def render_png(ax: Axes, dpi: int) -> bytes:
    """Render the figure of `ax` as a PNG image."""
    assert isinstance(ax.figure, Figure)
    ax.figure.savefig(buffer := BytesIO(), format="png", dpi=dpi)
    return buffer.getvalue()


def split_axes(ax: Axes, fraction: float, *, below: bool) -> Axes:
    """Add a second panel in `fraction` of the area of `ax`, below it or to its right."""
    if (subplot_spec := ax.get_subplotspec()) is None:
        raise ModelError("this plot has two panels, so 'ax' must be a subplot")
    ratios = [1 - fraction, fraction]
    if below:
        grid = subplot_spec.subgridspec(2, 1, height_ratios=ratios, hspace=0.03)
    else:
        grid = subplot_spec.subgridspec(1, 2, width_ratios=ratios, wspace=0.03)
    ax.set_subplotspec(grid[0])
    return prepare_axes(ax.figure.add_subplot(grid[1], **{"sharex" if below else "sharey": ax}))


def escape_label(name: str) -> str:
    """Truncate and escape `name`, so that matplotlib neither parses it as math nor hides it."""
    name = truncate_name(name, MAX_NAME_LENGTH)
    if rcParams["text.usetex"]:
        return escape_latex(name)
    if rcParams["text.parse_math"]:
        name = name.replace("$", r"\$")
    return " " * name.startswith("_") + name  # Legends skip "_name".


def truncate_name(name: str, length: int) -> str:
    """Truncate `name` to `length` characters in the middle: long names mostly differ at the end."""
    return (
        name if len(name) <= length else f"{name[: length // 4]}…{name[length // 4 + 1 - length :]}"
    )


def set_labels(ax: Axes, x: str = "", y: str = "") -> None:
    """Set the axis labels, aligned to the right and to the top."""
    ax.set_xlabel(x, loc="right")
    ax.set_ylabel(y, loc="top")


def add_legend(ax: Axes, title: str = "", columns: int = 3, twins: Sequence[Axes] = ()) -> None:
    """Add one legend for `ax` and its `twins` above the axes, where it hides no data."""
    handles = [handle for axes in (ax, *twins) for handle in axes.get_legend_handles_labels()[0]]
    if handles:
        ax.legend(
            handles=handles,
            title=title or None,
            ncols=columns,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            borderaxespad=0.1,
            columnspacing=1.2,
            alignment="left",
            fontsize="small",
            frameon=False,
        )


def cycle_line_styles() -> Any:
    """Generate line options in which successive lines differ in both colour and dash pattern."""
    colors = BLUE, ORANGE, "black", COLORS[4], RED
    pairs = zip(cycle(colors), cycle(DASHES))
    return ({"color": color, "linestyle": dash, "linewidth": 1.8} for color, dash in pairs)


def draw_bands(ax: Axes, x: Floats, expected: Mapping[int, Floats]) -> None:
    """Draw the median of `expected` with its green 1 sigma and yellow 2 sigma bands."""
    ax.plot(x, expected[0], "--", color="black", label="expected")
    for sigma, color, label in BANDS:
        style = {"color": color, "linewidth": 0, "zorder": -sigma, "label": label}
        ax.fill_between(x, expected[-sigma], expected[sigma], **style)  # type: ignore[arg-type]


def label_rows(ax: Axes, names: Sequence[str]) -> None:
    """Label one row per name on the y axis, with the first on top at y = 0."""
    ax.set_yticks(range(len(names)), [escape_label(name) for name in names], fontsize="small")
    hide_ticks(ax.yaxis)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)


def hide_ticks(axis: Axis) -> None:
    """Hide the tick marks of a categorical `axis`."""
    axis.set_ticks([], minor=True)  # Minor ticks that are only hidden would double the draw time.
    axis.set_tick_params(tick1On=False, tick2On=False)


def compute_figure_size(names: Sequence[str], width: float = 5.4) -> tuple[float, float]:
    """Compute the size in inches of a figure with a row per name. `width` excludes the labels."""
    return width + estimate_label_width(names), 1.7 + 0.25 * len(names)


def estimate_label_width(names: Sequence[str]) -> float:
    """Estimate the width in inches of the longest of `names`."""
    return 0.072 * min(max(map(len, names), default=0), MAX_NAME_LENGTH)


def validate_result[T](result: T, *result_types: type) -> T:
    """Return `result`, or raise ModelError if it is not an instance of one of `result_types`."""
    if not isinstance(result, result_types):
        expected = " or ".join(result_type.__name__ for result_type in result_types)
        raise ModelError(
            f"this plot takes a result of type {expected}, not {type(result).__name__}"
        )
    return result


def label_results[T](results: Any, result_type: type[T]) -> list[tuple[str | None, T]]:
    """Convert one result, a list of results or a mapping of them to (label, result) pairs."""
    if isinstance(results, Mapping):
        pairs: list[tuple[str | None, Any]] = [(str(key), item) for key, item in results.items()]
    else:
        pairs = [
            (None, item) for item in (results if isinstance(results, list | tuple) else [results])
        ]
    if not pairs:
        raise ModelError("'results' is empty: there is no result to plot")
    return [(label, validate_result(item, result_type)) for label, item in pairs]
