"""The joint default prior of a group of per-bin backgrounds.

The n background yields b are gamma-distributed with a common shape k and scale. Equivalently, the
fractions b / S of their sum S are Dirichlet(k, ..., k). S has Jeffreys' prior 1 / sqrt(S), and k is
log-uniform on `SHAPE_RANGE`. Quadrature integrates k out, so the posterior has no hyperparameters:

    p(b) = S^(1/2 - n) sum_k weight_k Gamma(n k) / Gamma(k)^n prod_i (b_i / S)^(k - 1).

The prior is on yields, not on factors. A template is often the control measurement itself, as in
every ShapeSys, and a prior that pulls the factors together would then use those data twice.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from hepmodels.bayesian.effective_priors import EffectivePrior
from hepmodels.kernels.log_density import GroupArrays
from hepmodels.model.default_priors import HierarchicalPrior
from hepmodels.utils.typing import Floats, Ints

SHAPE_RANGE = (0.5, 20.0)
"""A wider range changes coverage little, and its funnel makes the chains several times longer."""
TYPICAL_SHAPE = math.sqrt(math.prod(SHAPE_RANGE))
TOTAL_SHAPE = 0.5
"""The prior of the group's total yield S is S^(TOTAL_SHAPE - 1)."""

_LOG_RATE_OFFSETS = np.linspace(-40, 12, 5000)
_CANDIDATES_PER_DRAW = 4


