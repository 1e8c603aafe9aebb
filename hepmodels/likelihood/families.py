"""The distributions of the data: one `Family` for the bins, and one for each type of constraint.

Each datum depends on the parameters through one number, its *mean*: the yield of a bin, or
`scale * parameter` for a constraint. A new constraint needs a class in `model.constraints`, a
family here, and its compiled term in `kernels.deviance`.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import ndtri

from hepmodels.errors import MethodError
from hepmodels.kernels import deviance
from hepmodels.model import constraints
from hepmodels.numerics.sampling import draw_poisson
from hepmodels.numerics.special import compute_log_poisson
from hepmodels.utils.typing import Floats, Ints

MIN_NONZERO_COUNT = 1e-6
"""A smaller count is treated as 0, because published files store an empty bin as 1e-8."""

MAX_POISSON_COUNT = 1e12
"""Above this count, the posterior density has a Gaussian in place of a Poisson constraint.

They agree to 1e-6, and only the Gaussian form avoids catastrophic cancellation.
"""

_MIN_MEAN = 1e-100


class LogDensityCoefficients(NamedTuple):
    """The log density of a parameter x. The coefficients are floats, arrays or tensors.

    power ln x - rate x - inverse / x - precision (x - mean)^2 / 2
    - log_precision (ln x - log_mean)^2 / 2
    """

    power: Any = 0.0
    rate: Any = 0.0
    inverse: Any = 0.0
    mean: Any = 0.0
    precision: Any = 0.0
    log_mean: Any = 0.0
    log_precision: Any = 0.0


class Family(ABC):
    """The distribution of the data at the indices `rows`, whose shape parameters are `shape`.

    The last axis of every array argument runs over those rows. The abstract methods are required.
    The others have a general default, or raise a MethodError that names the constraint.
    """

    constraint_type: ClassVar[type[constraints.Constraint]]
    code: ClassVar[int]
    """Selects the family's term in `kernels.deviance`."""
    is_discrete: ClassVar[bool] = False
    """Whether the data are integers, so that exact sums can enumerate them."""
    is_count: ClassVar[bool] = False
    """Whether the mean is a number of events, with small-sample effects where it is low."""
    is_convex: ClassVar[bool] = False
    """Whether -ln P is convex in the mean. If not, fits run the global search."""

    def __init__(self, rows: Ints | slice, shape: Any) -> None:
        self.rows, self.shape = rows, shape

    @staticmethod
    def get_shape(constraint: Any) -> tuple[float, float]:
        """Return the two shape parameters of `constraint`, padded with zeros."""
        return 0.0, 0.0

    @staticmethod  # noqa: B027
    def check_datum(name: str, datum: float) -> None:
        """Raise if the non-convex term of parameter `name` has no minimum at `datum`."""

    @abstractmethod
    def compute_log_probability(self, datum: Floats, mean: Floats) -> Floats:
        """Compute the normalised ln P(datum | mean)."""

    @abstractmethod
    def compute_variance(self, mean: Floats) -> Floats:
        """Compute the variance of the datum."""

    @abstractmethod
    def stabilize_variance(self, mean: Floats) -> Floats:
        """Map `mean` to a coordinate in which the standard deviation is about 1."""

    @abstractmethod
    def compute_quantile(self, level: Floats, mean: Floats) -> Floats:
        """Compute the datum whose cumulative probability is `level`."""

    @abstractmethod
    def draw_data(self, mean: Floats, rng: np.random.Generator) -> Floats:
        """Draw one datum for each entry of `mean`."""

    def compute_width(self, datum: Floats, min_count: float = 1.0) -> Floats:
        """Compute the standard deviation that `datum` implies; 1 for a count below `min_count`."""
        if self.is_count:
            datum = np.where(abs(datum) > min_count, abs(datum), 1.0)
        return np.sqrt(self.compute_variance(datum))

    def estimate_mean(self, datum: Floats) -> Floats:
        """Compute the mean that maximises the probability of `datum`."""
        return datum

    def compute_saturated_datum(self, mean: Floats) -> Floats:
        """Invert `estimate_mean`: compute the datum whose deviance is 0 at `mean`."""
        return mean

    def compute_log_ratio_coefficients(
        self, mean: Floats, reference: Floats
    ) -> tuple[Floats, Floats] | None:
        """Return (a, b) with ln P(x | mean) / P(x | reference) = a (x - reference) + b.

        Returns None if the ratio is not linear in x. Callers then use `compute_log_probability`.
        """
        return None

    def compute_canonical_parameter(
        self, datum: Floats, best_mean: Floats, mean: Floats
    ) -> tuple[Floats, Floats]:
        """Compute the local canonical parameter eta of r*, and its derivative by `mean`.

        For a continuous datum x, eta is d ln P / dx times the derivative of x by the mean at a
        fixed quantile, at `best_mean` (Fraser, Reid and Wu, Biometrika 86 (1999) 249).
        """
        raise MethodError(f"r* does not support a {self.constraint_type.__name__}; use 'toys'")

    @classmethod
    def compute_log_density_coefficients(
        cls, constraint: Any
    ) -> tuple[LogDensityCoefficients, float]:
        """Express ln P(observed | parameter) as coefficients and an additive constant."""
        raise MethodError(f"Bayesian methods do not support a {cls.constraint_type.__name__}")


