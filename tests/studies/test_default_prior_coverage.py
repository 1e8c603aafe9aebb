"""Coverage of Bayesian limits with the default prior on per-bin backgrounds.

`pytest -m study -s` prints the tables of the manual.
"""

import numpy as np
import pytest
from scipy.optimize import brentq

import hepmodels as hm
from hepmodels.utils.parallel import SerialExecutor
from tests.support.bayesian_references import compute_hierarchical_cdf, make_free_bins_model

SIGNAL_SHAPES = {
    "flat": np.ones_like,
    "bump": lambda x: np.exp(-(((x - 0.75) / 0.1) ** 2) / 2),
    "rising": lambda x: x,
    "falling": lambda x: np.exp(-3 * x),
}
CASES = [
    (*totals, 0, "flat", bin_count)
    for totals in [(40, 40, 1), (15, 20, 3), (60, 400, 1), (100, 20, 1)]
    for bin_count in (2, 5, 10, 20, 50)
] + [
    (40, 80, 1, slope, shape, bin_count)
    for slope in (2, 7)
    for shape in ("bump", "rising", "falling")
    for bin_count in (5, 50)
]


def draw_experiments(case, experiment_count):
    """Yield (n_on, n_off, signal, tau) at mu = 1, for a background that falls as exp(-slope x)."""
    signal_total, background_total, tau, slope, shape, bin_count = case
    x, rng = (np.arange(bin_count) + 0.5) / bin_count, np.random.default_rng(CASES.index(case))
    signal, background = SIGNAL_SHAPES[shape](x), np.exp(-slope * x)
    signal *= signal_total / signal.sum()
    background *= background_total / background.sum()
    for _ in range(experiment_count):
        yield rng.poisson(signal + background), rng.poisson(tau * background), signal, tau


def compute_coverage(case, experiment_count):
    """Compute the coverage of the 95% upper and lower limits from exact posteriors."""
    probabilities = np.array(
        [compute_hierarchical_cdf(*data)(1.0) for data in draw_experiments(case, experiment_count)]
    )
    return np.mean(probabilities < 0.95), np.mean(probabilities > 0.05)


def test_coverage_with_many_sparse_bins():
    """With flat priors this upper limit covers in 10% of experiments."""
    upper, lower = compute_coverage((100, 20, 1, 0, "flat", 50), 100)
    assert min(upper, lower) > 0.88


@pytest.mark.study
@pytest.mark.parametrize("case", CASES, ids=str)
def test_coverage_of_exact_posteriors(case):
    upper, lower = compute_coverage(case, 2000)
    print(f"{case}: upper {upper:.1%}, lower {lower:.1%}")
    assert upper >= 0.92
    assert lower >= 0.85


@pytest.mark.study
def test_default_limits_match_the_exact_posteriors():
    pulls, is_covered = [], []
    for case in CASES:
        for data in draw_experiments(case, 4):
            limit = hm.upper_limit(
                make_free_bins_model(*data),
                hm.Bayes(precision=0.05),
                seed=len(pulls),
                executor=SerialExecutor(),
            )
            cdf = compute_hierarchical_cdf(*data, node_count=24)
            exact = brentq(lambda mu, cdf=cdf: cdf(mu) - 0.95, 0, 100)
            pulls.append((limit.observed - exact) / limit.error)
            is_covered.append((limit.observed > 1, exact > 1))
        print(
            f"{len(pulls)} limits: pulls {np.mean(pulls):+.2f} +- {np.std(pulls):.2f}, largest "
            f"{np.abs(pulls).max():.1f}; MCMC and exact cover {np.sum(is_covered, axis=0)}"
        )
    assert abs(np.mean(pulls)) < 4 / np.sqrt(len(pulls))
    assert np.std(pulls) < 1.25
