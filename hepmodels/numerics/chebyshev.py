"""One-dimensional distributions, as piecewise Chebyshev series."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.polynomial import chebyshev

from hepmodels.errors import ConvergenceError
from hepmodels.utils.typing import Floats

LogDensity = Callable[[Floats], Floats]

ORDER = 16
TOLERANCE = 1e-9
MAX_PANEL_COUNT = 2000
MAX_SUPPORT_WIDTHS = 1e12
"""An unbounded support is truncated this many widths above the largest center."""

_EDGE_OFFSETS = np.array([-30.0, -8, -3, 0, 3, 8, 30, 300, 1e4, 1e6, 1e9])
_ORIGIN_LOG_OFFSETS = np.array([2.0, 6, 15, 40, 120, 600])


class Panels:
    """Chebyshev points on adjacent panels of w = ln(x - origin).

    In w, a power law at the origin and a heavy tail are both smooth.
    """

    def __init__(self, origin: float, edges: Floats, order: int = ORDER) -> None:
        self.origin, self.edges = origin, edges
        self.half_widths = np.diff(edges) / 2
        points = chebyshev.chebpts2(order + 1)
        self.w = edges[:-1, None] + self.half_widths[:, None] * (points + 1)
        self.x = origin + np.exp(self.w)
        self.to_series = np.linalg.inv(chebyshev.chebvander(points, order)).T

    @classmethod
    def from_support(
        cls, lower: float, upper: float, location_scales: Iterable[tuple[float, float]]
    ) -> Self:
        """Cover [lower, upper], most finely around each (center, width) of `location_scales`."""
        centers, widths = np.array(list(location_scales)).T
        origin = lower if lower > -math.inf else min(upper, centers.min()) - 1e3 * widths.max()
        end = min(upper, max(origin, centers.max()) + MAX_SUPPORT_WIDTHS * widths.max()) - origin
        candidates = (centers[:, None] - origin + widths[:, None] * _EDGE_OFFSETS).ravel()
        edges = np.log(np.unique([end, *candidates[(candidates > 0) & (candidates < end)]]))
        # Closer to a non-zero origin, x would round to the origin.
        min_edge = math.log(max(1e-15 * abs(origin), 1e-300))
        origin_edges = np.maximum(edges[0] - _ORIGIN_LOG_OFFSETS, min(min_edge, edges[0]))
        return cls(origin, np.unique([*origin_edges, *edges]))

    def refine_panels(
        self, function: LogDensity, is_coarse: Callable[[Self, Floats], Any]
    ) -> tuple[Self, Floats]:
        """Bisect panels until none `is_coarse`. Return them, and `function` at their points."""
        panels, values = self, function(self.x)
        while (needs_split := is_coarse(panels, values) & (panels.half_widths > 1e-13)).any():
            if len(needs_split) > MAX_PANEL_COUNT:
                raise ConvergenceError(
                    f"the quadrature did not converge with {MAX_PANEL_COUNT} panels"
                )
            midpoints = (panels.edges[:-1] + panels.half_widths)[needs_split]
            panels = type(self)(self.origin, np.sort([*panels.edges, *midpoints]))
            values, is_new = (
                values.repeat(needs_split + 1, axis=0),
                needs_split.repeat(needs_split + 1),
            )
            values[is_new] = function(panels.x[is_new])
        return panels, values

    def estimate_errors(self, values: Floats) -> Floats:
        """Estimate each panel's truncation error from its last two coefficients."""
        return np.abs(values @ self.to_series[:, -2:]).sum(axis=1)

    def locate_points(self, x: Any) -> tuple[Any, Any]:
        """Return the panel index of each `x`, and its local coordinate in [-1, 1]."""
        w = np.log(np.maximum(x - self.origin, 1e-300)).clip(self.edges[0], self.edges[-1])
        panel = np.minimum(np.searchsorted(self.edges, w, "right"), len(self.half_widths)) - 1
        return panel, (w - self.edges[panel]) / self.half_widths[panel] - 1

    def compute_weights_below(self, x: float) -> Floats:
        """Compute the quadrature weights of the points for an integral over w up to `x`."""
        panel, coordinate = self.locate_points(x)
        integrals = chebyshev.chebint(self.to_series.T, lbnd=-1)
        weights: Floats = np.outer(self.half_widths, chebyshev.chebval(1.0, integrals))
        weights[panel] = self.half_widths[panel] * chebyshev.chebval(coordinate, integrals)
        weights[panel + 1 :] = 0.0
        return weights


