"""A smooth upper envelope of the likelihood, for regions that are too steep for NUTS.

Shape systematics can drive a yield through 0, where ln L ends abruptly, and a product of
exponential factors can grow very fast. The chains sample an envelope that has smaller gradients
there and is nowhere below the true density. Each draw is then accepted with probability true /
envelope, so the accepted draws follow the true posterior exactly.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import xlogy

from hepmodels.kernels.log_density import fill_log_acceptance
from hepmodels.utils.typing import Floats

EXTRAPOLATION_FRACTION = 0.3
LOG_TAIL_MARGIN = 10.0


class LikelihoodEnvelope(NamedTuple):
    """The extrapolation of ln(L / L_saturated) for each bin.

    Below the yield `extrapolation_threshold` it is the tangent minus a parabola with `curvature`,
    which an empty bin needs because its tangent increases. Below the value -`log_tail_threshold` it
    decreases only logarithmically.
    """

    extrapolation_threshold: Floats
    curvature: Floats
    log_tail_threshold: Floats

    @classmethod
    def from_yields(cls, counts: Floats, yields: Floats, scale: float) -> Self:
        """Build the envelope for typical `yields`. A smaller `scale` accepts more draws."""
        yields = np.where(yields > 0, yields, counts)
        threshold = EXTRAPOLATION_FRACTION * scale * np.minimum(yields, counts)
        curvature = np.where(
            counts < 1, (EXTRAPOLATION_FRACTION * scale * np.clip(yields, 0.05, 1)) ** -2, 0.0
        )
        half_deviance = yields - counts - xlogy(counts, yields) + xlogy(counts, counts)
        return cls(
            threshold, curvature, 2 * half_deviance + LOG_TAIL_MARGIN / scale + np.log(len(counts))
        )

    @property
    def array(self) -> Floats:
        return np.transpose(self).copy()

    def compute_acceptance(self, counts: Floats, yields: Floats) -> Floats:
        """Compute the acceptance probability per draw. The last axis of `yields` is the bin."""
        log_acceptance = np.empty(yields.shape[:-1])
        fill_log_acceptance(
            counts, self.array, yields.reshape(-1, len(counts)), log_acceptance.reshape(-1)
        )
        return np.exp(log_acceptance)
