"""Renders the report from its Jinja2 template, with autoescaping and embedded figures."""

from base64 import b64encode
from collections.abc import Callable
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hepmodels import plot
from hepmodels.errors import CalculationError
from hepmodels.plot import style
from hepmodels.report.data import ReportData
from hepmodels.report.explanations import run_checks, tabulate_differences
from hepmodels.results.intervals import Limit
from hepmodels.utils.tables import Cell, Estimate, typeset_cell
from hepmodels.version import __version__

DPI = 144
PIXEL_RATIO = 1.6
"""Image pixels per CSS pixel."""


def render_page(data: ReportData, title: str, seed: int) -> str:
    """Render `data` as a complete HTML document, with `seed` in its footer."""
    environment = Environment(
        loader=PackageLoader("hepmodels.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.tests["error"] = lambda result: isinstance(result, CalculationError)
    fit, poi = data.fit, data.model.poi
    best_fit: Cell = Estimate(fit.values[poi], fit.errors[poi])
    if poi in fit.on_boundary:
        best_fit = f"{fit.values[poi]:.4g}, on the boundary"
    results = data.comparisons["limit"].results.values()
    limits = [result for result in results if isinstance(result, Limit)]
    return environment.get_template("report.html.j2").render(
        data=data,
        title=title,
        seed=seed,
        version=__version__,
        summary=t"{data.model.to_tables()[0].title}. Best fit: {poi} = {best_fit}.",
        limits=limits,
        curves={limit.scan.quantity: limit for limit in reversed(limits) if limit.scan},
        differences=tabulate_differences(data),
        checks=run_checks(data),
        plot=plot,
        encode_figure=_encode_figure,
        typeset_cell=typeset_cell,
    )


def _encode_figure(plot_result: Callable[..., Any], result: Any, **options: Any) -> tuple[int, str]:
    """Plot `result`, and return the figure's width in CSS pixels and its PNG in Base64."""
    ax = plot_result(result, style.create_offscreen_axes(), **options)
    png = b64encode(style.render_png(ax, DPI)).decode()
    return round(ax.figure.get_figwidth() * DPI / PIXEL_RATIO), png
