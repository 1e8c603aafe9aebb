"""Plots of mass scans, signal grids and regions of two parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.tri import Triangulation
from scipy.special import ndtr, ndtri

from hepmodels.errors import ModelError, build_name_error
from hepmodels.plot import style
from hepmodels.results.export import get_band_column_name
from hepmodels.results.grid import Grid
from hepmodels.results.inference import SIGMAS
from hepmodels.results.intervals import Region, compute_gaussian_radius
from hepmodels.results.mass_scan import MassScan
from hepmodels.utils.tables import format_percent
from hepmodels.utils.typing import BinValues, Floats
from hepmodels.utils.validation import as_bins, check_cl

AxisSpec = BinValues
"""The name of a grid label, or one number per grid point. None selects the label that varies."""

MAX_LINEAR_RATIO = 30
"""An axis whose maximum exceeds its minimum by more than this factor is logarithmic."""


def limits(result: MassScan | Grid, ax: Axes | None = None, *, x: AxisSpec = None) -> Axes:
    """Plot the observed upper limit and the expected band against a mass or another parameter.

    Parameters
    ----------
    result
        The result of `mass_scan`, or a `grid` of limits with one point per x value.
    ax
        The axes to draw on. The default, None, creates a figure.
    x
        For a grid, the name of a numeric label or one number per point. The default, None,
        selects the only numeric label that varies.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `result` holds no limits, `x` is unknown or ambiguous, or two points share an x value.

    Examples
    --------
    >>> import hepmodels as hm
    >>> points = [hm.Point(f"m{m}", hm.Counting(5, 3, signal=400 / m), {"m": m}) for m in (50, 90)]
    >>> ax = hm.plot.limits(hm.grid(points, "limit"))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('m', '95% upper limit on mu')
    """
    style.validate_result(result, MassScan, Grid)
    if isinstance(result, Grid):
        (x,), (values,) = _resolve_axes(result, [x])
        if "observed" not in result or len(set(values)) < len(values):
            raise ModelError(f"this plot needs a grid of limits, with one for each value of {x!r}")
        order = np.argsort(values)
        values, observed = values[order], result["observed"][order]
        expected = {sigma: column[order] for sigma, column in _get_expected_band(result).items()}
        poi, cl = _get_first_cell(result, "poi"), _get_first_cell(result, "cl")
    else:
        x, values, observed = result.parameter, result.values, result.limits
        expected, poi, cl = dict(result.expected or {}), result.poi, result.cl
    ax = style.prepare_axes(ax)
    marker = "o" if len(values) <= 40 else ""
    ax.plot(values, observed, color="black", marker=marker, ms=3, label="observed")
    if expected:
        style.draw_bands(ax, values, expected)
    y_values = np.concatenate([observed, *expected.values()])
    y_values = y_values[np.isfinite(y_values)]
    if len(y_values) and y_values.max() > MAX_LINEAR_RATIO * y_values.min() > 0:
        ax.set_yscale("log")
    elif (y_values >= 0).all():
        ax.set_ylim(bottom=0)
    ax.margins(x=0)
    y_label = f"{style.escape_label(format_percent(cl))} upper limit on {style.escape_label(poi)}"
    style.set_labels(ax, style.escape_label(x), y_label)
    style.add_legend(ax, style.escape_label(result.method), columns=4)
    return ax


def exclusion(
    result: Grid,
    ax: Axes | None = None,
    *,
    x: AxisSpec = None,
    y: AxisSpec = None,
    cl: float | None = None,
) -> Axes:
    """Plot the observed and expected exclusion contours of a two-dimensional signal grid.

    The contour is at CLs = 1 - `cl` or, in a grid of limits, at a limit of 1. Between points, CLs
    is interpolated as a significance and a limit as a logarithm. A failed point leaves a gap.

    Parameters
    ----------
    result
        A `grid` of "hypotest" or of "limit".
    ax
        The axes to draw on. The default, None, creates a figure.
    x, y
        The name of a numeric label, or one number per point. The default, None, selects the
        numeric labels that vary, in their order.
    cl
        The confidence level. The default, None, is 0.95 for CLs values and the grid's own level
        for limits.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If the grid has neither CLs values nor limits at `cl`, an axis is unknown or ambiguous, the
        points are duplicated or collinear, or every triangle has a failed point.

    Examples
    --------
    >>> import hepmodels as hm
    >>> points = [
    ...     hm.Point(f"{a}_{b}", hm.Counting(9, 11, signal=24 / (a + b)), {"m1": a, "m2": b})
    ...     for a in (1, 4)
    ...     for b in (1, 4)
    ... ]
    >>> ax = hm.plot.exclusion(hm.grid(points, "hypotest"))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('m1', 'm2')
    """
    names, (x_values, y_values) = _resolve_axes(style.validate_result(result, Grid), [x, y])
    observed, band, cl = _compute_exclusion_margins(result, cl)
    triangles = _triangulate_grid(x_values, y_values, np.isnan(observed))
    ax = style.prepare_axes(ax, (6.4, 5.4))
    for sigma, color in ((-2, style.YELLOW), (-1, style.GREEN), (1, style.YELLOW), (2, "white")):
        if band:
            ax.tricontourf(triangles, np.nan_to_num(band[sigma]), [0, 1e3], colors=[color])
    for label, margin, dash in (("observed", observed, "-"), ("expected", band.get(0), "--")):
        if margin is not None:
            ax.plot([], [], dash, color="black", label=label)
            if np.nanmin(margin) < 0 < np.nanmax(margin):
                ax.tricontour(triangles, np.nan_to_num(margin), [0], colors="k", linestyles=dash)
    for _, color, label in style.BANDS if band else ():
        ax.fill_between([], [], color=color, label=label)
    for label, mask, marker, color in (
        ("excluded", observed > 0, "o", "0.3"),
        ("allowed", observed <= 0, "o", "white"),
        ("failed", np.isnan(observed), "X", style.RED),
    ):
        if mask.any():
            options: dict[str, Any] = {"ms": 8 if marker == "X" else 3, "mec": "0.3", "mew": 0.5}
            ax.plot(x_values[mask], y_values[mask], marker, color=color, label=label, **options)
    ax.use_sticky_edges = False
    ax.margins(0.04)
    style.set_labels(ax, *map(style.escape_label, names))
    title = f"Exclusion at {format_percent(cl)} ({result.method})"
    style.add_legend(ax, style.escape_label(title), columns=4)
    return ax


def _compute_exclusion_margins(
    grid: Grid, cl: float | None
) -> tuple[Floats, dict[int, Floats], float]:
    """Return the observed and expected margins, positive at excluded points, and their level."""
    if "cls" in grid:
        check_cl(cl := 0.95 if cl is None else cl)
        columns, threshold = [grid["cls"], *_get_expected_band(grid).values()], ndtri((1 - cl) / 2)
        margins = [threshold - ndtri(np.clip(column, 1e-100, 1) / 2) for column in columns]
    elif "observed" in grid and cl in (None, _get_first_cell(grid, "cl")):
        columns = [grid["observed"], *_get_expected_band(grid).values()]
        cl = _get_first_cell(grid, "cl")
        margins = [-np.log(np.clip(column, 1e-10, 1e10)) for column in columns]
    else:
        raise ModelError("an exclusion needs a grid of 'hypotest', or of 'limit' at the same cl")
    return margins[0], dict(zip(SIGMAS, margins[1:], strict=False)), cl


def _triangulate_grid(x: Floats, y: Floats, failed: Any) -> Triangulation:
    """Delaunay-triangulate on axes scaled to [0, 1], masking triangles with a `failed` vertex."""
    if len(set(zip(x, y, strict=True))) < len(x):
        raise ModelError("several points of the grid share x and y; choose a slice of the grid")
    if np.linalg.matrix_rank([x - x[0], y - y[0]]) < 2:
        raise ModelError("the points of the grid are collinear; plot them with `limits`")
    vertices = Triangulation((x - x.min()) / np.ptp(x), (y - y.min()) / np.ptp(y)).triangles
    if failed[vertices].any(axis=1).all():
        raise ModelError(f"cannot draw a contour: {failed.sum()} of {len(x)} grid points failed")
    return Triangulation(x, y, vertices, mask=failed[vertices].any(axis=1))


def _resolve_axes(grid: Grid, specs: list[AxisSpec]) -> tuple[list[str], list[Floats]]:
    """Return the title of each axis in `specs`, and its value at each point of `grid`."""
    labels = {key: [row.labels.get(key) for row in grid.rows] for key in grid.rows[0].labels}
    numeric = {
        key: np.array(values, dtype=float)
        for key, values in labels.items()
        if all(isinstance(value, int | float) for value in values)
    }
    names = [spec for spec in specs if isinstance(spec, str)]
    candidates = [key for key, values in numeric.items() if np.ptp(values) and key not in names]
    if (missing_count := sum(spec is None for spec in specs)) and len(candidates) != missing_count:
        raise ModelError(
            f"name the axes, or give each point a number; the numeric labels are {list(numeric)}"
        )
    for name in set(names) - set(numeric):
        raise build_name_error("numeric label", name, numeric)
    axes = [candidates.pop(0) if spec is None else spec for spec in specs]
    values = [numeric[axis] if isinstance(axis, str) else as_bins(axis, "an axis") for axis in axes]
    if any(len(column) != len(grid) for column in values):
        raise ModelError(f"an axis needs a number for each of the {len(grid)} points")
    return [
        axis if isinstance(axis, str) else letter for axis, letter in zip(axes, "xy", strict=False)
    ], values


def _get_expected_band(grid: Grid) -> dict[int, Floats]:
    if get_band_column_name(1) not in grid:
        return {}
    return {sigma: grid[get_band_column_name(sigma)] for sigma in SIGMAS}


def _get_first_cell(grid: Grid, column: str) -> Any:
    return next(row.values[column] for row in grid.rows if column in row.values)


def local_pvalues(result: MassScan, ax: Axes | None = None) -> Axes:
    """Plot the local p-value against the scanned parameter, with lines at integer significances.

    The legend gives the local and the global significance of the largest excess.

    Parameters
    ----------
    result
        The result of `mass_scan`.
    ax
        The axes to draw on. The default, None, creates a figure.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `result` is not a `MassScan`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> mass = hm.Parameter("mass", 2, (1, 3))
    >>> peak = hm.Density("gaussian(x, mass, 0.5)", [0.5, 1.5, 2.5, 3.5], [mass])
    >>> signal = hm.Sample("signal", 10, [hm.NormFactor("mu"), peak])
    >>> background = hm.Sample("background", [100, 100, 100])
    >>> model = hm.Model(hm.Channel("SR", [100, 125, 100], [signal, background]))
    >>> scan = hm.mass_scan(model, "mass", [1, 2, 3], "profile", local="asymptotic", toys=100)
    >>> hm.plot.local_pvalues(scan).get_xlabel()
    'mass'
    """
    excess, ax = style.validate_result(result, MassScan).global_significance, style.prepare_axes(ax)
    pvalues = np.maximum(result.pvalues, 1e-300)
    ax.plot(result.values, pvalues, color="black", label="observed")
    ax.set_yscale("log")
    bottom = min(pvalues.min() / 5, 5e-4)
    ax.set_ylim(bottom, 1.2)
    sigmas = [sigma for sigma in range(1, 38) if ndtr(-sigma) > bottom]
    for sigma in sigmas[:: 1 + len(sigmas) // 9]:
        ax.axhline(ndtr(-sigma), color=style.RED, linewidth=0.7, linestyle=":")
        label, transform = rf"${sigma}\sigma$", ax.get_yaxis_transform()
        ax.text(1.01, ndtr(-sigma), label, transform=transform, color=style.RED, va="center")
    ax.margins(x=0)
    style.set_labels(ax, style.escape_label(result.parameter), "Local p-value")
    style.add_legend(
        ax, f"Largest excess: local Z = {excess.local_z:.2f}, global Z = {excess.z:.2f}"
    )
    return ax


def region(
    results: Region | Sequence[Region] | Mapping[str, Region], ax: Axes | None = None
) -> Axes:
    """Plot the contours and the estimates of one or more regions, and shade the first region.

    Parameters
    ----------
    results
        A result of `region`, a list of them, or a mapping from legend labels to them.
    ax
        The axes to draw on. The default, None, creates a figure.

    Returns
    -------
    Axes
        The axes of the plot.

    Raises
    ------
    ModelError
        If `results` is empty, holds anything other than a `Region`, or mixes different `pois`.

    Examples
    --------
    >>> import hepmodels as hm
    >>> signal = hm.Sample("signal", [5, 20], [hm.NormFactor("mu")])
    >>> background = hm.Sample("background", [100, 50], [hm.NormFactor("k")])
    >>> model = hm.Model(hm.Channel("SR", [105, 70], [signal, background]))
    >>> ax = hm.plot.region(hm.region(model, "profile", pois=["mu", "k"]))
    >>> ax.get_xlabel(), ax.get_ylabel()
    ('mu', 'k')
    """
    regions, ax = style.label_results(results, Region), style.prepare_axes(ax, (6.0, 5.2))
    first = regions[0][1]
    if first.level.min() < first.cl:
        radii = compute_gaussian_radius(first.level).T
        levels = [-1, compute_gaussian_radius(first.cl)]
        ax.contourf(first.x, first.y, radii, levels, colors=[style.BLUE], alpha=0.15)
    for (name, result), options in zip(regions, style.cycle_line_styles(), strict=False):
        if result.pois != first.pois:
            raise ModelError(f"the regions have different pois: {first.pois} and {result.pois}")
        gap = np.full((1, 2), np.nan)
        outline = np.vstack([gap, *(part for line in result.contours for part in (line, gap))])
        label = style.escape_label(name or f"{result.method}, {format_percent(result.cl)}")
        ax.plot(*outline.T, label=label, **options)
        ax.plot(*result.estimate, "+", color=options["color"], ms=9, mew=1.5)
    for values, set_scale in ((first.x, ax.set_xscale), (first.y, ax.set_yscale)):
        if 0 < MAX_LINEAR_RATIO * values[0] < values[-1] and np.median(values) < values[-1] / 4:
            set_scale("log")
    ax.use_sticky_edges = False
    ax.margins(0.03)
    style.set_labels(ax, *map(style.escape_label, first.pois))
    style.add_legend(ax)
    return ax
