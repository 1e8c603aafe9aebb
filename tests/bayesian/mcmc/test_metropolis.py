"""Metropolis moves into the tail of a systematic where a negative sample cancels the signal."""

import numpy as np
import pytest
from scipy import stats

import hepmodels as hm
from hepmodels.bayesian.mcmc.metropolis import apply_metropolis_moves, find_funnels
from hepmodels.bayesian.posterior_model import PosteriorModel


def build_funnel_model(up):
    samples = [
        hm.Sample("signal", [30, 3], [hm.NormFactor("mu")]),
        hm.Sample("known", [50, 20]),
        hm.Sample("tiny", [-0.1, 0], [hm.NormSys("steep", up=up, down=1 / up)]),
    ]
    return hm.Model([hm.Channel("SR", observed=[55, 27], samples=samples)], poi="mu")


def test_moderate_systematic_has_no_funnel():
    assert find_funnels(PosteriorModel(build_funnel_model(1.5))) == []


@pytest.mark.parametrize("max_alpha", [5.0, 2.0], ids=["exact draws", "truncated draws"])
def test_metropolis_moves_restore_the_tail_mass(max_alpha):
    mu, alpha = np.meshgrid(np.arange(0.002, 8, 0.004), np.arange(-4.998, 5, 0.004))
    first_bin_mean = (30 * mu + 50 - 0.1 * 10**alpha).clip(1e-9)
    log_density = (
        stats.poisson.logpmf(55, first_bin_mean)
        + stats.poisson.logpmf(27, 3 * mu + 20)
        - alpha**2 / 2
    )
    weights, rng = np.exp(log_density).ravel(), np.random.default_rng(0)
    points = np.transpose([mu.ravel(), alpha.ravel()])
    truncated = weights * (points[:, 1] < max_alpha)
    draws = rng.choice(points, 40_000, p=truncated / truncated.sum())

    posterior = PosteriorModel(build_funnel_model(10))
    assert posterior.names == ["mu", "steep"]
    (funnel,) = find_funnels(posterior)
    draws = apply_metropolis_moves(posterior, funnel, draws, rng)
    for column, threshold in [(0, 0.3), (0, 1.0), (0, 2.0), (1, 2.0), (1, 2.7)]:
        expected = len(draws) * weights[points[:, column] > threshold].sum() / weights.sum()
        assert abs((draws[:, column] > threshold).sum() - expected) < 4 * np.sqrt(expected)