class BackgroundGroup:
    """The factors that share one hierarchical prior.

    Attributes
    ----------
    columns
        The factors' indices in the list of effective priors.
    nominal_yields
        The background yield of each factor at the value 1.
    """

    def __init__(
        self, priors: list[EffectivePrior], columns: list[int], nominal_yields: list[float]
    ) -> None:
        self.priors, self.columns, self.nominal_yields = priors, columns, np.array(nominal_yields)

    @cached_property
    def nodes(self) -> tuple[Floats, Floats]:
        """The quadrature nodes in k, and ln(weight_k Gamma(n k) / Gamma(k)^n) of each.

        The yields determine ln k to about 1 / sqrt(n), which the nodes must resolve.
        """
        size = len(self.columns)
        points, weights = special.roots_legendre(6 + math.ceil(6 * math.sqrt(size)))
        shapes = np.exp(np.interp(points, [-1, 1], np.log(SHAPE_RANGE)))
        log_norms = special.gammaln(size * shapes) - size * special.gammaln(shapes)
        return shapes, np.log(weights / 2) + log_norms

    def compute_log_density(
        self, factors: Any, log: Any = np.log, logsumexp: Any = special.logsumexp
    ) -> Any:
        """Compute ln p(b) of an array or tensor with the group's `factors` on its last axis."""
        (shapes, log_weights), size = self.nodes, len(self.columns)
        yields = factors * self.nominal_yields + 1e-300
        log_total = log(yields.sum(axis=-1))
        log_fractions = log(yields).sum(axis=-1) - size * log_total
        terms = log_weights + (shapes - 1) * log_fractions[..., None]
        return (TOTAL_SHAPE - size) * log_total + logsumexp(terms, axis=-1)

    def limit_offsets(self, best_fit: Floats, center: Floats) -> Floats:
        """Reduce the offsets of the factors' `center` from their `best_fit` to the pooled level.

        Without control events, a factor is near the group's mean, which may be far below its width.
        """
        offsets = (center - best_fit) * self.nominal_yields
        mean_yield = (best_fit @ self.nominal_yields + offsets.mean()) / len(offsets)
        limited: Floats = np.minimum(offsets, abs(mean_yield)) / self.nominal_yields
        return best_fit + limited

    def draw_factors(self, draw_count: int, rng: np.random.Generator) -> Floats:
        """Draw from the prior times the Poisson constraints, which every factor must have.

        Given k and the yields' rate, the factors are independent truncated gamma variates.
        Resampling the hyperparameters by the probability within the bounds accounts for those.
        """
        counts = np.array([prior.coefficients.power for prior in self.priors])
        taus = np.array([prior.coefficients.rate for prior in self.priors])
        shape, rate = self._draw_hyperparameters(
            counts, taus, _CANDIDATES_PER_DRAW * draw_count, rng
        )
        shapes, rates = shape[:, None] + counts, rate[:, None] * self.nominal_yields + taus
        bounds = np.transpose([(prior.lower, prior.upper) for prior in self.priors])
        low, high = special.gammainc(shapes, rates * bounds[:, None])
        rows = _draw_indices(np.log(np.maximum(high - low, 1e-300)).sum(axis=1), draw_count, rng)
        variates = special.gammaincinv(shapes[rows], rng.uniform(low[rows], high[rows]))
        factors: Floats = (variates / rates[rows]).clip(*bounds)
        return factors

    def _draw_hyperparameters(
        self, counts: Floats, taus: Floats, draw_count: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Draw k and the rate from their marginal on a grid, for unbounded factors.

        With m = n k - TOTAL_SHAPE, S^-m is the integral of rate^m e^(-rate S) / Gamma(m) over
        ln rate, and the integral over each factor is then a gamma function.
        """
        (shapes, log_weights), yields = self.nodes, self.nominal_yields
        powers = len(yields) * shapes - TOTAL_SHAPE
        log_rates = _LOG_RATE_OFFSETS - np.log(np.mean(yields * (counts + 1) / taus))
        log_factor_rates = np.log(np.exp(log_rates)[:, None] * yields + taus)
        log_shape_terms = (
            log_weights
            - special.gammaln(powers)
            + shapes * np.log(yields).sum()
            + special.gammaln(shapes[:, None] + counts).sum(axis=1)
        )
        log_masses = (
            log_shape_terms[:, None]
            + np.outer(powers, log_rates)
            - np.outer(shapes, log_factor_rates.sum(axis=1))
            - log_factor_rates @ counts
        )
        rows, columns = np.divmod(
            _draw_indices(log_masses.ravel(), draw_count, rng), len(log_rates)
        )
        return shapes[rows], np.exp(log_rates[columns])


def _draw_indices(log_weights: Floats, draw_count: int, rng: np.random.Generator) -> Any:
    return rng.choice(len(log_weights), draw_count, p=special.softmax(log_weights))


def build_background_groups(priors: Sequence[EffectivePrior]) -> list[BackgroundGroup]:
    """Collect the factors with a `HierarchicalPrior` into their groups."""
    groups: dict[int, dict[int, float]] = {}
    for column, effective in enumerate(priors):
        if isinstance(prior := effective.prior, HierarchicalPrior):
            groups.setdefault(prior.group_index, {})[column] = prior.nominal_yield
    return [
        BackgroundGroup([priors[column] for column in yields], [*yields], [*yields.values()])
        for yields in groups.values()
    ]


def compute_group_log_prior(groups: Sequence[BackgroundGroup], values: Floats) -> Floats | float:
    """Sum the groups' log densities. `values` has one column per effective prior."""
    return sum((group.compute_log_density(values[..., group.columns]) for group in groups), 0.0)


def build_group_arrays(groups: Sequence[BackgroundGroup], free_indices: Ints) -> GroupArrays:
    """Flatten the groups for the sampler's kernel."""
    return GroupArrays(
        np.cumsum([0, *(len(group.columns) for group in groups)]),
        free_indices[[column for group in groups for column in group.columns]],
        np.concatenate([[], *(group.nominal_yields for group in groups)]),
        np.cumsum([0, *(len(group.nodes[0]) for group in groups)]),
        np.concatenate([[], *(group.nodes[0] for group in groups)]),
        np.concatenate([[], *(group.nodes[1] for group in groups)]),
        TOTAL_SHAPE,
    )
