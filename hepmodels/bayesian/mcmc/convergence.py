"""Convergence diagnostics: R-hat, effective sample size (ESS) and divergences.

The thresholds are those of Vehtari et al., Bayesian Analysis 16 (2021) 667.
"""

from collections.abc import Sequence
from typing import NamedTuple

import arviz
import numpy as np

from hepmodels.utils.typing import Floats

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_DIVERGENT_FRACTION = 0.001
WORST_PARAMETER_COUNT = 4
"""ArviZ checks the POIs and this many parameters with the largest approximate R-hat."""


class ConvergenceDiagnostics(NamedTuple):
    """The largest R-hat and the smallest bulk or tail ESS, each with its parameter's name."""

    rhat: tuple[float, str]
    ess: tuple[float, str]
    divergent_fraction: float

    @property
    def is_divergent(self) -> bool:
        return self.divergent_fraction >= MAX_DIVERGENT_FRACTION

    @property
    def sample_size_ratio(self) -> float:
        """The approximate required over the current chain length; at most 1 if converged."""
        return max((self.rhat[0] - 1) / (MAX_RHAT - 1), MIN_ESS / self.ess[0])

    def __str__(self) -> str:
        return (
            f"largest R-hat {self.rhat[0]:.3f} ({self.rhat[1]}), min ESS {self.ess[0]:.0f} "
            f"({self.ess[1]}), {self.divergent_fraction:.2%} divergent"
        )


def compute_diagnostics(
    draws: Floats, names: Sequence[str], pois: Sequence[str], divergent_fraction: float
) -> ConvergenceDiagnostics:
    """Compute the diagnostics of `draws`, with shape (chain, draw, parameter)."""
    indices = {
        *np.argsort(-_approximate_rhat(draws))[:WORST_PARAMETER_COUNT].tolist(),
        *map(names.index, pois),
    }
    rhats, sizes = [], []
    for index in sorted(indices):
        # Rank normalization is slow, and thinning a long chain loses little information.
        column = draws[:, :: -(-draws.shape[1] // 5000), index]
        with np.errstate(all="ignore"):
            rhat = float(arviz.rhat(column))
            size = min(arviz.ess(column), arviz.ess(column, method="tail", prob=(0.05, 0.95)))
        rhats.append((rhat if rhat < np.inf else np.inf, names[index]))
        sizes.append((float(size) if size > 0 else 1.0, names[index]))
    return ConvergenceDiagnostics(max(rhats), min(sizes), divergent_fraction)


def compute_mcse(series: Floats) -> float:
    """Compute the Monte Carlo standard error of the mean of `series`, with shape (chain, draw)."""
    return float(np.squeeze(arviz.mcse(series, method="mean"))) if np.ptp(series) else 0.0


def _approximate_rhat(draws: Floats) -> Floats:
    """Compute the between over within variance of split chains: the larger of plain and folded."""
    half_length = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half_length], draws[:, half_length : 2 * half_length]])[
        :, :: -(-half_length // 5000)
    ]
    folded = np.abs(halves - halves.mean(axis=(0, 1)))
    with np.errstate(over="ignore"):  # The ratio of chains that never move is infinite.
        ratios = [
            values.mean(axis=1).var(axis=0) / (values.var(axis=1).mean(axis=0) + 1e-300)
            for values in (halves, folded)
        ]
    return np.maximum(*ratios)  # type: ignore[no-any-return]