def build_interpolant(function: LogDensity, panels: Panels) -> LogDensity:
    """Build a fast interpolant of the log density `function`, to a relative error of 1e-8."""
    panels, values = panels.refine_panels(
        function,
        lambda candidate, samples: (
            candidate.estimate_errors(samples) > 1e-8 * (1 + np.abs(samples).max(axis=1))
        ),
    )
    series = (values @ panels.to_series).T.copy()
    return lambda x: _evaluate_series(series, *panels.locate_points(x))


def _evaluate_series(series: Floats, panel: Any, coordinate: Any) -> Any:
    """Evaluate `series`, which has a column for each panel, by Clenshaw's recurrence."""
    current, previous = 0.0, 0.0
    for row in series[:0:-1]:
        current, previous = row[panel] + 2 * coordinate * current - previous, current
    return series[0][panel] + coordinate * current - previous


class ChebyshevDistribution:
    """A distribution defined by its density in w at the points of `panels`."""

    def __init__(self, panels: Panels, density: Floats) -> None:
        self.panels = panels
        series = (density @ panels.to_series).T
        integrals = chebyshev.chebint(series, lbnd=-1) * panels.half_widths
        masses = np.maximum(integrals.sum(axis=0), 0)
        self._density, self._integrals = series / masses.sum(), integrals / masses.sum()
        self._cumulative_masses = (masses.cumsum() - masses) / masses.sum()
        self._table_coordinates = np.linspace(-1, 1, 33)
        table = self._cumulative_masses[:, None] + chebyshev.chebval(
            self._table_coordinates[:-1], self._integrals
        )
        self._cdf_table = np.maximum.accumulate([*table.ravel(), 1.0])

    @classmethod
    def from_log_density(cls, log_density: LogDensity, panels: Panels) -> Self:
        """Build the distribution with `log_density` in x, refining `panels` to `TOLERANCE`."""

        def compute_density(candidate: Panels, values: Floats) -> Floats:
            if not -math.inf < (peak := (values + candidate.w).max()) < math.inf:
                raise ConvergenceError(
                    "the density has no finite, positive maximum within its support"
                )
            return np.exp(values + candidate.w - peak)

        def is_coarse(candidate: Panels, values: Floats) -> Any:
            density = compute_density(candidate, values)
            rounding_error = 1e-14 * abs((values + candidate.w).max())
            total = candidate.half_widths @ density.mean(axis=1)
            return (
                candidate.estimate_errors(density) * candidate.half_widths
                > (TOLERANCE + rounding_error) * total
            )

        panels, values = panels.refine_panels(log_density, is_coarse)
        return cls(panels, compute_density(panels, values))

    def compute_cdf(self, x: Any) -> Any:
        panel, coordinate = self.panels.locate_points(x)
        return self._cumulative_masses[panel] + _evaluate_series(self._integrals, panel, coordinate)

    def compute_pdf(self, x: Any) -> Any:
        density_in_w = np.maximum(_evaluate_series(self._density, *self.panels.locate_points(x)), 0)
        return density_in_w / np.maximum(x - self.panels.origin, 1e-300)

    def compute_quantile(self, probability: Any) -> Any:
        """Invert the CDF by a table lookup, refined by Newton's method."""
        table, panels = self._cdf_table, self.panels
        table_index = np.searchsorted(table, probability).clip(1, len(table) - 1) - 1
        panel, step = np.divmod(table_index, len(self._table_coordinates) - 1)
        low, high = self._table_coordinates[step], self._table_coordinates[step + 1]
        fraction = (probability - table[table_index]) / np.maximum(
            table[table_index + 1] - table[table_index], 1e-300
        )
        coordinate = low + (high - low) * np.clip(fraction, 0, 1)
        for _ in range(3):
            residual = (
                self._cumulative_masses[panel]
                + _evaluate_series(self._integrals, panel, coordinate)
                - probability
            )
            derivative = (
                _evaluate_series(self._density, panel, coordinate) * panels.half_widths[panel]
            )
            coordinate = np.clip(coordinate - residual / np.maximum(derivative, 1e-300), low, high)
        return panels.origin + np.exp(
            panels.edges[panel] + panels.half_widths[panel] * (coordinate + 1)
        )
