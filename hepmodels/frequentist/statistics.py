"""Test statistics derived from t = -2 ln(profile likelihood ratio).

The notation is that of Cowan, Cranmer, Gross and Vitells, Eur. Phys. J. C 71 (2011) 1554.
"""

from typing import Literal, NamedTuple

from scipy.special import ndtri

from hepmodels.fitting.profile import Profile
from hepmodels.inference.context import InferenceContext


class TestStatistic(NamedTuple):
    """The statistic t times a factor that depends on the side of the best fit.

    Attributes
    ----------
    factor_below, factor_above
        The factor if the best fit is below the tested value, and otherwise.
    poi_range
        The range of the POI in the best fit, which selects one of the context's profiles.
    is_cls
        Whether the p-value is divided by the background-only p-value.
    """

    name: str
    factor_below: float
    factor_above: float
    poi_range: Literal["nonnegative", "bounded", "unbounded"]
    is_cls: bool = False

    @property
    def is_two_sided(self) -> bool:
        return self.factor_below == self.factor_above

    def get_profile(self, context: InferenceContext) -> Profile:
        profile: Profile = getattr(context, f"{self.poi_range}_profile")
        return profile

    def compute_root(self, profile: Profile, value: float) -> float:
        """Compute the square root of the statistic's positive part at POI = `value`."""
        root = profile.compute_signed_root(value)
        return abs(root) if (self.factor_above if root > 0 else self.factor_below) > 0 else 0.0

    def compute_critical_root(self, level: float) -> float:
        """Compute the root whose asymptotic tail probability is `level`, far from any bound."""
        return -float(ndtri(level / 2 if self.is_two_sided else level))


CLS = TestStatistic("q-tilde", 1, 0, "nonnegative", is_cls=True)
UNIFIED = TestStatistic("t", 1, 1, "bounded")
"""t_mu, which orders outcomes as Feldman and Cousins do."""
LOWER_TAIL = TestStatistic("signed t", 1, -1, "unbounded")
"""q_mu, for upper limits. It is negative instead of 0 for an excess, which avoids ties."""
UPPER_TAIL = TestStatistic("signed t", -1, 1, "unbounded")
"""q0, for discoveries and lower limits. It is negative instead of 0 for a deficit."""
