"""The transform between a bounded parameter and the real line."""

from typing import NamedTuple, Self

import numpy as np

from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.utils.typing import Floats

MAX_SPAN = 1e30


class SoftplusTransform(NamedTuple):
    """x = bound + scale * (softplus(w) - softplus(w - span)), from the real line to the bounds.

    It is linear away from the bounds. A logarithm would curve the ridge along which signal and
    background are anticorrelated, and cause divergences there.
    """

    bound: Floats
    scale: Floats
    span: Floats

    @classmethod
    def from_bounds(cls, center: Floats, width: Floats, lower: Floats, upper: Floats) -> Self:
        """Build the transform of parameters that each have at least one finite bound."""
        distance = np.minimum(center - lower, upper - center) / width
        size = np.minimum(width * np.clip(2.5 - distance / 2, 0.5, 2), upper - lower)
        has_lower = np.isfinite(lower)
        span = np.minimum((upper - lower) / size, MAX_SPAN)
        return cls(np.where(has_lower, lower, upper), np.where(has_lower, size, -size), span)

    def to_bounded(self, w: Floats) -> Floats:
        scaled = np.logaddexp(0, w) - np.logaddexp(0, w - self.span)
        return self.bound + self.scale * np.minimum(scaled, self.span)  # type: ignore[no-any-return]

    def to_unbounded(self, x: Floats) -> Floats:
        scaled = np.clip((x - self.bound) / self.scale, 1e-300, self.span * (1 - 1e-15))
        return scaled + np.log(np.expm1(-scaled) / np.expm1(scaled - self.span))


def move_off_bounds(posterior: PosteriorModel, center: Floats, width: Floats) -> Floats:
    """Move `center` away from the bounds, into the bulk of the posterior."""
    margin = np.minimum(0.7 * width, (posterior.upper - posterior.lower) / 3)
    return np.clip(center, posterior.lower + margin, posterior.upper - margin)
