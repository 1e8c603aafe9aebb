"""Rejects counts and deviances at which double precision cannot resolve a standard deviation."""

from hepmodels.errors import MethodError
from hepmodels.numerics.broadcasting import Array

MAX_COUNT = 1e24
"""The spacing of floats here is about 1e-4 of the count's standard deviation."""
MAX_DEVIANCE = 1e12
"""The spacing of floats here is about 1e-4, and test statistics are differences of deviances."""


def check_max_count(label: str, counts: Array) -> None:
    """Raise `MethodError` if `counts` exceed `MAX_COUNT`. `label` names them in the message."""
    if (count := counts.max(initial=0.0)) > MAX_COUNT:
        raise MethodError(
            f"{label} is {count:g}; above {MAX_COUNT:g}, double precision cannot resolve the "
            "Poisson fluctuations of a count"
        )


def check_best_deviance(deviance: float) -> None:
    if deviance > MAX_DEVIANCE:
        raise MethodError(
            f"the best fit has a deviance of {deviance:.3g}; above {MAX_DEVIANCE:g}, double "
            "precision cannot resolve likelihood ratios. Check the yields against the observed "
            "counts"
        )
