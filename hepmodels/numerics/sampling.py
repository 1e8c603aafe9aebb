"""Draws Poisson counts at any mean."""

import numpy as np

from hepmodels.numerics.broadcasting import Array

MAX_NUMPY_MEAN = 1e10
"""NumPy's rejection test has a rounding error of about 1e-16 * mean * ln(mean), which distorts its
distribution at larger means. Above 9e18 it raises a ValueError."""


def draw_poisson(means: Array, generator: np.random.Generator) -> Array:
    """Draw one count, as a float, for each of `means`.

    Up to `MAX_NUMPY_MEAN` the counts are those of `generator.poisson`. Above it they come from the
    Cornish-Fisher expansion with the skewness term, whose CDF has an error of order 1 / mean.
    """
    is_large = means > MAX_NUMPY_MEAN
    counts = generator.poisson(np.where(is_large, 0.0, means)).astype(float)
    if is_large.any():
        large_means = means[is_large]
        z = generator.standard_normal(len(large_means))
        counts[is_large] = np.rint(large_means + (np.sqrt(large_means) * z + (z**2 - 1) / 6))
    return counts