class _NormalFamily(Family):
    """A normal distribution with the variance that `compute_variance` gives."""

    def compute_log_probability(self, datum: Floats, mean: Floats) -> Floats:
        variance = self.compute_variance(mean)
        return -((datum - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2

    def compute_quantile(self, level: Floats, mean: Floats) -> Floats:
        return np.asarray(mean + ndtri(level) * np.sqrt(self.compute_variance(mean)))

    def draw_data(self, mean: Floats, rng: np.random.Generator) -> Floats:
        return rng.normal(mean, np.sqrt(self.compute_variance(mean)))


class _CountFamily(Family):
    """A distribution whose variance equals its mean."""

    is_count = True

    def compute_variance(self, mean: Floats) -> Floats:
        return abs(mean)

    def stabilize_variance(self, mean: Floats) -> Floats:
        return 2 * np.sqrt(np.maximum(mean, 0))


class PoissonFamily(_CountFamily):
    """Poisson(mean): the family of every bin."""

    constraint_type, code = constraints.PoissonConstraint, deviance.POISSON
    is_discrete = is_convex = True

    def compute_log_probability(self, datum: Floats, mean: Floats) -> Floats:
        return compute_log_poisson(datum, mean)

    def compute_quantile(self, level: Floats, mean: Floats) -> Floats:
        from scipy.stats import poisson

        is_small = mean < 1e8
        exact = poisson.ppf(level, np.maximum(mean, 0) * is_small)
        return np.asarray(np.where(is_small, exact, mean + ndtri(level) * np.sqrt(abs(mean))))

    def draw_data(self, mean: Floats, rng: np.random.Generator) -> Floats:
        return draw_poisson(np.maximum(mean, 0), rng)

    def compute_log_ratio_coefficients(
        self, mean: Floats, reference: Floats
    ) -> tuple[Floats, Floats]:
        mean = np.maximum(mean, 1e-300)
        relative = (mean - reference) / reference
        log1p = np.log1p(np.maximum(relative, -0.5))
        slope = np.where(relative > -0.5, log1p, np.log(mean / reference))
        return slope, reference * slope - (mean - reference)

    def compute_canonical_parameter(
        self, datum: Floats, best_mean: Floats, mean: Floats
    ) -> tuple[Floats, Floats]:
        is_active = np.minimum(mean, best_mean) > 0  # A bin with a yield of 0 is excluded.
        positive = np.where(is_active, mean, 1.0)
        return np.log(positive), is_active / positive

    @classmethod
    def compute_log_density_coefficients(
        cls, constraint: constraints.PoissonConstraint
    ) -> tuple[LogDensityCoefficients, float]:
        count, tau = constraint.observed, constraint.tau
        if count > MAX_POISSON_COUNT:
            gaussian = LogDensityCoefficients(mean=count / tau, precision=tau**2 / count)
            return gaussian, -math.log(2 * math.pi * count) / 2
        log_norm = count * math.log(tau) - math.lgamma(count + 1)
        return LogDensityCoefficients(power=count, rate=tau), log_norm


class GaussianFamily(_NormalFamily):
    """Normal(mean, sigma), where sigma is the first shape parameter."""

    constraint_type, code = constraints.GaussianConstraint, deviance.GAUSSIAN
    is_convex = True

    @staticmethod
    def get_shape(constraint: constraints.GaussianConstraint) -> tuple[float, float]:
        return constraint.sigma, 0.0

    def compute_variance(self, mean: Floats) -> Floats:
        return np.asarray(self.shape[0] ** 2)

    def stabilize_variance(self, mean: Floats) -> Floats:
        return np.asarray(mean / self.shape[0])

    def compute_log_ratio_coefficients(
        self, mean: Floats, reference: Floats
    ) -> tuple[Floats, Floats]:
        slope = (mean - reference) / self.shape[0] ** 2
        return slope, -slope * (mean - reference) / 2

    def compute_canonical_parameter(
        self, datum: Floats, best_mean: Floats, mean: Floats
    ) -> tuple[Floats, Floats]:
        precision = self.shape[0] ** -2
        return mean * precision, precision

    @classmethod
    def compute_log_density_coefficients(
        cls, constraint: constraints.GaussianConstraint
    ) -> tuple[LogDensityCoefficients, float]:
        sigma = constraint.sigma
        coefficients = LogDensityCoefficients(mean=constraint.observed, precision=sigma**-2)
        return coefficients, -math.log(2 * math.pi * sigma**2) / 2


class NormalCountFamily(_CountFamily, _NormalFamily):
    """A normal distribution whose variance equals its mean."""

    constraint_type, code = constraints.NormalCountConstraint, deviance.NORMAL_COUNT

    @staticmethod
    def check_datum(name: str, datum: float) -> None:
        if datum == 0:
            raise MethodError(
                f"with n_off = 0 the Poisson-Normal likelihood grows without bound as {name!r} "
                "goes to 0, so it has no best fit; use OnOff, whose n_off is Poisson"
            )

    def compute_log_probability(self, datum: Floats, mean: Floats) -> Floats:
        return super().compute_log_probability(datum, np.maximum(mean, _MIN_MEAN))

    def estimate_mean(self, datum: Floats) -> Floats:
        return np.asarray(2 * datum**2 / (np.sqrt(1 + 4 * datum**2) + 1))

    def compute_saturated_datum(self, mean: Floats) -> Floats:
        return np.sqrt(mean * (mean + 1))

    def compute_canonical_parameter(
        self, datum: Floats, best_mean: Floats, mean: Floats
    ) -> tuple[Floats, Floats]:
        eta = -(abs(datum) + best_mean) / (2 * best_mean) * abs(datum) / mean
        return eta, -eta / mean

    @classmethod
    def compute_log_density_coefficients(
        cls, constraint: constraints.NormalCountConstraint
    ) -> tuple[LogDensityCoefficients, float]:
        datum, tau = constraint.observed, constraint.tau
        coefficients = LogDensityCoefficients(-0.5, tau / 2, datum**2 / (2 * tau))
        return coefficients, datum - math.log(2 * math.pi * tau) / 2


FAMILIES: tuple[type[Family], ...] = PoissonFamily, GaussianFamily, NormalCountFamily
FAMILY_BY_CODE = {family.code: family for family in FAMILIES}
FAMILY_BY_CONSTRAINT = {family.constraint_type: family for family in FAMILIES}


def build_family(constraint: constraints.Constraint) -> Family:
    """Build the distribution of the single datum of `constraint`."""
    family = FAMILY_BY_CONSTRAINT[type(constraint)]
    return family(slice(1), family.get_shape(constraint))


def compute_constraint_width(constraint: constraints.Constraint) -> float:
    """Compute the standard deviation of `constraint`, in the units of its datum."""
    return float(build_family(constraint).compute_width(np.asarray(constraint.observed)))
