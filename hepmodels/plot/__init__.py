"""Plots of results, with matplotlib.

Each function takes a result and an optional `ax` to draw on, and returns the axes. No function
runs a fit or changes matplotlib's `rcParams`.
"""

from hepmodels.plot.comparisons import belt, comparison, coverage
from hepmodels.plot.exclusions import exclusion, limits, local_pvalues, region
from hepmodels.plot.parameters import breakdown, correlations, impacts, pulls
from hepmodels.plot.scans import cls, distribution, posterior, profile, pvalues
from hepmodels.plot.yield_stacks import yields

__all__ = [
    "belt",
    "breakdown",
    "cls",
    "comparison",
    "correlations",
    "coverage",
    "distribution",
    "exclusion",
    "impacts",
    "limits",
    "local_pvalues",
    "posterior",
    "profile",
    "pulls",
    "pvalues",
    "region",
    "yields",
]
