"""Cubic Hermite interpolation."""

import numpy as np

from hepmodels.utils.typing import Floats


def interpolate_hermite(
    nodes: Floats, values: Floats, derivatives: Floats, points: Floats
) -> Floats:
    """Interpolate at `points`. The last axis of `values` and `derivatives` runs over `nodes`."""
    if len(nodes) == 1:
        return values[..., np.zeros(len(points), int)]
    left = nodes[1:-1].searchsorted(points)
    width = nodes[left + 1] - nodes[left]
    x = (points - nodes[left]) / width
    start, increment = values[..., left], values[..., left + 1] - values[..., left]
    cubic_term = (1 - x) * (width * derivatives[..., left] - increment) - x * (
        width * derivatives[..., left + 1] - increment
    )
    result: Floats = start + x * (increment + (1 - x) * cubic_term)
    return result
