"""Confidence regions of two parameters, which may be disconnected."""

import math
from dataclasses import replace

import numpy as np

from hepmodels.fitting.global_search.grid_search import get_search_notes
from hepmodels.fitting.global_search.scan_grid import get_scan_grids
from hepmodels.fitting.profile_2d import GRID_POINT_COUNT, ProfileGrid, ProfileScan2D
from hepmodels.frequentist.pooled_toys import (
    PooledPValues,
    compute_unified_pvalues,
    evaluate_expanding_grid,
)
from hepmodels.results.intervals import Region, compute_gaussian_radius
from hepmodels.results.notes import Note
from hepmodels.utils.typing import Floats


def compute_profile_region(scan: ProfileScan2D, cl: float) -> Region:
    """Compute the region where t is below the `cl` quantile of chi-square with 2 degrees."""
    grid = scan.scan_within(compute_gaussian_radius(cl) + 1, GRID_POINT_COUNT)
    level = -np.expm1(-(scan.compute_root_statistic(grid) ** 2) / 2)
    inside, notes = level <= cl, []
    if inside[[0, -1]].any() or inside[:, [0, -1]].any():
        notes.append(
            Note(
                "poi_at_bound",
                "the region reaches a bound or the grid's edge; near a bound only 'fc' covers",
            )
        )
    if get_scan_grids(scan.likelihood):
        notes.append(
            Note(
                "multiple_minima",
                "the likelihood may have several minima, in which case only 'fc' covers",
            )
        )
    return _build_region("profile", scan, cl, grid, level, notes)


def compute_unified_region(scan: ProfileScan2D, cl: float, toy_count: int) -> Region:
    """Compute the region where at least 1 - `cl` of the toys exceed the observed statistic."""

    def scan_within(radius: float) -> tuple[ProfileGrid, Floats]:
        grid = scan.scan_within(radius, GRID_POINT_COUNT)
        return grid, scan.compute_root_statistic(grid)

    def compute_pvalues(points: Floats, observed: Floats) -> PooledPValues:
        return compute_unified_pvalues(
            scan.likelihood, scan.indices, points, observed, cl, toy_count, scan.runner
        )

    grid, result = evaluate_expanding_grid(
        scan_within, compute_pvalues, compute_gaussian_radius(cl), cl
    )
    boundary_errors = result.errors[abs(1 - result.pvalues - cl) < 3 * result.errors]
    error = (
        float(np.median(boundary_errors))
        if len(boundary_errors)
        else math.sqrt(cl * (1 - cl) / toy_count)
    )
    region = _build_region("fc-toys", scan, cl, grid, 1 - result.pvalues, [*result.notes])
    return replace(region, error=error, toys=result.toy_count, failed_toys=result.failure_count)


def _build_region(
    method: str, scan: ProfileScan2D, cl: float, grid: ProfileGrid, level: Floats, notes: list[Note]
) -> Region:
    x, y = grid.axes
    return Region(
        method=method,
        pois=scan.pois,
        cl=cl,
        x=x,
        y=y,
        level=level,
        estimate=scan.estimate,
        notes=(*notes, *get_search_notes(scan.likelihood)),
    )
